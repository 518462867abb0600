"""Limited-information fit: M2 (Maydeu-Olivares and Joe, 2005) and, for ordinal items, C2 (Cai and Monroe, 2014).

A model gives one person's moments to `compare_moments`, or their sums over persons to `compare_sums`, and `m2_test`
does the algebra. Groups of persons can be pooled, in one comparison, or tested on their own moments, with one each.
In an incomplete design each moment is taken over the persons who saw its items, which needs responses to be
missing completely at random.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special, stats

from explirt.errors import LimitError, ModelError
from explirt.inference.comparison import ChiSquareTest
from explirt.inference.intervals import require_alpha
from explirt.measurement.moments import ImpliedMoments, MomentList
from explirt.measurement.pair_sums import FEWEST_PERSONS, correlations, cross_products, pair_sums, pair_weights

MAX_ITEMS = 150
_RANK_CUTOFF = 1e-9


@dataclass(frozen=True)
class M2Test(ChiSquareTest):
    """A test of a model against the items' first- and second-order moments.

    Attributes
    ----------
    statistic, df, pvalue
        ``df`` is the number of moments less the rank of their Jacobian.
    rmsea, rmsea_lower, rmsea_upper : float
        The root mean square error of approximation, with its interval.
    srmsr : float
        The root mean square of observed less implied correlations.
    cfi, tli : float
        Fit relative to independent items.
    n_moments : int
    """

    rmsea: float
    rmsea_lower: float
    rmsea_upper: float
    srmsr: float
    cfi: float
    tli: float
    n_moments: int

    def summary_frame(self) -> pd.DataFrame:
        """Return the figures as a frame of one row."""
        return pd.DataFrame([asdict(self)])


@dataclass(frozen=True)
class Group:
    """Persons who share one latent distribution.

    Attributes
    ----------
    responses : ndarray of int, shape (persons, items)
        Scores from 0, with -1 where there is none.
    implied : ImpliedMoments
    counts : ndarray, shape (persons,), optional
        How many persons each row stands for.
    """

    responses: np.ndarray
    implied: ImpliedMoments
    counts: np.ndarray | None = None


@dataclass(frozen=True)
class MomentResiduals:
    """Observed less implied moments, for the m moments and k pairs of items that enough persons saw.

    Attributes
    ----------
    residual : ndarray, shape (m,)
    covariance : ndarray, shape (m, m)
        That of the observed moments, under the model.
    jacobian : ndarray, shape (m, parameters)
    observed_correlation, implied_correlation, pair_counts : ndarray, shape (k,)
    n_persons : float
    """

    residual: np.ndarray
    covariance: np.ndarray
    jacobian: np.ndarray
    observed_correlation: np.ndarray
    implied_correlation: np.ndarray
    pair_counts: np.ndarray
    n_persons: float


class MomentSums(NamedTuple):
    """What a model expects of weighted sums over persons, each moment summed over those who saw its items.

    ``pair_sums`` is laid out as that function's result; its first layer, the total weight, is not read.
    """

    totals: np.ndarray
    pair_sums: np.ndarray
    jacobian: np.ndarray
    covariance: np.ndarray


def require_size(n_items: int) -> None:
    """Refuse a test whose moments' covariance matrix would not fit in memory. Call this before computing it."""
    if n_items > MAX_ITEMS:
        raise LimitError(f"M2 takes at most {MAX_ITEMS} items, and there are {n_items}. Fit a part of the test.")


def compare_moments(n_categories: Sequence[int] | np.ndarray, groups: Iterable[Group]) -> MomentResiduals:
    """Pool groups, which may be made one at a time, and set their observed moments against the implied ones."""
    moments, responses, counts = MomentList(n_categories), [], []
    items, sums = np.arange(len(moments.n_categories)), [np.zeros(())] * 4
    for group in groups:
        responses.append(group.responses)
        counts.append(np.ones(len(group.responses)) if group.counts is None else group.counts)
        seen, implied = pair_weights(group.responses >= 0, counts[-1]), group.implied
        n, mean = seen[moments.first, moments.second], implied.mean
        squares = implied.covariance[items, items] + mean[items] ** 2
        per_person = np.array(np.broadcast_arrays(1.0, mean[items, None], squares[:, None], mean[moments.position]))
        covariance = joint_counts(moments, group.responses, counts[-1]) * implied.covariance
        parts = n * mean, seen * per_person, n[:, None] * implied.jacobian, covariance
        sums = [total + part for total, part in zip(sums, parts, strict=True)]
    return compare_sums(moments, MomentSums(*sums), np.vstack(responses), *[np.concatenate(counts)] * 2)


def compare_sums(
    moments: MomentList, expected: MomentSums, responses: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> MomentResiduals:
    """Set responses against what is expected of them, whose arrays are used up.

    A row of ``responses`` stands for ``counts`` persons, who together have the given weight. Under sampling weights
    the numbers of persons that are passed on are Kish's effective ones.
    """
    first, second, seen, squares = moments.first, moments.second, responses >= 0, weights**2 / counts
    observed, totals = pair_sums(responses, seen, weights), np.zeros(len(moments))
    totals[moments.position], totals[: len(moments.position)] = observed[3], np.diag(observed[1])
    for at in np.flatnonzero(moments.category):
        totals[at] = weights @ (responses[:, first[at]] == moments.category[at])
    persons, effective = observed[0].round(), observed[0]
    if not np.array_equal(weights, counts):
        persons = pair_weights(seen, counts).round()
        effective = observed[0] ** 2 / np.maximum(pair_weights(seen, squares), 1e-300)
    kept = np.flatnonzero(persons[first, second] >= np.where(first == second, 1, FEWEST_PERSONS))
    pairs, n, covariance = np.triu(persons >= FEWEST_PERSONS, 1), observed[0][first, second][kept], expected.covariance
    covariance = covariance[np.ix_(kept, kept)] if len(kept) < len(moments) else covariance
    covariance /= n
    covariance /= n[:, None]
    expected.pair_sums[0] = observed[0]
    by_pair = correlations(observed)[pairs], correlations(expected.pair_sums)[pairs], effective[pairs]
    residual, jacobian = (totals - expected.totals)[kept] / n, expected.jacobian[kept] / n[:, None]
    return MomentResiduals(residual, covariance, jacobian, *by_pair, float(weights.sum() ** 2 / squares.sum()))


def joint_counts(moments: MomentList, responses: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Count the persons who saw the items of both of two moments."""
    seen = np.ascontiguousarray(responses >= 0)
    if seen.all():
        return np.asarray(counts.sum())
    _, example, booklet = np.unique(seen.view(f"V{seen.shape[1]}").ravel(), return_index=True, return_inverse=True)
    booklets, sizes = seen[example], np.bincount(booklet, counts)
    return cross_products(lambda own: booklets[own, moments.first] & booklets[own, moments.second], sizes)


def m2_test(parts: Sequence[MomentResiduals], alpha: float = 0.1) -> M2Test:
    """Test the residual moments of independent sets of persons, whose Jacobians have the same columns.

    With V = RR' the statistic is the residual sum of squares of R^-1 e on R^-1 D.

    Parameters
    ----------
    parts : sequence of MomentResiduals
    alpha : float
        One minus the level of the RMSEA's interval.
    """
    require_alpha(alpha)
    whitened = np.vstack([_whiten(part) for part in parts])
    residual, basis = whitened[:, 0], _column_basis(whitened[:, 1:])
    statistic, df = float(np.sum((residual - basis @ (basis.T @ residual)) ** 2)), len(residual) - basis.shape[1]
    if df < 1:
        raise ModelError(
            f"M2 has no degrees of freedom: the model can reproduce all {len(residual)} moments of single items and "
            "pairs. It needs more items or fewer parameters."
        )
    excess = [max(statistic - df, 0), *(_noncentrality(statistic, df, tail) for tail in (1 - alpha / 2, alpha / 2))]
    rmsea, lower, upper = np.sqrt(np.array(excess) / (sum(part.n_persons for part in parts) * df)).tolist()
    pvalue = float(stats.chi2.sf(statistic, df))
    return M2Test(statistic, df, pvalue, rmsea, lower, upper, *_pair_indices(parts, statistic, df), len(residual))


def _whiten(part: MomentResiduals) -> np.ndarray:
    """Return R^-1 [e, D], without the moments that the others determine, as when a probability is 0 or 1."""
    variance = np.diag(part.covariance)
    scale = np.divide(1, np.sqrt(np.abs(variance)), out=np.zeros(len(variance)), where=variance > 1e-9 * variance.max())
    correlation = part.covariance * scale
    correlation *= scale[:, None]
    factor, pivots, rank, _ = linalg.lapack.dpstrf(correlation.T, tol=1e-9, lower=True, overwrite_a=True)
    columns = (np.column_stack([part.residual, part.jacobian]) * scale[:, None])[pivots[:rank] - 1]
    return np.asarray(linalg.solve_triangular(factor[:rank, :rank], columns, lower=True, check_finite=False))


def _column_basis(matrix: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(matrix, axis=0)
    used = lengths > 1e-12 * lengths.max(initial=0)
    vectors, values, _ = np.linalg.svd(matrix[:, used] / lengths[used], full_matrices=False)
    return np.asarray(vectors[:, values > _RANK_CUTOFF * values.max(initial=0)])


def _noncentrality(statistic: float, df: int, below: float) -> float:
    """Find the noncentrality at which the statistic is the given quantile."""
    if special.chdtr(df, statistic) <= below:
        return 0.0
    highest = (np.sqrt(statistic) + 10) ** 2
    return float(optimize.brentq(lambda shift: stats.ncx2.cdf(statistic, df, shift) - below, 0, highest, xtol=1e-8))


def _pair_indices(parts: Sequence[MomentResiduals], statistic: float, df: int) -> tuple[float, float, float]:
    """Return SRMSR, CFI and TLI. For independent items M2 is the sum of n r^2 over the pairs."""
    pairs = np.hstack([[part.observed_correlation, part.implied_correlation, part.pair_counts] for part in parts])
    observed, implied, counts = pairs[:, np.isfinite(pairs).all(axis=0)]
    if not len(counts):
        return np.nan, np.nan, np.nan
    null, null_df = float(counts @ observed**2), len(counts)
    cfi = 1 - (statistic - df) / max(null - null_df, statistic - df) if statistic > df else 1.0
    tli = (null / null_df - statistic / df) / (null / null_df - 1) if null > null_df else np.nan
    return float(np.sqrt(np.mean((observed - implied) ** 2))), cfi, tli
