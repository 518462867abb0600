"""The objective in the free coordinates, and Newton's method on it under one rule."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from explirt.engine.kernels.records import GRADIENT, INFORMATION
from explirt.engine.likelihood import ACCURATE, EXACT, ROUGH, Likelihood, Sums
from explirt.engine.problem import Chart
from explirt.engine.rules import DEEPEST_PRODUCT, Rule, cost, ladder
from explirt.numerics.newton import Evaluation, Optimum, maximize

CHEAP = 2e5  # Rows times nodes. A pass this short is no reason to cut a corner.
NEAR = 2e-3  # A step in x so short that the information is the same at both of its ends.
RUNAWAY = 0.7  # The share of its limit beyond which a coordinate has run away.
_DEAR = 5e7
_NO_DRIFT = 1e-4  # Standard errors under such a rule are right to about 0.1%.
_LITTLE_DRIFT = 1e-3  # Louis's information holds the nodes still, which is wrong for a rule that drifts more.
_MUCH_DRIFT = 1e-2  # Beyond this even the gradient cannot hold them still.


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
        self.care, self.wary = EXACT, False  # A wary search takes no rule to be as accurate as `care` says.
        self.rough_drift = np.inf  # Under the first rule of the ladder, near the maximum.
        self.last: Sums

    def at(self, x: np.ndarray, rule: Rule, want: int) -> Evaluation:
        """Evaluate the objective; the information is the likelihood's own, however good."""
        self.likelihood.care = EXACT._replace(tolerance=1e-5) if self.care == ACCURATE and self.wary else self.care
        with np.errstate(all="ignore"):
            self.last = sums = self.likelihood.evaluate(self.chart.coefficients(x), rule, want)
            here = self.chart.pull_back(x, Evaluation(sums.value, sums.gradient, sums.information))
        self.wary |= self.care == ACCURATE and sums.drift > _MUCH_DRIFT
        return self.fenced(x, here, 1.0)

    def runs_away(self, x: np.ndarray) -> bool:
        """Whether some coordinate has come near its limit."""
        return bool((np.abs(x) > RUNAWAY * self.chart.limits).any())

    def fenced(self, x: np.ndarray, here: Evaluation, sign: float) -> Evaluation:
        """Add, or with sign -1 remove, a penalty beyond the chart's limits, where no rule could keep up."""
        beyond = np.maximum(np.abs(x) - self.chart.limits, 0)
        if not beyond.any():
            return here
        information = None if here.information is None else here.information + sign * np.diag(2 * beyond)
        return Evaluation(
            here.value - sign * np.sum(beyond**3) / 3, here.gradient - sign * np.sign(x) * beyond**2, information
        )

    def differenced(self, x: np.ndarray, rule: Rule, here: Evaluation, columns: np.ndarray) -> Evaluation:
        """Replace some columns of the information by differences of the exact gradient."""
        information, share = here.information.copy(), 1e-4 if self.likelihood.has_exact_information else 2e-3
        steps = share / np.sqrt(np.maximum(np.abs(np.diag(information)), 1.0))
        for j in columns:
            moved = self.at(x + steps[j] * (np.arange(len(x)) == j), rule, GRADIENT)
            information[:, j] = (here.gradient - moved.gradient) / steps[j]
        block = information[np.ix_(columns, columns)]
        information[columns] = information[:, columns].T
        information[np.ix_(columns, columns)] = (block + block.T) / 2
        return replace(here, information=information) if np.isfinite(information).all() else here

    def _rule_for_information(self, rule: Rule, for_errors: bool) -> Rule:
        """Choose a coarser rule where that will do: the information costs several gradients, and needs fewer nodes."""
        patterns, deep = self.patterns, self.patterns.depth > 2
        if self.care != ACCURATE or not (deep or (self.rough_drift < _NO_DRIFT and not rule.boost)):
            return rule
        work = cost(patterns, rule)
        if work <= (_DEAR if deep else _DEAR / 10):
            return rule
        coarse = replace(ladder(patterns)[for_errors], boost=rule.boost)
        return coarse if cost(patterns, coarse) < work else rule

    def informed(self, x: np.ndarray, rule: Rule, known: Evaluation | None = None) -> Evaluation:
        """Evaluate the objective with the observed information.

        ``known`` is the value and gradient at a maximum, where the information gives the standard errors.
        """
        patterns, everything = self.patterns, np.arange(len(x))
        if not self.likelihood.has_exact_information:
            here = self.at(x, rule, INFORMATION)
            cheap = cost(patterns, rule) * len(x) < 50 * CHEAP
            whole = (rule.nodes < 4 and not self.exact) or cheap
            return self.differenced(x, rule, here, everything if whole else self.chart.spreads())
        if (coarse := self._rule_for_information(rule, known is not None)) != rule:
            information = self.at(x, coarse, INFORMATION).information
            return replace(self.at(x, rule, GRADIENT) if known is None else known, information=information)
        if rule.nodes > 1 or patterns.depth == 0:
            here = self.at(x, rule, INFORMATION)
            still = self.care != EXACT or self.last.drift < _LITTLE_DRIFT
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
            stall=5e-2 if self.runs_away(x) else 1e-2,
            noise=np.inf if sketched else (EXACT if self.wary else self.care).noise,
            on_step=self.on_step,
        )
        self.steps_left, self.steps = self.steps_left - optimum.iterations, self.steps + optimum.iterations
        return optimum

    def settle(
        self, x: np.ndarray, rule: Rule, information: np.ndarray, here: Evaluation | None = None, most: int = 10**9
    ) -> Optimum:
        """Converge under a rule from a nearby point, by quasi-Newton steps."""
        here = replace(here or self.at(x, rule, GRADIENT), information=information)
        plain = self.likelihood.has_exact_information
        reuse = 6 if plain and self.care != EXACT else 30
        if cost(self.patterns, rule) < (2 * CHEAP if plain else CHEAP):
            return self.climb(x, rule, 1e-8 if plain else 1e-6, here, reuse, most)
        return self.climb(x, rule, 5e-5, here, reuse, most, NEAR)
