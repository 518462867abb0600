"""The part of a GLMM's results that gives intervals and estimates of functions of the parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from explirt.design.naming import find
from explirt.design.parameters import OWN, SPREAD
from explirt.design.structures import Exchangeable
from explirt.errors import IdentificationWarning, ModelError, listing, warn
from explirt.inference.hypotheses import expand_patterns
from explirt.inference.intervals import bounded_intervals, critical_value, delta_method
from explirt.inference.profile import Bound, Profile
from explirt.models.estimates import GLMMEstimates
from explirt.numerics.jobs import run_jobs
from explirt.numerics.threads import Threads


class GLMMIntervals(GLMMEstimates):
    """Wald and profile intervals, and the delta method."""

    @property
    def _df(self) -> int | None:
        return getattr(self, "df_resid_inference", self.df_resid) if self.use_t else None

    def _ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each parameter's lowest and highest value, and mark the SDs that keep a standard error at 0."""
        parameters = self.model.parameters
        ranges, regular = np.tile([-np.inf, np.inf], (len(parameters.start), 1)), np.zeros(len(parameters.start), bool)
        ranges[parameters.section == OWN] = 0.0, 1.0 if self.model.recipe.spec.guessing else np.inf
        for term in parameters.terms:
            sds, links = np.split(term.spreads, [term.structure.n_sds], axis=1)
            correlation = term.structure.correlation
            ranges[sds], regular[sds] = (0.0, np.inf), term.structure.signed
            ranges[links] = -1 / (correlation.k - 1) if isinstance(correlation, Exchangeable) else -1.0, 1.0
        return ranges[parameters.shown], regular[parameters.shown]

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """Return Wald intervals that stay within each parameter's range.

        They are symmetric in the log of an SD, ``scale`` or ``alpha``, in Fisher's z of a correlation, and in the
        logit of an asymptote. An estimate on a boundary with no usable standard error gets its whole range; use
        `profile_conf_int` for it.

        Parameters
        ----------
        alpha : float
            One minus the level.
        """
        (ranges, regular), errors = self._ranges(), np.asarray(self.bse)
        ends = bounded_intervals(self.params, errors, ranges, critical_value(alpha, self._df))
        unknown = np.isin(self.model.param_names, self.boundary) & ~(regular & (self.cov_type == "nonrobust"))
        return np.where(((unknown | np.isnan(errors)) & np.isfinite(ranges[:, 0]))[:, None], ranges, ends)

    def profile_conf_int(
        self,
        names: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Return profile-likelihood intervals: the values that a likelihood-ratio test would not reject.

        With a design-based covariance the statistic is divided by the parameter's design effect (Rao and Scott,
        1984). Priors count as part of the likelihood.

        Parameters
        ----------
        names : str or list of str, optional
            Parameters, where ``*`` matches any text. By default the SDs and correlations, or all if there are none.
        alpha : float
            One minus the level.
        n_jobs : int, optional
        progress : bool, optional

        Returns
        -------
        DataFrame
            ``estimate``, ``lower`` and ``upper``. An end is the edge of the range, perhaps infinite, if the likelihood
            does not fall far enough on that side.
        """
        model, critical, shown = self.model, critical_value(alpha, self._df), self.model.parameters.shown
        if not self.converged:
            raise ModelError("The fit did not converge, so there is no maximum to profile from. Raise maxiter.")
        if names is None:
            is_spread = model.parameters.section[shown] == SPREAD
            chosen = np.flatnonzero(is_spread | ~is_spread.any())
        else:
            patterns = [names] if isinstance(names, str) else names
            chosen = pd.unique(
                np.array([at for name in patterns for at in find(name, model.param_names, "names")], int)
            )
        variances = self.jacobian.multiply(self.jacobian @ self.inverse_information).sum(axis=1)
        irregular = np.isin(model.param_names, self.boundary) | np.isnan(self.bse) | ~(variances > 0)
        effects = np.square(self.bse) / np.where(irregular, np.nan, variances)
        effects[irregular] = np.mean(effects[~irregular]) if not irregular.all() else 1.0
        roots, ranges = critical * np.sqrt(effects), self._ranges()[0]
        guesses = np.where(irregular, 0.2 * model.recipe.scales.spread, roots * np.sqrt(np.abs(variances)))
        free = [int(at) for at in chosen if not model.chart.is_fixed[shown[at]]]
        bounds = [Bound(at, s * guesses[at], ranges[at, int(s > 0)], roots[at]) for at in free for s in (-1, 1)]
        bounds = [bound for bound in bounds if bound.edge != self.params[bound.position]]
        model.arranged  # noqa: B018  (once, and before any worker needs it)
        profile, ends = Profile(model, self.estimate, self.inverse_information), np.c_[self.params, self.params]
        with Threads(n_jobs):
            found = run_jobs(profile.find, bounds, "Profiles", n_jobs, progress)
        for bound, end in zip(bounds, found, strict=True):
            ends[bound.position, int(bound.guess > 0)] = end
        index = pd.Index(model.param_names, name="parameter")
        table = pd.DataFrame(np.c_[self.params, ends], index, ["estimate", "lower", "upper"]).iloc[chosen]
        if len(failed := table.index[table.isna().any(axis=1)]):
            warn(f"The profile of {listing(failed)} did not converge, so an end is NaN.", ConvergenceWarning)
        return table

    def delta_method(self, function: Callable[[pd.Series], Any], alpha: float = 0.05) -> pd.DataFrame:
        """Estimate any smooth function of the parameters, with standard errors from the fit's covariance.

        Parameters
        ----------
        function : callable
            Takes `params` as a Series, and returns a number, or a list, dict or Series of numbers.
        alpha : float
            One minus the level of the intervals.

        Returns
        -------
        DataFrame
            A row for each value: ``estimate``, ``se``, ``statistic`` and ``pvalue`` against 0, ``lower`` and ``upper``.

        Examples
        --------
        >>> fit.delta_method(lambda p: p["treated"] / p["sd[person,Intercept]"])  # doctest: +SKIP
        """
        params = pd.Series(self.params, self.model.param_names)
        return delta_method(function, params, self.cov_params_default, self._df, alpha)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test linear constraints one at a time: a matrix, or text such as ``"situ[T.self] = mode[T.want]"``."""
        test = super().t_test(r_matrix, cov_p, use_t)
        if not np.all(test.sd > 0):
            raise ModelError("A constraint has no variance, since fixed= or equal= already decides it. Leave it out.")
        return test

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test linear constraints jointly: a matrix, or text with commas between the constraints.

        With more constraints than the clusters or replicates have degrees of freedom, the result is NaN.
        """
        most = self._most_constraints() if cov_p is None and invcov is None else np.inf
        matrix = self._constraints(r_matrix)[0]
        if len(matrix) <= most or (count := np.linalg.matrix_rank(matrix @ self.jacobian)) <= most:
            return super().wald_test(r_matrix, cov_p, invcov, use_f, df_constraints, scalar)
        warn(
            f"A joint test of {count} constraints has no value, since the clusters or replicates have only {most} "
            "degrees of freedom. Test fewer at a time, or use compare_lr_test.",
            IdentificationWarning,
        )
        return super().wald_test(r_matrix, None, np.full((len(matrix),) * 2, np.nan), use_f, count, scalar)

    def _most_constraints(self) -> float:
        """Give the rank that the covariance matrix has at most."""
        clusters = getattr(getattr(self, "sampling", None), "clusters", None)
        return self._df or (np.inf if clusters is None else int(clusters.max()))

    def _constraints(self, hypothesis: Any) -> Any:
        return super()._constraints(expand_patterns(hypothesis, self.model.param_names))
