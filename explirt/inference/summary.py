"""Summaries as text, HTML and LaTeX."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary
from statsmodels.iolib.table import SimpleTable

_WIDTH = 88
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\n": " ",
    }
)


def format_number(value: Any) -> str:
    """Write a cell: three decimals where those say enough, significant digits elsewhere, nothing for NaN."""
    if not isinstance(value, float | np.floating):
        return "" if value is None or value is pd.NA else str(value)
    if np.isnan(value):
        return ""
    return f"{value + 0.0:.3f}" if value == 0 or 1e-3 <= abs(float(value)) < 1e9 else f"{value:.2e}"


def _cells(table: pd.DataFrame) -> list[list[str]]:
    def cell(value: Any, column: str) -> str:
        is_pvalue = column.startswith(("P>", "pvalue")) and isinstance(value, float) and not np.isnan(value)
        return f"{value:.3f}" if is_pvalue else format_number(value)

    columns = [str(column) for column in table.columns]
    labels = [", ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in table.index]
    rows = zip(labels, table.itertuples(index=False, name=None), strict=True)
    return [["", *columns], *([label, *map(cell, row, columns)] for label, row in rows)]


def _panels(widths: Sequence[int]) -> list[list[int]]:
    """Split the columns of a wide table into panels that stand one below another."""
    panels: list[list[int]] = [[]]
    for column in range(1, len(widths)):
        if len(panels[-1]) > 2 and sum(widths[at] + 2 for at in [*panels[-1], column]) > _WIDTH + 12:
            panels.append([])
        panels[-1].append(column)
    return panels


class Summary(summary.Summary):
    """A title, facts about the fit, titled tables and notes. Labels are escaped in HTML and LaTeX.

    Parameters
    ----------
    title : str
    facts : mapping
        Name to value, shown above the tables.
    frames : mapping
        Heading to table. Empty tables are left out.
    notes : sequence of str
    """

    def __init__(
        self, title: str, facts: Mapping[str, Any], frames: Mapping[str, pd.DataFrame], notes: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.title, self.notes = title, list(notes)
        self.facts = {name: format_number(value) for name, value in facts.items()}
        self.frames = {heading: frame for heading, frame in frames.items() if len(frame)}
        self._grids = {heading: _cells(frame) for heading, frame in self.frames.items()}
        self.tables = [SimpleTable([list(fact) for fact in self.facts.items()] or [[""]], title=title)]
        self.tables += [SimpleTable(grid[1:], grid[0], title=heading) for heading, grid in self._grids.items()]

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes at the end."""
        self.notes += etext

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self) -> str:
        """Return the summary as plain text."""
        lines = [self.title, "=" * _WIDTH, *self._fact_lines()]
        for heading, grid in self._grids.items():
            widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
            lines += ["", heading, "-" * _WIDTH]
            for number, panel in enumerate(_panels(widths)):
                rows = ([row[0].ljust(widths[0]), *(row[at].rjust(widths[at]) for at in panel)] for row in grid)
                lines += [""] * (number > 0) + ["  ".join(row).rstrip() for row in rows]
        lines.append("=" * _WIDTH)
        return "\n".join(lines + [textwrap.fill(note, _WIDTH, subsequent_indent="  ") for note in self.notes])

    def _fact_lines(self) -> list[str]:
        """Give a long fact its own line and set the short ones in two columns."""
        half = _WIDTH // 2 - 2
        long = [f"{name}: {value}" for name, value in self.facts.items() if len(name + value) + 2 > half]
        short = [f"{name}:" + value.rjust(half - len(name) - 1) for name, value in self.facts.items()]
        short = [text for text, fact in zip(short, self.facts.items(), strict=True) if len("".join(fact)) + 2 <= half]
        middle = (len(short) + 1) // 2
        return long + ["    ".join(short[row::middle]) for row in range(middle)]

    def as_html(self) -> str:
        """Return the summary as HTML tables."""

        def table(caption: str, rows: Sequence[Sequence[str]], headed: bool) -> str:
            lines = [f'<table class="simpletable">\n<caption>{html.escape(caption)}</caption>']
            for number, row in enumerate(rows):
                tags = ["th"] + ["th" if headed and number == 0 else "td"] * (len(row) - 1)
                cells = (f"<{tag}>{html.escape(text)}</{tag}>" for tag, text in zip(tags, row, strict=True))
                lines.append(f"<tr>{''.join(cells)}</tr>")
            return "\n".join([*lines, "</table>"])

        parts = [table(self.title, list(self.facts.items()), False)]
        parts += [table(heading, grid, True) for heading, grid in self._grids.items()]
        return "\n".join(parts + [f"<p>{html.escape(note)}</p>" for note in self.notes])

    def as_latex(self) -> str:
        """Return the summary as LaTeX tables, which need the package ``booktabs``."""

        def table(caption: str, rows: Sequence[Sequence[str]], headed: bool) -> str:
            lines = [" & ".join(text.translate(_LATEX) for text in row) + r" \\" for row in rows]
            lines[1:1] = [r"\midrule"] * headed
            start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1 if rows else 1)}}}"
            heading = rf"\textbf{{{caption.translate(_LATEX)}}}\par"
            body = [heading, start, r"\toprule", *lines, r"\bottomrule", r"\end{tabular}"]
            return "\n".join([r"\begin{center}", *body, r"\end{center}"])

        parts = [table(self.title, list(self.facts.items()), False)]
        parts += [table(heading, grid, True) for heading, grid in self._grids.items()]
        return "\n\n".join(parts + [note.translate(_LATEX) for note in self.notes])
