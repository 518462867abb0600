"""How far the ranks of groups depend on the choice of items and of model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import DataWarning, ModelError, listing, require_choice, require_count, warn
from explirt.inference.comparison import require_comparable
from explirt.numerics.jobs import run_jobs
from explirt.plots import rasch as plots
from explirt.rasch.item_fit import group_residuals
from explirt.rasch.population import Population, ranks

_SUBSETS_PER_JOB = 50


@dataclass(frozen=True, repr=False, eq=False)
class RandomSubsets:
    """Ranks on random subsets of the items.

    Attributes
    ----------
    rank : Series
        Each group's rank on the whole test.
    observed, simulated : DataFrame
        A row for each subset and a column for each group: ranks in the data, and in data simulated from the model.
    items : DataFrame
        Which items each subset holds.
    """

    rank: pd.Series
    observed: pd.DataFrame
    simulated: pd.DataFrame
    items: pd.DataFrame

    def summary_frame(self) -> pd.DataFrame:
        """Return each group's ``rank`` and its ``mean``, ``sd``, ``best`` and ``worst``, then the simulated ones."""
        parts = [
            pd.DataFrame({"mean": table.mean(), "sd": table.std(), "best": table.min(), "worst": table.max()})
            for table in (self.observed, self.simulated)
        ]
        return pd.concat([self.rank, parts[0], parts[1].add_prefix("simulated_")], axis=1)

    def plot(self, extremes: pd.DataFrame | None = None, ax: Any = None) -> Any:
        """Draw each group's range of ranks beside that under the model, and `Ranking.extremes` if given.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plots.plot_rank_ranges(self.summary_frame(), extremes, ax)

    def __repr__(self) -> str:
        return str(self.summary_frame().sort_values("rank").round(2).to_string())


class Ranking:
    """The ranks of groups, 1 being the highest, and their robustness. Made by ``results.ranking(by)``.

    On a subset, the item parameters keep their estimates from the whole test. Tied groups share the better rank.
    """

    def __init__(self, results: Any, population: Population, statistic: str) -> None:
        require_choice("statistic", statistic, ["latent", "raw"])
        self._results, self._population, self.statistic = results, population, statistic
        self._answers, self._terms = population.fitted.answers, population.fitted.terms

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each group's ``mean`` and ``rank`` on the whole test."""
        mean = self._means(self._population, [np.arange(len(self._answers.items))])[0]
        return pd.DataFrame({"mean": mean, "rank": self._ranks(mean)}, self._population.labels)

    def __repr__(self) -> str:
        return str(self.table.sort_values("rank").round(3).to_string())

    def _means(self, population: Population, subsets: Sequence[np.ndarray]) -> np.ndarray:
        """Return the statistic by subset and group."""
        if self.statistic == "latent":
            return np.array([population.fit(items, population.estimates).estimates[:, 0] for items in subsets])
        # The sum of a group's item means is its mean raw score, and is still defined with booklets.
        rows, size = population.rows, len(population.labels)
        group, weights = population.group[rows], population.weights[rows]
        means = []
        for answers in population.fitted.answers.matrix[rows].T:
            total = np.bincount(group, weights * (answers >= 0), size)
            means.append(
                np.bincount(group, weights * np.maximum(answers, 0), size) / np.where(total > 0, total, np.nan)
            )
        by_item = np.array(means)
        return np.array([by_item[items].sum(axis=0) for items in subsets])

    def _ranks(self, means: np.ndarray) -> np.ndarray:
        if (lacking := np.isnan(np.atleast_2d(means)).any(axis=0)).any():
            warn(
                f"The groups {listing(self._population.labels[lacking])} have no mean, and so no rank, on some sets of "
                "items: they did not answer them, or have extreme scores only. Use larger sets, or merge the groups.",
                DataWarning,
            )
        return ranks(means)

    def _require_free_choice(self, size: Any) -> None:
        latent = self.statistic == "latent"
        require_count("size", size, 1 + (latent and self._answers.maxima.min() == 1), len(self._answers.items) - 1)
        if latent and self._terms.dependence:
            raise ModelError(
                f"Freely chosen subsets would separate the dependent items {listing(self._results.model.dependence)}. "
                "Use a model without dependence terms, or statistic='raw'."
            )

    def on_subsets(self, sets: Any) -> pd.DataFrame:
        """Rank the groups on named sets of items.

        Parameters
        ----------
        sets : str, Series or dict
            An item column such as the reading unit, a Series indexed by item, or lists of items by name.

        Returns
        -------
        DataFrame
            The ``rank`` on the whole test, then a column for each set.
        """
        named = self._answers.item_sets(sets, "sets=")
        for name, items in named.items() if self.statistic == "latent" else ():
            self._terms.require_whole_components(items, f"The set {name!r}")
        table = self._ranks(self._means(self._population, list(named.values())))
        return pd.concat([self.table["rank"], pd.DataFrame(table.T, self.table.index, list(named))], axis=1)

    def random_subsets(
        self, size: int, n: int = 1000, *, seed: Any = None, n_jobs: int | None = None, progress: bool | None = None
    ) -> RandomSubsets:
        """Rank the groups on random subsets, in the data and in one data set simulated from the fitted model.

        The simulated ranks vary by chance alone, so any excess in the data is due to misfit.

        Parameters
        ----------
        size : int
            The items in each subset, drawn without replacement.
        n : int
            The number of subsets.
        seed : int or Generator, optional
        n_jobs : int, optional
        progress : bool, optional

        Returns
        -------
        RandomSubsets
        """
        self._require_free_choice(size)
        require_count("n", n, 1)
        rng, items = np.random.default_rng(seed), self._answers.items
        chosen = rng.permuted(np.tile(np.arange(len(items)) < size, (n, 1)), axis=1)
        subsets = np.nonzero(chosen)[1].reshape(n, size)
        batches = np.array_split(subsets, -(-n // _SUBSETS_PER_JOB) if self.statistic == "latent" else 1)
        tasks = [(data, batch) for data in (self._population, self._population.simulate(rng)) for batch in batches]
        means = run_jobs(lambda task: self._means(*task), tasks, "Ranking", n_jobs, progress)
        index = pd.RangeIndex(n, name="subset")
        observed, simulated = (
            pd.DataFrame(part, index, self.table.index) for part in np.split(self._ranks(np.vstack(means)), 2)
        )
        return RandomSubsets(self.table["rank"], observed, simulated, pd.DataFrame(chosen, index, items))

    def residuals(self) -> pd.DataFrame:
        """Return a z value by group and item, positive where the group does better than its totals imply."""
        population = self._population
        z = group_residuals(population.fitted, population.group, population.weights, len(population.labels))
        return pd.DataFrame(z, population.labels, self._answers.items)

    def extremes(self, size: int | None = None) -> pd.DataFrame:
        """Rank each group on the items that favour it most, and on those that favour it least, by `residuals`.

        Parameters
        ----------
        size : int, optional
            The items in each of the two sets; by default a quarter of all, and at least two.

        Returns
        -------
        DataFrame
            ``rank`` on the whole test, ``favoured`` and ``disfavoured`` ranks, and the items behind each.
        """
        items = self._answers.items
        size = max(2, len(items) // 4) if size is None else size
        self._require_free_choice(size)
        z, frame, lists = self.residuals().to_numpy(), self.table[["rank"]].copy(), {}
        for name, sign in {"favoured": -1, "disfavoured": 1}.items():
            subsets = np.argsort(sign * z, axis=1, kind="stable")[:, :size]
            frame[name] = np.diag(self._ranks(self._means(self._population, list(subsets))))
            lists[f"{name}_items"] = [items[subset].to_list() for subset in subsets]
        return frame.assign(**lists)

    def under_models(self, **results: Any) -> pd.DataFrame:
        """Rank the groups by their latent means under other fits of the same data.

        Parameters
        ----------
        **results : ConditionalRaschResults
            Fits by name, such as ``dif=search.after_dif, final=search.final``.

        Returns
        -------
        DataFrame
            The ``rank`` under this fit, then for each name its rank and ``<name>_change``, positive for a rise.
        """
        if not results or "rank" in results:
            raise ModelError("Give fits by names other than 'rank', as in under_models(final=search.final).")
        own, frame = self._population, self.table[["rank"]].copy()
        for name, other in results.items():
            if getattr(other, "kind", None) != self._results.kind:
                raise ModelError(f"{name} is a {type(other).__name__}, not a fit of ConditionalRasch.")
            require_comparable(self._results, other, ("this fit", name))
            fitted = other._on_common_scale()
            at = self._answers.persons.astype(str).get_indexer(fitted.answers.persons.astype(str))
            frame[name] = self._ranks(Population(fitted, own.group[at], own.labels, own.weights[at]).estimates[:, 0])
            frame[f"{name}_change"] = frame["rank"] - frame[name]
        return frame

    def plot_against(self, other: pd.Series, ax: Any = None) -> Any:
        """Draw other ranks, such as a column of `under_models` or `on_subsets`, against these.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if not isinstance(other, pd.Series) or not self.table.index.isin(other.index).all():
            raise ModelError("Give one column of ranks, indexed by group, as in under_models(final=fit)['final'].")
        return plots.plot_rank_against_rank(self.table["rank"], other.reindex(self.table.index), ax)
