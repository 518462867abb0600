"""Taking a whole formula apart."""

from collections.abc import Hashable
from functools import lru_cache

from explirt.errors import FormulaError
from explirt.formula.bars import read_bar
from explirt.formula.plain import read_expression, read_terms
from explirt.formula.spans import Span
from explirt.formula.terms import BarTerm, ParsedFormula


def parse_formula(text: str) -> ParsedFormula:
    """Take a model formula apart into its response, fixed part, offsets and bar terms.

    Parameters
    ----------
    text : str
        Such as ``"y ~ btype + anger + (1 | person)"``.

    Returns
    -------
    ParsedFormula

    Raises
    ------
    FormulaError
        If the text cannot be read. The message marks the place.
    """
    return _take_apart(_whole(text, "The formula", "y ~ x + (1 | person)"))


@lru_cache(maxsize=256)
def _take_apart(whole: Span) -> ParsedFormula:
    sides, tildes = whole.split("~")
    if not tildes:
        raise whole.error("The formula has no ~. Write the response first: y ~ x + (1 | person).")
    if len(tildes) > 1:
        raise tildes[1].error("A formula has only one ~.")
    if not sides[0].text:
        raise tildes[0].error("The response is missing. Name its column left of ~.")
    response, failures = _read_response(sides[0].unwrapped())
    return ParsedFormula(whole.source, response, failures, *_read_right_side(sides[1]))


def parse_terms(text: str, argument: str) -> str:
    """Check a right-hand side that has no bars, and return it without a leading ``~``.

    Parameters
    ----------
    text : str
        Such as ``"gender + ses"``.
    argument : str
        The name of the argument that held the text, for error messages.
    """
    span = _whole(text, argument, "gender + ses")
    if span.text.startswith("~"):
        span = span.between(span.start + 1, span.end)
    try:
        if tildes := span.split("~")[1]:
            raise tildes[0].error("Give the terms alone, with no response: gender + ses.")
        read_terms(span)
    except FormulaError as error:
        raise FormulaError(f"In {argument}: {error}") from None
    return span.text


def _whole(text: str, argument: str, example: str) -> Span:
    if not isinstance(text, str):
        raise FormulaError(f"{argument} must be text such as {example!r}, not a {type(text).__name__}.")
    return Span(text, 0, 0).between(0, len(text))


def _read_response(left: Span) -> tuple[str, str | None]:
    if (arguments := left.argument_of("cbind")) is not None:
        counts = arguments.split(",")[0]
        if len(counts) != 2:
            raise left.error("cbind() takes two counts: cbind(successes, failures).")
        return read_expression(counts[0]), read_expression(counts[1])
    if [token.kind for token in left.tokens] not in (["name"], ["python"]):
        raise left.error(
            "The response must be one column or one call, such as np.log(y) or I(y - 1). For counts out of several "
            "trials write cbind(successes, failures)."
        )
    read_terms(left)
    return left.text, None


def _read_right_side(right: Span) -> tuple[str, tuple[str, ...], tuple[BarTerm, ...]]:
    fixed: list[str] = []
    offsets: list[str] = []
    bars: dict[Hashable, BarTerm] = {}
    for subtracted, term in right.summands():
        offset, levels = term.unwrapped().argument_of("offset"), read_bar(term)
        if subtracted and (levels or offset is not None):
            raise term.error("A bar term or an offset cannot be subtracted. Add it with +, or remove it.")
        if levels.keys() & bars.keys():
            raise term.error("This bar term repeats the effects of an earlier one. Remove one of them.")
        if offset is not None:
            if offset.text in offsets:
                raise term.error("This offset is repeated. Remove one of them.")
            offsets.append(read_expression(offset))
        elif levels:
            bars |= levels
        else:
            read_terms(term)
            fixed.append(f"{'-' if subtracted else '+'} {term.text}")
    text = " ".join(fixed).removeprefix("+ ") or "1"
    read_terms(Span(text, 0, len(text)))
    return text, tuple(offsets), tuple(bars.values())
