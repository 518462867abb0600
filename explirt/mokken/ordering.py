"""Manifest invariant item ordering and the coefficient HT (Ligtvoet, van der Ark, te Marvelde and Sijtsma, 2010)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from explirt.mokken.groups import RestGroups, pair_groups
from explirt.mokken.intersection import count_pair_comparisons, require_rest_score
from explirt.mokken.scores import MARGIN, Scores, ratio
from explirt.mokken.violations import (
    CONFIDENCE,
    CRITICAL_Z,
    MIN_VIOLATION,
    Check,
    Columns,
    gather,
    label_violations,
    sign_test,
    tally,
)


@dataclass(frozen=True, repr=False)
class ItemOrdering(Check):
    """A `Check` of the items' order, with the backward selection of a set that keeps it.

    Its table lists the items from the highest mean score down, and adds their ``mean`` (the lowest category counting
    0), the number of ``conflicts`` (items with which it has a significant violation) and whether it was ``removed``.

    Attributes
    ----------
    removed, kept : list
        The items removed, in turn, until no significant violation is left; and the others.
    ht, ht_all_items : float
        How accurately the kept items, and all items, are ordered. Below 0.3 the order is of little use.
    """

    removed: list
    kept: list
    ht: float
    ht_all_items: float

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nRemoved: {self.removed}. HT of the others: {self.ht:.3f}."


def check_ordering(scores: Scores, min_size: int, min_violation: float | None = None) -> ItemOrdering:
    """Look for rest-score groups in which the harder of two items has the higher mean."""
    require_rest_score(scores)
    if min_violation is None:
        min_violation = MIN_VIOLATION * scores.n_steps
    means = scores.popularity.sum(axis=1) / scores.n_persons
    hardest_first = np.lexsort((scores.rank, means))
    comparisons, parts = np.zeros(scores.n_items), []
    for groups in pair_groups(scores, min_size):
        count_pair_comparisons(comparisons, groups)
        parts.append(_reversals(groups, hardest_first.argsort(), min_violation))
    found = gather(parts)
    conflicts = np.zeros((scores.n_items, scores.n_items), bool)
    conflicts[found["easier_item"][found["significant"]], found["harder_item"][found["significant"]]] = True
    conflicts |= conflicts.T
    removed = _select_backwards(scores, conflicts)
    kept = ~np.isin(np.arange(scores.n_items), removed)
    table = tally(scores, found, comparisons).assign(mean=means, conflicts=conflicts.sum(axis=1), removed=~kept)
    return ItemOrdering(
        "Invariant item ordering",
        table.iloc[hardest_first[::-1]],
        label_violations(scores, found),
        min_violation,
        min_size,
        removed=scores.items[removed].to_list(),
        kept=scores.items[kept].to_list(),
        ht=coefficient_ht(scores.values[kept]),
        ht_all_items=coefficient_ht(scores.values),
    )


def _reversals(groups: RestGroups, place: np.ndarray, min_violation: float) -> Columns:
    score = np.arange(groups.tables.shape[1])
    difference, n = score[:, None] - score, groups.sizes
    own_is_harder = place[groups.item] < place[groups.partner]
    total = np.where(own_is_harder, 1, -1) * groups.sums(difference)
    g = np.flatnonzero(total / n > min_violation + MARGIN)
    if len(score) == 2:
        statistic, critical = sign_test(groups.tables[g, 0, 1], groups.tables[g, 1, 0]), CRITICAL_Z
    else:
        spread = n[g] * groups.sums(difference**2)[g] - total[g] ** 2
        statistic, critical = ratio(total[g], np.sqrt(spread / (n[g] - 1))), special.stdtrit(n[g] - 1, CONFIDENCE)
    return {
        "easier_item": np.where(own_is_harder[g], groups.partner[g], groups.item),
        "harder_item": np.where(own_is_harder[g], groups.item, groups.partner[g]),
        "rest_low": groups.low[g],
        "rest_high": groups.high[g],
        "size": total[g] / n[g],
        "statistic": statistic,
        "significant": statistic > critical,
    }


def _select_backwards(scores: Scores, conflicts: np.ndarray) -> list[int]:
    """Remove the item with most conflicts until none is left; of several, the one whose absence leaves the best H."""
    left, removed = scores.rank.argsort(), []
    while (counts := conflicts[np.ix_(left, left)].sum(axis=1)).any():
        current = scores.covariances.select(left)
        h_without = ratio(*(matrix.sum() - 2 * matrix.sum(axis=1) for matrix in (current.observed, current.largest)))
        worst = np.lexsort((-h_without, -counts))[0]
        removed.append(left[worst])
        left = np.delete(left, worst)
    return removed


def coefficient_ht(values: np.ndarray) -> float:
    """H of the transposed table, in which persons are the items, without forming its N by N covariances."""
    total = values.sum(axis=0, dtype=float)
    correction = total.sum() ** 2 / len(values)
    own = np.einsum("jv,jv->", values, values, dtype=float) - total @ total / len(values)
    observed, largest = (
        (table.sum(axis=1, dtype=float) ** 2).sum() for table in (values, np.sort(values, axis=0, kind="stable"))
    )
    return float(ratio(observed - correction - own, largest - correction - own))
