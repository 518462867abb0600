"""The responses of many persons at once, laid out for sums within persons."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from explirt.design.design import Design
from explirt.design.fitted import FittedDesign
from explirt.design.response import Observed

_CHUNK_ROWS = 60_000  # Small enough for the processor's cache.


def observed_of(design: Design) -> Observed:
    """Give the responses of a design that was read with them."""
    assert design.observed is not None
    return design.observed


def person_weights(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Give each record's total weight, and how many persons it stands for."""
    ones = np.ones(len(design.units.first))
    return ones if design.weights is None else design.weights, ones if design.counts is None else design.counts


def sort_codes(codes: np.ndarray) -> np.ndarray:
    """Sort by small whole numbers; the narrow type makes this a radix sort."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def representatives(fitted: FittedDesign) -> np.ndarray:
    """Choose one person for each of the engine's patterns."""
    chosen = np.empty(len(fitted.patterns), np.intp)
    chosen[fitted.patterns.of_unit] = np.arange(len(fitted.patterns.of_unit))
    return chosen


def chunks(design: Design, persons: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Split some persons into runs. Yield each run, its answered rows, and their persons counted within the run."""
    place = np.full(len(design.units.first), -1, np.int32)
    place[persons] = np.arange(len(persons))
    place = place[design.units.codes]
    rows = np.flatnonzero((place >= 0) & (observed_of(design).codes >= 0))
    size = max(1, _CHUNK_ROWS * len(persons) // max(len(rows), 1))
    run = place[rows] // size
    ends = np.cumsum(np.bincount(run, minlength=-(-len(persons) // size)))
    for number, own in enumerate(np.split(rows[sort_codes(run)], ends[:-1])):
        yield slice(number * size, min((number + 1) * size, len(persons))), own, place[own] - number * size


@dataclass(frozen=True)
class Rows:
    """Rows in blocks that share an outcome, which the families evaluate as vectors.

    Arrays by row have the shape (blocks, width). Spare places belong to one more person, whom all sums leave out.

    Attributes
    ----------
    outcome, sets, trials, y : ndarray, by block
    source : ndarray of int, by row
        The row of the design.
    slopes : ndarray, shape (K, blocks, width)
    """

    n_persons: int
    outcome: np.ndarray
    sets: np.ndarray
    trials: np.ndarray
    y: np.ndarray
    source: np.ndarray
    person: np.ndarray
    intercepts: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, fitted: FittedDesign, rows: np.ndarray, person: np.ndarray, n_persons: int) -> "Rows":
        """Lay out some rows of a design."""
        observed = observed_of(fitted.design)
        order = sort_codes(observed.codes[rows])
        rows, person = rows[order], person[order]
        starts = np.flatnonzero(np.diff(observed.codes[rows], prepend=-1))
        counts = np.diff(starts, append=len(rows))
        width = int(np.clip(len(rows) // (4 * len(starts) + 1) // 8 * 8, 1, 128))
        n_blocks = -(-counts // width)
        place = np.arange(len(rows)) + np.repeat((np.cumsum(n_blocks) - n_blocks) * width - starts, counts)
        source, owner = np.repeat(rows[starts], n_blocks * width), np.full(n_blocks.sum() * width, n_persons)
        source[place], owner[place] = rows, person
        blocks, owners = source.reshape(-1, width), owner.reshape(-1, width)
        outcome, cell = observed.codes[blocks[:, 0]], fitted.design.cells.codes[blocks]
        by_block = outcome, observed.sets[outcome], observed.trials[outcome, None], observed.y[outcome, None]
        return cls(n_persons, *by_block, blocks, owners, fitted.intercepts[cell], fitted.slopes.T[:, cell])

    def keeping(self, fitted: FittedDesign, kept: np.ndarray) -> "Rows":
        """Keep the persons of a mask."""
        used = np.append(kept, False)[self.person]
        return self.of(fitted, self.source[used], (np.cumsum(kept) - 1)[self.person[used]], int(kept.sum()))

    def _by_person(self, values: np.ndarray) -> sparse.csr_array:
        """Give the matrix with a line for each row, which has its values in the columns of its person."""
        width = len(values)
        values = values.reshape(width, self.person.size).T
        if width == 1:
            entries = values[:, 0], self.person.ravel(), np.arange(len(values) + 1)
        else:
            row, column = np.nonzero(values)
            first = np.r_[0, np.cumsum(np.bincount(row, minlength=len(values)))]
            entries = values[row, column], self.person.ravel()[row] * width + column, first
        return sparse.csr_array(entries, (len(values), (self.n_persons + 1) * width))

    @cached_property
    def _linear(self) -> sparse.csr_array:
        return self._by_person(self.slopes)

    @cached_property
    def _quadratic(self) -> sparse.csr_array:
        k = len(self.slopes)
        return self._by_person((self.slopes[:, None] * self.slopes).reshape(k * k, *self.person.shape))

    def predictor(self, theta: np.ndarray) -> np.ndarray:
        """Give eta, for each person's theta."""
        return np.asarray(self.intercepts + self._spread(self._linear, theta))

    def quadratic_form(self, matrices: np.ndarray) -> np.ndarray:
        """Give a'Ma for each row's slopes a and its person's matrix M."""
        return self._spread(self._quadratic, matrices)

    def _spread(self, matrix: sparse.csr_array, values: np.ndarray) -> np.ndarray:
        return np.asarray(matrix @ np.append(values, np.zeros(values.shape[1:]))).reshape(self.person.shape)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum within persons."""
        values = np.broadcast_to(values, self.person.shape)
        return np.bincount(self.person.ravel(), values.ravel(), self.n_persons + 1)[:-1]

    def vector(self, values: np.ndarray) -> np.ndarray:
        """Sum values times a within persons."""
        return np.asarray(values.ravel() @ self._linear).reshape(-1, len(self.slopes))[:-1]

    def matrix(self, values: np.ndarray) -> np.ndarray:
        """Sum values times aa' within persons."""
        return np.asarray(values.ravel() @ self._quadratic).reshape(-1, *[len(self.slopes)] * 2)[:-1]


def invert(matrices: np.ndarray, cutoff: float = 0.0) -> np.ndarray:
    """Invert symmetric matrices by the sizes of their eigenvalues, leaving out those under a share of the largest."""
    if matrices.shape[1] == 1:
        return np.divide(1, np.abs(matrices), out=np.zeros(matrices.shape), where=np.abs(matrices) > 1e-300)
    if not cutoff:
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(matrices)  # Nearly always they are positive definite, and this way is much faster.
            return np.linalg.inv(matrices)
    values, vectors = np.linalg.eigh(matrices)
    values = np.abs(values)
    used = values > np.maximum(cutoff * values.max(axis=1, keepdims=True), 1e-300)
    return np.asarray((vectors * np.divide(1, values, out=np.zeros(values.shape), where=used)[:, None]) @ vectors.mT)
