"""Rest-score groups, which stand in for levels of the latent trait."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from explirt.errors import DataError, require_count
from explirt.inference.intervals import critical_value, require_alpha
from explirt.mokken.kernels import rest_score_tables
from explirt.mokken.scores import Scores, ratio


@dataclass(frozen=True)
class RestGroups:
    """One item crossed with each of its partners, within G groups in all.

    Attributes
    ----------
    item : int
    partner, low, high : ndarray, shape (G,)
        The second item, and the group's range of rest scores.
    tables : ndarray, shape (G, m + 1, m + 1)
        Counts by the item's score and the partner's.
    """

    item: int
    partner: np.ndarray
    low: np.ndarray
    high: np.ndarray
    tables: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.tables.sum(axis=(1, 2))

    def passing(self) -> np.ndarray:
        """Count those who score at least k on the item and at least l on the partner; shape (G, m + 1, m + 1)."""
        return self.tables[:, ::-1, ::-1].cumsum(axis=1).cumsum(axis=2)[:, ::-1, ::-1]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Add up a function of the two scores, given as a table, over each group's persons."""
        return self.tables.reshape(len(self.tables), -1) @ np.broadcast_to(values, self.tables.shape[1:]).ravel()


def group_size(scores: Scores, min_size: Any) -> int:
    """Check the smallest size of a rest-score group, or choose it as Molenaar and Sijtsma (2000) do."""
    n = scores.n_persons
    if min_size is None:
        min_size = n // 10 if n >= 500 else n // 5 if n > 250 else n // 3 if n >= 150 else 50
    if 2 * require_count("min_size", min_size, 2) > n:
        raise DataError(
            f"The sample of {n} persons is too small for two rest-score groups of at least {min_size}. Lower min_size "
            f"to {n // 2} or less; small groups make the check weak."
        )
    return int(min_size)


def item_groups(scores: Scores, item: int, min_size: int) -> RestGroups:
    """Group by the total without one item. The partner is a blank that always scores 0."""
    return _tabulate(scores, item, np.array([item]), np.zeros((1, scores.n_persons), np.int8), min_size)


def pair_groups(scores: Scores, min_size: int) -> Iterator[RestGroups]:
    """Group by the total without both items, for each item and all the items after it."""
    for item in range(scores.n_items - 1):
        yield _tabulate(scores, item, np.arange(item + 1, scores.n_items), scores.values[item + 1 :], min_size)


def _tabulate(scores: Scores, item: int, partners: np.ndarray, others: np.ndarray, min_size: int) -> RestGroups:
    n_totals = int(scores.total.max()) + 1
    groups, tables = rest_score_tables(
        scores.values[item], others, scores.total, scores.n_steps + 1, n_totals, min_size
    )
    return RestGroups(item, partners[groups[:, 0]], groups[:, 1], groups[:, 2], tables)


def step_functions(scores: Scores, item: int, min_size: int, alpha: float) -> pd.DataFrame:
    """Give the share of each rest-score group that passes each step, with Wilson's interval."""
    groups, z = item_groups(scores, item, min_size), critical_value(alpha, None)
    n = groups.sizes[:, None]
    share = groups.passing()[:, 1:, 0] / n
    centre = (share + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * np.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2) / (1 + z**2 / n)
    return _curves(groups, scores.categories[1:], share, centre - half, centre + half)


def pair_functions(scores: Scores, pair: np.ndarray, min_size: int, alpha: float) -> pd.DataFrame:
    """Give two items' mean scores in each rest-score group, with t intervals."""
    require_alpha(alpha)
    groups = _tabulate(scores, pair[0], pair[1:], scores.values[pair[1:]], min_size)
    counts, n = np.stack([groups.tables.sum(axis=2), groups.tables.sum(axis=1)], axis=1), groups.sizes[:, None]
    score = np.arange(scores.n_steps + 1)
    mean = counts @ score / n
    half = special.stdtrit(n - 1, 1 - alpha / 2) * np.sqrt(ratio((counts @ score**2 / n - mean**2).clip(0), n - 1))
    return _curves(groups, scores.items[pair], mean, (mean - half).clip(0), (mean + half).clip(0, scores.n_steps))


def _curves(groups: RestGroups, labels: pd.Index, *values: np.ndarray) -> pd.DataFrame:
    curve, group = np.divmod(np.arange(values[0].size), len(groups.low))
    place = {"rest_low": groups.low[group], "rest_high": groups.high[group], "n": groups.sizes[group]}
    heights = {name: value[group, curve] for name, value in zip(["estimate", "lower", "upper"], values, strict=True)}
    return pd.DataFrame({"curve": labels[curve], **place, **heights})
