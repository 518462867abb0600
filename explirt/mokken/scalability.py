"""Scalability coefficients, their standard errors (Kuijpers, van der Ark and Croon, 2013), and Guttman errors."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from explirt.data.frames import code_labels
from explirt.errors import DataError, DataWarning, listing, require_choice, warn
from explirt.inference.intervals import critical_value
from explirt.inference.summary import Summary
from explirt.mokken.kernels import sum_over_partners
from explirt.mokken.scores import Scores, ratio
from explirt.numerics.threads import Threads


@dataclass(frozen=True, repr=False)
class Scalability:
    """Loevinger's H of a scale, of its items and of its item pairs.

    Attributes
    ----------
    total, total_se : float
        The scale's H and its standard error.
    statistic, pvalue, df : float
        The one-sided Z test of the scale against independent items; ``df`` is infinite.
    items : DataFrame
        The columns ``H``, ``se``, ``z`` and ``pvalue``.
    pairs, pairs_se, pairs_z : DataFrame
        Items by items, NaN on the diagonal.
    n_units : int
        Persons.
    """

    total: float
    total_se: float
    statistic: float
    items: pd.DataFrame
    pairs: pd.DataFrame
    pairs_se: pd.DataFrame
    pairs_z: pd.DataFrame
    n_units: int
    df: float = np.inf

    @property
    def pvalue(self) -> float:
        return float(special.ndtr(-self.statistic))

    def summary_frame(self, level: str = "items", alpha: float = 0.05, range_preserving: bool = True) -> pd.DataFrame:
        """Tabulate coefficients with their standard errors, intervals and tests.

        Parameters
        ----------
        level : {"items", "pairs", "total"}
        alpha : float
            One minus the coverage of the intervals.
        range_preserving : bool
            Whether to build the intervals on log(1 - H), so that they stay below 1, or as H plus or minus z SE.
        """
        table = self._estimates(level)
        h, half = table["H"], critical_value(alpha, None) * table["se"]
        for name, sign in [("lower", -1), ("upper", 1)]:
            preserved = 1 - (1 - h) * np.exp(-sign * half / (1 - h).where(h < 1, 1))
            table[name] = preserved if range_preserving else h + sign * half
        return table.assign(pvalue=special.ndtr(-table["z"]))[["H", "se", "lower", "upper", "z", "pvalue"]]

    def _estimates(self, level: str) -> pd.DataFrame:
        require_choice("level", level, ["items", "pairs", "total"])
        if level == "total":
            return pd.DataFrame({"H": self.total, "se": self.total_se, "z": self.statistic}, index=["scale"])
        if level == "items":
            return self.items.copy()
        first, second = np.triu_indices(len(self.items), 1)
        index = pd.MultiIndex.from_arrays(
            [self.items.index[first], self.items.index[second]], names=["item_1", "item_2"]
        )
        squares = {"H": self.pairs, "se": self.pairs_se, "z": self.pairs_z}
        return pd.DataFrame({name: square.to_numpy()[first, second] for name, square in squares.items()}, index)

    def __repr__(self) -> str:
        tables = {"Scale": self.summary_frame("total"), "Items": self.summary_frame()}
        return Summary("Scalability", {"Persons": self.n_units, "Items": len(self.items)}, tables).as_text()


class GroupScalability(dict[Hashable, Scalability]):
    """Each group's `Scalability`, with the Wald test (``statistic``, ``df``, ``pvalue``) that their H is equal."""

    def summary_frame(self, level: str = "total", **options: Any) -> pd.DataFrame:
        """Stack the groups' tables; the arguments are those of `Scalability.summary_frame`."""
        table = pd.concat({group: h.summary_frame(level, **options) for group, h in self.items()}, names=["group"])
        return table.droplevel(1) if level == "total" else table

    @property
    def statistic(self) -> float:
        h, variance = np.array([(group.total, group.total_se**2) for group in self.values()]).T
        if not (variance > 0).all():
            return np.nan
        return float(((h - np.average(h, weights=1 / variance)) ** 2 / variance).sum())

    @property
    def df(self) -> int:
        return len(self) - 1

    @property
    def pvalue(self) -> float:
        return float(special.chdtrc(self.df, self.statistic))

    def __repr__(self) -> str:
        facts = {"Equal H, chi-square": self.statistic, "df": self.df, "p-value": self.pvalue}
        return Summary("Scalability by group", facts, {"Scale": self.summary_frame()}).as_text()


def scalability(scores: Scores) -> Scalability:
    """Estimate H at its three levels.

    H = 1 - F / E, the observed over the expected weighted Guttman errors. Person v adds a_v to F and, through the
    marginals, b_v to E, so the delta method gives SE = sqrt(sum_v (a_v - (1 - H) b_v)^2) / E.
    """
    covariances, n = scores.covariances, scores.n_persons
    h_pairs, h_items, h_total = covariances.h(()), covariances.h(1), covariances.h()
    pair_squares, item_squares, all_pairs = np.empty_like(h_pairs), np.empty_like(h_items), np.zeros((n, 2))
    with Threads(1):
        for item in range(scores.n_items):
            tables = _error_tables(scores, item)
            influence = tables[..., 0] - (1 - h_pairs[item, :, None, None]) * tables[..., 1]
            pair_squares[item] = (_cross_tables(scores, item) * influence**2).sum(axis=(1, 2))
            by_person = sum_over_partners(scores.values[item], scores.values, tables)
            item_squares[item] = _squared_influence(by_person, h_items[item])
            all_pairs += by_person
    expected, z_items = covariances.largest / n, covariances.z(1)
    se_items = ratio(np.sqrt(item_squares), expected.sum(axis=1))
    squares = h_pairs, ratio(np.sqrt(pair_squares), expected), covariances.z(())
    pairs, pairs_se, pairs_z = (pd.DataFrame(square, scores.items, scores.items) for square in squares)
    items = pd.DataFrame({"H": h_items, "se": se_items, "z": z_items, "pvalue": special.ndtr(-z_items)}, scores.items)
    se_total = ratio(np.sqrt(_squared_influence(all_pairs, h_total)), expected.sum())
    return Scalability(float(h_total), float(se_total), float(covariances.z()), items, pairs, pairs_se, pairs_z, n)


def scalability_by_group(scores: Scores, groups: pd.Series) -> GroupScalability:
    """Estimate H within each group of persons."""
    codes, labels = code_labels(groups)
    if len(labels) < 2:
        raise DataError(f"Column {groups.name!r} has fewer than two groups. Leave out by=.")
    if ungrouped := (codes < 0).sum():
        warn(f"{ungrouped} persons have no {groups.name!r} and are in no group.", DataWarning)
    result = GroupScalability()
    for code, label in enumerate(labels):
        members = scores.select(persons=codes == code)
        constant = members.items[np.ptp(members.values, axis=1) == 0]
        if len(constant) > members.n_items - 2:
            raise DataError(f"Fewer than two items vary in group {label!r} of {groups.name!r}. Merge or drop it.")
        if len(constant):
            warn(f"The items {listing(constant)} are constant in group {label!r}, so their H is NaN.", DataWarning)
        result[label] = scalability(members)
    return result


def guttman_errors(scores: Scores) -> pd.DataFrame:
    """Count each person's pairs of steps in which the more popular is failed and the less popular passed."""
    errors = np.zeros(scores.n_persons)
    with Threads(1):
        for item in range(scores.n_items):
            errors += sum_over_partners(scores.values[item], scores.values, _error_tables(scores, item))[:, 0] / 2
    first, third = np.quantile(errors, [0.25, 0.75])
    fence = third + 1.5 * (third - first)
    table = pd.DataFrame({"errors": errors, "outlier": errors > fence}, scores.persons)
    table.attrs["fence"] = float(fence)
    return table


def _squared_influence(by_person: np.ndarray, h: float) -> float:
    return float(((by_person[:, 0] - (1 - h) * by_person[:, 1]) ** 2).sum())


def _error_tables(scores: Scores, item: int) -> np.ndarray:
    """Return a and b for every partner j, score x on the item and score y on j; shape (J, m + 1, m + 1, 2)."""
    popularity = scores.popularity
    # Whether the item's step k is more popular than j's step l; equally popular steps count a half each way.
    easier = (np.sign(popularity[item, :, None] - popularity[:, None, :]) + 1) / 2
    passed = np.tri(scores.n_steps + 1, scores.n_steps, -1)
    weights = (1 - passed) @ easier @ passed.T + passed @ (1 - easier) @ (1 - passed).T
    weights[item] = 0
    shares = -np.diff(popularity, prepend=scores.n_persons, append=0) / scores.n_persons
    given_x, given_y = weights @ shares[:, :, None], shares[item] @ weights
    expected = (given_y * shares).sum(axis=1)
    return np.stack([weights, given_x + given_y[:, None, :] - expected[:, None, None]], axis=-1)


def _cross_tables(scores: Scores, item: int) -> np.ndarray:
    """Count the persons by partner j, score on the item and score on j, by differencing the counts of steps."""
    m = scores.n_steps
    passing = np.zeros((scores.n_items, m + 2, m + 2))
    passing[:, 0, 0] = scores.n_persons
    passing[:, 1:-1, 0], passing[:, 0, 1:-1] = scores.popularity[item], scores.popularity
    passing[:, 1:-1, 1:-1] = scores.joint[item * m : (item + 1) * m].reshape(m, -1, m).swapaxes(0, 1)
    return np.diff(np.diff(passing, axis=1), axis=2)
