"""The partial credit and nominal families: ``P(Y = k)`` is proportional to ``exp(s_k eta + d_k)``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from explirt.families.calling import AUX, D1, D2, D3, SIZE, TAU, Y, own, pair
from explirt.families.contract import Family, label
from explirt.families.ordinal import Ordinal
from explirt.numerics.lane_math import exp_of_negative
from explirt.numerics.lanes import inlined, lanes, maximum

# tau holds d_1 to d_top, then the multiples s_k that are free. Category 0 has s = d = 0; other multiples are k.


@inlined
def _one_if(condition: bool) -> float:
    return 1.0 if condition else 0.0


@inlined
def _multiple(row: Any, top: int, k: int) -> float:
    return row[TAU + top + k - 1] if top + k <= row[SIZE] else float(k)


@inlined
def _second_order(row: Any, eta: Any, mean: Any, variance: Any, out: Any, q: Any) -> None:
    """Finish the derivatives, from the probabilities that lie in the lines of the intercepts."""
    t, top = int(row[SIZE]), int(row[AUX])
    for i in range(t):
        k = i % top
        p, centred = out[own(t, k, 0), q], _multiple(row, top, k + 1) - mean
        once, twice = -p * centred, -p * (centred * centred - variance)
        if i >= top:  # A multiple acts as an intercept times eta.
            once, twice = _one_if(k + 1 == row[Y]) - p + eta * once, 2.0 * once + eta * twice
        out[own(t, i, 1), q], out[own(t, i, 2), q] = once, twice
        for j in range(i + 1):
            other = j if j < top else j - top
            second = p * (out[own(t, other, 0), q] - _one_if(other == k))
            out[pair(t, i, j), q] = second if i < top else second * eta if j < top else second * eta * eta


@inlined
def _multinomial(row: Any, eta: Any, n: int, order: int, value: Any, out: Any) -> None:
    t, top, y = int(row[SIZE]), int(row[AUX]), int(row[Y])
    own_multiple, own_intercept = (_multiple(row, top, y), row[TAU + y - 1]) if y > 0 else (0.0, 0.0)
    for q in lanes(n):
        peak = 0.0
        for k in range(top):
            peak = maximum(_multiple(row, top, k + 1) * eta[q] + row[TAU + k], peak)
        whole, s1, s2, s3 = exp_of_negative(-peak), 0.0, 0.0, 0.0
        for k in range(top):
            s = _multiple(row, top, k + 1)
            term = exp_of_negative(s * eta[q] + row[TAU + k] - peak)
            whole, s1, s2, s3 = whole + term, s1 + s * term, s2 + s * s * term, s3 + s * s * s * term
            out[own(t, k, 0), q] = term
        share = 1.0 / whole
        value[0, q] += own_multiple * eta[q] + own_intercept - peak
        value[1, q] *= share
        if order > 0:
            mean = s1 * share
            variance = s2 * share - mean * mean
            out[D1, q], out[D2, q] = own_multiple - mean, -variance
            for k in range(top):
                out[own(t, k, 0), q] *= share
            if order == 2:
                out[D3, q] = mean * (3.0 * variance + mean * mean) - s3 * share
                _second_order(row, eta[q], mean, variance, out, q)
            for k in range(top):
                out[own(t, k, 0), q] = _one_if(k + 1 == y) - out[own(t, k, 0), q]
            for k in range(t - top):
                out[own(t, top + k, 0), q] = eta[q] * out[own(t, k, 0), q]


class PartialCredit(Ordinal):
    """``log P(k) / P(k - 1) = eta - threshold_k``."""

    name, links, kernel = "partial_credit", ("logit",), _multinomial
    typical_effect = 0.8

    def own_start(self, counts: np.ndarray, spread: float) -> np.ndarray:
        steps = np.arange(len(counts) - 1.0)
        return np.asarray(-1.25 * np.diff(np.log(counts + 0.3)) + 0.5 * (steps - steps.mean()))

    def tau_matrix(self, size: int) -> np.ndarray:
        return -np.tri(size)

    def fill(self, table: np.ndarray) -> None:
        table[:, AUX] = table[:, SIZE]


class Nominal(Family):
    """Each category but the first has an intercept and a multiple of eta; the last multiple is fixed."""

    name, links, support, kernel = "nominal", ("logit",), "categories", _multinomial
    typical_effect = 0.7

    def shift(self, size: int) -> np.ndarray:
        return np.r_[np.arange(1.0, (size + 3) // 2), np.zeros(size // 2)]

    def own_names(self, level: str, categories: Sequence[Any]) -> list[str]:
        intercepts = [label("intercept", level, category) for category in categories[1:]]
        return intercepts + [label("multiple", level, category) for category in categories[1:-1]]

    def own_start(self, counts: np.ndarray, spread: float) -> np.ndarray:
        return np.r_[np.log((counts[1:] + 0.3) / (counts[0] + 0.3)), np.arange(1.0, len(counts) - 1)]

    def fill(self, table: np.ndarray) -> None:
        table[:, AUX] = (table[:, SIZE] + 1) // 2
