"""What a GLMM says of its rows, free of how it is parametrised.

The linear predictors of all rows are jointly normal. Two models with one link give the same distribution of the
responses if they agree on the predictors' means (less any thresholds), their covariances, and the family's shape.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from explirt.design.chart import Chart
from explirt.design.design import Design
from explirt.design.fitted import FittedDesign
from explirt.design.table import Classes
from explirt.inference.derived import Derived


class Probes(NamedTuple):
    """Some rows, and pairs of positions among them. The first pairs are each row with itself."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray


def groupings(design: Design) -> Iterator[Classes]:
    """Partition the rows by each grouping factor."""
    recipe = design.recipe
    return (design.table.classes(recipe.terms[at[0]].bar.grouping) for at in recipe.groupings.values())


def _term_moments(design: Design, chart: Chart, t: int, beta: Derived, probes: Probes) -> tuple[Derived, Derived]:
    """Give one bar term's part of the means and of the covariances. ``beta[-1]`` is 0."""
    term, at, (rows, first, second) = design.recipe.terms[t], chart.parameters.terms[t], probes
    n, k, by = len(rows), len(term.factors), design.by_codes(term, rows)
    entries, has = design.columns[t][design.cells.codes[rows]].tocoo(), np.zeros((n, k), bool)
    place = entries.row * k + term.factor_of[entries.col]
    loadings = beta[at.loading_coefs] if term.has_loadings else beta.constant(np.ones(len(term.columns)))
    slopes, has.flat[place] = (loadings[entries.col] * entries.data).summed(place, n * k), True
    means = beta.constant(np.zeros(n))
    if (at.mean_coefs >= 0).any():
        covariates = sparse.hstack([design.covariates.at(rows), np.ones((n, 1))]).tocoo()
        coefs = at.mean_coefs[by[covariates.row], :, covariates.col]
        entry, f = np.nonzero(has[covariates.row] & (coefs >= 0))
        r = covariates.row[entry]
        means = (slopes[r * k + f] * beta[coefs[entry, f]] * covariates.data[entry]).summed(r, n)
    r, f, d = np.nonzero(has[:, :, None] & at.structure.support)
    paths = (slopes[r * k + f] * beta[at.root_coefs[by[r], f, d]]).summed(r * k + d, n * k)  # From independent normals.
    reached, group = has @ at.structure.support, design.table.classes(term.bar.grouping).codes[rows]
    pair, d = np.nonzero(reached[first] & reached[second] & (group[first] == group[second])[:, None])
    return means, (paths[first[pair] * k + d] * paths[second[pair] * k + d]).summed(pair, len(first))


def _family_moments(design: Design, chart: Chart, x: np.ndarray, rows: np.ndarray, means: Derived) -> list[Derived]:
    """Combine the means with the family's own parameters."""
    parameters, family, sets = chart.parameters, chart.parameters.family, design.sets[design.cells.codes[rows]]
    w = chart.working(x)
    natural = Derived(parameters.natural(w), parameters.natural_jacobian(w) @ chart.working_jacobian(x))
    start, steps = parameters.own_start[sets], design.recipe.response.present.sum(axis=1)[sets] - 1
    if family.support != "categories":  # An asymptote or an overdispersion is 0 in a family that has none.
        return [means, natural[start] if len(parameters.own) else means * 0.0]
    r, step = np.nonzero(np.arange(steps.max()) < steps[:, None])
    own = natural[start[r] + step]
    if family.name != "nominal":
        return [means[r] - own, means[r] * 0.0]
    # In terms of adjacent categories, as the partial credit family is written.
    last = step == steps[r] - 1
    multiples = natural[np.where(last, 0, start[r] + steps[r] + step)] * ~last + last * steps[r]
    logits, before = own + multiples * means[r], np.arange(len(r)) - 1
    return [logits - logits[before] * (step > 0), multiples - (step + 1.0)]


def moments(design: Design, chart: Chart, x: np.ndarray, probes: Probes, unit: float) -> Derived:
    """Give the probed moments at x, with their derivatives. ``unit`` is the size of an ordinary effect."""
    parameters, w, cells = chart.parameters, chart.working(x), design.cells.codes[probes.rows]
    beta = Derived(parameters.coefficients(w), chart.jacobian(x))
    beta = Derived.stack([beta, beta.constant(np.zeros(1))])
    means = beta[np.arange(parameters.n_fixed)].mapped(design.fixed[cells]) + design.offset[cells]
    covariances = beta.constant(np.zeros(len(probes.first)))
    for t in range(len(parameters.terms)):
        mean, covariance = _term_moments(design, chart, t, beta, probes)
        means, covariances = means + mean, covariances + covariance
    location, shape = _family_moments(design, chart, x, probes.rows, means)
    if parameters.family.support == "reals":  # Here the residual is one more random effect.
        covariances, shape = covariances + shape.summed(np.arange(len(cells)), len(probes.first)), shape * 0.0
    return Derived.stack([location * (1 / unit), shape, covariances * (1 / unit**2)])


def all_moments(design: Design, chart: Chart, x: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean of every row's predictor, and their covariance matrix times a vector."""
    parameters, w, cell = chart.parameters, chart.working(x), design.cells.codes
    fitted = FittedDesign(design, parameters, parameters.coefficients(w), {})
    means, product = fitted.fixed_part[cell], np.zeros(len(cell))
    for slope, mean in zip(fitted.slopes.T, fitted.means.T, strict=True):
        means += slope[cell] * mean[design.profiles.codes] if mean.any() else 0.0
    for t, term in enumerate(design.recipe.terms):
        group, first = design.table.classes(term.bar.grouping)
        slopes, roots = fitted.term_slopes(t), fitted.term_roots(t)
        weighted = sparse.csr_array((vector, (group, cell)), (len(first), len(slopes))) @ slopes
        by = design.by_codes(term, first)
        for level, root in enumerate(roots):
            weighted[by == level] = weighted[by == level] @ root @ root.T
        for slope, values in zip(slopes.T, weighted.T, strict=True):
            product += slope[cell] * values[group]
    if parameters.family.support == "reals":
        product += parameters.natural(w)[parameters.own] * vector
    return means, product
