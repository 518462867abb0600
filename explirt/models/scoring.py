"""Scores and their precision."""

from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from explirt.design.fitted import FittedDesign
from explirt.engine.rules import LAPLACE
from explirt.errors import ModelError, require_choice
from explirt.measurement import loadings, precision
from explirt.measurement.groups import person_groups
from explirt.measurement.items import Curves, Items, view_items
from explirt.measurement.likelihood_scores import likelihood_scores
from explirt.measurement.scale import LatentScale, learn_scale, require_person_factors
from explirt.measurement.score_tables import sum_score_table
from explirt.measurement.scores import Population, describe_population, posterior_places, score_frame
from explirt.measurement.sheet import why_not_scored
from explirt.models.estimates import GLMMEstimates

METHODS = ("eap", "map", "ml", "wle")


class Scoring(GLMMEstimates):
    """Persons' scores, and how precise they are."""

    @cached_property
    def latent_scale(self) -> LatentScale:
        """What a score includes besides the person's own random effects."""
        return learn_scale(self.on())

    @cached_property
    def item_view(self) -> Items:
        """Each item's intercept, slopes, probabilities and information along the latent scale."""
        model, fit = self.model, cast(Any, self)
        beta = model.parameters.coefficients(model.chart.working(self.estimate.x))
        return Items(**fit._from_data("item_view"), curves=Curves.at(model.parameters, beta))

    @cached_property
    def latent_population(self) -> Population:
        """The fitted persons' mean on the latent scale, and its covariance within and between covariates' values."""
        return Population(**cast(Any, self)._from_data("latent_population"))

    def _describe_items(self) -> dict[str, Any]:
        view = view_items(self._with_persons("An analysis of items"), self.latent_scale)
        return {name: value for name, value in vars(view).items() if name != "curves"}

    def _describe_population(self) -> dict[str, Any]:
        return describe_population(self._with_persons("The latent scale"), self.latent_scale)._asdict()

    def _with_persons(self, what: str, data: Any = None) -> FittedDesign:
        fitted = self.on(data)
        require_person_factors(fitted, what)
        return fitted

    def _posterior(self, fitted: FittedDesign, method: str) -> tuple[np.ndarray, np.ndarray]:
        return posterior_places(fitted, self.latent_scale, self.posterior_rule(fitted) if method == "eap" else LAPLACE)

    def _summed_items(self, items: Any, what: str) -> Items:
        if items is not None:
            return self.item_view.take(items)
        if self.item_view.labels.nlevels > 1:
            raise ModelError(
                f"{what} cannot add up all the nodes of a tree, where answers decide which are reached. Name with "
                "items= the pairs of item and node that everyone reaches, or use scores() and its standard errors."
            )
        return self.item_view

    def _top_factor(self) -> int | None:
        """Find the higher-order factor, if there is one."""
        recipe = self.model.recipe
        ordered = any(term.bar.structure == "second_order" and recipe.is_integrated(term) for term in recipe.terms)
        return self.item_view.factors.index("theta") if ordered else None

    def scores(self, method: str = "eap", data: Any = None) -> pd.DataFrame:
        """Estimate each person's place on the latent scale.

        The place includes the latent regression. Without ``load()`` it also includes the fixed terms that are
        constant within person, the intercept aside, and the effects of groups of persons such as schools.

        Parameters
        ----------
        method : {"eap", "map", "ml", "wle"}
            The posterior mean or mode, maximum likelihood, or Warm's weighted likelihood. The last two use no
            prior: they are NaN for a factor that a person's items do not determine, and ``"ml"`` is infinite where
            the likelihood rises without end, as for a perfect score.
        data : DataFrame, optional
            Responses of other persons, laid out as the fitted data.

        Returns
        -------
        DataFrame
            Indexed by person: a column for each factor, then their standard errors in columns that end in ``_se``.
            These take the model's parameters as known.
        """
        require_choice("method", method, METHODS)
        fitted = self._with_persons("scores()", data)
        if method in ("eap", "map"):
            places, covariance = self._posterior(fitted, method)
            variances = np.einsum("pkk->pk", covariance)
        else:
            theta, variances = likelihood_scores(fitted, method == "wle")
            places = theta + self.latent_scale.shift(fitted)
        return score_frame(fitted.design.unit_labels, fitted.factors, places, variances)

    def domain_weights(self) -> pd.DataFrame:
        """Return the weights of `domain_scores`, as domains by factors."""
        return loadings.domain_weights(self.item_view, self.latent_population.within, self._top_factor())

    def domain_scores(self, method: str = "eap", data: Any = None) -> pd.DataFrame:
        """Estimate each person's ability in each domain of a bifactor or testlet model.

        A specific factor is only what sets its domain apart. The domain's ability is the sum of the general and the
        specific factor, weighted by their mean loadings in the domain and scaled to variance 1 (given any covariates).
        Items that fall with the general factor are turned round first.

        Parameters
        ----------
        method : {"eap", "map"}
        data : DataFrame, optional
            Responses of other persons.

        Returns
        -------
        DataFrame
            Laid out as `scores`. The standard errors come from the factors' joint posterior.
        """
        require_choice("method", method, METHODS[:2])
        fitted, frame = self._with_persons("domain_scores()", data), self.domain_weights()
        (places, covariance), weights = self._posterior(fitted, method), frame.to_numpy()
        variances = np.sum(weights @ covariance * weights, axis=2)
        return score_frame(fitted.design.unit_labels, list(frame.index), places @ weights.T, variances)

    def sum_score_table(self, items: Any = None, by: str | pd.Series | None = None) -> pd.DataFrame:
        """Convert sum scores to the latent scale: the posterior mean and SD given the sum alone.

        Parameters
        ----------
        items : list, optional
            The items that are summed, such as one booklet's; all by default. Each counts its categories from 0.
        by : str or Series, optional
            Persons' groups, as for `dif`, each of which gets a table under its own latent distribution. By default
            the distribution is that of all the fitted persons.

        Returns
        -------
        DataFrame
            Indexed by the sum: the columns of `scores`, and the sum's ``probability``.
        """
        fitted = self._with_persons("sum_score_table()")
        view = self._summed_items(items, "sum_score_table()")
        if reason := why_not_scored(fitted.design):
            raise ModelError(f"sum_score_table() {reason}. Use scores().")
        group, labels = person_groups(fitted.design, by)
        tables = [sum_score_table(fitted, self.latent_scale, view, group == g) for g in range(len(labels))]
        return tables[0] if by is None else pd.concat(tables, keys=labels)

    def item_information(self, theta: Any = None, factor: str | None = None) -> pd.DataFrame:
        """Return each item's Fisher information along the latent scale.

        Parameters
        ----------
        theta : array_like, optional
            Places on the factor; by default 81, within four SDs of the mean.
        factor : str, optional
            By default ``theta``, or else the first. The other factors lie where they are expected to, given this
            one, and what is unknown about them lowers the information.

        Returns
        -------
        DataFrame
            Places by items, for one response or trial. An item whose parameters differ between persons is taken at
            their mean.
        """
        return precision.item_information(self.item_view, self.latent_population, theta, factor)

    def test_information(self, theta: Any = None, factor: str | None = None, items: Any = None) -> pd.DataFrame:
        """Return the information of the whole test, and the standard error that goes with it.

        With one factor it is the sum of the items'. Items that share another factor give less than their sum.

        Parameters
        ----------
        theta, factor
            As for `item_information`.
        items : list, optional
            Such as one booklet's; all by default.

        Returns
        -------
        DataFrame
            Indexed by place, with the columns ``information`` and ``se``.
        """
        view = self._summed_items(items, "test_information()")
        return precision.total_information(view, self.latent_population, theta, factor)

    def reliability(self, method: str = "eap") -> pd.DataFrame:
        """Return the share of each factor's variance that the responses recover.

        Parameters
        ----------
        method : {"eap", "map", "ml", "wle"}
            The scores of the empirical reliability. Those that are not finite are left out.

        Returns
        -------
        DataFrame
            Indexed by factor. ``marginal`` is what the model expects from the information of each person's items.
            ``empirical`` compares the scores' variance V with their mean squared standard error E: it is V / (V + E)
            for posterior scores and 1 - E / V for the others. Both use the persons' weights.
        """
        fitted = self._with_persons("reliability()")
        return precision.reliability(fitted, self.latent_population, self.scores(method), method in METHODS[:2])

    def standardized_loadings(self, residual_variance: float | None = None) -> pd.DataFrame:
        """Return loadings as in factor analysis, of each item's latent response on factors of variance 1.

        Parameters
        ----------
        residual_variance : float, optional
            The variance of a latent response given the factors. By default it is the link's (pi^2 / 3 for the logit)
            or the Gaussian ``scale``. mirt uses ``1.702**2``.

        Returns
        -------
        DataFrame
            Items by factors, and each item's ``communality``. Variances are those given any covariates.
        """
        return loadings.standardized_loadings(self.item_view, self.latent_population.within, residual_variance)

    def bifactor_indices(self, residual_variance: float | None = None) -> pd.DataFrame:
        """Return the explained common variance and the omegas of a bifactor, testlet or second-order model.

        Parameters
        ----------
        residual_variance : float, optional
            As for `standardized_loadings`.

        Returns
        -------
        DataFrame
            A row for the ``total`` and one for each domain. ``ecv`` is the general factor's share of the items'
            common variance. The omegas are the shares of the variance of the sum of their latent responses that come
            from all factors (``omega_total``), the general one (``omega_hierarchical``) and the others
            (``omega_specific``). Items that fall with the general factor are turned round first.
        """
        covariance = self.latent_population.within
        return loadings.bifactor_indices(self.item_view, covariance, self._top_factor(), residual_variance)
