"""The response: its range, its categories, and the sets of the family's own coefficients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from explirt.data.frames import code_categories, code_labels
from explirt.design.encoding import Encoder
from explirt.design.specification import Specification
from explirt.design.table import UNLABELLED, Classes, Column, Table, cross, label_text
from explirt.engine.problem import Outcomes
from explirt.errors import DataError, DataWarning, LimitError, listing, warn
from explirt.families import Family

MAX_CATEGORIES = 101


class Tally(NamedTuple):
    """Pairs of a cell and a distinct response, and how many rows each stands for."""

    cell: np.ndarray
    outcome: np.ndarray
    rows: np.ndarray


class Observed(NamedTuple):
    """Responses by row, as positions in a list of the distinct ones; -1 where a response is missing.

    ``y`` counts categories from the lowest of their set.
    """

    codes: np.ndarray
    y: np.ndarray
    trials: np.ndarray
    sets: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, trials: np.ndarray, sets: np.ndarray) -> "Observed":
        """List the distinct responses among values given by row."""
        coded = [pd.factorize(values, sort=True) for values in (sets, y, trials)]
        codes, first = cross([(codes, len(values)) for codes, values in coded], len(y))
        return cls(codes, y[first].astype(float), trials[first], sets[first])

    def tally(self, cells: Classes) -> Tally:
        """Count the rows by cell and response, unless that would give a longer list than the rows themselves."""
        if len(cells.first) * len(self.y) > len(self.codes):
            return Tally(cells.codes.astype(np.intp), self.codes.astype(np.intp), np.ones(len(self.codes)))
        counts = np.bincount(cells.codes * np.int32(len(self.y)) + self.codes)
        pairs = np.flatnonzero(counts)
        return Tally(pairs // len(self.y), pairs % len(self.y), counts[pairs].astype(float))


@dataclass(frozen=True)
class Response:
    """What was learnt about the response.

    Attributes
    ----------
    categories : Index
        The user's codes, in order; failure and success for a binomial response, and empty for counts and reals.
    sets : Index
        The levels that have their own thresholds or asymptote; one empty label where all share a set.
    present : ndarray of bool, shape (sets, categories)
    encoders : tuple
        An Encoder for a response or failures given as an expression, and None for a column.
    """

    family: Family
    name: str
    categories: pd.Index
    sets: pd.Index
    present: np.ndarray
    encoders: tuple[Encoder | None, ...]

    @property
    def own_names(self) -> list[list[str]]:
        """The names of each set's coefficients."""
        codes, sets = np.array(self.categories.to_list(), object), zip(self.sets, self.present, strict=True)
        return [self.family.own_names(label_text(level), list(codes[has])) for level, has in sets]

    def set_codes(self, spec: Specification, table: Table) -> tuple[Classes, np.ndarray]:
        """Partition the rows by their set, and find each class among the fitted sets."""
        classes = table.classes(spec.set_columns)
        if not spec.set_columns:
            return classes, np.zeros(1, int)
        labels = table.labels(spec.set_columns)
        found = np.arange(len(labels)) if labels is self.sets else self.sets.get_indexer(labels)
        if (found < 0).any():
            raise DataError(
                f"The fit has no {'asymptote' if spec.guessing else 'thresholds'} for {listing(labels[found < 0])} "
                f"in {listing(spec.set_columns)}. Drop those rows, or refit with them."
            )
        return classes, found

    def outcomes(self, y: np.ndarray, trials: np.ndarray, sets: np.ndarray, own_start: np.ndarray) -> Outcomes:
        """Describe responses for the engine; set s has the coefficients from ``own_start[s]`` on."""
        first, size = self.family.touched(y, np.diff(own_start)[sets])
        steps = np.minimum(np.arange(size.max(initial=0)), np.maximum(size - 1, 0)[:, None])
        return Outcomes(self.family, y, trials, size, (own_start[sets] + first)[:, None] + steps)

    def places(self, observed: Observed) -> np.ndarray:
        """Give each distinct response's position among `categories`, or where there are none the response itself."""
        if self.family.support != "categories":
            return observed.y
        return np.asarray(np.argsort(~self.present, axis=1, kind="stable")[observed.sets, observed.y.astype(int)])

    def read(self, spec: Specification, table: Table) -> Observed:
        """Code the responses of a table, where some may be missing."""
        columns = [_column(encoder, spec, table) for encoder in self.encoders]
        columns += [table[spec.trials]] if spec.trials else []
        labels, (classes, found) = columns[0].labels, self.set_codes(spec, table)
        lacking = [column.codes < 0 for column in columns if column.codes.min() < 0]
        rows = np.flatnonzero(~np.any(lacking, axis=0)) if lacking else slice(None)
        parts = [(classes.codes[rows], len(found))] + [(column.codes[rows], len(column.labels)) for column in columns]
        codes, first = cross(parts, len(parts[0][0]))
        sets, values = found[parts[0][0][first]], [part[first] for part, _ in parts[1:]]
        if self.family.support == "categories" or (len(labels) and labels.dtype.kind not in "iufb"):
            y = self._count_categories(labels, values[0], sets)
        else:
            y = labels.to_numpy(float)[values[0]]
        trials = np.ones(len(y))
        if len(columns) > 1:
            given = table.numbers(spec.trials, "trials=") if spec.trials else columns[1].labels.to_numpy(float)
            trials = given[values[1]] + (0 if spec.trials else y)
        _require_in_range(self, y, trials, len(columns) > 1)
        if lacking:
            codes, known = np.full(len(table), -1, np.int32), codes
            codes[rows] = known
        if not len(y):  # New data may have no response at all, but a family's table cannot be empty.
            y, trials, sets = np.zeros(1), np.ones(1), np.zeros(1, int)
        return Observed(codes, y, trials, sets)

    def _count_categories(self, labels: pd.Index, codes: np.ndarray, sets: np.ndarray) -> np.ndarray:
        position = self.categories.get_indexer(labels.astype(int) if labels.dtype.kind == "b" else labels)[codes]
        unseen = ~np.pad(self.present, [(0, 0), (0, 1)])[sets, position]
        if unseen.any():
            where = f" for {listing(self.sets[np.unique(sets[unseen])])}" if len(self.sets) > 1 else ""
            raise DataError(
                f"The response {self.name!r} has values that the fit did not see{where}: "
                f"{listing(labels[np.unique(codes[unseen])])}. Recode or drop them."
            )
        return np.asarray(np.cumsum(self.present, axis=1)[sets, position] - 1.0)


def _column(encoder: Encoder | None, spec: Specification, table: Table) -> Column:
    """Give the response's column, or that of an expression, which is missing where any of its variables is."""
    if encoder is None:
        return table[spec.response_column or ""]
    complete = np.flatnonzero(np.all([table[name].codes >= 0 for name in encoder.variables], axis=0))
    values = np.full(len(table), np.nan)
    if len(complete):
        matrix, classes = encoder.encode(table.take(complete, encoder.variables), spec.context)
        values[complete] = matrix.toarray()[classes.codes, 0]
    return Column(*code_labels(pd.Series(values)))


def _require_in_range(response: Response, y: np.ndarray, trials: np.ndarray, has_trials: bool) -> None:
    support, bad, cure = response.family.support, ~np.isfinite(y), "Correct them or set them to missing."
    if support == "counts":
        bad, cure = bad | (y < 0) | (y != np.round(y)), "Counts are whole numbers from 0; set missing codes to NaN."
    elif support == "trials":
        bad |= (y < 0) | (y > trials) | (y != np.round(y)) | (trials != np.round(trials))
        cure = "Code it as 0 and 1 and set missing codes to NaN; or give trials=, or an ordinal family=."
        if has_trials:
            cure = "Successes and trials must be whole numbers, with no more successes than trials."
    if bad.any():
        values = listing(f"{value:g}" for value in np.unique(y[bad])).replace("'", "")
        raise DataError(
            f"The response {response.name!r} has values outside the {response.family.name} family's range: {values}. "
            + cure
        )


def _order_categories(spec: Specification, table: Table, column: Column) -> tuple[pd.Index, np.ndarray]:
    """Put the codes that occur in order, and give each its place on the user's scale."""
    name, labels = spec.parsed.response, column.labels
    if len(labels) > MAX_CATEGORIES:
        raise LimitError(
            f"The response {name!r} has {len(labels)} categories, and the limit is {MAX_CATEGORIES}. Merge some, or "
            "use a family for counts or reals."
        )
    dtype = table.frame[spec.response_column].dtype if column.declared else pd.CategoricalDtype()
    if dtype.ordered:
        return labels, dtype.categories.get_indexer(labels)
    if spec.family.name == "nominal" and labels.dtype.kind not in "iufb":
        return labels, np.arange(len(labels))
    categories = code_categories(pd.Series(labels, name=name))[1]
    return categories, categories.to_numpy(float)


def _check_categories(response: Response, places: np.ndarray) -> None:
    """Refuse or report categories that nobody chose, since closing the gap would change what the others mean."""
    sets, present, name, steps = response.sets, response.present, response.name, np.diff(places)
    if (single := present.sum(axis=1) < 2).any():
        where = f" for {listing(sets[single])}" if len(sets) > 1 else ""
        raise DataError(
            f"The response {name!r} has only one category{where}, so its thresholds are infinite (separation). "
            "Drop those rows."
        )
    if response.family.name != "nominal" and not np.allclose(steps, steps.min(), rtol=0.05):
        low, high = response.categories[np.argmax(steps) :][:2].to_list()
        missed = f" (nobody has {low + 1})" if isinstance(low, int) and high - low > 1 else ""
        raise DataError(
            f"The response {name!r} has an empty category between {low!r} and {high!r}{missed}. If one of these "
            "is a code for missing, set it to NaN; otherwise recode the categories to consecutive numbers."
        )
    empty = ~present & (np.cumsum(present[:, ::-1], axis=1)[:, ::-1] > 0)
    inner = empty & (np.cumsum(present, axis=1) > 0)
    refused = response.family.name == "partial_credit" and inner.any()
    cells = zip(*np.nonzero(inner if refused else empty), strict=True)
    if cases := [f"category {response.categories[c]} of {label_text(sets[s])}" for s, c in cells]:
        message = f"In {name!r} nobody has {listing(cases)}."
        if refused:
            raise DataError(f"{message} Its step is infinite: recode that item's scores, or share the thresholds.")
        cure = (
            "" if inner.any() else " If items only count from different numbers, as 0/1 and 1 to 5 do, that is right."
        )
        warn(
            f"{message} The model leaves it out, and names thresholds by the categories they separate.{cure}",
            DataWarning,
        )


def learn_response(spec: Specification, table: Table) -> Response:
    """Check the response of the fitted data, and learn its categories."""
    family, name, encoders = spec.family, spec.parsed.response, []
    for position, text in enumerate(spec.response_texts):
        encoder = None if position == 0 and spec.response_column else Encoder.learn(text, table, spec.context)[0]
        if encoder is not None and not (encoder.is_one_number and encoder.variables):
            raise DataError(f"The response {name!r} must give one column of numbers. Make it a column of the frame.")
        encoders.append(encoder)
    column, classes = _column(encoders[0], spec, table), table.classes(spec.set_columns)
    sets, labels = table.labels(spec.set_columns) if spec.set_columns else UNLABELLED, column.labels
    if family.support == "categories":
        categories, places = _order_categories(spec, table, column)
        position = categories.get_indexer(labels.astype(int) if labels.dtype.kind == "b" else labels)
        seen = cross([(classes.codes, len(sets)), (column.codes, len(position))], len(table)).first
        present = np.zeros((len(sets), len(categories)), bool)
        present[classes.codes[seen], position[column.codes[seen]]] = True
        response = Response(family, name, categories, sets, present, tuple(encoders))
        _check_categories(response, places)
        return response
    categories = pd.Index([0, 1] if family.support == "trials" else [], int)
    if labels.dtype.kind not in "iufb":
        ordered = column.declared and table.frame[spec.response_column].dtype.ordered
        if not (ordered and len(labels) == len(categories) == 2):
            cure = f"Say which is success, as in I({name} == {labels[-1]!r}) ~ ..., or convert it to numbers."
            raise DataError(f"The response {name!r} holds text ({listing(labels)}). {cure}")
        categories = labels
    return Response(family, name, categories, sets, np.ones((len(sets), len(categories)), bool), tuple(encoders))
