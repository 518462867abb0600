"""Checks of a Q-matrix, an attribute hierarchy, the items' kinds and binary responses."""

import graphlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas, numeric_values
from explirt.data.responses import ItemResponses
from explirt.errors import DataError, ModelError, listing, require_choice

KINDS = {"lcdm": "LCDM", "dina": "DINA", "dino": "DINO", "crum": "C-RUM", "gdina": "G-DINA"}


def read_q_matrix(q_matrix: Any, responses: ItemResponses) -> pd.DataFrame:
    """Return a checked 0/1 frame, indexed by the items of the data in the Q-matrix's order."""
    q, item = as_pandas(q_matrix, "q_matrix"), responses.items.name
    for name in (item, "item"):
        if name in q.columns:
            q = q.set_index(name)
            break
    names = q.columns.map(str)
    for labels, what in ((q.index, "row for the items"), (names, "column for the attributes")):
        if labels.has_duplicates:
            repeated = listing(labels[labels.duplicated()].unique())
            raise DataError(f"The Q-matrix has more than one {what} {repeated}. Keep one of each.")
    position = responses.items.get_indexer(q.index)
    absent = responses.items.delete(position[position >= 0])
    if len(absent) or (position < 0).any():
        faults = [f"it has no row for {listing(absent)}"] * bool(len(absent))
        faults += [f"the data have no responses to {listing(q.index[position < 0])}"] * bool((position < 0).any())
        raise DataError(
            f"The Q-matrix and the data have different items: {', and '.join(faults)}. Index the Q-matrix by the "
            f"labels in column {item!r}, and drop the items that only one of them has."
        )
    if len(names) == 0:
        raise DataError("The Q-matrix has no attributes. Give it a column of 0 and 1 for each.")
    if len(taken := names.intersection(["Intercept", "profile"])):
        raise DataError(f"The results keep the names {listing(taken)} for rows of their own. Rename these attributes.")
    values = np.column_stack([numeric_values(q[name], "an attribute of the Q-matrix") for name in q.columns])
    _require_entries(values, responses.items[position], names)
    return pd.DataFrame(values.astype(np.int64), responses.items[position], list(names))


def _require_entries(values: np.ndarray, items: pd.Index, attributes: pd.Index) -> None:
    wrong = ~np.isin(values, (0, 1))
    if wrong.any():
        raise DataError(
            f"The Q-matrix must hold only 0 and 1, but has {listing(np.unique(values[wrong]))} for the items "
            f"{listing(items[wrong.any(axis=1)])} under {listing(attributes[wrong.any(axis=0)])}. Correct those cells."
        )
    if not values.any(axis=1).all():
        empty = listing(items[~values.any(axis=1)])
        raise DataError(f"The items {empty} measure no attribute in the Q-matrix. Give each one, or drop them.")
    if not values.any(axis=0).all():
        empty = listing(attributes[~values.any(axis=0)])
        raise DataError(f"No item measures the attributes {empty}. Drop these columns of the Q-matrix.")


def read_kinds(kind: Any, items: pd.Index) -> list[str]:
    """Return each item's kind, from one name or a mapping from item to name."""
    if isinstance(kind, str):
        kinds = [kind] * len(items)
    elif isinstance(kind, Mapping | pd.Series):
        given = dict(kind.items())
        unmatched = [item for item in items if item not in given] + [item for item in given if item not in items]
        if unmatched:
            raise ModelError(f"kind must name each item of the Q-matrix and no other. Check {listing(unmatched)}.")
        kinds = [given[item] for item in items]
    else:
        raise ModelError(f"kind takes one of {listing(KINDS)}, or a mapping from each item to one of them.")
    for name in kinds:
        require_choice("kind", name, KINDS)
    return [str(name) for name in kinds]


def read_hierarchy(hierarchy: Any, attributes: pd.Index) -> list[tuple[str, str]]:
    """Return (prerequisite, attribute) pairs from chains of attributes."""
    chains = [] if hierarchy is None else list(hierarchy) if isinstance(hierarchy, Iterable) else [hierarchy]
    if not all(isinstance(chain, list | tuple) and len(chain) > 1 for chain in chains):
        raise ModelError('hierarchy takes a list of chains with prerequisites first, such as [("add", "multiply")].')
    pairs = [(str(chain[k]), str(chain[k + 1])) for chain in chains for k in range(len(chain) - 1)]
    unknown = sorted({name for pair in pairs for name in pair} - set(attributes))
    if unknown:
        raise ModelError(f"hierarchy names {listing(unknown)}, but the attributes are {listing(attributes, 20)}.")
    try:
        graphlib.TopologicalSorter({name: [a for a, b in pairs if b == name] for name in attributes}).prepare()
    except graphlib.CycleError as error:
        raise ModelError(f"hierarchy runs in a circle through {listing(error.args[1])}. Remove one link.") from None
    return pairs


def binary_matrix(responses: ItemResponses, items: pd.Index, categories: pd.Index | None = None) -> np.ndarray:
    """Lay responses out as persons by ``items``, coded 0 and 1, with -1 where there is none.

    ``categories`` are the wrong and the right answer of a fit; by default they are the data's own.
    """
    found, name = responses.categories, responses.categories.name
    if categories is None:
        if len(found) != 2 or (found.dtype.kind in "iuf" and list(found) not in ([0, 1], [1, 2])):
            raise DataError(
                f"The response {name!r} must hold both wrong and right answers, coded 0 and 1, but holds "
                f"{listing(found)}. Recode it, with missing values for codes that mean no answer."
            )
        categories = found
    code, column = categories.get_indexer(found), items.get_indexer(responses.items)
    if (code < 0).any():
        raise DataError(f"The response {name!r} holds {listing(found[code < 0])}. Code it as {listing(categories)}.")
    if (column < 0).any():
        raise DataError(f"The items {listing(responses.items[column < 0])} were not in the fit. Drop their rows.")
    matrix = np.full((len(responses.persons), len(items)), -1, np.int8)
    matrix[responses.person, column[responses.item]] = code[responses.category]
    return matrix
