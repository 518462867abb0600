"""The shape of an item tree: from the branches that each category takes to forks and leaves."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas
from explirt.errors import ModelError, listing

NOT_VISITED = -1


@dataclass(frozen=True)
class Vertex:
    """A node with a child for each of its branches, or a category, which has no children."""

    label: Hashable
    children: tuple["Vertex", ...] = ()

    def nodes(self) -> Iterator[Hashable]:
        """Yield the nodes from the root down, lower branches first; a shared node comes more than once."""
        if self.children:
            yield self.label
            for child in self.children:
                yield from child.nodes()

    def lines(self) -> list[str]:
        """Draw the vertex and all below it as text."""
        lines = [f"[{self.label}]" if self.children else str(self.label)]
        for branch, child in enumerate(self.children):
            first, *rest = child.lines()
            last = branch == len(self.children) - 1
            stem = f" {'`' if last else '|'}-{branch}-> "
            lines += [stem + first, *((" " if last else " |").ljust(len(stem)) + line for line in rest)]
        return lines


def branch_table(nodes: Any, categories: Any) -> pd.DataFrame:
    """Return the branch that each category (row) takes at each node (column), with ``NOT_VISITED`` elsewhere."""
    table = _as_frame(nodes, categories)
    if table.empty or not (table.index.is_unique and table.columns.is_unique) or table.index.hasnans:
        raise ModelError("A tree needs at least one node, and every node and category needs a label of its own.")
    for node, column in table.items():
        branches = set(column.dropna())
        if len(branches) < 2 or branches != set(range(len(branches))):
            raise ModelError(
                f"Node {node!r} has the branches {listing(column.dropna().unique()) or 'none'}. Give it two or more, "
                "numbered 0, 1, ..., and leave out (or set to NaN) the categories that do not reach it."
            )
    return table.astype("Float64").fillna(NOT_VISITED).astype(np.int64)


def _as_frame(nodes: Any, categories: Any) -> pd.DataFrame:
    if isinstance(nodes, Mapping):
        if not all(isinstance(branches, Mapping) for branches in nodes.values()):
            raise ModelError("Each node takes a mapping from category to branch: {'any': {0: 0, 1: 1, 2: 1}, ...}.")
        labels = list(dict.fromkeys(label for branches in nodes.values() for label in branches))
        if all(pd.api.types.is_number(label) for label in labels):
            labels.sort()
        columns = {node: [branches.get(label) for label in labels] for node, branches in nodes.items()}
        nodes = pd.DataFrame(columns, index=pd.Index(labels, tupleize_cols=False))
    elif not hasattr(nodes, "columns"):
        if np.asarray(nodes, object).ndim != 2:
            raise ModelError("A tree is a mapping of nodes, or a matrix with a row per category and a column per node.")
        nodes = pd.DataFrame(list(nodes)).rename(columns=lambda position: f"node{position + 1}")
    elif not isinstance(nodes, pd.DataFrame):
        nodes = as_pandas(nodes, "nodes")
    if categories is None:
        return nodes
    listed = pd.api.types.is_list_like(categories, allow_sets=False)
    if not (listed and isinstance(nodes.index, pd.RangeIndex) and len(categories) == len(nodes)):
        raise ModelError("categories labels the rows of a matrix that has no labels. Give one for each row.")
    return nodes.set_axis(list(categories))


def grow(table: pd.DataFrame, n_branches: pd.Series) -> Vertex:
    """Arrange the categories that share a path so far under the nodes that they have yet to pass.

    A node may stand in several places, as extremity does on both sides of a Likert item. It must offer all its
    branches in each place, or the categories' probabilities would not sum to one.
    """
    visited = table != NOT_VISITED
    if len(table) == 1 and not visited.any(axis=None):
        return Vertex(table.index[0])
    shared = table.columns[visited.all()]
    for node in shared:
        if table[node].nunique() == n_branches[node]:
            rest = table.drop(columns=[node])
            return Vertex(node, tuple(grow(rest[table[node] == k], n_branches) for k in range(n_branches[node])))
    if len(shared):
        cause = f"reach node {shared[0]!r} but do not use all of its branches. Give that place a node of its own"
    elif visited.any(axis=None):
        cause = "have no next node in common. Put every one of them in the node that parts them"
    else:
        cause = "take the same path. Add a node that parts them, or merge them in the data"
    raise ModelError(f"The paths do not form a tree: the categories {listing(table.index)} {cause}.")
