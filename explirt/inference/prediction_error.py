"""Standard errors and intervals of predictions, by the delta method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from explirt.design.matrices import scatter
from explirt.inference.expectation import Expectation, Expected
from explirt.inference.intervals import critical_value
from explirt.inference.moving_modes import Moves
from explirt.inference.prediction import by_row
from explirt.inference.predictor import Entries, Predictor, blocks

_NUMBERS = 4_000_000  # Rows times coordinates at a time.


def jacobian_entries(
    predictor: Predictor, expectation: Expectation, cases: slice, found: Expected, column: int
) -> list[Entries]:
    """Differentiate one column of predictions in the coefficients."""
    on_mean, on_variance, on_own = (derivative[:, column] for derivative in found[1:])
    own = np.arange(len(on_own))[:, None], expectation.own_coefs(predictor.sets[cases], on_own.shape[1]), on_own
    return [*predictor.derivatives(cases, on_mean, on_variance), own]


@dataclass(frozen=True)
class PredictionResults:
    """Predictions with their standard errors, under statsmodels' names.

    Attributes
    ----------
    predicted_mean, se_mean : Series or DataFrame
        As `predict` lays them out. ``predicted`` and ``se`` are the same.
    df : float or None
        Of the t distribution behind the intervals; None for the normal.
    """

    predicted_mean: Any
    se_mean: Any
    df: float | None
    _limit: Callable[[float], Any]

    @property
    def predicted(self) -> Any:
        """The predictions."""
        return self.predicted_mean

    @property
    def se(self) -> Any:
        """Their standard errors."""
        return self.se_mean

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``lower`` and ``upper`` limits for the mean, which stay within its range."""
        multiple = critical_value(alpha, self.df)
        return pd.concat({"lower": self._limit(-multiple), "upper": self._limit(multiple)}, axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``mean``, ``mean_se``, ``mean_ci_lower`` and ``mean_ci_upper``, each over any categories."""
        limits = self.conf_int(alpha)
        estimates = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        return pd.concat(estimates | {"mean_ci_lower": limits["lower"], "mean_ci_upper": limits["upper"]}, axis=1)


@dataclass(frozen=True)
class _Limits:
    """The ends of the intervals, for a signed multiple of the standard error."""

    predictor: Predictor
    expectation: Expectation
    every_row: bool
    value: np.ndarray
    se: np.ndarray
    on_mean: np.ndarray

    def labelled(self, by_case: np.ndarray) -> Any:
        design = self.predictor.fitted.design
        return by_row(by_case[self.predictor.cases.codes], design, self.expectation.columns, self.every_row)

    def __call__(self, multiple: float) -> Any:
        predictor, value, change = self.predictor, self.value, multiple * self.se
        if not self.expectation.spans_range:
            return self.labelled(
                special.expit(special.logit(np.clip(value, 0, 1)) + change / np.maximum(value * (1 - value), 1e-300))
            )
        # The error is carried to the predictor and back through the curve, as statsmodels does for a GLM.
        shift, limits = np.divide(change, self.on_mean, out=0 * change, where=self.on_mean != 0)[:, 0], []
        for at in blocks(len(shift)):
            mean, variance = predictor.moments(at)
            limits.append(self.expectation(predictor.sets[at], mean + np.nan_to_num(shift[at]), variance).value)
        return self.labelled(np.where(np.isnan(change), np.nan, np.concatenate(limits)))


def with_errors(
    predictor: Predictor,
    expectation: Expectation,
    root: np.ndarray,
    moves: Moves | None,
    df: float | None,
    every_row: bool,
) -> PredictionResults:
    """Predict, with standard errors.

    Parameters
    ----------
    root : ndarray, coefficients by directions
        A root of the coefficients' covariance matrix.
    moves : Moves, optional
        For a conditional prediction. The effects' own conditional variance is then added (Booth and Hobert, 1998).
    """
    parts, followed = [], {} if moves is None else moves.with_parameters
    # The estimated effects count as further coefficients, whose errors are their moves.
    errors = [root, *(move.reshape(len(move) * move.shape[1], -1) for move in followed.values())]
    starts, stacked = np.cumsum([len(part) for part in errors]), np.concatenate(errors)
    for at in blocks(len(predictor.sets), _NUMBERS // (root.shape[1] + 16)):
        found = expectation(predictor.sets[at], *predictor.moments(at), derivatives=True)
        own = 0.0 if moves is None else predictor.effect_variance(at, moves.with_groups)[:, None]
        variance = found.on_mean**2 * own
        for column, on_mean in enumerate(found.on_mean.T):
            entries = jacobian_entries(predictor, expectation, at, found, column)
            entries += [predictor.effect_entries(at, key, on_mean, starts[k]) for k, key in enumerate(followed)]
            total = scatter((len(variance), len(stacked)), entries) @ stacked
            variance[:, column] += np.einsum("rd,rd->r", total, total)
        parts.append((found.value, np.sqrt(variance), found.on_mean))
    limits = _Limits(predictor, expectation, every_row, *map(np.concatenate, zip(*parts, strict=True)))
    return PredictionResults(limits.labelled(limits.value), limits.labelled(limits.se), df, limits)
