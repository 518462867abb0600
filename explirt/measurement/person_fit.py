"""lz, with Snijders' (2001) correction for the estimate of theta, as Sinharay (2016) extends it to any categories."""

import numpy as np
import pandas as pd
from scipy import special

from explirt.design.fitted import FittedDesign
from explirt.families.calling import D1
from explirt.measurement.items import Curves
from explirt.measurement.rows import Rows, chunks, invert, representatives
from explirt.measurement.sheet import why_not_scored
from explirt.numerics.threads import Threads


def _mean_squares(curves: Curves, rows: Rows, eta: np.ndarray) -> list[np.ndarray]:
    mean, variance = (rows.trials * moment for moment in curves.moments(rows.sets, eta))
    squares, n = (rows.y - mean) ** 2, rows.total(rows.trials > 0)
    return [n, rows.total(squares) / rows.total(variance), rows.total(squares / np.maximum(variance, 1e-300)) / n]


def _lz(curves: Curves, rows: Rows, eta: np.ndarray) -> list[np.ndarray]:
    """Standardise W, the log-likelihood less its mean; and the residual of W's regression on the score function."""
    values = curves.evaluate(rows.sets, eta, 1)
    p, score, chosen = values[:, :, 0], values[:, :, 1 + D1], (np.arange(len(eta)), rows.y[:, 0].astype(int))
    log_p = np.log(np.maximum(p, 1e-300))
    log_p -= np.sum(p * log_p, axis=1, keepdims=True)
    w, variance = rows.total(log_p[chosen]), rows.total(np.sum(p * log_p**2, axis=1))
    shared = rows.vector(np.sum(p * log_p * score, axis=1))
    slopes = (invert(rows.matrix(np.sum(p * score**2, axis=1)), 1e-10) @ shared[..., None])[..., 0]
    left = variance - np.sum(slopes * shared, axis=1)
    residual = w - np.sum(slopes * rows.vector(score[chosen]), axis=1)
    corrected = residual / np.sqrt(np.where(left > 1e-9 * variance, left, np.nan))
    return [w / np.sqrt(variance), corrected, special.ndtr(corrected)]


def person_fit(fitted: FittedDesign, theta: np.ndarray) -> pd.DataFrame:
    """Judge each person's responses at their theta. Where a factor is infinite the statistics are NaN."""
    curves, persons, scored = Curves.of(fitted), representatives(fitted), not why_not_scored(fitted.design)
    theta = theta[persons]

    def judge(chunk: tuple[slice, np.ndarray, np.ndarray]) -> np.ndarray:
        own = theta[chunk[0]]
        rows = Rows.of(fitted, *chunk[1:], len(own))
        eta = rows.predictor(np.where(np.isfinite(own), own, 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            table = np.column_stack(_mean_squares(curves, rows, eta) + (_lz(curves, rows, eta) if scored else []))
        needed = np.einsum("pkk->pk", rows.matrix(np.ones(eta.shape))) > 0
        table[(needed & ~np.isfinite(own)).any(axis=1), 1:] = np.nan
        return table

    with Threads() as threads:
        table = np.vstack(list(threads.map(judge, chunks(fitted.design, persons))))
    columns = ["n", "infit", "outfit", "lz", "lz_star", "pvalue"][: table.shape[1]]
    return pd.DataFrame(table[fitted.patterns.of_unit], fitted.design.unit_labels, columns).astype({"n": int})
