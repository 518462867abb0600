"""Refusing, before any fitting, models that would be wrong quietly or have no maximum."""

import numpy as np

from explirt.design.design import Design, Roles
from explirt.design.encoding import MAX_PARAMETERS, factors_of, terms_of
from explirt.design.specification import Specification, bar_texts
from explirt.design.table import Column, Table, cross, label_text
from explirt.engine.patterns import Patterns
from explirt.errors import DataError, DataWarning, FormulaError, IdentificationWarning, ModelError, listing, warn


def _bare_numbers(text: str, table: Table) -> list[str]:
    return [factor.bare for factor in factors_of(text) if factor.bare and table[factor.bare].is_numeric]


def _ambiguous(name: str, place: str) -> FormulaError:
    return FormulaError(
        f"Column {name!r} holds numbers that may be labels, and {place}. Write C({name}) for a parameter for "
        f"each level, or I({name}) to use the numbers themselves."
    )


def _is_dummy(column: Column) -> bool:
    return bool(column.labels.isin([0, 1]).all())


def require_unambiguous_numbers(spec: Specification, table: Table, roles: Roles) -> None:
    """Refuse a bare numeric column that is likely to hold labels."""
    groupings = [bar.grouping for bar in spec.parsed.bars]
    for name in _bare_numbers(spec.parsed.fixed, table):
        in_grouping = any(name in grouping for grouping in groupings) and not _is_dummy(table[name])
        if name in roles.item or (name,) in groupings or in_grouping:
            raise _ambiguous(name, "it is the item or a grouping factor, in the fixed part")
    for bar in spec.parsed.bars:
        # Without an item column, whatever the loadings vary over stands for the item.
        item = roles.item or spec.variables([loading.formula for loading in bar.loadings], table.columns)
        for position, text in enumerate(bar_texts(bar)):
            for name in (name for name in _bare_numbers(text, table) if table[name].is_integer):
                if position < len(bar.loadings):
                    raise _ambiguous(name, "it stands in load()")
                if item and not _is_dummy(table[name]):
                    for column in item:
                        table.add(column, "item=")
                    if table.is_constant(name, table.classes(item)):
                        raise _ambiguous(name, f"it is constant within item in {bar.text}")
        if bar.by:
            table.require_constant(bar.by, bar.grouping, "gr()")


def warn_of_odd_text(spec: Specification, table: Table, roles: Roles) -> None:
    """Warn of labels that differ only in spaces, and of a covariate that seems to be numbers read as text."""
    ids = {*roles.item, *roles.optional, *spec.group_roles(), *spec.set_columns}
    bare = {factor.bare for text in (spec.parsed.fixed, spec.latent_regression or "1") for factor in factors_of(text)}
    for name, column in table.columns.items():
        if column.labels.inferred_type != "string" or len(column.labels) > MAX_PARAMETERS:
            continue
        stripped = column.labels.str.strip()
        if not stripped.equals(column.labels) and not stripped.is_unique:
            alike = listing(column.labels[stripped.duplicated(keep=False)], 4)
            warn(f"Column {name!r} has labels that differ only in spaces: {alike}. Use .str.strip().", DataWarning)
        if name in bare - ids and len(stripped) > 5:
            numeric, whole = stripped.str.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?"), stripped.str.isdigit()
            if numeric.mean() > 0.8 and (not whole.all() or len(stripped) > 20):
                warn(
                    f"Column {name!r} holds numbers as text, so each of its {len(stripped)} values gets a parameter. "
                    f"Convert it with pd.to_numeric, or write C({name}) if they are labels.",
                    DataWarning,
                )


def _stuck_levels(design: Design, held: np.ndarray, moves: np.ndarray) -> list[str]:
    """Name the levels of fixed factors, and of their interactions, in which none of the cells ``moves``."""
    fixed, table, first, found = design.recipe.fixed, design.table, design.cells.first, []
    for term, columns in fixed.term_columns.items():
        names = [factor.bare or factor.labelled or "" for factor in terms_of(fixed.text)[term]]
        if names and set(names) <= set(fixed.levels) and not held[columns].any():
            levels = cross([(table[name].codes[first], len(table[name].labels)) for name in names], len(first))
            if len(stuck := first[levels.first[np.bincount(levels.codes, moves) == 0]]):
                labels = zip(*(table[name].labels[table[name].codes[stuck]] for name in names), strict=True)
                found += [f"{term} = {label_text(label)}" for label in labels]
    return found


def _stuck_columns(design: Design, held: np.ndarray, moves: np.ndarray) -> list[str]:
    """Name the fixed columns of one sign that are 0 in every cell that ``moves``."""
    found = []
    for column in np.flatnonzero((design.fixed.T @ moves == 0) & ~held):
        values = design.fixed[:, [column]].data
        if (values > 0).all() or (values < 0).all():
            found.append(f"{design.recipe.fixed.names[column]} is not 0")
    return found


def require_no_separation(design: Design, held: np.ndarray) -> None:
    """Refuse a level or a column on which every response is the lowest, or every one the highest.

    ``held`` marks the fixed effects that a constraint or a prior keeps finite.
    """
    response, observed, cells = design.recipe.response, design.observed, design.cells
    support = response.family.support
    if observed is None or support == "reals":
        return
    top = response.present.sum(axis=1)[observed.sets] - 1 if support == "categories" else observed.trials
    cell, outcome, _ = observed.tally(cells)
    for side, is_other in {"lowest": observed.y > 0, "highest": (observed.y < top) | (support == "counts")}.items():
        if not is_other.any() and not held.any():
            raise DataError(f"Every response in {response.name!r} is the {side} possible. There is nothing to fit.")
        moves = np.bincount(cell, is_other[outcome], len(cells.first))
        if culprits := _stuck_levels(design, held, moves) or _stuck_columns(design, held, moves):
            raise DataError(
                f"Every response is the {side} possible where {listing(culprits)}, so the estimate is infinite "
                "(separation). Drop those rows, merge the level with another, or give its effect a prior."
            )


def _free_cells(design: Design, patterns: Patterns) -> float:
    """Count the free cells in the tables of response patterns, one table for each set of items that is given."""
    response, rows, observed = design.recipe.response, patterns.rows, design.observed
    assert observed is not None
    is_ordinal = response.family.support == "categories"
    sizes = response.present.sum(axis=1)[observed.sets] if is_ordinal else observed.trials + 1
    forms = np.unique(patterns.form, return_index=True)[1]
    cells = np.exp(np.add.reduceat(np.log(sizes)[rows.outcome], rows.start[:-1])[forms])
    return float(np.sum(np.round(cells) - 1))


def require_enough_data(design: Design, patterns: Patterns, n_free: int) -> None:
    """Refuse more free parameters than the data have rows, or the table of response patterns has free cells."""
    recipe, n_rows, support = design.recipe, len(design.table), design.recipe.spec.family.support
    is_bounded, room = support in ("trials", "categories"), n_rows if design.counts is None else np.inf
    if is_bounded and len(recipe.groupings) < 2 and np.diff(patterns.rows.start).max() < 30:
        room = _free_cells(design, patterns)
    by_row = [term.bar for term in recipe.terms if len(design.table.classes(term.bar.grouping).first) == n_rows]
    for bar in [] if recipe.spec.fixed else by_row:
        if support == "reals":
            raise ModelError(
                f"{bar.text} has one row in each group, so it cannot be told from the residual. Remove it."
            )
        if is_bounded and n_free <= room and patterns.outcomes.trials.max() == 1:
            warn(
                f"{bar.text} has one response in each group, so only the shape of the link tells its variance. "
                "Remove the term, or check that the data are in long form.",
                IdentificationWarning,
            )
    if n_free > room:
        raise ModelError(
            f"The model has {n_free} free parameters, but these data can identify at most {room:.0f}. Simplify "
            f"{listing([term.bar.text for term in recipe.terms] or ['the formula'])}, add items, or hold some "
            "parameters with fixed= or equal=."
        )
