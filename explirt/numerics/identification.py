"""Inverting an information matrix, and finding the parameters that the data hardly determine."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

_RIDGE = 1e-8  # An eigenvalue of the information, scaled to a unit diagonal.


class Inverse(NamedTuple):
    """The covariance of the free coordinates, with none along a ridge, and what that means for the parameters.

    Attributes
    ----------
    on_ridge : ndarray of bool, by parameter
        The likelihood is flat, or not at a maximum, in a direction that changes it.
    inflation : ndarray, by parameter
        Its variance over what it would be if the coordinates were uncorrelated.
    """

    covariance: np.ndarray
    on_ridge: np.ndarray
    inflation: np.ndarray


def invert_information(information: np.ndarray, jacobian: sparse.csr_array) -> Inverse:
    """Invert the information in the coordinates; ``jacobian`` takes those to the parameters."""
    n, diagonal = len(information), np.abs(np.diag(information))
    scale = np.sqrt(diagonal + 1e-14 * diagonal.max(initial=0) + 1e-100)
    scaled, slopes = np.nan_to_num(information / np.outer(scale, scale)), jacobian @ sparse.diags_array(1 / scale)
    whole, flat = (slopes * slopes).sum(axis=1) + 1e-300, np.zeros(jacobian.shape[0])
    root, failed = linalg.lapack.dpotrf(scaled, lower=True) if n else (scaled, 0)
    inverse = linalg.cho_solve((root, True), np.eye(n), check_finite=False) if n and not failed else scaled
    if failed or np.diag(inverse).max(initial=0) > 0.1 / _RIDGE:
        values, vectors = np.linalg.eigh(scaled)
        kept = values > max(_RIDGE, -3 * values[0]) if values[0] > -0.01 else values > _RIDGE
        inverse = vectors[:, kept] / values[kept] @ vectors[:, kept].T
        flat = np.sum((slopes @ vectors[:, ~kept]) ** 2, axis=1)
    variance = slopes.multiply(slopes @ inverse).sum(axis=1)
    return Inverse(inverse / np.outer(scale, scale), flat > 1e-3 * whole, variance / whole)
