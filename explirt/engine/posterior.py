"""Each pattern's posterior distribution of the factors."""

from itertools import combinations_with_replacement

import numpy as np

from explirt.engine.kernels.records import POSTERIOR, Grid
from explirt.engine.likelihood import Likelihood
from explirt.engine.rules import LAPLACE, Rule
from explirt.engine.tree import path_to


def _node_moments(grid: Grid, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and covariance of z. Two branches are independent given the level at which they part."""
    n, n_dims = len(weights), len(grid.z) - 1
    level = np.searchsorted(grid.last_dim, np.arange(1, n_dims + 1)) - 1
    nodes = [slice(grid.start[v], grid.start[v + 1]) for v in range(grid.n_levels)]
    paths = [path_to(grid.parent, v, -1) for v in level]

    def summed_to(d: int, v: int) -> np.ndarray:
        weighted = weights[:, nodes[level[d]]] * grid.z[d + 1, nodes[level[d]]]
        return np.asarray(weighted.reshape(n, -1, grid.size[v]).sum(axis=1))

    mean, covariance = np.zeros((n, n_dims)), np.zeros((n, n_dims, n_dims))
    for d in range(n_dims):
        mean[:, d] = weights[:, nodes[level[d]]] @ grid.z[d + 1, nodes[level[d]]]
    for d, e in combinations_with_replacement(range(n_dims), 2):
        fork = next((v for v in paths[e] if v in paths[d]), None)
        if fork is None:
            continue
        if fork == level[d]:
            here = nodes[level[e]]
            product = weights[:, here] @ (grid.z[d + 1, here] * grid.z[e + 1, here])
        else:
            product = np.sum(summed_to(d, fork) * summed_to(e, fork) / np.maximum(weights[:, nodes[fork]], 1e-300), 1)
        covariance[:, d, e] = covariance[:, e, d] = product - mean[:, d] * mean[:, e]
    return mean, covariance


def posterior_moments(likelihood: Likelihood, beta: np.ndarray, rule: Rule = LAPLACE) -> tuple[np.ndarray, np.ndarray]:
    """Return each pattern's posterior mean and covariance of the factors.

    Under the Laplace rule these are the mode and the inverse curvature there.

    Returns
    -------
    mean : ndarray, shape (patterns, K)
    covariance : ndarray, shape (patterns, K, K)
    """
    rows, grid, means, covariances = likelihood.patterns.rows, likelihood.grid(rule), [], []
    for out in likelihood.passes(beta, rule, POSTERIOR):
        affine = out.affine.reshape(-1, rows.n_factors + 1, rows.n_dims + 1)[:, 1:]
        centre, slopes = affine[:, :, 0], affine[:, :, 1:]
        mean, covariance = (
            (np.zeros((1, rows.n_dims)), np.eye(rows.n_dims)) if grid.laplace else _node_moments(grid, out.weights)
        )
        means.append(centre + np.sum(slopes * mean[:, None], axis=2))
        covariances.append(slopes @ covariance @ slopes.mT)
    return np.concatenate(means), np.concatenate(covariances)
