"""Infit, outfit and RMSD: each item's residuals, averaged over each person's posterior.

Residuals at a point estimate are too small, since the estimate has seen the response. Over the posterior, infit and
outfit have the expectation 1 (Wu, 1997), and pseudo-observed curves agree with the model's.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse, special

from explirt.design.fitted import FittedDesign
from explirt.engine.rules import Rule
from explirt.measurement.items import Items
from explirt.measurement.rows import observed_of, person_weights, sort_codes
from explirt.measurement.scale import LatentScale
from explirt.measurement.scores import person_roots
from explirt.measurement.sheet import why_not_scored

_CHUNK_NUMBERS = 250_000
_MOST_POINTS = 400

# An item, a set of thresholds, points of its predictor, and the posterior mass there by group, category and point.
_Counts = Iterator[tuple[int, int, np.ndarray, np.ndarray]]


def _common_grid(fitted: FittedDesign, scale: LatentScale, items: Items) -> np.ndarray | None:
    """Give points that resolve every person's posterior, if there is one factor and a few hundred will do."""
    sds, means = np.abs(fitted.roots[0]).ravel(), scale.prior_means(fitted)
    if len(items.factors) > 1 or items.varies.any() or sds.min() < 1e-3:
        return None
    low, high = means.min() - 7 * sds.max(), means.max() + 7 * sds.max()
    information, design = items.information(np.linspace(low, high, 101)), fitted.design
    longest = np.bincount(design.units.codes).max()
    most = np.sort(information, axis=0)[-longest:].sum(axis=0).max() * max(longest / len(items), 1)
    count = int((high - low) * np.sqrt(max(most, 4 * information.max()) + sds.min() ** -2)) + 2
    return np.linspace(low, high, count) if count <= 5 * _MOST_POINTS else None


def _exact_counts(
    fitted: FittedDesign, scale: LatentScale, items: Items, grid: np.ndarray, group: np.ndarray
) -> _Counts:
    design, observed, (roots, which) = fitted.design, observed_of(fitted.design), person_roots(fitted)
    probabilities, weights, means = items.probabilities(grid), person_weights(design)[0], scale.prior_means(fitted)
    log_p = np.log(np.maximum(probabilities, 1e-300)).reshape(-1, len(grid))
    line = design.items[0] * probabilities.shape[1] + observed.y.astype(np.int32)[observed.codes]
    chosen = sparse.csr_array((np.ones(len(line)), (design.units.codes, line)), (len(weights), len(log_p)))
    counts = np.zeros((group.max() + 1, *log_p.shape))
    for g, total in enumerate(counts):
        persons = np.flatnonzero(group == g)
        for part in np.array_split(persons, len(persons) * len(grid) // _CHUNK_NUMBERS + 1):
            answers = chosen[part]
            mass = answers @ log_p - ((grid - means[part]) / roots[which[part], 0]) ** 2 / 2
            mass = np.exp(mass - mass.max(axis=1, keepdims=True))
            total += answers.T @ (mass * (weights[part] / mass.sum(axis=1))[:, None])
    counts = counts.reshape(len(counts), *probabilities.shape)
    for j, eta in enumerate(items.predictor(grid)):
        yield j, items.sets[j], eta, counts[:, j]


def _rows_by_item(fitted: FittedDesign, rule: Rule) -> Iterator[tuple[int, int, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each item and set, its rows, and the posterior mean and SD of their predictors."""
    design, (mean, covariance), n_sets = fitted.design, fitted.moments(rule), len(fitted.design.recipe.response.sets)
    key = design.items[0].astype(np.int64) * n_sets + design.sets[design.cells.codes]
    order = sort_codes(key)
    for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        cell, person = design.cells.codes[rows], design.units.codes[rows]
        slopes = fitted.slopes[cell]
        variance = np.einsum("rk,rkl,rl->r", slopes, covariance[person], slopes)
        centre = fitted.intercepts[cell] + np.sum(slopes * mean[person], axis=1)
        yield *divmod(int(key[rows[0]]), n_sets), rows, centre, np.sqrt(np.maximum(variance, 0))


def _tilted_counts(fitted: FittedDesign, items: Items, rule: Rule, group: np.ndarray) -> _Counts:
    """Take each predictor's posterior as the item's own likelihood times a normal for all the rest.

    The normal is found by removing, from the normal with the posterior's mean and variance, the quadratic that is
    closest to the item's log-likelihood.
    """
    design, observed, weights = fitted.design, observed_of(fitted.design), person_weights(fitted.design)[0]
    size, n_groups = items.curves.sizes.max(), group.max() + 1
    for j, own, rows, centre, sd in _rows_by_item(fitted, rule):
        low, high = np.min(centre - 5 * sd) - 0.01, np.max(centre + 5 * sd) + 0.01
        eta = np.linspace(low, high, int(np.clip((high - low) / np.clip(sd.min(), 1e-3, 0.7) + 2, 21, _MOST_POINTS)))
        log_p = np.log(np.maximum(items.curves.evaluate(np.array([own]), eta[None])[0, :, 0], 1e-300))
        sd, counts = np.maximum(sd, 0.7 * (eta[1] - eta[0])), np.zeros((n_groups * size, len(eta)))
        for part in np.array_split(np.arange(len(rows)), len(rows) * len(eta) // _CHUNK_NUMBERS + 1):
            y, person = observed.y[observed.codes[rows[part]]].astype(int), design.units.codes[rows[part]]
            z = (eta - centre[part, None]) / sd[part, None]
            half_square, f = z * z / 2, log_p[y]
            normal = np.exp(-half_square)
            normal /= normal.sum(axis=1, keepdims=True)
            f -= np.einsum("rg,rg->r", normal, f)[:, None]
            normal *= f
            slope, bend = np.einsum("rg,rg->r", normal, z), np.einsum("rg,rg->r", normal, half_square)
            mass = np.exp(f - slope[:, None] * z - np.maximum(1 + 2 * bend, 0.1)[:, None] * half_square)
            entries = weights[person] / mass.sum(axis=1), group[person] * size + y, np.arange(len(part) + 1)
            counts += sparse.csc_array(entries, (len(counts), len(part))) @ mass
        yield j, own, eta, counts.reshape(n_groups, size, -1)


def _sums_of_counts(counts: _Counts, items: Items, n_groups: int) -> np.ndarray:
    sums = np.zeros((6, n_groups, len(items)))
    for j, own, eta, mass in counts:
        p = items.curves.evaluate(np.array([own]), eta[None])[0, :, 0]
        residual = np.arange(len(p))[:, None] - np.arange(len(p)) @ p
        variance, total = np.maximum(np.sum(p * residual**2, axis=0), 1e-300), mass.sum(axis=1)
        squares = np.sum(mass * residual**2, axis=1)
        gaps = np.sum((mass - total[:, None] * p) ** 2, axis=1) / np.maximum(total, 1e-300) / items.curves.sizes[own]
        by_point = total, squares, total * variance, squares / variance, gaps, np.sum(mass * residual, axis=1)
        sums[:, :, j] += np.sum(by_point, axis=2)
    return sums


def _sums_of_rows(fitted: FittedDesign, items: Items, rule: Rule, group: np.ndarray) -> np.ndarray:
    """For counts and reals, take each predictor's posterior as normal."""
    design, observed, sums = fitted.design, observed_of(fitted.design), np.zeros((4, group.max() + 1, len(items)))
    (z, shares), weights = special.roots_hermitenorm(9), person_weights(design)[0]
    for j, own, rows, centre, sd in _rows_by_item(fitted, rule):
        outcome, person = observed.codes[rows, None], design.units.codes[rows]
        moments = items.curves.moments(np.full(len(rows), own), centre[:, None] + sd[:, None] * z)
        mean, variance = (observed.trials[outcome] * moment for moment in moments)
        squares = (observed.y[outcome] - mean) ** 2
        by_row = variance > 0, squares, variance, squares / np.maximum(variance, 1e-300)
        for total, values in zip(sums, by_row, strict=True):
            total[:, j] += np.bincount(group[person], weights[person] * (values @ shares), len(total))
    return sums


def residual_fit(fitted: FittedDesign, scale: LatentScale, items: Items, rule: Rule, group: np.ndarray) -> pd.DataFrame:
    """Give infit and outfit, and for responses in categories the RMSD and the mean deviation, by group and item."""
    if why_not_scored(fitted.design):
        sums = _sums_of_rows(fitted, items, rule, group)
    else:
        grid = _common_grid(fitted, scale, items)
        if grid is None:
            counts = _tilted_counts(fitted, items, rule, group)
        else:
            counts = _exact_counts(fitted, scale, items, grid, group)
        sums = _sums_of_counts(counts, items, group.max() + 1)
    total, squares, variance, standardised, *curves = sums.reshape(len(sums), -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {"infit": squares / variance, "outfit": standardised / total}
        if curves:
            columns |= {"rmsd": np.sqrt(curves[0] / total), "mean_deviation": curves[1] / total}
    return pd.DataFrame(columns)
