"""Which columns of a design are redundant, and units in which the others are well behaved."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from explirt.errors import DataWarning, listing, warn

_NEARLY = 1e-2  # Of one minus R squared: below it a column is replaced by its residual.
_ALIASED = 1e-13


class Basis(NamedTuple):
    """The independent columns, taken from left to right.

    Attributes
    ----------
    kept : ndarray of int
    units : sparse array
        Upper triangular. ``matrix[:, kept] @ units`` has entries of order 1 and no nearly collinear columns.
    root : ndarray
        The lower Cholesky factor of the kept columns' cross products.
    """

    kept: np.ndarray
    units: sparse.csr_array
    root: np.ndarray

    def solve(self, right: np.ndarray) -> np.ndarray:
        """Solve the normal equations."""
        return np.asarray(linalg.cho_solve((self.root, True), right, check_finite=False)) if len(right) else right


def _cross_products(matrix: sparse.csr_array, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the columns' cross products, and how often each column is not 0."""
    if np.prod(matrix.shape) < 3 * matrix.nnz + 10_000:  # A sparse product pays only on a large, sparse matrix.
        dense = matrix.toarray()
        support = counts @ (dense != 0)
        dense *= np.sqrt(counts)[:, None]
        return dense.T @ dense, support
    by_entry = np.repeat(counts, np.diff(matrix.indptr))
    weighted = sparse.csr_array((matrix.data * by_entry, matrix.indices, matrix.indptr), matrix.shape)
    return (matrix.T @ weighted).toarray(), np.bincount(matrix.indices, by_entry, matrix.shape[1])


def independent_columns(matrix: sparse.csr_array, counts: np.ndarray) -> Basis:
    """Factor the cross products of a matrix whose rows occur ``counts`` times, skipping redundant columns."""
    (gram, support), n = _cross_products(matrix, counts), matrix.shape[1]
    squares, root, done = np.diag(gram), np.zeros((n, n)), 0
    if n and squares[0] > 0:  # LAPACK does the work as far as the first column that needs care.
        leading, failed = linalg.lapack.dpotrf(gram, lower=True, clean=True)
        sound = (np.diag(leading) ** 2 > _NEARLY * squares)[: failed - 1 if failed else n]
        done = int(np.argmin(np.append(sound, False)))
        root[:done, :done] = leading[:done, :done]
        if done < n:
            root[done:, :done] = linalg.solve_triangular(root[:done, :done], gram[:done, done:], lower=True).T
    units, kept = np.diag(np.sqrt(support / np.maximum(squares, 1e-300))), list(range(done))
    for j in range(done, n):
        left = squares[j] - root[j, :j] @ root[j, :j]
        if squares[j] > 0 and left < _NEARLY * squares[j]:
            # Cross products square the rounding error, so the residual is measured on the matrix itself.
            triangle, blend = (root[np.ix_(kept, kept)], True), np.eye(1, n, j)[0]
            blend[kept] = -linalg.cho_solve(triangle, gram[kept, j], check_finite=False)
            blend[kept] -= linalg.cho_solve(
                triangle, (matrix.T @ (counts * (matrix @ blend)))[kept], check_finite=False
            )
            blend[np.abs(blend) * np.sqrt(squares) < 1e-12 * np.sqrt(squares[j])] = 0.0
            left = counts @ (matrix @ blend) ** 2
            units[:, j] = blend * np.sqrt(support[j] / max(left, 1e-200))
        if left > _ALIASED * squares[j] > 0:
            root[j, j] = np.sqrt(left)
            root[j + 1 :, j] = (gram[j + 1 :, j] - root[j + 1 :, :j] @ root[j, :j]) / root[j, j]
            kept.append(j)
    return Basis(np.array(kept, int), sparse.csr_array(units[np.ix_(kept, kept)]), root[np.ix_(kept, kept)])


def report_aliased(names: list[str], where: str) -> None:
    """Say which columns were left out."""
    if names:
        warn(
            f"Left out of {where}: {listing(names)}. Each is empty or, to within rounding, a combination of earlier "
            "columns. Remove the redundant term, or centre a covariate whose values are far from 0.",
            DataWarning,
        )
