"""The first- and second-order moments of item scores that a latent variable model implies.

The moments are each item's mean score, the share in each of its categories above 1, and the mean product of each pair
of scores. The first two kinds together carry the same information as the category proportions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


class MomentList:
    """Which moment stands where: item means, then shares of categories, then pairs.

    Parameters
    ----------
    n_categories : sequence of int
        For each item. Its scores are 0, 1, ...

    Attributes
    ----------
    first, second : ndarray of int
        The items of each moment, which are the same unless it is a pair's.
    category : ndarray of int
        The category of a share; 0 for the other moments.
    position : ndarray of int, shape (items, items)
        Where each pair stands; the diagonal has the item means.
    """

    def __init__(self, n_categories: Sequence[int] | np.ndarray) -> None:
        self.n_categories = np.asarray(n_categories)
        items = np.arange(len(self.n_categories))
        owner, above = np.nonzero(np.arange(2, self.n_categories.max()) < self.n_categories[:, None])
        left, right = np.triu_indices(len(items), 1)
        self.first, self.second = np.concatenate([items, owner, left]), np.concatenate([items, owner, right])
        self.category = np.concatenate([0 * items, above + 2, 0 * left])
        self.position = np.diag(items)
        self.position[left, right] = self.position[right, left] = len(items) + len(owner) + np.arange(len(left))

    def __len__(self) -> int:
        return len(self.first)

    def within(self, inside: np.ndarray) -> np.ndarray:
        """Return the positions of the moments that involve only the items of a mask."""
        return np.flatnonzero(inside[self.first] & inside[self.second])


@dataclass(frozen=True)
class Support:
    """A latent distribution as weighted points, at each of which the items are independent.

    Attributes
    ----------
    weights : ndarray, shape (G,)
        They sum to 1.
    probabilities : sequence of ndarray
        For each item, its category probabilities: shape (G, categories), or (G, S, categories) with ``blocks``.
    blocks : ndarray of int, shape (items,), optional
        For bifactor and two-tier models, each item's specific factor. These factors are independent at each point
        and are summed out over S inner points. An item that has none may be given any block.
    inner_weights : ndarray, shape (S,), optional
    """

    weights: np.ndarray
    probabilities: Sequence[np.ndarray]
    blocks: np.ndarray | None = None
    inner_weights: np.ndarray | None = None


@dataclass(frozen=True)
class ItemDerivatives:
    """How one item's category probabilities depend on the parameters.

    Attributes
    ----------
    columns : ndarray of int, shape (k,)
        The distinct parameters that touch the item.
    values : ndarray
        The derivatives, with the shape (k, ...) of k copies of the item's probabilities.
    """

    columns: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class ImpliedMoments:
    """A model's moments for one person, in the order of `MomentList`.

    Attributes
    ----------
    mean : ndarray, shape (M,)
    covariance : ndarray, shape (M, M)
    jacobian : ndarray, shape (M, parameters)
    """

    mean: np.ndarray
    covariance: np.ndarray
    jacobian: np.ndarray


def implied_moments(
    support: Support, derivatives: Sequence[ItemDerivatives], n_params: int, free_weights: bool = False
) -> ImpliedMoments:
    """Compute the moments, their covariance and their derivatives.

    Parameters
    ----------
    support : Support
    derivatives : sequence of ItemDerivatives
        One for each item. Latent means and variances belong here, as changes of the probabilities at fixed points.
    n_params : int
    free_weights : bool
        Whether the weights are estimated too, as latent class sizes are. Their columns come last.
    """
    moments, blocks, at_points, covariance = _over_points(support)
    jacobian = _jacobian(moments, support, blocks, derivatives, n_params)
    if free_weights:
        jacobian = np.hstack([jacobian, (at_points[1:] - at_points[0]).T])
    return ImpliedMoments(support.weights @ at_points, covariance, jacobian)


def moment_covariance(support: Support) -> np.ndarray:
    """Compute only the covariance of one person's moments."""
    return _over_points(support)[-1]


def _over_points(support: Support) -> tuple[MomentList, np.ndarray, np.ndarray, np.ndarray]:
    """Return the list of moments, each item's block, the moments at each point, and their covariance."""
    moments = MomentList([item.shape[-1] for item in support.probabilities])
    if support.blocks is None:
        blocks, parts = np.arange(len(support.probabilities)), [_item_part(item) for item in support.probabilities]
    else:
        blocks = np.unique(support.blocks, return_inverse=True)[1]
        parts = [_block_part(support, np.flatnonzero(blocks == block)) for block in range(blocks.max() + 1)]
    return moments, blocks, *_mix(moments, support.weights, blocks, parts)


# The mean (G, m) and covariance (G, m, m), at each point, of the moments within a block of items.
_Part = tuple[np.ndarray, np.ndarray]


def item_functions(n_categories: int) -> np.ndarray:
    """Tabulate, by category, the score and the indicators of the categories above 1."""
    return np.column_stack([np.arange(n_categories), np.eye(n_categories)[:, 2:]])


def _item_part(probabilities: np.ndarray) -> _Part:
    functions = item_functions(probabilities.shape[-1])
    mean = probabilities @ functions
    centred = functions - mean[..., None, :]
    return mean, np.einsum("...ka,...kb->...ab", probabilities[..., None] * centred, centred)


def _block_part(support: Support, items: np.ndarray) -> _Part:
    """Sum a specific factor out, at each outer point."""
    assert support.inner_weights is not None
    moments = MomentList([support.probabilities[item].shape[-1] for item in items])
    parts = [_item_part(support.probabilities[item]) for item in items]
    at_points, covariance = _mix(moments, support.inner_weights, np.arange(len(items)), parts)
    return support.inner_weights @ at_points, covariance


def _mix(
    moments: MomentList, weights: np.ndarray, blocks: np.ndarray, parts: Sequence[_Part]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the moments at each point, and their covariance over all points, for blocks independent at a point.

    For scores x and y of different blocks, with means a and b at the point, xy - ab is the sum of b(x - a),
    a(y - b) and (x - a)(y - b). These three are uncorrelated, so each adds its own term to the covariance.
    Any axes of the parts before that of the points are kept.
    """
    lead = parts[0][0].shape[:-1]
    at_points = np.empty((*lead, len(moments)))
    own = [moments.within(blocks == block) for block in range(len(parts))]
    for positions, (mean, _) in zip(own, parts, strict=True):
        at_points[..., positions] = mean
    across = np.flatnonzero(blocks[moments.first] != blocks[moments.second])
    at_points[..., across] = at_points[..., moments.first[across]] * at_points[..., moments.second[across]]
    centred = (at_points - (weights @ at_points)[..., None, :]) * np.sqrt(weights)[:, None]
    covariance = centred.mT @ centred
    for block, (_, within) in enumerate(parts):
        items, others = np.flatnonzero(blocks == block), np.flatnonzero(blocks != block)
        touched = np.concatenate([own[block], moments.position[np.ix_(items, others)].ravel()])
        source = np.concatenate([np.arange(len(own[block])), np.repeat(np.arange(len(items)), len(others))])
        factor = np.concatenate([np.ones((*lead, len(own[block]))), np.tile(at_points[..., others], len(items))], -1)
        for moment in range(len(own[block])):
            rows = source == moment
            term = (weights[:, None] * factor[..., rows]).mT @ (factor * within[..., moment, source])
            covariance[..., touched[rows][:, None], touched] += term
    _add_product_terms(covariance, moments, weights, blocks, parts)
    return at_points, covariance


def _add_product_terms(
    covariance: np.ndarray, moments: MomentList, weights: np.ndarray, blocks: np.ndarray, parts: Sequence[_Part]
) -> None:
    """Add E[cov(x, x') cov(y, y')] for the pairs xy and x'y' that join the same two blocks."""
    left, right = np.nonzero(blocks[:, None] == blocks)
    order = np.argsort(blocks[left], kind="stable")
    left, right = left[order], right[order]
    sizes = np.bincount(blocks)
    flat = [cov[..., :n, :n].reshape(*cov.shape[:-2], -1) for n, (_, cov) in zip(sizes, parts, strict=True)]
    scores = np.concatenate(flat, axis=-1)
    one, other = np.nonzero(blocks[left][:, None] < blocks[left])
    products = (scores.mT * weights) @ scores
    rows, columns = moments.position[left[one], left[other]], moments.position[right[one], right[other]]
    covariance[..., rows, columns] += products[..., one, other]


def _jacobian(
    moments: MomentList, support: Support, blocks: np.ndarray, derivatives: Sequence[ItemDerivatives], n_params: int
) -> np.ndarray:
    inner = np.ones(1) if support.inner_weights is None else support.inner_weights
    weights = np.outer(support.weights, inner)
    scores = np.stack([(p @ np.arange(p.shape[-1])).reshape(weights.shape) for p in support.probabilities])
    outer_scores = scores @ inner
    jacobian = np.zeros((len(moments), n_params))
    for item, (derivative, size) in enumerate(zip(derivatives, moments.n_categories, strict=True)):
        values = derivative.values.reshape(len(derivative.columns), *weights.shape, size)
        change = (values @ item_functions(size)) * weights[..., None]
        own = moments.within(np.arange(len(blocks)) == item)
        jacobian[np.ix_(own, derivative.columns)] += change.sum(axis=(1, 2)).T
        pairs = outer_scores @ change[..., 0].sum(axis=2).T
        same = blocks == blocks[item]
        pairs[same] = np.tensordot(scores[same], change[..., 0], axes=([1, 2], [1, 2]))
        pairs[item] = 0
        jacobian[np.ix_(moments.position[item], derivative.columns)] += pairs
    return jacobian
