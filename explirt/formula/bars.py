"""Reading one bar term."""

import re
from collections.abc import Hashable

from explirt.formula.plain import STRUCTURES, read_terms
from explirt.formula.spans import Span
from explirt.formula.terms import BarTerm, Loading


def read_bar(term: Span) -> dict[Hashable, BarTerm]:
    """Read a summand as bar terms, one for each level of nesting; return none if it is not a bar term.

    Two spellings of the same random effects get the same key.
    """
    wrapper, body = _unwrap(term)
    if body is None:
        return {}
    sides, bars = body.split("|", "||")
    if not bars:
        if wrapper:
            raise term.error(f"{wrapper}() goes around a bar term: {wrapper}(0 + t | person).")
        return {}
    if len(bars) > 1:
        raise bars[1].error("A bar term has one bar. Write nesting as (1 | school/person), crossing as two terms.")
    left, right = sides
    if not left.text or not right.text:
        raise bars[0].error("A bar needs effects on its left and a grouping column on its right: (1 | person).")
    structure = _structure(wrapper, bars[0])
    loadings = _read_loadings(left) if left.find_call("load") else {}
    effects = frozenset(loadings) or read_terms(left)
    if not effects:
        raise left.error("This bar term has no effects. Write 1 for a random intercept, or remove the term.")
    groups, by = _read_gr(right.unwrapped())
    levels = _read_nesting(groups)
    terms: dict[Hashable, BarTerm] = {}
    for names in levels:
        grouping = _column_names(names, by)
        spelt = groups.text if len(levels) == 1 else ":".join(name.text for name in names)
        text = term.source[term.start : groups.start] + spelt + term.source[groups.end : term.end]
        # An unstructured matrix contains the diagonal one, so the two cannot be told apart.
        key = (frozenset(grouping), effects, "us" if structure == "diag" else structure)
        terms[key] = BarTerm(text, grouping, by, structure, None if loadings else left.text, tuple(loadings.values()))
    return terms


def _unwrap(term: Span) -> tuple[str | None, Span | None]:
    """Return the covariance structure written around a term, if any, and what stands in its parentheses."""
    bare = term.unwrapped()
    for structure in STRUCTURES:
        if (body := bare.argument_of(structure)) is not None:
            return structure, body.unwrapped()
    return None, None if bare is term else bare


def _structure(wrapper: str | None, bar: Span) -> str:
    if bar.text == "|":
        return wrapper or "us"
    if wrapper not in (None, "diag"):
        raise bar.error(f"|| makes the effects independent, which contradicts {wrapper}(). Use a single bar.")
    return "diag"


def _read_loadings(left: Span) -> dict[Hashable, Loading]:
    loadings: dict[Hashable, Loading] = {}
    for subtracted, summand in left.summands():
        if summand.text == ("1" if subtracted else "0"):
            continue
        if not summand.find_call("load"):
            raise summand.error(
                "load() cannot share a bar term with an intercept or ordinary effects. Use separate bar terms: "
                "(load(item) | person) + (0 + x | person)."
            )
        if subtracted:
            raise summand.error("A load() term cannot be subtracted. Add it with +.")
        key, loading = _read_loading(summand.unwrapped())
        if key in loadings:
            raise summand.error("This load() term is repeated. Remove it, or multiply each by its own 0/1 column.")
        loadings[key] = loading
    return loadings


def _read_loading(summand: Span) -> tuple[Hashable, Loading]:
    formulas, multipliers = [], []
    for factor in summand.split(":")[0]:
        if (formula := factor.unwrapped().argument_of("load")) is not None:
            formulas.append(formula)
        elif not factor.text:
            raise factor.error("A column is missing beside this colon.")
        else:
            read_terms(factor)
            multipliers.append(factor.unwrapped())
    for factor in multipliers:
        if [token.kind for token in factor.tokens] not in (["name"], ["python"]):
            raise factor.error("Multiply load() by single columns, as in load(item):f1 + load(item):f2.")
    if len(formulas) != 1:
        raise summand.error("A product holds only one load(). For loadings by two columns write load(a:b).")
    if not formulas[0].text or not (terms := read_terms(formulas[0])):
        raise summand.error("load() needs the columns that the loadings depend on, usually load(item).")
    texts = [factor.text for factor in multipliers]
    return (terms, frozenset(texts)), Loading(formulas[0].text, ":".join(texts) or None)


def _read_gr(right: Span) -> tuple[Span, str | None]:
    """Separate the grouping from the ``by`` column of ``gr(person, by=country)``."""
    arguments = right.argument_of("gr")
    if arguments is None:
        return right, None
    groups, *options = arguments.split(",")[0]
    if not options:
        return groups, None
    keyword, *values = options[0].split("=")[0]
    if len(options) > 1 or keyword.text != "by" or len(values) != 1:
        raise options[-1].error("gr() takes a grouping and one option, by: gr(person, by=country).")
    return groups, _column_name(values[0])


def _read_nesting(groups: Span) -> list[list[Span]]:
    """Expand ``a/b:c`` to the names of each level: ``[a]`` and ``[a, b, c]``."""
    pieces = groups.unwrapped().split("/")[0]
    if len(pieces) == 1:
        return [pieces[0].split(":")[0]]
    levels: list[list[Span]] = []
    for piece in pieces:
        outer = levels[-1] if levels else []
        levels += [outer + names for names in _read_nesting(piece)]
    return levels


def _column_names(names: list[Span], by: str | None) -> tuple[str, ...]:
    columns = tuple(_column_name(name) for name in names)
    for position, column in enumerate(columns):
        if column in columns[:position] or columns == (by,):
            raise names[position].error(f"Column {column!r} is named twice right of the bar. Name it once.")
    return columns


def _column_name(span: Span) -> str:
    name = span.unwrapped()
    if quoted := re.fullmatch(r"`([^`]+)`|Q\('([^']+)'\)|Q\(\"([^\"]+)\"\)", name.text):
        return quoted[quoted.lastindex or 0]
    if [token.kind for token in name.tokens] != ["name"] or "`" in name.text:
        raise span.error(
            "Only column names, joined by : or /, can stand right of a bar; numbers in them are read as labels. "
            "Put a name with spaces in backticks, and write crossed factors as (1 | person) + (1 | item)."
        )
    return name.text
