"""Taking in a user's frame: its type, its columns and their codes."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import DataError, listing

_TEXT = pd.Index([""]).dtype  # It depends on the version of pandas.


def as_pandas(data: Any, argument: str = "data") -> pd.DataFrame:
    """Return a pandas frame that may share memory with the caller's, so it must not be written to."""
    if type(data).__module__.startswith("polars") and hasattr(data, "lazy"):
        data = pd.DataFrame({column.name: _from_polars(column) for column in data.lazy().collect()})
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"{argument} must be a pandas or polars frame, not {type(data).__name__}.")
    if len(data) == 0:
        raise DataError(f"{argument} has no rows. Check the filter that made it.")
    return data


def _from_polars(column: Any) -> Any:
    """Convert one polars column without pyarrow, which its own ``to_pandas`` needs."""
    import polars as pl

    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        ordered = column.dtype == pl.Enum
        if not ordered:
            text = column.cast(pl.String)
            column = text.cast(pl.Enum(text.drop_nulls().unique().sort()))
        codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, column.dtype.categories.to_list(), ordered=ordered)
    if column.null_count() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
        masked = pd.array(column.fill_null(strategy="zero").to_numpy())
        masked[column.is_null().to_numpy()] = pd.NA
        return masked
    return column.to_list() if column.dtype.is_nested() else column.to_numpy()


def get_column(data: pd.DataFrame, name: Any, role: str) -> pd.Series:
    """Return one column, or say that it is absent and which one may be meant."""
    require_columns(data, [name], role)
    return data[name]


def _hint(data: pd.DataFrame, name: Any) -> str:
    """Guess why a column is absent."""
    columns = {str(column).lower(): column for column in data.columns}
    if name in data.index.names:
        return "It is in the index: call data.reset_index() first."
    if data.shape[1] == 1 and (separator := re.search(r"[;\t|]", str(data.columns[0]))):
        return f"The only column is {data.columns[0]!r}: read the file with sep={separator[0]!r}."
    if dotted := [column for column in data.columns if str(column).startswith(f"{name}.")]:
        return f"Inside a call, write a name that has a dot in backticks: `{dotted[0]}`."
    if close := difflib.get_close_matches(str(name).lower(), columns, 1):
        return f"Did you mean {columns[close[0]]!r}?"
    is_wide = name in ("person", "item", "y") and not {"item", "y"} & set(columns)
    cure = " If each item has a column, make the table long with ei.to_long." if is_wide else ""
    return f"The columns are {listing(data.columns, 12)}.{cure}"


def require_columns(data: pd.DataFrame, names: Iterable[Any], role: str) -> None:
    """Refuse names that are not exactly one column of the frame; ``role`` says where they were asked for."""
    for name in names:
        if not pd.api.types.is_hashable(name):
            raise DataError(f"{role} takes a column name, not a {type(name).__name__}. Add it to the frame first.")
        if name not in data.columns:
            raise DataError(f"Column {name!r}, named in {role}, is not in the data. {_hint(data, name)}")
        if not data.columns.is_unique and (data.columns == name).sum() > 1:
            raise DataError(f"The data have more than one column named {name!r}. Drop or rename the extra ones.")


def code_labels(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Code a column of labels.

    Returns
    -------
    codes : ndarray of int
        Positions in ``labels``; -1 where the value is missing. So is empty text, which stands for that in Stata's and
        SPSS's files.
    labels : Index
        The values that occur, sorted or in a categorical's own order, so that row order does not matter.
    """
    if isinstance(column.dtype, pd.ArrowDtype) and hasattr(column.dtype.pyarrow_dtype, "index_type"):
        column = pd.Series(column.array.__arrow_array__().to_pandas().array, name=column.name)  # Arrow's categorical.
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, labels = column.array.codes, column.cat.categories
        occurs = np.bincount(codes.astype(np.intp) + 1, minlength=len(labels) + 1)[1:] > 0
        used = np.flatnonzero(occurs & ~labels.isin([""]))
    else:
        codes, labels = pd.factorize(column)
        try:
            used = labels.argsort()
        except TypeError:
            examples = {type(label).__name__: label for label in labels}
            raise DataError(
                f"Column {column.name!r} mixes values of the types {listing(sorted(examples))}, such as "
                f"{listing(examples.values())}. Convert it to one type, with NaN for missing cells."
            ) from None
        used = used[1:] if len(used) and isinstance(least := labels[used[0]], str) and not least else used
    if len(used) < len(labels) or (np.diff(used) < 0).any():
        position = np.full(len(labels) + 1, -1, np.int32)
        position[used] = np.arange(len(used))
        codes, labels = position[codes], labels[used]
    return codes.astype(np.int32, copy=False), _plain(labels).rename(column.name)


def _plain(labels: pd.Index) -> pd.Index:
    """Give equal labels one type however they were stored: a missing cell turns integers into floats."""
    if labels.dtype == _TEXT and labels.inferred_type == "string":
        return labels
    if labels.dtype == object or isinstance(labels.dtype, pd.api.extensions.ExtensionDtype):
        labels = pd.Index(labels.to_list(), tupleize_cols=False)
    if labels.inferred_type == "decimal":  # As databases and Parquet files give numbers.
        labels = pd.Index([int(label) if label == label.to_integral() else float(label) for label in labels])
    if labels.dtype.kind == "f" and np.all((labels == np.round(labels)) & (np.abs(labels) < 2**53)):
        labels = labels.astype(np.int64)
    return labels


def code_categories(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Code an ordinal response as `code_labels` does, refusing values that have no order."""
    codes, labels = code_labels(column)
    if labels.dtype.kind == "b":
        labels = labels.astype(np.int64)
    declared = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    if labels.dtype.kind not in "iuf" and not declared and len(labels):
        raise DataError(
            f"The response {column.name!r} holds text with no declared order ({listing(labels)}). Convert it to "
            "numbers, or to pd.Categorical(..., categories=[lowest, ..., highest], ordered=True)."
        )
    if not declared and not labels.is_monotonic_increasing:
        codes = np.append(labels.argsort().argsort(), -1).astype(np.int32)[codes]
        labels = labels.sort_values()
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise DataError(f"The response {column.name!r} has infinite values. Set them to missing.")
    return codes, labels


def numeric_values(column: pd.Series, role: str) -> np.ndarray:
    """Return a column as floats with NaN for missing cells, refusing text and infinities."""
    try:
        if pd.api.types.is_string_dtype(column.dropna().head(1)) and column.notna().any():
            raise TypeError
        values = column.astype(object if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype)
        values = values.to_numpy(dtype=float, na_value=np.nan)
        if column.dtype.kind in "mM":  # NaT would be read as the lowest integer.
            values = np.where(column.isna(), np.nan, values)
    except (TypeError, ValueError):
        raise DataError(
            f"Column {column.name!r}, used as {role}, must hold numbers. Convert it with pd.to_numeric."
        ) from None
    if np.isinf(values).any():
        raise DataError(f"Column {column.name!r} has infinite values. Correct them or set them to missing.")
    return np.asarray(values)


def per_level(values: np.ndarray, codes: np.ndarray, labels: pd.Index, name: str) -> np.ndarray:
    """Reduce a column to one value for each level of a factor, refusing one that varies within a level."""
    reduced = np.zeros(len(labels), values.dtype)
    reduced[codes] = values
    expanded = reduced[codes]
    differs = (expanded != values) & ~(pd.isna(expanded) & pd.isna(values))
    if differs.any():
        raise DataError(
            f"Column {name!r} must be constant within {labels.name}, but varies for "
            f"{listing(labels[np.unique(codes[differs])])}. Give each {labels.name} one value."
        )
    return reduced
