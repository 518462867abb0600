"""Standardised loadings, and what they say about a bifactor model (Rodriguez, Reise and Haviland, 2016)."""

import numpy as np
import pandas as pd

from explirt.errors import ModelError, listing
from explirt.families.links import LINK_VARIANCE
from explirt.measurement.items import Items


def _standardise(items: Items, covariance: np.ndarray, residual_variance: float | None) -> np.ndarray:
    """Divide the slopes by the SD of the latent response, which is the predictor plus the link's error."""
    family = items.curves.family
    if family.name == "nominal" or family.support == "counts":
        raise ModelError(f"The {family.name} family has no latent response to standardise. Use item_params().")
    if residual_variance is None:
        residual_variance = LINK_VARIANCE.get(family.link) or float(family.to_natural(items.curves.own)[0])
    if not (pd.api.types.is_number(residual_variance) and 0 < residual_variance < np.inf):
        raise ModelError(f"residual_variance={residual_variance!r} must be a positive number.")
    common = np.sum(items.slopes @ covariance * items.slopes, axis=1)
    return np.asarray(items.slopes / np.sqrt(common + residual_variance)[:, None])


def standardized_loadings(items: Items, covariance: np.ndarray, residual_variance: float | None) -> pd.DataFrame:
    """Give the loadings of standardised latent responses on standardised factors, and the communalities."""
    slopes = _standardise(items, covariance, residual_variance)
    frame = pd.DataFrame(slopes * np.sqrt(np.diag(covariance)), items.labels, items.factors)
    return frame.loc[:, items.loads.any(axis=0)].assign(communality=np.sum(slopes @ covariance * slopes, axis=1))


def _general_and_domains(items: Items, top: int | None, what: str) -> tuple[int, np.ndarray]:
    everywhere = items.loads.all(axis=0)
    general = np.flatnonzero(everywhere) if top is None else [top]
    domains = np.flatnonzero(items.loads.any(axis=0) & ~everywhere)
    if len(general) != 1 or not len(domains):
        raise ModelError(
            f"{what} needs a bifactor, testlet or second-order model: one general factor, and others for sets of "
            f"items. This model has {listing(items.factors)}; use scores() and reliability()."
        )
    return int(general[0]), domains


def _keyed(slopes: np.ndarray, covariance: np.ndarray, general: int) -> np.ndarray:
    """Turn round the items that fall with the general factor, as one would before adding them up."""
    return np.where((slopes @ covariance[general] < 0)[:, None], -slopes, slopes)


def domain_weights(items: Items, covariance: np.ndarray, top: int | None) -> pd.DataFrame:
    """Weigh the factors by their mean slopes in each domain, and scale the sum to variance 1. Domains are rows."""
    general, domains = _general_and_domains(items, top, "domain_scores()")
    members = items.loads[:, domains].T
    weights = members @ _keyed(items.slopes, covariance, general) / members.sum(axis=1, keepdims=True)
    weights /= np.sqrt(np.sum(weights @ covariance * weights, axis=1, keepdims=True))
    return pd.DataFrame(weights, [items.factors[k] for k in domains], items.factors)


def bifactor_indices(
    items: Items, covariance: np.ndarray, top: int | None, residual_variance: float | None
) -> pd.DataFrame:
    """Split the variance of the whole test's sum, and of each domain's, into general, specific and error."""
    general, domains = _general_and_domains(items, top, "bifactor_indices()")
    slopes = _keyed(_standardise(items, covariance, residual_variance), covariance, general)
    on_general = slopes @ covariance[general] / max(np.sqrt(covariance[general, general]), 1e-300)
    communality = np.sum(slopes @ covariance * slopes, axis=1)
    members = np.vstack([np.ones(len(items)), items.loads[:, domains].T])
    sums = members @ slopes
    common, from_general = np.sum(sums @ covariance * sums, axis=1), (members @ on_general) ** 2
    total = common + members @ (1 - communality)
    columns = {
        "n_items": members.sum(axis=1).astype(int),
        "ecv": members @ on_general**2 / (members @ communality),
        "omega_total": common / total,
        "omega_hierarchical": from_general / total,
        "omega_specific": (common - from_general) / total,
    }
    return pd.DataFrame(columns, pd.Index(["total", *(items.factors[k] for k in domains)], name="scale"))
