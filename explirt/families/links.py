"""The logit, probit and complementary log-log links: log F and log(1 - F) with three derivatives."""

import math
from typing import Any

import numpy as np
from scipy import special

from explirt.numerics.lane_math import Vector, exp, exp_of_negative, expm1_over_x, minimum, scaled_normal_tail
from explirt.numerics.lanes import if_below, inlined, maximum

BINARY_LINKS = ("logit", "probit", "cloglog")
LOGIT, PROBIT = 0.0, 1.0

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)

# The variance of the distribution F, against which latent variances are set.
LINK_VARIANCE = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}


def quantile(link: str, p: np.ndarray) -> np.ndarray:
    """Invert F."""
    return np.asarray(
        np.log(-np.log1p(-p)) if link == "cloglog" else {"logit": special.logit}.get(link, special.ndtri)(p)
    )


@inlined
def log_tail(link: float, sign: float, x: Vector) -> Any:
    """Describe ``log F(x)`` for sign 1, or ``log(1 - F(x))`` for sign -1.

    Returns ``(added, multiplier, d1, d2, d3)``: the value is ``added + log(multiplier)``, and the derivatives are in x.
    """
    t = sign * x
    if link == LOGIT:
        small = exp_of_negative(minimum(t, -t))
        multiplier = 1.0 / (1.0 + small)
        rest = if_below(t, 0.0, multiplier, small * multiplier)
        d2 = -small * multiplier * multiplier
        return minimum(t, 0.0), multiplier, sign * rest, d2, sign * d2 * (2.0 * rest - 1.0)
    if link == PROBIT:
        tail, log_bell = scaled_normal_tail(maximum(t, -t)), -0.5 * t * t
        bell = if_below(t, 0.0, 1.0, exp_of_negative(log_bell))
        multiplier = if_below(t, 0.0, tail, 1.0 - tail * bell)
        hazard = _NORMAL_PEAK * bell / multiplier
        d2 = -hazard * (t + hazard)
        d3 = -d2 * (t + hazard) - hazard * (1.0 + d2)
        return if_below(t, 0.0, log_bell, 0.0), multiplier, sign * hazard, d2, sign * d3
    rate = exp(x)
    if sign < 0:
        return -rate, if_below(x, x, x, 1.0), -rate, -rate, -rate
    survival = if_below(rate, 300.0, exp_of_negative(-rate), 0.0)
    multiplier = if_below(x, 0.0, expm1_over_x(-minimum(rate, 1.0)), 1.0 - survival)
    d1 = if_below(x, 0.0, 1.0, rate) * survival / multiplier
    d2 = d1 * (1.0 - rate - d1)
    return minimum(x, 0.0), multiplier, d1, d2, d2 * (1.0 - rate - d1) - d1 * (rate + d2)


@inlined
def compose(outer: Any, inner: Any) -> Any:
    """Give three derivatives of ``g(k(x))`` from three of g and three of k."""
    (g1, g2, g3), (k1, k2, k3) = outer, inner
    return g1 * k1, g2 * k1 * k1 + g1 * k2, (g3 * k1 * k1 + 3.0 * g2 * k2) * k1 + g1 * k3
