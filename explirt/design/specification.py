"""The arguments of a model, checked as far as is possible without data."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from explirt.design.encoding import variables_of
from explirt.errors import ModelError
from explirt.families import Family
from explirt.formula import BarTerm, ParsedFormula, parse_formula


def expression(code: str) -> str:
    """Write a column or a Python expression as a formula of one column."""
    return f"0 + {code}" if code.startswith("{") else f"0 + I({code})"


def bar_texts(bar: BarTerm) -> list[str]:
    """List the formulas inside a bar term."""
    multipliers = [f"0 + {loading.multiplier}" for loading in bar.loadings if loading.multiplier]
    return [bar.effects] if bar.effects else [loading.formula for loading in bar.loadings] + multipliers


@dataclass(frozen=True)
class Specification:
    """What the user asked for; `explirt.glmm` documents the fields.

    ``context`` holds the functions and constants that the formulas take from the caller.
    """

    formula: str
    family: Family
    person: str | None = None
    item: str | None = None
    thresholds: tuple[str, ...] = ()
    latent_regression: str | None = None
    guessing: str | None = None
    offset: str | None = None
    trials: str | None = None
    weights: str | None = None
    freq_weights: str | None = None
    fixed: dict[str, float] = field(default_factory=dict)
    equal: tuple[tuple[str, ...], ...] = ()
    priors: dict[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        family, parsed = self.family, self.parsed
        if self.thresholds and family.support != "categories":
            raise ModelError(f"thresholds= needs an ordinal or nominal family, not {family.name!r}. Set family=.")
        if (self.trials or parsed.failures) and family.support != "trials":
            raise ModelError(f"trials= and cbind() need the binomial family, not {family.name!r}.")
        if self.trials and parsed.failures:
            raise ModelError("Give the trials once: either trials= or cbind(successes, failures).")
        if len({frozenset(bar.grouping) for bar in parsed.bars if bar.loadings}) > 1:
            raise ModelError("All load() terms must have one grouping factor. Give the others ordinary effects.")
        if self.latent_regression and not parsed.bars:
            raise ModelError("latent_regression= shifts the persons' effects. Add a term such as (1 | person).")

    @cached_property
    def parsed(self) -> ParsedFormula:
        """The formula taken apart."""
        return parse_formula(self.formula)

    @property
    def fixed_text(self) -> str:
        """The fixed part. Thresholds take the place of an intercept, so with them factors always get contrasts."""
        return self.parsed.fixed + " + 1" * (self.family.support == "categories")

    @property
    def set_columns(self) -> tuple[str, ...]:
        """The columns whose levels each get a set of the family's own coefficients."""
        return (self.guessing,) if self.guessing else self.thresholds

    @property
    def response_column(self) -> str | None:
        """The response's column, unless it is an expression."""
        plain = re.fullmatch(r"([\w.]+)|`([^`]+)`|Q\(['\"]([^'\"]+)['\"]\)", self.parsed.response)
        return plain[plain.lastindex or 0] if plain else None

    @property
    def response_texts(self) -> list[str]:
        """The response and the failures as formulas."""
        response = f"0 + `{self.response_column}`" if self.response_column else expression(self.parsed.response)
        return [response, expression(self.parsed.failures)] if self.parsed.failures else [response]

    @property
    def predictor_texts(self) -> list[str]:
        """Every formula on the right side, and the latent regression."""
        texts = [self.parsed.fixed, *map(expression, self.parsed.offsets), self.latent_regression or "1"]
        return texts + [text for bar in self.parsed.bars for text in bar_texts(bar)]

    def variables(self, texts: list[str], columns: Collection[Any]) -> list[str]:
        """Name the columns that some formulas need."""
        return [name for text in texts for name in variables_of(text, columns, self.context)]

    def predictor_roles(self, columns: Collection[Any]) -> dict[str, str]:
        """Name the columns that a prediction needs beside the groups, each with where it was asked for."""
        roles = dict.fromkeys(self.variables(self.predictor_texts, columns), "the formula")
        roles |= {bar.by: "gr()" for bar in self.parsed.bars if bar.by}
        roles |= dict.fromkeys(self.variables([self.latent_regression or "1"], columns), "latent_regression=")
        roles |= dict.fromkeys(self.set_columns, "guessing=" if self.guessing else "thresholds=")
        return roles | ({self.offset: "offset="} if self.offset else {})

    def response_roles(self, columns: Collection[Any]) -> dict[str, str]:
        """Name the columns that make the response."""
        roles = dict.fromkeys(self.variables(self.response_texts, columns), "the formula's response")
        return roles | ({self.trials: "trials="} if self.trials else {})

    def group_roles(self) -> dict[str, str]:
        """Name the grouping columns."""
        return {name: f"the term {bar.text}" for bar in self.parsed.bars for name in bar.grouping}
