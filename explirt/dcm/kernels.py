"""The likelihood of a latent class model, its derivatives, and the log posterior built on it.

``p`` holds the cells' probabilities, ``v`` the groups', and ``cell[item, group]`` links them. ``nodes`` and ``leaves``
are described in `explirt.dcm.patterns.Patterns`. ``v`` need not sum to 1.
"""

# mypy: disable-error-code="call-arg, var-annotated"
# (mypy counts the typing context that numba hands to an intrinsic as an argument of the call.)

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from explirt.numerics import jit
from explirt.numerics.lanes import LANES, inlined, lanes, total, views

EDGE = 1e-12  # Probabilities are kept this far from 0 and 1, so that no answer is impossible.
NORMAL, LOGNORMAL, GAMMA, BETA = range(4)

# With fast maths, the last bit depends on where arrays lie in memory, and then a seed does not fix a chain.
kernel = partial(jit.kernel, fastmath=False)


class _Trees(NamedTuple):
    """The prefix trees, with rows of groups padded to whole vectors.

    ``answers`` has the probability of each answer, and ``table`` that of the answers that lead to each node.
    ``joint`` holds one pattern's P(pattern, group), up to a factor.
    """

    nodes: np.ndarray
    leaves: np.ndarray
    answers: np.ndarray
    table: np.ndarray
    joint: np.ndarray


class _Tallies(NamedTuple):
    """The expected persons of each group who pass through each node, and who give each answer."""

    passing: np.ndarray
    answering: np.ndarray


@kernel
def _plant(p: np.ndarray, v: np.ndarray, cell: np.ndarray, nodes: np.ndarray, leaves: np.ndarray) -> _Trees:
    """Fill in the answers' probabilities and the roots."""
    n_items, n_groups = cell.shape
    width = -(-n_groups // LANES) * LANES
    answers, table = np.zeros((2 * n_items, width)), np.empty((len(nodes), width))
    for j in range(n_items):
        for g in range(n_groups):
            right = min(max(p[cell[j, g]], EDGE), 1 - EDGE)
            answers[2 * j, g], answers[2 * j + 1, g] = 1 - right, right
    for g in range(width):
        table[0, g], table[1, g] = 1.0, v[g] if g < n_groups else 0.0
    return _Trees(nodes, leaves, answers, table, np.empty(width))


@inlined
def _multiply_out(t: Any, n_nodes: int, width: int) -> None:
    for node in range(2, n_nodes):
        parent, answer = t.nodes[node, 0], t.nodes[node, 1]
        for g in lanes(width):
            t.table[node, g] = t.table[parent, g] * t.answers[answer, g]


@inlined
def _joint(t: Any, i: int, n_runs: int, width: int) -> tuple[float, float]:
    """Fill in ``joint`` for pattern i. Return its sum, and the log of the factor that it lacks."""
    a, b, c, d = t.leaves[i, 0], t.leaves[i, 1], t.leaves[i, 2], t.leaves[i, 3]
    sums, log_factor = 0.0, 0.0
    for g in lanes(width):
        t.joint[g] = (t.table[a, g] * t.table[b, g]) * (t.table[c, g] * t.table[d, g])
        sums += t.joint[g]
    for run in range(4, n_runs, 4):
        a, b, c, d = t.leaves[i, run], t.leaves[i, run + 1], t.leaves[i, run + 2], t.leaves[i, run + 3]
        so_far, scale, sums = total(sums), 1.0, 0.0
        if so_far < 1e-30:
            scale, log_factor = 1 / so_far, log_factor + math.log(so_far)
        for g in lanes(width):
            t.joint[g] = t.joint[g] * scale * (t.table[a, g] * t.table[b, g]) * (t.table[c, g] * t.table[d, g])
            sums += t.joint[g]
    return total(sums), log_factor


@kernel
def _fill_posterior(trees: _Trees, llf: np.ndarray, weights: np.ndarray) -> None:
    t, n_runs, width = views(trees), trees.leaves.shape[1], len(trees.joint)
    _multiply_out(t, len(trees.nodes), width)
    for i in range(len(llf)):
        likelihood, log_factor = _joint(t, i, n_runs, width)
        llf[i], scale = math.log(likelihood) + log_factor, 1 / likelihood
        for g in range(weights.shape[1]):
            weights[i, g] = scale * t.joint[g]


@kernel
def posterior(
    p: np.ndarray, v: np.ndarray, cell: np.ndarray, nodes: np.ndarray, leaves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pattern's log-likelihood and its probability of each group."""
    llf, weights = np.empty(len(leaves)), np.empty((len(leaves), len(v)))
    _fill_posterior(_plant(p, v, cell, nodes, leaves), llf, weights)
    return llf, weights


@kernel
def _tally(trees: _Trees, counts: np.ndarray, tallies: _Tallies) -> float:
    """Share each pattern's persons among the groups, and pass them down to the roots. Return the log-likelihood."""
    t, (passing, answering), n_runs, width = views(trees), views(tallies), trees.leaves.shape[1], len(trees.joint)
    n_nodes, llf, product = len(trees.nodes), 0.0, 1.0
    _multiply_out(t, n_nodes, width)
    for i in range(len(counts)):
        likelihood, log_factor = _joint(t, i, n_runs, width)
        llf += counts[i] * log_factor
        if counts[i] == 1 and likelihood > 1e-100:  # One logarithm serves many patterns.
            product *= likelihood
            if not 1e-200 < product < 1e200:
                llf, product = llf + math.log(product), 1.0
        else:
            llf += counts[i] * math.log(likelihood)
        scale = counts[i] / likelihood
        for run in range(0, n_runs, 4):
            a, b, c, d = t.leaves[i, run], t.leaves[i, run + 1], t.leaves[i, run + 2], t.leaves[i, run + 3]
            for g in lanes(width):
                persons = scale * t.joint[g]
                passing[a, g] += persons
                passing[b, g] += persons
                passing[c, g] += persons
                passing[d, g] += persons
    for node in range(n_nodes - 1, 1, -1):
        parent, answer = t.nodes[node, 0], t.nodes[node, 1]
        for g in lanes(width):
            answering[answer, g] += passing[node, g]
            passing[parent, g] += passing[node, g]
    return llf + math.log(product)


@kernel
def expected_counts(
    p: np.ndarray, v: np.ndarray, cell: np.ndarray, nodes: np.ndarray, leaves: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Return the log-likelihood, the expected right and wrong answers by cell, and the expected persons by group."""
    trees = _plant(p, v, cell, nodes, leaves)
    passing, answering = np.zeros(trees.table.shape), np.zeros(trees.answers.shape)
    llf, right, wrong = _tally(trees, counts, _Tallies(passing, answering)), np.zeros(len(p)), np.zeros(len(p))
    for j in range(len(cell)):
        for g in range(len(v)):
            wrong[cell[j, g]] += answering[2 * j, g]
            right[cell[j, g]] += answering[2 * j + 1, g]
    return llf, right, wrong, passing[1, : len(v)].copy()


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
