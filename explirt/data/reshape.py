"""From a persons-by-items table to a row per response."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas, code_labels, require_columns
from explirt.errors import DataError, listing

_COVARIATE_NAME = re.compile(
    r"(.*[ _.])?(id|weight)|unnamed: \d+|index|person|subject|student|sex|gender|(fe)?male|age|grade|group|"
    r"treat(ed|ment)?|country|school|class|booklet|ses|total|score",
    re.IGNORECASE,
)


def to_long(
    wide: Any,
    *,
    person: Hashable | None = None,
    items: Iterable[Hashable] | None = None,
    person_data: Any = None,
    item_data: Any = None,
    response: str = "y",
    dropna: bool = True,
) -> pd.DataFrame:
    """Turn a persons-by-items table into the long frame that the models take.

    Parameters
    ----------
    wide : DataFrame
        A row per person and a column per item.
    person : str, optional
        The column or index level that holds the ids. By default the one named ``person``, else the index.
    items : list, optional
        The item columns; the others are kept as person covariates. By default every column but the id is an item,
        and one whose name or values set it apart from the rest is refused, since it may be a covariate.
    person_data, item_data : DataFrame, optional
        Covariates, with a row for every person or item. They are matched by the id column (``item`` for items),
        or else by their index. Further rows are not used.
    response : str
        The name of the new response column.
    dropna : bool
        Whether to leave out missing cells. A person with no response then has no row. Keep them to model omissions
        with an item tree, or to give such persons scores and plausible values.

    Returns
    -------
    DataFrame
        The columns ``person``, ``item`` (a categorical in the order of the items), the response and the
        covariates, sorted as the table is read: person by person.

    Examples
    --------
    >>> pisa = ei.datasets.load("pisa2006_full")
    >>> data = ei.to_long(pisa, items=pisa.columns[5:])
    """
    ids, table = _take_ids(as_pandas(wide, "wide"), person)
    names = _item_names(table, items)
    coded = [code_labels(table[name]) for name in names]
    if items is None and item_data is None:
        _refuse_covariates(names, [labels for _, labels in coded], len(table))
    cells, values = _code_cells(table[names], coded)
    rows, columns = np.nonzero(cells >= (0 if dropna else -1))
    parts = [
        pd.DataFrame({"person": ids.take(rows), "item": pd.Categorical.from_codes(columns, names)}),
        pd.DataFrame({response: pd.api.extensions.take(values, cells[rows, columns], allow_fill=True)}),
        table.drop(columns=names).take(rows),
    ]
    if person_data is not None:
        parts.append(_match(person_data, "person_data", [ids.name, "person"], ids).take(rows))
    if item_data is not None:
        parts.append(_match(item_data, "item_data", ["item"], names).take(columns))
    long = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    if not long.columns.is_unique:
        repeated = listing(long.columns[long.columns.duplicated()].unique())
        raise DataError(f"The long frame would have two columns named {repeated}. Rename or drop one of them.")
    return long


def _take_ids(wide: pd.DataFrame, person: Hashable | None) -> tuple[pd.Index, pd.DataFrame]:
    """Separate the ids from the other columns, which named index levels join."""
    if person is None and ("person" in wide.columns or "person" in wide.index.names):
        person = "person"
    if person is None and wide.index.nlevels > 1:
        raise DataError(f"The index has the levels {listing(wide.index.names)}. Say which is the id with person=.")
    if person is None:
        ids = wide.index
    else:
        levels = [name for name in wide.index.names if name is not None and name not in wide.columns]
        table = wide.reset_index(levels) if levels else wide
        require_columns(table, [person], "person=")
        ids, wide = pd.Index(table[person]), table.drop(columns=[person])
    if ids.hasnans:
        raise DataError(f"{ids.isna().sum()} rows of the table have no person id. Give them ids or drop them.")
    if not ids.is_unique:
        raise DataError(
            f"The person ids {listing(ids[ids.duplicated()].unique())} stand on more than one row. Give each row its "
            "own id, and name that column with person=."
        )
    return ids, wide


def _item_names(table: pd.DataFrame, items: Iterable[Hashable] | None) -> pd.Index:
    if table.columns.nlevels > 1:
        raise DataError("The table's columns have several levels. Select one, as in wide['y'].")
    if items is not None and not pd.api.types.is_list_like(items):
        raise DataError(f"items takes a list of column names, not {items!r}.")
    if items is None and table.shape[1] == 1:
        raise DataError(f"The only item would be {table.columns[0]!r}. Check the separator, or name it with items=.")
    names = pd.Index(list(table.columns if items is None else items), tupleize_cols=False)
    require_columns(table, names, "items=")
    if names.empty:
        raise DataError("There are no item columns. Name them with items=.")
    if not names.is_unique:
        raise DataError(f"items names {listing(names[names.duplicated()])} more than once. Name each item once.")
    return names


def _refuse_covariates(names: pd.Index, labels: list[pd.Index], n_persons: int) -> None:
    """Refuse to guess when a column differs from most of the others, by its name or by its values."""
    sizes = np.array([len(values) for values in labels])
    typical = np.quantile(sizes[sizes > 0], 0.5, method="lower") if sizes.any() else 0
    numbered = np.array([bool(re.search(r"\d", str(name))) for name in names])
    kinds = [values.dtype.kind.replace("b", "i") if len(values) else None for values in labels]
    usual = max(Counter(filter(None, kinds)).items(), key=lambda pair: pair[1], default=(None,))[0]
    suspect = (
        np.array([bool(_COVARIATE_NAME.fullmatch(str(name))) for name in names])
        | np.array([kind not in (None, usual) for kind in kinds])
        | (~numbered & (numbered.mean() > 0.5))
        | (sizes > max(12, 4 * typical))
        | ((sizes == n_persons) & (sizes > 2 * typical))
    )
    if suspect.any():
        raise DataError(
            f"The columns {listing(names[suspect])} may be ids or covariates, not items. List the item columns with "
            "items=, which keeps the others as person covariates, and name the id column with person=."
        )


def _code_cells(table: pd.DataFrame, coded: list[tuple[np.ndarray, pd.Index]]) -> tuple[np.ndarray, Any]:
    """Code all item columns against one array of response values, with -1 for missing cells."""
    labels = [values.astype(np.int64) if values.dtype.kind == "b" else values for _, values in coded]
    answered = {name: values for name, values in zip(table.columns, labels, strict=True) if len(values)}
    if not answered:
        raise DataError("Every cell of the item columns is missing. Check how the table was read.")
    text = [name for name, values in answered.items() if values.dtype.kind not in "iuf"]
    if 0 < len(text) < len(answered):
        raise DataError(
            f"The items {listing(text)} hold text, such as {listing(answered[text[0]], 4)}, but the others hold "
            "numbers. Convert them with pd.to_numeric, or leave them out of items=."
        )
    order = _declared_order({name: table[name].dtype for name in answered}, bool(text))
    first, *others = answered.values()
    values = first.append(others).unique() if order is None else order
    cells = np.empty(table.shape, np.int32)
    for column, ((codes, _), own) in enumerate(zip(coded, labels, strict=True)):
        cells[:, column] = np.append(values.get_indexer(own), -1)[codes]
    return cells, values.to_numpy() if order is None else pd.Categorical(order, order, ordered=True)


def _declared_order(dtypes: dict[Hashable, Any], text: bool) -> pd.Index | None:
    """Return the order of the responses if ordered categoricals declare one."""
    orders = {name: dtype.categories for name, dtype in dtypes.items() if getattr(dtype, "ordered", False)}
    if not orders:
        return None
    longest = max(orders.values(), key=len)
    clashing = [
        name for name in dtypes if name not in orders or not longest[longest.isin(orders[name])].equals(orders[name])
    ]
    if not clashing:
        return longest
    if not text and all(order.is_monotonic_increasing for order in orders.values()):
        return None
    raise DataError(
        f"The items {listing(clashing)} do not share the ordered categories {listing(longest)}. Give all items one "
        "pd.CategoricalDtype, or convert each to scores with .cat.codes."
    )


def _match(covariates: Any, argument: str, keys: list[Hashable], wanted: pd.Index) -> pd.DataFrame:
    """Return the rows of a covariate table in the order of the wanted ids."""
    table = as_pandas(covariates, argument)
    for key in keys:
        if key in table.columns:
            table = table.set_index(key)
            break
    if not table.index.is_unique:
        repeated = listing(table.index[table.index.duplicated()].unique())
        raise DataError(f"{argument} has more than one row for {repeated}. Keep one row for each.")
    rows = table.index.get_indexer(wanted)
    if (rows < 0).any():
        cure = " List the item columns with items= if these are not items." if argument == "item_data" else ""
        raise DataError(
            f"{argument} has no row for {listing(wanted[rows < 0])}. Its ids, read from a column named {keys[-1]!r} "
            f"or else its index, are {listing(table.index, 3)}. Add the rows or make the ids agree.{cure}"
        )
    return table.take(rows)
