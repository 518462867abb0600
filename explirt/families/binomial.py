"""Successes out of a number of trials, with or without a lower asymptote."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from explirt.families.calling import AUX, CONSTANT, D1, D2, D3, LINK, TAU, TRIALS, Y, own, pair
from explirt.families.contract import Family, label
from explirt.families.links import BINARY_LINKS, LOGIT, compose, log_tail, quantile
from explirt.numerics.lane_math import log
from explirt.numerics.lanes import inlined, lanes


@inlined
def _counted(link: float, sign: float, count: float, eta: Any) -> Any:
    """Give the log-probability of ``count`` successes (sign 1) or failures, and its derivatives."""
    added, multiplier, d1, d2, d3 = log_tail(link, sign, eta)
    return count * (added + log(multiplier)), count * d1, count * d2, count * d3


@inlined
def _binomial(row: Any, eta: Any, n: int, order: int, value: Any, out: Any) -> None:
    link, successes, failures = row[LINK], row[Y], row[TRIALS] - row[Y]
    for q in lanes(n):
        if row[TRIALS] == 1:
            added, multiplier, d1, d2, d3 = log_tail(link, successes - failures, eta[q])
            value[1, q] *= multiplier
        else:
            hit, miss = _counted(link, 1.0, successes, eta[q]), _counted(link, -1.0, failures, eta[q])
            added, d1, d2, d3 = hit[0] + miss[0], hit[1] + miss[1], hit[2] + miss[2], hit[3] + miss[3]
        value[0, q] += added
        out[D1, q], out[D2, q], out[D3, q] = d1, d2, d3


class Binomial(Family):
    """``P(success) = F(eta)``."""

    name, links, support, kernel = "binomial", BINARY_LINKS, "trials", _binomial

    def fill(self, table: np.ndarray) -> None:
        y, trials = table[:, Y], table[:, TRIALS]
        table[:, CONSTANT] = special.gammaln(trials + 1) - special.gammaln(y + 1) - special.gammaln(trials - y + 1)

    def start_predictor(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return 1.25 * quantile(self.link, (y + 0.3) / (trials + 0.6))  # Random effects flatten the margins.


@inlined
def _guessing(row: Any, eta: Any, n: int, order: int, value: Any, out: Any) -> None:
    # With tau = logit g, a success has log P = log g + softplus(k), where k = log F(eta) - tau.
    link, successes, failures, g = row[LINK], row[Y], row[TRIALS] - row[Y], row[AUX]
    for q in lanes(n):
        added, d1, d2, d3 = _counted(link, -1.0, failures, eta[q])
        log_known, k1, k2, k3 = _counted(link, 1.0, 1.0, eta[q])
        soft, s1, s2, s3 = _counted(LOGIT, -1.0, -successes, log_known - row[TAU])
        e1, e2, e3 = compose((s1, s2, s3), (k1, k2, k3))
        value[0, q] += added + soft
        out[D1, q], out[D2, q], out[D3, q] = d1 + e1, d2 + e2, d3 + e3
        out[own(1, 0, 0), q] = successes - row[TRIALS] * g - s1
        if order == 2:
            out[own(1, 0, 1), q] = -s2 * k1
            out[own(1, 0, 2), q] = -s3 * k1 * k1 - s2 * k2
            out[pair(1, 0, 0), q] = s2 - row[TRIALS] * g * (1.0 - g)


class Guessing(Binomial):
    """``P(success) = g + (1 - g) F(eta)``."""

    kernel = _guessing

    def own_names(self, level: str, categories: Sequence[Any]) -> list[str]:
        return [label("guess", level)]

    def own_start(self, counts: np.ndarray, spread: float) -> np.ndarray:
        return np.array([special.logit(min(0.15, 0.5 * (counts[-1] + 0.5) / (counts.sum() + 1)))])

    def to_natural(self, working: np.ndarray) -> np.ndarray:
        return np.asarray(1 / (1 + np.exp(-working)))

    def to_working(self, natural: np.ndarray) -> np.ndarray:
        return np.asarray(special.logit(np.where(natural == 0, 1e-100, natural)))

    def fill(self, table: np.ndarray) -> None:
        super().fill(table)
        y, trials, tau = table[:, Y], table[:, TRIALS], table[:, TAU]
        table[:, CONSTANT] += y * special.log_expit(tau) + (trials - y) * special.log_expit(-tau)
        table[:, AUX] = special.expit(tau)
