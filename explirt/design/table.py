"""The columns that a model uses, coded once, over the rows that have them all."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from explirt.data.frames import code_labels, get_column
from explirt.data.responses import drop_unused
from explirt.errors import DataError, listing
from explirt.numerics.jit import kernel

UNLABELLED = pd.Index([""])  # The one level of what is not split.


class Classes(NamedTuple):
    """A partition of rows: each row's class, and one row of each class."""

    codes: np.ndarray
    first: np.ndarray


# numpy would first widen the codes to 64 bits, which takes longer than these loops.
@kernel
def _mark_rows(codes: np.ndarray, rows: np.ndarray) -> None:
    for row in range(len(codes)):
        rows[codes[row]] = row


@kernel
def _look_up(values: np.ndarray, codes: np.ndarray, found: np.ndarray) -> None:
    for row in range(len(codes)):
        found[row] = values[codes[row]]


def _classes_by_sorting(codes: np.ndarray) -> Classes:
    """Sort each code with its row in the low bits, which is several times faster than ``argsort``."""
    bits = len(codes).bit_length()
    if codes.max() >= 2 ** (63 - bits):
        codes = pd.factorize(codes, sort=True)[0]
    keys = np.sort(codes.astype(np.int64) << bits | np.arange(len(codes)))
    ordered, order = keys >> bits, keys & (2**bits - 1)
    is_new = np.r_[True, ordered[1:] != ordered[:-1]]
    numbered = np.empty(len(codes), np.int32)
    numbered[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return Classes(numbered, order[is_new].astype(np.int32))


def classes_of(codes: np.ndarray, count: int) -> Classes:
    """Partition rows by codes from 0 to ``count - 1``, keeping the order of those that occur."""
    if count > 4 * len(codes) + 1000 and len(codes):
        return _classes_by_sorting(codes)
    codes, first = np.require(codes, np.int32, ["C", "W"]), np.full(count, -1, np.int32)
    _mark_rows(codes, first)
    used = first >= 0
    if used.all():
        return Classes(codes, first)
    numbered = np.empty_like(codes)
    _look_up(np.cumsum(used, dtype=np.int32) - 1, codes, numbered)
    return Classes(numbered, first[used])


def cross(parts: Iterable[tuple[np.ndarray, int]], n_rows: int) -> Classes:
    """Partition rows by the combinations of several codes that occur, in lexical order."""
    codes, count = np.zeros(n_rows, np.int32), 1
    for part, size in {id(part): (part, size) for part, size in parts if size > 1}.values():
        if count * size >= 2**62:
            codes, first = classes_of(codes, count)
            count = len(first)
        codes = part if count == 1 else codes * (np.int32 if count * size < 2**31 else np.int64)(size) + part
        count *= size
    return classes_of(codes, count) if count > 1 else Classes(codes, codes[:1])


def meet(partitions: Sequence[Classes]) -> Classes:
    """Give the coarsest partition that is finer than each of these."""
    distinct = {id(classes.codes): classes for classes in partitions if len(classes.first) > 1}
    if len(distinct) < 2:
        return next(iter(distinct.values()), partitions[0])
    # The finest leads, so that what is stored by its classes is later read in order.
    finest, *others = sorted(distinct.values(), key=lambda classes: -len(classes.first))
    return cross([(codes, len(first)) for codes, first in (finest, *others)], len(finest.codes))


@dataclass(frozen=True)
class Column:
    """Positions in ``labels``, with -1 for a missing cell. ``declared`` is true for a pandas categorical."""

    codes: np.ndarray
    labels: pd.Index
    declared: bool = False

    @property
    def is_numeric(self) -> bool:
        """Whether a formula reads the column as numbers."""
        return not self.declared and self.labels.dtype.kind in "iufb"

    @property
    def is_integer(self) -> bool:
        """Whether it holds whole numbers, which may well be labels."""
        return self.is_numeric and self.labels.dtype.kind in "iu"

    def at(self, rows: np.ndarray) -> "Column":
        """Keep some rows, and the labels that they have."""
        codes, labels = self.codes[rows], self.labels
        known = codes >= 0
        codes[known], labels = drop_unused(codes[known], labels)
        return replace(self, codes=codes, labels=labels)


class Table:
    """Coded columns over the rows that are complete.

    Attributes
    ----------
    frame : DataFrame
        The caller's data, never written to.
    rows : ndarray of int
        The positions kept.
    missing : dict
        For each column whose missing cells cost rows, which rows of the frame it lacks.
    encoded : dict
        What `Encoder.learn` has made of these rows, by its terms.
    """

    def __init__(self, frame: pd.DataFrame, rows: np.ndarray, columns: dict[str, Column]) -> None:
        self.frame, self.rows, self.columns = frame, rows, columns
        self.missing: dict[str, np.ndarray] = {}
        self.encoded: dict[tuple[str, ...], Any] = {}
        self._classes: dict[tuple[str, ...], Classes] = {}

    @classmethod
    def read(cls, frame: pd.DataFrame, roles: Mapping[str, str], optional: Collection[str] = ()) -> "Table":
        """Code the columns that ``roles`` names, dropping the rows that lack one which is not optional."""
        table = cls(frame, np.arange(len(frame), dtype=np.int32), {})
        for name, role in roles.items():
            table.add(name, role)
        lacking = {name: column.codes for name, column in table.columns.items() if name not in optional}
        missing = {name: codes < 0 for name, codes in lacking.items() if codes.min() < 0}
        if missing:
            table = table.take(np.flatnonzero(~np.any(list(missing.values()), axis=0)))
            table.missing = missing
        if len(table) == 0:
            counts = ", ".join(f"{name!r} lacks {mask.sum()}" for name, mask in missing.items())
            raise DataError(f"None of the {len(frame)} rows is complete: {counts}. Fill these in or leave them out.")
        return table

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def add(self, name: str, role: str) -> Column:
        """Code one more column over the kept rows; its missing cells stay."""
        if name not in self.columns:
            series = get_column(self.frame, name, role)
            column = Column(*code_labels(series), isinstance(series.dtype, pd.CategoricalDtype))
            self.columns[name] = column if len(self) == len(self.frame) else column.at(self.rows)
        return self.columns[name]

    def take(self, at: np.ndarray, names: Iterable[str] | None = None) -> "Table":
        """Keep some of the rows, in their order, and all or some of the columns."""
        columns = {name: self[name].at(at) for name in (self.columns if names is None else names)}
        table = Table(self.frame, self.rows[at], columns)
        table.missing = self.missing
        return table

    def classes(self, names: Sequence[str]) -> Classes:
        """Partition the rows by the combinations of these columns; a missing cell is one more value."""
        key = tuple(names)
        if key not in self._classes:
            columns = [(self[name].codes, len(self[name].labels)) for name in key]
            parts = [(codes + 1, size + 1) if codes.min() < 0 else (codes, size) for codes, size in columns]
            self._classes[key] = cross(parts, len(self))
        return self._classes[key]

    def labels(self, names: Sequence[str]) -> pd.Index:
        """Label the classes of `classes`; several columns give a MultiIndex."""
        first = self.classes(names).first
        if len(names) == 1 and len(first) == len(self[names[0]].labels):
            return self[names[0]].labels
        levels, codes = [self[name].labels for name in names], [self[name].codes[first] for name in names]
        index = pd.MultiIndex(levels, codes, names=names, verify_integrity=False)
        return index if len(names) > 1 else index.get_level_values(0)

    def is_constant(self, name: str, within: Classes) -> bool:
        """Whether a column has one value in each class."""
        codes = self[name].codes
        return bool(np.array_equal(codes[within.first][within.codes], codes))

    def require_constant(self, name: str, within: Sequence[str], role: str) -> None:
        """Refuse a column that varies within the groups of other columns."""
        classes, codes, group = self.classes(within), self[name].codes, ":".join(within)
        if not self.is_constant(name, classes):
            varying = np.unique(classes.codes[codes[classes.first][classes.codes] != codes])
            raise DataError(
                f"Column {name!r}, named in {role}, must be constant within {group}, but varies for "
                f"{listing(self.labels(within)[varying])}. Give each {group} one value; if ids repeat across "
                "groups, make them unique."
            )

    def numbers(self, name: str, role: str) -> np.ndarray:
        """Return a column's labels as finite floats, refusing text."""
        labels = self[name].labels
        if len(labels) and labels.dtype.kind not in "iufb":
            raise DataError(f"Column {name!r}, used in {role}, must hold numbers. Convert it with pd.to_numeric.")
        values = labels.to_numpy(float)
        if not np.isfinite(values).all():
            raise DataError(f"Column {name!r} has infinite values. Correct them or set them to missing.")
        return np.asarray(values)

    def positions(self, name: str, known: pd.Index) -> np.ndarray:
        """Find a column's labels among those of a fit, refusing any that it did not see."""
        labels = self[name].labels
        found = np.arange(len(known)) if labels is known else known.get_indexer(labels)
        if (found < 0).any():
            raise DataError(
                f"Column {name!r} has the levels {listing(labels[found < 0])}, which the fit did not see (it has "
                f"{listing(known)}). Drop those rows, or refit with them."
            )
        return np.asarray(found)


def label_text(label: object) -> str:
    """Write a level for a parameter's name."""
    return ":".join(map(str, label)) if isinstance(label, tuple) else str(label)


def short_labels(labels: pd.Index) -> pd.Index:
    """Label nested groups by their own ids alone, where those are unique."""
    return labels.get_level_values(-1) if labels.get_level_values(-1).is_unique else labels
