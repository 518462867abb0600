"""The sequential, or continuation ratio, family."""

from typing import Any

import numpy as np

from explirt.families.calling import D1, D2, D3, LINK, SIZE, TAU, Y, own, pair
from explirt.families.links import BINARY_LINKS, log_tail, quantile
from explirt.families.ordinal import Ordinal
from explirt.numerics.lane_math import log
from explirt.numerics.lanes import inlined, lanes


@inlined
def _sequential(row: Any, eta: Any, n: int, order: int, value: Any, out: Any) -> None:
    steps = int(row[SIZE])
    for q in lanes(n):
        out[D1, q], out[D2, q], out[D3, q] = 0.0, 0.0, 0.0
        for j in range(steps):
            added, multiplier, d1, d2, d3 = log_tail(row[LINK], 1.0 if j < row[Y] else -1.0, eta[q] - row[TAU + j])
            if j < 3:
                value[1, q] *= multiplier
            else:  # More multipliers could underflow.
                added += log(multiplier)
            value[0, q] += added
            out[D1, q] += d1
            out[D2, q] += d2
            out[own(steps, j, 0), q] = -d1
            if order == 2:
                out[D3, q] += d3
                out[own(steps, j, 1), q], out[own(steps, j, 2), q] = -d2, -d3
                for i in range(j):
                    out[pair(steps, j, i), q] = 0.0
                out[pair(steps, j, j), q] = d2


class Sequential(Ordinal):
    """``P(Y >= k | Y >= k - 1) = F(eta - threshold_k)``."""

    name, links, kernel = "sequential", BINARY_LINKS, _sequential

    def own_start(self, counts: np.ndarray, spread: float) -> np.ndarray:
        reached = np.cumsum(counts[::-1] + 0.3)[::-1]
        return -quantile(self.link, reached[1:] / reached[:-1])

    def touched(self, y: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros_like(size), np.minimum(y + 1, size).astype(int)
