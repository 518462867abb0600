"""From the optimiser's coordinates to the parameters that users see, infinite ones included."""

import numpy as np
import pandas as pd
from scipy import linalg

from explirt.rasch.likelihood import Estimate, invert
from explirt.rasch.terms import Terms

_MOVES = 1e-3  # A parameter that changes by more than this along a flat direction has no finite estimate.


def centred_thresholds(basis: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the thresholds that the data determine, and return the map to thresholds centred on those.

    Centring on all would let one infinite threshold carry the others off with it. The determined ones are the
    largest set that the flat directions shift alike.
    """
    if not flat.size:
        return np.ones(len(basis), bool), basis
    moves = basis @ flat[: basis.shape[1]]
    probe = moves @ np.sqrt(np.arange(2.0, flat.shape[1] + 2))
    typical = (np.abs(probe - probe[:, None]) < _MOVES / 10).sum(axis=1).argmax()
    determined = np.abs(moves - moves[typical]).max(axis=1) < _MOVES
    return determined, basis - basis[determined].mean(axis=0)


def _apply(rows: np.ndarray, x: np.ndarray, covariance: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return linear functions of the coordinates and their covariance, without numbers for those left open."""
    values, spread = rows @ x, rows @ covariance @ rows.T
    scale = np.maximum(np.linalg.norm(rows, axis=1), 1e-300)
    open_ended = np.linalg.norm(rows @ flat, axis=1) > _MOVES * scale
    # A value that has not run off is not infinite: other infinite estimates have made it irrelevant.
    values[open_ended] = np.where(np.abs(values) > 6 * scale, np.copysign(np.inf, values), np.nan)[open_ended]
    spread[open_ended] = spread[:, open_ended] = np.nan
    return values, spread


class Parameters:
    """The estimates of a fit on the users' scale.

    Attributes
    ----------
    values, covariance : ndarray
        In the order of ``terms.names()``. A redundant parameter is 0, with no variance.
    thresholds, thresholds_se : ndarray
    difficulties_se : ndarray
        For the mean of each item's thresholds.
    origin : float
        The point on the coordinates' scale at which the finite thresholds average 0.
    """

    def __init__(self, terms: Terms, found: Estimate) -> None:
        covariance, flat = invert(found.free_information)
        embed = np.zeros((terms.size, flat.shape[1]))
        embed[found.free] = flat
        structure, extra = terms.thresholds, terms.size - terms.n_basis
        determined, centred = centred_thresholds(structure.basis, embed)
        self.origin = float((structure.basis @ found.x[: terms.n_basis])[determined].mean())
        report = centred if structure.kind == "partial_credit" else structure.report
        rows = linalg.block_diag(report, np.eye(extra)) if extra else report
        self.values, self.covariance = _apply(rows[:, found.free], found.x[found.free], covariance, flat)
        rows = np.pad(centred, ((0, 0), (0, extra)))[:, found.free]
        self.thresholds, spread = _apply(rows, found.x[found.free], covariance, flat)
        self.thresholds_se = np.sqrt(np.diag(spread))
        sums = np.add.reduceat(np.add.reduceat(spread, structure.first), structure.first, axis=1)
        self.difficulties_se = np.sqrt(np.diag(sums).clip(0)) / structure.maxima


def thresholds_beside(terms: Terms, found: Estimate, overall: np.ndarray) -> np.ndarray:
    """Return a group's thresholds and their SEs as two columns, NaN where its data do not determine them.

    The origin is set so that the determined thresholds have the mean that they have in ``overall``.
    """
    covariance, flat = invert(found.information)
    determined, centred = centred_thresholds(terms.thresholds.basis, flat)
    own = slice(terms.n_basis)
    known = determined & np.isfinite(overall)
    values = centred @ found.x[own]
    if known.sum() < 2:
        return np.full((len(values), 2), np.nan)
    se = np.sqrt(np.abs(np.sum(centred @ covariance[own, own] * centred, axis=1)))
    return np.where(determined[:, None], np.column_stack([values + (overall - values)[known].mean(), se]), np.nan)


def item_params(terms: Terms, parameters: Parameters) -> pd.DataFrame:
    """Lay thresholds out with a row for each item, after their mean, and then their standard errors likewise."""
    structure = terms.thresholds
    names = ["difficulty", *(f"threshold[{step}]" for step in structure.index.levels[1])]
    table = np.full((len(structure.items), 2, len(names)), np.nan)
    table[structure.item, :, structure.score] = np.column_stack([parameters.thresholds, parameters.thresholds_se])
    table[:, 0, 0] = np.bincount(structure.item, parameters.thresholds) / structure.maxima
    table[:, 1, 0] = parameters.difficulties_se
    return pd.DataFrame(table.reshape(len(table), -1), structure.items, [*names, *(f"{name}_se" for name in names)])
