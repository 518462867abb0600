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
    information: np.ndarray, covariance: np.ndarray, full: np.ndarray, restricted: np.ndarray
) -> float:
    """Give the first-order correction of a likelihood-ratio statistic (Rao and Scott, 1984).

    This is the mean eigenvalue of the design-based covariance over the model-based one, in the directions that the
    restricted model rules out. Under the null its scores are linear in the full model's, so a regression finds the
    directions that it keeps, however the two are parameterised. The result cannot be negative, as a difference of
    two traces can.

    Parameters
    ----------
    information, covariance : ndarray, shape (p, p)
        Of the full fit; the covariance is design-based.
    full, restricted : ndarray, shapes (n, p) and (n, q)
        Each person's scores in the two fits, times the root of the person's weight.
    """
    scale = np.sqrt(np.abs(np.diag(information))) + 1e-100
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    determined = values > 1e-8
    to_unit = vectors[:, determined] / np.sqrt(values[determined]) / scale[:, None]  # The information becomes I.
    products = to_unit.T @ (full.T @ full) @ to_unit
    # No person's score moves along a parameter on its boundary, and such a direction adds nothing to the statistic.
    sizes, moving = np.linalg.eigh(products)
    sizes, to_unit = sizes[sizes > 1e-4], to_unit @ moving[:, sizes > 1e-4]
    lengths = np.linalg.norm(restricted, axis=0)
    used = lengths > 1e-5 * lengths.max(initial=0)
    kept = to_unit.T @ (full.T @ restricted[:, used]) / lengths[used] / sizes[:, None]
    tested = information @ to_unit @ np.linalg.svd(kept)[0][:, used.sum() :]
    return float(np.trace(tested.T @ covariance @ tested) / tested.shape[1]) if tested.size else 1.0
