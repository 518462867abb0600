"""All response patterns as paths through a layered graph.

Each item is a layer, and each edge is one of its scores. A state remembers the scores of the earlier items that
share a dependence term with a later one. Independent items need one state; a chain of any length needs the
categories of one item. A *feature* is the indicator of an item's score, or of a dependent pair's two scores.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from explirt.errors import LimitError, listing

MAX_WORKSPACE = 40_000_000  # States x scores x features in one layer: 320 MB.

Pair = tuple[int, int]


class Trellis(NamedTuple):
    """The graph, in the form that the kernels read.

    Attributes
    ----------
    layers : ndarray, shape (items, 7)
        Item, first edge, states before, states after, highest score, first feature, number of features.
    edges : ndarray, shape (edges, 3 + most features on an edge)
        State before, state after, score, then features counted from the layer's first, padded with -1. A layer's
        edges are sorted by score.
    features : ndarray
        For each feature in layer order, its position among item scores followed by the pairs' scores.
    """

    layers: np.ndarray
    edges: np.ndarray
    features: np.ndarray


def neighbours_of(n_items: int, pairs: Sequence[Pair]) -> list[set[int]]:
    """Return the items that each item shares a dependence term with."""
    neighbours: list[set[int]] = [set() for _ in range(n_items)]
    for first, second in pairs:
        neighbours[first].add(second)
        neighbours[second].add(first)
    return neighbours


def components(neighbours: list[set[int]]) -> list[list[int]]:
    """Return the sets of items that dependence terms join, which are independent given the latent variable."""
    found, seen = [], set()
    for item in range(len(neighbours)):
        if item not in seen:
            members = [item]
            seen.add(item)
            for member in members:
                members.extend(sorted(neighbours[member] - seen))
                seen |= neighbours[member]
            found.append(members)
    return found


def _greedy_order(first: int, members: list[int], neighbours: list[set[int]]) -> tuple[int, list[int]]:
    """Take next the item that leaves fewest items to remember; return the order after a measure of its cost."""
    waiting = {item: len(neighbours[item]) for item in members}
    order: list[int] = []
    remembered: set[int] = set()
    reachable, cost = {first}, 0

    def growth(item: int) -> tuple[int, int, int]:
        released = sum(waiting[other] == 1 for other in neighbours[item] & remembered)
        return (waiting[item] > 0) - released, waiting[item], item

    while reachable:
        item = min(reachable, key=growth)
        order.append(item)
        for other in neighbours[item]:
            waiting[other] -= 1
        remembered = {other for other in remembered | {item} if waiting[other]}
        reachable = (reachable | neighbours[item]).difference(order)
        cost += 2 ** len(remembered)
    return cost, order


def _item_order(members: list[int], neighbours: list[set[int]]) -> list[int]:
    if len(members) < 3:
        return members
    starts = sorted(members, key=lambda item: len(neighbours[item]))[:3]
    return min(_greedy_order(first, members, neighbours) for first in starts)[1]


@lru_cache(maxsize=512)
def _layer_edges(sizes: tuple[int, ...], partners: tuple[int, ...], kept: tuple[int, ...]) -> np.ndarray:
    """List one layer's edges.

    ``sizes`` counts the categories of the layer's item and then of each remembered item. ``partners`` and ``kept``
    are positions in it: the items that share a term with this one, and those that are remembered afterwards.
    """
    scores = np.indices(sizes).reshape(len(sizes), -1)
    own, top = scores[0], sizes[0] - 1
    after = np.zeros_like(own)
    for position in kept:
        after = after * sizes[position] + scores[position]
    columns, offset = [np.arange(len(own)) % math.prod(sizes[1:]), after, own, own - 1], top
    for position in partners:
        other = scores[position]
        columns.append(np.where((own > 0) & (other > 0), offset + (other - 1) * top + own - 1, -1))
        offset += (sizes[position] - 1) * top
    edges = np.column_stack(columns)
    edges[:, 3:] = -np.sort(-edges[:, 3:], axis=1)
    return edges


def build_trellis(maxima: np.ndarray, pairs: Sequence[Pair], items: pd.Index) -> Trellis:
    """Lay out items with these highest scores and dependent pairs, refusing a graph that is too wide."""
    tops = maxima.tolist()
    starts = np.cumsum([0, *tops, *(tops[i] * tops[j] for i, j in pairs)]).tolist()
    pair_features = {}
    for number, (i, j) in enumerate(pairs, len(tops)):
        block = np.arange(starts[number], starts[number + 1]).reshape(tops[i], tops[j])
        pair_features[i, j], pair_features[j, i] = block.ravel().tolist(), block.T.ravel().tolist()
    neighbours = neighbours_of(len(tops), pairs)
    most_states = max(MAX_WORKSPACE // ((sum(tops) + 1) * starts[-1]), 1)
    layers, blocks, n_edges = [], [], 0
    features: list[int] = []
    for members in components(neighbours):
        remembered: list[int] = []
        later = set(members)
        for item in _item_order(members, neighbours):
            later.remove(item)
            present = [item, *remembered]
            sizes = tuple(tops[other] + 1 for other in present)
            partners = tuple(at for at, other in enumerate(present) if other in neighbours[item])
            kept = tuple(at for at, other in enumerate(present) if neighbours[other] & later)
            states = math.prod(sizes[at] for at in kept)
            if states > most_states:
                raise LimitError(
                    f"The dependence component of the items {listing(items[sorted(members)], 20)} is too large to "
                    f"enumerate: over {most_states} response patterns must be held at once. Drop some of its "
                    "dependence terms, or add its items up into one partial credit item."
                )
            own = list(range(starts[item], starts[item + 1]))
            own += [feature for at in partners for feature in pair_features[present[at], item]]
            layers.append((item, n_edges, math.prod(sizes[1:]), states, tops[item], len(features), len(own)))
            blocks.append(_layer_edges(sizes, partners, kept))
            features += own
            n_edges += len(blocks[-1])
            remembered = [present[at] for at in kept]
    edges = np.full((n_edges, max(block.shape[1] for block in blocks)), -1, np.int64)
    for layer, block in zip(layers, blocks, strict=True):
        edges[layer[1] : layer[1] + len(block), : block.shape[1]] = block
    return Trellis(np.array(layers, np.int64), edges, np.array(features, np.int64))
