"""A design and its parameters in the engine's canonical form."""

from typing import Any

import numpy as np
from scipy import sparse

from explirt.design.design import Design
from explirt.design.parameters import Parameters
from explirt.engine.problem import CrossedTerm, Problem


def count_effects(design: Design) -> int:
    """Count the random effects outside the quadrature."""
    recipe = design.recipe
    crossed = [term for term in recipe.terms if not recipe.is_integrated(term)]
    return sum(len(design.table.classes(recipe.grouping_of(term)).first) * len(term.factors) for term in crossed)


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
    recipe, observed, n_cells = design.recipe, design.observed, len(design.offset)
    assert observed is not None
    n_effects = count_effects(design) if crossed is None else 0
    one = parameters.n_coefs  # The position of the constant, before the effects are put in front.
    value = np.r_[np.where(np.isnan(constants), 1.0, constants), 1.0, np.ones(n_effects)]
    column = np.r_[np.where(np.isnan(constants), np.arange(one), one) + n_effects, one + n_effects, :n_effects]

    def linear(n_rows: int, pieces: list[tuple[Any, Any, Any]]) -> sparse.csr_array:
        flat = [[part.ravel() for part in np.broadcast_arrays(*piece)] for piece in [*pieces, (0, 0, np.zeros(0))]]
        rows, coefs, values = map(np.concatenate, zip(*flat, strict=True))
        matrix = sparse.csr_array((values * value[coefs], (rows, column[coefs])), (n_rows, len(column)))
        matrix.eliminate_zeros()
        return matrix

    fixed, offset = design.fixed.tocoo(), design.offset + (0.0 if crossed is None else crossed)
    terms = [(fixed.row, fixed.col, fixed.data), (np.flatnonzero(offset), one, offset[offset != 0])]
    covariates = design.covariates.at(design.profiles.first).tocoo()
    slots: list[tuple[int, int]] = []
    slot_terms, outside, n_factors, first_effect = [], [], 0, 0
    for term, at, columns in zip(recipe.terms, parameters.terms, design.columns, strict=True):
        entries, k = columns.tocoo(), len(term.factors)
        factor = term.factor_of[entries.col]
        if recipe.is_integrated(term):
            coefs = at.loading_coefs[entries.col] if term.has_loadings else one
            terms.append(((1 + n_factors + factor) * n_cells + entries.row, coefs, entries.data))
            group, profiles = design.by_codes(term, design.profiles.first), np.arange(len(design.profiles.first))
            for f in range(k):
                if ((means := at.mean_coefs[:, f]) >= 0).any():
                    if means[0, :-1].max(initial=-1) >= 0:
                        slot_terms.append(
                            (covariates.row, len(slots), means[group[covariates.row], covariates.col], covariates.data)
                        )
                    if means[0, -1] >= 0:
                        slot_terms.append((profiles, len(slots), means[group, -1], 1.0))
                    slots.append((1 + n_factors + f, 0))
                for d in np.flatnonzero(at.structure.support[f]):
                    slot_terms.append((profiles, len(slots), at.root_coefs[group, f, d], 1.0))
                    slots.append((1 + n_factors + f, 1 + n_factors + int(d)))
            n_factors += k
        elif crossed is None:
            grouping = recipe.grouping_of(term)
            levels = design.table.classes(grouping)
            effects = first_effect + np.arange(len(levels.first) * k).reshape(-1, k)
            terms.append(
                (entries.row, one + 1 + effects[levels.codes[design.cells.first[entries.row]], factor], entries.data)
            )
            root = np.where(at.root_coefs >= 0, at.root_coefs + n_effects, -1)[design.by_codes(term, levels.first)]
            outside.append(CrossedTerm(effects, root, list(recipe.groupings).index(":".join(grouping))))
            first_effect += effects.size
    answered = observed.codes >= 0 if observed.codes.min() < 0 else slice(None)
    n_profiles = len(design.profiles.first)
    return Problem(
        outcomes=recipe.response.outcomes(observed.y, observed.trials, observed.sets, parameters.own_start),
        unit=design.units.codes[answered],
        cell=design.cells.codes[answered],
        outcome=observed.codes[answered],
        profile=design.profiles.codes[design.units.first],
        weight=np.ones(len(design.units.first)) if design.weights is None else design.weights,
        terms=linear((1 + n_factors) * n_cells, terms),
        slots=np.array(slots, np.intp).reshape(-1, 2),
        slot_terms=linear(n_profiles * len(slots), [(rows * len(slots) + s, *rest) for rows, s, *rest in slot_terms]),
        n_factors=n_factors,
        crossed=tuple(outside),
    )
