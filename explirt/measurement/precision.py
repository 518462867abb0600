"""Information along the latent scale, and reliability."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from explirt.design.fitted import FittedDesign
from explirt.errors import DataError, require_choice
from explirt.measurement.items import Curves, Items
from explirt.measurement.rows import observed_of, person_weights, sort_codes
from explirt.measurement.scores import Population, person_roots

_DRAWS = 8192
_CHUNK_ROWS = 500_000


@cache
def sobol(n_points: int, n_dims: int) -> np.ndarray:
    """Give a fixed set of evenly spread points in the unit cube."""
    return np.asarray(stats.qmc.Sobol(n_dims, seed=0).random(n_points) + 2.0**-31)


def factor_line(items: Items, population: Population, factor: str | None) -> tuple[int, np.ndarray]:
    """Find a factor, by default theta or the first, and how far each factor is expected to move with a unit of it."""
    names, within = items.factors, population.within
    if factor is None:
        factor = "theta" if "theta" in names else names[0]
    require_choice("factor", factor, names)
    k = names.index(factor)
    return k, within[k] / within[k, k] if within[k, k] > 0 else np.eye(len(names))[k]


def _along(items: Items, population: Population, theta: Any, factor: str | None) -> tuple[pd.Index, Any, Any, Any]:
    """Move along one factor, with the others where they are expected to be.

    Returns the places, the information about each item's predictor there, the predictors' slopes on the factor, and
    their slopes on what remains of the others, in independent standard units.
    """
    k, line = factor_line(items, population, factor)
    factor, (mean, within, between) = items.factors[k], population
    if theta is None:
        theta = mean[k] + np.linspace(-4, 4, 81) * (np.sqrt(within[k, k] + between[k, k]) or 1.0)
    try:
        places = np.atleast_1d(np.asarray(theta, float))
    except (TypeError, ValueError):
        places = np.array([np.nan])
    if places.ndim > 1 or not len(places) or not np.isfinite(places).all():
        raise DataError(f"theta= takes one or more finite numbers, which are places on {factor!r}.")
    values, vectors = np.linalg.eigh(within - np.outer(line, within[k]))
    eta = items.predictor(mean + np.outer(places - mean[k], line))
    rest = items.slopes @ (vectors * np.sqrt(np.maximum(values, 0)))
    return pd.Index(places, name=factor), items.curves.information(items.sets, eta)[0].T, items.slopes @ line, rest


def item_information(items: Items, population: Population, theta: Any, factor: str | None) -> pd.DataFrame:
    """Give each item's information on one factor, the others being unknown."""
    places, information, slope, rest = _along(items, population, theta, factor)
    return pd.DataFrame(information * slope**2 / (1 + information * np.sum(rest**2, axis=1)), places, items.labels)


def total_information(items: Items, population: Population, theta: Any, factor: str | None) -> pd.DataFrame:
    """Give all items' information on one factor, less what goes to learning the others (a Schur complement)."""
    places, information, slope, rest = _along(items, population, theta, factor)
    shared = (information * slope) @ rest
    others = np.eye(rest.shape[1]) + np.einsum("gj,jk,jl->gkl", information, rest, rest, optimize=True)
    total = information @ slope**2 - np.sum(shared * np.linalg.solve(others, shared[..., None])[..., 0], axis=1)
    with np.errstate(divide="ignore"):
        return pd.DataFrame({"information": total, "se": np.maximum(total, 0) ** -0.5}, places)


def expected_error(fitted: FittedDesign) -> np.ndarray:
    """Average the diagonal of (I(theta) + Sigma^-1)^-1 over theta and the persons, each with their own items."""
    design, observed, curves = fitted.design, observed_of(fitted.design), Curves.of(fitted)
    roots, which = person_roots(fitted)
    k, profile = roots.shape[1], design.profiles.codes[design.units.first]
    points, order = sobol(_DRAWS, k + 1), np.argsort(fitted.patterns.form[fitted.patterns.of_unit], kind="stable")
    weights = np.cumsum(person_weights(design)[0][order])
    drawn = order[np.searchsorted(weights, points[:, k] * weights[-1])]
    rows = np.flatnonzero(np.isin(design.units.codes, drawn, kind="table"))
    rows, counts = rows[sort_codes(design.units.codes[rows])], np.bincount(design.units.codes[rows])
    total, starts = np.zeros(k), np.cumsum(counts) - counts
    for draws in np.array_split(np.arange(_DRAWS), min(counts[drawn].sum() * k * k // _CHUNK_ROWS + 1, _DRAWS)):
        person, root = drawn[draws], roots[which[drawn[draws]]]
        theta = fitted.means[profile[person]] + (root @ special.ndtri(points[draws, :k, None]))[..., 0]
        first, draw = np.cumsum(counts[person]) - counts[person], np.repeat(np.arange(len(draws)), counts[person])
        own = rows[np.arange(len(draw)) + (starts[person] - first)[draw]]
        cell = design.cells.codes[own]
        slopes = fitted.slopes[cell]
        eta = fitted.intercepts[cell] + np.sum(slopes * theta[draw], axis=1)
        weight = curves.information(design.sets[cell], eta[:, None])[0] * observed.trials[observed.codes[own], None]
        information = np.add.reduceat((weight * slopes)[:, :, None] * slopes[:, None], first)
        total += np.einsum("pkl,plk->k", root, np.linalg.solve(np.eye(k) + root.mT @ information @ root, root.mT))
    return total / _DRAWS


def reliability(fitted: FittedDesign, population: Population, scores: pd.DataFrame, shrunken: bool) -> pd.DataFrame:
    """Give each factor's marginal reliability, and the empirical one of the scores that are finite."""
    estimates, errors = np.hsplit(scores.to_numpy(), 2)
    used = np.isfinite(estimates) & np.isfinite(errors)
    estimates, errors = np.where(used, estimates, 0), np.where(used, errors, 0)
    weights = used * person_weights(fitted.design)[0][:, None]
    variance = np.diag(population.within + population.between)
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = weights / weights.sum(axis=0)
        spread = np.sum(weights * (estimates - np.sum(weights * estimates, axis=0)) ** 2, axis=0)
        error = np.sum(weights * errors**2, axis=0)
        empirical = spread / (spread + error) if shrunken else 1 - error / spread
        marginal = 1 - expected_error(fitted) / variance
    return pd.DataFrame({"marginal": marginal, "empirical": empirical}, pd.Index(fitted.factors, name="factor"))
