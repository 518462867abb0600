"""Wald intervals that stay in range, and the delta method. They take arrays and know no model."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from explirt.errors import ModelError


def reference(df: float | None) -> Any:
    """Give the distribution of an estimate over its standard error."""
    return stats.norm if df is None else stats.t(df)


def require_alpha(alpha: float) -> None:
    """Refuse an alpha that is not a probability."""
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise ModelError(f"alpha={alpha!r} must lie between 0 and 1; 0.05 gives 95% intervals.")


def critical_value(alpha: float, df: float | None) -> float:
    """Give the half-width of an interval in standard errors."""
    require_alpha(alpha)
    return float(special.ndtri(1 - alpha / 2) if df is None else special.stdtrit(df, 1 - alpha / 2))


def bounded_intervals(estimates: np.ndarray, errors: np.ndarray, ranges: np.ndarray, critical: float) -> np.ndarray:
    """Give Wald intervals on a scale without bounds: the log above one bound, and the logit between two.

    For a correlation the logit is Fisher's z. That scale never reaches a bound and stretches far to the other side,
    so within two standard errors of one, where the data allow the bound itself, the plain interval is cut there.

    Parameters
    ----------
    estimates, errors : ndarray, shape (p,)
    ranges : ndarray, shape (p, 2)
        The lowest and highest possible values; a parameter with an upper bound also has a lower one.
    """
    low, high, sides = ranges[:, :1], ranges[:, 1:], np.array([-critical, critical])
    value, error = estimates[:, None], errors[:, None]
    plain = np.clip(value + sides * error, low, high)
    with np.errstate(all="ignore"):
        above, below = value - low, high - value
        stretch = np.exp(sides * error * (1 / above + 1 / below))
        curved = np.where(np.isfinite(high), low + (high - low) / (1 + below / above / stretch), low + above * stretch)
    clear = np.isfinite(low) & (error > 0) & (2 * error < np.minimum(above, below))
    return np.where(clear, curved, plain)


def delta_method(
    function: Callable[[pd.Series], Any], params: pd.Series, covariance: np.ndarray, df: float | None, alpha: float
) -> pd.DataFrame:
    """Estimate a smooth function of the parameters, with standard errors from its central differences."""
    critical = critical_value(alpha, df)
    if not callable(function):
        raise ModelError('Give a function of the parameters, such as lambda p: p["sd[person,Intercept]"] ** 2.')
    try:
        found = function(params.copy())
    except KeyError as error:
        raise ModelError(f"The function asks for {error}, which is not in params. See results.params.index.") from None
    labels = found.index if isinstance(found, pd.Series) else list(found) if isinstance(found, Mapping) else None
    estimates, variances = pd.Series(_values(found), labels), np.diag(covariance)
    steps = np.where(variances > 0, 1e-4 * np.sqrt(np.abs(variances)), 1e-6)
    steps = np.maximum(steps, 1e-9 * np.abs(params.to_numpy()))
    slopes = np.zeros((len(estimates), len(params)))
    for j in np.flatnonzero(variances != 0):
        step = steps[j] * (np.arange(len(params)) == j)
        slopes[:, j] = (_values(function(params + step)) - _values(function(params - step))) / (2 * steps[j])
    errors = np.sqrt(np.maximum(np.sum((slopes @ np.nan_to_num(covariance)) * slopes, axis=1), 0))
    errors[slopes[:, np.isnan(variances)].any(axis=1)] = np.nan
    statistics = estimates / np.where(errors > 0, errors, np.nan)
    columns = {"estimate": estimates, "se": errors, "statistic": statistics}
    columns["pvalue"] = 2 * reference(df).sf(np.abs(statistics))
    return pd.DataFrame({**columns, "lower": estimates - critical * errors, "upper": estimates + critical * errors})


def _values(found: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(list(found.values()) if isinstance(found, Mapping) else found))
    if values.ndim > 1 or values.dtype.kind not in "iuf":
        raise ModelError("The function must return a number, or a list, dict or Series of numbers.")
    return values.astype(float)
