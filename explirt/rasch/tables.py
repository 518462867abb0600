"""Association in stratified two-way tables, which have the shape (strata, rows, columns)."""

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.stats.multitest import multipletests

from explirt.errors import require_choice

_ADJUSTMENTS = ["fdr_bh", "fdr_by", "holm", "bonferroni"]


def cross_tabulate(stratum: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Count the persons who have both codes, in the strata that hold two or more of them."""
    known = (row >= 0) & (column >= 0)
    stratum, row, column = stratum[known], row[known], column[known]
    filled = np.bincount(stratum) > 1
    kept = filled[stratum]
    shape = (int(filled.sum()), int(row.max(initial=1)) + 1, int(column.max(initial=1)) + 1)
    cell = ((np.cumsum(filled) - 1)[stratum[kept]] * shape[1] + row[kept]) * shape[2] + column[kept]
    return np.bincount(cell, minlength=np.prod(shape)).reshape(shape).astype(float)


def _above_left(tables: np.ndarray) -> np.ndarray:
    sums = np.zeros_like(tables)
    sums[:, 1:, 1:] = tables[:, :-1, :-1].cumsum(axis=1).cumsum(axis=2)
    return sums


def gamma(tables: np.ndarray) -> tuple[float, float]:
    """Return Goodman and Kruskal's gamma and its SE; with several strata, the partial gamma of Davis (1967)."""

    def corner(*flipped: int) -> np.ndarray:
        return np.flip(_above_left(np.flip(tables, flipped)), flipped)

    concordant, discordant = corner() + corner(1, 2), corner(1) + corner(2)
    p, q = np.sum(tables * concordant), np.sum(tables * discordant)
    if p + q == 0:
        return np.nan, np.nan
    return (p - q) / (p + q), 4 * np.sqrt(np.sum(tables * (q * concordant - p * discordant) ** 2)) / (p + q) ** 2


def two_sided(difference: np.ndarray, se: np.ndarray) -> np.ndarray:
    """Return normal p-values, and NaN where the SE is 0: a gamma of 1 from one pair of persons proves nothing."""
    return np.asarray(2 * special.ndtr(-np.abs(difference) / np.where(se > 1e-7, se, np.nan)))


def gamma_tests(rows: list[tuple[float, float]], index: pd.Index) -> pd.DataFrame:
    """Lay out results of `gamma`, each tested against 0."""
    frame = pd.DataFrame(rows, index, ["gamma", "se"])
    return frame.assign(pvalue=two_sided(*frame.to_numpy().T))


def mantel_haenszel(tables: np.ndarray) -> dict[str, float]:
    """Return the statistic of general association, with the odds ratio if the tables are 2 by 2."""
    n = tables.sum(axis=(1, 2))
    p, q = tables.sum(axis=2) / n[:, None], tables.sum(axis=1) / n[:, None]
    excess = (tables.sum(axis=0) - (n[:, None] * p).T @ q).T.ravel()
    # The sum over strata of a Kronecker product, a block for each two columns.
    spread = (n**2 / (n - 1))[:, None, None] * q[:, :, None] * (np.eye(q.shape[1]) - q[:, None, :])
    blocks = [[np.diag(w @ p) - (w[:, None] * p).T @ p for w in band] for band in spread.transpose(1, 2, 0)]
    values, vectors = np.linalg.eigh(np.block(blocks))
    kept = values > 1e-10 * max(values[-1], 1.0)
    statistic = np.sum((excess @ vectors[:, kept]) ** 2 / values[kept]) if kept.any() else np.nan
    test = {"statistic": statistic, "df": int(kept.sum())}
    return test | _odds_ratio(tables, abs(excess[0]), statistic) if tables.shape[1:] == (2, 2) else test


def _odds_ratio(tables: np.ndarray, excess: float, statistic: float) -> dict[str, float]:
    """Return the common odds ratio with the SE of Robins, Breslow and Greenland (1986)."""
    from statsmodels.stats.contingency_tables import StratifiedTable

    if np.isnan(statistic):
        return dict.fromkeys(["corrected", "odds_ratio", "log_odds_ratio_se"], np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = StratifiedTable(tables.transpose(1, 2, 0))
        corrected = statistic * (1 - 0.5 / excess) ** 2 if excess >= 0.5 else statistic
        return {
            "corrected": corrected,
            "odds_ratio": pooled.oddsratio_pooled,
            "log_odds_ratio_se": pooled.logodds_pooled_se,
        }


def chi_square_tests(rows: list[dict], index: pd.Index) -> pd.DataFrame:
    """Lay out tests that have a ``statistic`` and its ``df``, with their p-values."""
    frame = pd.DataFrame(rows, index)
    frame.insert(2, "pvalue", stats.chi2.sf(frame["statistic"], frame["df"]))
    return frame


def require_adjustment(method: str) -> None:
    """Refuse an unknown way to adjust p-values, before the tests are run."""
    require_choice("adjust", method, _ADJUSTMENTS)


def with_adjusted(frame: pd.DataFrame, method: str) -> pd.DataFrame:
    """Put a ``pvalue_adj`` column after each ``pvalue`` column; all the frame's tests are one family."""
    names = [name for name in frame.columns if name.endswith("pvalue")]
    pvalues = frame[names].to_numpy(float, copy=True)
    if (tested := ~np.isnan(pvalues)).any():
        pvalues[tested] = multipletests(pvalues[tested], method=method)[1]
    frame = frame.copy()
    for name, column in zip(names, pvalues.T, strict=True):
        frame.insert(frame.columns.get_loc(name) + 1, f"{name}_adj", column)
    return frame
