"""Reliability of the total score."""

import numpy as np
import pandas as pd

from explirt.mokken.scores import Scores, ratio


def reliability(scores: Scores) -> pd.Series:
    """Return the Molenaar-Sijtsma statistic, Cronbach's alpha and Guttman's lambda-2."""
    between, factor = scores.covariances.observed, scores.n_items / (scores.n_items - 1)
    true_variances = {
        "MS": _true_variance(scores) * scores.n_persons**2,
        "alpha": factor * between.sum(),
        "lambda2": between.sum() + np.sqrt(factor * (between**2).sum()),
    }
    total_variance = between.sum() + scores.covariances.variances.sum()
    return pd.Series(true_variances, name="reliability") / (total_variance or np.nan)


def _true_variance(scores: Scores) -> float:
    """Sum the covariances of all steps with those of an independent repetition (Molenaar and Sijtsma, 1988).

    Within an item the share passing both steps cannot be observed, so it is interpolated from the nearest cells.
    """
    passing = scores.popularity.ravel()[scores.step_order]
    steps = scores.step_order[(passing > 0) & (passing < scores.n_persons)]
    both = scores.joint[np.ix_(steps, steps)] / scores.n_persons
    share, item = both.diagonal().copy(), steps // scores.n_steps
    observed = item[:, None] != item
    a, b = np.nonzero(~observed)
    blocks, tied = _tie_blocks(both, observed, share)
    along_row, along_column = (_from_neighbours(blocks, observed, share, *cell) for cell in [(a, b), (b, a)])
    along_row[:, tied[b]], along_column[:, tied[a]] = blocks[a, b][tied[b]], blocks[a, b][tied[a]]
    estimates = np.concatenate([along_row, along_column])
    mean = ratio(np.nansum(estimates, axis=0), (~np.isnan(estimates)).sum(axis=0))
    both[a, b] = np.minimum(np.fmax(mean, share[a] * share[b]), np.minimum(share[a], share[b]))
    return float(both.sum() - share.sum() ** 2)


def _tie_blocks(both: np.ndarray, observed: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average the observed cells over equally popular steps, and say which steps have such a tie."""
    _, starts, tie, sizes = np.unique(share, return_index=True, return_inverse=True, return_counts=True)
    sums, counts = (
        np.add.reduceat(np.add.reduceat(cells, starts, axis=0), starts, axis=1)
        for cells in (both * observed, observed.astype(float))
    )
    return ratio(sums, counts)[np.ix_(tie, tie)], sizes[tie] > 1


def _from_neighbours(
    blocks: np.ndarray, observed: np.ndarray, share: np.ndarray, a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    """Give four estimates of each cell (a, b), two from each nearest observed cell of its row; NaN if there is none."""
    columns, estimates = np.arange(len(share)), []
    left = np.maximum.accumulate(np.where(observed, columns, -1), axis=1)
    right = np.minimum.accumulate(np.where(observed, columns, len(share))[:, ::-1], axis=1)[:, ::-1]
    for nearest in (left[a, b], right[a, b]):
        c = nearest.clip(0, len(share) - 1)
        value = np.where(c == nearest, blocks[a, c], np.nan)
        estimates.append(value * share[b] / share[c])
        estimates.append((value * (1 - share[b]) + share[a] * (share[b] - share[c])) / (1 - share[c]))
    return np.array(estimates)
