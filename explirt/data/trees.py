"""Item response trees (De Boeck and Partchev, 2012): a response as a path through a sequence of decisions."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas, code_labels, get_column, numeric_values
from explirt.data.paths import NOT_VISITED, branch_table, grow
from explirt.errors import DataError, DataWarning, ModelError, listing, warn


class ItemTree:
    """A tree of binary or ordinal nodes whose leaves are the response categories.

    Parameters
    ----------
    nodes : mapping, DataFrame or array
        Either ``{node: {category: branch}}``, or a matrix with a row per category and a column per node that is NaN
        where the category does not visit the node. Each node's branches are numbered from 0.
    categories : sequence, optional
        The categories of an unlabelled matrix; 0, 1, ... by default.

    Attributes
    ----------
    nodes, categories : list
        The nodes from the root down, and the categories.

    Examples
    --------
    >>> tree = ei.ItemTree({"any": {0: 0, 1: 1, 2: 1}, "strong": {1: 0, 2: 1}})
    >>> nodes = tree.recode(ei.datasets.load("verbagg"), response="resp")
    >>> results = ei.glmm("resp ~ 0 + item:node + (0 + node | person)", nodes).fit()
    """

    def __init__(self, nodes: Any, categories: Any = None) -> None:
        table = branch_table(nodes, categories)
        self.root = grow(table, table.max() + 1)
        self.nodes = list(dict.fromkeys(self.root.nodes()))
        self.categories = table.index.to_list()
        self._branches = table[self.nodes].to_numpy()

    @staticmethod
    def sequential(categories: int | Iterable[Hashable]) -> "ItemTree":
        """Make the linear tree, whose nodes ``step1``, ``step2``, ... each ask whether the response goes higher.

        Parameters
        ----------
        categories : int or sequence
            The categories from lowest to highest; a number K means 0 to K - 1.
        """
        labels = _ordered_labels(categories, 2)
        steps = range(1, len(labels))
        return ItemTree({f"step{k}": {labels[k - 1]: 0, **dict.fromkeys(labels[k:], 1)} for k in steps})

    @staticmethod
    def likert(categories: int | Iterable[Hashable]) -> "ItemTree":
        """Make the tree of ``midpoint``, ``direction`` and ``extremity`` (Böckenholt, 2012).

        Branch 1 is the middle category, the upper half and the more extreme answer. An even number of categories
        has no midpoint node, and with six or more the extremity node is ordinal.

        Parameters
        ----------
        categories : int or sequence
            The categories from lowest to highest, such as ``[1, 2, 3, 4, 5]``; a number K means 0 to K - 1.
        """
        labels = _ordered_labels(categories, 3)
        half = len(labels) // 2
        lower, upper = labels[half - 1 :: -1], labels[-half:]
        nodes = {}
        if len(labels) % 2:
            nodes["midpoint"] = {label: int(label == labels[half]) for label in labels}
        nodes["direction"] = {label: int(label in upper) for label in labels if label in lower + upper}
        if half > 1:
            nodes["extremity"] = {label: k for side in (lower, upper) for k, label in enumerate(side)}
        return ItemTree(pd.DataFrame(nodes, index=labels))

    @staticmethod
    def omissions(omitted: Hashable | None = None) -> "ItemTree":
        """Make the tree of ``answered`` against omitted, then ``correct`` (1) against wrong (0).

        Parameters
        ----------
        omitted : optional
            The code of an omission, such as 9. By default every missing response is one, so an item that was not
            presented must have no row.
        """
        if omitted is None or pd.isna(omitted):
            return _MissingAsOmitted(_omission_nodes("omitted"))
        if omitted in (0, 1):
            raise ModelError("The codes 0 and 1 mean wrong and right. Give omissions another code, such as 9.")
        return ItemTree(_omission_nodes(omitted))

    @staticmethod
    def slow_fast(time: str, within: str) -> "ItemTree":
        """Make the tree of ``speed``, then accuracy at the node ``slow`` or ``fast`` (Partchev and De Boeck, 2012).

        A response is fast (branch 1 of ``speed``) if its time is below the median. Responses are 0 or 1.

        Parameters
        ----------
        time : str
            The column of response times.
        within : str
            The column within whose levels the median is taken, usually ``"person"`` or ``"item"``. Splitting
            within persons makes everyone equally fast, so their speed has no variance.
        """
        return _MedianSplit(time, within)

    @property
    def matrix(self) -> pd.DataFrame:
        """The branch that each category takes at each node, NaN where it does not visit the node."""
        table = pd.DataFrame(self._branches, self.categories, self.nodes).rename_axis(index="category", columns="node")
        return table.where(table != NOT_VISITED)

    def __repr__(self) -> str:
        return "\n".join(self.root.lines())

    def recode(self, data: Any, response: str = "y") -> pd.DataFrame:
        """Replace each response with a row for every node that it visits.

        Parameters
        ----------
        data : DataFrame
            A row per response. A missing response visits no node, unless the tree models omissions.
        response : str
            The column that holds the categories.

        Returns
        -------
        DataFrame
            The same columns and ``node``, a categorical in tree order. The response column holds the branch taken.
        """
        frame = as_pandas(data)
        category = self._classify(frame, get_column(frame, response, "response="))
        rows, nodes = np.nonzero((self._branches != NOT_VISITED)[category] & (category >= 0)[:, None])
        if rows.size == 0:
            raise DataError(f"Every response in {response!r} is missing. Check how the frame was built.")
        recoded = self._at_nodes(frame, rows, nodes, frame.columns.get_loc(response))
        recoded[response] = self._branches[category[rows], nodes]
        return recoded

    def probabilities(
        self,
        results: Any,
        data: Any,
        *,
        effects: str = "conditional",
        prepare: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
    ) -> pd.DataFrame:
        """Give the probability of each original category: the product of its branches' probabilities.

        Parameters
        ----------
        results : GLMM results
            A model fitted to the output of `recode`.
        data : DataFrame
            Rows as they were before recoding; no response is needed.
        effects : {"conditional", "zero", "average"}
            As in ``results.predict``. The average is that of the whole product, since a person's nodes are dependent.
        prepare : callable, optional
            Adds to a frame the columns that were derived from ``node`` after recoding, and returns it.

        Returns
        -------
        DataFrame
            The index of ``data``, and a column per category.
        """
        frame = as_pandas(data)
        rows, nodes = np.divmod(np.arange(len(frame) * len(self.nodes)), len(self.nodes))
        expanded = self._at_nodes(frame, rows, nodes, frame.shape[1])
        expanded = prepare(expanded) if prepare else expanded
        if len(expanded) != len(rows):
            raise DataError("prepare must return the rows that it is given, in their order, with columns added.")
        predicted = results.predict(expanded, which="prob", effects=effects)
        codes = list(range(self._branches.max() + 1))
        if list(predicted.columns) != codes:
            raise ModelError(
                f"The model has the responses {listing(predicted.columns)}, but the tree has the branches "
                f"{listing(codes)}. Fit the model to this tree's recode()."
            )
        by_node = predicted.to_numpy(float).reshape(len(frame), len(self.nodes), len(codes))
        self._require_all_branches(by_node)
        visited = self._branches != NOT_VISITED
        if effects == "average":
            chances = results._averaged_paths(expanded, np.where(visited, self._branches, -1))
        else:
            taken = by_node[:, np.arange(len(self.nodes)), self._branches * visited]
            chances = np.where(visited, taken, 1).prod(axis=2)
        return pd.DataFrame(chances, frame.index, self.categories)

    def _require_all_branches(self, by_node: np.ndarray) -> None:
        """Shared thresholds would give a binary node some chance of a branch that only an ordinal node has."""
        for node, last in enumerate(self._branches.max(axis=0)):
            if (by_node[:, node, last + 1 :] > 1e-9).any():
                raise ModelError(
                    f"The model gives node {self.nodes[node]!r} more than its {last + 1} branches. Let each node have "
                    "its own categories, with thresholds='node' or thresholds=['item', 'node']."
                )

    def _at_nodes(self, frame: pd.DataFrame, rows: np.ndarray, nodes: np.ndarray, position: int) -> pd.DataFrame:
        if "node" in frame.columns:
            raise DataError("The data already have a column 'node'. Pass the rows before recoding, or rename it.")
        expanded = frame.take(rows).reset_index(drop=all(name in (None, *frame.columns) for name in frame.index.names))
        added = expanded.shape[1] - frame.shape[1]
        expanded.insert(position + added, "node", pd.Categorical.from_codes(nodes, self.nodes))
        return expanded

    def _classify(self, frame: pd.DataFrame, response: pd.Series) -> np.ndarray:
        """Return each row's position in ``categories``, or -1 if it has none."""
        return _positions(response, self.categories)


class _MissingAsOmitted(ItemTree):
    def _classify(self, frame: pd.DataFrame, response: pd.Series) -> np.ndarray:
        if not response.hasnans:
            raise DataError(
                f"No response in {response.name!r} is missing, so there are no omissions. Keep them with "
                "to_long(..., dropna=False), or name their code with ItemTree.omissions(code)."
            )
        return np.array([self.categories.index(label) for label in (0, 1, "omitted")])[_positions(response, [0, 1])]


class _MedianSplit(ItemTree):
    def __init__(self, time: str, within: str) -> None:
        super().__init__(
            {
                "speed": {"slow wrong": 0, "slow right": 0, "fast wrong": 1, "fast right": 1},
                "slow": {"slow wrong": 0, "slow right": 1},
                "fast": {"fast wrong": 0, "fast right": 1},
            }
        )
        self.time, self.within = time, within

    def _classify(self, frame: pd.DataFrame, response: pd.Series) -> np.ndarray:
        right = _positions(response, [0, 1])
        times = numeric_values(get_column(frame, self.time, "time="), "the response time")
        groups = code_labels(get_column(frame, self.within, "within="))[0]
        usable = (right >= 0) & ~np.isnan(times) & (groups >= 0)
        if lost := int((right >= 0).sum() - usable.sum()):
            warn(f"{lost} responses lack {self.time!r} or {self.within!r} and were left out.", DataWarning)
        medians = pd.Series(np.where(usable, times, np.nan)).groupby(groups).transform("median").to_numpy()
        fast = usable & (times < medians)
        if not fast.any():
            raise DataError(
                f"No time in {self.time!r} is below the median of its {self.within!r}, so no response is fast. Check "
                "that the times are present and vary within it."
            )
        return np.where(usable, 2 * fast + right, -1)


def _positions(response: pd.Series, categories: list[Any]) -> np.ndarray:
    # Unlike `code_labels` this does not sort, so a code such as "omitted" may stand among numbers.
    codes, labels = pd.factorize(response)
    known = {label: position for position, label in enumerate(categories)}
    if unknown := sorted((label for label in labels if label not in known), key=str):
        raise DataError(
            f"The response {response.name!r} has the values {listing(unknown)}, but the tree's categories are "
            f"{listing(categories)}. Give the tree the data's codes, or set these values to missing."
        )
    return np.array([*(known[label] for label in labels), -1])[codes]


def _ordered_labels(categories: int | Iterable[Hashable], fewest: int) -> list[Hashable]:
    if isinstance(categories, int | np.integer):
        categories = range(categories)
    if not pd.api.types.is_list_like(categories, allow_sets=False):
        raise ModelError(f"Give the number of categories, or list them from lowest to highest, not {categories!r}.")
    labels = list(categories)
    if len(labels) < fewest or len(set(labels)) < len(labels):
        raise ModelError(f"This tree needs {fewest} or more different categories, not {listing(labels) or 'none'}.")
    index = pd.Index(labels, tupleize_cols=False)
    if index.dtype.kind in "iuf" and not (index.is_monotonic_increasing or index.is_monotonic_decreasing):
        raise ModelError(
            f"The categories {listing(labels)} are out of order. Sort them, or write the tree as a mapping of nodes."
        )
    return labels


def _omission_nodes(omitted: Hashable) -> dict[str, dict[Hashable, int]]:
    return {"answered": {omitted: 0, 0: 1, 1: 1}, "correct": {0: 0, 1: 1}}
