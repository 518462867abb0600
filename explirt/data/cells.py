"""The way back from a table of persons by items to the rows of the long frame."""

import numpy as np
import pandas as pd

from explirt.data.responses import ItemResponses
from explirt.errors import ModelError


def cells_of_rows(responses: ItemResponses, items: pd.Index) -> pd.Series:
    """Give each complete row, on the frame's index, its place in the flattened table of persons by ``items``."""
    column = items.get_indexer(responses.items)[responses.item]
    return pd.Series(responses.person.astype(np.int64) * len(items) + column, responses.data.index[responses.rows])


def responses_by_row(table: np.ndarray, cells: pd.Series | None, categories: pd.Index) -> pd.Series:
    """Write a table of category positions on the rows, in the user's codes. Rows whose cell is -1 are left out."""
    if cells is None:
        raise ModelError("This fit was saved without the rows of its data. Refit it.")
    codes = table.ravel()[cells.to_numpy()].astype(np.intp)
    codes, index = codes[codes >= 0], cells.index[codes >= 0]
    # Numbers alone would lose an order that was declared against their own.
    if categories.dtype.kind in "iuf" and categories.is_monotonic_increasing:
        return pd.Series(categories.array[codes], index, name=categories.name)
    return pd.Series(pd.Categorical.from_codes(codes, categories.rename(None), True), index, name=categories.name)
