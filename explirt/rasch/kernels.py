"""The elementary symmetric functions gamma, and the moments of the features given the total score.

Each state of the trellis carries a polynomial whose coefficient k sums the paths with score k so far. Polynomials
are only ever multiplied, so nothing cancels. Edge weights are probabilities at some theta, so nothing overflows, and
scores too unlikely at that theta are done again at one that suits them.
"""

import numpy as np

from explirt.numerics.jit import kernel

Array = np.ndarray

GAMMAS, MEANS, COVARIANCES = 0, 1, 2  # How much `conditional_moments` computes.
_SMALLEST = 1e-150

# The columns of a route: the layers that matter for one set of answered items, and a last row for the end.
_EDGE, _STOP, _STATE, _SCORE, _FEATURE, _ITEM = range(6)


@kernel
def _route(layers: Array, features: Array, answered: Array) -> tuple[Array, Array]:
    """Return each layer's edges and its first state, score and feature, then the features that are in use.

    An item without an answer keeps only its edges of score 0, which have no features.
    """
    route, used = np.zeros((len(layers) + 1, 6), np.int64), np.empty(len(features), np.int64)
    n = 0
    for layer in layers:
        item, edge, before, after, top, first, count = layer
        if not answered[item]:
            if before == 1 and after == 1:
                continue
            top, count = 0, 0
        route[n, _EDGE], route[n, _STOP], route[n, _ITEM] = edge, edge + before * (top + 1), item
        for a in range(count):
            used[route[n, _FEATURE] + a] = features[first + a]
        route[n + 1, _STATE] = route[n, _STATE] + before
        route[n + 1, _SCORE] = route[n, _SCORE] + top
        route[n + 1, _FEATURE] = route[n, _FEATURE] + count
        n += 1
    return route[: n + 1], used[: route[n, _FEATURE]]


@kernel
def _exponentiate(route: Array, edges: Array, used: Array, psi: Array, theta: float) -> tuple[Array, Array]:
    """Return each edge's weight at theta over the largest in its layer, and by item the log of that largest."""
    relative, log_largest = np.empty(len(edges)), np.empty(route[:, _ITEM].max() + 1)
    for n in range(len(route) - 1):
        largest, span = -np.inf, range(route[n, _EDGE], route[n, _STOP])
        for e in span:
            relative[e] = theta * edges[e, 2]
            for slot in range(3, edges.shape[1]):
                if edges[e, slot] >= 0:
                    relative[e] += psi[used[route[n, _FEATURE] + edges[e, slot]]]
            largest = max(largest, relative[e])
        for e in span:
            relative[e] = np.exp(relative[e] - largest)
        log_largest[route[n, _ITEM]] = largest
    return relative, log_largest


@kernel
def _normalise(route: Array, edges: Array, relative: Array, log_largest: Array, weight: Array) -> tuple[float, Array]:
    """Set edge weights under which a path has its probability; return the log normaliser and each state's mass.

    ``relative`` and ``log_largest`` may come from a route with more answered items.
    """
    mass = np.zeros(route[-1, _STATE] + 1)
    mass[0], log_normaliser = 1.0, 0.0
    for n in range(len(route) - 1):
        here, there, span = route[n, _STATE], route[n + 1, _STATE], range(route[n, _EDGE], route[n, _STOP])
        answered, total = route[n + 1, _SCORE] > route[n, _SCORE], 0.0
        for e in span:
            weight[e] = relative[e] if answered else 1.0
            total += mass[here + edges[e, 0]] * weight[e]
        log_normaliser += np.log(total) + (log_largest[route[n, _ITEM]] if answered else 0.0)
        for e in span:
            weight[e] /= total
            mass[there + edges[e, 1]] += weight[e] * mass[here + edges[e, 0]]
    return log_normaliser, mass


@kernel
def _weigh(route: Array, edges: Array, used: Array, psi: Array, theta: float, weight: Array) -> tuple[float, float]:
    """Set edge weights under which a path has its probability at theta; return the log normaliser and mean score."""
    relative, log_largest = _exponentiate(route, edges, used, psi, theta)
    log_normaliser, mass = _normalise(route, edges, relative, log_largest, weight)
    moment = np.zeros(len(mass))
    for n in range(len(route) - 1):
        for e in range(route[n, _EDGE], route[n, _STOP]):
            source, target = route[n, _STATE] + edges[e, 0], route[n + 1, _STATE] + edges[e, 1]
            moment[target] += weight[e] * (moment[source] + edges[e, 2] * mass[source])
    return log_normaliser, moment[-1]


@kernel
def _window(route: Array, n: int, low: int, high: int) -> tuple[int, int]:
    """Return the range of scores before layer n from which a total between low and high can be reached."""
    return max(0, low - route[-1, _SCORE] + route[n, _SCORE]), min(high, route[n, _SCORE]) + 1


@kernel
def _forward(route: Array, edges: Array, weight: Array, low: int, high: int) -> Array:
    """Return each state's polynomial; the last is the distribution of the total score."""
    forward = np.zeros((route[-1, _STATE] + 1, route[-1, _SCORE] + 1))
    forward[0, 0] = 1.0
    for n in range(len(route) - 1):
        start, stop = _window(route, n, low, high)
        for e in range(route[n, _EDGE], route[n, _STOP]):
            source, target, x = route[n, _STATE] + edges[e, 0], route[n + 1, _STATE] + edges[e, 1], edges[e, 2]
            for k in range(start, stop):
                forward[target, k + x] += weight[e] * forward[source, k]
    return forward


@kernel
def _backward(route: Array, edges: Array, weight: Array, low: int, high: int, forward: Array, backward: Array) -> Array:
    """Carry the last row of ``backward``, n_r / gamma_r, to the start; return each edge's expected count."""
    traffic = np.zeros(len(edges))
    for n in range(len(route) - 2, -1, -1):
        start, stop = _window(route, n, low, high)
        for e in range(route[n, _EDGE], route[n, _STOP]):
            source, target, x = route[n, _STATE] + edges[e, 0], route[n + 1, _STATE] + edges[e, 1], edges[e, 2]
            total = 0.0
            for k in range(start, stop):
                onward = weight[e] * backward[target, k + x]
                backward[source, k] += onward
                total += forward[source, k] * onward
            traffic[e] = total
    return traffic


@kernel
def _products(
    route: Array, edges: Array, weight: Array, low: int, high: int, forward: Array, backward: Array, products: Array
) -> Array:
    """Add the expected counts of two features in different layers to the lower triangle of ``products``.

    The derivative of each polynomial in every feature so far is carried forward. That of the last one is returned.
    """
    width = 1
    for n in range(len(route) - 1):
        width = max(width, route[n + 1, _STATE] - route[n, _STATE])
    both = np.empty((2, width, forward.shape[1], len(products)))
    joint = np.empty(len(products))
    for n in range(len(route) - 1):
        old, new = both[n % 2], both[(n + 1) % 2]
        start, stop = _window(route, n, low, high)
        seen = route[n, _FEATURE]
        for state in range(route[n + 2, _STATE] - route[n + 1, _STATE] if n + 2 < len(route) else 1):
            for k in range(start, stop + route[n + 1, _SCORE] - route[n, _SCORE]):
                for a in range(route[n + 1, _FEATURE]):
                    new[state, k, a] = 0.0
        for e in range(route[n, _EDGE], route[n, _STOP]):
            source, target, x, w = edges[e, 0], edges[e, 1], edges[e, 2], weight[e]
            for a in range(seen):
                joint[a] = 0.0
            for k in range(start, stop):
                onward = w * backward[route[n + 1, _STATE] + target, k + x]
                for a in range(seen):
                    derivative = old[source, k, a]
                    new[target, k + x, a] += w * derivative
                    joint[a] += onward * derivative
            for slot in range(3, edges.shape[1]):
                if edges[e, slot] >= 0:
                    own = seen + edges[e, slot]
                    for k in range(start, stop):
                        new[target, k + x, own] += w * forward[route[n, _STATE] + source, k]
                    for a in range(seen):
                        products[own, a] += joint[a]
    return both[(len(route) - 1) % 2, 0]


@kernel
def _count_features(route: Array, edges: Array, traffic: Array, expected: Array, products: Array) -> None:
    """Add the expected count of each feature and, if ``products`` has room, of two features on one edge."""
    for n in range(len(route) - 1):
        for e in range(route[n, _EDGE], route[n, _STOP]):
            for slot in range(3, edges.shape[1]):
                if edges[e, slot] < 0:
                    break
                own = route[n, _FEATURE] + edges[e, slot]
                expected[own] += traffic[e]
                for other in range(slot, edges.shape[1] if len(products) else 0):
                    if edges[e, other] >= 0:
                        products[own, route[n, _FEATURE] + edges[e, other]] += traffic[e]


@kernel
def _scatter(columns: Array, used: Array, expected: Array, covariance: Array, totals: Array, joint: Array) -> None:
    """Add a stratum's moments to those of the terms, of which ``columns`` lists each feature's."""
    for terms in columns:
        for a in range(len(used)):
            row = terms[used[a]]
            if row < 0:
                continue
            totals[row] += expected[a]
            for others in columns:
                for b in range(len(covariance)):
                    if others[used[b]] >= 0:
                        joint[row, others[used[b]]] += covariance[max(a, b), min(a, b)]


@kernel
def _theta_for(route: Array, edges: Array, used: Array, psi: Array, score: int, weight: Array) -> float:
    """Find a theta at which this total score is typical."""
    below, above = -100.0, 100.0
    for _ in range(16):
        middle = (below + above) / 2
        if _weigh(route, edges, used, psi, middle, weight)[1] < min(max(score, 0.3), route[-1, _SCORE] - 0.3):
            below = middle
        else:
            above = middle
    return middle


@kernel
def conditional_moments(
    layers: Array,
    edges: Array,
    features: Array,
    answered: Array,
    group: Array,
    first_cell: Array,
    score: Array,
    count: Array,
    psi: Array,
    columns: Array,
    depth: int,
    log_gamma: Array,
    totals: Array,
    information: Array,
    means: Array,
) -> None:
    """Fill the last four arrays for strata that each have a set of answered items, a group and cells by score.

    ``log_gamma`` gets a value for each cell. From the depth MEANS, ``totals`` gets the terms' expected counts. At
    COVARIANCES, ``information`` gets their covariance and ``means``, unless it is empty, each cell's feature means.
    """
    weight = np.empty(len(edges))
    whole_route, all_features = _route(layers, features, np.ones(len(layers), np.bool_))
    for s in range(len(group)):
        if s == 0 or group[s] != group[s - 1]:  # A group's strata share their exponentials at theta = 0.
            relative, log_largest = _exponentiate(whole_route, edges, all_features, psi[group[s]], 0.0)
        route, used = _route(layers, features, answered[s])
        size = len(used) if depth == COVARIANCES else 0
        expected, covariance = np.zeros(len(used)), np.zeros((size, size))
        cells = range(first_cell[s], first_cell[s + 1])
        for c in cells:
            log_gamma[c] = np.nan
        for first in cells:
            if not np.isnan(log_gamma[first]):
                continue
            low, high, theta = score[first], score[first_cell[s + 1] - 1], 0.0
            log_normaliser = _normalise(route, edges, relative, log_largest, weight)[0]
            forward = _forward(route, edges, weight, low, high)
            if not forward[-1, low] > _SMALLEST:
                theta = _theta_for(route, edges, used, psi[group[s]], low, weight)
                log_normaliser = _weigh(route, edges, used, psi[group[s]], theta, weight)[0]
                forward = _forward(route, edges, weight, low, high)
            backward = np.zeros(forward.shape if depth > GAMMAS else (1, forward.shape[1]))
            for c in cells:
                if np.isnan(log_gamma[c]) and forward[-1, score[c]] > _SMALLEST:
                    log_gamma[c] = np.log(forward[-1, score[c]]) + log_normaliser - theta * score[c]
                    backward[-1, score[c]], high = count[c] / forward[-1, score[c]], score[c]
            if depth >= MEANS:
                traffic = _backward(route, edges, weight, low, high, forward, backward)
                _count_features(route, edges, traffic, expected, covariance)
            if depth == COVARIANCES:
                derivatives = _products(route, edges, weight, low, high, forward, backward, covariance)
                for c in cells:
                    if backward[-1, score[c]] > 0:
                        mean = derivatives[score[c]]
                        for a in range(size):
                            mean[a] /= forward[-1, score[c]]
                            share = count[c] * mean[a]
                            for b in range(a + 1):
                                covariance[a, b] -= share * mean[b]
                            if len(means):
                                means[c, used[a]] = mean[a]
        if depth >= MEANS:
            _scatter(columns[group[s]], used, expected, covariance, totals, information)


@kernel
def draw_answers(
    layers: Array, edges: Array, features: Array, psi: Array, group: Array, theta: Array, uniform: Array, matrix: Array
) -> None:
    """Replace each answer in ``matrix`` by a draw at the person's theta: a random path through the trellis."""
    weight = np.empty(len(edges))
    for person in range(len(matrix)):
        route, used = _route(layers, features, matrix[person] >= 0)
        _weigh(route, edges, used, psi[group[person]], theta[person], weight)
        onward = np.zeros(route[-1, _STATE] + 1)
        onward[-1] = 1.0
        for n in range(len(route) - 2, -1, -1):
            for e in range(route[n, _EDGE], route[n, _STOP]):
                weight[e] *= onward[route[n + 1, _STATE] + edges[e, 1]]
                onward[route[n, _STATE] + edges[e, 0]] += weight[e]
        state = 0
        for n in range(len(route) - 1):
            item, chosen = route[n, _ITEM], 0
            left = uniform[person, item] * onward[route[n, _STATE] + state]
            for e in range(route[n, _EDGE], route[n, _STOP]):
                if edges[e, 0] == state and left >= 0:
                    chosen, left = e, left - weight[e]
            state = edges[chosen, 1]
            if matrix[person, item] >= 0:
                matrix[person, item] = edges[chosen, 2]


@kernel
def count_scores(matrix: Array, rows: Array, group: Array, counts: Array) -> None:
    """Add these persons' answers to ``counts``, by group, item and score; the last slot takes missing answers."""
    for n in range(len(rows)):
        for item in range(matrix.shape[1]):
            counts[group[n], item, matrix[rows[n], item]] += 1.0
