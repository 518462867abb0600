"""Derivatives by complex steps, and sparse matrices built from pieces."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

_STEP = 1e-30


def jacobian(function: Callable[[np.ndarray], np.ndarray], w: np.ndarray) -> np.ndarray:
    """Differentiate by complex steps, which lose no digits. The axes are those of w, then the function's last."""
    return np.asarray(function(w[..., None, :] + _STEP * 1j * np.eye(w.shape[-1])).imag / _STEP)


def entries(pieces: Sequence[tuple[Any, Any, Any]]) -> list[np.ndarray]:
    """Join triples of rows, columns and values, each triple broadcast together."""
    layouts = [np.broadcast(*piece) for piece in pieces]
    joined = [np.empty(sum(layout.size for layout in layouts), kind) for kind in (np.int32, np.int32, float)]
    start = 0
    for piece, layout in zip(pieces, layouts, strict=True):
        for whole, part in zip(joined, piece, strict=True):
            whole[start : start + layout.size].reshape(layout.shape)[...] = part
        start += layout.size
    return joined


def scatter(shape: tuple[int, int], pieces: Sequence[tuple[Any, Any, Any]]) -> sparse.csr_array:
    """Add up `entries`."""
    rows, columns, values = entries(pieces)
    used = values != 0
    return sparse.csr_array((values[used], (rows[used], columns[used])), shape)


def some_rows(matrix: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    """Select rows. Where all have one length, as indicators and covariates do, they are copied as dense arrays."""
    sizes = np.diff(matrix.indptr)
    if sizes.min() < sizes.max():
        return matrix[rows]
    values, columns = (part.reshape(len(sizes), -1).take(rows, axis=0) for part in (matrix.data, matrix.indices))
    starts = np.arange(len(rows) + 1, dtype=np.int32) * sizes[0]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(rows), matrix.shape[1]))


def some_columns(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """Select columns, without a copy where that leaves the matrix as it is."""
    return matrix if np.array_equal(columns, np.arange(matrix.shape[1])) else matrix[:, columns]
