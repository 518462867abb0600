"""The core of a GLMM's results: estimates, their covariance, the random effects, and what is wrong with a fit."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from explirt.design.design import Design, Recipe
from explirt.design.fitted import Effects, FittedDesign
from explirt.design.table import label_text, short_labels
from explirt.design.terms import RandomTerm
from explirt.engine.fit import Estimate
from explirt.engine.rules import LAPLACE, Rule, ladder
from explirt.errors import AccuracyWarning, IdentificationWarning, ModelError, listing, require_choice, warn
from explirt.inference.redundancy import find_redundant, may_be_redundant
from explirt.inference.results import LikelihoodResults
from explirt.inference.sample import Sample, describe_sample
from explirt.models.boundary import find_boundary, find_weak
from explirt.numerics.identification import invert_information


class ByGroup(dict[str, Any]):
    """Values by grouping factor. ``school:class`` is also found as ``class:school``, ``school/class`` or ``class``."""

    def name_of(self, group: str) -> str:
        """Give the key that a spelling stands for."""
        parts = str(group).replace("/", ":").split(":")
        found = [name for name in self if set(name.split(":")) == set(parts)]
        found = found or [name for name in self if name.split(":")[-1:] == parts]
        require_choice("group", found[0] if len(found) == 1 else group, self)
        return found[0] if len(found) == 1 else group

    def __missing__(self, group: str) -> Any:
        return self[self.name_of(group)]


class GLMMEstimates(LikelihoodResults):
    """What the other parts of `GLMMResults` build on.

    Attributes
    ----------
    integration_error : float
        How much the last refinement of the rule changed the log-likelihood. It is 0 where nothing is approximated,
        and NaN where a Laplace approximation is used, whose error is not measured.
    log_prior : float
        What the priors add to `llf` in the objective.
    boundary, weakly_identified : list of str
        Parameters at the edge of their range, and those that the data hardly determine.
    """

    kind = "glmm"

    def __init__(self, model: Any, estimate: Estimate, sizes: tuple[int, int] | None = None) -> None:
        chart, self.estimate = model.chart, estimate
        self.jacobian = chart.params_jacobian(estimate.x)
        inverse = invert_information(estimate.information, self.jacobian)
        params, on_boundary, undefined = find_boundary(chart, estimate.x)
        self.inverse_information, self._without_se = inverse.covariance, (inverse.on_ridge & ~on_boundary) | undefined
        self.log_prior, self.integration_error = chart.priors.evaluate(chart.working(estimate.x))[0], estimate.error
        nobs, n_units = sizes or _sizes(model.design)
        counts = {"df_modelwc": len(chart), "nobs": nobs, "n_units": n_units}
        llf, empty = estimate.value - self.log_prior, np.zeros((len(params),) * 2)
        super().__init__(model, params, empty, llf=llf, converged=estimate.converged, **counts)  # type: ignore[arg-type]
        self.use_covariance(inverse.covariance)
        weak = find_weak(chart, estimate.x, params, np.diag(self.cov_params_default), inverse)
        if sizes is None and may_be_redundant(chart, inverse.inflation, weak | on_boundary):
            redundant = find_redundant(model.design, chart)
            weak, self._without_se = weak | redundant, self._without_se | (redundant & ~on_boundary)
            self.use_covariance(inverse.covariance)
        names = np.array(model.param_names, object)
        self.boundary, self.weakly_identified = list(names[on_boundary]), list(names[weak & ~on_boundary & ~undefined])
        if not model.recipe.terms or model.family.laplace_is_exact:
            self.likelihood = "exact"
        elif estimate.rule.nodes == 1:
            self.likelihood = "Laplace"

    def use_covariance(self, cov_x: np.ndarray, cov_params: np.ndarray | None = None) -> None:
        """Set the covariance of the free coordinates, and from it, unless given, that of the parameters."""
        cov_params = self.jacobian @ (self.jacobian @ cov_x).T if cov_params is None else cov_params.copy()
        cov_params[self._without_se, self._without_se] = np.nan
        self.cov_x, self.cov_params_default, self.normalized_cov_params = cov_x, cov_params, cov_params
        self._cache: dict[str, Any] = {}

    def warn_of_problems(self) -> None:
        """Warn of each of `problems`."""
        for message, category in self.problems():
            warn(message, category)

    def problems(self) -> list[tuple[str, type[Warning]]]:
        """Say what keeps the fit from being taken at face value."""
        problems: list[tuple[str, type[Warning]]] = []
        if not self.converged:
            cure = "Raise maxiter, give start_params, centre covariates that lie far from 0, or simplify the model."
            problems.append(
                (f"The fit did not converge in {self.estimate.iterations} steps. {cure}", ConvergenceWarning)
            )
        if self.weakly_identified:
            message = (
                f"The data hardly determine {listing(self.weakly_identified)}: the likelihood has a ridge there, or "
                "the estimates run off to infinity (separation). Their values and standard errors mean little. "
                "Simplify the model, or use fixed=, equal= or priors=."
            )
            problems.append((message, IdentificationWarning))
        recipe = self.model.recipe
        crossed = [term for term in recipe.terms if not recipe.is_integrated(term)]
        for term, (modes, _) in zip(crossed, self.estimate.effects, strict=False):
            if 1 < len(modes) <= len(term.factors) and term.bar.structure == "us":
                message = (
                    f"{':'.join(term.bar.grouping)!r} has {len(modes)} levels, too few to tell the covariance of "
                    f"{len(term.factors)} effects. Make these effects fixed."
                )
                problems.append((message, IdentificationWarning))
        if self.estimate.rivals:
            message = (
                "The likelihood has several maxima of similar height, and the best one found from several starts is "
                "reported. The data define some factor or asymptote poorly: simplify the model, or use priors=."
            )
            problems.append((message, IdentificationWarning))
        if self.converged and not self.estimate.accurate:
            message = (
                f"The integral is less accurate than intended: the finest affordable rule ({self.estimate.rule}) "
                f"still changed the log-likelihood by {self.estimate.change:.3g}."
            )
            problems.append((message, AccuracyWarning))
        return problems

    @property
    def tvalues(self) -> np.ndarray:
        """Each estimate over its standard error; NaN for a fixed parameter."""
        return np.asarray(self.params / np.where(self.bse > 0, self.bse, np.nan))

    @property
    def fe_params(self) -> pd.Series:
        """The fixed effects."""
        return pd.Series(self.params[: len(self.model.exog_names)], self.model.exog_names, float)

    @property
    def bse_fe(self) -> pd.Series:
        """The standard errors of the fixed effects."""
        return pd.Series(self.bse[: len(self.model.exog_names)], self.model.exog_names, float)

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of the random effects, for each grouping factor.

        Under ``gr(by=)`` the rows are indexed by the group and the effect.
        """
        model = self.model
        beta = np.append(model.parameters.coefficients(model.chart.working_at(self.params, "params")), 0.0)
        terms = [
            (term, beta[at.root_coefs]) for term, at in zip(model.recipe.terms, model.parameters.terms, strict=True)
        ]
        groupings = model.recipe.groupings.items()
        return ByGroup({group: _covariance_frame([terms[t] for t in positions]) for group, positions in groupings})

    @cached_property
    def crossed_effects(self) -> dict[int, Effects]:
        """The effects of the terms outside the quadrature, by the term's position."""
        recipe = self.model.recipe
        positions = [t for t, term in enumerate(recipe.terms) if not recipe.is_integrated(term)]
        labels = [self.model.design.table.labels(recipe.grouping_of(recipe.terms[t])) for t in positions]
        return {
            t: Effects(index, *found) for t, index, found in zip(positions, labels, self.estimate.effects, strict=True)
        }

    def on(self, data: Any = None, responses: bool = True) -> FittedDesign:
        """Give the fitted data, or new data, at the estimates."""
        if data is None:
            return self._fitted
        model = self.model
        beta = model.parameters.coefficients(model.chart.working(self.estimate.x))
        return FittedDesign(Design.replay(model.recipe, data, responses), model.parameters, beta, self.crossed_effects)

    @cached_property
    def _fitted(self) -> FittedDesign:
        model = self.model
        beta = model.parameters.coefficients(model.chart.working(self.estimate.x))
        arranged = None if self.crossed_effects else model.arranged[0]
        return FittedDesign(model.design, model.parameters, beta, self.crossed_effects, arranged)

    def posterior_rule(self, fitted: FittedDesign) -> Rule:
        """Choose a rule for posterior means: the fit's own, unless that is a coarse one."""
        if self.likelihood == "exact":
            return LAPLACE
        least, own = ladder(fitted.patterns)[2 + (fitted.patterns.depth == 1)], self.estimate.rule
        is_fine = (own.points, own.nodes) >= (least.points, least.nodes) and bool(own.points) == bool(least.points)
        return own if is_fine else least

    def ranef(self, group: str | None = None, method: str = "mode") -> pd.DataFrame:
        """Return each level's random effects: its residuals from the fixed part and any latent regression.

        Parameters
        ----------
        group : str, optional
            A grouping factor; the person by default.
        method : {"mode", "mean"}
            Conditional modes, as in lme4, or posterior means. They differ only for the factor that quadrature
            integrates over, whose standard errors take the other factors' effects as known.

        Returns
        -------
        DataFrame
            Indexed by level: the effects, then their conditional SDs in columns that end in ``_se``.
        """
        require_choice("method", method, ["mode", "mean"])
        recipe, groupings = self.model.recipe, ByGroup(self.model.recipe.groupings)
        if not groupings:
            raise ModelError("The model has no random effects. Add a term such as (1 | person).")
        positions = groupings[":".join(_default_group(recipe)) if group is None else group]
        names = [name for t in positions for name in recipe.terms[t].factors]
        # Persons' effects are removed with the data, and the other branch then says so.
        if positions[0] in self.crossed_effects and len(self.crossed_effects[positions[0]].labels):
            found = [self.crossed_effects[t] for t in positions]
            index, values = found[0].labels, np.hstack([effects.modes for effects in found])
            variances = np.hstack([np.einsum("lkk->lk", effects.covariances) for effects in found])
        else:
            fitted, design = self.on(), self.model.design
            means, covariances = fitted.moments(LAPLACE if method == "mode" else self.posterior_rule(fitted))
            index, variances = design.table.labels(recipe.roles.unit), np.einsum("lkk->lk", covariances)
            values = means - fitted.means[design.profiles.codes[design.units.first]]
        columns = names + [f"{name}_se" for name in names]
        return pd.DataFrame(np.hstack([values, np.sqrt(np.maximum(variances, 0))]), short_labels(index), columns)

    def _describe_sample(self) -> Sample:
        design, roles = self.model.design, self.model.recipe.roles
        table, observed, spec = design.table, design.observed, self.model.recipe.spec
        names = [name for name in ("person", *roles.person, *roles.item) if name in table.frame.columns]
        ids = {name: (table.add(name, "item=").codes, table[name].labels) for name in names}
        source = table.frame[next(iter(spec.response_roles(table.frame.columns)))]
        weights = None if design.weights is None else design.weights[design.units.codes]
        # The number of trials is part of a response.
        values = (self.model.recipe.response.places(observed) - 2.0**32 * (observed.trials - 1))[observed.codes]
        return describe_sample(
            values, ids, label_text(roles.person[-1]) if roles.person else None, source, table.rows, weights
        )

    def _term_columns(self) -> Mapping[str, Sequence[int]]:
        recipe, parameters = self.model.recipe, self.model.parameters
        terms = {"Intercept" if term == "1" else term: columns for term, columns in recipe.fixed.term_columns.items()}
        for term, columns in recipe.regression.term_columns.items() if recipe.regression else ():
            at = np.concatenate([layout.means[:, columns].ravel() for layout in parameters.terms])
            terms[f"mean[{term}]"] = np.flatnonzero(np.isin(parameters.shown, at)).tolist()
        return terms


def _default_group(recipe: Recipe) -> tuple[str, ...]:
    has_effects = any(set(term.bar.grouping) == set(recipe.roles.person) for term in recipe.terms)
    return recipe.roles.person if has_effects else recipe.roles.unit


def _covariance_frame(terms: list[tuple[RandomTerm, np.ndarray]]) -> pd.DataFrame:
    """Put the terms of one grouping factor, each with its roots, on a diagonal, for every level of ``gr(by=)``."""
    names = [name for term, _ in terms for name in term.factors]
    by = {term.bar.by: term.by_levels for term, _ in terms if term.bar.by}
    blocks = []
    for positions in np.ndindex(*map(len, by.values())):
        level = dict(zip(by, positions, strict=True))
        root = linalg.block_diag(*(roots[level[term.bar.by] if term.bar.by else 0] for term, roots in terms))
        blocks.append(root @ root.T)
    return pd.DataFrame(np.vstack(blocks), pd.MultiIndex.from_product([*by.values(), names]) if by else names, names)


def _sizes(design: Design) -> tuple[int, int]:
    """Count rows and persons, each as often as its frequency says."""
    roles = design.recipe.roles
    if design.counts is not None:
        return int(design.counts[design.units.codes].sum()), int(design.counts.sum())
    return len(design.table), len(design.table.classes(roles.person).first if roles.person else design.table)
