"""The expected response, or the categories' probabilities, at a linear predictor that is known or normal."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from explirt.design.fitted import FittedDesign
from explirt.design.table import cross
from explirt.errors import ModelError, require_choice
from explirt.families.calling import D1, own
from explirt.inference.points import lattice
from explirt.numerics.lanes import padded

_REACH = 6.5  # In SDs; the normal has 1e-10 of its mass beyond.
_MOST_NODES = 4096
_NUMBERS = 200_000  # Rows times nodes in one step, which then stays in the cache.
_DENSITY = 64  # Points per unit of the predictor; cubic interpolation between them errs by about 1e-10.


class Expected(NamedTuple):
    """Values as rows by columns, with their derivatives in the predictor's mean and variance.

    ``on_own`` has one more axis, for the coefficients in a row's set of thresholds or asymptote.
    """

    value: np.ndarray
    on_mean: np.ndarray
    on_variance: np.ndarray
    on_own: np.ndarray


def category_scores(categories: pd.Index) -> np.ndarray:
    """Give each category its number: the user's code, or for labels their position from 0."""
    return categories.to_numpy(float) if categories.dtype.kind in "iuf" else np.arange(float(len(categories)))


class Expectation:
    """One kind of prediction, as a function of each row's set and of its predictor's mean and variance.

    Attributes
    ----------
    columns : Index or None
        The categories, if there is a value for each.
    width : int
        The values for each row.
    sharpness : float
        How much faster than the logistic curve the value can change.
    spans_range : bool
        Whether the value rises with the predictor through its whole range.
    is_positive : bool
        Whether no predictor makes the value negative.
    """

    def __init__(self, fitted: FittedDesign, which: str) -> None:
        require_choice("which", which, ["mean", "linear", "prob"])
        response = fitted.design.recipe.response
        self.family, self._own_start = response.family, fitted.parameters.own_start
        if which == "prob" and not len(response.categories):
            raise ModelError(f'The {self.family.name} family has no list of categories. Use which="mean".')
        self._link = "identity" if which == "linear" else self.family.link
        by_category = which == "prob" or (which == "mean" and self.family.name == "nominal")
        self.columns = response.categories if by_category else None
        self.width = len(response.categories) if by_category else 1
        self.sharpness = {"probit": 1.5, "cloglog": 2.0}.get(self._link, 1.0)
        self.spans_range = self._link == "identity" or not (by_category or fitted.design.recipe.spec.guessing)
        self.is_positive = self._link == "log"
        if self._link in ("identity", "log"):
            return
        self._sizes = response.present.sum(axis=1)
        self._first, (sets, places) = np.cumsum(self._sizes) - self._sizes, np.nonzero(response.present)
        y = np.arange(len(sets)) - self._first[sets]
        self._outcomes = response.outcomes(y.astype(float), np.ones(len(y)), sets, self._own_start)
        self._table, is_binomial = self._outcomes.table(fitted.beta), self.family.support == "trials"
        scores = np.arange(2.0) if is_binomial else category_scores(response.categories)
        self._worth = (np.eye(len(scores)) if by_category else scores[:, None])[places]
        self.is_positive = bool(self._worth.min() >= 0)
        if self.family.name in ("partial_credit", "nominal"):
            self.sharpness = self._sizes.max() - 1.0

    def __call__(self, sets: np.ndarray, mean: np.ndarray, variance: np.ndarray, derivatives: bool = False) -> Expected:
        """Evaluate; without ``derivatives`` only the value is meaningful."""
        if self._link in ("identity", "log"):
            none = np.zeros((len(mean), 1, 0))
            if self._link == "identity":
                return Expected(mean[:, None], np.ones((len(mean), 1)), np.zeros((len(mean), 1)), none)
            value = np.exp(mean + variance / 2)[:, None]
            return Expected(value, value, value / 2, none)
        integrate = self._interpolate if variance.any() else self._integrate
        found = integrate(sets, mean, variance, derivatives)
        return Expected(found[..., 0], found[..., int(derivatives)], found[..., 2 * derivatives], found[..., 3:])

    def own_coefs(self, sets: np.ndarray, width: int) -> np.ndarray:
        """Give the coefficients along the last axis of ``on_own``, which is 0 past the end of a set."""
        return np.minimum(self._own_start[sets, None] + np.arange(width), self._own_start[-1] - 1)

    def _nodes(self, sd: float) -> tuple[np.ndarray, np.ndarray]:
        """Give the trapezoid rule, whose error falls exponentially and, unlike Gauss-Hermite's, for any SD."""
        if sd == 0:
            return np.zeros(1), np.ones(1)
        count = 2 * _REACH / 0.6 * np.hypot(1.0, 0.7 * self.sharpness * sd)
        z = np.linspace(-_REACH, _REACH, padded(int(min(count, _MOST_NODES)) + 1))
        return z, np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()

    def _integrate(self, sets: np.ndarray, mean: np.ndarray, variance: np.ndarray, derivatives: bool) -> np.ndarray:
        """Return the fields of `Expected` along the last axis."""
        sd, n_own = np.sqrt(variance), int(np.diff(self._own_start).max())
        z, weight = self._nodes(sd.max())
        found, step = np.zeros((len(sets), self._worth.shape[1], 3 + n_own if derivatives else 1)), _NUMBERS // len(z)
        for category in range(self._sizes.max()):
            adds = (self._sizes > category) & self._worth.any(axis=1).take(self._first + category, mode="clip")
            having = np.flatnonzero(adds[sets])
            for rows in (having[first : first + step] for first in range(0, len(having), step)):
                outcome, eta = self._first[sets[rows]] + category, mean[rows, None] + sd[rows, None] * z
                lines = self.family.evaluate(self._table, outcome, eta, int(derivatives))
                chance, part = np.exp(lines[:, 0]), np.zeros((len(rows), found.shape[2]))
                part[:, 0] = chance @ weight
                if derivatives:
                    lines = np.where(chance[:, None] > 0, lines[:, 1:], 0.0) * chance[:, None]
                    part[:, 1] = lines[:, D1] @ weight
                    part[:, 2] = lines[:, D1] @ (weight * z) / np.maximum(2 * sd[rows], 1e-8)
                    places = self._outcomes.own_index[outcome] - self._own_start[sets[rows], None]
                    for j, place in enumerate(places.T):
                        part[np.arange(len(rows)), 3 + place] += lines[:, own(0, j, 0)] @ weight
                found[rows] += self._worth[outcome][:, :, None] * part[:, None]
        return found

    def _interpolate(self, sets: np.ndarray, mean: np.ndarray, variance: np.ndarray, derivatives: bool) -> np.ndarray:
        """Integrate on a lattice of means, where a continuous covariate gives many rows one set and variance."""
        spread, variances = pd.factorize(variance)
        curve, first = cross([(sets, len(self._sizes)), (spread, len(variances))], len(sets))
        nodes = lattice(curve, mean, _DENSITY * self.sharpness)
        if nodes is None:
            return self._integrate(sets, mean, variance, derivatives)
        at = first[nodes.curve]
        table = self._integrate(sets[at], nodes.place, variance[at], derivatives)
        return np.reshape(nodes.basis @ table.reshape(len(at), -1), (-1, *table.shape[1:]))
