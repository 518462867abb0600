"""A data set as arrays, and the recipe by which it was made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from explirt.data.frames import as_pandas
from explirt.design.encoding import Encoded, Encoder
from explirt.design.response import Observed, Response
from explirt.design.scales import Scales
from explirt.design.specification import Specification
from explirt.design.table import Classes, Table, meet, short_labels
from explirt.design.terms import RandomTerm
from explirt.errors import DataError, ModelError


@dataclass(frozen=True)
class Roles:
    """Which columns identify what.

    Attributes
    ----------
    person : tuple of str
        Empty where each row is its own person.
    unit : tuple of str
        The grouping factor that quadrature integrates over: nearly always the person.
    item : tuple of str
        Empty if the data have no item column.
    optional : tuple of str
        Domains and testlets, which an item may lack.
    """

    person: tuple[str, ...]
    unit: tuple[str, ...]
    item: tuple[str, ...]
    optional: tuple[str, ...]


@dataclass(frozen=True)
class Recipe:
    """Everything learnt from the fitted data that is not about any one person.

    Attributes
    ----------
    shifted, anchored : tuple of tuple of int
        For each term, its factors that the latent regression shifts, and those whose mean anchors have freed.
    """

    spec: Specification
    roles: Roles
    response: Response
    fixed: Encoder
    offsets: tuple[Encoder, ...]
    terms: tuple[RandomTerm, ...]
    regression: Encoder | None
    shifted: tuple[tuple[int, ...], ...]
    anchored: tuple[tuple[int, ...], ...]
    scales: Scales

    def is_integrated(self, term: RandomTerm) -> bool:
        """Whether a term is integrated by quadrature; the others are *crossed*."""
        return set(term.bar.grouping) == set(self.roles.unit)

    @property
    def groupings(self) -> dict[str, list[int]]:
        """The positions of the terms of each grouping factor, by its name."""
        names: dict[frozenset[str], str] = {}
        positions: dict[str, list[int]] = {}
        for t, term in enumerate(self.terms):
            name = names.setdefault(frozenset(term.bar.grouping), ":".join(term.bar.grouping))
            positions.setdefault(name, []).append(t)
        return positions

    def grouping_of(self, term: RandomTerm) -> tuple[str, ...]:
        """Give a term's grouping columns in the order of the first term that has them."""
        return next(other.bar.grouping for other in self.terms if set(other.bar.grouping) == set(term.bar.grouping))


def one_row_each(table: Table, unit: Sequence[str], names: Sequence[str]) -> Table:
    """Reduce person covariates to one row for each person, so that a transform weighs all persons alike."""
    for name in names:
        table.require_constant(name, unit, "latent_regression=")
    return table.take(table.classes(unit).first, names)


def over_units(table: Table, unit: Sequence[str], by_person: Encoded) -> Encoded:
    """Spread what was encoded on `one_row_each` over the rows."""
    units, classes = table.classes(unit), by_person.classes
    return Encoded(by_person.matrix, Classes(classes.codes[units.codes], units.first[classes.first]))


@dataclass(frozen=True)
class Arrays:
    """The predictor's columns. Rows that differ only in person and response share a *cell*.

    Attributes
    ----------
    fixed : sparse array, cells by fixed effects
    offset, sets : ndarray, by cell
    columns : tuple of sparse array
        For each bar term, cells by its columns.
    covariates : Encoded
        The columns of the latent regression.
    """

    cells: Classes
    fixed: sparse.csr_array
    offset: np.ndarray
    sets: np.ndarray
    columns: tuple[sparse.csr_array, ...]
    covariates: Encoded


@dataclass(frozen=True)
class Design(Arrays):
    """The rows of a data set under a recipe.

    Attributes
    ----------
    observed : Observed or None
        None where the data were read for prediction alone.
    weights, counts : ndarray or None, by unit
        What multiplies each person's log-likelihood, and the part of that which is a frequency.
    """

    recipe: Recipe
    table: Table
    observed: Observed | None
    weights: np.ndarray | None = None
    counts: np.ndarray | None = None

    @classmethod
    def replay(cls, recipe: Recipe, data: Any, responses: bool) -> "Design":
        """Code new data. Rows that lack a covariate are left out; `Table.rows` says which remain.

        With ``responses`` the grouping columns are needed, and a missing response keeps its row and its person.
        Without, a grouping column may be absent or have missing cells.
        """
        spec, frame = recipe.spec, as_pandas(data).copy(deep=False)
        needed, groups = spec.predictor_roles(frame.columns), spec.group_roles()
        if responses:
            needed |= groups | dict.fromkeys(recipe.roles.person, "person=")
            spare = spec.response_roles(frame.columns)
        else:
            spare = {name: role for name, role in groups.items() if name in frame.columns}
            spare |= {spec.trials: "trials="} if spec.trials in frame.columns and spec.trials else {}
        table = Table.read(frame, spare | needed, [*recipe.roles.optional, *(spare.keys() - needed.keys())])
        covariates = None
        if (regression := recipe.regression) is not None and responses:
            persons = one_row_each(table, recipe.roles.unit, regression.variables)
            covariates = over_units(table, recipe.roles.unit, regression.encode(persons, spec.context))
        elif regression is not None:
            covariates = regression.encode(table, spec.context)
        fixed, *offsets = (encoder.encode(table, spec.context) for encoder in (recipe.fixed, *recipe.offsets))
        parts = [[part.encode(table, spec.context) for part in term.parts] for term in recipe.terms]
        observed = recipe.response.read(spec, table) if responses else None
        arrays = gather(spec, recipe.roles, recipe.response, table, fixed, offsets, parts, covariates)
        return cls(**vars(arrays), recipe=recipe, table=table, observed=observed)

    @cached_property
    def units(self) -> Classes:
        """The partition of the rows into persons, or more exactly the groups that quadrature integrates over."""
        each = np.arange(0 if self.recipe.roles.unit else len(self.table), dtype=np.int32)
        return self.table.classes(self.recipe.roles.unit) if self.recipe.roles.unit else Classes(each, each)

    @cached_property
    def profiles(self) -> Classes:
        """The partition of the rows by the mean and covariance of their person's factors."""
        columns = [term.bar.by for term in self.recipe.terms if term.bar.by and self.recipe.is_integrated(term)]
        return meet([self.covariates.classes, *(self.table.classes([name]) for name in columns)])

    @cached_property
    def items(self) -> tuple[np.ndarray, pd.Index]:
        """Each row's item, and the items' labels."""
        names = self.recipe.roles.item
        if not names:
            raise ModelError("This needs to know the items. Name their column with item= when making the model.")
        for name in names:
            if self.table.add(name, "item=").codes.min() < 0:
                raise DataError(f"Column {name!r} is missing in some rows. Give each row its item.")
        return self.table.classes(names).codes, self.table.labels(names)

    @property
    def unit_labels(self) -> pd.Index:
        """The persons' ids."""
        unit = self.recipe.roles.unit
        return short_labels(self.table.labels(unit)) if unit else self.table.frame.index[self.table.rows]

    def levels(self, grouping: Sequence[str], known: pd.Index) -> np.ndarray:
        """Find each row's group among those of `Table.labels` in a fit; -1 if it is new, missing or not given."""
        if any(name not in self.table.columns for name in grouping) or not len(known):
            return np.full(len(self.table), -1)
        return np.asarray(known.get_indexer(self.table.labels(grouping))[self.table.classes(grouping).codes])

    def by_codes(self, term: RandomTerm, rows: np.ndarray) -> np.ndarray:
        """Give some rows' level of a term's ``gr(by=)``."""
        if term.bar.by is None:
            return np.zeros(len(rows), int)
        return np.asarray(self.table.positions(term.bar.by, term.by_levels)[self.table[term.bar.by].codes[rows]])


def gather(
    spec: Specification,
    roles: Roles,
    response: Response,
    table: Table,
    fixed: Encoded,
    offsets: list[Encoded],
    parts: list[list[Encoded]],
    covariates: Encoded | None,
) -> Arrays:
    """Find the cells, and give the arrays of `Design` over them."""
    set_classes, found = response.set_codes(spec, table)
    crossed = [bar.grouping for bar in spec.parsed.bars if set(bar.grouping) != set(roles.unit)]
    others = [table.classes(names) for names in crossed if all(name in table.columns for name in names)]
    others += [table.classes([spec.offset])] if spec.offset else []
    encodings = [fixed, *offsets, *(encoded for term in parts for encoded in term)]
    cells = meet([set_classes, *others, *(encoded.classes for encoded in encodings)])
    offset = np.zeros(len(cells.first))
    for encoded in offsets:
        offset += encoded.at(cells.first).toarray()[:, 0]
    if spec.offset:
        offset += table.numbers(spec.offset, "offset=")[table[spec.offset].codes[cells.first]]
    distinct = {id(encoded.matrix): encoded for encoded in (fixed, *chain(*parts))}  # Intercepts and items recur.
    by_cell = {key: encoded.at(cells.first) for key, encoded in distinct.items()}
    matrices = [[by_cell[id(encoded.matrix)] for encoded in term] for term in parts]
    columns = tuple(term[0] if len(term) == 1 else sparse.hstack(term, "csr") for term in matrices)
    covariates = covariates or Encoded(sparse.csr_array((1, 0)), table.classes(()))
    sets = found.astype(np.int32)[set_classes.codes[cells.first]]
    return Arrays(cells, by_cell[id(fixed.matrix)], offset, sets, columns, covariates)
