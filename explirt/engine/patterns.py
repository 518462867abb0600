"""Arranging a problem for the kernels: rows sorted down the tree, and equal persons merged into patterns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from explirt.engine.kernels.records import Rows
from explirt.engine.merging import merge_units
from explirt.engine.problem import Outcomes, Problem
from explirt.engine.tree import depth_of, eliminate
from explirt.numerics.jit import kernel


@dataclass(frozen=True)
class Patterns:
    """A problem as the kernels read it.

    Attributes
    ----------
    terms, constants : sparse array, ndarray
        Every term's value is ``terms @ beta + constants``.
    of_unit : ndarray of int
        Each unit's pattern.
    weight, form : ndarray, by pattern
        Its units' total weight; and a hash that is equal where only the responses differ.
    uses : ndarray of bool, shape (1 + D, 1 + K)
        Whether a cell that hangs at a dimension uses a factor.
    most_rows, mean_rows : ndarray, shape (1 + D,)
        The rows of one pattern that hang at each dimension.
    most_touches : int
        A bound on the coefficients and slots that one row depends on.
    """

    rows: Rows
    outcomes: Outcomes
    terms: sparse.csr_array
    constants: np.ndarray
    of_unit: np.ndarray
    weight: np.ndarray
    form: np.ndarray
    uses: np.ndarray
    most_rows: np.ndarray
    mean_rows: np.ndarray
    most_touches: int

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def n_coefs(self) -> int:
        """The length of beta."""
        return int(self.terms.shape[1])

    def term_values(self, beta: np.ndarray) -> np.ndarray:
        """Give every term's value."""
        values = np.asarray(self.terms @ beta)
        values += self.constants  # In place, since there may be several for each row.
        return values

    @property
    def depth(self) -> int:
        """The dimensions on the tree's longest path."""
        return depth_of(self.rows.parent)

    def reweighted(self, unit_weight: np.ndarray) -> Self:
        """Give the same patterns under other weights."""
        return replace(self, weight=np.bincount(self.of_unit, unit_weight, len(self)))

    def thinned(self, step: int) -> Self:
        """Keep a systematic sample, with probability in proportion to weight, that stands for all patterns."""
        share = step * self.weight.mean()
        hits = np.diff(np.floor(np.cumsum(self.weight) / share + 0.5), prepend=0.0)
        return replace(self.subset(np.flatnonzero(hits)), weight=hits[hits > 0] * share)

    def subset(self, kept: np.ndarray) -> Self:
        """Keep some patterns. `of_unit` then has no meaning."""
        rows = self.rows
        lengths = np.diff(rows.start)[kept]
        start = np.r_[0, np.cumsum(lengths)]
        at = np.arange(start[-1]) + np.repeat(rows.start[kept] - start[:-1], lengths)
        by_pattern = {"start": start, "profile": rows.profile[kept], "mirror": rows.mirror[kept]}
        rows = rows._replace(cell=rows.cell[at], outcome=rows.outcome[at], **by_pattern)
        return replace(self, rows=rows, weight=self.weight[kept], form=self.form[kept])


@kernel
def _copy_rows(
    indptr: Any, indices: Any, data: Any, rows: Any, position: Any, start: Any, index: Any, value: Any, constants: Any
) -> None:
    """Append rows of a sparse matrix, with its columns at ``position``, and the last one apart as ``constants``."""
    to = start[0]
    for t, row in enumerate(rows):
        for e in range(indptr[row], indptr[row + 1]):
            if indices[e] == len(position):
                constants[t] += data[e]
            else:
                index[to], value[to], to = position[indices[e]], data[e], to + 1
        start[t + 1] = to


def _gather_terms(problem: Problem, rows: np.ndarray, position: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Stack some rows of the problem's terms on its slots' terms, and split off the constants."""
    slots, most = problem.slot_terms, problem.terms.nnz + problem.slot_terms.nnz
    start, constants = np.zeros(len(rows) + slots.shape[0] + 1, np.int32), np.zeros(len(rows) + slots.shape[0])
    index, value = np.empty(most, np.int32), np.empty(most)
    for matrix, taken, first in (problem.terms, rows, 0), (slots, np.arange(slots.shape[0]), len(rows)):
        indptr, indices = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
        _copy_rows(indptr, indices, matrix.data, taken, position, start[first:], index, value, constants[first:])
    return sparse.csr_array((value[: start[-1]], index[: start[-1]], start), (len(constants), len(position))), constants


def _plant_tree(problem: Problem, present: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tree's parents, the slots' dimensions under its numbering, and each factor's deepest dimension."""
    factor, dim = problem.slots.T
    n_dims = int(dim.max(initial=0))
    support = np.zeros((problem.n_factors + 1, n_dims + 1))
    support[factor, dim] = 1.0
    number, parent = np.arange(n_dims + 1), np.array([-1, 0][: n_dims + 1])
    if n_dims > 1:
        spans = sparse.csr_array(support[:, 1:])
        number, parent = eliminate(sparse.vstack([sparse.csr_array(present, dtype=float) @ spans, spans], "csr"))
    return parent, number[dim], np.r_[(support * number).max(axis=1), 1 : n_dims + 1].astype(np.intp)


def arrange(problem: Problem, moved: Sequence[int] | np.ndarray = ()) -> Patterns:
    """Find the integration tree and the distinct patterns. The result does not depend on the order of the rows.

    ``moved`` gives the first coefficients new positions.
    """
    n_cells, n_factors = problem.n_cells, problem.n_factors
    present = (np.diff(problem.terms.indptr) > 0).reshape(n_factors + 1, n_cells).T
    present[:, 0] = True
    parent, slot_dim, factor_dim = _plant_tree(problem, present)
    cell_dim = np.max(present.T * factor_dim[: n_factors + 1, None].astype(np.int16), axis=0)
    merged = merge_units(problem, cell_dim, len(parent) - 1)
    cells = merged.cells

    present, cell_dim, n_slots = np.ascontiguousarray(present).take(cells, axis=0), cell_dim[cells], len(problem.slots)
    term_factor = np.broadcast_to(np.arange(n_factors + 1, dtype=np.int32), present.shape)[present]
    cell_start = np.r_[np.flatnonzero(term_factor == 0), len(term_factor)].astype(np.int32)
    position = np.r_[moved, len(moved) : problem.n_coefs].astype(np.int32)
    source = np.repeat(cells, np.diff(cell_start)) + term_factor * np.intp(n_cells)
    terms, constants = _gather_terms(problem, source, position)
    slot_entries = np.diff(terms.indptr[len(term_factor) :]).reshape(-1, n_slots or 1)[:, :n_slots]
    uses = np.transpose([np.bincount(cell_dim[has], minlength=len(parent)) > 0 for has in present.T]).copy()
    rows = Rows(
        start=merged.start,
        profile=problem.profile[merged.units].astype(np.intp),
        mirror=merged.hashes,
        cell=merged.cell,
        outcome=merged.outcome,
        cell_dim=cell_dim.astype(np.int32),
        cell_start=cell_start,
        term_factor=term_factor,
        term_start=terms.indptr,
        entry_index=terms.indices,
        entry_value=terms.data,
        own_index=np.ascontiguousarray(problem.outcomes.own_index, np.intp),
        slot_start=np.searchsorted(problem.slots[:, 0], np.arange(n_factors + 2)),
        slot_dim=slot_dim,
        slot_free=slot_entries.any(axis=0).astype(np.intp),
        parent=parent,
        factor_dim=factor_dim,
        first_slot_term=len(term_factor),
        n_slots=n_slots,
        n_factors=n_factors,
        n_dims=len(parent) - 1,
    )
    touches = int(np.diff(terms.indptr[cell_start]).max(initial=0)) + problem.outcomes.own_index.shape[1]
    return Patterns(
        rows=rows,
        outcomes=problem.outcomes,
        terms=terms,
        constants=constants,
        of_unit=merged.of_unit,
        weight=np.bincount(merged.of_unit, problem.weight, len(merged.units)),
        form=merged.form,
        uses=uses,
        most_rows=merged.most_rows,
        mean_rows=merged.mean_rows,
        most_touches=touches,
    )
