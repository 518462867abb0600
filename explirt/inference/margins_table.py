"""Marginal effects as the user gets them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from explirt.inference.intervals import critical_value, reference
from explirt.inference.summary import Summary

METHODS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


@dataclass(frozen=True)
class Margins:
    """Marginal effects under statsmodels' names. They are labelled by variable, and then by any category.

    Attributes
    ----------
    margeff : Series
    margeff_cov : DataFrame
    margeff_options : dict
    """

    margeff: pd.Series
    margeff_cov: pd.DataFrame
    margeff_options: dict[str, Any]
    df: float | None
    notes: Sequence[str]

    @property
    def margeff_se(self) -> pd.Series:
        """The standard errors, by the delta method."""
        return pd.Series(np.sqrt(np.diag(self.margeff_cov)), self.margeff.index)

    @property
    def tvalues(self) -> pd.Series:
        """Each effect over its standard error."""
        return self.margeff / self.margeff_se.where(self.margeff_se > 0)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values."""
        return pd.Series(2 * reference(self.df).sf(self.tvalues.abs()), self.margeff.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the lower and upper limits, in the columns 0 and 1."""
        reach = critical_value(alpha, self.df) * self.margeff_se
        return pd.DataFrame({0: self.margeff - reach, 1: self.margeff + reach})

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each effect, under statsmodels' headings."""
        letter, limits = "z" if self.df is None else "t", self.conf_int(alpha)
        columns = {METHODS[self.margeff_options["method"]]: self.margeff, "Std. Err.": self.margeff_se}
        columns |= {letter: self.tvalues, f"Pr(>|{letter}|)": self.pvalues}
        return pd.DataFrame(columns | {"Conf. Int. Low": limits[0], "Cont. Int. Hi.": limits[1]})

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the table, for printing or as HTML or LaTeX."""
        table = self.summary_frame(alpha)
        letter = table.columns[2]
        table.columns = [table.columns[0], "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        facts = {name.capitalize(): value for name, value in self.margeff_options.items()}
        return Summary("Marginal effects", facts, {"Effects": table}, self.notes)

    def __repr__(self) -> str:
        return self.summary().as_text()
