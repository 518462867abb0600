"""The distribution of the sum score at many support points (Lord and Wingersky, 1984).

An item is an array whose last axis holds the probabilities of the scores 0, 1, ... The other axes index support
points, such as quadrature nodes, classes or posterior draws, and broadcast. A distribution has the same form, so that
of a bifactor domain, once its specific factor is summed out, can be passed on as an item.
"""

from collections.abc import Iterator, Sequence

import numpy as np


def sum_score_distribution(items: Sequence[np.ndarray]) -> np.ndarray:
    """Return P(sum = t | point) for items that are independent at each point.

    Parameters
    ----------
    items : sequence of ndarray, shapes (..., categories of the item)

    Returns
    -------
    ndarray, shape (..., highest sum + 1)
    """
    return np.moveaxis(_add_items(_empty_sum(items), _scores_first(items)), 0, -1)


def rest_score_distributions(items: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield, for each item in turn, the distribution of the sum of all the others.

    Halving the test takes J log J convolutions, and unlike dividing an item out it loses no accuracy.
    """
    for rest in _leave_each_out(_empty_sum(items), _scores_first(items)):
        yield np.moveaxis(rest, 0, -1)


def _empty_sum(items: Sequence[np.ndarray]) -> np.ndarray:
    return np.ones((1, *np.broadcast_shapes(*(item.shape[:-1] for item in items))))


def _scores_first(items: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Make the points contiguous, since they are many and the scores few."""
    return [np.ascontiguousarray(np.moveaxis(item, -1, 0)) for item in items]


def _add_items(total: np.ndarray, items: Sequence[np.ndarray]) -> np.ndarray:
    for item in items:
        longer = np.zeros((len(total) + len(item) - 1, *total.shape[1:]))
        for score, probability in enumerate(item):
            longer[score : score + len(total)] += total * probability
        total = longer
    return total


def _leave_each_out(outside: np.ndarray, items: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    if len(items) == 1:
        yield outside
    elif items:
        first, second = items[: len(items) // 2], items[len(items) // 2 :]
        yield from _leave_each_out(_add_items(outside, second), first)
        yield from _leave_each_out(_add_items(outside, first), second)
