"""The parametric bootstrap of a mixed model: new random effects and responses on the same rows, then a refit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from explirt.design.design import Design
from explirt.design.fitted import FittedDesign
from explirt.design.response import Observed
from explirt.engine.fit import Estimate, estimate
from explirt.engine.search import Search
from explirt.errors import LimitError, ModelError, listing, require_count, warn
from explirt.inference.intervals import require_alpha
from explirt.inference.refits import refined_itself
from explirt.numerics.jobs import run_jobs, spawn_seeds
from explirt.numerics.threads import Threads

MAX_ROWS = 50_000_000


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """Estimates from data simulated at a fit.

    Attributes
    ----------
    params : DataFrame
        A row for each replicate; NaN where the refit did not converge.
    failures : Series
        What went wrong, indexed by replicate. One whose estimates ran off to infinity keeps them in `params`, since
        leaving it out would make the intervals too short.
    """

    params: pd.DataFrame
    failures: pd.Series

    @property
    def bse(self) -> pd.Series:
        """The standard deviations of the replicates."""
        return self.params.std()

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance matrix of the replicates."""
        return self.params.cov()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals of level ``1 - alpha``, in columns 0 and 1."""
        require_alpha(alpha)
        return self.params.quantile([alpha / 2, 1 - alpha / 2]).T.set_axis([0, 1], axis=1)

    def __repr__(self) -> str:
        return f"<Bootstrap: {len(self.params)} replicates, {len(self.failures)} with failures>"


@dataclass(frozen=True, repr=False)
class BootstrapLRTest:
    """A likelihood-ratio statistic referred to its values in data simulated from the restricted fit.

    Attributes
    ----------
    statistic : float
    df : int
        The difference in free parameters, which the p-value does not use.
    statistics : Series
        By replicate; NaN where a refit failed.
    failures : Series
        What went wrong, indexed by replicate.
    """

    statistic: float
    df: int
    statistics: pd.Series
    failures: pd.Series

    @property
    def pvalue(self) -> float:
        """The share of statistics at least as large, the observed one included (Davison and Hinkley, 1997)."""
        # On a boundary many statistics are 0 but for rounding, and these are ties.
        count, larger = self.statistics.count(), (self.statistics >= self.statistic - 1e-3).sum()
        return float((1 + larger) / (1 + count)) if count else np.nan

    def __repr__(self) -> str:
        counts = f"{len(self.statistics)} replicates, {len(self.failures)} with failures"
        return f"<BootstrapLRTest: statistic={self.statistic:.4f}, pvalue={self.pvalue:.4g}, {counts}>"


class Refitter(NamedTuple):
    """A `GLMM`, its rows with one record for each person, and the ``n_quad`` of its fit."""

    model: Any
    design: Design
    n_quad: int | None

    @classmethod
    def of(cls, model: Any, found: Estimate) -> "Refitter":
        """Prepare to fit a model again in the way that gave ``found``."""
        return cls(model, _one_record_each(model.design), None if refined_itself(found) else found.rule.nodes)

    def draw(self, beta: np.ndarray, rng: np.random.Generator) -> Observed:
        """Draw new random effects and responses."""
        fitted, observed = FittedDesign(self.design, self.model.parameters, beta, {}), self.design.observed
        assert observed is not None
        return fitted.draw_responses(rng, fitted.draw_predictor(rng)[0], observed.trials[observed.codes])

    def fit(self, observed: Observed, start: np.ndarray) -> Estimate:
        """Fit other responses on the same rows."""
        arranged = self.model.arrange(replace(self.design, observed=observed))
        with Threads(1) as threads:
            return estimate(Search(self.model.likelihood(threads, arranged), self.model.chart, 300), start, self.n_quad)


def _one_record_each(design: Design) -> Design:
    """Write out frequency weights, since persons who share a record do not share their simulated responses."""
    if design.counts is None:
        return design
    recipe, counts = design.recipe, design.counts.astype(np.intp)
    repeats = counts[design.units.codes]
    if repeats.sum() > MAX_ROWS:
        raise LimitError(f"The frequencies stand for {repeats.sum():,} rows; the bootstrap's limit is {MAX_ROWS:,}.")
    rows = np.repeat(np.arange(len(repeats)), repeats)
    copy = np.arange(len(rows)) - (np.cumsum(repeats) - repeats)[rows]
    person = (np.cumsum(counts) - counts)[design.units.codes[rows]] + copy
    frame = design.table.frame.iloc[design.table.rows[rows]]
    expanded = Design.replay(recipe, frame.assign(**dict.fromkeys(recipe.roles.unit[-1:], person)), True)
    assert design.weights is not None
    return replace(expanded, weights=(design.weights / counts)[design.units.codes[rows[expanded.units.first]]])


def recode(observed: Observed, source: Design, target: Design) -> Observed:
    """Code one design's responses for another on the same rows, whose sets of thresholds may differ."""
    response, sets = target.recipe.response, target.sets[target.cells.codes]
    y = source.recipe.response.places(observed)[observed.codes]
    if response.family.support == "categories":
        y = (np.cumsum(response.present, axis=1) - 1)[sets, y]
    return Observed.of(y, observed.trials[observed.codes], sets)


def require_same_responses(full: Design, restricted: Design) -> None:
    """Refuse two designs unless each row of one is that row of the other, and can have the same responses."""
    one, other = full.recipe.response, restricted.recipe.response
    assert full.observed is not None and restricted.observed is not None
    if one.family.support != other.family.support:
        raise ModelError(
            f"A {other.family.name} model cannot be simulated for a {one.family.name} one. Use one family."
        )
    shared = [name for name in full.table.columns if name in restricted.table.columns]
    if not all(np.array_equal(full.table[name].codes, restricted.table[name].codes) for name in shared):
        raise ModelError("The bootstrap needs both fits' rows in the same order. Fit both to one frame.")
    if one.family.support == "categories":
        pairs = np.unique(full.sets[full.cells.codes] * len(other.sets) + restricted.sets[restricted.cells.codes])
        sets, others = np.divmod(pairs, len(other.sets))
        if len(lacking := np.unique(sets[(other.present[others] & ~one.present[sets]).any(axis=1)])):
            raise ModelError(
                f"The restricted model can give categories that the full one lacks for {listing(one.sets[lacking])}. "
                "Merge the rare categories and refit both."
            )


def run_replicates(
    job: Callable[[np.random.Generator], tuple[Any, str]], n: int, seed: Any, n_jobs: int | None, progress: bool | None
) -> tuple[Sequence[Any], pd.Series]:
    """Run a job that returns a value and what went wrong; give the values, and the failures with a warning."""
    require_count("n", n)
    with Threads(n_jobs):  # Checks n_jobs, and keeps BLAS from fighting the workers.
        values, notes = zip(*run_jobs(job, spawn_seeds(seed, n), "Bootstrap", n_jobs, progress), strict=True)
    failures = pd.Series(notes, pd.RangeIndex(n, name="replicate"), name="failure").loc[lambda texts: texts != ""]
    if len(failures):
        message = f"{len(failures)} of {n} replicates had a failure, such as: {failures.iloc[0]}. See .failures."
        warn(message, ConvergenceWarning)
    return values, failures
