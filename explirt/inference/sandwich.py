"""Design-based covariance estimators. They take arrays and know no model."""

import numpy as np

from explirt.errors import require_choice

REPLICATE_METHODS = {
    "fay": "Fay's method",
    "brr": "balanced repeated replication",
    "jk1": "the delete-one jackknife",
    "jk2": "the paired jackknife",
    "bootstrap": "the bootstrap",
}


def sandwich(bread: np.ndarray, meat: np.ndarray) -> np.ndarray:
    """Give ``bread @ meat @ bread``, exactly symmetric; the bread is the inverse information."""
    product = bread @ meat @ bread
    return np.asarray((product + product.T) / 2)


def cluster_meat(totals: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Estimate the covariance of a sum over clusters that were drawn with replacement within strata.

    It is ``sum_h n_h / (n_h - 1) sum_c (t_hc - mean_h)(t_hc - mean_h)'`` (Binder, 1983).

    Parameters
    ----------
    totals : ndarray, shape (clusters, p)
        Each cluster's weighted sum of scores.
    strata : ndarray of int, shape (clusters,)
        Codes from 0, each of which occurs at least twice.
    """
    sizes = np.bincount(strata)
    sums = np.zeros((len(sizes), totals.shape[1]))
    np.add.at(sums, strata, totals)
    deviations = (totals - (sums / sizes[:, None])[strata]) * np.sqrt(sizes / (sizes - 1))[strata, None]
    return np.asarray(deviations.T @ deviations)


def replicate_factor(method: str, count: int, rho: float = 0.0) -> float:
    """Give what multiplies the replicates' sum of squared deviations from the full-sample estimate."""
    require_choice("method", method, REPLICATE_METHODS)
    half_samples = 1 / (count * (1 - rho) ** 2)
    return {"jk1": (count - 1) / count, "jk2": 1.0, "bootstrap": 1 / (count - 1)}.get(method, half_samples)


def mean_design_effect(
    information: np.ndarray, covariance: np.ndarray, products: np.ndarray, kept: np.ndarray
) -> float:
    """Give the first-order correction of a likelihood-ratio statistic (Rao and Scott, 1984).

    This is the mean eigenvalue of the design-based covariance over the model-based one, in the directions that the
    restricted model rules out. It cannot be negative, as a difference of two fits' traces can.

    Parameters
    ----------
    information, covariance, products : ndarray, shape (p, p)
        Of the full fit: its information, its design-based covariance, and the summed outer products of its scores.
    kept : ndarray, shape (p, q)
        The directions in which the restricted model can move.
    """
    scale = np.sqrt(np.abs(np.diag(information))) + 1e-100
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    to_unit = vectors[:, values > 1e-8] / np.sqrt(values[values > 1e-8]) / scale[:, None]  # The information becomes I.
    free = np.linalg.svd(to_unit.T @ information @ kept)[0][:, kept.shape[1] :]
    tested = to_unit @ free
    # No person's score moves along a parameter on its boundary, and such a direction adds nothing to the statistic.
    sizes, moving = np.linalg.eigh(tested.T @ products @ tested)
    contrasts = information @ tested @ moving[:, sizes > 1e-4]
    return float(np.trace(contrasts.T @ covariance @ contrasts) / contrasts.shape[1]) if contrasts.size else 1.0
