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
    flat = [[part.ravel() for part in np.broadcast_arrays(*piece)] for piece in [*pieces, (0, 0, np.zeros(0))]]
    return [np.concatenate(parts) for parts in zip(*flat, strict=True)]


def scatter(shape: tuple[int, int], pieces: Sequence[tuple[Any, Any, Any]]) -> sparse.csr_array:
    """Add up `entries`."""
    rows, columns, values = entries(pieces)
    used = values != 0
    return sparse.csr_array((values[used], (rows[used], columns[used])), shape)
