"""Stretches of formula text that are split on formulaic's tokens and remember where they stand."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from formulaic.errors import FormulaSyntaxError
from formulaic.parser.algos import tokenize

from explirt.errors import FormulaError


@dataclass(frozen=True)
class Span:
    """The characters ``source[start:end]``; ``kind`` is formulaic's token kind if they are one token."""

    source: str
    start: int
    end: int
    kind: str = ""

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def between(self, start: int, end: int) -> "Span":
        """Return another stretch of the same source, without the white space at its ends."""
        text = self.source[start:end]
        start += len(text) - len(text.lstrip())
        return Span(self.source, start, start + len(text.strip()))

    def error(self, message: str) -> FormulaError:
        """Make an error that shows the formula with carets under this span."""
        line = re.sub(r"\s", " ", self.source)
        return FormulaError(f"{message}\n\n    {line}\n    {' ' * self.start}{'^' * max(self.end - self.start, 1)}")

    def relay(self, error: Exception) -> FormulaError:
        """Restate an error that formulaic raised on this span's text, pointing at the token that it marked."""
        if not isinstance(error, FormulaSyntaxError):
            reason = f": {error.msg}" if isinstance(error, SyntaxError) else ""
            return self.error(
                f"This cannot be read{reason}. Check its operators, quotes and parentheses. Inside a call the code is "
                "Python: write C(x) for as.factor(x), and Q('class') for a name that is a keyword."
            )
        message, _, shown = re.sub(r"\x1b\[[\d;]*m", "", str(error)).partition("\n\n")
        first, last = shown.find("\u29db"), shown.find("\u29da")
        place = self.between(self.start + first, self.start + last - 1) if 0 <= first < last else self
        return place.error(message)

    @cached_property
    def tokens(self) -> list["Span"]:
        """Formulaic's tokens with their quoting marks, and with fused operators such as ``~-`` taken apart."""
        try:
            found = list(tokenize(self.text))
        except FormulaSyntaxError as error:
            raise self.relay(error) from None
        tokens = []
        for token in found:
            assert token.kind is not None and token.source_start is not None and token.source_end is not None
            start, end = self.start + token.source_start, self.start + token.source_end + 1
            if self.source[start] in "`{%":
                tokens.append(Span(self.source, start, min(end + 1, self.end), token.kind.value))
            elif token.kind.value == "operator":
                symbols = re.compile(r"\|\||\*\*|\S").finditer(self.source, start, end)
                tokens += [Span(self.source, *symbol.span(), "operator") for symbol in symbols]
            else:
                tokens.append(Span(self.source, start, end, token.kind.value))
        return tokens

    def outer_tokens(self) -> Iterator["Span"]:
        """Yield the tokens outside all brackets, and each outermost bracketed stretch as one token."""
        opened: list[Span] = []
        for token in self.tokens:
            if token.kind != "context":
                if not opened:
                    yield token
            elif token.text in "([":
                opened.append(token)
            elif not opened or opened[-1].text + token.text not in ("()", "[]"):
                raise token.error("This bracket closes nothing. Remove it or add its partner.")
            else:
                first = opened.pop()
                if not opened:
                    yield Span(self.source, first.start, token.end, "context")
        if opened:
            raise opened[-1].error("This bracket is never closed. Remove it or add its partner.")

    def split(self, *symbols: str) -> tuple[list["Span"], list["Span"]]:
        """Cut at the given operators outside brackets; return the pieces and the operators between them."""
        cuts = [token for token in self.outer_tokens() if token.kind == "operator" and token.text in symbols]
        starts, ends = [self.start, *(cut.end for cut in cuts)], [*(cut.start for cut in cuts), self.end]
        return [self.between(start, end) for start, end in zip(starts, ends, strict=True)], cuts

    def summands(self) -> list[tuple[bool, "Span"]]:
        """Cut at + and -, and say of each piece whether it is subtracted."""
        pieces, signs = self.split("+", "-")
        if not pieces[-1].text:
            raise (signs[-1] if signs else self).error("A term is missing here. Write 1 for an intercept alone.")
        summands, subtracted = [], False
        for sign, piece in zip(["+", *(sign.text for sign in signs)], pieces, strict=True):
            subtracted ^= sign == "-"
            if piece.text:
                summands.append((subtracted, piece))
                subtracted = False
        return summands

    def inside(self) -> "Span | None":
        """Return what stands in the parentheses, if one pair encloses the whole span."""
        whole = self.text.startswith("(") and len(list(self.outer_tokens())) == 1
        return self.between(self.start + 1, self.end - 1) if whole else None

    def unwrapped(self) -> "Span":
        """Remove every pair of parentheses that encloses the whole span."""
        span = self
        while (inner := span.inside()) is not None:
            span = inner
        return span

    def argument_of(self, function: str) -> "Span | None":
        """Return the argument text, if the span is exactly one call of ``function``."""
        if not (self.text.startswith(f"{function}(") and self.text.endswith(")") and len(self.tokens) == 1):
            return None
        # The arguments may be Python that formulaic cannot tokenize, so match the brackets on the bare text.
        depth, bare = 0, self.unquoted()[len(function) : -1]
        for character in bare:
            depth += (character == "(") - (character == ")")
            if depth == 0:
                return None
        return self.between(self.start + len(function) + 1, self.end - 1)

    def unquoted(self) -> str:
        """Return the text with strings and backticked names blanked, so that positions stay."""
        return re.sub(r"`[^`]*`|\"[^\"]*\"|'[^']*'", lambda quoted: "_" * len(quoted[0]), self.text)

    def find_call(self, *functions: str) -> "Span | None":
        """Return the name in the first call of any of the functions, however deep it stands."""
        found = re.search(rf"(?<![\w.])({'|'.join(functions)})(?=\s*\()", self.unquoted())
        return found and self.between(self.start + found.start(), self.start + found.end())
