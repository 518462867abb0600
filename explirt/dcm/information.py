"""The observed information of cell and group probabilities."""

import numpy as np

from explirt.dcm import kernels
from explirt.dcm.patterns import Patterns


def observed_information(
    patterns: Patterns, cell: np.ndarray, p: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return minus the Hessian with respect to (p, v), and the outer product of the persons' scores.

    ``v`` is not tied to a sum of 1.
    """
    size = len(p) + len(v)
    outer, second = np.zeros((size, size)), np.zeros((size, size))
    for block in patterns.blocks(size):
        weights, counts = patterns.posterior(cell, p, v, block)[1], patterns.counts[block]
        scores, curvature = kernels.derivatives(p, v, cell, patterns.responses[block], weights, counts)
        scores *= np.sqrt(counts)[:, None]
        outer += scores.T @ scores
        second += curvature
    return outer - second, outer
