"""Which rules to integrate by, and how far the last of them can be trusted."""

from dataclasses import replace

import numpy as np

from explirt.engine.kernels.records import VALUE
from explirt.engine.likelihood import ACCURATE, Likelihood, Sums
from explirt.engine.patterns import Patterns
from explirt.engine.rules import Rule, boost_for, cost, fits, ladder
from explirt.engine.search import CHEAP, Search

SHIFT_TOLERANCE = 0.02  # How far a finer rule may move an estimate, in standard errors.
BUDGET = 3e10  # Rows times nodes in one pass.


def value_tolerance(patterns: Patterns) -> float:
    """Give the change in log-likelihood that a finer rule may make."""
    return float(np.clip(1e-5 * patterns.weight.sum(), 0.02, 0.1))


def _size(weight: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Measure the first 1, 2, ... patterns' changes. They may cancel by accident, so their spread counts too."""
    return np.asarray(np.maximum(np.abs(np.cumsum(weight * changes)), 1.5 * np.sqrt(np.cumsum(weight * changes**2))))


def change_since(search: Search, coarse: Sums) -> float:
    """Measure the change since a coarser rule."""
    if not search.likelihood.has_exact_information:
        # Crossed effects move with the rule, which shifts the patterns' values far more than the total.
        return abs(search.last.value - coarse.value)
    return float(_size(search.patterns.weight, search.last.by_pattern - coarse.by_pattern)[-1])


def sharpen(
    search: Search, x: np.ndarray, rules: list[Rule], coarse: Sums, fine: Sums, budget: float
) -> tuple[Rule, float, float]:
    """Refine the value alone. Most of the error lies in a few patterns, so only those get the finer rules.

    ``fine`` is the value at x under the first of the rules, and ``coarse`` that under the one before it. Returns the
    finest rule used, what it adds to the value, and the size of the last change.
    """
    patterns, beta, tolerance = search.patterns, search.chart.coefficients(x), value_tolerance(search.patterns)
    values, changes, rule = fine.by_pattern.copy(), fine.by_pattern - coarse.by_pattern, rules[0]
    for finer in rules[1:]:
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
    return rule, float(patterns.weight @ (values - fine.by_pattern)), float(_size(patterns.weight, changes)[-1])


def rules_to_try(search: Search, scout: Search, x: np.ndarray) -> list[Rule]:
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
            if change_since(scout, coarse) < value_tolerance(patterns):
                break
            first += 1
    return rules[first:]


def boost_rules(search: Search, rules: list[Rule], x: np.ndarray) -> list[Rule]:
    """Give the rules more nodes along items that have become steep; return the same list if none has."""
    had = np.array(rules[0].boost or 1)
    boost = np.maximum(boost_for(search.patterns, search.chart.coefficients(x)), had)
    boosted = [replace(rule, boost=tuple(boost.tolist())) for rule in rules]
    if (boost == had).all() or cost(search.patterns, boosted[1]) > max(1e9, 3 * cost(search.patterns, rules[1])):
        return rules
    return [rule for rule in boosted if fits(search.patterns, rule)] if fits(search.patterns, boosted[1]) else rules


def error_of(search: Search, x: np.ndarray, rule: Rule, value: float) -> float:
    """Measure the error of a chosen number of nodes against a clearly finer rule, if that is affordable."""
    finer = [other for other in ladder(search.patterns)[1:] if other.nodes >= 1.25 * rule.nodes + 1]
    if rule.nodes == 1 or not finer or not search.likelihood.has_exact_information:
        return np.nan
    if cost(search.patterns, finer[0]) > BUDGET:
        return np.nan
    return abs(search.at(x, finer[0], VALUE).value - value)
