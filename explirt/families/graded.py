"""The graded response, or cumulative link, family."""

from typing import Any

import numpy as np

from explirt.families.calling import AUX, CONSTANT, D1, D2, D3, LINK, SIZE, TAU, Y, own, pair
from explirt.families.links import BINARY_LINKS, LOGIT, compose, log_tail, quantile
from explirt.families.ordinal import Ordinal
from explirt.numerics.lane_math import exp_of_negative, log
from explirt.numerics.lanes import inlined, lanes, maximum

# With a = lower - eta and b = upper - eta, a middle category has the probability
#     F(b) - F(a) = F(b) (1 - F(a)) (1 - exp(k)),   k = logit F(a) - logit F(b),
# which loses no digits in either tail. Under the logit link k is lower - upper, whatever eta is.


@inlined
def _add_gap(row: Any, eta: Any, above: Any, below: Any, order: int, value: Any, out: Any, q: Any) -> None:
    """Add the term log(1 - exp(k)); ``above`` describes 1 - F(a) and ``below`` F(b)."""
    under, over = log_tail(row[LINK], 1.0, row[TAU] - eta), log_tail(row[LINK], -1.0, row[TAU + 1] - eta)
    ratio = exp_of_negative(under[0] + over[0] - above[0] - below[0]) * under[1] * over[1] / (above[1] * below[1])
    gap = maximum(1.0 - ratio, 1e-15)
    odds = ratio / gap
    g1, g2, g3 = -odds, -odds / gap, -odds / gap * (1.0 + 2.0 * odds)
    a1, a2, a3 = under[2] - above[2], under[3] - above[3], under[4] - above[4]
    b1, b2, b3 = over[2] - below[2], over[3] - below[3], over[4] - below[4]
    k1, k2 = -a1 - b1, a2 + b2
    d1, d2, d3 = compose((g1, g2, g3), (k1, k2, -a3 - b3))
    value[0, q] += log(gap)
    out[D1, q] += d1
    out[D2, q] += d2
    out[D3, q] += d3
    for j in range(2):
        t1, t2, t3 = (a1, a2, a3) if j == 0 else (b1, b2, b3)
        out[own(2, j, 0), q] += g1 * t1
        if order == 2:
            out[own(2, j, 1), q] += g2 * k1 * t1 - g1 * t2
            out[own(2, j, 2), q] += g3 * k1 * k1 * t1 + g2 * (k2 * t1 - 2.0 * k1 * t2) + g1 * t3
            out[pair(2, j, j), q] += g2 * t1 * t1 + g1 * t2
    if order == 2:
        out[pair(2, 1, 0), q] += g2 * a1 * b1


@inlined
def _graded(row: Any, eta: Any, n: int, order: int, value: Any, out: Any) -> None:
    link, odds = row[LINK], row[AUX]
    if row[SIZE] == 1:  # The lowest or the highest category.
        for q in lanes(n):
            added, multiplier, d1, d2, d3 = log_tail(link, 1.0 if row[Y] == 0 else -1.0, row[TAU] - eta[q])
            value[0, q] += added
            value[1, q] *= multiplier
            if order > 0:
                out[D1, q], out[D2, q], out[own(1, 0, 0), q] = -d1, d2, d1
            if order == 2:
                out[D3, q], out[own(1, 0, 1), q], out[own(1, 0, 2), q], out[pair(1, 0, 0), q] = -d3, -d2, d3, d2
        return
    for q in lanes(n):
        above, below = log_tail(link, -1.0, row[TAU] - eta[q]), log_tail(link, 1.0, row[TAU + 1] - eta[q])
        value[0, q] += above[0] + below[0]
        value[1, q] *= above[1] * below[1]
        if order > 0:
            out[D1, q], out[D2, q] = -above[2] - below[2], above[3] + below[3]
            out[own(2, 0, 0), q], out[own(2, 1, 0), q] = above[2] - odds, below[2] + odds
        if order == 2:
            bend = odds * (1.0 + odds)
            out[D3, q] = -above[4] - below[4]
            out[own(2, 0, 1), q], out[own(2, 1, 1), q] = -above[3], -below[3]
            out[own(2, 0, 2), q], out[own(2, 1, 2), q] = above[4], below[4]
            out[pair(2, 0, 0), q], out[pair(2, 1, 0), q], out[pair(2, 1, 1), q] = above[3] - bend, bend, below[3] - bend
        if link != LOGIT:
            _add_gap(row, eta[q], above, below, order, value, out, q)


class Graded(Ordinal):
    """``P(Y <= k) = F(threshold_k - eta)``."""

    name, links, kernel = "graded", BINARY_LINKS, _graded

    def own_start(self, counts: np.ndarray, spread: float) -> np.ndarray:
        return 1.25 * quantile(self.link, np.cumsum(counts + 0.3)[:-1] / np.sum(counts + 0.3))

    def touched(self, y: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(y - 1, 0).astype(int), np.where((y == 0) | (y == size), 1, 2)

    def fill(self, table: np.ndarray) -> None:
        middle = table[:, SIZE] == 2
        width = table[middle, -1] - table[middle, TAU]
        table[middle, CONSTANT] = np.where(width > 0, 0.0, np.nan)
        if self.link == "logit":
            table[middle, CONSTANT] += np.log(-np.expm1(-width))
            table[middle, AUX] = 1 / np.expm1(width)
