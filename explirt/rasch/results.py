"""A Rasch model fitted by conditional maximum likelihood."""

from dataclasses import asdict, fields
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from explirt.data.cells import responses_by_row
from explirt.errors import ModelError, require_choice, require_count
from explirt.inference.comparison import Nesting
from explirt.inference.results import LikelihoodResults, ResultsWrapper
from explirt.inference.sample import Sample, describe_responses
from explirt.inference.summary import Summary
from explirt.measurement.plausible import require_few_values
from explirt.rasch import existence, persons, report
from explirt.rasch.answers import Answers, read_new_answers
from explirt.rasch.checks import Checks
from explirt.rasch.fitted import Fitted
from explirt.rasch.likelihood import Estimate
from explirt.rasch.parameters import Parameters, item_params
from explirt.rasch.population import Population
from explirt.rasch.ranking import Ranking
from explirt.rasch.terms import Terms, Thresholds


class ConditionalRaschResults(Checks, LikelihoodResults):
    """A Rasch model fitted by conditional maximum likelihood.

    Attributes
    ----------
    params : Series
        ``threshold[item,0/1]``; or for a rating scale ``location[item]`` or the formula's coefficients, and then the
        shared ``threshold[0/1]``. Thresholds and locations are difficulties, each set with mean 0. Then come
        ``dependence[item,item,score,score]`` and ``dif[item,score,column[level]]``, which like the coefficients are
        log odds in favour of the scores named.
    llf : float
        The log-likelihood given the total scores.
    n_units : int
        All persons, those with an extreme score included.
    """

    kind = "conditional_rasch"
    likelihood = "conditional"

    def __init__(self, model: Any, found: Estimate, facts: dict[str, Any], sample: Sample | None = None) -> None:
        self._found, self._facts, self._parameters = found, facts, Parameters(model.terms, found)
        super().__init__(
            model,
            self._parameters.values,
            self._parameters.covariance,
            llf=found.llf,
            df_modelwc=found.rank,
            nobs=facts["rows"],
            n_units=facts["persons"],
            converged=found.converged,
            sample=sample,
        )

    @classmethod
    def of(cls, model: Any, found: Estimate) -> ResultsWrapper:
        """Wrap a new fit, and warn of its redundant and infinite parameters."""
        results = cls(model, found, report.count_data(model.answers, model.terms.thresholds.categories.name))
        results._facts["notes"] = existence.warn_of_terms(model.terms, found, results.params)
        results._facts["unanchored"] = persons.unanchored_levels(results._fitted)
        return ResultsWrapper(results)

    @cached_property
    def _fitted(self) -> Fitted:  # type: ignore[override]
        return Fitted(self.model.terms, self.model.answers, self._found, self._parameters.origin)

    def _on_common_scale(self) -> Fitted:
        persons.require_common_scale(self._facts["unanchored"])
        return self._fitted

    def _fit_terms(self, terms: Terms, n_jobs: int | None) -> Any:
        fit = self.model._of(terms.without_idle_covariates(), self.model.answers).fit(n_jobs=n_jobs, progress=False)
        fit._results._sample, fit._results._facts["dropped"] = self._sample, self._facts["dropped"]
        return fit

    def thresholds(self) -> pd.DataFrame:
        """Return every item's thresholds as ``estimate`` and ``se``; under DIF, those of the reference levels."""
        columns = {"estimate": self._parameters.thresholds, "se": self._parameters.thresholds_se}
        return pd.DataFrame(columns, self.model.terms.thresholds.index)

    def item_params(self) -> pd.DataFrame:
        """Return a row for each item: its ``difficulty``, the mean of its thresholds; those; and ``_se`` columns."""
        return item_params(self.model.terms, self._parameters)

    def scores(self, method: str = "wle", data: Any = None) -> pd.DataFrame:
        """Estimate each person's place on the latent scale.

        Parameters
        ----------
        method : {"wle", "ml"}
            Warm's weighted likelihood, or maximum likelihood, which is infinite at an extreme score.
        data : DataFrame, optional
            Other persons' answers to any of the fitted items.

        Returns
        -------
        DataFrame
            ``theta`` and ``theta_se``, indexed by person.
        """
        require_choice("method", method, ["wle", "ml"])
        persons.require_common_scale(self._facts["unanchored"])
        if data is None:
            return persons.person_estimates(self._fitted, method)
        terms = self.model.terms
        answers = read_new_answers(data, self._facts["columns"], terms.thresholds)
        return persons.person_estimates(Fitted(terms, answers, self._found, self._parameters.origin), method)

    def score_table(self, method: str = "wle") -> pd.DataFrame:
        """Return what `scores` gives for each total score on all the items; under DIF, in each group."""
        require_choice("method", method, ["wle", "ml"])
        return persons.score_table(self._on_common_scale(), method)

    def latent_distribution(self, by: Any = None, *, weights: Any = None, cluster: Any = None) -> pd.DataFrame:
        """Fit a normal latent distribution to each group, with the item parameters held at their estimates.

        Parameters
        ----------
        by, weights, cluster : str or Series, optional
            Person columns, or values indexed by person: the groups, sampling weights, and sampling units such as
            schools. With either of the last two the standard errors are sandwich estimates. They always leave out the
            error of the item parameters.

        Returns
        -------
        DataFrame
            ``n``, ``mean``, ``mean_se``, ``variance``, ``variance_se``, ``sd`` and ``rank`` (1 is the highest mean).
        """
        return Population.of(self._on_common_scale(), by, weights).table(weights is not None, cluster)

    def plausible_values(self, n: int = 10, *, by: Any = None, weights: Any = None, seed: Any = None) -> pd.DataFrame:
        """Draw each person's theta from their posterior under `latent_distribution`.

        Parameters
        ----------
        n : int
            Draws for each person.
        by : str or Series, optional
            The groups that will be compared. Differences between any other groups shrink towards 0.
        weights : str or Series, optional
        seed : int or Generator, optional

        Returns
        -------
        DataFrame
            ``theta_1``, ``theta_2`` and so on, indexed by person.
        """
        require_few_values(require_count("n", n), self.n_units)
        values = Population.of(self._on_common_scale(), by, weights).plausible_values(n, np.random.default_rng(seed))
        return pd.DataFrame(values, self.model.answers.persons, [f"theta_{draw + 1}" for draw in range(n)])

    def simulate(self, seed: Any = None, *, by: Any = None, weights: Any = None) -> pd.Series:
        """Draw a new theta for each person, and new responses to the same items.

        Parameters
        ----------
        seed : int or Generator, optional
        by, weights : str or Series, optional
            Theta comes from ``latent_distribution(by, weights=weights)``. Persons without a group are left out.

        Returns
        -------
        Series
            In the response's own codes, on the index of the rows used in the fit.
        """
        population = Population.of(self._on_common_scale(), by, weights).simulate(np.random.default_rng(seed))
        table = np.where(population.group[:, None] >= 0, population.fitted.answers.matrix, -1)
        return responses_by_row(table, self.model.answers.cells, self.model.terms.thresholds.categories)

    def ranking(self, by: Any, *, weights: Any = None, statistic: str = "latent") -> Ranking:
        """Rank groups, in order to study how robust their ranks are.

        Parameters
        ----------
        by : str or Series
            A person column, or values indexed by person.
        weights : str or Series, optional
            Sampling weights.
        statistic : {"latent", "raw"}
            Rank by the mean of `latent_distribution`, or by the mean raw score.

        Returns
        -------
        Ranking
        """
        return Ranking(self, Population.of(self._on_common_scale(), by, weights), statistic)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the fit as tables, with intervals of level ``1 - alpha``."""
        table = self._coefficient_table(slice(None), alpha)
        return report.summary(self.model.terms, table, self._facts, self._fit_facts())

    def remove_data(self) -> None:
        """Forget the persons and their answers, here and in the model."""
        self._sample, self.model._answers = self.sample, None
        self.__dict__.pop("_fitted", None)

    def predict(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available: a conditional fit has no distribution of persons to predict from."""
        raise ModelError("A conditional Rasch model has no predict. Use scores or simulate, or fit it with ei.glmm.")

    def _describe_sample(self) -> Sample:
        return describe_responses(self.model.answers.source)

    def _term_columns(self) -> Any:
        terms = self.model.terms
        shift, columns = len(self.params) - terms.size, dict(terms.thresholds.formula_terms)
        for (kind, pair), block in terms.blocks.items():
            columns["{}[{},{}]".format(kind, *terms.label(kind, pair))] = list(
                range(block.start + shift, block.stop + shift)
            )
        return columns or super()._term_columns()

    def _nesting(self, restricted: Any) -> Nesting:
        return Nesting("interior" if self.model.terms.contains(restricted.model.terms) else "none")

    def _state(self, remove_data: bool) -> dict[str, Any]:
        terms, answers = self.model.terms, None if remove_data else self.model._answers
        thresholds = {part.name: getattr(terms.thresholds, part.name) for part in fields(Thresholds)}
        state = {"thresholds": thresholds, "terms": (terms.covariates, terms.dif, terms.dependence), "answers": None}
        if answers is not None:
            covariates = {labels.name: answers.person_column(labels.name, "dif=") for labels in terms.covariates}
            kept = {"matrix": answers.matrix, "persons": answers.persons, "saved_cells": answers.cells}
            state["answers"] = kept | {"covariates": covariates}
        return state | {"estimate": asdict(self._found), "facts": self._facts, "sample": asdict(self.sample)}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> ResultsWrapper:
        from explirt.rasch.model import ConditionalRasch

        thresholds, answers = Thresholds(**state["thresholds"]), state["answers"]
        if answers is not None:
            answers = Answers(maxima=thresholds.maxima, items=thresholds.items, **answers)
        model = ConditionalRasch._of(Terms(thresholds, *state["terms"]), answers)
        return ResultsWrapper(cls(model, Estimate(**state["estimate"]), state["facts"], Sample(**state["sample"])))
