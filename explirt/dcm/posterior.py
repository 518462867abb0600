"""A diagnostic model's posterior draws, and what is computed from them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from explirt.bayes import crossvalidation, diagnostics
from explirt.bayes.checks import CountCheck
from explirt.bayes.crossvalidation import PredictiveDensity
from explirt.bayes.extra import arviz_data
from explirt.bayes.sampler import Chains, sample_nuts
from explirt.dcm import assessment, replication
from explirt.dcm.classification import Classifier
from explirt.dcm.density import Density
from explirt.dcm.model import DCM
from explirt.dcm.priors import describe_priors, read_priors
from explirt.dcm.results import MOST_CLASSES_SHOWN
from explirt.errors import require_count, warn
from explirt.inference import storage
from explirt.inference.summary import Summary
from explirt.measurement.m2 import M2Test

_DRAWS_TO_CLASSIFY = 1000


def sample_posterior(model: DCM, priors: Any, seed: Any, **options: Any) -> "DCMPosterior":
    """Run the sampler and warn if its draws cannot be trusted."""
    rng, prior = np.random.default_rng(seed), read_priors(priors, model.structure)
    density = Density(model.structure, model.patterns, *prior)
    chains = sample_nuts(density.evaluate, density.initial, rng=rng, **options)
    p, v = density.probabilities(chains.values.reshape(-1, chains.values.shape[-1]), rng)
    posterior = DCMPosterior(
        model, p, v, chains.stats, describe_priors(model.structure, *prior), int(rng.integers(2**63))
    )
    for problem in posterior._problems():
        warn(problem, ConvergenceWarning)
    return posterior


class DCMPosterior(Classifier):
    """A diagnostic model fitted by `DCM.fit_bayes`.

    Attributes
    ----------
    draws : DataFrame
        Indexed by chain and draw, with a column for each item parameter and then each ``class[...]`` size.
    params, bse : Series
        Posterior means and standard deviations.
    divergences : int
    converged : bool
        Whether no transition diverged, every R-hat is at most 1.01 and every bulk effective sample size at least 400.
    nobs, n_units : int
        Rows and persons.
    """

    kind = "dcm_posterior"
    likelihood = "Bayesian"

    def __init__(
        self, model: DCM, p: np.ndarray, v: np.ndarray, stats: dict[str, np.ndarray], priors: str, seed: int
    ) -> None:
        self.model, self._p, self._v, self._priors, self._seed = model, p, v, priors, seed
        self.sample, self.nobs, self.n_units = model.sample, model.nobs, model.n_units
        values, shape = np.hstack([model.structure.parameters(p), v]), stats["diverging"].shape
        names = [*model.param_names, *(f"class[{label}]" for label in model.structure.class_labels)]
        index = pd.MultiIndex.from_product(map(range, shape), names=["chain", "draw"])
        self._loo: PredictiveDensity | None = None
        self._chains = Chains(values.reshape(*shape, -1), stats)
        self.draws = pd.DataFrame(values, index, pd.Index(names, name="parameter"))
        self.params, self.bse, self.divergences = self.draws.mean(), self.draws.std(), int(stats["diverging"].sum())

    def __repr__(self) -> str:
        return f"<DCMPosterior: {len(self.draws)} draws, {len(self.params)} parameters, {self.n_units} persons>"

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        return diagnostics.diagnose(self._chains, self.draws.columns)

    def _problems(self) -> list[str]:
        return diagnostics.problems(self._chains, self._diagnostics)

    @property
    def converged(self) -> bool:
        """Whether the sampler's diagnostics show no problem."""
        return not self._problems()

    def _some(self, n_draws: int | None) -> np.ndarray:
        """Choose evenly spaced draws, or all of them."""
        if n_draws is None:
            return np.arange(len(self._p))
        require_count("n_draws", n_draws, 25)
        return np.linspace(0, len(self._p) - 1, min(n_draws, len(self._p))).round().astype(int)

    def _probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self._some(_DRAWS_TO_CLASSIFY)
        return self._p[rows], self._v[rows]

    @cached_property
    def _groups(self) -> np.ndarray:
        return np.array([np.bincount(self.model.structure.group, classes) for classes in self._v])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each parameter.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, the central ``1 - alpha`` interval from ``lower`` to ``upper``, ``ess_bulk``,
            ``ess_tail`` and ``r_hat``.
        """
        return pd.concat([diagnostics.describe(self.draws, alpha), self._diagnostics], axis=1)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ends of each parameter's central ``1 - alpha`` interval, in the columns 0 and 1."""
        return diagnostics.describe(self.draws, alpha)[["lower", "upper"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """Return the posterior covariance matrix."""
        return self.draws.cov()

    def class_sizes(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``mean``, ``sd`` and ``1 - alpha`` interval of each class's share of the population."""
        return diagnostics.describe(pd.DataFrame(self._v, columns=self.model.structure.class_labels), alpha)

    def prevalence(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``mean``, ``sd`` and ``1 - alpha`` interval of the share that has mastered each attribute."""
        structure = self.model.structure
        masters = pd.DataFrame(self._v @ structure.profiles, columns=structure.attributes.rename("attribute"))
        return diagnostics.describe(masters, alpha)

    def item_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``mean``, ``sd`` and ``1 - alpha`` interval of each item's probabilities of a right answer."""
        return diagnostics.describe(pd.DataFrame(self._p, columns=self.model.structure.cell_labels), alpha)

    def discrimination(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``mean``, ``sd`` and ``1 - alpha`` interval of each item's P(right | all) - P(right | none)."""
        structure = self.model.structure
        low, high = structure.extremes
        return diagnostics.describe(
            pd.DataFrame(self._p[:, high] - self._p[:, low], None, structure.item_labels), alpha
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the posterior as tables, with intervals of level ``1 - alpha`` and the sampler's diagnostics."""
        (title, facts, notes), table, k = self.model._heading(), self.summary_frame(alpha), len(self.model.param_names)
        facts |= {
            "Rows": self.nobs,
            "Persons": self.n_units,
            "Draws": "{} chains of {}".format(*self._chains.values.shape),
        }
        facts |= {"Divergences": self.divergences, "Highest R-hat": table["r_hat"].max()}
        table[["ess_bulk", "ess_tail"]] = table[["ess_bulk", "ess_tail"]].fillna(0).round().astype(int)
        facts["Lowest bulk ESS"] = table["ess_bulk"].min()
        sizes, heading = table.iloc[k:], "Class sizes"
        if len(sizes) > MOST_CLASSES_SHOWN:
            sizes, heading = sizes.nlargest(MOST_CLASSES_SHOWN, "mean"), "Largest classes"
        frames = {"Items": table.iloc[:k], "Mastery": self.prevalence(alpha), heading: sizes}
        return Summary(title, facts, frames, [*notes, self._priors, *self._problems()])

    def _replication(self, n_draws: int | None, seed: Any) -> tuple[Any, ...]:
        rows, rng = self._some(n_draws), np.random.default_rng(self._seed if seed is None else seed)
        return self.model.structure, self.model.patterns, self._p[rows], self._groups[rows], rng

    def ppmc(self, n_draws: int | None = None, seed: Any = None) -> CountCheck:
        """Check the distribution of raw scores against data simulated from the posterior.

        Parameters
        ----------
        n_draws : int, optional
            The most draws to simulate from; all by default.
        seed : int, optional
            By default one that the fit's own seed decides, so that a check can be repeated.

        Returns
        -------
        CountCheck
            The chi-square ``statistic``, its ``pvalue``, and the ``counts`` behind it. A small p-value means misfit.
        """
        return replication.check_raw_scores(*self._replication(n_draws, seed))

    def item_fit(self, n_draws: int | None = 500, seed: Any = None) -> pd.DataFrame:
        """Check each item's correlation with the rest of the test. The arguments are those of `ppmc`.

        Returns
        -------
        DataFrame
            ``observed``, ``expected``, the central 95% of replications, and ``pvalue``, which is near 0 if the item
            discriminates more than the model says and near 1 if less.
        """
        return replication.check_items(*self._replication(n_draws, seed), pairs=False)  # type: ignore[misc]

    def local_dependence(self, n_draws: int | None = 500, seed: Any = None) -> pd.DataFrame:
        """Check the log odds ratio of each pair of items, as `item_fit` checks single ones."""
        return replication.check_items(*self._replication(n_draws, seed), pairs=True)  # type: ignore[misc]

    def person_fit(self, n_draws: int | None = 500, seed: Any = None) -> pd.DataFrame:
        """Check how surprising each person's answers are for their class; a small ``pvalue`` marks an odd pattern."""
        return replication.check_persons(*self._replication(n_draws, seed)).set_axis(self.model._persons)

    def plot_ppmc(self, n_draws: int | None = None, seed: Any = None, ax: Any = None) -> Any:
        """Plot the observed raw scores against the replications of `ppmc`, on the axes returned."""
        from explirt.plots import dcm

        check = self.ppmc(n_draws, seed)
        return dcm.plot_score_check(check.counts, check.statistic, check.pvalue, ax)

    def m2(self, alpha: float = 0.1) -> M2Test:
        """Compute M2 at the items' mean probabilities and the classes' geometric mean sizes, as measr does.

        A strong prior distorts it, so prefer the M2 of `DCM.fit`.
        """
        p, v = self._p.mean(axis=0), special.softmax(np.log(self._groups + 1e-300).mean(axis=0))
        return assessment.limited_information(self.model.structure, self.model.patterns, p, v, alpha)

    def _log_likelihood(self) -> Iterator[np.ndarray]:
        """Yield blocks of distinct patterns by draws, with the class summed out."""
        cell, patterns = self.model.structure.cell, self.model.patterns
        for block in patterns.blocks(max(len(self._p) // 4, self._groups.shape[1])):
            by_draw = [patterns.posterior(cell, p, v, block)[0] for p, v in zip(self._p, self._groups, strict=True)]
            yield np.ascontiguousarray(np.array(by_draw).T)

    def _rows(self) -> pd.Series:
        return pd.Series(self.model.patterns.of_person, self.model._persons)

    def loo(self) -> PredictiveDensity:
        """Estimate the predictive density of new persons by leaving each one out, with Pareto smoothing.

        Returns
        -------
        PredictiveDensity
            ``elpd``, ``se``, ``p_eff``, ``ic``, and ``pointwise``, which has each person's ``pareto_k``.
        """
        if self._loo is None:
            self._loo = crossvalidation.loo(self._log_likelihood(), self._rows())
        return self._loo

    def waic(self) -> PredictiveDensity:
        """Estimate the same predictive density as `loo`, by the widely applicable information criterion."""
        return crossvalidation.waic(self._log_likelihood(), self._rows())

    def _compare_all(self, results: Mapping[str, Any]) -> pd.DataFrame:
        return crossvalidation.compare_densities({name: fit.loo() for name, fit in results.items()})

    def to_arviz(self, log_likelihood: bool = False) -> Any:
        """Return the draws in ArviZ's format, with each person's ``log_likelihood`` if asked for."""
        values, stats = self._chains.values, self._chains.stats
        posterior = dict(zip(self.draws.columns, np.moveaxis(values, -1, 0), strict=True))
        groups = {"posterior": posterior, "sample_stats": stats}
        if not log_likelihood:
            return arviz_data(groups)
        rows = self._rows()
        groups["log_likelihood"] = {"y": np.vstack(list(self._log_likelihood()))[rows].T.reshape(*values.shape[:2], -1)}
        return arviz_data(groups, dims={"y": ["person"]}, coords={"person": rows.index.to_numpy()})

    def save(self, fname: str | PathLike[str], remove_data: bool = False) -> None:
        """Write the draws to an archive that `explirt.load` opens; ``remove_data`` leaves the persons' data out."""
        draws = (self._p, self._v, self._chains.stats, self._priors, self._seed)
        state = {"model": self.model._state(remove_data), "draws": draws, "diagnostics": self._diagnostics}
        storage.save(self.kind, state, fname)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "DCMPosterior":
        posterior = cls(DCM._from_state(state["model"]), *state["draws"])
        posterior._diagnostics = state["diagnostics"]  # Saved, so that a summary needs no ArviZ.
        return posterior
