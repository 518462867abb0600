"""Who answers what: complete designs and rotated booklets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas, code_labels, get_column
from explirt.errors import DataError, LimitError, ModelError, listing, require_count

MAX_ROWS = 200_000_000


def booklet_design(
    persons: Any,
    items: Any,
    booklets: int | Sequence[Sequence[Any]] | Mapping[Any, Sequence[Any]] = 1,
    *,
    blocks_per_booklet: int | None = None,
    seed: Any = None,
) -> pd.DataFrame:
    """Lay out a test, with a row for each item that each person is given and no responses.

    Parameters
    ----------
    persons, items : int, list or DataFrame
        A number, the labels, or a frame with a column ``person`` or ``item`` whose other columns are carried along.
        A column ``block`` of the items says which go together; otherwise they are cut, in order, into equal blocks.
    booklets : int, list of lists, or mapping
        A number of booklets makes as many blocks, in a ring: booklet b has block b and those that follow it. The
        default gives every person every item. Or list each booklet's blocks, which by default are numbered from 1.
    blocks_per_booklet : int, optional
        In the ring; 2 by default.
    seed : int or Generator, optional
        Deal the booklets in random order. By default they go round in the order of the persons.

    Returns
    -------
    DataFrame
        ``person``, ``booklet``, ``position`` (from 1), ``item``, and the persons' and items' own columns.
    """
    persons, items = _table(persons, "person"), _table(items, "item")
    names = pd.Index([*persons.columns, "booklet", "position", *items.columns])
    if not names.is_unique:
        raise DataError(f"The design would have two columns named {listing(names[names.duplicated()])}. Rename one.")
    contents = _contents(booklets, blocks_per_booklet, items)
    if len(persons) < len(contents):
        raise ModelError(f"{len(persons)} persons cannot take {len(contents)} booklets. Add persons.")
    booklet = np.arange(len(persons)) % len(contents)
    booklet = booklet if seed is None else np.random.default_rng(seed).permutation(booklet)
    sizes = np.array([len(content) for content in contents.values()])
    if sizes[booklet].sum() > MAX_ROWS:
        raise LimitError(f"The design has {sizes[booklet].sum():,} rows, and the limit is {MAX_ROWS:,}. Split it.")
    person = np.repeat(np.arange(len(persons)), sizes[booklet])
    position = np.arange(len(person)) - (np.cumsum(sizes[booklet]) - sizes[booklet])[person]
    item = np.concatenate(list(contents.values()))[(np.cumsum(sizes) - sizes)[booklet[person]] + position]
    places = pd.DataFrame({"booklet": pd.Index(contents)[booklet[person]], "position": position + 1})
    parts = persons.take(person).reset_index(drop=True), places, items.take(item).reset_index(drop=True)
    return pd.concat(parts, axis=1)


def _table(given: Any, name: str) -> pd.DataFrame:
    if not pd.api.types.is_list_like(given) and not hasattr(given, "columns"):
        require_count(f"{name}s", given)
        if given > MAX_ROWS:
            raise LimitError(f"{name}s={given:,} is past the limit of {MAX_ROWS:,} rows. Split the design.")
        numbers = np.arange(1, given + 1)
        given = [f"i{k:0{len(str(given))}d}" for k in numbers] if name == "item" else numbers
    table = as_pandas(given if hasattr(given, "columns") else pd.DataFrame({name: given}), f"{name}s")
    labels = get_column(table, name, f"{name}s=")
    if (bad := labels.duplicated() | labels.isna()).any():
        raise DataError(f"{name}s= has repeated or missing labels: {listing(labels[bad].unique())}. List each once.")
    return table


def _contents(booklets: Any, per_booklet: int | None, items: pd.DataFrame) -> dict[Any, np.ndarray]:
    """Give the positions of each booklet's items, in the order in which they are asked."""
    if pd.api.types.is_list_like(booklets):
        if per_booklet is not None:
            raise ModelError("blocks_per_booklet= has no use when the booklets are listed. Leave it out.")
        plan = dict(booklets) if isinstance(booklets, Mapping) else dict(enumerate(booklets, 1))
        if not plan or not all(
            pd.api.types.is_list_like(own) and 0 < len(own) == len(set(own)) for own in plan.values()
        ):
            raise ModelError("booklets= must list each booklet's blocks, each once, as in [[1, 2], [2, 3], [3, 1]].")
        block, labels = _blocks(items, len({label for own in plan.values() for label in own}))
    else:
        require_count("booklets", booklets)
        if booklets == 1 and per_booklet is None:
            return {1: np.arange(len(items))}
        length = 2 if per_booklet is None else per_booklet
        require_count("blocks_per_booklet", length)
        block, labels = _blocks(items, booklets)
        if len(labels) != booklets or length > booklets:
            raise ModelError(
                f"A ring of {booklets} booklets needs {booklets} blocks, and at most that many in each; here there "
                f"are {len(labels)}, with {length} in each. Change these numbers, or list each booklet's blocks."
            )
        plan = {b + 1: labels[(b + np.arange(length)) % booklets] for b in range(booklets)}
    if odd := {label for own in plan.values() for label in own} ^ set(labels):
        raise ModelError(
            f"The blocks {listing(sorted(odd, key=str))} have no items or are in no booklet. The items' blocks are "
            f"{listing(labels)}; put each in a booklet."
        )
    members = {label: np.flatnonzero(block == at) for at, label in enumerate(labels)}
    return {name: np.concatenate([members[label] for label in own]) for name, own in plan.items()}


def _blocks(items: pd.DataFrame, count: int) -> tuple[np.ndarray, pd.Index]:
    if "block" not in items.columns:
        if count > len(items):
            raise ModelError(f"{len(items)} items cannot fill {count} blocks. Use fewer booklets.")
        return np.arange(len(items)) * count // len(items), pd.RangeIndex(1, count + 1)
    block, labels = code_labels(items["block"])
    if block.min() < 0:
        raise DataError(f"Column 'block' is missing for {listing(items['item'][block < 0])}. Give each item a block.")
    return block, labels
