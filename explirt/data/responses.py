"""Item responses from a long frame, checked and coded, for the models that take no formula."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas, code_categories, code_labels, get_column, per_level
from explirt.errors import DataError, ModelError, listing


@dataclass(frozen=True)
class ItemResponses:
    """The complete rows of a long frame, at most one for each person and item.

    Attributes
    ----------
    data : DataFrame
        The caller's frame, which is never written to.
    rows : ndarray, shape (n,)
        Positions in ``data`` of the rows that have a person, an item and a response.
    person, item, category : ndarray of int, shape (n,)
        Positions in ``persons``, ``items`` and ``categories``.
    persons, items, categories : Index
        The labels that occur in those rows, in order, each named after its column.
    """

    data: pd.DataFrame
    rows: np.ndarray
    person: np.ndarray
    item: np.ndarray
    category: np.ndarray
    persons: pd.Index
    items: pd.Index
    categories: pd.Index

    @property
    def n_dropped(self) -> int:
        """Rows left out because the person, the item or the response is missing."""
        return len(self.data) - len(self.rows)

    def matrix(self) -> np.ndarray:
        """Lay the category codes out as persons by items, with -1 where there is no response."""
        table = np.full((len(self.persons), len(self.items)), -1, np.int8 if len(self.categories) < 128 else np.int32)
        table[self.person, self.item] = self.category
        return table

    def by_person(self, name: str, role: str) -> pd.Series:
        """Return a column's one value for each person."""
        return self._reduce(name, role, self.person, self.persons)

    def by_item(self, name: str, role: str) -> pd.Series:
        """Return a column's one value for each item."""
        return self._reduce(name, role, self.item, self.items)

    def _reduce(self, name: str, role: str, codes: np.ndarray, labels: pd.Index) -> pd.Series:
        column = get_column(self.data, name, role)
        per_level(pd.factorize(column)[0][self.rows], codes, labels, name)
        row = np.empty(len(labels), np.intp)
        row[codes] = self.rows
        return column.iloc[row].set_axis(labels)


def read_responses(data: Any, person: str = "person", item: str = "item", response: str = "y") -> ItemResponses:
    """Check and code a long frame, leaving out rows whose person, item or response is missing."""
    frame = as_pandas(data).copy(deep=False)
    if len({person, item, response}) < 3:
        raise ModelError(f"person, item and response must be three columns, not {listing([person, item, response])}.")
    coded = [
        code_labels(get_column(frame, person, "person=")),
        code_labels(get_column(frame, item, "item=")),
        code_categories(get_column(frame, response, "response=")),
    ]
    rows = np.flatnonzero((coded[0][0] >= 0) & (coded[1][0] >= 0) & (coded[2][0] >= 0))
    if rows.size == 0:
        raise DataError(f"No row has all of {listing([person, item, response])}. Check how the frame was built.")
    if rows.size < len(frame):
        coded = [drop_unused(codes[rows], labels) for codes, labels in coded]
    (person_codes, persons), (item_codes, items), (category_codes, categories) = coded
    require_single_responses(person_codes, item_codes, persons, items)
    return ItemResponses(frame, rows, person_codes, item_codes, category_codes, persons, items, categories)


def drop_unused(codes: np.ndarray, labels: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Renumber codes, none of them missing, over the labels that still occur."""
    used = np.zeros(len(labels), bool)
    used[codes] = True
    return (codes, labels) if used.all() else ((np.cumsum(used, dtype=np.int32) - 1)[codes], labels[used])


def require_single_responses(person: np.ndarray, item: np.ndarray, persons: pd.Index, items: pd.Index) -> None:
    """Refuse repeated person-item rows."""
    cell = person.astype(np.int64) * len(items) + item
    if not (cell[1:] > cell[:-1]).all():
        cell.sort()
        repeated = cell[1:][cell[1:] == cell[:-1]]
        if repeated.size:
            raise DataError(
                f"The items {listing(items[np.unique(repeated % len(items))])} have more than one row for the same "
                f"person ({listing(persons[np.unique(repeated // len(items))], 3)}). Keep one row for each person "
                "and item, or give repeated answers their own item or person labels."
            )
