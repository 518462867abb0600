"""Scored answers as a table of persons by items, and the columns that describe either."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.cells import cells_of_rows
from explirt.data.frames import code_labels, numeric_values
from explirt.data.responses import ItemResponses, read_responses
from explirt.errors import DataError, DataWarning, ModelError, listing, warn
from explirt.rasch.terms import Thresholds


def number_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some integer columns in sorted order; also return one position of each."""
    codes, values = pd.factorize(columns[0], sort=True)
    for column in columns[1:]:
        inner, levels = pd.factorize(column, sort=True)
        codes, values = pd.factorize(codes * len(levels) + inner, sort=True)
    example = np.empty(len(values), np.intp)
    example[codes] = np.arange(len(codes))
    return codes, example


def as_words(flags: np.ndarray) -> np.ndarray:
    """Pack rows of booleans into a few integer columns, for `number_rows`."""
    bits = np.zeros((len(flags), 64 * -(-flags.shape[1] // 64)), bool)
    bits[:, : flags.shape[1]] = flags
    return np.packbits(bits.ravel()).view(np.uint64).reshape(len(bits), -1).T


@dataclass(frozen=True)
class Answers:
    """Item scores from 0 to each item's maximum.

    Attributes
    ----------
    matrix : ndarray, shape (persons, items)
        -1 where there is no answer.
    source : ItemResponses or None
        The long frame, in which other columns are looked up; a saved fit has only those in ``covariates``.
    covariates : dict
        Person columns that have been looked up.
    saved_cells : Series or None
        What a saved fit keeps of the rows; see `cells`.
    """

    matrix: np.ndarray
    maxima: np.ndarray
    persons: pd.Index
    items: pd.Index
    source: ItemResponses | None = None
    covariates: dict[Any, pd.Series] = field(default_factory=dict)
    saved_cells: pd.Series | None = None

    @property
    def cells(self) -> pd.Series | None:
        """Each row's place in the flattened matrix."""
        return self.saved_cells if self.source is None else cells_of_rows(self.source, self.items)

    @cached_property
    def _points(self) -> np.ndarray:
        return np.maximum(self.matrix.T, 0, order="C")

    def subscore(self, items: np.ndarray) -> np.ndarray:
        """Return each person's score on some of the items."""
        return np.asarray(self._points[items].sum(axis=0, dtype=np.int64))

    @cached_property
    def score(self) -> np.ndarray:
        """Each person's total score."""
        return self.subscore(np.arange(len(self.items)))

    @cached_property
    def _forms(self) -> tuple[np.ndarray, np.ndarray]:
        answered = self.matrix >= 0
        form, example = number_rows(*as_words(answered))
        return form, answered[example]

    @property
    def form(self) -> np.ndarray:
        """Each person's row of `forms`."""
        return self._forms[0]

    @property
    def forms(self) -> np.ndarray:
        """The distinct sets of answered items, as rows of booleans."""
        return self._forms[1]

    @cached_property
    def informative(self) -> np.ndarray:
        """Whether a person's total leaves their answers open: it is not extreme, and sums two or more."""
        highest, length = self.forms @ self.maxima, self.forms.sum(axis=1)
        return np.asarray((self.score > 0) & (self.score < highest[self.form]) & (length[self.form] > 1))

    def with_matrix(self, matrix: np.ndarray) -> "Answers":
        """Return other answers to the same items."""
        return replace(self, matrix=matrix)

    def person_column(self, column: Any, role: str) -> pd.Series:
        """Return a value for each person, from a column name or from a Series indexed by person."""
        if isinstance(column, pd.Series):
            if not column.index.is_unique or not self.persons.isin(column.index).all():
                raise DataError(f"The Series in {role} must be indexed by person, with one value for each.")
            by_row = self.source is not None and column.index.equals(self.source.data.index)
            if by_row and len(column) > len(self.persons):
                raise DataError(f"The Series in {role} has a value for each row. Give the column's name instead.")
            return column.reindex(self.persons).rename("group" if column.name is None else column.name)
        if not pd.api.types.is_hashable(column) or column not in self.covariates:
            self.covariates[column] = self._source(column, role, "person").by_person(column, role)
        return self.covariates[column]

    def _source(self, column: Any, role: str, unit: str) -> ItemResponses:
        if self.source is None:
            raise DataError(
                f"A saved fit keeps only the columns of its model, and {column!r} is not one. Give {role} a Series "
                f"indexed by {unit}."
            )
        return self.source

    def groups(self, by: Any, role: str = "by=") -> tuple[np.ndarray, pd.Index]:
        """Code a person column, with -1 and a warning for persons who lack it; ``None`` makes one group."""
        if by is None:
            return np.zeros(len(self.matrix), np.int64), pd.Index(["all"], name="group")
        codes, labels = code_labels(self.person_column(by, role))
        if len(labels) == 0:
            raise DataError(f"Column {labels.name!r}, named in {role}, has no values.")
        if missing := int((codes < 0).sum()):
            warn(f"{missing} persons have no value of {labels.name!r} and are left out.", DataWarning)
        return codes.astype(np.int64), labels

    def levels(self, covariates: Sequence[pd.Index]) -> list[np.ndarray]:
        """Return each person's position among the levels of each DIF covariate."""
        codes = []
        for labels in covariates:
            column = self.person_column(labels.name, "dif=")
            codes.append(labels.get_indexer(column))
            if (codes[-1] < 0).any():
                raise DataError(
                    f"Column {labels.name!r} has the values {listing(column[codes[-1] < 0].unique())}, for which the "
                    f"model has no DIF parameters. It knows {listing(labels)}."
                )
        return codes

    def weights(self, column: Any) -> np.ndarray:
        """Return sampling weights that average 1."""
        if column is None:
            return np.ones(len(self.matrix))
        series = self.person_column(column, "weights=")
        values = numeric_values(series, "weights")
        if not (values >= 0).all() or not values.any():
            raise DataError(
                f"The weights {series.name!r} are missing, negative or all zero for the persons "
                f"{listing(self.persons[~(values > 0)], 3)}. Correct them or drop these persons."
            )
        return np.asarray(values / values.mean())

    def item_sets(self, sets: Any, role: str) -> dict[Any, np.ndarray]:
        """Return named sets of item positions from an item column, a Series, a mapping to lists, or lists."""
        if isinstance(sets, str):
            sets = self._source(sets, role, "item").by_item(sets, role)
        if isinstance(sets, pd.Series):
            codes, labels = code_labels(sets.reindex(self.items))
            if len(labels) == 0:
                raise DataError(f"{role} gives no item a set. A Series must be indexed by item.")
            return {label: np.flatnonzero(codes == code) for code, label in enumerate(labels)}
        if not pd.api.types.is_list_like(sets):
            raise ModelError(f"{role} takes an item column, or lists of items, not {sets!r}.")
        named = dict(sets) if isinstance(sets, Mapping) else dict(enumerate(sets, 1))
        if not named or not all(pd.api.types.is_list_like(items) and len(items) for items in named.values()):
            raise ModelError(f"Each set in {role} must be a list of items, as in [['i1', 'i2'], ['i3', 'i4']].")
        return {name: np.unique(locate(self.items, items, role)) for name, items in named.items()}


def read_new_answers(data: Any, columns: Sequence[Any], thresholds: Thresholds) -> Answers:
    """Score other persons' answers as the fitted ones were; ``columns`` names the person, item and response."""
    responses = read_responses(data, *columns)
    item = np.array(locate(thresholds.items, responses.items, "data="))[responses.item]
    score = thresholds.categories.get_indexer(responses.categories)[responses.category]
    if (unknown := (score < 0) | (score > thresholds.maxima[item])).any():
        codes = responses.categories[np.unique(responses.category[unknown])]
        raise DataError(
            f"The fit has no thresholds for the answers {listing(codes)} to the items "
            f"{listing(thresholds.items[np.unique(item[unknown])])}. Recode them or set them to missing."
        )
    matrix = np.full((len(responses.persons), len(thresholds.items)), -1, np.int16)
    matrix[responses.person, item] = score
    return Answers(matrix, thresholds.maxima, responses.persons, thresholds.items, responses)


def require_groups(labels: pd.Index, n_persons: int, role: str) -> None:
    """Refuse a covariate that does not divide the persons into groups whose item parameters can be compared."""
    if len(labels) < 2:
        raise DataError(f"Column {labels.name!r}, named in {role}, has one level only. Name one with two or more.")
    if len(labels) > max(20, n_persons / 3):
        raise DataError(
            f"Column {labels.name!r}, named in {role}, has {len(labels)} values for {n_persons} persons, and each "
            "value makes a group. Bin it, for example with pd.qcut."
        )


def locate(items: pd.Index, labels: Any, role: str) -> list[int]:
    """Return the positions of items, refusing unknown ones."""
    unknown = [label for label in labels if not pd.api.types.is_hashable(label) or label not in items]
    if unknown:
        raise DataError(f"The items {listing(unknown)}, named in {role}, are not among {listing(items)}.")
    return [int(items.get_loc(label)) for label in labels]


def require_even_steps(responses: ItemResponses) -> None:
    """Refuse response codes with a gap: closing it would change the model, and it is often a code for missing."""
    codes, column = responses.categories, responses.data[responses.categories.name]
    if len(codes) < 2:
        raise DataError(f"The response {codes.name!r} is always {codes[0]}, so the items cannot be told apart.")
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered and not _rising_numbers(codes):
        steps, unit = np.diff(column.cat.categories.get_indexer(codes)), 1
    else:
        steps = np.diff(codes.to_numpy(float))
        unit = steps.min()
    if (gaps := np.flatnonzero(~np.isclose(steps, unit))).size:
        sides = [responses.category <= gaps[0], responses.category > gaps[0]]
        items = responses.items[np.unique(responses.item[min(sides, key=np.sum)])]
        raise DataError(
            f"The response {codes.name!r} has no category between {codes[gaps[0]]} and {codes[gaps[0] + 1]} among its "
            f"codes {listing(codes)}; see the items {listing(items)}. Set codes for no answer to missing, or recode "
            "the categories to consecutive scores."
        )


def _rising_numbers(codes: pd.Index) -> bool:
    return bool(codes.dtype.kind in "iuf" and codes.is_monotonic_increasing)
