"""Bar terms: the factors of each, and the columns that multiply them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from explirt.design.encoding import Encoded, Encoder, terms_of
from explirt.design.matrices import some_columns
from explirt.design.rank import independent_columns, report_aliased
from explirt.design.table import UNLABELLED, Table, meet
from explirt.errors import LimitError, ModelError
from explirt.formula import BarTerm, Loading

MAX_FACTORS = 100
TOP_FACTOR = "theta"


@dataclass(frozen=True)
class Part:
    """Columns of a bar term: those of ``encoder``, or the ``pairs`` of one of them and a column of ``multiplier``."""

    encoder: Encoder
    multiplier: Encoder | None = None
    pairs: np.ndarray | None = None

    def encode(self, table: Table, context: Mapping[str, Any]) -> Encoded:
        """Encode other data."""
        encoded = self.encoder.encode(table, context)
        if self.multiplier is None:
            return encoded
        matrix, classes = _products(encoded, self.multiplier.encode(table, context))
        return Encoded(matrix[:, self.pairs], classes)


def _products(inner: Encoded, outer: Encoded) -> Encoded:
    """Multiply every column of one matrix by every column of another."""
    classes = meet([inner.classes, outer.classes])
    left, right = inner.at(classes.first), outer.at(classes.first).tocoo()
    spread = left[right.row].tocoo()
    at = right.row[spread.row], right.col[spread.row] * left.shape[1] + spread.col
    shape = len(classes.first), left.shape[1] * right.shape[1]
    return Encoded(sparse.csr_array((spread.data * right.data[spread.row], at), shape), classes)


@dataclass(frozen=True)
class RandomTerm:
    """What was learnt about one bar term.

    Attributes
    ----------
    factors : tuple of str
        The random variables; under ``second_order`` the higher-order one is last.
    columns : tuple of str
        The loadings' columns, or without ``load()`` the effects themselves.
    factor_of : ndarray of int, by column
    units : sparse array
        Columns by columns: the scale on which they are of order 1.
    flat, totals : ndarray, by column
        Coefficients that make every loading about 1; and each column's sum over the distinct rows, such as items.
    by_levels : Index
        The levels of ``gr(by=)``; one empty label without it.
    """

    bar: BarTerm
    parts: tuple[Part, ...]
    factors: tuple[str, ...]
    columns: tuple[str, ...]
    factor_of: np.ndarray
    units: sparse.csr_array
    flat: np.ndarray
    totals: np.ndarray
    by_levels: pd.Index

    @property
    def has_loadings(self) -> bool:
        """Whether the columns have coefficients of their own."""
        return bool(self.bar.loadings)


class _Learnt(NamedTuple):
    part: Part
    encoded: Encoded
    factors: list[str]  # By column.
    columns: list[str]
    units: list[sparse.csr_array]
    flat: list[np.ndarray]


def _loading_text(loading: Loading, table: Table) -> str:
    """Give a lone factor, such as the item, a loading for each level, and other formulas an intercept."""
    terms = [factors for factors in terms_of(loading.formula).values() if factors]
    lone = len(terms) == 1 and all(f.labelled or (f.bare and not table[f.bare].is_numeric) for f in terms[0])
    return f"{loading.formula} - 1" if lone else loading.formula


def _learn_part(bar: BarTerm, loading: Loading | None, table: Table, context: Mapping[str, Any]) -> _Learnt:
    encoder, encoded = Encoder.learn(_loading_text(loading, table) if loading else bar.effects or "", table, context)
    multiplier, names, width = None, encoder.names, len(encoder.names)
    if loading and loading.multiplier:
        multiplier, scales = Encoder.learn(f"0 + {loading.multiplier}", table, context)
        encoded = _products(encoded, scales)
    factors = multiplier.names if multiplier else [TOP_FACTOR] if loading else names
    if len(factors) > MAX_FACTORS:
        raise LimitError(
            f"{bar.text} has {len(factors)} random effects for each group, and the limit is {MAX_FACTORS}. For "
            "one variance over many levels write (1 | a:b)."
        )
    counts, filled = encoded.counts, np.flatnonzero(np.bincount(encoded.matrix.indices))
    if not len(filled):
        raise ModelError(f"Every column of {bar.text} is 0 in these data. Remove the term.")
    kept, units, flat = [], [], []
    for k in np.unique(filled // width):  # The columns of different factors need not be independent.
        candidates = filled[filled // width == k]
        matrix = some_columns(encoded.matrix, candidates)
        basis = independent_columns(matrix, counts)
        kept += candidates[basis.kept].tolist()
        units.append(basis.units)
        flat.append(basis.solve((matrix.T @ counts)[basis.kept]))
    if multiplier is None:
        report_aliased([names[column] for column in sorted(set(filled) - set(kept))], bar.text)
    part = Part(encoder, multiplier, np.array(kept)) if multiplier else Part(encoder.keeping(np.array(kept)))
    by_column = [factors[at // width if loading else at] for at in kept], [names[at % width] for at in kept]
    return _Learnt(
        part, Encoded(some_columns(encoded.matrix, np.array(kept)), encoded.classes), *by_column, units, flat
    )


def learn_term(bar: BarTerm, table: Table, context: Mapping[str, Any]) -> tuple[RandomTerm, list[Encoded]]:
    """Learn a bar term from the fitted data, and encode them."""
    learnt = [_learn_part(bar, loading, table, context) for loading in bar.loadings or (None,)]
    factors: list[str] = []
    factor_of: list[int] = []
    for part in learnt:
        own = list(dict.fromkeys(part.factors))
        factor_of += [len(factors) + own.index(name) for name in part.factors]
        factors += own
    if bar.structure == "second_order":
        if len(factors) < 3:
            raise ModelError(
                f"{bar.text} has {len(factors)} domains, and a higher-order factor needs three. Let them correlate."
            )
        factors.append(TOP_FACTOR)
    units = [block for part in learnt for block in part.units]
    term = RandomTerm(
        bar=bar,
        parts=tuple(part.part for part in learnt),
        factors=tuple(factors),
        columns=tuple(name for part in learnt for name in part.columns),
        factor_of=np.array(factor_of),
        units=units[0] if len(units) == 1 else sparse.csr_array(sparse.block_diag(units)),
        flat=np.concatenate([block for part in learnt for block in part.flat]),
        totals=np.concatenate([part.encoded.matrix.sum(axis=0) for part in learnt]),
        by_levels=table[bar.by].labels if bar.by else UNLABELLED,
    )
    return term, [part.encoded for part in learnt]
