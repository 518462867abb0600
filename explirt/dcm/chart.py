"""Coordinates without bounds around a point, in which Newton's method can reach a maximum on the boundary.

A group has the size s^2 and a positive coefficient the value s^2. A cell has 1 - p = cos^2(angle) times the same
quantity of the highest cell below it. So a bound is an ordinary point, where the likelihood is level and curves down
only if the bound binds. Taking N sum(v) off the log-likelihood makes the sizes sum to 1 at the maximum.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from explirt.dcm.em import Point, make_point
from explirt.dcm.information import observed_information
from explirt.dcm.patterns import Patterns
from explirt.dcm.structure import Structure
from explirt.numerics.newton import Evaluation

# Less curvature than this is none, as for an empty cell or for a logit on its way to infinity.
_DAMPING = 1e-6


def tied_cells(structure: Structure, p: np.ndarray, tolerance: float) -> np.ndarray:
    """Number the pools of cells that monotonicity ties together; additive cells get -1."""
    lower, upper = structure.edges[p[structure.edges[:, 1]] - p[structure.edges[:, 0]] <= tolerance].T
    pool = np.arange(len(p))
    if len(lower):
        pool = csgraph.connected_components(sparse.coo_array((upper, (lower, upper)), (len(p), len(p))), False)[1]
    pool[structure.additive] = -1
    pool[pool >= 0] = np.unique(pool[pool >= 0], return_inverse=True)[1]
    return pool


class Chart:
    """The likelihood as a function of angles, coefficients and the roots of group sizes.

    Tied cells share an angle, which takes the corners out of "the highest cell below". Groups outside ``live`` stay
    empty. `explirt.dcm.estimation` checks afterwards that both were right.
    """

    def __init__(self, structure: Structure, patterns: Patterns, point: Point, live: np.ndarray) -> None:
        self.structure, self.patterns, self.live = structure, patterns, live
        self.cell = np.ascontiguousarray(structure.cell[:, live])
        pool = tied_cells(structure, point.p, 0.0)
        self.pool, (lower, upper) = pool[pool >= 0], pool[structure.edges.T]
        self.lower, self.upper = lower[lower != upper], upper[lower != upper]
        miss = np.zeros(pool.max() + 1)
        miss[self.pool] = 1 - point.p[pool >= 0]
        angles = np.arccos(np.sqrt(np.minimum(miss / self._below(miss), 1)))
        beta = np.where(structure.positive, np.sqrt(np.abs(point.beta)), point.beta)
        self.start = np.concatenate([angles, beta, np.sqrt(point.v[live])])
        self.angles, self.coefficients = slice(0, len(angles)), slice(len(angles), len(angles) + len(beta))
        self.best = -np.inf

    def _below(self, miss: np.ndarray) -> np.ndarray:
        """Return, for each pool, 1 - p of the highest pool below it."""
        least = np.ones(len(miss))
        np.minimum.at(least, self.upper, miss[self.lower])
        return least

    def _misses(self, angles: np.ndarray) -> np.ndarray:
        miss = shares = np.cos(angles) ** 2
        for _ in range(len(self.lower)):
            miss, previous = shares * self._below(miss), miss
            if (miss == previous).all():
                break
        return miss

    def _paths(self, miss: np.ndarray) -> np.ndarray:
        """Mark, for each cell, the angles whose cosines make up its 1 - p."""
        parent, resting = np.full(len(miss), -1), miss[self.lower] == self._below(miss)[self.upper]
        parent[self.upper[resting]] = self.lower[resting]
        paths, cells, at = np.zeros((len(self.pool), len(miss))), np.arange(len(self.pool)), self.pool
        while len(cells):
            paths[cells, at] = 1
            cells, at = cells[parent[at] >= 0], parent[at][parent[at] >= 0]
        return paths

    def point(self, x: np.ndarray) -> Point:
        """Return the point that has these coordinates."""
        structure = self.structure
        p, v, beta = np.empty(structure.n_cells), np.zeros(structure.n_groups), x[self.coefficients]
        p[~structure.additive] = 1 - self._misses(x[self.angles])[self.pool]
        v[self.live] = x[self.coefficients.stop :] ** 2
        return make_point(structure, p, np.where(structure.positive, beta**2, beta), v)

    def evaluate(self, x: np.ndarray, with_information: bool) -> Evaluation:
        """Return the objective and its derivatives."""
        p, _, v = self.point(x)
        v, roots, n = v[self.live], x[self.coefficients.stop :], len(self.patterns.of_person)
        counts = self.patterns.expect(self.cell, p, v)
        value, by_cell, by_group = (
            counts.llf - n * (v.sum() - 1),
            counts.right / p - counts.wrong / (1 - p),
            counts.persons / v - n,
        )
        jacobian, bend = self._cell_derivatives(x, p, by_cell)
        gradient = np.concatenate([by_cell @ jacobian, 2 * roots * by_group])
        if not with_information or not value > self.best - 1e-6:  # The optimiser will turn this point down.
            return Evaluation(value, gradient)
        self.best = max(self.best, value)
        full, k = observed_information(self.patterns, self.cell, p, v)[0], len(p)
        mixed = (jacobian.T @ full[:k, k:]) * (2 * roots)
        items = jacobian.T @ full[:k, :k] @ jacobian - bend
        groups = 4 * np.outer(roots, roots) * full[k:, k:] - np.diag(2 * by_group)
        return Evaluation(value, gradient, np.block([[items, mixed], [mixed.T, groups]]) + _DAMPING * np.eye(len(x)))

    def _cell_derivatives(self, x: np.ndarray, p: np.ndarray, by_cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells' Jacobian, and the sum of their Hessians weighted by the gradient ``by_cell``."""
        additive, positive, size = self.structure.additive, self.structure.positive, self.coefficients.stop
        jacobian, bend = np.zeros((len(p), size)), np.zeros((size, size))
        miss, tangents = self._misses(x[self.angles]), np.tan(x[self.angles])
        paths, pull = self._paths(miss), by_cell[~additive] * miss[self.pool]
        slopes = 2 * paths * tangents
        jacobian[~additive, self.angles] = miss[self.pool, None] * slopes
        bend[self.angles, self.angles] = np.diag(2 * (1 + tangents**2) * (pull @ paths)) - (slopes.T * pull) @ slopes
        p, design = p[additive], self.structure.design
        slopes, pull = design * np.where(positive, 2 * x[self.coefficients], 1), by_cell[additive] * p * (1 - p)
        jacobian[additive, self.coefficients] = (p * (1 - p))[:, None] * slopes
        curved = (slopes.T * (pull * (1 - 2 * p))) @ slopes
        bend[self.coefficients, self.coefficients] = curved + np.diag(2 * positive * (pull @ design))
        return jacobian, bend
