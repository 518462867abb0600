"""Item fit given the total score (Christensen, Kreiner and Mesbah, 2013), which needs no person estimates."""

import numpy as np
import pandas as pd

from explirt.rasch.fitted import Fitted
from explirt.rasch.tables import gamma, two_sided

_CERTAIN = 1e-8  # A variance below this means that the total score settles the answer.


def _moments(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each score's squared distance from its cell's mean, and the cells' variances."""
    scores = np.arange(probabilities.shape[1])
    squares = (scores - (probabilities @ scores)[:, None]) ** 2
    return squares, np.sum(probabilities * squares, axis=1)


def _mean_squares(observed: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    squares, variance = _moments(probabilities)
    n = observed.sum(axis=1)
    if not (open_ := (variance > _CERTAIN) & (n > 0)).any():
        return dict.fromkeys(["infit", "infit_se", "outfit", "outfit_se"], np.nan)
    residuals = np.sum(observed * squares, axis=1)[open_]
    fourth = np.sum(probabilities * squares**2, axis=1)[open_]
    n, variance = n[open_], variance[open_]
    kurtosis = np.maximum(fourth / variance**2 - 1, 0)
    return {
        "infit": residuals.sum() / (n @ variance),
        "infit_se": np.sqrt(n @ (variance**2 * kurtosis)) / (n @ variance),
        "outfit": np.sum(residuals / variance) / n.sum(),
        "outfit_se": np.sqrt(n @ kurtosis) / n.sum(),
    }


def _restscore_gamma(counts: np.ndarray, total: np.ndarray) -> tuple[float, float]:
    """Return the gamma of item score and rest score, from counts by cell and item score."""
    size = total.max() + 1
    table = [np.bincount(np.maximum(total - x, 0), column, size) for x, column in enumerate(counts.T)]
    return gamma(np.array([table]))


def item_fit(fitted: Fitted) -> pd.DataFrame:
    """Return infit, outfit and the item-restscore gamma (Kreiner, 2011), with SEs and raw p-values."""
    tally, rows = fitted.everyone.tally, []
    for answers, probabilities in zip(fitted.answers.matrix.T, fitted.category_probabilities(), strict=True):
        cells, width = probabilities.shape
        slots = np.bincount(tally.cell * (width + 1) + answers + 1, minlength=cells * (width + 1))
        observed = slots.reshape(cells, -1)[:, 1:].astype(float)
        expected = observed.sum(axis=1, keepdims=True) * probabilities
        row = _mean_squares(observed, probabilities)
        row["gamma"], row["gamma_se"] = _restscore_gamma(observed, tally.strata.score)
        rows.append(row | {"gamma_expected": _restscore_gamma(expected, tally.strata.score)[0]})
    frame = pd.DataFrame(rows, fitted.answers.items)
    frame.insert(5, "gamma_expected", frame.pop("gamma_expected"))
    for name, null in {"infit": 1, "outfit": 1, "gamma": frame["gamma_expected"]}.items():
        pvalue = two_sided((frame[name] - null).to_numpy(), frame[f"{name}_se"].to_numpy())
        frame.insert(frame.columns.get_loc(f"{name}_se") + 1, f"{name}_pvalue", pvalue)
    return frame


def group_residuals(fitted: Fitted, group: np.ndarray, weights: np.ndarray, n_groups: int) -> np.ndarray:
    """Standardise each group's total on each item by its mean and variance given the persons' total scores."""
    cell, columns = fitted.everyone.tally.cell, []
    for answers, probabilities in zip(fitted.answers.matrix.T, fitted.category_probabilities(), strict=True):
        rows = np.flatnonzero((answers >= 0) & (group >= 0))
        mean, variance = probabilities @ np.arange(probabilities.shape[1]), _moments(probabilities)[1]
        excess = np.bincount(group[rows], weights[rows] * (answers[rows] - mean[cell[rows]]), n_groups)
        spread = np.bincount(group[rows], weights[rows] ** 2 * variance[cell[rows]], n_groups)
        columns.append(excess / np.sqrt(np.where(spread > _CERTAIN, spread, np.nan)))
    return np.column_stack(columns)
