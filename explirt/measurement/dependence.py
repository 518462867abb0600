"""Local dependence of pairs of items: Yen's (1984) Q3, and Chen and Thissen's (1997) chi-square."""

import numpy as np
import pandas as pd
from scipy import stats

from explirt.design.fitted import FittedDesign
from explirt.errors import LimitError
from explirt.measurement.items import Curves
from explirt.measurement.pair_sums import FEWEST_PERSONS, correlations, cross_products, pair_sums, pair_weights
from explirt.measurement.pairs import expand
from explirt.measurement.rows import Rows, chunks, person_weights
from explirt.measurement.sheet import Sheet, spread_out

MAX_ITEMS = 1000


def q3(fitted: FittedDesign, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Correlate the residuals at theta, over those who saw both items. Give Q3 and their number, as items by items."""
    design, curves, what = fitted.design, Curves.of(fitted), "local_dependence()"
    if len(design.items[1]) > MAX_ITEMS:
        raise LimitError(f"{what} takes at most {MAX_ITEMS} items, and there are {len(design.items[1])}.")
    residuals = np.empty(len(design.table))
    for own, at, person in chunks(design, np.arange(len(theta))):
        rows = Rows.of(fitted, at, person, len(theta[own]))
        values = rows.y - rows.trials * curves.moments(rows.sets, rows.predictor(theta[own]))[0]
        real = rows.person < rows.n_persons
        residuals[rows.source[real]] = values[real]
    table = spread_out(design, residuals / (np.abs(residuals).mean() or 1.0), np.inf, what)
    (weights, counts), seen = person_weights(design), np.isfinite(table)
    return correlations(pair_sums(table, seen, weights)), pair_weights(seen, counts).round()


def chi_squares(sheet: Sheet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give, as items by items, Pearson's X2 for the two-way table, its df, and the sign of the excess covariance."""
    n_items, size = len(sheet.labels), sheet.curves.sizes.max()
    if n_items * size > 4 * MAX_ITEMS:
        raise LimitError(f"The pairwise chi-square takes at most {4 * MAX_ITEMS} items times categories.")
    scores, expected = np.arange(size), np.zeros((n_items, size, n_items, size))

    def chosen(own: slice) -> np.ndarray:
        return np.asarray(sheet.responses[own, :, None] == scores).reshape(-1, n_items * size)

    observed = cross_products(chosen, sheet.weights).reshape(expected.shape)
    squares = pair_weights(sheet.responses >= 0, sheet.squares)
    for stratum in sheet.strata:
        for series in expand(stratum, 0):
            terms = series.coefficients(series.values[:, :, :, 0])
            expected[np.ix_(stratum.items, scores, stratum.items, scores)] += series.pairs(terms, terms)
    total = observed.sum(axis=(1, 3))

    def covariance(table: np.ndarray) -> np.ndarray:
        sums = np.einsum("jakb,a->jk", table, scores)
        return np.asarray(np.einsum("jakb,a,b->jk", table, scores, scores) * total - sums * sums.T)

    pearson = np.sum((observed - expected) ** 2 / np.maximum(expected, 1e-12), axis=(1, 3))
    df = np.outer(sheet.n_categories - 1, sheet.n_categories - 1)
    return pearson * total / np.maximum(squares, 1e-300), df, np.sign(covariance(observed) - covariance(expected))


def dependence_frame(labels: pd.Index, q3: np.ndarray, counts: np.ndarray, sheet: Sheet | None) -> pd.DataFrame:
    """List the pairs that enough persons saw."""
    pairs, flat = np.nonzero(np.triu(counts >= FEWEST_PERSONS, 1)), labels.to_flat_index()
    index = pd.MultiIndex([flat, flat], pairs, names=["item_1", "item_2"])
    frame = pd.DataFrame({"n": counts[pairs].astype(int), "q3": q3[pairs]}, index)
    frame["q3_adjusted"] = frame["q3"] - frame["q3"].mean()
    if sheet is not None:
        chi2, df, sign = (table[pairs] for table in chi_squares(sheet))
        frame = frame.assign(chi2=chi2, df=df, pvalue=stats.chi2.sf(chi2, df), sign=sign.astype(int))
    return frame
