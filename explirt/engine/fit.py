"""Finding the maximum: first steps on a rough rule, then finer rules until they agree."""

from dataclasses import dataclass, replace

import numpy as np

from explirt.engine.kernels.records import GRADIENT, INFORMATION, VALUE
from explirt.engine.likelihood import ACCURATE, EXACT, ROUGH, Likelihood, Sums
from explirt.engine.rules import LAPLACE, Rule, boost_for, cost, fits, ladder
from explirt.engine.search import CHEAP, NEAR, Search
from explirt.numerics.newton import Evaluation, Optimum, newton_step, shift_in_errors

SHIFT_TOLERANCE = 0.02  # In standard errors.
_BUDGET = 3e10  # Rows times nodes in one pass.
_RUNAWAY_BUDGET = 2e7  # For the steps of a fit whose estimates have no finite maximum to be accurate about.
_BURST = 12  # Steps between two checks of the rule.
_SAMPLE = 4000
_RIVAL = 5.0  # In log-likelihood: a maximum further down than this is no alternative.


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


def value_tolerance(persons: float) -> float:
    """Give the change in log-likelihood that a finer rule may make."""
    return float(np.clip(1e-5 * persons, 0.02, 0.1))


def _scout(search: Search, most_steps: int) -> Search:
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
    scout, rule = _scout(search, 8), ladder(search.patterns)[0]
    step = len(search.patterns) / len(scout.patterns)
    reuse = int(search.patterns.depth == 1 and search.likelihood.has_exact_information)  # Elsewhere it adds steps.
    optimum = scout.climb(x, rule, 0.3 if scout is search else 0.1 * len(x) * step, reuse=reuse, most=20)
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


def _size(weight: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Measure the first 1, 2, ... patterns' changes. They may cancel by accident, so their spread counts too."""
    return np.asarray(np.maximum(np.abs(np.cumsum(weight * changes)), 1.5 * np.sqrt(np.cumsum(weight * changes**2))))


def _change(search: Search, coarse: Sums) -> float:
    """Measure the change since a coarser rule."""
    changes, weight = search.last.by_pattern - coarse.by_pattern, search.patterns.weight
    # Crossed effects move with the rule, which shifts the patterns' values far more than the total.
    return float(
        abs(search.last.value - coarse.value)
        if not search.likelihood.has_exact_information
        else _size(weight, changes)[-1]
    )


def _sharpen(
    search: Search,
    found: Estimate,
    x: np.ndarray,
    rules: list[Rule],
    at_x: tuple[Sums, Sums],
    tolerance: float,
    budget: float,
) -> Estimate:
    """Refine the value alone. Most of the error lies in a few patterns, so only those get the finer rules.

    ``at_x`` holds the last two rules' values. They must be compared at that same x, and not after the last step.
    """
    (coarse, fine), patterns, beta = at_x, search.patterns, search.chart.coefficients(x)
    values, changes, rule = fine.by_pattern.copy(), fine.by_pattern - coarse.by_pattern, found.rule
    for finer in rules:
        order = np.argsort(np.abs(changes), kind="stable")
        sizes = _size(patterns.weight[order], changes[order])
        if sizes[-1] < tolerance:
            break
        chosen = np.sort(order[np.argmax(sizes > tolerance / 3) :])
        if cost(some := patterns.subset(chosen), finer) > budget:
            break
        likelihood = Likelihood(some, search.likelihood.threads, search.likelihood.modes[chosen])
        likelihood.care, rule = ACCURATE, finer
        changes[chosen] = likelihood.evaluate(beta, finer, VALUE).by_pattern - values[chosen]
        values[chosen] += changes[chosen]
    change, value = (
        float(_size(patterns.weight, changes)[-1]),
        found.value + patterns.weight @ (values - fine.by_pattern),
    )
    return replace(found, value=value, rule=rule, change=change, error=change, accurate=change < tolerance)


def _rules_to_try(search: Search, scout: Search, x: np.ndarray, tolerance: float) -> list[Rule]:
    """Skip the coarse rules that would save no time or that fail on the sample."""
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
    return rules[first:]


def _boosted(search: Search, rules: list[Rule], x: np.ndarray) -> list[Rule]:
    """Give the rules more nodes along items that have become steep; return the same list if none has."""
    had = np.array(rules[0].boost or 1)
    boost = np.maximum(boost_for(search.patterns, search.chart.coefficients(x)), had)
    boosted = [replace(rule, boost=tuple(boost.tolist())) for rule in rules]
    if (boost == had).all() or cost(search.patterns, boosted[1]) > max(1e9, 3 * cost(search.patterns, rules[1])):
        return rules
    return [rule for rule in boosted if fits(search.patterns, rule)] if fits(search.patterns, boosted[1]) else rules


def _refine(search: Search, rules: list[Rule], x: np.ndarray, information: np.ndarray, tolerance: float) -> Estimate:
    """Converge under finer and finer rules until the estimates stay put, and then refine the value alone."""
    search.care, here, change, rules = ACCURATE, None, np.inf, _boosted(search, rules, x)
    while True:
        runaway = search.runs_away(x)
        budget = _RUNAWAY_BUDGET if runaway else _BUDGET / 10
        final = len(rules) == 2 or cost(search.patterns, rules[1]) > budget
        optimum = search.settle(x, rules[0], information, here, search.steps_left if final else _BURST)
        x, information, here = optimum.x, optimum.evaluation.information, None
        if not (optimum.converged or search.steps_left) or not np.isfinite(optimum.gain):
            found = _finish(search, optimum, rules[0])
            return replace(found, change=change, error=change, accurate=change < tolerance)
        if (boosted := _boosted(search, rules, x)) is not rules:
            rules = boosted
            continue
        own = optimum.evaluation if optimum.converged else search.at(x, rules[0], GRADIENT)
        coarse, finer = search.last, search.at(x, rules[1], GRADIENT)
        change, fine = _change(search, coarse), search.last
        shift = shift_in_errors(finer.gradient - own.gradient, information)
        stuck = not optimum.converged and optimum.iterations < _BURST
        settled = shift < SHIFT_TOLERANCE and (change < tolerance or search.likelihood.has_exact_information)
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
        found = replace(found, value=found.value + fine.value - coarse.value, rule=rules[1])
    found = _sharpen(search, found, x, rules[2:], (coarse, fine), tolerance, 10 * budget)
    return replace(found, accurate=found.accurate and (runaway or shift < 3 * SHIFT_TOLERANCE))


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


def best_of(search: Search, found: Estimate, starts: list[np.ndarray], n_quad: int | None, maxiter: int) -> Estimate:
    """Climb from other starts under the rough rule, finish those that look better, and count the rival maxima."""
    if not starts or not search.steps_left or search.runs_away(found.x):
        return found
    rule, tolerance = ladder(search.patterns)[0], value_tolerance(search.patterns.weight.sum())
    scout, peaks = _scout(Search(search.likelihood, search.chart, 10**9, search.on_step), 10**9), []
    # Fewer starts where each is costly; the first is the likeliest to succeed.
    for start in [found.x, *starts[: max(2, int(5e6 / cost(scout.patterns, rule)))]]:
        optimum = scout.climb(start, rule, 2e-3, most=30)
        peaks.append((optimum.evaluation.value, optimum.converged, optimum.x))
    home, rivals, tried = peaks[0][0], 0, [peaks[0][0]]
    for value, converged, x in sorted(peaks[1:], key=lambda peak: -peak[0]):
        if not value > home - _RIVAL or min(abs(value - other) for other in tried) < tolerance:
            continue
        if value > home - 0.5 and len(tried) < 3:
            other = estimate(Search(search.likelihood, search.chart, maxiter, search.on_step), x, n_quad)
            converged = other.converged and abs(other.value - found.value) > tolerance
            found = other if converged and other.value > found.value else found
        tried.append(value)
        rivals += converged
    return replace(found, rivals=rivals)
