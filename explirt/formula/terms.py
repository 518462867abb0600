"""The parts of a model formula."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Loading:
    """One summand of a bar term, such as ``load(item):domain``.

    Attributes
    ----------
    formula : str
        What the loadings are linear in, as formulaic text.
    multiplier : str or None
        The formulaic term whose columns each get a factor; None for a single factor.
    """

    formula: str
    multiplier: str | None


@dataclass(frozen=True)
class BarTerm:
    """The random effects of one grouping factor.

    Attributes
    ----------
    text : str
        The term as written, except that each level of ``school/person`` is spelt out.
    grouping : tuple of str
        The columns whose combinations are the groups.
    by : str or None
        The column whose levels each get a covariance matrix.
    structure : {"us", "diag", "cs", "ar1", "second_order"}
        The form of the covariance matrix.
    effects : str or None
        The formulaic text left of the bar; None for a term with ``load()``.
    loadings : tuple of Loading
        Empty for a term without ``load()``.
    """

    text: str
    grouping: tuple[str, ...]
    by: str | None
    structure: str
    effects: str | None
    loadings: tuple[Loading, ...]


@dataclass(frozen=True)
class ParsedFormula:
    """A model formula taken apart.

    Attributes
    ----------
    text : str
        The formula as written.
    response : str
        The left side, or the first argument of ``cbind``: a column name or an expression.
    failures : str or None
        The second argument of ``cbind``, a Python expression.
    fixed : str
        The right side without bar terms and offsets, as formulaic text.
    offsets : tuple of str
        The Python expression in each ``offset()``.
    bars : tuple of BarTerm
        The random effects, in the order written.
    """

    text: str
    response: str
    failures: str | None
    fixed: str
    offsets: tuple[str, ...]
    bars: tuple[BarTerm, ...]
