"""Overdispersed counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from explirt.families.calling import AUX, CONSTANT, D1, D2, D3, TAU, Y, own, pair
from explirt.families.links import LOGIT, log_tail
from explirt.families.poisson import Poisson
from explirt.numerics.lane_math import exp_of_negative, log1p, minimum
from explirt.numerics.lanes import inlined, lanes, maximum

_SUMMED = 10_000

# With tau = log alpha,  f = sum_{j<y} log(1 + j alpha) - log y! + y eta - (y + 1/alpha) softplus(eta + tau).
# In this form it keeps its digits as alpha goes to 0.


@inlined
def _negative_binomial(row: Any, eta: Any, n: int, order: int, value: Any, out: Any) -> None:
    size = np.exp(-row[TAU])
    count = row[Y] + size
    for q in lanes(n):
        x = eta[q] + row[TAU]
        soft = maximum(x, 0.0) + log1p(exp_of_negative(minimum(x, -x)))
        _, _, d1, d2, d3 = log_tail(LOGIT, -1.0, x)  # The derivatives of -softplus.
        value[0, q] += row[Y] * eta[q] - count * soft
        out[D1, q], out[D2, q], out[D3, q] = row[Y] + count * d1, count * d2, count * d3
        out[own(1, 0, 0), q] = row[AUX] + size * soft + count * d1
        if order == 2:
            out[own(1, 0, 1), q], out[own(1, 0, 2), q] = count * d2 - size * d1, count * d3 - size * d2
            out[pair(1, 0, 0), q] = row[AUX + 1] - size * (soft + 2.0 * d1) + count * d2


class NegativeBinomial(Poisson):
    """``E[Y] = mu = exp(eta)`` and ``Var[Y] = mu + alpha mu^2``."""

    name, kernel = "negative_binomial", _negative_binomial

    def own_names(self, level: str, categories: Sequence[Any]) -> list[str]:
        return ["alpha"]

    def own_start(self, counts: np.ndarray, spread: float) -> np.ndarray:
        return np.array([-1.0])

    def to_natural(self, working: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(working))

    def to_working(self, natural: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.where(natural == 0, 1e-30, natural)))

    def fill(self, table: np.ndarray) -> None:
        super().fill(table)
        y, alpha = table[:, Y], np.exp(table[0, TAU])
        summed = np.minimum(y, _SUMMED).astype(int)
        steps = alpha * np.arange(summed.max())
        terms = np.c_[np.log1p(steps), steps / (1 + steps), steps / (1 + steps) ** 2]
        table[:, CONSTANT : AUX + 2] += np.vstack([np.zeros(3), np.cumsum(terms, axis=0)])[summed]
        large = y > _SUMMED  # The rest of a long sum has a closed form.
        rest, start, size = y[large] - _SUMMED, _SUMMED + 1 / alpha, 1 / alpha
        first = size * (special.digamma(start + rest) - special.digamma(start))
        second = size**2 * (special.polygamma(1, start + rest) - special.polygamma(1, start))
        logs = special.gammaln(rest) - special.betaln(start, rest) + rest * np.log(alpha)
        table[large, CONSTANT : AUX + 2] += np.c_[logs, rest - first, first + second]

    def moments(self, eta: np.ndarray, tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(eta)
        return mean, mean + np.exp(tau[0]) * mean**2

    def draw(self, rng: np.random.Generator, eta: np.ndarray, tau: np.ndarray) -> np.ndarray:
        return rng.poisson(rng.gamma(np.exp(-tau[0]), np.exp(eta + tau[0])))
