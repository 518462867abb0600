"""Sum-score conversion tables: the posterior of the latent scale given the sum alone (Thissen and others, 1995)."""

import numpy as np
import pandas as pd

from explirt.design.fitted import FittedDesign
from explirt.errors import ModelError, listing
from explirt.measurement.items import Items
from explirt.measurement.nodes import NormalItems, cluster, place_nodes
from explirt.measurement.rows import person_weights
from explirt.measurement.scale import LatentScale
from explirt.measurement.scores import person_roots, score_frame
from explirt.measurement.sum_scores import sum_score_distribution

_POINTS = 16384


def _sum_moments(items: Items, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Give E[1; S], E[theta; S] and E[theta^2; S] for one normal population, as 3 by sums by factors."""
    normal = NormalItems(items.curves, items.sets, items.predictor(mean)[:, 0], items.slopes @ root)
    nodes = place_nodes(normal, True, _POINTS)
    support, on_axes, on_leaves = nodes.support, root @ nodes.axes, root[:, nodes.leaves]
    theta = mean + nodes.outer @ on_axes.T
    unseen = np.sum(root**2, axis=1) - np.sum(on_axes**2, axis=1) - np.sum(on_leaves**2, axis=1)
    powers = np.stack([np.ones(theta.shape), theta, theta**2 + unseen])
    if support.blocks is None:
        return np.asarray((sum_score_distribution(support.probabilities).T * support.weights) @ powers)
    moments, steps = powers[..., None], np.pad(on_leaves, [(0, 0), (0, len(items))])
    for block in np.unique(support.blocks):
        given = sum_score_distribution(
            [support.probabilities[j] for j in np.flatnonzero(support.blocks == block).tolist()]
        )
        weights = support.inner_weights * (steps[:, block, None] * nodes.inner) ** np.arange(3)[:, None, None]
        added = weights[:, None] @ given  # The same three moments of this block's part of theta.

        def joined(old: int, new: int, before: np.ndarray = moments, added: np.ndarray = added) -> np.ndarray:
            return sum_score_distribution([before[old], added[new]])

        moments = np.stack([joined(0, 0), joined(1, 0) + joined(0, 1), joined(2, 0) + 2 * joined(1, 1) + joined(0, 2)])
    return np.asarray(np.einsum("g,pgks->psk", support.weights, moments))


def sum_score_table(fitted: FittedDesign, scale: LatentScale, items: Items, persons: np.ndarray) -> pd.DataFrame:
    """Tabulate the sum of some items' scores, in the mixture of some persons' latent distributions."""
    if items.varies.any():
        raise ModelError(
            f"The parameters of {listing(items.labels[items.varies])} differ between persons, so a sum has no single "
            "meaning. Name the other items with items=, or use scores()."
        )
    (roots, which), total = person_roots(fitted), np.zeros(())
    means, weights = scale.prior_means(fitted)[persons], person_weights(fitted.design)[0][persons]
    which = which[persons]
    for r in np.unique(which):
        places, shares = means[which == r], weights[which == r] / weights.sum()
        # A cluster of the persons' normal distributions is taken as one normal, with the same mean and covariance.
        for members in cluster(places, shares, 0.05 * np.abs(roots[r]).max() + 1e-9, 16)[0]:
            centre = np.average(places[members], axis=0, weights=shares[members])
            spread = np.atleast_2d(np.cov(places[members].T, aweights=shares[members], ddof=0))
            values, vectors = np.linalg.eigh(spread)
            root = np.hstack([roots[r], vectors[:, values > 1e-12] * np.sqrt(values[values > 1e-12])])
            total = total + shares[members].sum() * _sum_moments(items, centre, root)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, square = total[1:] / total[0]
    table = score_frame(pd.RangeIndex(len(mean), name="sum_score"), items.factors, mean, square - mean**2)
    return table.assign(probability=total[0, :, 0])
