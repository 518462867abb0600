"""How the estimated random effects follow the parameters, and how a person's follow those of their groups."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from explirt.design.chart import Chart
from explirt.design.matrices import scatter
from explirt.engine.fit import Estimate
from explirt.engine.likelihood import Likelihood
from explirt.families.calling import D1, D2, own
from explirt.inference.predictor import Entries, Predictor, blocks

_STEP = 0.01  # Of a direction, or of a free coordinate if that is less.


class Moves(NamedTuple):
    """Derivatives of the modes, by the keys of `Predictor.levels`.

    Attributes
    ----------
    with_parameters : dict
        Levels by effects by directions of the parameters.
    with_groups : dict
        For each term that the persons are nested in: each person's level, and the derivatives of the person's
        effects in that level's, as persons by effects by effects.
    """

    with_parameters: dict[tuple[int, ...], np.ndarray]
    with_groups: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]]


def crossed_moves(likelihood: Likelihood, chart: Chart, estimate: Estimate, directions: np.ndarray) -> list[np.ndarray]:
    """Differentiate each crossed term's modes along directions of the free coordinates, by finding them anew."""
    steps = _STEP / np.maximum(np.abs(directions).max(axis=0, initial=0), 1)
    points = [estimate.x, *(estimate.x + (steps * directions).T)]
    found = [likelihood.effects(chart.coefficients(x), estimate.rule) for x in points]
    by_term = [np.stack([modes for modes, _ in term], axis=-1) for term in zip(*found, strict=True)]
    return [(modes[..., 1:] - modes[..., :1]) / steps for modes in by_term]


def _row_derivatives(predictor: Predictor, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Entries]:
    """Give the slope of each row's log-probability in the predictor, and its derivatives in that and in tau."""
    fitted, observed = predictor.fitted, predictor.fitted.design.observed
    assert observed is not None
    outcomes = fitted.design.recipe.response.outcomes(
        observed.y, observed.trials, observed.sets, fitted.parameters.own_start
    )
    outcome, eta, width = observed.codes[rows], predictor.moments(rows)[0], outcomes.own_index.shape[1]
    lines = outcomes.family.evaluate(outcomes.table(fitted.beta), outcome, eta[:, None], 2)[:, 1:, 0]
    places = np.array([[own(size, j, 1) for j in range(width)] for size in range(width + 1)], np.intp)
    sizes = outcomes.size[outcome]
    on_tau = np.take_along_axis(lines, places[sizes], axis=1) * (np.arange(width) < sizes[:, None])
    return lines[:, D1], lines[:, D2], (np.arange(len(rows))[:, None], outcomes.own_index[outcome], on_tau)


def _loading_entries(predictor: Predictor, rows: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Differentiate the slopes of the person's factors, as rows, factors, coefficients and values."""
    fitted, design, first = predictor.fitted, predictor.fitted.design, 0
    for t in fitted.integrated:
        if (term := design.recipe.terms[t]).has_loadings:
            entries, coefs = (
                design.columns[t][design.cells.codes[rows]].tocoo(),
                fitted.parameters.terms[t].loading_coefs,
            )
            yield entries.row, first + term.factor_of[entries.col], coefs[entries.col], entries.data
        first += len(term.factors)


def _covariances(predictor: Predictor, rows: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the distinct covariance matrices of the person's factors, their derivatives, and which each row has."""
    fitted, design = predictor.fitted, predictor.fitted.design
    groups = np.column_stack([design.by_codes(design.recipe.terms[t], rows) for t in fitted.integrated])
    distinct, which = np.unique(groups, axis=0, return_inverse=True)
    coefs = [fitted.parameters.terms[t].root_coefs + 1 for t in fitted.integrated]
    at = np.array([linalg.block_diag(*(c[g] for c, g in zip(coefs, line, strict=True))) for line in distinct])
    roots, changes = np.r_[0.0, fitted.beta][at], np.pad(root, [(1, 0), (0, 0)])[at]
    half = np.einsum("gkj,gljd->gkld", roots, changes)
    return roots @ roots.mT, half + half.swapaxes(1, 2), which.ravel()


def moving_modes(predictor: Predictor, persons: np.ndarray, root: np.ndarray, crossed: list[np.ndarray]) -> Moves:
    """Differentiate some persons' modes by the implicit function theorem.

    A mode solves ``e = S g``, where S is the effects' covariance and ``g = sum_r s_r f'(eta_r)`` the slope of the
    person's log-likelihood, whose curvature is -W. So ``(I + S W) de = S dg + dS g``, with e held still in ``dg``.

    Parameters
    ----------
    predictor : Predictor
        The conditional one of the fitted rows.
    persons : ndarray of int
        In rising order. The others get derivatives of 0.
    root : ndarray, coefficients by directions
    crossed : list of ndarray
        From `crossed_moves`.
    """
    fitted, design, key = predictor.fitted, predictor.fitted.design, tuple(predictor.fitted.integrated)
    moves = Moves({(t,): move for t, move in zip(fitted.crossed, crossed, strict=True)}, {})
    if not len(persons):
        return moves
    units, k, n = design.units, len(fitted.factors), persons[-1] + 1
    levels = {other: predictor.levels[other] for other in moves.with_parameters}
    nested = [other for other, level in levels.items() if np.array_equal(level[units.first][units.codes], level)]
    g, curvature, dg = np.zeros(n * k), np.zeros((n * k, k)), np.zeros((n * k, root.shape[1]))
    on_groups = {other: np.zeros((n * k, moves.with_parameters[other].shape[1])) for other in nested}
    chosen = np.flatnonzero(np.isin(units.codes, persons))
    for rows in (chosen[at] for at in blocks(len(chosen), 2**16)):
        slopes, person = predictor.effect_slopes(rows, key)
        first, second, on_tau = _row_derivatives(predictor, rows)
        lines = person[:, None] * k + np.arange(k)
        adder = sparse.csc_array((slopes.ravel(), lines.ravel(), k * np.arange(len(rows) + 1)), (n * k, len(rows)))
        g += adder @ first
        curvature -= adder @ (second[:, None] * slopes)
        through_first = scatter((len(rows), len(root)), [*predictor.derivatives(rows, second, 0 * second), on_tau])
        dg += adder.tocsr() @ through_first @ root
        for row, factor, coefs, values in _loading_entries(predictor, rows):
            dg += scatter((n * k, len(root)), [(lines[row, factor], coefs, values * first[row])]) @ root
        for other, move in moves.with_parameters.items():
            on_effects = predictor.effect_entries(rows, other, second)
            count = len(move) * move.shape[1]
            dg += adder @ scatter((len(rows), count), [on_effects]) @ move.reshape(count, -1)
            if other in nested:
                on_groups[other] += adder @ on_effects[2]
    covariances, changes, which = _covariances(predictor, units.first[:n], root)
    inverse = np.linalg.inv(np.eye(k) + covariances[which] @ curvature.reshape(n, k, k))
    posterior, g = inverse @ covariances[which], g.reshape(n, k)
    moves.with_parameters[key] = total = posterior @ dg.reshape(n, k, -1)
    for group, change in enumerate(changes):
        total[which == group] += inverse[which == group] @ np.tensordot(g[which == group], change, (1, 1))
    for other, sums in on_groups.items():
        moves.with_groups[other] = levels[other][units.first[:n]], posterior @ sums.reshape(n, k, -1)
    return moves
