"""Finding the maximum: first steps on a rough rule, then finer rules until they agree."""

from dataclasses import dataclass, replace

import numpy as np

from explirt.engine.kernels.records import GRADIENT, INFORMATION, VALUE
from explirt.engine.likelihood import ACCURATE, EXACT, ROUGH, Likelihood, Sums
from explirt.engine.rules import LAPLACE, Rule, cost, ladder
from explirt.engine.search import CHEAP, NEAR, Search
from explirt.numerics.newton import Evaluation, Optimum, newton_step

SHIFT_TOLERANCE = 0.02  # In standard errors.
_BUDGET = 3e10  # Rows times nodes in one pass.
_RUNAWAY_BUDGET = 2e7  # For the steps of a fit whose estimates have no finite maximum to be accurate about.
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


def _approach(search: Search, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Search]:
    """Come near the maximum under the rough rule, on a sample of the persons where there are many.

    Returns the point, the information there, and the search that found it.
    """
    scout, step, rule = search, len(search.patterns) // max(_SAMPLE, 40 * len(x)), ladder(search.patterns)[0]
    if step >= 3 and search.likelihood.has_exact_information:
        sample = Likelihood(search.patterns.thinned(step), search.likelihood.threads)
        scout = Search(sample, search.chart, min(8, search.steps_left), search.on_step)
    scout.care = ROUGH
    optimum = scout.climb(x, rule, 0.3 if scout is search else 0.1 * len(x) * step, most=20)
    if scout is not search:
        search.steps, search.steps_left = scout.steps, search.steps_left - scout.steps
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
        fresh = optimum.fresh and x is optimum.x and search.likelihood.has_exact_information
        here = optimum.evaluation if fresh else search.informed(x, rule)
        step = newton_step(here)
        arrived = step.gain < 1e-3 or (step.concave and np.abs(step.step).max() < 2 * NEAR)
        if arrived or fresh or not optimum.converged or attempt == 2:
            break
        optimum, finest = search.settle(x, rule, here.information, here), None  # The quasi-Newton matrix had misled.
    fine_rule, here = (finest[0], replace(finest[1], information=here.information)) if finest else (rule, here)
    step, converged = newton_step(here), optimum.converged and (step.gain < 0.1 or not step.concave or arrived)
    here = search.fenced(x, here, -1.0)
    polish = converged and step.concave and np.abs(step.step).max(initial=0) < 0.05
    if polish:
        x = x + step.step
    value, effects = here.value + polish * step.gain, search.likelihood.effects(search.chart.coefficients(x), rule)
    return Estimate(x, value, here.information, converged, search.steps, fine_rule, rule, np.nan, np.nan, True, effects)


def _change(search: Search, coarse: Sums) -> float:
    """Measure the change since a coarser rule. The persons' changes may cancel by accident, so their spread counts."""
    spread = np.sqrt(search.patterns.weight @ (search.last.by_pattern - coarse.by_pattern) ** 2)
    return float(max(abs(search.last.value - coarse.value), 2 * spread))


def _rules_to_try(search: Search, scout: Search, x: np.ndarray, tolerance: float) -> list[Rule]:
    """Skip the coarse rules that would save no time or that fail on the sample, and the fine ones past the budget."""
    patterns, rules, first = search.patterns, ladder(search.patterns)[1:], 0
    if scout is search:
        first = max([0] + [rung for rung in range(3) if cost(patterns, rules[rung]) <= CHEAP])
    elif patterns.depth == 1:
        scout.care = ACCURATE
        scout.at(x, rules[0], VALUE)
        while first < 2:
            coarse = scout.last
            scout.at(x, rules[first + 1], VALUE)
            if _change(scout, coarse) < tolerance:
                break
            first += 1
    return rules[first : first + 2] + [rule for rule in rules[first + 2 :] if cost(patterns, rule) <= _BUDGET]


def _refine(search: Search, rules: list[Rule], x: np.ndarray, information: np.ndarray, tolerance: float) -> Estimate:
    """Converge under finer and finer rules until the estimates stay put, and then refine the value alone."""
    search.care, here, change = ACCURATE, None, np.inf
    while True:
        runaway = (np.abs(x) > 0.8 * search.chart.limits).any()
        final = len(rules) == 1 or (runaway and cost(search.patterns, rules[1]) > _RUNAWAY_BUDGET)
        optimum = search.settle(x, rules[0], information, here, search.steps_left if final else _BURST)
        x, information, here = optimum.x, optimum.evaluation.information, None
        if len(rules) == 1 or not (optimum.converged or search.steps_left) or not np.isfinite(optimum.gain):
            found = _finish(search, optimum, rules[0])
            return replace(found, change=change, error=change, accurate=change < tolerance)
        own = optimum.evaluation if optimum.converged else search.at(x, rules[0], GRADIENT)
        coarse, finer = search.last, search.at(x, rules[1], GRADIENT)
        change, fine = _change(search, coarse), search.last
        shift = newton_step(Evaluation(0.0, finer.gradient - own.gradient, information)).shift
        stuck = not optimum.converged and optimum.iterations < _BURST
        if final or (optimum.converged and shift < SHIFT_TOLERANCE):
            break
        if optimum.converged or change > 10 * tolerance or (stuck and search.wary):
            rules, here = rules[1:], finer
        search.wary |= stuck
    found = _finish(search, optimum, rules[0], (rules[1], finer))
    if found.rule == rules[0]:  # The point moved, so the finer rule must be tried again.
        search.at(x := found.x, rules[0], VALUE)
        change, fine = np.inf, search.last
    for rule in rules[rules.index(found.rule) + 1 :]:
        if change < tolerance or (runaway and cost(search.patterns, rule) > 30 * _RUNAWAY_BUDGET):
            break
        search.at(x, rule, VALUE)
        found = replace(found, value=found.value + search.last.value - fine.value, rule=rule)
        change, fine = _change(search, fine), search.last
    return replace(found, change=change, error=change, accurate=change < tolerance)


def estimate(search: Search, start: np.ndarray, n_quad: int | None) -> Estimate:
    """Maximise the likelihood under a rule of ``n_quad`` nodes, or with ``None`` under one that is accurate enough."""
    x, information, scout = _approach(search, start)
    if n_quad is None and not search.exact:
        tolerance = value_tolerance(search.patterns.weight.sum())
        found = _refine(search, _rules_to_try(search, scout, x, tolerance), x, information, tolerance)
    else:
        search.care, rule = EXACT, LAPLACE if search.exact else Rule(n_quad or 1, n_quad or 1)
        found = _finish(search, search.settle(x, rule, information), rule)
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
