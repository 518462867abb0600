"""Sums of products over persons, such as over those who saw both items of a pair."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse

FEWEST_PERSONS = 10  # A pair that fewer persons saw is left out: its mean is far from normal.
_CHUNK = 2048
_THIN = 0.04  # Below this share of entries that are not 0, a sparse product is the faster.


def sum_of_squares(blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Give X'WX from blocks of the rows of X, each with its weights."""
    total, thin = np.zeros(()), []
    for block, weights in blocks:
        roots, used = np.sqrt(weights)[:, None], block != 0
        if np.count_nonzero(used) < _THIN * block.size:
            row, column = np.divmod(np.flatnonzero(used), block.shape[1])
            thin.append(sparse.csr_array((block[row, column] * roots[row, 0], (row, column)), block.shape))
        else:
            block = block * roots
            total = total + block.T @ block
    if thin:
        matrix = sparse.vstack(thin, "csr")
        total = total + (matrix.T @ matrix).toarray()
    return total


def cross_products(rows: Callable[[slice], np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Give X'WX, for a matrix X whose rows are made a few at a time."""
    runs = (slice(start, start + _CHUNK) for start in range(0, len(weights), _CHUNK))
    return sum_of_squares((rows(run), weights[run]) for run in runs)


def pair_weights(seen: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Add up the weights of those who saw items j and k."""
    return cross_products(lambda own: seen[own], weights)


def pair_sums(values: np.ndarray, seen: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum 1, y_j, y_j^2 and y_j y_k over the persons who saw items j and k."""
    complete = seen.all()  # Then one column of 1s stands for all the items' masks.

    def powers(own: slice) -> np.ndarray:
        score = np.where(seen[own], values[own], 0).astype(float)
        return np.hstack([score, score**2, seen[own, :1] if complete else seen[own]])

    products, n = cross_products(powers, weights), values.shape[1]
    score, square, mask = slice(n), slice(n, 2 * n), slice(2 * n, None)
    parts = products[mask, mask], products[score, mask], products[square, mask], products[score, score]
    return np.array(np.broadcast_arrays(*parts))


def correlations(sums: np.ndarray) -> np.ndarray:
    """Turn the result of `pair_sums` into correlations, which are NaN where an item does not vary."""
    with np.errstate(divide="ignore", invalid="ignore"):
        _, mean, square, product = sums / sums[0]
        variance = np.where(square - mean**2 > 1e-10, square - mean**2, np.nan)
        return np.asarray((product - mean * mean.T) / np.sqrt(variance * variance.T))
