"""Finding the maximum: first steps on a rough rule, then finer rules until they agree."""

from dataclasses import dataclass, replace

import numpy as np

from explirt.engine.accuracy import (
    BUDGET,
    SHIFT_TOLERANCE,
    boost_rules,
    change_since,
    error_of,
    rules_to_try,
    sharpen,
    value_tolerance,
)
from explirt.engine.kernels.records import GRADIENT, INFORMATION, VALUE
from explirt.engine.likelihood import ACCURATE, EXACT, ROUGH, Likelihood
from explirt.engine.rules import LAPLACE, Rule, cost, ladder
from explirt.engine.search import NEAR, Search
from explirt.numerics.newton import Evaluation, Optimum, newton_step, shift_in_errors

_RUNAWAY_BUDGET = 2e7  # For the steps of a fit whose estimates have no finite maximum to be accurate about.
_DRIFT_FOR_ERRORS = 4e-4  # A rule of few nodes that drifts more may put standard errors out by 1%.
_BURST = 12  # Steps between two checks of the rule.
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
    rivals : int
        How many other starts ended at another maximum that is nearly as high.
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
    rivals: int = 0


def make_scout(search: Search, most_steps: int) -> Search:
    """Make a rough search, of a sample of the persons if there are many."""
    step = len(search.patterns) // max(_SAMPLE, 40 * len(search.chart.limits))
    if step >= 3 and search.likelihood.has_exact_information:
        sample = Likelihood(search.patterns.thinned(step), search.likelihood.threads)
        search = Search(sample, search.chart, min(most_steps, search.steps_left), search.on_step)
    search.care = ROUGH
    return search


def _approach(search: Search, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Search]:
    """Come near the maximum under the rough rule, on a sample of the persons where there are many.

    Returns the point, the information there, and the search that found it.
    """
    scout, rule = make_scout(search, 8), ladder(search.patterns)[0]
    step = len(search.patterns) / len(scout.patterns)
    reuse = int(search.patterns.depth == 1 and search.likelihood.has_exact_information)  # Elsewhere it adds steps.
    optimum = scout.climb(x, rule, 0.3 if scout is search else 0.1 * len(x) * step, reuse=reuse, most=20)
    if scout is not search:
        search.steps, search.steps_left = scout.steps, search.steps_left - scout.steps
    search.rough_drift = scout.last.drift if optimum.converged else np.inf
    last = newton_step(optimum.evaluation)  # The step that the optimiser found too small to try.
    small = optimum.converged and search.steps_left > 0 and last.concave and np.abs(last.step).max() < 0.2
    x = search.chart.orient(ahead := optimum.x + last.step if small else optimum.x)
    return x, (optimum.evaluation if x is ahead else scout.at(x, rule, INFORMATION)).information, scout


def _finish(search: Search, optimum: Optimum, rule: Rule, finest: tuple[Rule, Evaluation] | None = None) -> Estimate:
    """Compute the information, and take the last Newton step, which is too small to need a check.

    ``finest`` is a finer rule and the objective under it at the same point.
    """
    for attempt in range(3):
        x = search.chart.orient(optimum.x)
        finest = finest if x is optimum.x else None
        fresh = (
            optimum.fresh and x is optimum.x and search.likelihood.has_exact_information and search.patterns.depth < 3
        )
        known = optimum.evaluation if x is optimum.x else search.at(x, rule, GRADIENT)
        here = known if fresh else search.informed(x, rule, known)
        step = newton_step(here)
        arrived = step.gain < 1e-3 or (step.concave and np.abs(step.step).max() < 2 * NEAR)
        if arrived or fresh or not optimum.converged or attempt == 2:
            break
        again = search.settle(x, rule, here.information, here)  # The quasi-Newton matrix may have misled.
        if again.converged and not step.concave and again.evaluation.value - here.value < 1e-3:
            break
        optimum, finest = again, None
    fine_rule, here = (finest[0], replace(finest[1], information=here.information)) if finest else (rule, here)
    step, converged = newton_step(here), optimum.converged and (step.gain < 0.1 or not step.concave or arrived)
    here = search.fenced(x, here, -1.0)
    polish = converged and step.concave and np.abs(step.step).max(initial=0) < 0.05
    if polish:
        x = x + step.step
    value, effects = here.value + polish * step.gain, search.likelihood.effects(search.chart.coefficients(x), rule)
    return Estimate(x, value, here.information, converged, search.steps, fine_rule, rule, np.nan, np.nan, True, effects)


def _refine(search: Search, rules: list[Rule], x: np.ndarray, information: np.ndarray) -> Estimate:
    """Converge under finer and finer rules until the estimates stay put, and then refine the value alone."""
    search.care, here, change, rules = ACCURATE, None, np.inf, boost_rules(search, rules, x)
    tolerance = value_tolerance(search.patterns)
    while True:
        runaway = search.runs_away(x)
        budget = _RUNAWAY_BUDGET if runaway else BUDGET / 10
        final = len(rules) == 2 or cost(search.patterns, rules[1]) > budget
        most = max(_BURST, int(50 * budget / cost(search.patterns, rules[0]))) if final else _BURST
        optimum = search.settle(x, rules[0], information, here, most)
        x, information, here = optimum.x, optimum.evaluation.information, None
        if not (optimum.converged or search.steps_left) or not np.isfinite(optimum.gain):
            found = _finish(search, optimum, rules[0])
            return replace(found, change=change, error=change, accurate=change < tolerance)
        if (boosted := boost_rules(search, rules, x)) is not rules:
            rules = boosted
            continue
        own = optimum.evaluation if optimum.converged else search.at(x, rules[0], GRADIENT)
        coarse, finer = search.last, search.at(x, rules[1], GRADIENT)
        change, fine = change_since(search, coarse), search.last
        shift = shift_in_errors(finer.gradient - own.gradient, information)
        stuck = not optimum.converged and optimum.iterations < _BURST
        settled = shift < SHIFT_TOLERANCE and (change < tolerance or search.likelihood.has_exact_information)
        settled &= search.patterns.depth > 2 or rules[0].nodes > 8 or coarse.drift < _DRIFT_FOR_ERRORS
        if final or (optimum.converged and settled):
            break
        if optimum.converged or change > 10 * tolerance or (stuck and search.wary):
            rules, here = rules[1:], finer
        search.wary |= stuck
    found = _finish(search, optimum, rules[0], (rules[1], finer))
    if not search.likelihood.has_exact_information:
        return replace(found, change=change, accurate=change < tolerance)
    if found.rule == rules[0]:  # The point moved, so the finer rule must be tried again.
        x = found.x
        coarse, fine = (search.likelihood.evaluate(search.chart.coefficients(x), rule, VALUE) for rule in rules[:2])
        found = replace(found, value=found.value + fine.value - coarse.value)
    rule, correction, change = sharpen(search, x, rules[1:], coarse, fine, 10 * budget)
    accurate = change < tolerance and (runaway or shift < 3 * SHIFT_TOLERANCE)
    return replace(found, value=found.value + correction, rule=rule, change=change, error=change, accurate=accurate)


def estimate(search: Search, start: np.ndarray, n_quad: int | None) -> Estimate:
    """Maximise the likelihood under a rule of ``n_quad`` nodes, or with ``None`` under one that is accurate enough."""
    x, information, scout = _approach(search, start)
    if n_quad is None and not search.exact:
        found = _refine(search, rules_to_try(search, scout, x), x, information)
    else:
        search.care, rule = EXACT, LAPLACE if search.exact else Rule(n_quad or 1, n_quad or 1)
        found = _finish(search, search.settle(x, rule, information), rule)
        found = replace(found, error=0.0 if search.exact else error_of(search, found.x, rule, found.value))
    return found if search.likelihood.has_exact_information or search.exact else replace(found, error=np.nan)
