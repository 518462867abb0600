"""Looking for a higher maximum from other starts."""

from dataclasses import replace

import numpy as np

from explirt.engine.accuracy import value_tolerance
from explirt.engine.fit import Estimate, estimate, make_scout
from explirt.engine.rules import cost, ladder
from explirt.engine.search import Search

_RIVAL = 5.0  # In log-likelihood: a maximum further down than this is no alternative.


def best_of(search: Search, found: Estimate, starts: list[np.ndarray], n_quad: int | None, maxiter: int) -> Estimate:
    """Climb from other starts under the rough rule, finish those that look better, and count the rival maxima."""
    if not starts or not search.steps_left or search.runs_away(found.x):
        return found
    rule, tolerance = ladder(search.patterns)[0], value_tolerance(search.patterns)
    scout, peaks = make_scout(Search(search.likelihood, search.chart, 10**9, search.on_step), 10**9), []
    # Fewer starts where each is costly; the first is the likeliest to succeed.
    for start in [found.x, *starts[: max(2, int(3e6 / cost(scout.patterns, rule)))]]:
        optimum = scout.climb(start, rule, 2e-3, most=30)
        peaks.append((optimum.evaluation.value, optimum.converged, optimum.x))
    home, rivals, tried = peaks[0][0], 0, [peaks[0][0]]
    for value, converged, x in sorted(peaks[1:], key=lambda peak: -peak[0]):
        if not value > home - _RIVAL or min(abs(value - other) for other in tried) < tolerance:
            continue
        if value > home - 0.5 and len(tried) < 3:
            other = estimate(Search(search.likelihood, search.chart, maxiter, search.on_step), x, n_quad)
            converged = other.converged and abs(other.value - found.value) > tolerance
            doubt = 0.0 if other.accurate else other.change
            found = other if converged and other.value - doubt > found.value else found
        tried.append(value)
        rivals += converged
    return replace(found, rivals=rivals)
