"""Elementary functions of `lanes` vectors, accurate to a few units in the last place."""

import math
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from explirt.numerics.lanes import exponent_of, if_below, inlined, maximum, polynomial, two_to_the

Vector = Any  # Eight floats inside a kernel.

_SHIFT = 2.0**52 + 1023
_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_LOG2_E, _LN2, _ROOT_2 = 1 / math.log(2), math.log(2), math.sqrt(2)

_exp_series = polynomial([1 / math.factorial(k) for k in range(13)])
_atanh_series = polynomial([2 / (2 * k + 1) for k in range(10)])
expm1_over_x = polynomial([1 / math.factorial(k + 1) for k in range(18)])  # For |x| <= 1.


def _mills_on_unit_interval(t: Any) -> Any:
    x = 5 * (1 + t) / (1 - t)
    return (x + 5) * special.erfcx(x / _ROOT_2) / 2


_mills_series = polynomial(Chebyshev.interpolate(_mills_on_unit_interval, 21).convert(kind=Polynomial).coef)


@inlined
def minimum(a: Vector, b: Vector) -> Vector:
    """Return the smaller in each lane; NaN in ``a`` is kept."""
    return if_below(b, a, b, a)


@inlined
def exp_of_negative(x: Vector) -> Vector:
    """Return ``exp(x)`` for x up to 709. It stops falling at 1e-152, so that products stay normal numbers."""
    x = maximum(x, -350.0)
    shifted = x * _LOG2_E + _SHIFT  # The addition rounds to a whole number.
    n = shifted - _SHIFT
    return _exp_series(x - n * _LN2_HIGH - n * _LN2_LOW) * two_to_the(shifted)


@inlined
def exp(x: Vector) -> Vector:
    """Return ``exp(x)``, held between 1e-152 and 1e65 so that derivatives at remote nodes stay finite."""
    return exp_of_negative(minimum(x, 150.0))


@inlined
def log(x: Vector) -> Vector:
    """Return the logarithm of a positive number."""
    x = maximum(x, 1e-300)
    n = exponent_of(x * _ROOT_2) - _SHIFT
    mantissa = x * two_to_the(_SHIFT - n)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return n * _LN2 + s * _atanh_series(s * s)


@inlined
def log1p(x: Vector) -> Vector:
    """Return ``log(1 + x)``, with the part of x that the addition loses put back."""
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@inlined
def scaled_normal_tail(x: Vector) -> Vector:
    """Return ``Phi(-x) exp(x^2 / 2)`` for x >= 0."""
    reciprocal = 1.0 / (x + 5.0)
    return _mills_series((x - 5.0) * reciprocal) * reciprocal
