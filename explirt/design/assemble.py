"""A design and its parameters in the engine's canonical form."""

from typing import Any

import numpy as np
from scipy import sparse

from explirt.design.design import Design
from explirt.design.matrices import entries
from explirt.design.parameters import Parameters, TermParameters
from explirt.design.terms import RandomTerm
from explirt.engine.problem import CrossedTerm, Problem


def count_effects(design: Design) -> int:
    """Count the random effects outside the quadrature."""
    recipe = design.recipe
    crossed = [term for term in recipe.terms if not recipe.is_integrated(term)]
    return sum(len(design.table.classes(recipe.grouping_of(term)).first) * len(term.factors) for term in crossed)


class _Assembly:
    """Collects the pieces of `Problem`, each as rows, coefficients and what multiplies them.

    Coefficients are numbered as in `Parameters`; then comes the constant, ``one``, and then the crossed effects.
    """

    def __init__(self, design: Design, constants: np.ndarray, n_effects: int) -> None:
        self.design, self.n_cells, self.n_effects, self.one = design, len(design.offset), n_effects, len(constants)
        is_free = np.isnan(constants)
        self._value = np.r_[np.where(is_free, 1.0, constants), 1.0, np.ones(n_effects)]
        self._column = np.r_[np.where(is_free, np.arange(self.one), self.one), self.one, -n_effects:0] + n_effects
        self._column = self._column.astype(np.int32)
        self.terms: list[tuple[Any, Any, Any]] = []
        self.slots: list[tuple[int, int]] = []
        self.slot_terms: list[tuple[Any, int, Any, Any]] = []
        self.crossed: list[CrossedTerm] = []
        self.n_factors = 0

    def matrix(self, n_rows: int, pieces: list[tuple[Any, Any, Any]]) -> sparse.csr_array:
        """Put the crossed effects first, and fold the coefficients that cannot change into the constant."""
        rows, columns, values = entries(pieces)
        pieces.clear()  # With a cell for each row, they are the largest arrays of a fit.
        values *= self._value[columns]
        columns = self._column[columns]
        matrix = sparse.csr_array((values, (rows, columns)), (n_rows, len(self._column)))
        matrix.eliminate_zeros()
        return matrix

    def add_fixed(self, offset: np.ndarray) -> None:
        fixed = self.design.fixed.tocoo(copy=False)
        self.terms += [(fixed.row, fixed.col, fixed.data), (np.flatnonzero(offset), self.one, offset[offset != 0])]

    def add_integrated(self, term: RandomTerm, at: TermParameters, columns: sparse.coo_array) -> None:
        """Add a term's lambdas, and for each of its factors a slot for the mean and for each element of the root."""
        first, profiles = 1 + self.n_factors, self.design.profiles.first
        coefs = at.loading_coefs[columns.col] if term.has_loadings else self.one
        self.terms.append(((first + term.factor_of[columns.col]) * self.n_cells + columns.row, coefs, columns.data))
        group, each = self.design.by_codes(term, profiles), np.arange(len(profiles))
        covariates = self.design.covariates.at(profiles).tocoo()
        for f in range(len(term.factors)):
            means, slot = at.mean_coefs[:, f], len(self.slots)
            if (means[0, :-1] >= 0).any():
                coefs = means[group[covariates.row], covariates.col]
                self.slot_terms.append((covariates.row, slot, coefs, covariates.data))
            if means[0, -1] >= 0:
                self.slot_terms.append((each, slot, means[group, -1], 1.0))
            if (means >= 0).any():
                self.slots.append((first + f, 0))
            for d in np.flatnonzero(at.structure.support[f]):
                self.slot_terms.append((each, len(self.slots), at.root_coefs[group, f, d], 1.0))
                self.slots.append((first + f, first + int(d)))
        self.n_factors += len(term.factors)

    def add_crossed(self, term: RandomTerm, at: TermParameters, columns: sparse.coo_array) -> None:
        """Add a term whose effects are coefficients."""
        design, grouping = self.design, self.design.recipe.grouping_of(term)
        levels, first = design.table.classes(grouping), sum(other.effects.size for other in self.crossed)
        effects = first + np.arange(len(levels.first) * len(term.factors)).reshape(len(levels.first), -1)
        touched = effects[levels.codes.take(design.cells.first).take(columns.row), term.factor_of.take(columns.col)]
        self.terms.append((columns.row, self.one + 1 + touched, columns.data))
        root = np.where(at.root_coefs >= 0, at.root_coefs + self.n_effects, -1)[design.by_codes(term, levels.first)]
        self.crossed.append(CrossedTerm(effects, root, list(design.recipe.groupings).index(":".join(grouping))))


def make_problem(
    design: Design, parameters: Parameters, constants: np.ndarray, crossed: np.ndarray | None = None
) -> Problem:
    """Assemble the engine's input. Rows without a response are left out, and their persons kept.

    Parameters
    ----------
    constants : ndarray
        The coefficients that cannot change, with NaN for the others; the engine then does no work for them.
    crossed : ndarray, by cell, optional
        The sum of the crossed effects, if they are taken as known. Otherwise they become the first coefficients.
    """
    recipe, observed = design.recipe, design.observed
    assert observed is not None
    parts = _Assembly(design, constants, count_effects(design) if crossed is None else 0)
    for term, at, columns in zip(recipe.terms, parameters.terms, design.columns, strict=True):
        if recipe.is_integrated(term):
            parts.add_integrated(term, at, columns.tocoo(copy=False))
        elif crossed is None:
            parts.add_crossed(term, at, columns.tocoo(copy=False))
    parts.add_fixed(design.offset if crossed is None else design.offset + crossed)  # Last, so that rows come sorted.
    answered, n_slots = observed.codes >= 0 if observed.codes.min() < 0 else slice(None), len(parts.slots)
    slot_terms = [(profile * n_slots + slot, coefs, values) for profile, slot, coefs, values in parts.slot_terms]
    return Problem(
        outcomes=recipe.response.outcomes(
            observed.y, observed.trials, observed.sets, parameters.own_start + parts.n_effects
        ),
        unit=design.units.codes[answered],
        cell=design.cells.codes[answered],
        outcome=observed.codes[answered],
        profile=design.profiles.codes[design.units.first],
        weight=np.ones(len(design.units.first)) if design.weights is None else design.weights,
        terms=parts.matrix((1 + parts.n_factors) * parts.n_cells, parts.terms),
        slots=np.array(parts.slots, np.intp).reshape(-1, 2),
        slot_terms=parts.matrix(len(design.profiles.first) * n_slots, slot_terms),
        n_factors=parts.n_factors,
        crossed=tuple(parts.crossed),
    )
