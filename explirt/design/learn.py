"""Learning a recipe from the fitted data."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from explirt.data.frames import as_pandas
from explirt.design.checks import require_unambiguous_numbers, warn_of_odd_text
from explirt.design.design import Arrays, Design, Recipe, Roles, gather, one_row_each, over_units
from explirt.design.encoding import Encoded, Encoder, terms_of
from explirt.design.matrices import some_columns
from explirt.design.means import anchored_factors, shifted_factors, warn_of_equal_means
from explirt.design.rank import independent_columns, report_aliased
from explirt.design.response import Observed, Response, learn_response
from explirt.design.roles import read_table, read_weights
from explirt.design.scales import Scales, far_centre, mimic, start_fixed, start_own
from explirt.design.specification import Specification, expression
from explirt.design.table import Table
from explirt.design.terms import learn_term
from explirt.errors import DataError, ModelError


class _Regression(NamedTuple):
    encoder: Encoder | None = None
    covariates: Encoded | None = None
    units: sparse.csr_array = sparse.csr_array(np.ones((1, 1)))
    centre: np.ndarray = np.zeros(0)


def learn(spec: Specification, data: Any) -> Design:
    """Check and code the data of a fit."""
    table, roles = read_table(spec, as_pandas(data).copy(deep=False))
    require_unambiguous_numbers(spec, table, roles)
    warn_of_odd_text(spec, table, roles)
    response = learn_response(spec, table)
    observed = response.read(spec, table)
    fixed, encoded = Encoder.learn(spec.fixed_text, table, spec.context)
    offsets = [_learn_offset(code, spec, table) for code in spec.parsed.offsets]
    terms = [learn_term(bar, table, spec.context) for bar in spec.parsed.bars]
    regression = _learn_regression(spec, table, roles)
    offset_values, parts = [values for _, values in offsets], [values for _, values in terms]
    arrays = gather(spec, roles, response, table, encoded, offset_values, parts, regression.covariates)
    kept, scales = _learn_fixed(spec, fixed, response, observed, arrays, regression)
    recipe = Recipe(
        spec=spec,
        roles=roles,
        response=response,
        fixed=fixed.keeping(kept),
        offsets=tuple(encoder for encoder, _ in offsets),
        terms=tuple(term for term, _ in terms),
        regression=regression.encoder,
        shifted=(),
        anchored=(),
        scales=scales,
    )
    table.encoded.clear()
    arrays = replace(arrays, fixed=some_columns(arrays.fixed, kept))
    design = Design(**vars(arrays), recipe=recipe, table=table, observed=observed)
    weights, counts = read_weights(spec, table, design.units.first)
    warn_of_equal_means(recipe)
    recipe = replace(recipe, shifted=shifted_factors(design), anchored=anchored_factors(design))
    return replace(design, recipe=recipe, weights=weights, counts=counts)


def _learn_offset(code: str, spec: Specification, table: Table) -> tuple[Encoder, Encoded]:
    encoder, encoded = Encoder.learn(expression(code), table, spec.context)
    if not encoder.is_one_number:
        raise DataError(f"offset({code}) must give one column of numbers. Convert it with pd.to_numeric.")
    return encoder, encoded


def _learn_fixed(
    spec: Specification, fixed: Encoder, response: Response, observed: Observed, arrays: Arrays, regression: _Regression
) -> tuple[np.ndarray, Scales]:
    """Choose the fixed columns that are not redundant, given any thresholds, and the optimiser's scales."""
    matrix, n_cells, tally = arrays.fixed, len(arrays.offset), observed.tally(arrays.cells)
    counts = np.bincount(tally.cell, tally.rows)
    n_sets = len(response.sets) if spec.family.support == "categories" else 0
    if n_sets:
        indicators = sparse.csr_array((np.ones(n_cells), arrays.sets, np.arange(n_cells + 1)), (n_cells, n_sets))
        matrix = sparse.hstack([indicators, matrix], "csr")
    basis = independent_columns(matrix, counts)
    kept = basis.kept[n_sets:] - n_sets
    report_aliased(_left_out(spec, fixed, kept), "the fixed part")
    if n_sets:  # The thresholds start from the category counts, so an offset must first be cancelled.
        shifts, start = np.split(basis.solve(-(matrix.T @ (counts * arrays.offset))[basis.kept]), [n_sets])
        spread, own = 1.0, start_own(response, observed, tally, 1.0)
        own = [values + shift * spec.family.shift(len(values)) for values, shift in zip(own, shifts, strict=True)]
    else:
        start, spread = start_fixed(response, observed, tally, matrix, basis, arrays.offset)
        own = start_own(response, observed, tally, spread)
    # How far the nominal family's intercepts must move to absorb a mean depends on its multiples.
    centre = np.zeros(0) if spec.family.name == "nominal" else regression.centre
    mimics = tuple(mimic(columns, matrix, basis, counts) for columns in arrays.columns) if len(centre) else ()
    return kept, Scales(spread, start, own, basis.units, regression.units, centre, mimics)


def _left_out(spec: Specification, fixed: Encoder, kept: np.ndarray) -> list[str]:
    """Name the redundant columns, apart from those that thresholds are meant to absorb."""
    names, used, left_out = fixed.names, set(kept.tolist()), []
    for term, factors in terms_of(fixed.text).items():
        columns, within_sets = fixed.spec_columns[term], all(set(f.names) & set(spec.thresholds) for f in factors)
        if not (within_sets and spec.family.support == "categories"):
            left_out += [names[column] for column in columns if column not in used] if columns else [term]
    return left_out


def _learn_regression(spec: Specification, table: Table, roles: Roles) -> _Regression:
    """Learn the latent regression with an intercept, so that factors get contrasts, and then leave that out."""
    if spec.latent_regression is None:
        return _Regression()
    text = spec.latent_regression + " + 1"
    persons = one_row_each(table, roles.unit, spec.variables([text], table.columns))
    encoder, (matrix, classes) = Encoder.learn(text, persons, spec.context)
    counts = np.bincount(classes.codes).astype(float)
    basis = independent_columns(matrix, counts)
    report_aliased([encoder.names[column] for column in np.setdiff1d(encoder.kept, basis.kept)], "latent_regression=")
    if len(kept := basis.kept[1:]) == 0:
        raise ModelError(f"latent_regression={spec.latent_regression!r} has no covariate that varies. Remove it.")
    covariates = over_units(table, roles.unit, Encoded(matrix[:, kept], classes))
    return _Regression(encoder.keeping(kept), covariates, basis.units, far_centre(covariates.matrix, counts))
