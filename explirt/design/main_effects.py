"""Formulas that only add up columns, such as ``0 + item + ses``, coded straight from a table's codes.

They give formulaic's columns under formulaic's names. formulaic makes a sparse matrix for each level of a factor,
which for hundreds of items takes longer than the fit.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from explirt.design.table import Table


class MainEffects(NamedTuple):
    """The columns of such a formula. The first two fields are named as in ``formulaic.ModelSpec``.

    Attributes
    ----------
    variables : dict
        Each term's variable; None for the intercept.
    levels : dict
        The levels of the terms that are factors.
    """

    column_names: list[str]
    term_indices: dict[str, list[int]]
    variables: dict[str, str | None]
    levels: dict[str, pd.Index]

    @classmethod
    def lay_out(cls, variables: dict[str, str | None], levels: Mapping[str, pd.Index]) -> "MainEffects":
        """Give treatment contrasts to all factors but, where there is no intercept, the first."""
        names: list[str] = []
        positions, spans_intercept = {}, None in variables.values()
        for term, variable in variables.items():
            if term in levels:
                template = "{}[T.{}]" if spans_intercept else "{}[{}]"
                own = [template.format(term, level) for level in levels[term].to_list()[spans_intercept:]]
                spans_intercept = True
            else:
                own = ["Intercept" if variable is None else term]
            positions[term] = list(range(len(names), len(names) + len(own)))
            names += own
        return cls(names, positions, variables, dict(levels))

    def matrix(self, table: Table, rows: np.ndarray) -> sparse.csr_array:
        """Encode some rows. Each term has at most one entry in a row, and none for a missing cell."""
        shape = len(rows), len(self.variables)
        values, columns = np.zeros(shape), np.zeros(shape, np.int32)
        for t, (term, name) in enumerate(self.variables.items()):
            at = self.term_indices[term]
            if name is None:
                values[:, t], columns[:, t] = 1.0, at[0]
                continue
            codes = table[name].codes[rows]
            if term in self.levels:
                place = np.append(table.positions(name, self.levels[term]) - len(self.levels[term]) + len(at), -1)
                values[:, t], columns[:, t] = (place >= 0)[codes], np.append(at, 0)[place][codes]
            else:
                values[:, t], columns[:, t] = np.append(table.numbers(name, "the formula"), 0.0)[codes], at[0]
        starts = np.arange(len(rows) + 1, dtype=np.int32) * shape[1]
        matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(rows), len(self.column_names)))
        matrix.eliminate_zeros()
        return matrix
