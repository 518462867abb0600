"""Average marginal effects: differences between the mean predictions for changed copies of the data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import sparse

from explirt.design.design import Design
from explirt.design.table import Classes, Column, Table
from explirt.errors import DataError, ModelError, require_choice
from explirt.inference.expectation import Expectation, Expected
from explirt.inference.margins_table import METHODS
from explirt.inference.points import Points, lattice
from explirt.inference.prediction_error import jacobian_entries
from explirt.inference.predictor import Predictor, blocks
from explirt.inference.variables import contrasts, factor_levels, is_transformed, partners

_STEP = 1e-4  # In SDs of the variable.
_FEW_ROWS = 2000
_STACKED = 2**18  # Predictions that are made at a time.
_DENSITY = 24  # Points per unit of the predictor; interpolation between them errs by about 1e-8.


def _values(column: Column, rows: np.ndarray) -> Any:
    codes = column.codes[rows]
    if column.is_numeric and codes.min() >= 0:
        return column.labels.to_numpy()[codes]
    return pd.Categorical.from_codes(codes, column.labels, validate=False)


def _table(frame: pd.DataFrame) -> Table:
    return Table.read(frame, dict.fromkeys(frame, "the formula"), list(frame))


def _changed(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    kept = {name: frame[name].array for name in frame}
    return pd.DataFrame(kept | dict(columns), pd.RangeIndex(len(frame)), copy=False)


def _logarithm(found: Expected) -> Expected:
    if found.value.min() <= 0:
        raise ModelError('An elasticity needs predictions above 0. Use method="dydx" or "dyex".')
    value = found.value
    return Expected(np.log(value), found.on_mean / value, found.on_variance / value, found.on_own / value[..., None])


class Changes:
    """The mean prediction over rows in which one variable is changed, and its gradient in the coefficients.

    Results are arrays of the prediction's columns by 1 + coefficients: the value, then the gradient.

    Parameters
    ----------
    predictor_of : callable
        Gives the predictor of a frame.

    Attributes
    ----------
    frame, weights
        The distinct rows, and their shares of the whole.
    coded : Table
        That frame's columns as codes.
    """

    def __init__(
        self,
        design: Design,
        predictor_of: Callable[[pd.DataFrame], Predictor],
        expectation: Expectation,
        method: str,
    ) -> None:
        require_choice("method", method, METHODS)
        recipe, table, weights = design.recipe, design.table, row_weights(design)
        self.recipe, self.table, self.predictor_of, self.expectation = recipe, table, predictor_of, expectation
        self.levels, self.method = factor_levels(recipe), method
        names = list(recipe.spec.predictor_roles(table.frame.columns))
        codes, first = table.classes(names)
        self.frame = pd.DataFrame({name: _values(table[name], first) for name in names}, pd.RangeIndex(len(first)))
        self.weights, self.coded = np.bincount(codes, weights) / weights.sum(), table.take(first, names)

    def _use(self, frame: pd.DataFrame, weights: np.ndarray) -> None:
        self.frame, self.weights, self.coded = frame, weights, _table(frame)

    def _classes(self, names: set[str]) -> Classes:
        return self.coded.classes([name for name in self.frame if name in names])

    def hold(self, at: str, atexog: Mapping[str, Any]) -> None:
        """Give the numeric variables their mean, their median or 0, and some variables given values."""
        require_choice("at", at, ["overall", "mean", "median", "zero"])
        if not isinstance(atexog, Mapping):
            raise ModelError('atexog must map column names to values, as in atexog={"age": 15}.')
        for name, value in atexog.items():
            require_choice("atexog", name, self.frame.columns)
            if not pd.api.types.is_scalar(value) or pd.isna(value):
                raise ModelError(f"atexog[{name!r}] must be one value. Call get_margeff once for each.")
        held = {}
        for name in self.frame.columns if at != "overall" else ():
            if name not in self.levels and (values := self.frame[name].to_numpy()).dtype.kind != "b":
                median = np.quantile(values, 0.5, weights=self.weights, method="inverted_cdf")
                upper = -np.quantile(-values, 0.5, weights=self.weights, method="inverted_cdf")
                held[name] = {"mean": values @ self.weights, "median": (median + upper) / 2, "zero": 0.0}[at]
        if held or atexog:
            frame = _changed(self.frame, held | dict(atexog))
            codes, first = _table(frame).classes(list(frame))
            self._use(frame.take(first), np.bincount(codes, self.weights))

    def condense(self) -> None:
        """Replace the values of one continuous variable by a few Chebyshev points, if that leaves fewer rows.

        Every prediction is analytic in a variable that no transform touches. So it equals its interpolating
        polynomial to eight digits, and a sum over the rows is a sum over the points, with other weights.
        """
        numeric = [name for name in self.frame if name not in self.levels and not is_transformed(self.recipe, name)]
        name = max(numeric, key=lambda name: len(self.table[name].labels), default=None)
        if name is None or len(self.frame) < _FEW_ROWS or self.method.startswith("ey"):
            return
        others, first = self._classes(set(self.frame) - {name})
        codes, values = pd.factorize(self.frame[name].to_numpy(float))
        if 8 * len(first) > len(self.frame):
            return
        rows, ends = self.frame.take(first), []
        for end in (values.min(), values.max()):
            predictor = self.predictor_of(_changed(rows, {name: end}))
            mean, variance = predictor.moments(slice(None))
            ends.append(np.c_[mean, 6 * np.sqrt(variance)][predictor.cases.codes])
        # The logistic curve has a pole at pi, which sets the rate at which the polynomials converge.
        reach = self.expectation.sharpness * np.abs(ends[1] - ends[0]).sum(axis=1).max() / 2
        count = int(20 / np.arcsinh(np.pi / max(reach, 0.1))) + 2
        if reach > 8 or count * len(first) > len(self.frame):
            return
        points, middle, half = chebpts1(count), (values.max() + values.min()) / 2, np.ptp(values) / 2
        by_value = sparse.csr_array((self.weights, (others, codes)))
        weights = (
            by_value @ chebvander((values - middle) / half, count - 1) @ np.linalg.inv(chebvander(points, count - 1))
        )
        place = np.tile(middle + half * points, len(first))
        self._use(_changed(self.frame.take(first.repeat(count)), {name: place}), weights.ravel())

    @cached_property
    def _predictors(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The mean of each row's predictor, and its derivatives."""
        return self.predictor_of(self.frame).linearised()

    def _points(self, name: str, weights: np.ndarray, by_level: bool) -> Points | None:
        """Stand in for the rows of each kind by one of them, shifted along a lattice; None if that saves no work.

        Rows are of one kind if they agree in the variable's `partners`. A row's shift is its predictor less that of
        its kind's first row, which under ``by_level`` is first given the row's own level.
        """
        names = partners(self.recipe, name) - ({name} if by_level else set())
        kinds = self._classes(names)
        is_smooth = self.expectation.is_positive or not self.method.startswith("ey")
        if len(self.frame) < max(_FEW_ROWS, 20 * len(kinds.first)) or not is_smooth:
            return None
        (mean, jacobian), anchor = self._predictors, kinds.codes
        if by_level:
            column, (anchor, rows) = self.coded[name], self._classes(names | {name})
            anchors = _changed(self.frame.take(kinds.first[kinds.codes[rows]]), {name: _values(column, rows)})
            origin, origin_jacobian = self.predictor_of(anchors).linearised()
        else:
            origin, origin_jacobian = mean[kinds.first], jacobian[kinds.first]
        nodes = lattice(kinds.codes, mean - origin[anchor], _DENSITY * self.expectation.sharpness)
        if nodes is None:
            return None
        spread, each = nodes.basis.T, np.arange(len(anchor) + 1)
        spread.data *= np.repeat(weights, 4)
        to_anchor = sparse.csr_array((np.full(len(anchor), -1.0), anchor, each))
        moves = (spread, jacobian), (spread @ to_anchor, origin_jacobian)
        return Points(kinds.first, nodes.curve, nodes.place, spread.sum(axis=1), moves)

    def _totals(self, name: str, points: Points, values: Any, combine: np.ndarray) -> np.ndarray:
        """Sum the predictions over the points under several changes, and add these sums up.

        Parameters
        ----------
        values : array
            The variable under each change in turn, for each of ``points.rows``.
        combine : ndarray, sums by changes
            Each change is in one sum, and changes in different sums must not make equal rows.
        """
        expectation, (n_sums, n_changes) = self.expectation, combine.shape
        predictor = self.predictor_of(_changed(self.frame.take(np.tile(points.rows, n_changes)), {name: values}))
        (mean, variance), n_coefs = predictor.moments(slice(None)), len(predictor.fitted.beta)
        case = predictor.cases.codes.reshape(n_changes, -1)[:, points.kind].ravel()
        found = expectation(predictor.sets[case], mean[case] + np.tile(points.shift, n_changes), variance[case], True)
        found = _logarithm(found) if self.method.startswith("ey") else found
        weight = np.outer(combine.sum(axis=0), points.weight).ravel()
        adder = sparse.csc_array((weight, case, np.arange(len(case) + 1)), (len(mean), len(case)))
        summed = Expected(*((adder @ v.reshape(len(v), v[0].size)).reshape(len(mean), *v.shape[1:]) for v in found))
        part = np.abs(combine).argmax(axis=0)[predictor.cases.first // len(points.rows)]
        totals = np.zeros((expectation.width, n_sums, 1 + n_coefs))
        for column, total in enumerate(totals):
            total[:, 0] = np.bincount(part, summed.value[:, column], n_sums)
            total[:, 1:] = points.through_shifts(combine @ found.on_mean[:, column].reshape(n_changes, -1))
            for rows, coefs, entries in jacobian_entries(predictor, expectation, slice(None), summed, column):
                place = (part[rows] * n_coefs + coefs).ravel()
                total[:, 1:] += np.bincount(place, entries.ravel(), n_sums * n_coefs).reshape(n_sums, -1)
        return totals.swapaxes(0, 1)

    def _row_points(self, classes: Classes, weights: np.ndarray) -> list[Points]:
        """Take one row of each class, in blocks."""
        rows, totals = classes.first, np.bincount(classes.codes, weights)
        return [Points.at_rows(rows[at], totals[at]) for at in blocks(len(rows), _STACKED // 2)]

    def _at_levels(self, name: str, levels: pd.Index) -> np.ndarray:
        """Give the mean prediction with every row at each level in turn."""
        few = self._points(name, self.weights, True)
        column, total = Column(np.arange(len(levels)), levels), 0.0
        for points in [few] if few else self._row_points(self._classes(set(self.frame) - {name}), self.weights):
            found = []
            for at in blocks(len(levels), max(1, _STACKED // len(points.kind))):
                chosen = column.codes[at]
                values = _values(column, chosen.repeat(len(points.rows)))
                found.append(self._totals(name, points, values, np.eye(len(chosen))))
            total += np.concatenate(found)
        return np.asarray(total)

    def _slope(self, name: str, low: np.ndarray, high: np.ndarray, relative: bool) -> np.ndarray:
        """Give the mean difference quotient between two values for each row."""
        weights = self.weights / (high - low) * (self.frame[name].to_numpy() if relative else 1)
        few, found = self._points(name, weights, False), []
        for points in [few] if few else self._row_points(self._classes(set(self.frame)), weights):
            values = np.r_[high[points.rows], low[points.rows]]
            found.append(self._totals(name, points, values, np.array([[1.0, -1.0]]))[0])
        return np.asarray(np.sum(found, axis=0))

    def _derivative(self, name: str) -> np.ndarray:
        """Difference centrally; at the ends of the data's range, which a spline may not leave, step inwards."""
        x, seen = self.frame[name].to_numpy(float), self.table.numbers(name, "the formula")
        spread, relative = seen.std() or abs(seen[0]) or 1.0, self.method.endswith("ex")
        if not is_transformed(self.recipe, name):
            return self._slope(name, x - _STEP * spread, x + _STEP * spread, relative)
        step = _STEP * (np.clip(x, 1e-3 * spread, spread) if seen[0] > 0 else spread)  # A logarithm bends near 0.
        inside = (seen.min() <= x) & (x <= seen.max()) & (len(seen) > 1)

        def over(step: Any) -> np.ndarray:
            low, high = (np.where(inside, np.clip(end, seen.min(), seen.max()), end) for end in (x - step, x + step))
            return self._slope(name, low, high, relative)

        found = over(step)
        if np.abs(over(2 * step) - found).max() > 0.02 * np.abs(found).max() + 1e-9:
            raise ModelError(
                f"The model jumps at some values of {name!r}, so it has no slope there. Use count=True, make the "
                "step a column of its own, or leave it out of variables=."
            )
        return found

    def effects(self, name: str, dummy: bool, count: bool) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and the result of each effect of one variable."""
        require_choice("variables", name, self.frame.columns)
        seen = self.table[name].labels
        if seen.dtype.kind == "b" and name not in self.levels:
            yield name, np.diff(self._at_levels(name, pd.Index([False, True])), axis=0)[0]
        elif name in self.levels:
            reference, others = contrasts(self.recipe, name, self.levels[name])
            means = self._at_levels(name, self.levels[name])
            yield from ((label, means[at] - means[reference]) for at, label in others.items())
        elif dummy and seen.isin([0, 1]).all():
            yield name, np.diff(self._at_levels(name, pd.Index([0, 1])), axis=0)[0]
        elif count and seen.dtype.kind in "iu" and not seen.isin([0, 1]).all():
            x = self.frame[name].to_numpy(float)
            yield name, self._slope(name, x - 1, x + 1, False)
        else:
            yield name, self._derivative(name)


def row_weights(design: Design) -> np.ndarray:
    """Give each row its person's sampling weight times frequency."""
    spec, table, weights = design.recipe.spec, design.table, np.ones(len(design.table))
    for name, role in [(spec.weights, "weights="), (spec.freq_weights, "freq_weights=")]:
        if name is not None:
            codes, values = table.add(name, role).codes, table.numbers(name, role)
            if codes.min() < 0 or values.min() < 0 or values.max() == 0:
                raise DataError(f"The weights in {name!r} must be present, and positive or 0. Correct them.")
            weights *= values[codes]
    return weights


def estimate_margins(
    changes: Changes, variables: Sequence[str], dummy: bool, count: bool, root: np.ndarray
) -> tuple[pd.Series, pd.DataFrame]:
    """Give the effects and their covariance, given a root of that of the coefficients."""
    found = dict(effect for name in variables for effect in changes.effects(name, dummy, count))
    if not found:
        raise ModelError("The model has no covariate to take a marginal effect of. Name one in variables=.")
    index, columns = pd.Index(list(found), name="variable"), changes.expectation.columns
    index = index if columns is None else pd.MultiIndex.from_product([index, columns])
    stacked = np.concatenate(list(found.values()))
    spread = sparse.csr_array(stacked[:, 1:]) @ root  # Sparse, so that 0 times NaN is 0.
    return pd.Series(stacked[:, 0], index), pd.DataFrame(spread @ spread.T, index, index)
