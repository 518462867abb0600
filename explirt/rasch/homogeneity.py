"""Tests of the whole model: Andersen's (1973) across groups of persons, and Martin-Löf's across sets of items."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PerfectSeparationWarning

from explirt.errors import AccuracyWarning, DataError, DataWarning, ModelError, listing, require_choice, warn
from explirt.inference.comparison import ChiSquareTest
from explirt.numerics.threads import Threads
from explirt.plots.rasch import plot_model_check
from explirt.rasch.answers import Answers, number_rows
from explirt.rasch.existence import empty_categories
from explirt.rasch.fitted import Fitted
from explirt.rasch.likelihood import Estimate, Likelihood, estimate
from explirt.rasch.parameters import thresholds_beside
from explirt.rasch.tally import Tally
from explirt.rasch.terms import Terms


@dataclass(frozen=True, eq=False)
class AndersenTest(ChiSquareTest):
    """Andersen's test, with the fits of the groups.

    Attributes
    ----------
    statistic, df, pvalue : float
        ``df`` is nominal: it counts the parameters whose estimates are infinite too.
    groups : DataFrame
        Each group's persons ``n``, lowest and highest total score, ``llf`` and number of parameters.
    empty : DataFrame
        The ``group``, ``item`` and ``category`` of each answer that no informative person of a group gave.
    """

    groups: pd.DataFrame = field(repr=False)
    empty: pd.DataFrame = field(repr=False)
    _terms: Terms = field(repr=False)
    _overall: np.ndarray = field(repr=False)
    _fits: list[Estimate] = field(repr=False)

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """Each group's thresholds as ``estimate`` and ``se``, beside the ``overall`` ones; NaN where infinite."""
        index = self._terms.thresholds.index
        parts = [
            pd.DataFrame(thresholds_beside(self._terms, found, self._overall), index, ["estimate", "se"])
            for found in self._fits
        ]
        frame = pd.concat(parts, keys=self.groups.index.to_list(), names=[self.groups.index.name])
        return frame.assign(overall=np.tile(self._overall, len(parts)))

    def plot(self, ax: Any = None) -> Any:
        """Draw the graphical model check: two groups' thresholds against each other, or more against the overall ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_model_check(self.thresholds, ax)


def score_groups(answers: Answers, cut: Any) -> tuple[np.ndarray, pd.Index]:
    """Group the persons by total score; the named rules use the share of the highest score that a person could get."""
    if isinstance(cut, str):
        require_choice("cut", cut, ["median", "balanced"])
        share = answers.score / (answers.forms @ answers.maxima)[answers.form]
        values, counts = np.unique(share[answers.informative], return_counts=True)
        imbalance = np.abs(np.cumsum(counts) - counts.sum() / 2)
        balanced = values[imbalance == imbalance.min()].max()  # Of two equally good cuts iarm takes the higher.
        codes, cuts = share > (np.median(share) if cut == "median" else balanced), [cut]
    else:
        given = np.atleast_1d(cut)
        if given.dtype.kind not in "iuf" or given.ndim > 1 or not given.size or not np.isfinite(given).all():
            raise ModelError(f"cut={cut!r} must be 'median', 'balanced', a total score or a list of total scores.")
        cuts = np.unique(given).tolist()
        codes = np.searchsorted(cuts, answers.score)
    labels = ["low", "high"] if len(cuts) == 1 else [*(f"to {top}" for top in cuts), f"over {cuts[-1]}"]
    return codes.astype(np.int64), pd.Index(labels, name="score")


def _refit(fitted: Fitted, tally: Tally, threads: Threads) -> tuple[Estimate, int]:
    """Fit the model to part of the data; also return its nominal number of parameters."""
    likelihood = Likelihood(fitted.terms, tally, threads)
    found = estimate(likelihood, fitted.found.x)
    return found, likelihood.design_rank(found)


def _warn_of_parts(fits: list[Estimate], labels: Any, what: str, detail: str = "") -> None:
    if infinite := [label for label, found in zip(labels, fits, strict=True) if not found.finite]:
        warn(
            f"Some estimates are infinite in the {what} {listing(infinite)}{detail}. The statistic is the supremum, "
            "with all items kept, and its chi-square reference is doubtful.",
            PerfectSeparationWarning,
        )
    if unfinished := [label for label, found in zip(labels, fits, strict=True) if not found.converged]:
        warn(f"The fits of the {what} {listing(unfinished)} did not converge.", ConvergenceWarning)


def andersen_test(
    fitted: Fitted, codes: np.ndarray, labels: pd.Index, overall: np.ndarray, threads: Threads
) -> AndersenTest:
    """Compare a fit for each group with one for all of them; ``overall`` holds the latter's thresholds."""
    answers = fitted.answers
    rows = np.flatnonzero(answers.informative & (codes >= 0))
    sizes = np.bincount(codes[rows], minlength=len(labels))
    if (used := np.flatnonzero(sizes)).size < 2:
        raise DataError(
            f"Of the groups of {labels.name!r}, only {listing(labels[used]) or 'none'} has persons whose scores are "
            "not extreme, and the test needs two. Choose other groups; for a score split try cut='balanced'."
        )
    if len(used) < len(labels):
        warn(f"The groups {listing(labels[sizes == 0])} have no informative person and are left out.", DataWarning)
    common, common_rank = _refit(fitted, Tally(answers, fitted.levels, rows), threads)
    members = np.split(rows[np.argsort(codes[rows], kind="stable")], np.cumsum(sizes[used])[:-1])
    fits, ranks, empty = [], [], []
    for label, part in zip(labels[used], members, strict=True):
        tally = Tally(answers, fitted.levels, part)
        found, rank = _refit(fitted, tally, threads)
        fits.append(found)
        ranks.append(rank)
        empty += [(label, *answer) for answer in empty_categories(fitted.terms.thresholds, tally)]
    if (df := sum(ranks) - common_rank) <= 0:
        raise ModelError(
            f"The groups of {labels.name!r} leave nothing to test: they share fewer than two items without DIF."
        )
    unused = f", where these (group, item, category) answers do not occur: {listing(empty, 5)}" if empty else ""
    _warn_of_parts(fits, labels[used], "groups", unused)
    llfs = [found.llf for found in fits]
    scores = pd.Series(answers.score).groupby(codes).agg(["size", "min", "max"]).loc[used].to_numpy().T
    columns = dict(zip(["n", "lowest_score", "highest_score"], scores, strict=True))
    groups = pd.DataFrame(columns | {"llf": llfs, "parameters": ranks}, labels[used])
    test = ChiSquareTest.of(max(2 * (sum(llfs) - common.llf), 0.0), df)
    listed = pd.DataFrame(empty, columns=["group", "item", "category"])
    return AndersenTest(test.statistic, df, test.pvalue, groups, listed, fitted.terms, overall, fits)


def _count_log_count(*columns: np.ndarray) -> float:
    counts = np.bincount(number_rows(*columns)[0])
    return float(special.xlogy(counts, counts).sum())


def martin_loef_test(fitted: Fitted, sets: dict[Any, np.ndarray], threads: Threads) -> ChiSquareTest:
    """Compare one latent variable with one for each set of items, whose subscores have any joint distribution."""
    answers, stratum = fitted.answers, fitted.stratum
    uses = np.bincount(np.concatenate(list(sets.values())), minlength=len(answers.items))
    if len(sets) < 2 or (uses != 1).any():
        culprits = f" See the items {listing(answers.items[uses != 1])}." if (uses != 1).any() else ""
        raise ModelError(f"The test needs two or more sets, with every item in exactly one.{culprits}")
    common, common_rank = _refit(fitted, Tally(answers, fitted.levels), threads)
    fits, ranks = {}, 0
    for name, items in sets.items():
        fitted.terms.require_whole_components(items, f"The set {name!r}")
        part = answers.with_matrix(np.where(np.isin(np.arange(len(uses)), items), answers.matrix, -1))
        if part.informative.any():
            fits[name], rank = _refit(fitted, Tally(part, fitted.levels), threads)
            ranks += rank
    # Each stratum has its own table of subscores, in place of its own distribution of the total.
    answered = fitted.everyone.tally.strata.answered
    highest = np.array([answered[:, items] @ answers.maxima[items] for items in sets.values()], float)
    n_cells = np.prod(highest + 1, axis=0).sum()
    if (df := int(n_cells - np.sum(highest.sum(axis=0) + 1)) + ranks - common_rank) <= 0:
        raise ModelError(f"The sets {listing(sets)} leave nothing to test. Use sets with more items.")
    subscores = [answers.subscore(items) for items in sets.values()]
    gain = _count_log_count(stratum, *subscores) - _count_log_count(stratum, answers.score)
    gain += sum(found.llf for found in fits.values()) - common.llf
    _warn_of_parts(list(fits.values()), fits, "sets")
    if len(stratum) < 5 * n_cells:
        warn(
            f"The table of subscores has {n_cells:.0f} cells for {len(stratum)} persons. In so sparse a table the "
            "chi-square reference is poor, and the test is usually very conservative.",
            AccuracyWarning,
        )
    return ChiSquareTest.of(max(2 * gain, 0.0), df)
