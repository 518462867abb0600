"""Refusing, before any fitting, models that would be wrong quietly or have no maximum."""

import numpy as np

from explirt.design.design import Design, Roles
from explirt.design.encoding import factors_of, terms_of
from explirt.design.specification import Specification, bar_texts
from explirt.design.table import Table, classes_of, cross, label_text
from explirt.engine.patterns import Patterns
from explirt.errors import DataError, FormulaError, ModelError, listing


def require_unambiguous_numbers(spec: Specification, table: Table, roles: Roles) -> None:
    """Refuse a bare numeric column that is likely to hold labels."""

    def bare(text: str) -> list[str]:
        return [factor.bare for factor in factors_of(text) if factor.bare and table[factor.bare].is_numeric]

    def refuse(name: str, place: str) -> None:
        raise FormulaError(
            f"Column {name!r} holds numbers that may be labels, and {place}. Write C({name}) for a parameter for "
            f"each level, or I({name}) to use the numbers themselves."
        )

    for name in bare(spec.parsed.fixed):
        if name in roles.item or any(bar.grouping[-1] == name for bar in spec.parsed.bars):
            refuse(name, "it is the item or a grouping factor, in the fixed part")
    for bar in spec.parsed.bars:
        for position, text in enumerate(bar_texts(bar)):
            for name in (name for name in bare(text) if table[name].is_integer):
                if position < len(bar.loadings):
                    refuse(name, "it stands in load()")
                if roles.item and not table[name].labels.isin([0, 1]).all():
                    for column in roles.item:
                        table.add(column, "item=")
                    if table.is_constant(name, table.classes(roles.item)):
                        refuse(name, f"it is constant within item in {bar.text}")
        if bar.by:
            table.require_constant(bar.by, bar.grouping, "gr()")


def require_no_separation(design: Design, held: np.ndarray) -> None:
    """Refuse a level or a column on which every response is the lowest, or every one the highest.

    ``held`` marks the fixed effects that a constraint or a prior keeps finite.
    """
    recipe, table, observed, cells = design.recipe, design.table, design.observed, design.cells
    support = recipe.spec.family.support
    if observed is None or support == "reals":
        return
    top = recipe.response.present.sum(axis=1)[observed.sets] - 1 if support == "categories" else observed.trials
    pairs = cross([(cells.codes, len(cells.first)), (observed.codes, len(observed.y))], len(table)).first
    for side, moves in {"lowest": observed.y > 0, "highest": (observed.y < top) | (support == "counts")}.items():
        other = np.bincount(cells.codes[pairs], moves[observed.codes[pairs]], len(cells.first))
        if not other.any() and not held.any():
            raise DataError(
                f"Every response in {recipe.response.name!r} is the {side} possible. There is nothing to fit."
            )
        culprits = []
        for term, columns in recipe.fixed.term_columns.items():
            names = [factor.bare or factor.labelled or "" for factor in terms_of(recipe.fixed.text)[term]]
            if held[columns].any() or not names:
                continue
            if all(name in recipe.fixed.levels for name in names):
                levels = cross([(table[n].codes[cells.first], len(table[n].labels)) for n in names], len(other))
                stuck = cells.first[levels.first[np.bincount(levels.codes, other) == 0]]
                labels = zip(*(table[name].labels[table[name].codes[stuck]] for name in names), strict=True)
                culprits += [f"{term} = {label_text(label)}" for label in labels]
        if not culprits:
            matrix = design.fixed
            one_signed = np.abs(matrix.sum(axis=0)) == abs(matrix).sum(axis=0)
            stuck = np.flatnonzero(one_signed & (abs(matrix).T @ other == 0) & ~held)
            culprits = [f"{recipe.fixed.names[column]} is not 0" for column in stuck]
        if culprits:
            raise DataError(
                f"Every response is the {side} possible where {listing(culprits)}, so the estimate is infinite "
                "(separation). Drop those rows, merge the level with another, or give its effect a prior."
            )


def require_enough_data(design: Design, patterns: Patterns, n_free: int) -> None:
    """Refuse more free parameters than the table of response patterns has free cells."""
    recipe, rows, outcomes = design.recipe, patterns.rows, patterns.outcomes
    support, room = recipe.spec.family.support, float(len(design.table) if design.counts is None else np.inf)
    if support == "reals":
        for term in recipe.terms:
            if len(design.table.classes(term.bar.grouping).first) == len(design.table) and not recipe.spec.fixed:
                raise ModelError(
                    f"{term.bar.text} has one row in each group, so it cannot be told from the residual. Remove it."
                )
    elif support != "counts" and len(recipe.groupings) < 2 and np.diff(rows.start).max() < 30:
        assert design.observed is not None
        sizes = (
            recipe.response.present.sum(axis=1)[design.observed.sets]
            if support == "categories"
            else outcomes.trials + 1
        )
        forms = classes_of(np.unique(patterns.form, return_inverse=True)[1], len(patterns)).first
        cells = np.exp(np.add.reduceat(np.log(sizes)[rows.outcome], rows.start[:-1])[forms])
        room = float(np.sum(np.round(cells) - 1))
    if n_free > room:
        raise ModelError(
            f"The model has {n_free} free parameters, but these data can identify at most {room:.0f}. Simplify "
            f"{listing([term.bar.text for term in recipe.terms] or ['the formula'])}, add items, or hold some "
            "parameters with fixed= or equal=."
        )
