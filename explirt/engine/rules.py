"""Integration rules, and their nodes laid out along the tree."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse, special, stats

from explirt.engine.kernels.records import Grid
from explirt.engine.patterns import Patterns
from explirt.engine.tree import path_to
from explirt.errors import LimitError
from explirt.numerics.lanes import LANES, aligned, padded

MAX_NODES = 256  # In one dimension; beyond it the outer weights underflow.
MAX_GRID = 4_000_000
DEEPEST_PRODUCT = 6
_STEEP = 4.0  # A slope on the logit scale.
_WIDER = 1.1  # A posterior's tails are heavier than its curvature says, and random points must reach them.
_NO_WEIGHT = -1e300

# For each depth of tree: the nodes per dimension of a rough rule for the first steps, then of ever finer ones.
_LADDERS = {
    1: (8, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256),
    2: (5, 8, 12, 17, 24, 32, 48, 64, 96),
    3: (4, 6, 8, 11, 15, 20, 28, 40),
    4: (4, 6, 8, 10, 13, 17, 22),
    5: (4, 6, 7, 8, 10, 12),
    6: (3, 5, 6, 7, 8, 9),
}


@dataclass(frozen=True)
class Rule:
    """Gauss-Hermite nodes in each dimension, or quasi-random points in those that are not leaves of the tree.

    Attributes
    ----------
    nodes : int
        Per dimension; 1 is the Laplace approximation.
    root : int
        Nodes in a root's dimension, where whole vectors cost no more than part of one.
    points : int
        Quasi-random points, or 0.
    boost : tuple of int
        For each dimension, what multiplies its nodes; empty unless some item is very steep.
    """

    nodes: int
    root: int
    points: int = 0
    boost: tuple[int, ...] = ()

    def count(self, d: int, at_root: bool) -> int:
        """Give the nodes of one dimension."""
        return min(
            MAX_NODES, (self.root if at_root else self.nodes) * (self.boost[d - 1] if d <= len(self.boost) else 1)
        )

    def __str__(self) -> str:
        if self.points:
            return f"adaptive quasi-Monte Carlo, {self.points} points"
        if self.nodes == 1:
            return "Laplace approximation"
        counts = self.nodes if self.root == self.nodes else f"{self.root} x {self.nodes}"
        return f"adaptive quadrature, {counts} nodes" + ", more along steep items" * bool(self.boost)


LAPLACE = Rule(1, 1)


def _joins_top(parent: np.ndarray) -> bool:
    """Whether the first two dimensions form one level, which wastes fewer lanes in a deep chain."""
    return len(parent) > 3 and list(np.flatnonzero(parent == 1)) == [2] and 2 in parent


def ladder(patterns: Patterns) -> list[Rule]:
    """List a rough rule and then rules of rising accuracy, each finer than the last in every dimension."""
    if patterns.depth > DEEPEST_PRODUCT:
        return [Rule(5, 5, 128)] + [Rule(5 + rung, 5 + rung, 512 * 4**rung) for rung in range(4)]
    counts = _LADDERS[max(patterns.depth, 1)]
    if _joins_top(patterns.rows.parent):
        return [Rule(n, n) for n in counts]
    return [Rule(n, max(padded(n), LANES * rung)) for rung, n in enumerate(counts)]


def boost_for(patterns: Patterns, beta: np.ndarray) -> np.ndarray:
    """Say how many times the usual nodes each dimension needs, which grows as the square of its steepest item.

    Without this a coarse rule sees false maxima at which an item's step falls between two nodes.
    """
    rows, family, values = patterns.rows, patterns.outcomes.family, patterns.term_values(beta)
    boost, slopes = np.ones(rows.n_dims, int), np.where(rows.term_factor > 0, values[: rows.first_slot_term], 0.0)
    slots = np.abs(values[rows.first_slot_term :]).reshape(-1, max(rows.n_slots, 1)).max(axis=0, initial=0)
    root = np.zeros((rows.n_factors + 1, rows.n_dims + 1))
    root[np.repeat(np.arange(rows.n_factors + 1), np.diff(rows.slot_start)), rows.slot_dim] = slots[: rows.n_slots]
    root /= family.typical_effect
    if family.support not in ("trials", "categories") or np.abs(slopes).max() * root[:, 1:].max(initial=0) < _STEEP:
        return boost
    by_cell = sparse.csr_array((np.abs(slopes), rows.term_factor, rows.cell_start), (len(rows.cell_dim), len(root)))
    squares = (by_cell @ root[:, 1:]) ** 2
    deeper = np.cumsum(squares[:, ::-1], axis=1)[:, ::-1] - squares  # Integrating over those smooths the item.
    steepness = np.max(squares / (1 + deeper / 3), axis=0) / _STEEP**2
    return np.asarray(2 ** np.clip(np.ceil(np.log2(np.maximum(steepness, 1))), 0, 4).astype(int))


@cache
def _hermite(n: int) -> tuple[np.ndarray, np.ndarray]:
    z, weight = special.roots_hermitenorm(n)
    return z[None], np.log(weight / weight.sum()) + z * z / 2


@cache
def normal_points(points: int, n_dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Give normal points in mirrored pairs, with exact second moments, and weights that integrate a normal exactly."""
    half = special.ndtri(stats.qmc.Sobol(n_dims, seed=points).random(points // 2) + 2.0**-31).T
    z = np.hstack([half, -half])
    if points > 4 * n_dims:
        z = np.linalg.solve(np.linalg.cholesky(z @ z.T / points), z)
    squares = np.sum(z * z, axis=0) / 2
    return _WIDER * z, squares - special.logsumexp((1 - _WIDER**2) * squares)


def _levels(parent: np.ndarray, rule: Rule) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Give each level's last dimension, its own nodes and their log weights."""
    n_dims = len(parent) - 1
    if rule.nodes == 1 or n_dims == 0:  # The spare lanes hold a derivative for each dimension.
        return [(n_dims, np.zeros((n_dims, max(n_dims, 1))), np.r_[0.0, [_NO_WEIGHT] * (n_dims - 1)])]
    levels = []
    if rule.points:
        levels = [(int(parent.max()), *normal_points(rule.points, int(parent.max())))]
    elif _joins_top(parent):
        (z, weight), (next_z, next_weight) = (_hermite(rule.count(d, False)) for d in (1, 2))
        both = np.vstack([np.tile(z, len(next_weight)), np.repeat(next_z, len(weight))])
        levels = [(2, both, np.add.outer(next_weight, weight).ravel())]
    rest = range(levels[0][0] + 1 if levels else 1, n_dims + 1)
    return levels + [(d, *_hermite(rule.count(d, parent[d] == 0))) for d in rest]


def _shape(
    parent: np.ndarray, rule: Rule
) -> tuple[list[tuple[int, np.ndarray, np.ndarray]], np.ndarray, list[int], list[int]]:
    levels = _levels(parent, rule)
    last_dim = np.array([0] + [level[0] for level in levels])
    above: list[int] = []
    size: list[int] = []
    for first, (_, _, weight) in zip(last_dim + 1, levels, strict=False):
        dim = parent[first] if first < len(parent) else 0
        above.append(int(np.searchsorted(last_dim, dim)) - 1)
        size.append(len(weight) * size[above[-1]] if dim else padded(len(weight)))
    return levels, last_dim, above, size


def by_level(by_dim: np.ndarray, last_dim: np.ndarray) -> np.ndarray:
    """Sum over the dimensions that each level owns. Rows that touch no dimension hang at the first level."""
    return np.add.reduceat(by_dim, np.r_[0, last_dim[1:-1] + 1], axis=0)


def cost(patterns: Patterns, rule: Rule) -> float:
    """Count the pairs of a row and a node in one pass."""
    _, last_dim, _, size = _shape(patterns.rows.parent, rule)
    return float((by_level(patterns.mean_rows, last_dim) + 1) @ np.array(size, float) * len(patterns))


def fits(patterns: Patterns, rule: Rule) -> bool:
    """Whether a rule's grid is small enough to be chosen unasked."""
    return sum(_shape(patterns.rows.parent, rule)[3]) <= MAX_GRID // 6


def make_grid(patterns: Patterns, rule: Rule) -> Grid:
    """Lay out the nodes of a rule."""
    rows = patterns.rows
    levels, last_dim, parent, size = _shape(rows.parent, rule)
    if sum(size) > MAX_GRID:
        raise LimitError(
            f"{rule.nodes} nodes in each of {patterns.depth} linked dimensions make a grid of {sum(size):,} points, "
            f'and the limit is {MAX_GRID:,}. Use n_quad="auto", or fewer nodes.'
        )
    start = np.cumsum([LANES, *size])
    z, log_weight = aligned(rows.n_dims + 1, start[-1]), aligned(start[-1])
    above = np.array([start[v] if v >= 0 else 0 for v in parent])
    width = np.array([size[v] if v >= 0 else LANES for v in parent])
    factors = np.zeros((len(levels), 1 + rows.n_factors + rows.n_dims), np.intp)
    factors[:, : rows.n_factors + 1] = 2 * (by_level(patterns.uses.astype(int), last_dim) > 0)
    for v, (last, nodes, weight) in enumerate(levels):
        here, own = slice(start[v], start[v + 1]), slice(last_dim[v] + 1, last + 1)
        if parent[v] < 0:
            z[own, start[v] : start[v] + len(weight)] = nodes
            log_weight[here] = np.r_[weight, [_NO_WEIGHT] * (size[v] - len(weight))]
        else:
            z[:, here] = np.tile(z[:, above[v] : above[v] + width[v]], len(weight))
            z[own, here], log_weight[here] = np.repeat(nodes, width[v], axis=1), np.repeat(weight, width[v])
        for ancestor in path_to(np.array(parent), v, -1):
            first_u = rows.n_factors + 1
            factors[v, first_u + last_dim[ancestor] : first_u + last_dim[ancestor + 1]] = 2 if ancestor == v else 1
    z[0] = 1.0
    laplace = int(rule.nodes == 1 and rows.n_dims > 0)
    return Grid(
        np.array(parent), start, np.array(size), above, width, last_dim, factors, z, log_weight, len(levels), laplace
    )
