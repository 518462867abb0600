"""Points that stand for a normal population, for integrals over several items at once."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from explirt.engine.rules import normal_points
from explirt.measurement.items import Curves
from explirt.measurement.moments import Support

_MOST_POINTS = 4096
_MOST_BLOCK_NUMBERS = 20_000_000


@dataclass(frozen=True)
class NormalItems:
    """Items with the predictors ``means + loadings @ u``, for standard normal u."""

    curves: Curves
    sets: np.ndarray
    means: np.ndarray
    loadings: np.ndarray

    @property
    def sds(self) -> np.ndarray:
        """The SD of each predictor."""
        return np.asarray(np.linalg.norm(self.loadings, axis=1))

    def peak_information(self) -> np.ndarray:
        """Give the most information that each item has about its predictor, which sets how fine a rule must be."""
        eta = self.means[:, None] + self.sds[:, None] * np.linspace(-4, 4, 33)
        return np.asarray(self.curves.information(self.sets, eta)[0].max(axis=1))


@dataclass(frozen=True)
class Nodes:
    """A `Support`, and where its points lie in u.

    Attributes
    ----------
    axes : ndarray, shape (D, axes)
        Orthonormal. The outer points have the coordinates ``outer`` on them.
    leaves : ndarray of int
        The dimension that each of the first blocks sums out, over the points ``inner``.
    """

    support: Support
    axes: np.ndarray
    outer: np.ndarray
    leaves: np.ndarray
    inner: np.ndarray


def _find_leaves(loadings: np.ndarray) -> list[int]:
    """Choose dimensions that share no item, as the specific factors of a bifactor model."""
    used, taken, leaves = np.abs(loadings) > 1e-10, np.zeros(len(loadings), bool), []
    for d in np.argsort(used.sum(axis=0), kind="stable"):
        if used[:, d].any() and not (taken & used[:, d]).any():
            taken |= used[:, d]
            leaves.append(int(d))
    return leaves if len(leaves) > 1 else []


def _principal_axes(loadings: np.ndarray, leaves: list[int]) -> np.ndarray:
    _, values, vectors = np.linalg.svd(loadings * ~np.isin(np.arange(loadings.shape[1]), leaves), full_matrices=False)
    return np.asarray(vectors[values > 1e-6].T)


def _spacing(information: np.ndarray, for_sums: bool) -> np.ndarray:
    """Give, for each column of items' information, about the SD of the narrowest integrand.

    The trapezoid rule then errs by about exp(-2 pi^2). A moment involves four items at most.
    """
    return np.asarray(np.maximum(4 * information.max(axis=0), for_sums * information.sum(axis=0)) + 1) ** -0.5


def _grid(spacing: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    points = np.zeros((1, 0))
    for step in spacing:
        line = step * np.arange(-int(radius / step), int(radius / step) + 1)
        points = np.column_stack([np.repeat(points, len(line), axis=0), np.tile(line, len(points))])
        points = points[np.sum(points**2, axis=1) <= radius**2]
    weights = np.exp(-np.sum(points**2, axis=1) / 2)
    return points, weights / weights.sum()


def _outer_points(spacing: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    if len(spacing) < 2:
        return _grid(spacing, 8.0)
    if len(spacing) == 2 or np.prod(7 / spacing) < 2 * most:
        return _grid(1.3 * spacing, 5.5)
    points, log_weights = normal_points(most, len(spacing))  # The weights are for integrands that hold the density.
    return points.T, special.softmax(log_weights - np.sum(points**2, axis=0) / 2)


def place_nodes(items: NormalItems, for_sums: bool, most: int = _MOST_POINTS) -> Nodes:
    """Lay a grid over the principal axes, summing specific factors out one by one (Gibbons and Hedeker, 1992).

    Where a grid would have far more than ``most`` points, that many quasi-random ones are used. ``for_sums`` asks
    for points close enough to follow the distribution of the sum score.
    """
    loadings, peak = items.loadings, items.peak_information()[:, None]
    leaves = _find_leaves(loadings)
    axes = _principal_axes(loadings, leaves)
    in_block = np.count_nonzero(np.abs(loadings[:, leaves]) > 1e-10, axis=0)
    too_large = not for_sums and 500 * np.sum((in_block**2 / 2) ** 2) > _MOST_BLOCK_NUMBERS
    if leaves and axes.shape[1] + too_large > 2:
        leaves, axes = [], _principal_axes(loadings, [])
    outer, weights = _outer_points(_spacing(peak * (loadings @ axes) ** 2, for_sums), most)
    eta, blocks, inner, inner_weights = items.means[:, None] + loadings @ axes @ outer.T, None, np.zeros((1, 1)), None
    if leaves:
        specific = loadings[:, leaves]
        inner, inner_weights = _grid(1.3 * _spacing(peak * specific**2, for_sums).min(keepdims=True), 5.5)
        eta = eta[:, :, None] + specific.sum(axis=1)[:, None, None] * inner[:, 0]
        alone = np.abs(specific).max(axis=1) <= 1e-10
        blocks = np.where(alone, len(leaves) + np.cumsum(alone) - 1, np.abs(specific).argmax(axis=1))
    values = items.curves.evaluate(items.sets, eta.reshape(len(eta), -1))[:, :, 0].reshape(len(eta), -1, *eta.shape[1:])
    probabilities = [
        np.moveaxis(p[:size], 0, -1) for p, size in zip(values, items.curves.sizes[items.sets], strict=True)
    ]
    return Nodes(
        Support(weights, probabilities, blocks, inner_weights), axes, outer, np.array(leaves, int), inner[:, 0]
    )


def cluster(points: np.ndarray, weights: np.ndarray, tolerance: float, most: int) -> tuple[list[np.ndarray], float]:
    """Halve sets of points across their longest axis, until they spread by no more than the tolerance.

    Returns the sets, and the root mean square distance from their centres in one coordinate.
    """

    def spread(members: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        centred = points[members] - np.average(points[members], axis=0, weights=weights[members])
        return float(weights[members] @ np.mean(centred**2, axis=1)), members, centred

    found = [spread(np.arange(len(points)))]
    while len(found) < most and sum(total for total, _, _ in found) > tolerance**2 * weights.sum():
        _, members, centred = found.pop(int(np.argmax([total for total, _, _ in found])))
        side = centred @ np.linalg.eigh((centred.T * weights[members]) @ centred)[1][:, -1] > 0
        found += [spread(members[side]), spread(members[~side])]
    return [members for _, members, _ in found], float(np.sqrt(sum(total for total, _, _ in found) / weights.sum()))
