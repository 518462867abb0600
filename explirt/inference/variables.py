"""How each column of the data enters a model's linear predictor."""

import pandas as pd

from explirt.design.design import Recipe
from explirt.design.encoding import Encoder, factors_of, terms_of


def _in_bars(recipe: Recipe) -> list[Encoder]:
    parts = [part for term in recipe.terms for part in term.parts]
    return [encoder for part in parts for encoder in (part.encoder, part.multiplier) if encoder]


def _in_means(recipe: Recipe) -> list[Encoder]:
    return [encoder for encoder in (recipe.fixed, recipe.regression, *recipe.offsets) if encoder]


def _names_by_term(encoder: Encoder) -> list[list[str]]:
    terms = terms_of(encoder.text)
    names = [[name for factor in terms[term] for name in factor.names] for term in encoder.term_columns]
    return [[name for name in term if name in encoder.variables] for term in names]


def factor_levels(recipe: Recipe) -> dict[str, pd.Index]:
    """Give the levels of each variable that the model reads as labels."""
    levels = {term.bar.by: term.by_levels for term in recipe.terms if term.bar.by}
    levels |= {name: recipe.response.sets.unique(at) for at, name in enumerate(recipe.spec.set_columns)}
    for encoder in _in_means(recipe) + _in_bars(recipe):
        levels |= encoder.levels
    return levels


def default_variables(recipe: Recipe) -> list[str]:
    """Name the variables of the fixed part and the latent regression; the item only if there is no other."""
    encoders = filter(None, (recipe.fixed, recipe.regression))
    names = [name for encoder in encoders for term in _names_by_term(encoder) for name in term]
    return list(dict.fromkeys([name for name in names if name not in recipe.roles.item[:1]] or names))


def contrasts(recipe: Recipe, name: str, levels: pd.Index) -> tuple[int, dict[int, str]]:
    """Give a factor's reference level and the names of the others, as the coefficients have them if they do."""
    for encoder in _in_means(recipe) + _in_bars(recipe):
        for term, columns in encoder.term_columns.items():
            if [factor.bare or factor.labelled for factor in terms_of(encoder.text)[term]] == [name]:
                written = {encoder.names[column] for column in columns}
                named = {at: text for at, level in enumerate(levels) if (text := f"{term}[T.{level}]") in written}
                if len(named) == len(levels) - 1:
                    return min(set(range(len(levels))) - set(named)), named
    return 0, {at: f"{name}[T.{level}]" for at, level in enumerate(levels) if at}


def is_transformed(recipe: Recipe, name: str) -> bool:
    """Whether some formula applies a function to a variable."""
    factors = [factor for text in recipe.spec.predictor_texts for factor in factors_of(text)]
    return any(name in factor.names and not factor.bare for factor in factors)


def partners(recipe: Recipe, name: str) -> set[str]:
    """Name what fixes a row's thresholds, its predictor's variance, and how far a variable moves its predictor.

    The other variables only add an amount to the predictor, which stays the same when this one changes. The variable
    is its own partner unless the predictor is linear in it.
    """
    in_slopes = {variable for encoder in _in_bars(recipe) for variable in encoder.variables}
    found = in_slopes | {term.bar.by for term in recipe.terms if term.bar.by} | set(recipe.spec.set_columns)
    if is_transformed(recipe, name):
        found.add(name)
    for encoder in _in_means(recipe):
        for term in _names_by_term(encoder):
            found |= set(term) - {name} if name in term else set()
    # The slopes multiply the latent regression, and so do a group's paths from a higher-order factor.
    has_paths = any(term.bar.by == name and term.bar.structure == "second_order" for term in recipe.terms)
    if recipe.regression and (name in in_slopes or has_paths):
        found |= set(recipe.regression.variables)
    return found
