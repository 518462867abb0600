"""Which of the persons' factors have a free mean: through the latent regression, or because anchors fix the origin."""

import numpy as np
from scipy import sparse

from explirt.design.design import Design, Recipe
from explirt.design.encoding import terms_of
from explirt.design.naming import latent_name, matches
from explirt.design.rank import independent_columns
from explirt.design.terms import RandomTerm
from explirt.errors import DataWarning, ModelError, listing, warn
from explirt.families.contract import label

ByTerm = tuple[tuple[int, ...], ...]


def _has_loadings(recipe: Recipe) -> bool:
    return any(term.has_loadings for term in recipe.terms)


def _is_second_order(term: RandomTerm) -> bool:
    return term.bar.structure == "second_order"


def _distinct_means(design: Design, cells: np.ndarray) -> ByTerm:
    """Choose the persons' factors whose means these cells can tell apart; under second_order, the top one."""
    recipe, rng, loaded = design.recipe, np.random.default_rng(0), _has_loadings(design.recipe)
    candidates, slopes = [], []
    for t, (term, columns) in enumerate(zip(recipe.terms, design.columns, strict=True)):
        if recipe.is_integrated(term) and term.has_loadings == loaded:
            top, width = _is_second_order(term), len(term.factor_of)
            factor_of = np.zeros_like(term.factor_of) if top else term.factor_of
            generic = rng.uniform(1, 2, width) if loaded else np.ones(width)
            slopes.append(columns[cells] @ sparse.csr_array((generic, (np.arange(width), factor_of))))
            candidates += [(t, len(term.factors) - 1)] if top else [(t, k) for k in range(len(term.factors))]
    chosen = []
    if slopes and len(cells):
        chosen = [candidates[at] for at in independent_columns(sparse.hstack(slopes, "csr"), np.ones(len(cells))).kept]
    return tuple(tuple(k for of_term, k in chosen if of_term == t) for t in range(len(recipe.terms)))


def shifted_factors(design: Design) -> ByTerm:
    """List each term's factors that the latent regression shifts."""
    recipe = design.recipe
    if recipe.regression is None:
        return ((),) * len(recipe.terms)
    twice = set(recipe.regression.term_columns) & set(recipe.fixed.term_columns)
    if twice and not _has_loadings(recipe):
        raise ModelError(
            f"{min(twice)!r} is in both the fixed part and latent_regression=, with one meaning. Keep one."
        )
    shifted = _distinct_means(design, np.arange(len(design.offset)))
    left_out = [
        name
        for term, chosen in zip(recipe.terms, shifted, strict=True)
        if recipe.is_integrated(term) and term.has_loadings == _has_loadings(recipe) and not _is_second_order(term)
        for k, name in enumerate(term.factors)
        if k not in chosen
    ]
    if left_out:
        warn(
            f"latent_regression= does not shift {listing(left_out)}, whose mean cannot be told from the other "
            "effects' means. It serves as their reference. For one shift on all items, use the fixed part.",
            DataWarning,
        )
    return shifted


def _anchored_cells(design: Design) -> np.ndarray:
    """Mark the cells of the items whose intercept or thresholds are fixed."""
    recipe, fixed = design.recipe, design.recipe.spec.fixed
    if recipe.spec.family.support == "categories":
        return np.array([matches(fixed, names).any() for names in recipe.response.own_names])[design.sets]
    held, is_fixed = np.zeros(len(design.offset), bool), matches(fixed, recipe.fixed.names)
    columns = recipe.fixed.term_columns
    if "1" in columns and not is_fixed[0]:  # A free intercept is already the mean.
        return held
    loadings = [loading.formula for term in recipe.terms for loading in term.bar.loadings]
    item = recipe.roles.item or recipe.spec.variables(loadings, design.table.columns)
    for term, at in columns.items():
        factors = terms_of(recipe.fixed.text)[term]
        if factors and all((factor.bare or factor.labelled) in item for factor in factors):
            held |= abs(design.fixed[:, at]) @ is_fixed[at] > 0
    return held


def _spreads_are_given(recipe: Recipe) -> bool:
    names = [label("sd", ":".join(term.bar.grouping), name) for term in recipe.terms for name in term.factors]
    return not _has_loadings(recipe) and bool(matches(recipe.spec.fixed, names).all())


def anchored_factors(design: Design) -> ByTerm:
    """List each term's factors on which anchored items load, and those whose mean ``fixed=`` names."""
    recipe, fixed = design.recipe, design.recipe.spec.fixed
    if not fixed:
        return ((),) * len(recipe.terms)
    held = _anchored_cells(design)
    if held.all() and _spreads_are_given(recipe):  # The whole model is given, so there is nothing to link.
        held[:] = False
    named = [[label("mean", latent_name(name), "Intercept") in fixed for name in term.factors] for term in recipe.terms]
    return tuple(
        tuple(k for k, is_named in enumerate(flags) if k in freed or (is_named and recipe.is_integrated(term)))
        for term, flags, freed in zip(recipe.terms, named, _distinct_means(design, np.flatnonzero(held)), strict=True)
    )


def warn_of_equal_means(recipe: Recipe) -> None:
    """Warn where groups have their own variances and nothing lets their means differ."""
    modelled = recipe.fixed.variables + (recipe.regression.variables if recipe.regression else ())
    for by in {term.bar.by for term in recipe.terms} - {None, *modelled, *recipe.spec.thresholds}:
        warn(
            f"gr(by={by}) frees the groups' variances but leaves their means equal. To free those too, add {by} to "
            "the fixed part or, with load(), to latent_regression=.",
            DataWarning,
        )
