"""Posterior predictive checks: a statistic of the data against the same statistic of data simulated from each draw."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

_LEAST_EXPECTED = 1e-4


@dataclass(frozen=True)
class CountCheck:
    """A chi-square check of how many units fall at each value (Thompson, 2019).

    Attributes
    ----------
    statistic : float
        The chi-square of the observed counts against the mean replicated ones.
    pvalue : float
        The share of replications with a larger chi-square.
    replicated : ndarray, shape (draws,)
        The replications' chi-squares.
    counts : DataFrame
        By value: ``observed``, ``expected``, and the ``lower`` and ``upper`` ends of the central 95% of replications.
    df : float
        NaN, because the reference distribution is simulated.
    """

    statistic: float
    pvalue: float
    replicated: np.ndarray = field(repr=False)
    counts: pd.DataFrame = field(repr=False)
    df: float = field(default=np.nan, repr=False)


def check_counts(observed: pd.Series, replicated: np.ndarray) -> CountCheck:
    """Set observed counts against replicated ones, which have a row for each draw."""
    expected, (lower, upper) = replicated.mean(axis=0), np.quantile(replicated, [0.025, 0.975], axis=0)
    squares = ((np.vstack([observed, replicated]) - expected) ** 2 / np.maximum(expected, _LEAST_EXPECTED)).sum(axis=1)
    counts = pd.DataFrame({"observed": observed, "expected": expected, "lower": lower, "upper": upper})
    return CountCheck(float(squares[0]), float(np.mean(squares[1:] > squares[0])), squares[1:], counts)


def check_statistics(observed: np.ndarray, replicated: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """Check many statistics at once.

    Parameters
    ----------
    observed : ndarray, shape (statistics,) or, if they depend on the parameters, (draws, statistics)
    replicated : ndarray, shape (draws, statistics)
    index : Index

    Returns
    -------
    DataFrame
        ``observed``, ``expected``, the central 95% of replications from ``lower`` to ``upper``, and ``pvalue``: the
        share of replications above the observed value, with ties counted half. Undefined statistics are left out.
    """
    observed = np.broadcast_to(observed, replicated.shape)
    side = np.where(np.abs(replicated - observed) < 1e-9, 0, np.sign(replicated - observed))
    columns = {"observed": pd.DataFrame(observed).mean(), "expected": pd.DataFrame(replicated).mean()}
    columns["lower"], columns["upper"] = pd.DataFrame(replicated).quantile([0.025, 0.975]).to_numpy()
    return pd.DataFrame({**columns, "pvalue": (1 + pd.DataFrame(side).mean()) / 2}).set_axis(index)
