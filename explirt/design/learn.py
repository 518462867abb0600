"""Learning a recipe from the fitted data."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from explirt.data.frames import as_pandas
from explirt.design.checks import require_unambiguous_numbers
from explirt.design.design import Design, Recipe, Roles, Scales, gather, over_units
from explirt.design.encoding import Encoded, Encoder, terms_of
from explirt.design.naming import latent_name, matches
from explirt.design.rank import independent_columns, report_aliased
from explirt.design.response import Observed, Response, learn_response
from explirt.design.roles import read_table, read_weights
from explirt.design.specification import Specification, expression
from explirt.design.table import Classes, Table
from explirt.design.terms import learn_term
from explirt.errors import DataError, DataWarning, ModelError, warn
from explirt.families.contract import label


def learn(spec: Specification, data: Any) -> Design:
    """Check and code the data of a fit."""
    table, roles = read_table(spec, as_pandas(data).copy(deep=False))
    require_unambiguous_numbers(spec, table, roles)
    response = learn_response(spec, table)
    observed = response.read(spec, table)
    fixed, encoded = Encoder.learn(spec.parsed.fixed, table, spec.context)
    offsets = [Encoder.learn(expression(code), table, spec.context) for code in spec.parsed.offsets]
    for code, (encoder, _) in zip(spec.parsed.offsets, offsets, strict=True):
        if len(encoder.names) != 1 or encoder.names[0][-1] == "]":
            raise DataError(f"offset({code}) must give one column of numbers. Convert it with pd.to_numeric.")
    terms = [learn_term(bar, table, spec.context) for bar in spec.parsed.bars]
    regression, covariates, regression_units = _learn_regression(spec, table, roles)
    parts = [encoded for _, encoded in terms]
    cells, matrix, offset, sets, *rest = gather(
        spec, roles, response, table, encoded, [o[1] for o in offsets], parts, covariates
    )
    kept, scales = _learn_fixed(fixed, response, observed, cells, matrix, offset, sets, spec.thresholds)
    recipe = Recipe(
        spec=spec,
        roles=roles,
        response=response,
        fixed=fixed.keeping(kept),
        offsets=tuple(encoder for encoder, _ in offsets),
        terms=tuple(term for term, _ in terms),
        regression=regression,
        shifted=(),
        anchored=(),
        scales=replace(scales, regression_units=regression_units),
    )
    matrix = matrix if len(kept) == matrix.shape[1] else matrix[:, kept]
    design = Design(recipe, table, cells, matrix, offset, sets, *rest, observed)  # type: ignore[call-arg,arg-type]
    weights, counts = read_weights(spec, table, design.units.first)
    _warn_of_equal_means(recipe)
    recipe = replace(recipe, shifted=_shifted(design), anchored=_anchored(design))
    return replace(design, recipe=recipe, weights=weights, counts=counts)


def _learn_fixed(
    fixed: Encoder,
    response: Response,
    observed: Observed,
    cells: Classes,
    matrix: sparse.csr_array,
    offset: np.ndarray,
    sets: np.ndarray,
    thresholds: tuple[str, ...],
) -> tuple[np.ndarray, Scales]:
    """Choose the fixed columns that are not redundant, and starting values by least squares."""
    family, n_cells, ordinal = response.family, len(offset), response.family.support == "categories"
    n_sets, counts = len(response.sets) * ordinal, np.bincount(cells.codes).astype(float)
    if ordinal:
        indicators = sparse.csr_array((np.ones(n_cells), sets, np.arange(n_cells + 1)), (n_cells, n_sets))
        matrix = sparse.hstack([indicators, matrix], "csr")
    basis = independent_columns(matrix, counts)
    kept, names, dropped = basis.kept[n_sets:] - n_sets, fixed.names, []
    for term, columns in fixed.term_columns.items():
        absorbed = ordinal and all(set(factor.names) & set(thresholds) for factor in terms_of(fixed.text)[term])
        dropped += [] if absorbed else [names[column] for column in np.setdiff1d(columns, kept)]
    report_aliased(dropped, "the fixed part")
    start, spread, frequency = np.zeros(len(basis.kept)), 1.0, np.bincount(observed.codes, minlength=len(observed.y))
    if not ordinal:
        y = observed.y[observed.codes]
        trials = counts if (observed.trials == 1).all() else np.bincount(cells.codes, observed.trials[observed.codes])
        target = family.start_predictor(np.bincount(cells.codes, y), trials) - offset
        start = basis.solve((matrix.T @ (counts * target))[basis.kept])
        if family.support == "reals":
            spread = float(np.sqrt(np.mean((y - (matrix[:, basis.kept] @ start + offset)[cells.codes]) ** 2)))
            if spread <= 1e-14 * np.abs(y).max():
                raise DataError(f"The fixed part gives {response.name!r} exactly, so no variance is left to estimate.")
    by_category = np.zeros((len(response.sets), max(len(response.categories), 2)))
    if ordinal:
        np.add.at(by_category, (observed.sets, observed.y.astype(int)), frequency)
    else:
        np.add.at(by_category, observed.sets, frequency[:, None] * np.c_[observed.trials - observed.y, observed.y])
    own = [
        family.own_start(row[: size or 2], spread)
        for row, size in zip(by_category, response.present.sum(axis=1), strict=True)
    ]
    return kept, Scales(spread, start[n_sets:], own, basis.units, sparse.csr_array((0, 0)))


def _learn_regression(spec: Specification, table: Table, roles: Roles) -> tuple[Encoder | None, Encoded | None, Any]:
    if spec.latent_regression is None:
        return None, None, sparse.csr_array((0, 0))
    text, learnt = spec.latent_regression + " + 1", []

    def encode(persons: Table) -> Encoded:
        encoder, encoded = Encoder.learn(text, persons, spec.context)
        learnt.append((encoder, independent_columns(encoded.matrix, np.bincount(encoded.classes.codes).astype(float))))
        return encoded

    matrix, classes = over_units(table, roles.unit, spec.variables([text], table.columns), encode)
    ((encoder, basis),) = learnt
    report_aliased([encoder.names[column] for column in np.setdiff1d(encoder.kept, basis.kept)], "latent_regression=")
    if len(kept := basis.kept[1:]) == 0:
        raise ModelError(f"latent_regression={spec.latent_regression!r} has no covariate that varies. Remove it.")
    return encoder.keeping(kept), Encoded(matrix[:, kept], classes), basis.units[1:, 1:]


def _warn_of_equal_means(recipe: Recipe) -> None:
    modelled = recipe.fixed.variables + (recipe.regression.variables if recipe.regression else ())
    for by in {term.bar.by for term in recipe.terms} - {None, *modelled, *recipe.spec.thresholds}:
        warn(
            f"gr(by={by}) frees the groups' variances but leaves their means equal. To free those too, add {by} to "
            "the fixed part or, with load(), to latent_regression=.",
            DataWarning,
        )


def _shiftable(design: Design, cells: np.ndarray) -> tuple[tuple[int, ...], ...]:
    """Choose the persons' factors whose means these cells can tell apart; under second_order, the top one."""
    recipe, rng = design.recipe, np.random.default_rng(0)
    loaded, candidates, slopes = any(term.has_loadings for term in recipe.terms), [], []
    for t, (term, columns) in enumerate(zip(recipe.terms, design.columns, strict=True)):
        if recipe.is_integrated(term) and term.has_loadings == loaded:
            top = term.bar.structure == "second_order"
            factor_of, m = np.zeros_like(term.factor_of) if top else term.factor_of, len(term.factor_of)
            generic = rng.uniform(1, 2, m) if loaded else np.ones(m)
            slopes.append(columns[cells] @ sparse.csr_array((generic, (np.arange(m), factor_of))))
            candidates += [(t, len(term.factors) - 1)] if top else [(t, k) for k in range(len(term.factors))]
    kept = independent_columns(sparse.hstack(slopes, "csr"), np.ones(len(cells))).kept if slopes and len(cells) else []
    return tuple(tuple(candidates[at][1] for at in kept if candidates[at][0] == t) for t in range(len(recipe.terms)))


def _shifted(design: Design) -> tuple[tuple[int, ...], ...]:
    recipe = design.recipe
    if recipe.regression is None:
        return ((),) * len(recipe.terms)
    twice = set(recipe.regression.term_columns) & set(recipe.fixed.term_columns)
    if twice and not any(term.has_loadings for term in recipe.terms):
        raise ModelError(
            f"{min(twice)!r} is in both the fixed part and latent_regression=, with one meaning. Keep one."
        )
    return _shiftable(design, np.arange(len(design.offset)))


def _anchored(design: Design) -> tuple[tuple[int, ...], ...]:
    """Free the means of the factors on which items with anchored intercepts or thresholds load."""
    recipe, fixed = design.recipe, design.recipe.spec.fixed
    held = np.zeros(len(design.offset), bool)
    if fixed and recipe.spec.family.support == "categories":
        held |= np.array([matches(fixed, names).any() for names in recipe.response.own_names])[design.sets]
    elif fixed:
        is_held, columns = matches(fixed, recipe.fixed.names), recipe.fixed.term_columns
        if "1" not in columns or is_held[0]:  # A free intercept is already the mean.
            for term, at in columns.items():
                factors = terms_of(recipe.fixed.text)[term]
                if factors and all((factor.bare or factor.labelled) in recipe.roles.item for factor in factors):
                    held |= abs(design.fixed[:, at]) @ is_held[at] > 0
    freed = _shiftable(design, np.flatnonzero(held)) if held.any() else ((),) * len(recipe.terms)
    if held.any() and not any(term.has_loadings for term in recipe.terms) and held.all():
        groups = [":".join(term.bar.grouping) for term in recipe.terms]
        spreads = [
            label("sd", group, name) for group, term in zip(groups, recipe.terms, strict=True) for name in term.factors
        ]
        freed = ((),) * len(recipe.terms) if matches(fixed, spreads).all() else freed  # The whole model is given.
    return tuple(
        tuple(
            k
            for k, name in enumerate(term.factors)
            if k in ks or label("mean", latent_name(name), "Intercept") in fixed
        )
        for term, ks in zip(recipe.terms, freed, strict=True)
    )
