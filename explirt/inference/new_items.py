"""The difficulty of an item that nobody has taken, predicted from its covariates."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.design.design import Design, Recipe
from explirt.errors import ModelError
from explirt.inference.intervals import critical_value
from explirt.inference.items import Items, find_items, fixed_columns, item_terms


def describe_items(design: Design) -> dict[str, Any]:
    """Say what `new_item_difficulties` must know of the fitted items.

    ``fillers`` are valid values for the other variables, whose terms count as 0. ``df`` is the number of items less
    the coefficients that were estimated from them.
    """
    items, recipe, fillers = find_items(design), design.recipe, {}
    if not (positions := item_terms(design, items)):
        raise ModelError(f"This needs random item effects. Add (1 | {recipe.roles.item[0]}) to the formula.")
    for name in recipe.spec.predictor_roles(design.table.columns).keys() - set(items.variables):
        column = design.table[name]
        fillers[name] = (
            float(np.mean(column.labels)) if column.is_numeric and not _is_label(recipe, name) else column.labels[0]
        )
    groups = [design.table.classes(recipe.terms[t].bar.grouping) for t in positions]
    level = max(groups, key=lambda classes: len(classes.first))
    first = np.unique(level.codes[items.rows], return_index=True)[1]
    within = {name for name in items.variables if design.table.is_constant(name, level)}
    columns = fixed_columns(design, Items(items.rows[first], items.labels[first], within)).toarray()
    rank = np.linalg.matrix_rank(np.c_[np.ones(len(first)), columns / np.abs(columns).max(axis=0).clip(1e-300)])
    return {"variables": sorted(items.variables), "fillers": fillers, "count": len(first), "df": int(len(first) - rank)}


def _is_label(recipe: Recipe, name: str) -> bool:
    """Whether a variable is read as labels anywhere in the model."""
    parts = [part for term in recipe.terms for part in term.parts]
    encoders = [recipe.fixed, recipe.regression, *(e for part in parts for e in (part.encoder, part.multiplier))]
    by = [term.bar.by for term in recipe.terms]
    return name in (*by, *recipe.spec.set_columns) or any(name in encoder.levels for encoder in encoders if encoder)


def new_item_difficulties(table: pd.DataFrame, count: int, df: int, alpha: float) -> pd.DataFrame:
    """Put prediction intervals around the difficulties of `item_parameters`, as in a regression on ``count`` items."""
    if df < 1:
        raise ModelError(f"The covariates fit the {count} items exactly, so nothing measures the error. Use fewer.")
    frames = {}
    for name in (name for name in table.columns[: table.shape[1] // 2] if name.startswith("difficulty")):
        value, se = table[name], table[f"{name}_se"] * np.sqrt(count / df)  # Maximum likelihood divides by count.
        margin = critical_value(alpha, df) * se
        frames[name[11:-1]] = pd.DataFrame(
            {"difficulty": value, "se": se, "lower": value - margin, "upper": value + margin}
        )
    return frames[""] if "" in frames else pd.concat(frames, axis=1, names=["step", None]).stack(0, future_stack=True)
