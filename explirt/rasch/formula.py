"""Item covariates from a formula: the linear logistic test model."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from scipy import sparse

from explirt.data.frames import code_labels
from explirt.data.responses import ItemResponses
from explirt.design.rank import independent_columns
from explirt.errors import DataError, FormulaError, ModelError, listing
from explirt.rasch.terms import Thresholds, additive_thresholds


def right_side(formula: Any, response: str) -> str:
    """Return the terms of a formula whose left side, if it has one, is the response."""
    if not isinstance(formula, str):
        raise FormulaError(f"formula must be text such as 'mode + situ', not a {type(formula).__name__}.")
    left, _, right = formula.rpartition("~")
    if left.strip().strip("`") not in ("", response):
        raise FormulaError(f"The formula's left side is {left.strip()!r}, but response={response!r}. Make them agree.")
    try:
        if any(token.kind.value == "operator" and "|" in token.token for token in tokenize(right)):
            raise FormulaError("A conditional model has no random effects. Remove the bar term from the formula.")
    except FormulaicError as error:
        raise FormulaError(f"The formula {formula!r} cannot be read: {error}") from None
    return right.strip()


def _item_table(text: str, responses: ItemResponses) -> pd.DataFrame:
    """Return a row for each item of the columns that the formula may use, with text as categoricals."""
    words = set()
    for token in tokenize(text):
        words |= {token.token}
        if token.kind.value == "python":
            words |= {str(name) for name in responses.data.columns if _mentions(token.token, str(name))}
    table = pd.DataFrame(index=pd.RangeIndex(len(responses.items)))
    for name in words.intersection(responses.data.columns):
        column = responses.by_item(name, "the formula").reset_index(drop=True)
        if column.isna().any():
            raise DataError(f"Column {name!r} is missing for the items {listing(responses.items[column.isna()])}.")
        if pd.api.types.is_bool_dtype(column) or not pd.api.types.is_numeric_dtype(column):
            table[name] = pd.Categorical.from_codes(*code_labels(column))
        elif name == responses.items.name and not any(f"{call}({name}" in text for call in "CI"):
            raise FormulaError(
                f"{name!r} holds item labels that are numbers. Write C({name}), or I({name}) for a slope."
            )
        else:
            table[name] = column.to_numpy()
    return table


def _mentions(code: str, name: str) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", code) is not None


def formula_thresholds(text: str, responses: ItemResponses, context: Mapping[str, Any]) -> Thresholds:
    """Build thresholds that fall with the formula's linear predictor, as the GLMM's do."""
    try:
        # No intercept is identified, and coding as if there were one leaves out each factor's reference level.
        table = _item_table(text, responses)
        matrix = formulaic.model_matrix(f"{text} + 1", table, context=context, na_action="raise")
    except DataError:
        raise
    except (FormulaicError, SyntaxError, ValueError) as error:
        raise FormulaError(f"The formula {text!r} cannot be used: {error}") from None
    design = pd.DataFrame(matrix).astype(float)
    if not np.isfinite(design.to_numpy()).all():
        raise DataError(f"The terms {listing(design.columns[~np.isfinite(design).all()])} are infinite for some items.")
    if design.shape[1] == 1:
        raise FormulaError(f"The formula {text!r} has no item covariate. Leave it out to fit free thresholds.")
    centred = (design - design.mean()).iloc[:, 1:]
    kept = independent_columns(sparse.csr_array(design.to_numpy()), np.ones(len(design))).kept
    if len(aliased := design.columns.delete(kept)):
        raise ModelError(
            f"The columns {listing(aliased)} are constant over the items, or follow from earlier "
            "ones, so they are not identified. Remove them from the formula."
        )
    slices = list(matrix.model_spec.term_indices.items())[1:]
    terms = {str(term): [column - 1 for column in columns] for term, columns in slices}
    return replace(
        additive_thresholds(responses.items, responses.categories, -centred), formula=text, formula_terms=terms
    )
