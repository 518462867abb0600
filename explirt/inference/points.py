"""Replacing a sum of a smooth function over many rows by a weighted sum over a few points."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from explirt.design.table import classes_of


class Lattice(NamedTuple):
    """Nodes on several curves; ``basis`` carries values at the nodes to the rows, by cubic interpolation."""

    curve: np.ndarray
    place: np.ndarray
    basis: sparse.csr_array


def lattice(curve: np.ndarray, place: np.ndarray, density: float) -> Lattice | None:
    """Surround each row's place on its curve by four nodes, ``density`` to a unit; None if that saves no work."""
    position = place * density
    below = np.floor(position)
    low = below.min() - 1
    length = below.max() + 3 - low
    if not length * (curve.max() + 1.0) <= 4 * len(place):
        return None
    first = curve * int(length) + (below - low - 1).astype(np.intp)
    starts = classes_of(first, int(length) * (int(curve.max()) + 1))
    nodes = np.unique(first[starts.first, None] + np.arange(4))
    if 2 * len(nodes) > len(place):
        return None
    t, columns = position - below, np.searchsorted(nodes, first[starts.first]).astype(np.int32)[starts.codes]
    inner, outer = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    lagrange = np.column_stack([inner * (2 - t), outer * (t - 1), -outer * t, inner * (t + 1)])
    columns = columns[:, None] + np.arange(4, dtype=np.int32)
    entries = lagrange.ravel(), columns.ravel(), np.arange(0, columns.size + 1, 4)
    of_node, step = np.divmod(nodes, int(length))
    return Lattice(of_node, (low + step) / density, sparse.csr_array(entries, (len(place), len(nodes))))


class Points(NamedTuple):
    """Point j is the row ``rows[kind[j]]`` of some frame, with ``shift[j]`` added to its predictor.

    Attributes
    ----------
    weight : ndarray, by point
    moves : tuple of pairs of sparse arrays
        The products of the pairs add up to the weighted derivatives of the shifts, as points by coefficients.
    """

    rows: np.ndarray
    kind: np.ndarray
    shift: np.ndarray
    weight: np.ndarray
    moves: tuple[tuple[Any, Any], ...] = ()

    @classmethod
    def at_rows(cls, rows: np.ndarray, weight: np.ndarray) -> "Points":
        """Take some rows as they are."""
        return cls(rows, np.arange(len(rows)), np.zeros(len(rows)), weight)

    def through_shifts(self, slopes: np.ndarray) -> Any:
        """Give the part of some sums' gradients that is due to the shifts, from their slopes as sums by points."""
        if len(slopes) > 8:  # Multiplying two sparse matrices costs as much as about that many vectors.
            return sum(slopes @ (left @ right) for left, right in self.moves)
        return sum(slopes @ left @ right for left, right in self.moves)
