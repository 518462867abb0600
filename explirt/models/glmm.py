"""The model class: a formula and a frame in, a fit out."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from explirt.data.frames import as_pandas
from explirt.design.assemble import count_effects, make_problem
from explirt.design.chart import Chart
from explirt.design.checks import require_enough_data, require_no_separation
from explirt.design.design import Design, Recipe
from explirt.design.learn import learn
from explirt.design.parameters import Parameters
from explirt.design.starts import other_starts
from explirt.engine.crossed import CrossedLikelihood, Crossing, arrange_crossed
from explirt.engine.fit import estimate
from explirt.engine.kernels.records import GRADIENT, VALUE
from explirt.engine.likelihood import Likelihood
from explirt.engine.patterns import Patterns, arrange
from explirt.engine.restarts import best_of
from explirt.engine.rules import LAPLACE, Rule, ladder
from explirt.engine.search import Search
from explirt.errors import ModelError, listing, require_count
from explirt.inference.results import NamedModel, ResultsWrapper
from explirt.inference.sampling import read_sampling
from explirt.models.arguments import read_nodes, specify
from explirt.models.results import GLMMResults
from explirt.numerics.progress import progress_bar
from explirt.numerics.threads import Threads


class GLMM(NamedModel):
    """A generalized linear mixed model. Make one with `glmm` or `GLMM.from_formula`.

    Attributes
    ----------
    formula : str
    param_names : list of str
    """

    def __init__(self, recipe: Recipe, design: Design | None, n_effects: int | None = None) -> None:
        self.recipe, self._design, self.formula, self.family = recipe, design, recipe.spec.formula, recipe.spec.family
        self.parameters = Parameters(recipe)
        self.chart = Chart(self.parameters, count_effects(design) if design else n_effects or 0)
        observed = design.observed if design else None
        endog = np.zeros(0) if observed is None else observed.y[observed.codes]
        super().__init__(endog, recipe.response.name, self.parameters.names, self.parameters.n_fixed)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        family: Any = "binomial",
        *,
        link: str | None = None,
        person: str | None = None,
        item: str | None = None,
        thresholds: str | Sequence[str] | None = None,
        latent_regression: str | None = None,
        guessing: str | None = None,
        offset: str | None = None,
        trials: str | None = None,
        weights: str | None = None,
        freq_weights: str | None = None,
        fixed: Mapping[str, float] | None = None,
        equal: Sequence[Sequence[str]] | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> "GLMM":
        """Make a generalized linear mixed model from a formula and a long frame.

        Parameters
        ----------
        formula : str
            formulaic's fixed part, lme4's bar terms, and ``load()`` for free loadings. A formula runs as Python
            code, so never take one from an untrusted source.
        data : DataFrame
            A pandas or polars frame with one row for each response. It is not changed.
        family : str or statsmodels family
            ``"binomial"``, ``"graded"``, ``"partial_credit"``, ``"sequential"``, ``"nominal"``, ``"poisson"``,
            ``"negative_binomial"`` or ``"gaussian"``.
        link : {"logit", "probit", "cloglog"}, optional
            For the binomial, graded and sequential families.
        person : str, optional
            By default the grouping factor named ``person``, else the one with most levels, else the row.
        item : str, optional
            By default the column ``item``, crossed with ``node`` if the data have one.
        thresholds : str or list of str, optional
            Columns whose levels each get their own thresholds and number of categories. By default all share one set.
        latent_regression : str, optional
            Person covariates that shift the mean of each factor, such as ``"gender + ses"``.
        guessing : str, optional
            A column whose levels each get a lower asymptote.
        offset, trials : str, optional
            Column names.
        weights, freq_weights : str, optional
            Columns with a person's sampling weight, or the number of persons that a record stands for.
        fixed : mapping, optional
            Parameter names and the values at which they are held. In any name ``*`` matches any text.
        equal : list of list of str, optional
            Parameters that share one value.
        priors : mapping, optional
            Parameter names and scipy distributions, whose log densities are added to the log-likelihood. They act on
            the logit of a probability, the log of an SD, or else the parameter itself.

        Returns
        -------
        GLMM
            Call its `fit`.
        """
        options = {"link": link, "thresholds": thresholds, "latent_regression": latent_regression}
        options |= {"person": person, "item": item, "guessing": guessing, "offset": offset, "trials": trials}
        options |= {"weights": weights, "freq_weights": freq_weights}
        frame = as_pandas(data)
        spec = specify(formula, frame.columns, family, fixed, equal, priors, **options)
        design = learn(spec, frame)
        model = cls(design.recipe, design)
        if not spec.priors:
            require_enough_data(design, model.arranged[0], len(model.chart))
        require_no_separation(design, model.chart.is_held[: model.parameters.n_fixed])
        return model

    @property
    def design(self) -> Design:
        """The fitted data as arrays."""
        if self._design is None:
            raise ModelError("This needs the fitted data, which were removed. Pass new data, or keep them when saving.")
        return self._design

    @cached_property
    def arranged(self) -> tuple[Patterns, Crossing | None]:
        """The fitted data as the engine reads them."""
        return self.arrange(self.design)

    def arrange(self, design: Design) -> tuple[Patterns, Crossing | None]:
        """Put the fitted rows, perhaps with other responses, into the engine's form."""
        problem = make_problem(design, self.parameters, self.chart.constants())
        return arrange_crossed(problem) if problem.crossed else (arrange(problem), None)

    def likelihood(self, threads: Threads, arranged: tuple[Patterns, Crossing | None] | None = None) -> Likelihood:
        """Make the engine's likelihood, of the fitted data by default."""
        patterns, crossing = arranged or self.arranged
        return Likelihood(patterns, threads) if crossing is None else CrossedLikelihood(patterns, crossing, threads)

    def loglike(self, params: Any, n_quad: int | str = "auto") -> float:
        """Evaluate the log-likelihood, without priors.

        Parameters
        ----------
        params : array_like or mapping
            In the order of `param_names`, or by name. Fixed ones may be left out.
        n_quad : int or "auto"
            Nodes per dimension; ``"auto"`` takes a fine rule.
        """
        nodes, rules = read_nodes(n_quad), ladder(self.arranged[0])
        rule = rules[min(len(rules) // 2 + 1, len(rules) - 2)] if nodes is None else Rule(nodes, nodes)
        with Threads() as threads:
            beta = self.chart.coefficients(self._locate_exactly(params))
            return self.likelihood(threads).evaluate(beta, rule, VALUE).value

    def _locate_exactly(self, params: Any) -> np.ndarray:
        """Refuse parameters that are incomplete or break a constraint, where `Chart.locate` would mend them."""
        chart, names = self.chart, np.array(self.parameters.all_names)
        w, elsewhere = (chart.working_at(params, "params", np.full(len(chart), base)) for base in (0.0, 1e-3))
        x, natural = chart.locate(params, "params"), self.parameters.natural
        if len(lacking := names[natural(w).round(12) != natural(elsewhere).round(12)]):
            raise ModelError(f"params has no value for {listing(lacking)}. Give every free parameter.")
        if len(broken := names[~np.isclose(natural(w), natural(chart.working(x)), atol=1e-6)]):
            raise ModelError(f"params breaks fixed= or equal= in {listing(broken)}. Give values that obey them.")
        return x

    def fit(
        self,
        n_quad: int | str = "auto",
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        start_params: Any = None,
        maxiter: int = 300,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Maximise the marginal likelihood.

        Parameters
        ----------
        n_quad : int or "auto"
            Adaptive Gauss-Hermite nodes per dimension; 1 is the Laplace approximation. ``"auto"`` refines the rule
            until that changes neither the log-likelihood nor the estimates by an amount that matters.
        cov_type : {"nonrobust", "HC0", "cluster", "replicate"}, optional
            By default the observed information, or with sampling weights the sandwich ``"HC0"``.
        cov_kwds : mapping, optional
            For ``"cluster"``, ``groups`` and optionally ``strata``. For ``"replicate"``, ``weights``, ``method``
            and, with Fay's method, ``rho``.
        start_params : array_like or mapping, optional
            All parameters in order, or some by name.
        maxiter : int
            The most steps, over all rules together.
        n_jobs : int, optional
            Threads; all cores by default. The result does not depend on it.
        progress : bool, optional
            Show a progress bar. By default it appears once a fit has taken a few seconds.

        Returns
        -------
        GLMMResults
        """
        nodes = read_nodes(n_quad)
        require_count("maxiter", maxiter, 0)
        if progress not in (None, True, False):
            raise ModelError(f"progress={progress!r} is not valid. Give True, False or None.")
        start = None if start_params is None else self.chart.locate(start_params, "start_params")
        sampling = read_sampling(self.design, cov_type, cov_kwds)
        with Threads(n_jobs) as threads, progress_bar("Fitting", progress) as bar:
            search = Search(self.likelihood(threads), self.chart, maxiter, lambda _: bar.update())
            if nodes is not None and not search.exact:
                search.likelihood.grid(Rule(nodes, nodes))  # Refuses too large a grid before any work.
            if start is None:
                start = self.chart.best_start(lambda x: search.at(x, LAPLACE, GRADIENT).value)
            found = estimate(search, start, nodes)
            if start_params is None:
                found = best_of(search, found, other_starts(self.chart, found.x, found.information), nodes, maxiter)
            bar.close()
            results = GLMMResults(self, found)
            results._use_sampling(sampling, threads, progress)
        results.warn_of_problems()
        return ResultsWrapper(results)


glmm = GLMM.from_formula
