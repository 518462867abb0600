"""The complete table of item scores, and the counts that every part of the analysis starts from."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import DataError, listing
from explirt.numerics.threads import Threads

# A difference that equals its threshold must not be decided by rounding.
MARGIN = 1e-12
# Single precision counts exactly up to 2**24.
_CHUNK = 4096


@dataclass(frozen=True)
class Scores:
    """Scores from 0 to m of N persons on J items. Step (i, k) is the event that item i is scored k or higher.

    Attributes
    ----------
    values : ndarray of int8, shape (J, N)
    items, persons : Index
    categories : Index
        The user's label for each score.
    """

    values: np.ndarray
    items: pd.Index
    persons: pd.Index
    categories: pd.Index

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def n_persons(self) -> int:
        return len(self.persons)

    @property
    def n_steps(self) -> int:
        """The steps of each item, m."""
        return len(self.categories) - 1

    def select(self, items: Any = slice(None), persons: Any = slice(None)) -> "Scores":
        """Keep some items and persons, by position, and the range of scores that they use."""
        values = self.values[items][:, persons]
        low, high = int(values.min()), int(values.max())
        shifted = np.ascontiguousarray(values - low)
        return Scores(shifted, self.items[items], self.persons[persons], self.categories[low : high + 1])

    def positions(self, items: Any) -> np.ndarray:
        """Find items by label."""
        return locate(self.items, items)

    @cached_property
    def rank(self) -> np.ndarray:
        """Each item's place in the order of the labels, which breaks ties whatever order the items came in."""
        if self.items.dtype.kind in "iuf":
            return np.asarray(self.items.argsort().argsort())
        return _questionnaire_order([str(label) for label in self.items]).argsort()

    @cached_property
    def total(self) -> np.ndarray:
        return self.values.sum(axis=0, dtype=np.int64)

    def passes(self, persons: slice = slice(None)) -> np.ndarray:
        """Say who passes each step; shape (J m, persons)."""
        passed = self.values[:, None, persons] > np.arange(self.n_steps, dtype=np.int8)[:, None]
        return passed.reshape(self.n_items * self.n_steps, -1)

    @cached_property
    def joint(self) -> np.ndarray:
        """How many persons pass both of two steps; shape (J m, J m)."""
        counts = np.zeros((self.n_items * self.n_steps,) * 2)
        with Threads(1):  # BLAS's own threads cost more than they save on products of this size.
            for start in range(0, self.n_persons, _CHUNK):
                passed = self.passes(slice(start, start + _CHUNK)).astype(np.float32)
                counts += passed @ passed.T
        return counts

    @cached_property
    def popularity(self) -> np.ndarray:
        """How many persons pass each step; shape (J, m)."""
        return self.joint.diagonal().reshape(self.n_items, self.n_steps)

    @cached_property
    def step_order(self) -> np.ndarray:
        """The steps by rising popularity, then by item label, then by score."""
        return np.lexsort((np.repeat(self.rank, self.n_steps), self.popularity.ravel()))

    @cached_property
    def covariances(self) -> "Covariances":
        passing, sums = self.popularity.ravel(), self.popularity.sum(axis=1)

        def from_steps(joint: np.ndarray) -> np.ndarray:
            products = joint.reshape(self.popularity.shape * 2).sum(axis=(1, 3))
            return self.n_persons * products - np.outer(sums, sums)

        # Without Guttman errors, whoever passes the rarer of two steps passes both.
        observed, largest = from_steps(self.joint), from_steps(np.minimum.outer(passing, passing))
        apart = ~np.eye(self.n_items, dtype=bool)
        return Covariances(observed * apart, largest * apart, observed.diagonal(), self.n_persons)


@dataclass(frozen=True)
class Covariances:
    """Covariances times N squared, which are whole numbers and so compare exactly.

    Attributes
    ----------
    observed, largest : ndarray, shape (J, J)
        The covariances, and the largest that the items' distributions allow; zero on the diagonal.
    variances : ndarray, shape (J,)
    n_persons : int
    """

    observed: np.ndarray
    largest: np.ndarray
    variances: np.ndarray
    n_persons: int

    def select(self, items: Any) -> "Covariances":
        block = np.ix_(items, items)
        return Covariances(self.observed[block], self.largest[block], self.variances[items], self.n_persons)

    def h(self, axis: int | tuple[()] | None = None) -> Any:
        """Loevinger's H of the scale (no axis), of each item (1) or of each pair (``()``)."""
        return ratio(self.observed.sum(axis), self.largest.sum(axis))

    def z(self, axis: int | tuple[()] | None = None) -> Any:
        """Mokken's statistic against independence, for the same three levels as `h`."""
        products = np.outer(self.variances, self.variances) * ~np.eye(len(self.variances), dtype=bool)
        times_counted = 2 if axis is None else 1
        return ratio(self.observed.sum(axis), np.sqrt(times_counted * products.sum(axis) / (self.n_persons - 1)))


def _questionnaire_order(labels: list[str]) -> np.ndarray:
    """Sort labels as a questionnaire would list them, so that ties mostly fall as in programs that go by column.

    Numbers are read as numbers (Q2, Q10), and if every item has its own, they alone decide (Si1, Na2, Si3).
    """
    pieces = [re.split("([0-9]+)", label) for label in labels]
    keys: list[Any] = [tuple(map(int, piece[1::2])) for piece in pieces]
    if not all(keys) or len(set(keys)) < len(keys):
        keys = [[int(part) if k % 2 else part for k, part in enumerate(piece)] for piece in pieces]
    return np.array(sorted(range(len(labels)), key=lambda item: (keys[item], labels[item])))


def ratio(numerator: Any, denominator: Any) -> Any:
    """Divide, giving NaN for 0 / 0 without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(numerator, denominator)


def locate(known: pd.Index, items: Any) -> np.ndarray:
    """Return the positions of one item or of a list of items, refusing unknown and repeated ones."""
    wanted = pd.Index(list(items) if pd.api.types.is_list_like(items) else [items], tupleize_cols=False)
    if not all(map(pd.api.types.is_hashable, wanted)):
        raise DataError(f"Name each item by one label, such as {listing(known[:1])}, not by a list.")
    positions = known.get_indexer(wanted)
    if (positions < 0).any():
        raise DataError(f"The items {listing(wanted[positions < 0])} are not among {listing(known, 12)}.")
    if not wanted.is_unique:
        raise DataError(f"The items {listing(wanted[wanted.duplicated()])} are named twice. Name each once.")
    return positions
