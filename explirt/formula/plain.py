"""The parts of a formula that hold no bar, which formulaic reads."""

import re

from formulaic import Formula
from formulaic.parser import DefaultFormulaParser

from explirt.formula.spans import Span

STRUCTURES = ("us", "diag", "cs", "ar1", "second_order")

_MISPLACED = {
    ("load",): "load() belongs left of a bar, alone or times a column: (load(item) | person), "
    "(load(item):domain | person).",
    ("offset",): "offset() must be a term of its own, added to the fixed part: y ~ x + offset(z).",
    ("gr",): "gr() belongs right of a bar, around the whole grouping: (1 | gr(person, by=country)).",
    ("cbind",): "cbind() must be the whole response: cbind(successes, failures) ~ x.",
    STRUCTURES: "A covariance structure goes around one whole bar term, added with +: y ~ x + cs(0 + t | person).",
}
_OPERATORS = {
    "~": "A formula has only one ~.",
    ".": "The shorthand . for all other columns is not supported. Name the columns.",
    "[": "Group terms with round parentheses.",
    **dict.fromkeys(
        ["|", "||"],
        "A bar cannot stand here. Each bar term has one bar and its own parentheses, and is added to the model "
        "formula with +: y ~ x + (1 | person) + (1 | item).",
    ),
}
_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)


def read_terms(span: Span) -> frozenset[frozenset[str]]:
    """Check bar-free text and return its terms, each as a set of factors; the intercept is ``{"1"}``."""
    span.summands()
    _refuse_misplaced_calls(span)
    for token in span.tokens:
        if token.text in _OPERATORS:
            raise token.error(_OPERATORS[token.text])
        _refuse_unknown_structure(token)
    return _parse(span, span.text)


def read_expression(span: Span) -> str:
    """Check a Python expression, such as an offset, and return its text."""
    if not span.text:
        raise span.error("A column or an expression is missing here.")
    _refuse_misplaced_calls(span)
    # As a subscript it must be an expression: a keyword argument is refused.
    _parse(span, f"I[{span.text}]", relay=False)
    if "," in _outside_brackets(span.unquoted()):
        raise span.error("Only one column or expression can stand here.")
    return span.text


def _parse(span: Span, text: str, relay: bool = True) -> frozenset[frozenset[str]]:
    try:
        terms = Formula(text, _parser=_PARSER)
        return frozenset(frozenset(factor.expr for factor in term.factors) for term in terms)  # type: ignore[attr-defined]
    except Exception as error:  # On malformed text formulaic lets many built-in errors through.
        raise (span.relay(error) if relay else span.error("This is not a valid expression.")) from None


def _refuse_misplaced_calls(span: Span) -> None:
    for functions, message in _MISPLACED.items():
        if call := span.find_call(*functions):
            raise call.error(message)


def _refuse_unknown_structure(token: Span) -> None:
    """Python would read the bar in ``toep(0 + t | person)`` as a bitwise or, which works on integer ids."""
    call = re.fullmatch(r"(\w+)\((.*)\)", token.unquoted(), re.DOTALL)
    if call and call[1] not in ("I", "C"):
        arguments = _outside_brackets(call[2])
        if "|" in arguments and "," not in arguments:
            raise token.error(
                f"{call[1]}() is not a covariance structure. Use one of {', '.join(STRUCTURES)}, or write a "
                "logical or as I(a | b)."
            )


def _outside_brackets(text: str) -> str:
    removed = 1
    while removed:
        text, removed = re.subn(r"[(\[{][^()\[\]{}]*[)\]}]", "", text)
    return text
