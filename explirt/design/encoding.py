"""Bar-free formula text to a sparse matrix, by formulaic, with one row for each distinct row of its variables."""

import ast
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import DataMismatchWarning
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from scipy import sparse

from explirt.design.main_effects import MainEffects
from explirt.design.matrices import some_columns, some_rows
from explirt.design.table import Classes, Table, classes_of, meet
from explirt.errors import DataError, FormulaError, LimitError, listing

MAX_PARAMETERS = 5000
_TIMES = ("date", "time", "datetime", "datetime64", "timedelta", "timedelta64")
_FROM_R = {
    "name 'factor'": "R's factor(x) is C(x) here.",
    "name 'relevel'": "Choose the reference level with C(x, Treatment('level')).",
    "name 'ns'": "R's ns(x, df) is cr(x, df, constraints='center') here.",
    "name 'sqrt'": "Write np.sqrt(x).",
    "name 'ifelse'": "R's ifelse() is np.where() here.",
    "xor'": "A power is written x ** 2.",
}


class Factor(NamedTuple):
    """One factor of a term: ``bare`` if it is a column as it stands, ``labelled`` if it is ``C()`` of one."""

    names: tuple[str, ...]
    functions: tuple[str, ...]
    bare: str | None
    labelled: str | None


@lru_cache(maxsize=1024)
def _read_factor(code: str) -> Factor:
    aliases: dict[str, str] = {}
    tree = ast.parse(sanitize_variable_names(code, {}, aliases).strip(), mode="eval").body

    def column(node: Any) -> str | None:
        match node:
            case ast.Name(id=name):
                return aliases.get(name, name)
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return name
        return None

    nodes = list(ast.walk(tree))
    called = [node.func for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    names = [name for node in nodes if node not in called and (name := column(node)) is not None]
    labelled = column(tree.args[0]) if isinstance(tree, ast.Call) and column(tree.func) == "C" and tree.args else None
    return Factor(tuple(dict.fromkeys(names)), tuple(node.id for node in called), column(tree), labelled)


@lru_cache(maxsize=1024)
def _formula(text: str) -> Any:
    return Formula(text)


@lru_cache(maxsize=1024)
def terms_of(text: str) -> dict[str, tuple[Factor, ...]]:
    """List the factors of each term; the intercept, ``"1"``, has none."""

    def read(factor: Any) -> Factor:
        is_name = factor.eval_method.value == "lookup"
        return Factor((factor.expr,), (), factor.expr, None) if is_name else _read_factor(factor.expr)

    terms = _formula(text)
    return {str(t): tuple(read(f) for f in t.factors if f.eval_method.value != "literal") for t in terms}


def factors_of(text: str) -> list[Factor]:
    """List the factors of all terms."""
    return [factor for factors in terms_of(text).values() for factor in factors]


def variables_of(text: str, columns: Collection[Any], context: Mapping[str, Any]) -> list[str]:
    """Name the columns that a formula needs. Functions and constants may come from the caller's variables."""

    def is_column(name: str, factor: Factor) -> bool:
        return name in columns or name in (factor.bare, factor.labelled) or not (name in TRANSFORMS or name in context)

    return list(dict.fromkeys(name for factor in factors_of(text) for name in factor.names if is_column(name, factor)))


def _main_effects(text: str, levels: Mapping[str, pd.Index]) -> MainEffects | None:
    """Lay out a formula whose every term is the intercept, a column, or ``C()`` of one; otherwise give None."""
    variables: dict[str, str | None] = {}
    for term, factors in terms_of(text).items():
        variables[term] = factors[0].bare or factors[0].labelled if factors else None
        if term not in ((variables[term], f"C({variables[term]})") if factors else ("1",)):
            return None
    if len(set(variables.values())) < len(variables):  # As in x + C(x), where x is both a number and a label.
        return None
    factor_levels = {term: levels[name] for term, name in variables.items() if name and name in levels}
    return MainEffects.lay_out(variables, factor_levels)


class Encoded(NamedTuple):
    """A matrix with a row for each class of a table's rows."""

    matrix: sparse.csr_array
    classes: Classes

    @property
    def counts(self) -> np.ndarray:
        """How many rows of the table each row of the matrix stands for."""
        codes = self.classes.codes
        return np.array([len(codes)] if len(self.classes.first) == 1 else np.bincount(codes), float)

    def at(self, rows: np.ndarray) -> sparse.csr_array:
        """Give the matrix for some rows of the table."""
        return self.matrix if rows is self.classes.first else some_rows(self.matrix, self.classes.codes.take(rows))


@dataclass(frozen=True)
class Encoder:
    """What formulaic learnt from the fitted data, by which new data are coded in the same way.

    Attributes
    ----------
    spec : formulaic.ModelSpec or MainEffects
    levels : dict
        For each variable that is read as labels, its levels.
    kept : ndarray of int
        The columns of ``spec`` that are used.
    """

    text: str
    variables: tuple[str, ...]
    levels: dict[str, pd.Index]
    spec: Any
    kept: np.ndarray

    @classmethod
    def learn(cls, text: str, table: Table, context: Mapping[str, Any]) -> tuple["Encoder", Encoded]:
        """Learn levels and transforms from a table, and encode it."""
        key = tuple(terms_of(text))
        if key not in table.encoded:  # The item's columns often recur in load().
            table.encoded[key] = cls._learn(text, table, context)
        encoder, encoded = table.encoded[key]
        return replace(encoder, text=text), encoded

    @classmethod
    def _learn(cls, text: str, table: Table, context: Mapping[str, Any]) -> tuple["Encoder", Encoded]:
        variables = tuple(variables_of(text, table.columns, context))
        labelled = {factor.labelled for factor in factors_of(text)}
        levels = {name: table[name].labels for name in variables if name in labelled or not table[name].is_numeric}
        for term, factors in terms_of(text).items():
            _require_moderate(term, factors, levels, table)
        blank = cls(text, variables, levels, _main_effects(text, levels) or _formula(text), np.zeros(0, int))
        encoded, spec = blank._materialize(table, context)
        if encoded.matrix.shape[1] > MAX_PARAMETERS:
            raise _too_wide(text, encoded.matrix.shape[1])
        return cls(text, variables, levels, spec, np.arange(encoded.matrix.shape[1])), encoded

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        names = self.spec.column_names
        return [names[column] for column in self.kept]

    @property
    def is_one_number(self) -> bool:
        """Whether there is one column, which does not stand for a level of a factor."""
        return len(self.kept) == 1 and not self.names[0].endswith("]")

    @property
    def spec_columns(self) -> dict[str, list[int]]:
        """Each term's columns in ``spec``; a factor with one level has none."""
        return {str(term): at for term, at in self.spec.term_indices.items()}

    @property
    def term_columns(self) -> dict[str, list[int]]:
        """The positions of each term's columns."""
        place = {column: position for position, column in enumerate(self.kept.tolist())}
        columns = {term: [place[c] for c in at if c in place] for term, at in self.spec_columns.items()}
        return {term: at for term, at in columns.items() if at}

    @property
    def states(self) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """The state of each transform and the levels of each factor, by its code, as formulaic keeps them."""
        if isinstance(self.spec, MainEffects):
            return {}, {term: levels.to_list() for term, levels in self.spec.levels.items()}
        states = self.spec.encoder_state.items()
        categories = {code: list(state["categories"]) for code, (_, state) in states if "categories" in state}
        return self.spec.transform_state, categories

    def keeping(self, positions: np.ndarray) -> "Encoder":
        """Leave out the other columns."""
        return replace(self, kept=self.kept[positions])

    def encode(self, table: Table, context: Mapping[str, Any]) -> Encoded:
        """Encode other data as the fitted data were."""
        matrix, classes = self._materialize(table, context)[0]
        return Encoded(some_columns(matrix, self.kept), classes)

    def _values(self, table: Table, name: str, rows: np.ndarray) -> Any:
        column, codes = table[name], np.maximum(table[name].codes[rows], 0)  # Missing cells are zeroed afterwards.
        if name not in self.levels:
            numbers = table.numbers(name, "the formula")
            return (numbers.astype(bool) if column.labels.dtype.kind == "b" else numbers)[codes]
        known = self.levels[name]
        codes = np.append(table.positions(name, known), 0)[codes]
        uses = [factor for factor in factors_of(self.text) if name in factor.names]
        if any(factor.labelled != name for factor in uses):
            is_number = column.is_numeric and any(factor.labelled == name for factor in uses)
            in_code = any(name not in (factor.bare, factor.labelled) for factor in uses)
            if is_number or (in_code and known.inferred_type == "string" and known.is_monotonic_increasing):
                return known.to_numpy()[codes]
        return pd.Categorical.from_codes(codes, known, ordered=True, validate=False)

    def _evaluate(self, frame: pd.DataFrame, context: Mapping[str, Any]) -> tuple[sparse.csc_array, Any]:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)  # formulaic would code them as the reference.
                made = self.spec.get_model_matrix(frame, context=context, output="sparse", na_action="ignore")
            return sparse.csc_array(made.__wrapped__, dtype=float), made.model_spec
        except DataMismatchWarning as error:
            unknown = str(error).partition(": ")[2].partition(". They")[0]
            raise DataError(f"{self.text!r} has no level for {unknown}. Drop those rows, or add the level.") from None
        except Exception as error:  # The formula is the user's code, which may raise anything.
            hint = "".join(f" {cure}" for sign, cure in _FROM_R.items() if sign in str(error))
            raise FormulaError(f"{self.text!r} cannot be evaluated on these data: {error}{hint}") from error

    def _materialize(self, table: Table, context: Mapping[str, Any]) -> tuple[Encoded, Any]:
        classes = meet([table.classes([name]) for name in self.variables] or [table.classes(())])
        if isinstance(self.spec, MainEffects):
            return Encoded(self.spec.matrix(table, classes.first), classes), self.spec
        # A transform may look at all rows, as center() does, so only plain columns are encoded on distinct rows.
        plain = all(factor.bare or factor.labelled for factor in factors_of(self.text))
        rows = classes.first if plain else np.arange(len(table))
        values = {name: self._values(table, name, rows) for name in self.variables}
        matrix, spec = self._evaluate(pd.DataFrame(values, index=pd.RangeIndex(len(rows)), copy=False), context)
        for term, at in spec.term_indices.items():  # An item without a domain has none of the domains' effects.
            for name in {name for factor in terms_of(self.text)[str(term)] for name in factor.names} & set(values):
                if at and (absent := table[name].codes[rows] < 0).any():
                    entries = slice(matrix.indptr[at[0]], matrix.indptr[at[-1] + 1])
                    matrix.data[entries][absent[matrix.indices[entries]]] = 0.0
        _require_finite(matrix, spec.column_names)
        matrix.eliminate_zeros()
        by_row = matrix.tocsr()
        if not plain:  # Equal variables can still give other values, as under lag().
            mixed = by_row @ np.random.default_rng(0).uniform(1, 2, matrix.shape[1])
            if not np.allclose(mixed, mixed[classes.first][classes.codes], 1e-13, 0):
                classes = meet([classes, classes_of(pd.factorize(mixed)[0], len(mixed))])
            by_row = by_row[classes.first]
        return Encoded(by_row, classes), spec


def _require_finite(matrix: sparse.csc_array, names: Sequence[str]) -> None:
    if len(entries := np.flatnonzero(~np.isfinite(matrix.data))):
        bad = listing(names[column] for column in np.unique(np.searchsorted(matrix.indptr, entries, "right") - 1))
        raise DataError(f"{bad} is infinite or undefined in some rows. Drop those rows, or change the transform.")


def _too_wide(term: str, width: int) -> LimitError:
    return LimitError(
        f"{term!r} makes {width:,} columns, and the limit is {MAX_PARAMETERS:,} parameters. If it holds numbers, "
        "convert them with pd.to_numeric; if it holds ids, make it a random effect."
    )


def _require_moderate(term: str, factors: tuple[Factor, ...], levels: Mapping[str, pd.Index], table: Table) -> None:
    width = 1
    for factor in factors:
        labels = levels.get(factor.bare or factor.labelled or "")
        if labels is not None and factor.bare and labels.inferred_type in _TIMES and not table[factor.bare].declared:
            raise DataError(f"Column {factor.bare!r} holds times. Convert it to a number, or write C({factor.bare}).")
        if labels is not None and len(labels) == 0:
            raise DataError(f"Column {labels.name!r} is missing in every row. Fill it in, or remove {term!r}.")
        width *= 1 if labels is None else len(labels)
    if width > MAX_PARAMETERS:
        raise _too_wide(term, width)
