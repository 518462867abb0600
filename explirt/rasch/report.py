"""A fit's summary."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import listing
from explirt.inference.summary import Summary
from explirt.rasch.answers import Answers
from explirt.rasch.terms import Terms, Thresholds


def count_data(answers: Answers, response: Any) -> dict[str, Any]:
    """Return what a fit remembers of its data once they are removed."""
    return {
        "columns": [answers.persons.name, answers.items.name, response],
        "rows": int(np.count_nonzero(answers.matrix >= 0)),
        "dropped": 0 if answers.source is None else answers.source.n_dropped,
        "persons": len(answers.persons),
        "informative": int(answers.informative.sum()),
        "forms": len(answers.forms),
    }


def _model_name(thresholds: Thresholds) -> str:
    binary = len(thresholds.categories) == 2
    if thresholds.formula is not None:
        return "Linear logistic test model" if binary else "Linear rating scale model"
    return "Rasch model" if binary else f"{thresholds.kind.replace('_', ' ').capitalize()} model"


def summary(terms: Terms, table: pd.DataFrame, data: dict[str, Any], fit: dict[str, Any]) -> Summary:
    """Split the coefficient table by kind of parameter, and say how to read each."""
    thresholds = terms.thresholds
    person, _, response = data["columns"]
    facts = {"Response": f"{response} ({' < '.join(map(str, thresholds.categories))})", "Person": person}
    facts |= {} if thresholds.formula is None else {"Formula": thresholds.formula}
    facts |= {"Items": len(thresholds.items), "Sets of answered items": data["forms"]}
    facts |= {"Informative persons": data["informative"], "Rows left out": data["dropped"]}
    n_slopes = sum(map(len, thresholds.formula_terms.values()))
    n_pairs = sum(thresholds.maxima[i] * thresholds.maxima[j] for i, j in terms.dependence)
    stops = np.cumsum([0, n_slopes, len(thresholds.names) - n_slopes, n_pairs, len(table)])
    headings = [
        "Item covariates (positive is easier)",
        "Difficulties (mean 0; positive is harder)",
        "Local dependence (log odds ratios)",
        "DIF (positive is easier than at the first level)",
    ]
    frames = {name: table.iloc[start:stop] for name, start, stop in zip(headings, stops[:-1], stops[1:], strict=True)}
    notes = ["Persons with an extreme score or a single answer add nothing to the likelihood, but count in BIC."]
    if len(short := thresholds.items[thresholds.maxima < thresholds.maxima.max()]):
        notes.append(f"The items {listing(short)} have fewer thresholds: nobody reached the top category on them.")
    title = _model_name(thresholds) + (" with loglinear terms" if terms.blocks else "")
    return Summary(f"{title}, by conditional maximum likelihood", facts | fit, frames, notes + data["notes"])
