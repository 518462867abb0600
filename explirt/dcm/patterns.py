"""Distinct response patterns, arranged so that shared runs of answers are multiplied out once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from explirt.dcm import kernels

_LONGEST_RUN = 10  # Four runs are multiplied between checks for underflow.
_BLOCK_CELLS = 2**21


class Counts(NamedTuple):
    """The log-likelihood, with the expected right and wrong answers in each cell and persons in each group."""

    llf: float
    right: np.ndarray
    wrong: np.ndarray
    persons: np.ndarray


@dataclass(frozen=True)
class Patterns:
    """Distinct rows of a response matrix.

    The items are cut into runs, and the answers to each run are stored as a prefix tree. Node 0 is the root of every
    tree but the first, whose root, node 1, stands for the group probabilities.

    Attributes
    ----------
    responses : ndarray of int8, shape (patterns, items)
    counts : ndarray, shape (patterns,)
    of_person : ndarray of int, shape (persons,)
    nodes : ndarray, shape (nodes, 2)
        Each node's parent, and its answer as 2 * item + response.
    leaves : ndarray, shape (patterns, a multiple of 4)
        Each pattern's node in each tree.
    """

    responses: np.ndarray
    counts: np.ndarray
    of_person: np.ndarray
    nodes: np.ndarray
    leaves: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, n_groups: int) -> "Patterns":
        """Arrange a matrix of persons by items, coded 0, 1 and -1."""
        rows = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1]}").ravel()
        _, example, of_person, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
        widest = max(8, min(len(example) // 12, 2**15 // n_groups))
        return cls(matrix[example], counts.astype(float), of_person, *_prefix_trees(matrix[example], widest))

    def expect(self, cell: np.ndarray, p: np.ndarray, v: np.ndarray) -> Counts:
        """Take the E-step at cell probabilities ``p`` and group probabilities ``v``."""
        return Counts(*kernels.expected_counts(p, v, cell, self.nodes, self.leaves, self.counts))

    def posterior(self, cell: np.ndarray, p: np.ndarray, v: np.ndarray, block: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return some patterns' log-likelihoods and their probabilities of each group."""
        return kernels.posterior(p, v, cell, self.nodes, self.leaves[block])  # type: ignore[no-any-return]

    def blocks(self, width: int) -> Iterator[slice]:
        """Cut the patterns into blocks that can each hold ``width`` numbers a pattern."""
        size = max(256, _BLOCK_CELLS // width)
        return (slice(start, start + size) for start in range(0, len(self.counts), size))


def _prefix_trees(responses: np.ndarray, widest: int) -> tuple[np.ndarray, np.ndarray]:
    """Grow each tree an item at a time, until it has more than ``widest`` leaves."""
    nodes, leaves = [np.zeros((2, 2), np.intp)], []
    tips, tip, n_nodes, length = np.ones(1, np.intp), np.zeros(len(responses), np.intp), 2, 0
    for item, column in enumerate(responses.T):
        if len(tips) > widest or length == _LONGEST_RUN:
            leaves.append(tips[tip])
            tips, tip, length = np.zeros(1, np.intp), 0 * tip, 0
        branch = 3 * tip + column + 1
        taken = np.bincount(branch) > 0
        parent, answer = np.divmod(np.flatnonzero(taken), 3)
        tips, tip, answered = tips[parent], (np.cumsum(taken) - 1)[branch], answer > 0
        nodes.append(np.column_stack([tips[answered], 2 * item + answer[answered] - 1]))
        tips[answered] = n_nodes + np.arange(len(nodes[-1]))
        n_nodes, length = n_nodes + len(nodes[-1]), length + 1
    leaves.append(tips[tip])
    leaves += [0 * tip] * (-len(leaves) % 4)
    return np.vstack(nodes).astype(np.uint32), np.column_stack(leaves).astype(np.uint32)
