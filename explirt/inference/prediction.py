"""Predictions, residuals and simulated responses, lined up with the user's rows."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.design.design import Design
from explirt.design.encoding import factors_of, terms_of
from explirt.design.fitted import FittedDesign
from explirt.design.table import label_text
from explirt.errors import DataError, ExplirtError, FormulaError, listing
from explirt.inference.expectation import Expectation, category_scores
from explirt.inference.predictor import Predictor, blocks


def by_row(
    values: np.ndarray, design: Design, columns: pd.Index | None, every_row: bool, name: str | None = None
) -> Any:
    """Label values of the rows that a design kept; ``every_row`` puts NaN in the others."""
    table, index = design.table, design.table.frame.index
    if len(table) < len(index) and every_row:
        values, kept = np.full((len(index), values.shape[1]), np.nan), values
        values[table.rows] = kept
    elif len(table) < len(index):
        index = index[table.rows]
    return pd.Series(values[:, 0], index, name=name) if columns is None else pd.DataFrame(values, index, columns)


def require_row_by_row(fitted: FittedDesign) -> None:
    """Refuse a formula, such as ``I(x - x.mean())``, that codes a row differently among other rows."""
    design, recipe = fitted.design, fitted.design.recipe
    factors = [factor for text in recipe.spec.predictor_texts for factor in factors_of(text)]
    if all(factor.bare or factor.labelled for factor in factors):
        return

    def coded(design: Design, row: int) -> np.ndarray:
        cell = design.cells.codes[[row]]
        matrices = [
            design.fixed[cell],
            *(columns[cell] for columns in design.columns),
            design.covariates.at(np.array([row])),
        ]
        return np.r_[design.offset[cell], *(matrix.toarray()[0] for matrix in matrices)]

    for row in np.linspace(0, len(design.table) - 1, 4).astype(int):
        try:
            alone = Design.replay(recipe, design.table.frame.iloc[design.table.rows[[row]]], False)
        except ExplirtError:  # One row has no SD, for instance.
            alone = None
        if alone is None or not np.allclose(coded(alone, 0), coded(design, row)):
            raise FormulaError(
                "A transform in the formula looks at other rows, as I(x - x.mean()) does, so it would mean something "
                "else on new data. Use center(x) or scale(x), which remember the fit, or make it a column."
            )


def require_seen_cells(fitted: Design, new: Design) -> None:
    """Refuse rows in an empty cell of an interaction, whose coefficient was dropped and would count as 0."""
    for encoder in filter(None, (fitted.recipe.fixed, fitted.recipe.regression)):
        kept = encoder.term_columns
        for term, columns in encoder.spec.term_indices.items():
            factors = terms_of(encoder.text)[str(term)]
            names = [name for factor in factors if (name := factor.bare or factor.labelled) and name in encoder.levels]
            if len(names) > 1 and len(kept.get(str(term), ())) < len(columns):
                cells = new.table.labels(names)
                if len(empty := cells[~cells.isin(fitted.table.labels(names))]):
                    raise DataError(
                        f"The fit had no rows with {listing(map(label_text, empty))} in {str(term)!r}, so it cannot "
                        "predict for those. Leave out such rows, or for marginal effects these factors."
                    )


def predicted(predictor: Predictor, expectation: Expectation) -> np.ndarray:
    """Give each row's prediction, as rows by columns."""
    parts = [expectation(predictor.sets[at], *predictor.moments(at)).value for at in blocks(len(predictor.sets))]
    return np.asarray(np.concatenate(parts)[predictor.cases.codes])


def residuals(predictor: Predictor, pearson: bool) -> Any:
    """Give each response less its prediction, perhaps in SDs of the response."""
    fitted, design = predictor.fitted, predictor.fitted.design
    response, observed, expectation = design.recipe.response, design.observed, Expectation(fitted, "mean")
    assert observed is not None
    mean, y, support = predicted(predictor, expectation), response.places(observed), response.family.support
    if expectation.columns is not None:
        values, variance = np.eye(len(response.categories))[y], mean * (1 - mean)
    elif support == "categories":
        scores = category_scores(response.categories)
        chances = predicted(predictor, Expectation(fitted, "prob"))
        values, variance = scores[y, None], np.sum(chances * (scores - mean) ** 2, axis=1, keepdims=True)
    elif support == "trials":
        trials = np.where(observed.trials > 0, observed.trials, np.nan)
        values, variance = (y / trials)[:, None], mean * (1 - mean) / trials[observed.codes, None]
    else:
        eta = predicted(predictor, Expectation(fitted, "linear"))
        values, variance = y[:, None], response.family.moments(eta, fitted.beta[fitted.parameters.own])[1]
    difference = values[observed.codes] - mean
    if pearson:
        difference /= np.sqrt(np.where(variance > 0, variance, np.nan))
    return by_row(difference, design, expectation.columns, False)


def _trials(design: Design) -> np.ndarray:
    spec, table = design.recipe.spec, design.table
    if design.observed is not None:
        return np.asarray(design.observed.trials[design.observed.codes])
    if spec.parsed.failures:
        raise DataError("New rows need their numbers of trials. Make the model with trials= in place of cbind().")
    if not spec.trials:
        return np.ones(len(table))
    codes, values = table.add(spec.trials, "trials=").codes, table.numbers(spec.trials, "trials=")
    if codes.min() < 0 or (values < 0).any() or (values != np.round(values)).any():
        raise DataError(f"Column {spec.trials!r} must give each row a whole number of trials. Correct it.")
    return np.asarray(values[codes])


def simulated(fitted: FittedDesign, rng: np.random.Generator, every_row: bool) -> pd.Series:
    """Draw new random effects and responses, and write these in the user's codes."""
    design, recipe, response = fitted.design, fitted.design.recipe, fitted.design.recipe.response
    groups = recipe.spec.group_roles() | dict.fromkeys(recipe.roles.unit, "person=")
    if lacking := [name for name, role in groups.items() if design.table.add(name, role).codes.min() < 0]:
        raise DataError(f"{listing(lacking)} is missing in some rows. Give each row its group, or drop it.")
    drawn = fitted.draw_responses(rng, fitted.draw_predictor(rng)[0], _trials(design))
    places = by_row(response.places(drawn)[drawn.codes, None], design, None, every_row, response.name)
    if response.family.support == "reals":
        return places
    if response.family.support == "categories" or response.categories.dtype.kind not in "iu":
        codes, is_ordered = places.fillna(-1).astype(int), response.family.name != "nominal"
        labels = pd.Categorical.from_codes(codes, response.categories.rename(None), is_ordered)
        is_number = response.categories.dtype.kind in "iuf"
        return pd.Series(np.asarray(labels) if is_number else labels, places.index, name=response.name)
    return places if places.hasnans else places.astype(np.int64)
