"""The stepwise search by BIC for DIF and dependence terms."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import DataError, ExplirtWarning, LimitError, ModelError, listing, warn
from explirt.numerics.newton import Evaluation, Optimum, maximize
from explirt.numerics.threads import Threads
from explirt.rasch import kernels
from explirt.rasch.fitted import Fitted
from explirt.rasch.likelihood import Estimate, Likelihood, estimate, invert
from explirt.rasch.tally import Strata, Tally
from explirt.rasch.term_tests import toggled, two_or_more_groups, with_covariate
from explirt.rasch.terms import Terms
from explirt.rasch.trellis import Pair

# Allowances on a score statistic: factors for a covariance from an earlier step, the larger one before a stage
# ends, and a constant.
_DRIFT, _LAST_DRIFT, _SLACK = 1.25, 3.0, 0.5
_SAMPLE = 300  # Strata that give a pair's covariance to within a few per cent.

_Step = tuple[Pair, Likelihood, Estimate]


@dataclass(frozen=True, repr=False, eq=False)
class Search:
    """The outcome of a stepwise search.

    Attributes
    ----------
    path : DataFrame
        A row for the start and for each term added: its ``kind``, ``item`` and ``other`` (the covariate or the second
        item), Kelderman's ``statistic`` and ``df``, and the model's ``llf``, ``df_modelwc`` and ``bic``.
    table : DataFrame
        For each item, whether it has DIF by each covariate, and the items that it depends on.
    after_dif, final : ConditionalRaschResults
        The fits at the end of each stage.
    """

    path: pd.DataFrame
    table: pd.DataFrame
    after_dif: Any
    final: Any

    def __repr__(self) -> str:
        return f"{self.path.round(2).to_string()}\n\n{self.table.to_string()}"


def term_table(terms: Terms) -> pd.DataFrame:
    """Show each item's DIF and dependence terms."""
    items = terms.thresholds.items
    columns: dict[str, list[Any]] = {
        f"dif[{labels.name}]": [(item, covariate) in terms.dif for item in range(len(items))]
        for covariate, labels in enumerate(terms.covariates)
    }
    partners = [sorted(sum(pair) - item for pair in terms.dependence if item in pair) for item in range(len(items))]
    return pd.DataFrame(columns | {"dependence": [", ".join(map(str, items[at])) for at in partners]}, items)


def _residuals(current: Likelihood, x: np.ndarray, kind: str) -> Callable[[Pair], np.ndarray]:
    """Return a function for the gradient of any term that is not in the model: observed minus expected counts."""
    tally, thresholds = current.tally, current.terms.thresholds
    moments = current.moments(x, kernels.COVARIANCES, with_means=True)
    size = len(thresholds.item)
    means = moments.means[:, :size]
    counts = tally.strata.count[:, None] * means
    own = [slice(first, first + top) for first, top in zip(thresholds.first, thresholds.maxima, strict=True)]
    if kind == "dependence":
        together = moments.information[:size, :size] + counts.T @ means
        return lambda pair: (tally.pair_counts(pair)[1:, 1:] - together[own[pair[0]], own[pair[1]]]).ravel()
    by_group = tally.counts[:, thresholds.item, thresholds.score]
    np.subtract.at(by_group, tally.strata.group[tally.strata.stratum], counts)
    by_level = [np.zeros((len(labels), size)) for labels in current.terms.covariates]
    for totals, level in zip(by_level, tally.levels.T, strict=True):
        np.add.at(totals, level, by_group)
    return lambda pair: by_level[pair[1]][1:, own[pair[0]]].ravel()


def _information_rows(larger: Likelihood, x: np.ndarray, new: slice, strata: Strata) -> np.ndarray:
    """Return one term's rows of the information. For a single row, two gradients cost less than the whole matrix."""
    if new.stop - new.start > 1:
        return np.asarray(larger(x, True, strata).information[new])
    step = np.zeros(len(x))
    step[new] = 1e-4
    below, above = (larger(point, False, strata).gradient for point in (x - step, x + step))
    return np.atleast_2d((below - above) / (2 * step[new]))


def _rough_fit(
    larger: Likelihood, x: np.ndarray, found: Estimate, new: slice, gradient: np.ndarray, rows: np.ndarray
) -> Optimum:
    """Come well within `_SLACK` of the maximum by quasi-Newton steps, given the new term's gradient and information."""
    start, old = Evaluation(found.llf, np.zeros(len(x)), np.empty((len(x), len(x)))), np.delete(np.arange(len(x)), new)
    start.gradient[new] = gradient
    start.information[np.ix_(old, old)] = found.information
    start.information[new], start.information[:, new] = rows, rows.T
    return maximize(larger, x, tolerance=_SLACK / 200, maxiter=15, reuse=15, at_start=start, max_step=5.0)


class _Stage:
    """Adds terms of one kind, each time the one that lowers BIC most.

    Fitting every candidate at every step is slow, so three sieves come first, each dearer than the last: the score
    statistic with an earlier step's covariance, that with a new covariance, and a rough fit. The gradients of all
    candidates cost one pass over the data. Their covariances cost a pass each, and change little between steps.
    """

    def __init__(self, kind: str, pairs: Sequence[Pair], penalty: float, screen: bool) -> None:
        self.kind, self.pairs, self.penalty, self.screen = kind, list(pairs), penalty, screen
        self.covariances: dict[Pair, tuple[np.ndarray, int]] = {}
        self.too_large: list[Pair] = []

    def steps(self, current: Likelihood, found: Estimate) -> Iterator[_Step]:
        """Yield each term added, with the new model and its fit."""
        self.pairs = [pair for pair in self.pairs if pair not in getattr(current.terms, self.kind)]
        if self.screen and self.pairs:
            covariance = invert(found.information)[0]
            for pair, larger, x in self._extensions(current, found, self.pairs.copy()):
                self._renew(pair, larger, x, covariance)
        while best := self._best(current, found, _DRIFT) or (self.screen and self._best(current, found, _LAST_DRIFT)):
            yield best
            pair, current, found = best
            self.pairs.remove(pair)

    def _extensions(
        self, current: Likelihood, found: Estimate, pairs: Iterable[Pair]
    ) -> Iterator[tuple[Pair, Likelihood, np.ndarray]]:
        """Yield the model with each term added, and strike off the pairs that make a component too large."""
        for pair in pairs:
            try:
                yield pair, *toggled(current, found.x, self.kind, pair)
            except LimitError:
                if self.kind == "dif":
                    raise
                self.pairs.remove(pair)
                self.too_large.append(pair)

    def _hope(self, pair: Pair, gradient: np.ndarray, drift: float) -> float:
        """Return a generous guess at the fall in BIC.

        The likelihood ratio equals the score statistic when the Newton step is short, and reaches twice that when a
        step of 1 empties a cell. The cubic lies above that curve.
        """
        if not self.screen:
            return np.inf
        covariance, df = self.covariances[pair]
        step = covariance @ gradient
        length = min(np.ptp(np.append(step, 0.0)), 1.0)
        return float(drift * (1 + length / 3 + length**3) * (gradient @ step) + _SLACK - self.penalty * df)

    def _samples(self, likelihood: Likelihood) -> bool:
        """Whether covariances come from a sample of the strata: scattered missing answers make one for each person."""
        return self.kind == "dependence" and len(likelihood.tally.strata.group) > _SAMPLE

    def _renew(self, pair: Pair, larger: Likelihood, x: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Keep the covariance of a term's estimates, given the current model's; return its rows of the information."""
        strata, new = larger.tally.strata, larger.terms.blocks[self.kind, pair]
        if self._samples(larger):
            strata = strata.sample(strata.answered[:, pair[0]] & strata.answered[:, pair[1]], _SAMPLE)
        rows = _information_rows(larger, x, new, strata)
        cross = np.delete(rows, new, axis=1)
        inverse, flat = invert(rows[:, new] - cross @ covariance @ cross.T)
        self.covariances[pair] = inverse, len(inverse) - flat.shape[1]
        return rows

    def _best(self, current: Likelihood, found: Estimate, drift: float) -> _Step | None:
        if not self.pairs:
            return None
        gradient, covariance = _residuals(current, found.x, self.kind), invert(found.information)[0]
        hopes = {pair: self._hope(pair, gradient(pair), drift) for pair in self.pairs}
        best, lead = None, 0.0
        contenders = takewhile(lambda pair: hopes[pair] > lead, sorted(hopes, key=lambda pair: -hopes[pair]))
        for pair, larger, x in self._extensions(current, found, contenders):
            if self.screen:
                rows = self._renew(pair, larger, x, covariance)
                if self._hope(pair, gradient(pair), _DRIFT if self._samples(larger) else 1.0) <= lead:
                    continue
                rough = _rough_fit(larger, x, found, larger.terms.blocks[self.kind, pair], gradient(pair), rows)
                fall = 2 * (rough.evaluation.value - found.llf) - self.penalty * self.covariances[pair][1]
                if rough.converged and fall + _SLACK <= lead:
                    continue
                x = rough.x
            other = estimate(larger, x)
            df = other.rank - found.rank
            if df > 0 and (fall := 2 * (other.llf - found.llf) - self.penalty * df) > lead + 1e-6:
                best, lead = (pair, larger, other), fall
        return best


def _with_candidates(fitted: Fitted, columns: Sequence[Any]) -> tuple[Terms, list[np.ndarray], list[Pair]]:
    terms, levels, pairs = fitted.terms, list(fitted.levels), []
    for column in columns:
        if not isinstance(column, str | int):
            raise ModelError("dif= takes the name of a person column, or a list of names, as in dif='country'.")
        if missing := fitted.answers.person_column(column, "dif=").isna().sum():
            raise DataError(
                f"{missing} persons have no value of {column!r}, and BIC compares fits of the same persons. Drop "
                "them and fit again."
            )
        terms, covariate = with_covariate(terms, levels, *two_or_more_groups(fitted.answers, column, "dif="))
        pairs += [(item, covariate) for item in range(len(fitted.answers.items))]
    return terms, levels, list(dict.fromkeys(pairs))


def search(
    fitted: Fitted, columns: Sequence[Any], pairs: Sequence[Pair], screen: bool, threads: Threads, bar: Any
) -> tuple[pd.DataFrame, Terms, Terms]:
    """Add DIF terms for these columns and then dependence terms among these pairs; return the path and both models."""
    terms, levels, cells = _with_candidates(fitted, columns)
    current = Likelihood(terms, Tally(fitted.answers, levels), threads)
    found, penalty = estimate(current, fitted.found.x), np.log(len(fitted.answers.matrix))
    steps, models = [("start", "", "", found.llf, found.rank)], []
    for stage in _Stage("dif", cells, penalty, screen), _Stage("dependence", pairs, penalty, screen):
        for step in stage.steps(current, found):
            pair, current, found = step
            steps.append((stage.kind, *terms.label(stage.kind, pair), found.llf, found.rank))
            bar.update()
        models.append(current.terms)
        if skipped := [terms.label(stage.kind, pair) for pair in stage.too_large]:
            warn(
                f"The pairs {listing(skipped)} were passed over, since their dependence component would be too large "
                "to enumerate. Narrow the search with within=.",
                ExplirtWarning,
            )
    path = pd.DataFrame(steps, columns=["kind", "item", "other", "llf", "df_modelwc"]).rename_axis("step")
    path.insert(3, "statistic", 2 * path["llf"].diff())
    path.insert(4, "df", path["df_modelwc"].diff().astype("Int64"))
    return path.assign(bic=penalty * path["df_modelwc"] - 2 * path["llf"]), models[0], models[1]
