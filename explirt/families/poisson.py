"""Counts whose variance equals their mean."""

from typing import Any

import numpy as np
from scipy import special

from explirt.families.calling import CONSTANT, D1, D2, D3, Y
from explirt.families.contract import Family
from explirt.numerics.lane_math import exp
from explirt.numerics.lanes import inlined, lanes


@inlined
def _poisson(row: Any, eta: Any, n: int, order: int, value: Any, out: Any) -> None:
    for q in lanes(n):
        mean = exp(eta[q])
        value[0, q] += row[Y] * eta[q] - mean
        out[D1, q], out[D2, q], out[D3, q] = row[Y] - mean, -mean, -mean


class Poisson(Family):
    """``E[Y] = exp(eta)``."""

    name, links, support, kernel = "poisson", ("log",), "counts", _poisson

    def fill(self, table: np.ndarray) -> None:
        table[:, CONSTANT] = -special.gammaln(table[:, Y] + 1)

    def start_predictor(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return np.asarray(np.log((y + 0.5) / trials))

    def moments(self, eta: np.ndarray, tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp(eta), np.exp(eta)

    def draw(self, rng: np.random.Generator, eta: np.ndarray, tau: np.ndarray) -> np.ndarray:
        return rng.poisson(np.exp(eta))
