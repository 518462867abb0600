"""Item parameters in their two usual forms, whatever formula produced them.

An item's predictor is ``c + a @ theta``. c sums the terms that describe items; terms that vary within an item, such
as person covariates, count as 0, which is their reference level.
"""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from explirt.design.design import Design
from explirt.design.encoding import Encoder, terms_of
from explirt.design.fitted import FittedDesign
from explirt.design.terms import RandomTerm
from explirt.families.contract import label
from explirt.inference.derived import Derived, with_errors


class Items(NamedTuple):
    """A row of a design for each item, its label, and the variables that have one value for it."""

    rows: np.ndarray
    labels: pd.Index
    variables: Collection[str]


def variables_by_term(encoder: Encoder) -> dict[str, set[str]]:
    """Name the variables of each term that has columns."""
    terms, known = terms_of(encoder.text), set(encoder.variables)
    return {term: {name for factor in terms[term] for name in factor.names} & known for term in encoder.term_columns}


def columns_of(encoder: Encoder, variables: Collection[str]) -> np.ndarray:
    """Mark the columns of the terms that use no other variables than these."""
    marked, positions = np.zeros(len(encoder.kept), bool), encoder.term_columns
    for term, names in variables_by_term(encoder).items():
        marked[positions[term]] = names <= set(variables)
    return marked


def _random_columns_of(term: RandomTerm, variables: Collection[str]) -> np.ndarray:
    marks = []
    for part in term.parts:
        inner = columns_of(part.encoder, variables)
        outer = columns_of(part.multiplier, variables) if part.multiplier else None
        marks.append(inner if outer is None else np.outer(outer, inner).ravel()[part.pairs])
    return np.concatenate(marks)


def find_items(design: Design) -> Items:
    """List the items. Where a factor changes an item's parameters, as under DIF, it has a row for each level."""
    recipe, table, keys = design.recipe, design.table, list(design.recipe.roles.item)
    _ = design.items  # Refuses a model that has none.

    def constant() -> set[str]:
        return {name for name in table.columns if table.is_constant(name, table.classes(keys))}

    own, fixed, splitting = constant(), recipe.fixed, set(recipe.spec.set_columns)
    for term, names in variables_by_term(fixed).items():
        is_intercept = np.allclose(design.fixed[:, fixed.term_columns[term]].sum(axis=1), 1)
        if (names & own or is_intercept) and names - own <= set(fixed.levels):
            splitting |= names
    for part in (part for term in recipe.terms if recipe.is_integrated(term) for part in term.parts):
        splitting |= {*part.encoder.levels, *(part.multiplier.levels if part.multiplier else ())}
    keys += sorted(name for name in splitting - own if table[name].codes.min() >= 0)
    return Items(table.classes(keys).first, table.labels(keys), constant())


def item_columns(design: Design, items: Items, t: int) -> sparse.csr_array:
    """Give one bar term's columns for each item."""
    marked = _random_columns_of(design.recipe.terms[t], items.variables)
    return sparse.csr_array(design.columns[t][design.cells.codes[items.rows]] @ sparse.diags_array(marked * 1.0))


def fixed_columns(design: Design, items: Items) -> sparse.csr_array:
    """Give the fixed part's columns for each item."""
    marked = columns_of(design.recipe.fixed, items.variables)
    return sparse.csr_array(design.fixed[design.cells.codes[items.rows]] @ sparse.diags_array(marked * 1.0))


def item_terms(design: Design, items: Items) -> list[int]:
    """List the bar terms whose groups are items, or sets of items."""
    recipe = design.recipe
    return [t for t, term in enumerate(recipe.terms) if set(term.bar.grouping) <= set(items.variables)]


def _random_part(fitted: FittedDesign, items: Items) -> np.ndarray:
    """Give the items' own random effect: its estimate, its variance given the data, and its variance before them."""
    design, found = fitted.design, np.zeros((3, len(items.rows)))
    for t in set(item_terms(design, items)) & set(fitted.crossed):
        term, effects, z = design.recipe.terms[t], fitted.crossed[t], item_columns(design, items, t).toarray()
        level = design.levels(design.recipe.grouping_of(term), effects.labels)[items.rows]
        roots = fitted.term_roots(t)[design.by_codes(term, items.rows)]
        prior = np.sum(np.einsum("ik,ikd->id", z, roots[:, : z.shape[1]]) ** 2, axis=1)
        left = np.einsum("ik,ikl,il->i", z, effects.covariances[level], z)
        found += np.where(level < 0, [0 * prior, prior, prior], [np.sum(z * effects.modes[level], axis=1), left, prior])
    return found


def _slopes(fitted: FittedDesign, items: Items, natural: Derived) -> tuple[dict[str, Derived], Derived]:
    """Give the slope on each factor, and the discrimination."""
    recipe, n, slopes = fitted.design.recipe, len(items.rows), {}
    names, loaded, plain = iter(fitted.factors), list[Derived](), list[Derived]()
    for t in fitted.integrated:
        term, columns = recipe.terms[t], item_columns(fitted.design, items, t)
        ones = natural.constant(np.ones(len(term.columns)))
        loadings = natural[fitted.parameters.terms[t].loadings] if term.has_loadings else ones
        for k in range(len(term.factors)):
            own, name = np.flatnonzero(term.factor_of == k), next(names)
            if columns[:, own].count_nonzero():
                slopes[name] = slope = loadings[own].mapped(columns[:, own])
                (loaded if term.has_loadings else plain).append(slope)
    discrimination = natural.constant(np.full(n, 0.0 if slopes else 1.0))
    if loaded:  # Reckase's multidimensional discrimination, except that a lone loading keeps its sign.
        values = np.array([slope.value for slope in loaded])
        signs = np.where(np.count_nonzero(values, axis=0) == 1, np.sign(values.sum(axis=0)), 1.0)
        return slopes, sum((slope * slope for slope in loaded), discrimination) ** 0.5 * signs
    for slope in plain:  # These factors have variances of their own, so the first sets the scale.
        discrimination = discrimination + slope * (discrimination.value == 0)
    return slopes, discrimination


def _own(fitted: FittedDesign, items: Items, natural: Derived) -> dict[tuple[str, str], Derived]:
    """Give the family's own parameters for each item, by kind and category; NaN where an item has no such one."""
    response, starts = fitted.design.recipe.response, fitted.parameters.own_start
    sets = fitted.design.sets[fitted.design.cells.codes[items.rows]]
    found: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
    keys: list[tuple[str, tuple[int, ...]]]
    table = Derived.stack([natural, natural.constant(np.r_[np.arange(len(response.categories)), np.nan])])
    for s, has in enumerate(response.present):
        codes, at = np.flatnonzero(has).tolist(), list(range(starts[s], starts[s + 1]))
        if response.family.name == "nominal":  # The last multiple is a constant.
            keys = [(kind, (code,)) for kind in ("intercept", "multiple") for code in codes[1:]]
            at.append(len(natural.value) + len(codes) - 1)
        elif response.family.support == "categories":
            keys = [("threshold", pair) for pair in pairwise(codes)]
        else:
            keys = [("guess", ())] * bool(fitted.design.recipe.spec.guessing)
        for key, position in zip(keys, at, strict=False):
            found.setdefault(key, np.full(len(response.sets), -1))[s] = position
    names = response.categories.to_list()
    return {
        (kind, "/".join(str(names[code]) for code in codes)): table[found[kind, codes][sets]]
        for kind, codes in sorted(found)
    }


def item_parameters(fitted: FittedDesign, items: Items, params: np.ndarray, covariance: np.ndarray) -> pd.DataFrame:
    """Tabulate both forms, with standard errors by the delta method; `GLMMResults.item_params` defines the columns."""
    design, parameters, spec = fitted.design, fitted.parameters, fitted.design.recipe.spec
    # The error in a random item's own effect enters through one more parameter, of mean 0 and variance 1.
    estimates, covariance = Derived.of(np.append(params, 0.0)), linalg.block_diag(covariance, 1.0)
    natural = estimates[np.arange(len(params))].summed(parameters.shown, len(parameters.all_names))
    own, (slopes, discrimination) = _own(fitted, items, natural), _slopes(fitted, items, natural)
    location = natural[np.arange(parameters.n_fixed)].mapped(fixed_columns(design, items))
    offsets = {name for encoder in design.recipe.offsets for name in encoder.variables} | {spec.offset} - {None}
    if offsets <= set(items.variables):
        location = location + design.offset[design.cells.codes[items.rows]]
    effect, left, prior = _random_part(fitted, items)
    if prior.any():  # That effect moves against the fixed part, by the share of its variance that the data remove.
        thresholds = [value for (kind, _), value in own.items() if kind == "threshold"]
        count = sum(np.isfinite(value.value) for value in thresholds)
        overall = sum((value * (np.isfinite(value.value) / -count) for value in thresholds), location)
        moved = overall * (np.divide(left, prior, out=np.ones(len(left)), where=prior > 0) - 1)
        location = location + Derived(effect, moved.jacobian) + estimates[np.full(len(left), -1)] * np.sqrt(left)
    return with_errors(_forms(location, slopes, discrimination, own), covariance, items.labels)


def _forms(
    location: Derived, slopes: dict[str, Derived], discrimination: Derived, own: dict[tuple[str, str], Derived]
) -> dict[str, Derived]:
    """Name the columns: one equation for a binary item or a count, and one for each step or category otherwise."""
    multiples = {category: value for (kind, category), value in own.items() if kind == "multiple"}
    intercepts = {step: location - value for (kind, step), value in own.items() if kind == "threshold"}
    intercepts |= {category: own["intercept", category] + location * value for category, value in multiples.items()}
    intercepts = intercepts or {"": location}
    scales = multiples or {"": location.constant(np.ones(len(location.value)))}
    columns = {
        label("slope", factor if len(slopes) > 1 else "", category): slope * scale
        for factor, slope in slopes.items()
        for category, scale in scales.items()
    }
    columns |= {label("intercept", step): value for step, value in intercepts.items()}
    if slopes:
        columns |= {label("discrimination", category): discrimination * scale for category, scale in scales.items()}
    for step, value in intercepts.items():
        columns[label("difficulty", step)] = value * -1.0 / (discrimination * scales[step if multiples else ""])
    return columns | {kind: value for (kind, _), value in own.items() if kind == "guess"}
