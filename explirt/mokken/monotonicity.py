"""Manifest monotonicity: no step may get rarer as the rest score rises."""

import numpy as np

from explirt.mokken.groups import item_groups
from explirt.mokken.scores import MARGIN, Scores
from explirt.mokken.violations import Check, gather, label_violations, tally


def check_monotonicity(scores: Scores, min_size: int, min_violation: float) -> Check:
    """Compare each step's pass rate between every two rest-score groups."""
    comparisons, parts = np.zeros(scores.n_items), []
    for item in range(scores.n_items):
        groups = item_groups(scores, item, min_size)
        n, passing = groups.sizes, groups.passing()[:, 1:, 0]
        failing, share = n[:, None] - passing, passing / n[:, None]
        lower, higher = np.triu_indices(len(n), 1)
        comparisons[item] = ((passing[lower] > 0) & (failing[higher] > 0)).sum()
        fall = share[lower] - share[higher]
        pair, step = np.nonzero(fall > min_violation + MARGIN)
        low, high = lower[pair], higher[pair]
        right_way = np.sqrt((passing[high, step] + 1.0) * (failing[low, step] + 1))
        wrong_way = np.sqrt(failing[high, step] * passing[low, step])
        parts.append(
            {
                "item": np.full(len(step), item),
                "step": step,
                "lower_rest_low": groups.low[low],
                "lower_rest_high": groups.high[low],
                "higher_rest_low": groups.low[high],
                "higher_rest_high": groups.high[high],
                "size": fall[pair, step],
                "statistic": 2 * np.abs(right_way - wrong_way) / np.sqrt(n[low] + n[high] - 1),
            }
        )
    found = gather(parts)
    table = tally(scores, found, comparisons)
    return Check("Monotonicity", table, label_violations(scores, found), min_violation, min_size)
