"""Going back to the likelihood at a maximum: each person's score, and refits that start there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from explirt.design.chart import Chart
from explirt.engine.fit import Estimate
from explirt.engine.kernels.records import GRADIENT
from explirt.engine.likelihood import ACCURATE, EXACT, Likelihood
from explirt.engine.patterns import Patterns
from explirt.engine.rules import Rule, cost, ladder
from explirt.engine.search import Search
from explirt.numerics.jobs import run_jobs
from explirt.numerics.newton import Evaluation, newton_step
from explirt.numerics.threads import Threads

# A replicate stops once this share of its gain is left, and then takes one more Newton step unchecked. After a
# single step ten times as much may be left, since steps that shrink so fast leave as small an error: about 0.1%.
_GAIN_LEFT = 1e-4
_DEAR = 1e6  # Rows times nodes.
_RULE_ERROR = 2e-3  # As a share of the replicates' spread.
_EMBEDDING_STEPS = 6


def refined_itself(estimate: Estimate) -> bool:
    """Whether the fit chose its own rule, which is then accurate."""
    return bool(np.isfinite(estimate.change))


def resume(likelihood: Likelihood, chart: Any, estimate: Estimate, maxiter: int = 100) -> Search:
    """Make a search that treats the nodes as the fit did."""
    search = Search(likelihood, chart, maxiter)
    search.care = ACCURATE if refined_itself(estimate) else EXACT
    return search


def pattern_scores(likelihood: Likelihood, chart: Chart, estimate: Estimate) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield blocks of patterns and their unweighted gradients in beta. There must be no crossed effects."""
    first = 0
    for out in likelihood.passes(chart.coefficients(estimate.x), estimate.working_rule, GRADIENT, by_pattern=True):
        yield slice(first, first := first + len(out.gradient)), out.gradient


def membership(groups: np.ndarray, members: np.ndarray, weights: Any, shape: tuple[int, int]) -> sparse.csc_array:
    """Make the matrix that adds up weighted members by group."""
    return sparse.csc_array((np.broadcast_to(weights, len(groups)), (groups, members)), shape)


def unit_scores(likelihood: Likelihood, chart: Chart, x: np.ndarray, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """Give each unit's unweighted log-likelihood and its gradient in x. There must be no crossed effects."""
    to_x, of_unit = chart.jacobian(x), likelihood.patterns.of_unit
    outputs = likelihood.passes(chart.coefficients(x), rule, GRADIENT, by_pattern=True)
    values, gradients = zip(*((out.loglik, out.gradient @ to_x) for out in outputs), strict=True)
    return np.concatenate(values)[of_unit], np.vstack(gradients)[of_unit]


def restricted_directions(
    full: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], x: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Find the directions in a full model's x along which a restricted one lies, however the two are parameterised.

    Gauss-Newton steps lead to the point where the full model gives each person the restricted fit's log-likelihood.
    There the restricted scores are linear in the full ones, and the coefficients are the directions.

    Parameters
    ----------
    full : callable
        Gives the full model's `unit_scores` at an x.
    x : ndarray
        The full model's estimates.
    values, scores : ndarray
        The restricted fit's `unit_scores`.
    """
    lengths = np.linalg.norm(scores, axis=0)
    scores, last = scores[:, lengths > 1e-5 * lengths.max(initial=0)], np.inf  # The others are on a boundary.
    for _ in range(_EMBEDDING_STEPS):
        own, slopes = full(x)
        if not (distance := np.sum((values - own) ** 2)) < last:
            break
        inverse = np.linalg.pinv(slopes.T @ slopes, 1e-12, hermitian=True)
        step, directions = inverse @ (slopes.T @ (values - own)), inverse @ (slopes.T @ scores)
        if distance < 1e-3:
            break
        x, last = x + step / max(1.0, np.abs(step).max()), distance
    return np.asarray(directions)


@dataclass(frozen=True)
class Reweighting:
    """Refits the same patterns under other weights.

    Attributes
    ----------
    modes : ndarray
        The persons' modes at the full fit.
    """

    patterns: Patterns
    chart: Chart
    estimate: Estimate
    modes: np.ndarray

    def refit(self, replicate: tuple[np.ndarray, float, np.ndarray]) -> np.ndarray:
        """Maximise under a replicate: its weights by pattern, and its value and gradient in beta at the full fit.

        Returns x, or NaN if the search failed.
        """
        (weight, value, gradient), x, chart = replicate, self.estimate.x, self.chart
        start = replace(chart.pull_back(x, Evaluation(value, gradient)), information=self.estimate.information)
        tolerance = max(_GAIN_LEFT * min(abs(newton_step(start).gain), 100.0), 1e-9)
        with Threads(1) as threads:
            likelihood = Likelihood(replace(self.patterns, weight=weight), threads, self.modes)
            search, rule = resume(likelihood, chart, self.estimate), self.estimate.working_rule
            optimum = search.climb(x, rule, 10 * tolerance, start, reuse=10, most=1)
            if not optimum.converged:
                optimum = search.climb(optimum.x, rule, tolerance, optimum.evaluation, reuse=10)
        if not optimum.converged:
            return np.full(len(x), np.nan)
        last = newton_step(optimum.evaluation)
        return chart.orient(optimum.x + last.step * (last.concave and np.abs(last.step).max() < 0.1), like=x)


def _gradients(likelihood: Likelihood, chart: Chart, estimate: Estimate, weights: np.ndarray) -> np.ndarray:
    return np.sum([weights[:, at] @ block for at, block in pattern_scores(likelihood, chart, estimate)], axis=0)


def refit_replicates(
    likelihood: Likelihood, chart: Chart, estimate: Estimate, replicates: np.ndarray, progress: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Refit under the full weights and then under each replicate's, which are given by unit.

    The first refit is the centre: it shares the replicates' rule, and so their small error of integration.

    Returns
    -------
    x, gradients : ndarray, shapes (1 + replicates, p) and (1 + replicates, coefficients)
        Where each ended, and its gradient at the full fit.
    """
    patterns = likelihood.patterns
    weights = np.array([patterns.weight, *(patterns.reweighted(row).weight for row in replicates)])
    gradients = _gradients(likelihood, chart, estimate, weights)  # One pass gives every replicate its first step.
    # A large sample needs a fine rule for its estimates, but perhaps not for the differences between replicates.
    coarse = replace(estimate, working_rule=ladder(patterns)[1])
    own_cost, least_cost = cost(patterns, estimate.working_rule), cost(patterns, coarse.working_rule)
    if refined_itself(estimate) and own_cost > max(_DEAR, least_cost):
        rough = _gradients(likelihood, chart, coarse, weights)
        if ((rough - gradients).std(axis=0) <= _RULE_ERROR * gradients.std(axis=0)).all():
            estimate, gradients = coarse, rough
    search = resume(likelihood, chart, estimate)
    search.at(estimate.x, estimate.working_rule, GRADIENT)
    starts = list(zip(weights, weights @ search.last.by_pattern, gradients, strict=True))
    job = Reweighting(patterns, chart, estimate, likelihood.modes).refit
    return np.array(run_jobs(job, starts, "Replicates", likelihood.threads.count, progress)), gradients
