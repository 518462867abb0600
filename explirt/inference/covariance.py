"""The design-based covariance of a mixed model's estimates, from its scores or from refits."""

from typing import NamedTuple

import numpy as np

from explirt.design.chart import Chart
from explirt.design.design import Design
from explirt.engine.crossed import CrossedLikelihood
from explirt.engine.fit import Estimate
from explirt.engine.likelihood import Likelihood
from explirt.errors import ModelError, listing
from explirt.inference.refits import membership, pattern_scores, refit_replicates
from explirt.inference.sampling import Sampling
from explirt.inference.sandwich import cluster_meat, sandwich


class Covariance(NamedTuple):
    """A covariance in x and in the parameters; ``unsupported`` marks those that rest on a single cluster."""

    x: np.ndarray
    params: np.ndarray
    unsupported: np.ndarray


def design_based(
    design: Design,
    likelihood: Likelihood,
    chart: Chart,
    estimate: Estimate,
    bread: np.ndarray,
    sampling: Sampling,
    progress: bool | None = False,
) -> Covariance:
    """Estimate the covariance that ``sampling`` asks for; ``bread`` is the inverse information.

    A prior counts as one more independent observation, whose score varies as much as its information says. Without
    that, a parameter that its prior holds in place would seem to be known almost exactly.
    """
    to_x, to_params = chart.jacobian(estimate.x), chart.params_jacobian(estimate.x)
    meat, lone = _prior_information(chart, estimate.x), np.zeros(to_x.shape[0], bool)
    in_x, in_params = np.zeros((0, len(chart))), np.zeros((0, to_params.shape[0]))
    if sampling.replicates is not None:
        ends, gradients = refit_replicates(likelihood, chart, estimate, sampling.replicates, progress)
        if len(failed := np.flatnonzero(np.isnan(ends[1:] - ends[0]).any(axis=1))):
            raise ModelError(
                f"The refits under the replicate weights in positions {listing(failed)} did not converge. Simplify "
                "the model, or use cov_type='cluster'."
            )
        params = np.array([chart.params(x) for x in ends])
        in_x, in_params = (np.sqrt(sampling.factor) * (values[1:] - values[0]) for values in (ends, params))
        lone = np.asarray(gradients.any(axis=0) & ~gradients.all(axis=0))
    elif sampling.clusters is not None:
        totals = _cluster_totals(design, likelihood, chart, estimate, sampling.clusters)
        lone, totals = np.count_nonzero(totals, axis=0) == 1, totals @ to_x
        centred = totals - totals.mean(axis=0)
        meat += centred.T @ centred if sampling.strata is None else cluster_meat(totals, sampling.strata)
    else:
        meat += to_x.T @ (to_x.T @ _person_meat(design, likelihood, chart, estimate)).T
    linear = sandwich(bread, meat)
    cov_params = to_params @ (to_params @ linear).T + in_params.T @ in_params
    return Covariance(linear + in_x.T @ in_x, cov_params, _resting_on(chart, estimate.x, lone))


def _prior_information(chart: Chart, x: np.ndarray) -> np.ndarray:
    bend = np.maximum(-chart.priors.evaluate(chart.working(x))[2], 0)
    return np.asarray((chart.directions.T @ (chart.directions * bend[:, None])).toarray())


def _person_meat(design: Design, likelihood: Likelihood, chart: Chart, estimate: Estimate) -> np.ndarray:
    """Add up the outer products of the weighted scores in beta, centred because a prior keeps their sum from 0."""
    patterns, ones = likelihood.patterns, np.ones(len(design.units.first))
    weights, counts = (ones if values is None else values for values in (design.weights, design.counts))
    squares = patterns.reweighted(weights**2 / counts).weight  # A record stands for that many independent persons.
    products, total = np.zeros((patterns.n_coefs,) * 2), np.zeros(patterns.n_coefs)
    for at, block in pattern_scores(likelihood, chart, estimate):
        total += patterns.weight[at] @ block
        block *= np.sqrt(squares[at, None])
        products += block.T @ block
    return np.asarray(products - np.outer(total, total) / counts.sum())


def _cluster_totals(
    design: Design, likelihood: Likelihood, chart: Chart, estimate: Estimate, clusters: np.ndarray
) -> np.ndarray:
    """Give each cluster's part of the gradient in beta; ``clusters`` is by row."""
    patterns, recipe, count = likelihood.patterns, design.recipe, int(clusters.max()) + 1
    weights = 1.0 if design.weights is None else design.weights
    adder = membership(clusters[design.units.first], patterns.of_unit, weights, (count, len(patterns)))
    if not isinstance(likelihood, CrossedLikelihood):
        totals = np.zeros((count, patterns.n_coefs))
        for at, block in pattern_scores(likelihood, chart, estimate):
            totals += adder[:, at] @ block
        return totals
    by_pattern, by_level = likelihood.shares(chart.coefficients(estimate.x), estimate.working_rule)
    totals = adder @ by_pattern
    for term, shares in zip((t for t in recipe.terms if not recipe.is_integrated(t)), by_level, strict=True):
        np.add.at(totals, clusters[design.table.classes(recipe.grouping_of(term)).first], shares)
    return np.asarray(totals)


def _resting_on(chart: Chart, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Mark the unconstrained parameters that act through the marked coefficients alone."""
    parameters = chart.parameters
    acts = abs(parameters.coefficient_jacobian(chart.working(x))).T
    only_there = (acts @ coefficients.astype(float) > 0) & (acts @ (~coefficients).astype(float) == 0)
    return np.asarray((only_there & ~chart.is_held)[parameters.shown])
