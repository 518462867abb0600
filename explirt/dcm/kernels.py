"""The likelihood of a latent class model, its derivatives, and the log posterior built on it.

``p`` holds the cells' probabilities, ``v`` the groups', and ``cell[item, group]`` links them. ``nodes`` and ``leaves``
are described in `explirt.dcm.patterns.Patterns`. ``v`` need not sum to 1.
"""

import math

import numpy as np

from explirt.numerics.jit import kernel

EDGE = 1e-12  # Probabilities are kept this far from 0 and 1, so that no answer is impossible.
NORMAL, LOGNORMAL, GAMMA, BETA = range(4)


def _inlined(function):  # type: ignore[no-untyped-def]
    return kernel(function, inline="always")


@kernel
def _node_products(p: np.ndarray, v: np.ndarray, cell: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return, for each node and group, the probability of the answers that lead to the node."""
    n_items, n_groups = cell.shape
    answers = np.empty((2 * n_items, n_groups))
    for j in range(n_items):
        for g in range(n_groups):
            right = min(max(p[cell[j, g]], EDGE), 1 - EDGE)
            answers[2 * j, g], answers[2 * j + 1, g] = 1 - right, right
    table = np.empty((len(nodes), n_groups))
    for g in range(n_groups):
        table[0, g], table[1, g] = 1.0, v[g]
    for node in range(2, len(nodes)):
        parent, answer = nodes[node, 0], nodes[node, 1]
        for g in range(n_groups):
            table[node, g] = table[parent, g] * answers[answer, g]
    return table


@_inlined
def _joint(table: np.ndarray, leaves: np.ndarray, i: int, joint: np.ndarray) -> tuple[float, float]:
    """Fill in P(pattern i, group) up to a factor. Return its sum, and the log of that factor."""
    a, b, c, d = leaves[i, 0], leaves[i, 1], leaves[i, 2], leaves[i, 3]
    total, log_factor = 0.0, 0.0
    for g in range(len(joint)):
        joint[g] = table[a, g] * table[b, g] * table[c, g] * table[d, g]
        total += joint[g]
    for run in range(4, leaves.shape[1], 4):
        a, b, c, d = leaves[i, run], leaves[i, run + 1], leaves[i, run + 2], leaves[i, run + 3]
        scale = 1.0
        if total < 1e-30:
            scale, log_factor = 1 / total, log_factor + math.log(total)
        total = 0.0
        for g in range(len(joint)):
            joint[g] *= scale * table[a, g] * table[b, g] * table[c, g] * table[d, g]
            total += joint[g]
    return total, log_factor


@kernel
def posterior(
    p: np.ndarray, v: np.ndarray, cell: np.ndarray, nodes: np.ndarray, leaves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pattern's log-likelihood and its probability of each group."""
    table, joint = _node_products(p, v, cell, nodes), np.empty(len(v))
    llf, weights = np.empty(len(leaves)), np.empty((len(leaves), len(v)))
    for i in range(len(leaves)):
        total, log_factor = _joint(table, leaves, i, joint)
        llf[i] = math.log(total) + log_factor
        for g in range(len(v)):
            weights[i, g] = joint[g] / total
    return llf, weights


@kernel
def expected_counts(
    p: np.ndarray, v: np.ndarray, cell: np.ndarray, nodes: np.ndarray, leaves: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Return the log-likelihood, the expected right and wrong answers by cell, and the expected persons by group."""
    n_items, n_groups = cell.shape
    table, joint = _node_products(p, v, cell, nodes), np.empty(n_groups)
    passing, llf, product = np.zeros(table.shape), 0.0, 1.0
    for i in range(len(leaves)):
        total, log_factor = _joint(table, leaves, i, joint)
        llf += counts[i] * log_factor
        if counts[i] == 1 and total > 1e-100:  # One logarithm serves many patterns.
            product *= total
            if not 1e-200 < product < 1e200:
                llf, product = llf + math.log(product), 1.0
        else:
            llf += counts[i] * math.log(total)
        scale = counts[i] / total
        for run in range(0, leaves.shape[1], 2):
            a, b = leaves[i, run], leaves[i, run + 1]
            for g in range(n_groups):
                passing[a, g] += scale * joint[g]
            for g in range(n_groups):
                passing[b, g] += scale * joint[g]
    answers = np.zeros((2 * n_items, n_groups))
    for node in range(len(nodes) - 1, 1, -1):
        parent, answer = nodes[node, 0], nodes[node, 1]
        for g in range(n_groups):
            answers[answer, g] += passing[node, g]
        for g in range(n_groups):
            passing[parent, g] += passing[node, g]
    right, wrong = np.zeros(len(p)), np.zeros(len(p))
    for j in range(n_items):
        for g in range(n_groups):
            wrong[cell[j, g]] += answers[2 * j, g]
            right[cell[j, g]] += answers[2 * j + 1, g]
    return llf + math.log(product), right, wrong, passing[1].copy()


@kernel
def derivatives(
    p: np.ndarray, v: np.ndarray, cell: np.ndarray, responses: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Differentiate the likelihoods L with respect to (p, v), given the patterns' probabilities of each group.

    Returns each pattern's L'/L, and the sum over persons of L''/L. L is linear in each item's cells and in v.
    """
    n_items, n_groups = cell.shape
    size = len(p) + n_groups
    scores, second = np.zeros((len(responses), size)), np.zeros((size, size))
    rows, slopes = np.empty((len(responses), n_items + 1)), np.zeros((n_items, 3))
    place = np.empty(n_items + 1, np.uint32)
    for g in range(n_groups):
        for j in range(n_items):
            place[j], slopes[j, 1], slopes[j, 2] = cell[j, g], -1 / (1 - p[cell[j, g]]), 1 / p[cell[j, g]]
        place[n_items], n_rows = len(p) + g, 0
        for i in range(len(responses)):
            weight = weights[i, g]
            if weight < 1e-9 * v[g]:
                continue
            root = math.sqrt(weight * counts[i])
            for j in range(n_items):
                slope = slopes[j, np.uint8(responses[i, j] + 1)]
                scores[i, place[j]] += weight * slope
                rows[n_rows, j] = root * slope
            scores[i, len(p) + g], rows[n_rows, n_items] = weight / v[g], root / v[g]
            n_rows += 1
        products = np.dot(rows[:n_rows].T, rows[:n_rows])
        for j in range(n_items + 1):
            for k in range(n_items + 1):
                if j != k:
                    second[place[j], place[k]] += products[j, k]
    return scores, second


@kernel
def _softplus(u: float) -> tuple[float, float]:
    """Return log(1 + exp(u)) and its derivative."""
    small = math.exp(-abs(u))
    return max(u, 0.0) + math.log1p(small), (1.0 if u > 0 else small) / (1 + small)


@kernel
def constrain(u: np.ndarray, units: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Map the sampler's coordinates to values; see `explirt.dcm.density`.

    Returns the values, their derivatives with respect to their own coordinates, and the parent that each rests on.
    """
    values, slopes, parent, edge = u.copy(), np.ones(len(u)), np.full(len(u), -1), 0
    for k in range(len(u)):
        if units[k] > 0:
            step, slopes[k] = _softplus(u[k] / units[k])
            while edge < len(edges) and edges[edge, 1] == k:
                if parent[k] < 0 or values[edges[edge, 0]] > values[parent[k]]:
                    parent[k] = edges[edge, 0]
                edge += 1
            values[k] = units[k] * step + (values[parent[k]] if parent[k] >= 0 else 0.0)
    return values, slopes, parent


@kernel
def _log_prior(family: float, first: float, second: float, x: float) -> tuple[float, float]:
    """Return a log density, without its constant, and its derivative. A beta prior is given the logit."""
    if family == NORMAL:
        return -0.5 * ((x - first) / second) ** 2, (first - x) / second**2
    if family == LOGNORMAL:
        z = (math.log(x) - first) / second
        return -0.5 * z**2 - math.log(x), -(z / second + 1) / x
    if family == GAMMA:
        return (first - 1) * math.log(x) - second * x, (first - 1) / x - second
    normaliser, probability = _softplus(x)
    return first * x - (first + second) * normaliser, first - (first + second) * probability


@kernel
def log_posterior(
    units: np.ndarray,
    edges: np.ndarray,
    links: np.ndarray,
    signs: np.ndarray,
    priors: np.ndarray,
    cell: np.ndarray,
    nodes: np.ndarray,
    leaves: np.ndarray,
    counts: np.ndarray,
    u: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the log density of the sampler's coordinates and its gradient; see `explirt.dcm.density`."""
    values, slopes, parent = constrain(u, units, edges)
    n_cells, first_group = links[-1, 0] + 1 - len(u), len(u) - cell.shape[1]
    linear = np.zeros(len(u) + n_cells)  # What the priors are on, and then the cells' logits.
    for link in range(len(links)):
        linear[links[link, 0]] += signs[link] * values[links[link, 1]]
    p = np.empty(n_cells)
    for c in range(n_cells):
        p[c] = 1 / (1 + math.exp(-linear[len(u) + c]))
    density, right, wrong, persons = expected_counts(p, values[first_group:], cell, nodes, leaves, counts)
    for k in range(len(u)):  # From here on ``linear`` holds the derivatives with respect to its entries.
        prior, linear[k] = _log_prior(priors[k, 0], priors[k, 1], priors[k, 2], linear[k])
        density += prior
    for c in range(n_cells):
        linear[len(u) + c] = right[c] * (1 - p[c]) - wrong[c] * p[c]
    gradient = np.zeros(len(u))
    for link in range(len(links)):
        gradient[links[link, 1]] += signs[link] * linear[links[link, 0]]
    for g in range(len(persons)):
        gradient[first_group + g] += persons[g] / values[first_group + g]
    for k in range(len(u) - 1, -1, -1):
        if parent[k] >= 0:
            gradient[parent[k]] += gradient[k]
        if units[k] > 0:
            gradient[k] = gradient[k] * slopes[k] + (1 - slopes[k]) / units[k]
            density += math.log(slopes[k])
    return density, gradient
