"""Average marginal effects: differences between the mean predictions for changed copies of the data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import sparse

from explirt.design.design import Design, Recipe
from explirt.design.encoding import Encoder, factors_of, terms_of
from explirt.design.table import Classes, Column, Table
from explirt.errors import DataError, ModelError, require_choice
from explirt.inference.expectation import Expectation
from explirt.inference.margins_table import METHODS
from explirt.inference.prediction_error import jacobian_entries
from explirt.inference.predictor import Predictor, blocks

_STEP = 1e-4  # In SDs of the variable.
_FEW_ROWS = 2000
_STACKED = 2**19  # Rows that are coded at a time.


def _encoders(recipe: Recipe) -> list[Encoder]:
    """List the encoders of the right side, those that set the mean first."""
    in_bars = [encoder for term in recipe.terms for part in term.parts for encoder in (part.encoder, part.multiplier)]
    return [encoder for encoder in (recipe.fixed, recipe.regression, *recipe.offsets, *in_bars) if encoder]


def factor_levels(recipe: Recipe) -> dict[str, pd.Index]:
    """Give the levels of each variable that the model reads as labels."""
    levels = {term.bar.by: term.by_levels for term in recipe.terms if term.bar.by}
    levels |= {name: recipe.response.sets.unique(at) for at, name in enumerate(recipe.spec.set_columns)}
    return levels | {name: found for encoder in _encoders(recipe) for name, found in encoder.levels.items()}


def default_variables(recipe: Recipe) -> list[str]:
    """Name the variables of the fixed part and the latent regression; the item only if there is no other."""
    names = [
        name
        for encoder in filter(None, (recipe.fixed, recipe.regression))
        for term in encoder.term_columns
        for factor in terms_of(encoder.text)[term]
        for name in factor.names
        if name in encoder.variables
    ]
    return list(dict.fromkeys([name for name in names if name not in recipe.roles.item[:1]] or names))


def _contrasts(recipe: Recipe, name: str, levels: pd.Index) -> tuple[int, dict[int, str]]:
    """Give a factor's reference level and the names of the others, as the coefficients have them if they do."""
    for encoder in _encoders(recipe):
        for term, columns in encoder.term_columns.items():
            if [factor.bare or factor.labelled for factor in terms_of(encoder.text)[term]] == [name]:
                written = {encoder.names[column] for column in columns}
                named = {at: text for at, level in enumerate(levels) if (text := f"{term}[T.{level}]") in written}
                if len(named) == len(levels) - 1:
                    return min(set(range(len(levels))) - set(named)), named
    return 0, {at: f"{name}[T.{level}]" for at, level in enumerate(levels) if at}


def _values(column: Column, rows: np.ndarray) -> Any:
    codes = column.codes[rows]
    if column.is_numeric and codes.min() >= 0:
        return column.labels.to_numpy()[codes]
    return pd.Categorical.from_codes(codes, column.labels, validate=False)


def _is_transformed(recipe: Recipe, name: str) -> bool:
    factors = [factor for text in recipe.spec.predictor_texts for factor in factors_of(text)]
    return any(name in factor.names and not factor.bare for factor in factors)


def _classes(frame: pd.DataFrame, names: list[str]) -> Classes:
    return Table.read(frame, dict.fromkeys(names, "the formula"), names).classes(names)


def _changed(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    kept = {name: frame[name].array for name in frame}
    return pd.DataFrame(kept | dict(columns), pd.RangeIndex(len(frame)), copy=False)


class Changes:
    """The mean prediction over rows in which one variable is changed, and its gradient in the coefficients.

    Results are arrays of the prediction's columns by 1 + coefficients: the value, then the gradient.

    Parameters
    ----------
    predictor_of : callable
        Gives the predictor of a frame.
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
        self.weights = np.bincount(codes, weights) / weights.sum()

    def hold(self, at: str, atexog: Mapping[str, Any]) -> None:
        """Give the numeric variables their mean, their median or 0, and some variables given values."""
        require_choice("at", at, ["overall", "mean", "median", "zero"])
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
            self.frame, self.weights = self._merged(_changed(self.frame, held | dict(atexog)), list(self.frame))

    def condense(self) -> None:
        """Replace the values of one continuous variable by a few Chebyshev points, if that leaves fewer rows.

        Every prediction is analytic in a variable that no transform touches. So it equals its interpolating
        polynomial to eight digits, and a sum over the rows is a sum over the points, with other weights.
        """
        numeric = [name for name in self.frame if name not in self.levels and not _is_transformed(self.recipe, name)]
        name = max(numeric, key=lambda name: len(self.table[name].labels), default=None)
        if name is None or len(self.frame) < _FEW_ROWS or self.method.startswith("ey"):
            return
        others, first = _classes(self.frame, [other for other in self.frame if other != name])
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
        self.frame, self.weights = _changed(self.frame.take(first.repeat(count)), {name: place}), weights.ravel()

    def _merged(self, frame: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
        """Keep one row for each combination of some variables."""
        codes, first = _classes(frame, names)
        return frame.take(first), np.bincount(codes, self.weights)

    def _totals(self, frame: pd.DataFrame, weights: np.ndarray, part: np.ndarray) -> np.ndarray:
        """Sum the weighted predictions within each part of a frame; no two parts may have equal rows."""
        predictor = self.predictor_of(frame)
        cases, n_coefs, n_parts = predictor.cases, len(predictor.fitted.beta), part[-1] + 1
        weight, part = np.bincount(cases.codes, weights), part[cases.first]
        totals = np.zeros((self.expectation.width, n_parts, 1 + n_coefs))
        for at in blocks(len(weight)):
            found = self.expectation(predictor.sets[at], *predictor.moments(at), derivatives=True)
            for column, (value, total) in enumerate(zip(found.value.T, totals, strict=True)):
                scale = weight[at]
                if self.method.startswith("ey"):
                    if value.min() <= 0:
                        raise ModelError(f'method={self.method!r} needs predictions above 0. Use "dydx" or "dyex".')
                    value, scale = np.log(value), scale / value
                total[:, 0] += np.bincount(part[at], weight[at] * value, n_parts)
                for rows, coefs, entries in jacobian_entries(predictor, self.expectation, at, found, column, scale):
                    place = (part[at][rows] * n_coefs + coefs).ravel()
                    total[:, 1:] += np.bincount(place, entries.ravel(), n_parts * n_coefs).reshape(n_parts, -1)
        return totals.swapaxes(0, 1)

    def _at_levels(self, name: str, levels: pd.Index) -> np.ndarray:
        """Give the mean prediction with every row at each level in turn."""
        frame, weights = self._merged(self.frame, [other for other in self.frame if other != name])
        found, column = [], Column(np.arange(len(levels)), levels)
        for chosen in blocks(len(levels), max(1, _STACKED // len(frame))):
            part, rows = np.divmod(np.arange(len(levels[chosen]) * len(frame)), len(frame))
            stacked = _changed(frame.take(rows), {name: _values(column, chosen.start + part)})
            found.append(self._totals(stacked, weights[rows], part))
        return np.concatenate(found)

    def _slope(self, name: str, low: np.ndarray, high: np.ndarray, relative: bool) -> np.ndarray:
        """Give the mean difference quotient between two values for each row."""
        weights, found = self.weights / (high - low) * (self.frame[name].to_numpy() if relative else 1), []
        for at in blocks(len(weights), _STACKED // 2):
            rows = np.tile(np.arange(len(weights))[at], 2)
            stacked = _changed(self.frame.take(rows), {name: np.r_[high[at], low[at]]})
            found.append(self._totals(stacked, np.r_[weights[at], -weights[at]], np.zeros(len(rows), int))[0])
        return np.asarray(np.sum(found, axis=0))

    def _derivative(self, name: str) -> np.ndarray:
        """Difference centrally; at the ends of the data's range, which a spline may not leave, step inwards."""
        x, seen = self.frame[name].to_numpy(float), self.table.numbers(name, "the formula")
        spread = seen.std() or abs(seen[0]) or 1.0
        step = _STEP * (np.clip(x, 1e-3 * spread, spread) if seen[0] > 0 else spread)  # A logarithm bends near 0.
        inside = (seen.min() <= x) & (x <= seen.max()) & (len(seen) > 1)

        def over(step: Any) -> np.ndarray:
            low, high = (np.where(inside, np.clip(end, seen.min(), seen.max()), end) for end in (x - step, x + step))
            return self._slope(name, low, high, self.method.endswith("ex"))

        found = over(step)
        if (
            _is_transformed(self.recipe, name)
            and np.abs(over(2 * step) - found).max() > 0.02 * np.abs(found).max() + 1e-9
        ):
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
            reference, others = _contrasts(self.recipe, name, self.levels[name])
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
