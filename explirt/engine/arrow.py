"""Symmetric matrices over the crossed effects: small diagonal blocks, bordered by a dense tail.

Classes within schools fall into one small block for each school. Items crossed with persons are all linked, and
form the tail. Only the elements in this pattern are ever computed, of the inverse too.
"""

from dataclasses import dataclass
from itertools import combinations, groupby
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from explirt.engine.likelihood import Layout, symmetric
from explirt.errors import LimitError

MAX_NUMBERS = 64_000_000  # In one matrix: 8,000 effects that are all linked.


class Shape:
    """The pattern of the matrices.

    Parameters
    ----------
    links : sparse array, shape (sets, effects)
        Nonzero where effects belong to one person or one level, and so are linked.
    grouping : ndarray of int, by effect
        A grouping factor goes into the blocks or into the tail as a whole.

    Attributes
    ----------
    order : ndarray of int
        The effects as the matrices hold them: blocks by size, then the tail.
    """

    def __init__(self, links: sparse.csr_array, grouping: np.ndarray) -> None:
        groupings = np.unique(grouping).tolist()
        choices = [leading for n in range(min(len(groupings), 5) + 1) for leading in combinations(groupings, n)]
        splits = [self._split(links, np.flatnonzero(np.isin(grouping, leading))) for leading in choices]
        _, lead, self.sizes = min(splits, key=lambda split: split[0])
        self.order = np.r_[lead, np.setdiff1d(np.arange(len(grouping)), lead)]
        self.n, self.n_lead, self.n_blocks = len(grouping), len(lead), int(np.sum(self.sizes**2))
        if self.n_blocks + self.n * (self.n - self.n_lead) > MAX_NUMBERS:
            raise LimitError(
                f"The {self.n:,} effects outside the quadrature are linked so widely that their matrix would pass "
                f"{MAX_NUMBERS:,} numbers. Drop a crossed term, or fit a part of the data."
            )
        length, first = np.repeat(self.sizes, self.sizes), np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)
        self._starts = np.r_[0, np.cumsum(length)]
        self._near = self._starts[:-1] - first
        self.rows = np.repeat(np.arange(self.n_lead), length)
        self.columns = np.arange(self.n_blocks) - self._near[self.rows]

    @staticmethod
    def _split(links: sparse.csr_array, lead: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the cost of putting these effects in blocks, their order, and the blocks' sizes."""
        n_tail, sizes = float(links.shape[1] - len(lead)), np.zeros(0, np.intp)
        if len(lead):
            part = links[:, lead]
            starts = np.r_[np.zeros(len(lead), part.indptr.dtype), part.indptr]  # The effects, then the sets.
            graph = sparse.csr_array((part.data, part.indices, starts), (len(starts) - 1,) * 2)
            component = connected_components(graph, directed=False)[1][: len(lead)]
            counts = np.bincount(component)
            lead, sizes = lead[np.lexsort((component, counts[component]))], np.sort(counts[counts > 0])
        in_blocks = np.sum(sizes**2.0 * (10 * sizes + 20 * n_tail + 1000))  # Sparse products are slower than BLAS.
        return in_blocks + 3 * len(lead) * n_tail**2 + n_tail**3, lead, sizes

    def layout(self, n_active: int) -> Layout:
        """Tell the kernels where elements lie. Coefficients after the effects join the tail."""
        width = n_active - self.n_lead
        far = self.n_blocks + np.arange(n_active) * width - self.n_lead
        return Layout(n_active, self.n_lead, self._near, far, self.n_blocks + n_active * width)

    def blocks(self, values: np.ndarray) -> sparse.csr_array:
        """View the elements of the blocks, row after row, as a matrix."""
        return sparse.csr_array((values, self.columns, self._starts), shape=(self.n_lead, self.n_lead))

    def values_of(self, blocks: sparse.csr_array) -> np.ndarray:
        """Invert `blocks`."""
        values, entries = np.zeros(self.n_blocks), blocks.tocoo()
        values[self._near[entries.row] + entries.col] = entries.data
        return values

    def read(self, upper: np.ndarray, n_active: int) -> tuple["Arrow", np.ndarray]:
        """Split the kernels' output into the matrix of the effects and the columns of any further coefficients."""
        tail, n_tail = upper[self.n_blocks :].reshape(n_active, -1), self.n - self.n_lead
        tail[self.n_lead :] = symmetric(tail[self.n_lead :])
        values = upper[self._near[np.minimum(self.rows, self.columns)] + np.maximum(self.rows, self.columns)]
        return Arrow(self, self.blocks(values), tail[: self.n, :n_tail]), tail[:, n_tail:]


@dataclass(frozen=True)
class Arrow:
    """A symmetric matrix as its blocks and its last columns."""

    shape: Shape
    blocks: sparse.csr_array
    tail: np.ndarray

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        n_lead = self.shape.n_lead
        return np.concatenate([self.blocks @ x[:n_lead] + self.tail[:n_lead] @ x[n_lead:], self.tail.T @ x])

    def between(self, root: sparse.csr_array) -> "Arrow":
        """Return ``root @ self @ root.T`` for a root that mixes only the effects of one level."""
        lead, rest = root[: self.shape.n_lead, : self.shape.n_lead], root[self.shape.n_lead :, self.shape.n_lead :]
        return Arrow(self.shape, lead @ self.blocks @ lead.T, root @ (rest @ self.tail.T).T)

    def flat(self) -> np.ndarray:
        """Lay the matrix out for the kernels."""
        return np.concatenate([self.shape.values_of(self.blocks), self.tail.ravel()])

    def at(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Pick elements within the pattern."""
        layout, low, high = self.shape.layout(self.shape.n), np.minimum(i, j), np.maximum(i, j)
        near = np.r_[layout.near, layout.far[layout.n_lead :]]
        return np.asarray(self.flat()[np.where(high < layout.n_lead, near[low], layout.far[low]) + high])

    def product_at(self, root: sparse.csr_array, other: "Arrow", i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Pick the elements of ``self @ root @ other`` at pairs of effects of one level."""
        n_lead, result = self.shape.n_lead, np.zeros(len(i))
        lead, rest, leads = root[:n_lead, :n_lead], root[n_lead:, n_lead:], i < n_lead
        if n_lead:
            a, b = i[leads], j[leads]
            within = (self.blocks @ lead)[a].multiply(other.blocks[b]).sum(axis=1)
            result[leads] = within + np.einsum("pt,pt->p", self.tail[a], (rest @ other.tail[b].T).T)
        mixed = root @ other.tail
        for shift in np.unique((j - i)[~leads]):
            chosen, n = ~leads & (j - i == shift), self.tail.shape[1] - abs(shift)
            mine, theirs = max(0, -shift), max(0, shift)
            diagonal = np.einsum("nt,nt->t", self.tail[:, mine : mine + n], mixed[:, theirs : theirs + n])
            result[chosen] = diagonal[i[chosen] - n_lead - mine]
        return result


class Factor:
    """The factorisation of ``I + matrix``, blocks first. It raises ``LinAlgError`` unless that is positive definite."""

    def __init__(self, matrix: Arrow) -> None:
        self.shape, n_lead = matrix.shape, matrix.shape.n_lead
        values, at, self.log_det = self.shape.values_of(matrix.blocks), 0, 0.0
        for size, run in groupby(self.shape.sizes.tolist()):
            batch = values[at : at + len(list(run)) * size * size].reshape(-1, size, size)
            batch += np.eye(size)
            self.log_det += 2 * np.log(np.einsum("bii->bi", np.linalg.cholesky(batch))).sum()
            batch[:], at = np.linalg.inv(batch), at + batch.size
        self._lead_inverse = self.shape.blocks(values)
        self._slopes = self._lead_inverse @ matrix.tail[:n_lead]
        schur = matrix.tail[n_lead:] - matrix.tail[:n_lead].T @ self._slopes if n_lead else matrix.tail.copy()
        schur.flat[:: len(schur) + 1] += 1.0
        self._root: Any = linalg.cholesky(schur.T, lower=True, overwrite_a=True, check_finite=False)
        self.log_det += 2 * np.log(np.diag(self._root)).sum()

    def solve(self, right: np.ndarray) -> np.ndarray:
        """Multiply by the inverse."""
        lead, rest = right[: self.shape.n_lead], right[self.shape.n_lead :]
        rest = linalg.cho_solve((self._root, True), rest - self._slopes.T @ lead, check_finite=False)
        return np.concatenate([self._lead_inverse @ lead - self._slopes @ rest, rest])

    def draw(self, z: np.ndarray) -> np.ndarray:
        """Give standard normal columns the inverse as their covariance: the tail, then the blocks given it."""
        rest = linalg.solve_triangular(self._root, z[self.shape.n_lead :], trans="T", lower=True)
        lead, values, at, row = -self._slopes @ rest, self._lead_inverse.data, 0, 0
        for size, run in groupby(self.shape.sizes.tolist()):
            count = len(list(run))
            roots = np.linalg.cholesky(values[at : at + count * size * size].reshape(count, size, size))
            here = slice(row, row + count * size)
            lead[here] += (roots @ z[here].reshape(count, size, -1)).reshape(count * size, -1)
            at, row = at + count * size * size, here.stop
        return np.concatenate([lead, rest])

    def inverse(self) -> Arrow:
        """Return the elements of the inverse that lie in the pattern."""
        corner = symmetric(linalg.lapack.dpotri(self._root, lower=True)[0].T) if len(self._root) else self._root
        border, values, at, row = -self._slopes @ corner, self._lead_inverse.data.copy(), 0, 0
        for size, run in groupby(self.shape.sizes.tolist()):
            count = len(list(run))
            left, right = (part[row : row + count * size].reshape(count, size, -1) for part in (border, self._slopes))
            values[at : at + count * size * size] -= (left @ right.mT).ravel()
            at, row = at + count * size * size, row + count * size
        return Arrow(self.shape, self.shape.blocks(values), np.vstack([border, corner]) if row else corner)
