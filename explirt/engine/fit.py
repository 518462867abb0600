"""Finding the maximum: first steps on a rough rule, then finer rules until they agree."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from explirt.engine.kernels.records import GRADIENT, INFORMATION, VALUE
from explirt.engine.likelihood import ACCURATE, EXACT, ROUGH, Likelihood, Sums
from explirt.engine.problem import Chart
from explirt.engine.rules import DEEPEST_PRODUCT, LAPLACE, Rule, cost, ladder
from explirt.numerics.newton import Evaluation, Optimum, maximize, newton_step

SHIFT_TOLERANCE = 0.02  # In standard errors.
_CHEAP = 2e5  # Rows times nodes. A pass this short is no reason to use a coarse rule.
_COSTLY = 4e5  # Above this, the last digits of the maximum are left to one Newton step.
_BUDGET = 3e10
_NEAR = 2e-3  # A step in x so short that the information is the same at both of its ends.
_MOST_DRIFT = 0.001  # Louis's information holds the nodes still, which is wrong for a rule that drifts more.
_SAMPLE = 4000


@dataclass(frozen=True)
class Estimate:
    """Where a fit ended.

    Attributes
    ----------
    x : ndarray
        The free coordinates.
    value : float
        The log-likelihood plus any log prior.
    information : ndarray
        Minus the Hessian in x.
    rule, working_rule : Rule
        The rule of the value, and the coarsest one under which the estimates had settled.
    change : float
        How much the last refinement of the rule changed the value.
    error : float
        The same, or NaN if there is also an error that was not measured.
    accurate : bool
        False if the rules ran out before they agreed.
    effects : list
        For each crossed term its modes and their conditional covariances.
    """

    x: np.ndarray
    value: float
    information: np.ndarray
    converged: bool
    iterations: int
    rule: Rule
    working_rule: Rule
    change: float
    error: float
    accurate: bool
    effects: list[tuple[np.ndarray, np.ndarray]]


def value_tolerance(persons: float) -> float:
    """Give the change in log-likelihood that a finer rule may make."""
    return float(np.clip(1e-5 * persons, 0.02, 0.1))


class Search:
    """The objective in the free coordinates, under any rule, with one count of steps.

    Parameters
    ----------
    on_step : callable
        Called with the objective after each step.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        chart: Chart,
        maxiter: int = 200,
        on_step: Callable[[Evaluation], None] | None = None,
    ) -> None:
        self.likelihood, self.chart, self.steps_left, self.on_step = likelihood, chart, maxiter, on_step
        self.patterns, self.steps = likelihood.patterns, 0
        self.exact = self.patterns.outcomes.family.laplace_is_exact or self.patterns.depth == 0
        self.care = EXACT
        self.last: Sums

    def at(self, x: np.ndarray, rule: Rule, want: int) -> Evaluation:
        """Evaluate the objective; the information is the likelihood's own, however good."""
        self.likelihood.care = self.care
        with np.errstate(all="ignore"):
            self.last = sums = self.likelihood.evaluate(self.chart.coefficients(x), rule, want)
            return self.chart.pull_back(x, Evaluation(sums.value, sums.gradient, sums.information))

    def differenced(self, x: np.ndarray, rule: Rule, here: Evaluation, columns: np.ndarray) -> Evaluation:
        """Replace some columns of the information by differences of the exact gradient."""
        information, share = here.information.copy(), 1e-4 if self.likelihood.has_exact_information else 5e-3
        steps = share / np.sqrt(np.maximum(np.abs(np.diag(information)), 1.0))
        for j in columns:
            moved = self.at(x + steps[j] * (np.arange(len(x)) == j), rule, GRADIENT)
            information[:, j] = (here.gradient - moved.gradient) / steps[j]
        block = information[np.ix_(columns, columns)]
        information[columns] = information[:, columns].T
        information[np.ix_(columns, columns)] = (block + block.T) / 2
        return replace(here, information=information) if np.isfinite(information).all() else here

    def informed(self, x: np.ndarray, rule: Rule) -> Evaluation:
        """Evaluate the objective with the observed information of this rule."""
        patterns, everything = self.patterns, np.arange(len(x))
        if not self.likelihood.has_exact_information:
            here = self.at(x, rule, INFORMATION)
            cheap = cost(patterns, rule) * len(x) < 50 * _CHEAP
            whole = (rule.nodes < 4 and not self.exact) or cheap
            return self.differenced(x, rule, here, everything if whole else self.chart.spreads())
        if rule.nodes > 1 or patterns.depth == 0:
            here = self.at(x, rule, INFORMATION)
            still = self.care != EXACT or self.last.drift < _MOST_DRIFT
            return here if still else self.differenced(x, rule, here, everything)
        # Three nodes give the exact information of a Gaussian model; elsewhere the rough rule only sets the steps.
        exact = self.exact and patterns.depth <= DEEPEST_PRODUCT
        guide = self.at(x, Rule(3, 3) if exact else ladder(patterns)[0], INFORMATION)
        here = replace(self.at(x, rule, GRADIENT), information=guide.information)
        return here if exact else self.differenced(x, rule, here, everything)

    def climb(
        self,
        x: np.ndarray,
        rule: Rule,
        tolerance: float,
        start: Evaluation | None = None,
        reuse: int = 0,
        most: int = 10**9,
        near: float = 0.0,
    ) -> Optimum:
        """Maximise under one rule. ``start`` is the objective at x, with any information that is near enough."""

        def objective(x: np.ndarray, with_information: bool) -> Evaluation:
            if with_information and self.likelihood.has_exact_information:
                return self.informed(x, rule)
            return self.at(x, rule, INFORMATION if with_information else GRADIENT)

        sketched = self.care == ROUGH and not self.likelihood.has_exact_information
        optimum = maximize(
            objective,
            x,
            tolerance=tolerance,
            maxiter=min(most, self.steps_left),
            reuse=reuse,
            at_start=start,
            max_step=2.0,
            min_step=near,
            noise=np.inf if sketched else self.care.noise,
            on_step=self.on_step,
        )
        self.steps_left, self.steps = self.steps_left - optimum.iterations, self.steps + optimum.iterations
        return optimum

    def settle(self, x: np.ndarray, rule: Rule, information: np.ndarray, here: Evaluation | None = None) -> Optimum:
        """Converge under a rule from a nearby point, by quasi-Newton steps."""
        here = replace(here or self.at(x, rule, GRADIENT), information=information)
        plain = self.likelihood.has_exact_information
        reuse = 6 if plain and self.care != EXACT else 30
        if cost(self.patterns, rule) < (_COSTLY if plain else _CHEAP):
            return self.climb(x, rule, 1e-8 if plain else 1e-6, here, reuse)
        return self.climb(x, rule, 5e-5, here, reuse, near=_NEAR)

    def approach(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, "Search"]:
        """Come near the maximum under the rough rule, on a sample of the persons where there are many.

        Returns the point, the information there, and the search that found it.
        """
        search, step, rule = self, len(self.patterns) // max(_SAMPLE, 40 * len(x)), ladder(self.patterns)[0]
        if step >= 3 and self.likelihood.has_exact_information:
            sample = Likelihood(self.patterns.thinned(step), self.likelihood.threads)
            search = Search(sample, self.chart, min(8, self.steps_left), self.on_step)
        search.care, tolerance = ROUGH, 0.3 if search is self else 0.1 * len(x) * step
        optimum = search.climb(x, rule, tolerance, most=25)
        if search is not self:
            self.steps, self.steps_left = search.steps, self.steps_left - search.steps
        x = self.chart.orient(ahead := self._ahead(optimum))
        return x, (optimum.evaluation if x is ahead else search.at(x, rule, INFORMATION)).information, search

    def _ahead(self, optimum: Optimum) -> np.ndarray:
        """Take the step that the optimiser found too small to try."""
        step = newton_step(optimum.evaluation)
        small = optimum.converged and step.concave and np.abs(step.step).max(initial=0) < 0.2
        return optimum.x + step.step if small else optimum.x

    def finish(self, optimum: Optimum, rule: Rule, finest: Evaluation | None = None) -> Estimate:
        """Compute the information, and take the last Newton step, which is too small to need a check.

        ``finest`` is the objective at the same point under a finer rule.
        """
        for _ in range(4):
            effects, x = self.likelihood.effects(), self.chart.orient(optimum.x)
            finest = finest if x is optimum.x else None
            fresh = optimum.fresh and x is optimum.x and self.likelihood.has_exact_information
            here = optimum.evaluation if fresh else self.informed(x, rule)
            step = newton_step(here)
            if not optimum.converged or step.gain < 1e-3 or (step.concave and np.abs(step.step).max() < 2 * _NEAR):
                break
            optimum, finest = self.settle(x, rule, here.information, here), None  # The quasi-Newton matrix had misled.
        here = replace(finest or here, information=here.information)
        step, value = newton_step(here), here.value
        if optimum.converged and step.concave and np.abs(step.step).max(initial=0) < 0.05:
            x, value = x + step.step, value + step.gain
        return Estimate(
            x, value, here.information, optimum.converged, self.steps, rule, rule, np.nan, np.nan, True, effects
        )


def _change(search: Search, coarse: Sums) -> float:
    """Measure the change since a coarser rule. The persons' changes may cancel by accident, so their spread counts."""
    spread = np.sqrt(search.patterns.weight @ (search.last.by_pattern - coarse.by_pattern) ** 2)
    return float(max(abs(search.last.value - coarse.value), 2 * spread))


def _first_rung(search: Search, scout: Search, x: np.ndarray, rules: list[Rule], tolerance: float) -> int:
    """Skip the rules that would save no time, and those that fail on the sample."""
    if scout is search:
        return max([0] + [rung for rung in range(3) if cost(search.patterns, rules[rung]) <= _CHEAP])
    scout.care = ACCURATE
    scout.at(x, rules[0], VALUE)
    for rung in range(2):
        coarse = scout.last
        scout.at(x, rules[rung + 1], VALUE)
        if _change(scout, coarse) < tolerance or search.patterns.depth > 1:
            return rung
    return 2


def _refine(search: Search, scout: Search, x: np.ndarray, information: np.ndarray) -> Estimate:
    patterns, tolerance = search.patterns, value_tolerance(search.patterns.weight.sum())
    rules = ladder(patterns)[1:]
    first = _first_rung(search, scout, x, rules, tolerance)
    rules = rules[first : first + 2] + [rule for rule in rules[first + 2 :] if cost(patterns, rule) <= _BUDGET]
    search.care, rule = ACCURATE, rules[0]
    optimum = search.settle(x, rule, information)
    estimate, change = None, np.nan
    for finer in rules[1:] if optimum.converged else []:
        coarse = search.last
        here = search.at(optimum.x, finer, GRADIENT if estimate is None else VALUE)
        change, fine = _change(search, coarse), search.last
        if estimate is not None:  # The estimates have settled, so only the value is refined.
            estimate = replace(estimate, value=estimate.value + fine.value - coarse.value, rule=finer)
        elif (
            newton_step(replace(optimum.evaluation, gradient=here.gradient - optimum.evaluation.gradient)).shift
            < SHIFT_TOLERANCE
        ):
            estimate = replace(search.finish(optimum, rule, here), rule=finer)
            search.last = fine
        else:
            optimum, rule = search.settle(optimum.x, finer, optimum.evaluation.information, here), finer
        if not optimum.converged or (estimate is not None and change < tolerance):
            break
    accurate = estimate is not None and change < tolerance
    return replace(estimate or search.finish(optimum, rule), change=change, error=change, accurate=accurate)


def estimate(search: Search, start: np.ndarray, n_quad: int | None) -> Estimate:
    """Maximise the likelihood under a rule of ``n_quad`` nodes, or with ``None`` under one that is accurate enough."""
    x, information, scout = search.approach(start)
    if n_quad is None and not search.exact:
        found = _refine(search, scout, x, information)
    else:
        search.care, rule = EXACT, LAPLACE if search.exact else Rule(n_quad or 1, n_quad or 1)
        found = search.finish(search.settle(x, rule, information), rule)
        found = replace(found, error=0.0 if search.exact else _error_of(search, found))
    return found if search.likelihood.has_exact_information or search.exact else replace(found, error=np.nan)


def _error_of(search: Search, found: Estimate) -> float:
    """Measure the error of a chosen number of nodes against a clearly finer rule, if that is affordable."""
    finer = [rule for rule in ladder(search.patterns)[1:] if rule.nodes >= 1.25 * found.rule.nodes + 1]
    if found.rule.nodes == 1 or not finer or not search.likelihood.has_exact_information:
        return np.nan
    if cost(search.patterns, finer[0]) > _BUDGET:
        return np.nan
    return abs(search.at(found.x, finer[0], VALUE).value - found.value)
