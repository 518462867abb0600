"""Expectations over pairs of items, in any number of dimensions.

Two items' predictors are bivariate normal, with a correlation rho. By Mehler's formula E[f g] is the sum over n of
``f_n g_n rho^n``, where f_n and g_n are the functions' coefficients on the orthonormal Hermite polynomials. So each
item needs a one-dimensional rule only, and each person can have a mean of their own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import linalg

from explirt.measurement.pair_sums import pair_weights
from explirt.measurement.sheet import Stratum

_CHUNK_NUMBERS = 400_000


@cache
def _hermite_basis(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Give n Gauss-Hermite nodes, and the matrix from values there to coefficients (Golub and Welsch, 1969)."""
    nodes, vectors = linalg.eigh_tridiagonal(np.zeros(n), np.sqrt(np.arange(1.0, n)))
    return nodes, vectors * vectors[0]


@dataclass(frozen=True)
class Series:
    """Sums over some kinds of person. Functions of the predictors have the shape (kinds, items, functions, nodes).

    Attributes
    ----------
    cells, profiles : ndarray of int
        As in `Stratum`.
    values : ndarray, shape (kinds, items, categories, lines, nodes)
        From `Curves.evaluate`.
    weights, seen : ndarray, shape (kinds, items)
        0 for an item not seen.
    joint : ndarray, shape (items, items)
        1; or, where a single kind stands for all since they differ only in what they saw, the weight of each pair.
    """

    cells: np.ndarray
    profiles: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    seen: np.ndarray
    joint: np.ndarray
    basis: np.ndarray
    correlations: np.ndarray

    def coefficients(self, functions: np.ndarray) -> np.ndarray:
        """Give the Hermite coefficients, on the first axis; they are 0 for an item not seen."""
        return np.asarray(np.tensordot(self.basis, functions, (1, 3)) * self.seen[..., None])

    def each(self, functions: np.ndarray) -> np.ndarray:
        """Give the weighted expectations, as kinds by items by functions."""
        return np.asarray(functions @ self.basis[0] * (self.weights * np.diag(self.joint))[..., None])

    def beside(self, functions: np.ndarray) -> np.ndarray:
        """Sum one function's expectation for item j over those who saw items j and k."""
        return np.asarray((functions @ self.basis[0] * self.weights).T @ self.seen * self.joint)

    def pairs(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Sum the expected products, from `coefficients`, as items by functions by items by functions."""
        total = np.zeros((*left.shape[2:], *right.shape[2:]))
        for one, other in zip((left * self.weights[..., None])[::-1], right[::-1], strict=True):
            total *= self.correlations[:, None, :, None]
            total += (one.reshape(len(one), -1).T @ other.reshape(len(one), -1)).reshape(total.shape)
        return np.asarray(total * self.joint[:, None, :, None])

    def pairs_by_kind(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Give `pairs` of one function on each side without the sum, as items by kinds by items."""
        powers = self.correlations[..., None] ** np.arange(len(self.basis))
        factors = (left * self.weights).T, np.moveaxis(right, 0, 2), powers
        products = np.einsum("jfn,fkn,jkn->jfk", *map(np.ascontiguousarray, factors))
        return np.asarray(products * self.joint[:, None])


def expand(stratum: Stratum, order: int) -> Iterator[Series]:
    """Evaluate a stratum's items, with derivatives up to an order, a few kinds at a time."""
    curves, cells, means, profiles = stratum.curves, stratum.cells, stratum.means, stratum.profiles
    n_items, seen = len(stratum.items), cells >= 0
    centre = stratum.centre(np.arange(len(cells)), np.arange(n_items))
    sds, weights, joint = centre.sds, stratum.weights, np.ones((n_items, n_items))
    # For a logistic curve of slope s the error of n nodes falls as exp(-2 pi sqrt(n) / s).
    nodes, basis = _hermite_basis(int(np.clip(12 + 32 * np.max(centre.peak_information() * sds**2), 16, 400)))
    directions = stratum.loadings / np.maximum(sds, 1e-300)[:, None]
    if stratum.alike:
        joint, cells, weights = pair_weights(seen, weights), stratum.typical[None], np.ones(1)
    size = max(1, _CHUNK_NUMBERS // (n_items * len(nodes) * curves.sizes.max()))
    for first in range(0, len(cells), size):
        own = slice(first, min(first + size, len(cells)))
        eta = means[own, :, None] + sds[:, None] * nodes
        values = curves.evaluate(np.tile(stratum.sets, len(eta)), eta.reshape(-1, len(nodes)), order)
        values = values.reshape(len(eta), n_items, *values.shape[1:])
        by_kind = cells[own], profiles[own], values, weights[own, None] * (cells[own] >= 0), 1.0 * (cells[own] >= 0)
        yield Series(*by_kind, joint, basis, directions @ directions.T)
