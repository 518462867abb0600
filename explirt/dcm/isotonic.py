"""Weighted isotonic regression on a partial order, by recursive partitioning."""

import numpy as np

from explirt.numerics.jit import kernel


@kernel
def isotonic(targets: np.ndarray, weights: np.ndarray, edges: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Return the closest values that do not fall along any edge (lower, upper); tied ones are exactly equal.

    ``owner`` numbers the items. An item's cells are adjacent, and so are its edges.
    """
    fitted, start, violated = targets.copy(), 0, False
    for edge in range(len(edges)):
        violated |= targets[edges[edge, 0]] > targets[edges[edge, 1]]
        if edge + 1 == len(edges) or owner[edges[edge + 1, 0]] != owner[edges[edge, 0]]:
            if violated:
                _fit_item(targets, weights, edges[start : edge + 1], fitted)
            start, violated = edge + 1, False
    return fitted


@kernel
def _fit_item(targets: np.ndarray, weights: np.ndarray, edges: np.ndarray, fitted: np.ndarray) -> None:
    """Split blocks of cells, starting from one, until no block has an upper set above its mean."""
    first, size = edges[0, 0], edges[-1, 1] + 1 - edges[0, 0]
    block, excess, current, n_blocks = np.zeros(size, np.intp), np.zeros(size), 0, 1
    while current < n_blocks:
        weight, total, members = 0.0, 0.0, 0
        for c in range(size):
            if block[c] == current:
                weight, total = weight + weights[first + c], total + weights[first + c] * targets[first + c]
                members += 1
        for c in range(size):
            excess[c] = 0.0
            if block[c] == current:
                fitted[first + c] = total / weight
                excess[c] = (targets[first + c] - total / weight) * weights[first + c] / weight
        reached, n_reached = _heaviest_upper_set(excess, edges, block, current), 0
        for c in range(size):
            n_reached += reached[c] != -2
        if 0 < n_reached < members:
            for c in range(size):
                if reached[c] != -2:
                    block[c] = n_blocks
            n_blocks += 1
        else:
            current += 1
    for edge in range(len(edges)):  # Cells of next to no weight may be left out of order by rounding.
        fitted[edges[edge, 1]] = max(fitted[edges[edge, 1]], fitted[edges[edge, 0]])


@kernel
def _heaviest_upper_set(excess: np.ndarray, edges: np.ndarray, block: np.ndarray, current: int) -> np.ndarray:
    """Send excess up the edges to cells that lack it; what the rest can still reach is the set (Picard, 1976).

    Returns, for each cell, the edge that it is reached by: -1 for a source, and -2 outside the set.
    """
    first, flow, via = edges[0, 0], np.zeros(len(edges)), np.empty(len(excess), np.intp)
    while True:
        for c in range(len(excess)):
            via[c] = -1 if excess[c] > 1e-15 else -2
        sink, growing = -1, True
        while growing and sink < 0:
            growing = False
            for edge in range(len(edges)):
                lower, upper = edges[edge, 0] - first, edges[edge, 1] - first
                if block[lower] != current or block[upper] != current or (via[lower] == -2) == (via[upper] == -2):
                    continue
                if via[upper] == -2 or flow[edge] > 0:
                    found = upper if via[upper] == -2 else lower
                    via[found], growing = edge, True
                    if excess[found] < 0:
                        sink = found
                        break
        if sink < 0:
            return via
        amount, c = -excess[sink], sink
        while via[c] >= 0:
            if edges[via[c], 0] - first == c:
                amount = min(amount, flow[via[c]])
            c = edges[via[c], 0] + edges[via[c], 1] - 2 * first - c
        amount = min(amount, excess[c])
        excess[c], excess[sink], c = excess[c] - amount, excess[sink] + amount, sink
        while via[c] >= 0:
            flow[via[c]] += amount if edges[via[c], 1] - first == c else -amount
            c = edges[via[c], 0] + edges[via[c], 1] - 2 * first - c
