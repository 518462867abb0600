"""A fitted model, widened so that groups can differ in their abilities and in how each item works.

The coordinates z are the fit's own x, then a row of *extras* for each group. The extras are a change in each element
of Theta (the factors' means and covariance root), a shift of each item's predictor, and a change in the length of each
item's slopes. Row 0 acts on every group, and the other rows are differences from the first group.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from explirt.design.assemble import make_problem
from explirt.design.chart import Chart
from explirt.design.fitted import FittedDesign
from explirt.design.matrices import scatter
from explirt.design.table import cross
from explirt.engine.problem import Problem
from explirt.errors import LimitError

MAX_COORDINATES = 8000
SHIFT, SLOPE = 0, 1


class Group(NamedTuple):
    """One group's persons, by their place in the design, and their problem, whose last coefficients are the extras.

    ``averages`` takes those coefficients and a final 1 to the items' mean lambdas, as factors by items, flattened.
    """

    units: np.ndarray
    problem: Problem
    averages: sparse.csr_array


class Widened:
    """The problems of all groups.

    Attributes
    ----------
    impact : ndarray of int
        The coordinates that give each group but the first its own distribution.
    of_item : ndarray of int, shape (items, 2, groups)
        The coordinates of each item's shifts and slopes.
    answers : ndarray, shape (items, groups)
        How many responses there are.
    """

    def __init__(self, fitted: FittedDesign, chart: Chart, group: np.ndarray) -> None:
        """``group`` is by person, with -1 for those to leave out."""
        design, (item, labels), n_groups = fitted.design, fitted.design.items, int(group.max()) + 1
        base = make_problem(design, fitted.parameters, chart.constants(), fitted.crossed_part)
        self.chart, self.n_x, self.n_coefs, n_items = chart, len(chart), base.n_coefs, len(labels)
        self.weights, (slots, old_slots) = base.weight, _with_means(base)
        self.n_slots, self.n_extras = len(slots), len(slots) + 2 * n_items
        self.size = self.n_x + n_groups * self.n_extras
        if self.size > MAX_COORDINATES:
            raise LimitError(
                f"{n_items} items in {n_groups} groups need {self.size:,} parameters, and the limit is "
                f"{MAX_COORDINATES:,}. Merge groups, or fit and screen fewer groups or items at a time."
            )
        at = np.arange(self.n_x, self.size).reshape(n_groups, -1)
        self.impact, self.of_item = at[1:, : len(slots)].ravel(), at[:, len(slots) :].reshape(n_groups, 2, -1).T

        cells = cross([(base.cell, base.n_cells), (item, n_items)], len(item))
        old, of_cell, n_lambdas = base.cell[cells.first], item[cells.first], base.n_factors + 1
        rows = np.arange(n_lambdas * len(old)).reshape(n_lambdas, -1)
        slopes, share = fitted.slopes[old], 1 / np.bincount(of_cell)[of_cell]
        lengths = np.sqrt(np.bincount(of_cell, share * np.sum(slopes**2, axis=1)))
        slopes = slopes / np.maximum(lengths, 1e-100)[of_cell, None]
        changes = [(rows[0], len(slots) + of_cell, 1.0), (rows[1:], len(slots) + n_items + of_cell, slopes.T)]
        terms = base.terms[(np.arange(n_lambdas)[:, None] * base.n_cells + old).ravel()]
        terms = _insert(terms, scatter((rows.size, self.n_extras), changes))

        profile = np.arange(base.profile.max() + 1)[:, None]
        shape, taken = (profile.size * len(slots), base.slot_terms.shape[0]), np.arange(len(old_slots))
        moved = scatter(shape, [(profile * len(slots) + old_slots, profile * len(old_slots) + taken, 1.0)])
        each = np.arange(len(slots))
        changes = [(profile * len(slots) + each, each, 1.0)]
        slot_terms = _insert(moved @ base.slot_terms, scatter((shape[0], self.n_extras), changes))

        whole = replace(base, cell=cells.codes, terms=terms, slots=slots, slot_terms=slot_terms)
        self.groups, self.answers, self.sets = [], np.zeros((n_items, n_groups)), design.sets[old]
        for g, own in enumerate(_members(group[base.unit], n_groups)):
            units = np.flatnonzero(group == g)
            problem = _take(whole, own, (np.cumsum(group == g, dtype=np.int32) - 1)[base.unit[own]], units)
            counts = np.bincount(problem.cell, minlength=len(old))
            self.answers[:, g] = np.bincount(of_cell, counts)
            weights = counts / np.maximum(self.answers[of_cell, g], 1)
            mean = scatter(
                (n_lambdas * n_items, rows.size), [(np.arange(n_lambdas)[:, None] * n_items + of_cell, rows, weights)]
            )
            self.groups.append(Group(units, problem, mean @ terms))

    def coefficients(self, z: np.ndarray) -> np.ndarray:
        """Give each group's coefficients: the fit's, then all the extras."""
        beta, extras = self.chart.coefficients(z[: self.n_x])[self.chart.n_effects :], self.extras(z).copy()
        extras[1:] += extras[0]
        return np.hstack([np.tile(beta, (len(extras), 1)), extras])

    def extras(self, z: np.ndarray) -> np.ndarray:
        """View the extras as groups by extras."""
        return z[self.n_x :].reshape(len(self.groups), -1)

    def distribution(self, g: int, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean of each person's theta in one group, and the average covariance around it."""
        problem = self.groups[g].problem
        values = (problem.slot_terms @ np.append(coefficients, 1.0)).reshape(-1, self.n_slots)
        affine = np.zeros((len(values), problem.n_factors + 1, problem.slots[:, 1].max() + 1))
        affine[:, problem.slots[:, 0], problem.slots[:, 1]] = values
        share, roots = np.bincount(problem.profile, problem.weight, len(values)), affine[:, 1:, 1:]
        return affine[problem.profile, 1:, 0], np.tensordot(share / share.sum(), roots @ roots.mT, 1)

    def reshuffled(self, g: int, rng: np.random.Generator) -> Problem:
        """Give a group's problem with enough persons, given others' responses, to span every direction of the score."""
        problem = self.groups[g].problem
        n, n_rows = len(problem.profile), len(problem.unit)
        copies = -(-2 * problem.n_coefs // n)
        unit = (problem.unit + n * np.arange(copies)[:, None]).ravel()
        problem = _take(problem, np.tile(np.arange(n_rows), copies), unit, np.tile(np.arange(n), copies))
        if copies == 1:
            return problem
        # Any response of the right set will do, and those of all groups give even a uniform group some variety.
        pool = np.zeros((self.sets.max() + 1, len(problem.outcomes.y)), bool)
        for other in self.groups:
            pool[self.sets[other.problem.cell], other.problem.outcome] = True
        sizes, sets = pool.sum(axis=1), self.sets[problem.cell]
        drawn = np.nonzero(pool)[1][(np.cumsum(sizes) - sizes)[sets] + rng.integers(sizes[sets])]
        return replace(problem, outcome=drawn)


def _with_means(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Add a slot for each factor's mean where there is none, and say where the old slots now lie."""
    means = np.c_[np.arange(1, problem.n_factors + 1), np.zeros(problem.n_factors, np.intp)]
    slots, place = np.unique(np.vstack([problem.slots, means]), axis=0, return_inverse=True)
    return slots, place.ravel()[: len(problem.slots)]


def _insert(matrix: sparse.csr_array, columns: sparse.csr_array) -> sparse.csr_array:
    """Put columns before the last, which is the constant's."""
    return sparse.hstack([matrix[:, :-1], columns, matrix[:, -1:]], "csr")


def _members(codes: np.ndarray, count: int) -> list[np.ndarray]:
    order = np.argsort(codes.astype(np.int16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes + 1, minlength=count + 1))[:-1])[1:]


def _take(problem: Problem, rows: np.ndarray, unit: np.ndarray, units: np.ndarray) -> Problem:
    by_unit = {"profile": problem.profile[units], "weight": problem.weight[units]}
    return replace(problem, unit=unit, cell=problem.cell[rows], outcome=problem.outcome[rows], **by_unit)  # type: ignore[arg-type]
