"""Formula text to typed terms. Nothing here knows the data."""

from explirt.formula.parser import parse_formula, parse_terms
from explirt.formula.terms import BarTerm, Loading, ParsedFormula

__all__ = ["BarTerm", "Loading", "ParsedFormula", "parse_formula", "parse_terms"]
