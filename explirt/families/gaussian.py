"""Normal responses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from explirt.families.calling import AUX, CONSTANT, D1, D2, D3, TAU, Y, own, pair
from explirt.families.contract import Family
from explirt.numerics.lanes import inlined, lanes


@inlined
def _gaussian(row: Any, eta: Any, n: int, order: int, value: Any, out: Any) -> None:
    precision = row[AUX]  # tau is the log of the residual SD.
    for q in lanes(n):
        residual = row[Y] - eta[q]
        square = precision * residual * residual
        value[0, q] -= 0.5 * square
        out[D1, q], out[D2, q], out[D3, q], out[own(1, 0, 0), q] = precision * residual, -precision, 0.0, square - 1.0
        if order == 2:
            out[own(1, 0, 1), q], out[own(1, 0, 2), q] = -2.0 * precision * residual, 2.0 * precision
            out[pair(1, 0, 0), q] = -2.0 * square


class Gaussian(Family):
    """``E[Y] = eta``, and ``Var[Y] = scale`` as in statsmodels."""

    name, links, support, kernel, laplace_is_exact = "gaussian", ("identity",), "reals", _gaussian, True

    def own_names(self, level: str, categories: Sequence[Any]) -> list[str]:
        return ["scale"]

    def own_start(self, counts: np.ndarray, spread: float) -> np.ndarray:
        return np.array([np.log(0.7 * spread)])

    def to_natural(self, working: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(2 * working))

    def to_working(self, natural: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(natural) / 2)

    def fill(self, table: np.ndarray) -> None:
        table[:, CONSTANT], table[:, AUX] = -table[:, TAU] - np.log(2 * np.pi) / 2, np.exp(-2 * table[:, TAU])

    def start_predictor(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return np.asarray(y / trials)

    def moments(self, eta: np.ndarray, tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return eta, np.full_like(eta, np.exp(2 * tau[0]))

    def draw(self, rng: np.random.Generator, eta: np.ndarray, tau: np.ndarray) -> np.ndarray:
        return rng.normal(eta, np.exp(tau[0]))
