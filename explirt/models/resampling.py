"""The part of a GLMM's results that simulates from the fit and refits."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import ModelError, listing
from explirt.inference.bootstrap import (
    Bootstrap,
    BootstrapLRTest,
    Refitter,
    recode,
    require_same_responses,
    run_replicates,
)
from explirt.inference.comparison import require_comparable
from explirt.models.covariance import CLUSTERED
from explirt.models.estimates import GLMMEstimates

_WORSE = 0.25  # A statistic this far below 0 is not an error of integration.


class GLMMResampling(GLMMEstimates):
    """The parametric bootstrap."""

    def _refitter(self) -> Refitter:
        if self.cov_type in CLUSTERED:
            raise ModelError(
                "The parametric bootstrap simulates from the model alone, so it would ignore the clusters of "
                f"cov_type={self.cov_type!r}. Model them, as in (1 | school), and fit without cov_type."
            )
        if not self.converged:
            raise ModelError("The fit did not converge, so there is nothing to simulate from. Raise maxiter.")
        return Refitter.of(self.model, self.estimate)

    def bootstrap(
        self, n: int = 200, seed: Any = None, n_jobs: int | None = None, progress: bool | None = None
    ) -> Bootstrap:
        """Simulate new random effects and responses at the estimates, and refit, ``n`` times.

        The rows, covariates, missing cells and sampling weights stay as they are, and each factor keeps its direction.

        Parameters
        ----------
        n : int
            Replicates.
        seed : int or Generator, optional
            The result depends on it alone, and not on the workers.
        n_jobs : int, optional
            Workers; all cores by default. ``joblib.parallel_config`` chooses their kind, such as a Dask cluster.
        progress : bool, optional

        Returns
        -------
        Bootstrap
            ``params`` with a row for each replicate, ``bse``, ``conf_int()`` and ``failures``.
        """
        x, known = self.estimate.x, self.weakly_identified
        start = np.zeros(len(x)) if self.boundary or known else x  # A search hardly leaves a boundary.
        job = partial(_estimates, self._refitter(), self.on().beta, start, x, known)
        values, failures = run_replicates(job, n, seed, n_jobs, progress)
        return Bootstrap(pd.DataFrame(values, columns=self.model.param_names).rename_axis("replicate"), failures)

    def bootstrap_lr_test(
        self, restricted: Any, n: int = 199, seed: Any = None, n_jobs: int | None = None, progress: bool | None = None
    ) -> BootstrapLRTest:
        """Test a restricted fit against this one by simulating from the restricted fit and refitting both.

        This needs no chi-square reference, so it serves for added factors and for nulls on a boundary.

        Parameters
        ----------
        restricted : GLMMResults
            A fit to the same frame, of a model that is nested in this one.
        n, seed, n_jobs, progress
            As in `bootstrap`. The smallest possible p-value is ``1 / (n + 1)``.

        Returns
        -------
        BootstrapLRTest
            ``statistic``, ``df``, ``pvalue``, the simulated ``statistics``, and ``failures``.
        """
        if getattr(restricted, "kind", None) != self.kind:
            raise ModelError(f"restricted must be a fitted GLMM, not a {type(restricted).__name__}.")
        require_comparable(self, restricted, ("the full fit", "the restricted one"))
        df, statistic = self.df_modelwc - restricted.df_modelwc, 2 * (self.llf - restricted.llf)
        if df <= 0 or statistic < -_WORSE:
            raise ModelError(
                "The restricted model must have fewer parameters than the full one and fit no better. Call "
                "full.bootstrap_lr_test(restricted), with nested models at their maxima."
            )
        require_same_responses(self.model.design, restricted.model.design)
        job = partial(_statistic, self._refitter(), restricted._refitter(), restricted.on().beta)
        values, failures = run_replicates(job, n, seed, n_jobs, progress)
        statistics = pd.Series(values, name="statistic").rename_axis("replicate")
        return BootstrapLRTest(max(statistic, 0.0), df, statistics, failures)


def _estimates(
    refitter: Refitter, beta: np.ndarray, start: np.ndarray, like: np.ndarray, known: list[str], rng: Any
) -> tuple[np.ndarray, str]:
    """Run one replicate; ``known`` names what the fit itself hardly determined."""
    model, found = refitter.model, refitter.fit(refitter.draw(beta, rng), start)
    if not found.converged:
        return np.full(len(model.param_names), np.nan), "the refit did not converge"
    refit = GLMMEstimates(model, found, (1, 1))
    weak = [name for name in refit.weakly_identified if name not in known]
    turned = model.chart.orient(found.x, like)
    params = refit.params if turned is found.x else model.chart.params(turned)
    return params, f"the data hardly determine {listing(weak, 3)}" if weak else ""


def _statistic(full: Refitter, restricted: Refitter, beta: np.ndarray, rng: Any) -> tuple[float, str]:
    """Run one replicate of the test. Both searches start where they did for the real data."""
    observed, values = restricted.draw(beta, rng), []
    recoded = recode(observed, restricted.design, full.design)
    for name, refitter, responses in (("full", full, recoded), ("restricted", restricted, observed)):
        chart = refitter.model.chart
        if not (found := refitter.fit(responses, np.zeros(len(chart)))).converged:
            return np.nan, f"the {name} model did not converge"
        values.append(found.value - chart.priors.evaluate(chart.working(found.x))[0])
    statistic = 2 * (values[0] - values[1])
    return (np.nan, "the full model fitted worse") if statistic < -_WORSE else (max(statistic, 0.0), "")
