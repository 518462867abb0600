"""Rubin's (1987) rules for analyses of plausible values or other multiple imputations."""

import re
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.stats.contrast import ContrastResults

from explirt.errors import ModelError, listing
from explirt.inference.hypotheses import expand_patterns, read_constraints
from explirt.inference.intervals import require_alpha
from explirt.inference.summary import Summary


def _observed_df(df_complete: float, missing_share: Any) -> Any:
    return df_complete * (1 - 2 / (df_complete + 3)) * (1 - missing_share)


class PooledResults:
    """Estimates pooled over imputations, under statsmodels' names.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
    df : Series
        Each parameter's degrees of freedom (Barnard and Rubin, 1999).
    frac_miss_info : Series
        The share of the information on each parameter that is missing.
    cov_within, cov_between : DataFrame
        The mean of the analyses' covariance matrices, and the covariance of their estimates.
    """

    use_t = True

    def __init__(
        self, estimates: pd.DataFrame, cov_within: np.ndarray, df_complete: float, response: str = "", nobs: Any = None
    ) -> None:
        names, m = estimates.columns, len(estimates)
        self.estimates, self.df_complete, self.n_imputations = estimates, df_complete, m
        self.nobs = nobs
        self.model = SimpleNamespace(endog_names=response, exog_names=list(names), data=None)  # What tables read.
        self.params = estimates.mean(skipna=False)
        self.cov_within = pd.DataFrame(cov_within, names, names)
        self.cov_between = pd.DataFrame(np.atleast_2d(np.cov(estimates.T)), names, names)
        self.bse = pd.Series(np.sqrt(np.diag(self.cov_params())), names)
        self.tvalues = self.params / self.bse.where(self.bse > 0)
        share = (1 + 1 / m) * np.diag(self.cov_between) / self.bse.where(self.bse > 0) ** 2
        self.df = 1 / (share**2 / (m - 1) + 1 / _observed_df(df_complete, share))
        self.frac_miss_info = share + 2 * (1 - share) / (self.df + 3)
        self.pvalues = pd.Series(2 * stats.t.sf(self.tvalues.abs(), self.df), names)

    def cov_params(self) -> pd.DataFrame:
        """Return the total covariance matrix."""
        return self.cov_within + (1 + 1 / self.n_imputations) * self.cov_between

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the lower and upper limits, in the columns 0 and 1."""
        require_alpha(alpha)
        reach = stats.t.isf(alpha / 2, self.df) * self.bse
        return pd.DataFrame({0: self.params - reach, 1: self.params + reach})

    def _contrasts(self, r_matrix: Any) -> tuple["PooledResults", np.ndarray]:
        """Pool the left sides of linear constraints, and give their right sides."""
        names = list(map(str, self.params.index))
        weights, constants = read_constraints(expand_patterns(r_matrix, names), names)
        used = weights.any(axis=0)
        matrix, within = weights[:, used], self.cov_within.to_numpy()[np.ix_(used, used)]
        contrasts = pd.DataFrame(self.estimates.to_numpy()[:, used] @ matrix.T)
        return PooledResults(contrasts, matrix @ within @ matrix.T, self.df_complete), constants[:, 0]

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear constraints one at a time: a matrix, or text such as ``"country[AUT] = country[DNK]"``."""
        pooled, constants = self._contrasts(r_matrix)
        effect, sd = pooled.params.to_numpy(), pooled.bse.to_numpy()
        test = ContrastResults(t=(effect - constants) / sd, effect=effect, sd=sd, df_denom=pooled.df.to_numpy())
        test.df = test.df_denom
        return test

    def wald_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear constraints jointly, by the F test of Li, Raghunathan and Rubin (1991).

        Its denominator has at most the degrees of freedom that complete data would leave.
        """
        pooled, constants = self._contrasts(r_matrix)
        miss, within, m = pooled.params.to_numpy() - constants, pooled.cov_within.to_numpy(), self.n_imputations
        k, scale = len(miss), np.sqrt(np.diag(within))
        if k > self.df_complete or not (scale > 0).all() or np.linalg.matrix_rank(within / np.outer(scale, scale)) < k:
            raise ModelError(f"The analyses cannot test these {k} constraints at once. Leave out any redundant ones.")
        increase = (1 + 1 / m) * np.trace(np.linalg.solve(within, pooled.cov_between)) / k
        t, inverse = k * (m - 1), 1 / max(increase, 1e-12)
        df = 4 + (t - 4) * (1 + (1 - 2 / t) * inverse) ** 2 if t > 4 else t * (1 + 1 / k) * (1 + inverse) ** 2 / 2
        df = 1 / (1 / df + 1 / _observed_df(self.df_complete, increase / (1 + increase)))
        statistic = miss @ np.linalg.solve(within, miss) / (k * (1 + increase))
        test = ContrastResults(F=statistic, df_num=k, df_denom=df)
        test.df = k
        return test

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a tidy frame with a row for each parameter."""
        columns = {"estimate": self.params, "se": self.bse, "statistic": self.tvalues, "pvalue": self.pvalues}
        limits = self.conf_int(alpha)
        return pd.DataFrame(
            columns | {"lower": limits[0], "upper": limits[1], "df": self.df, "fmi": self.frac_miss_info}
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the table, for printing or as HTML or LaTeX."""
        headings = ["coef", "std err", "t", "P>|t|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]", "df", "FMI"]
        table = self.summary_frame(alpha).set_axis(headings, axis=1)
        note = "Pooled by Rubin's rules. FMI is the fraction of missing information."
        return Summary("Pooled results", {"Analyses": self.n_imputations}, {"Estimates": table}, [note])


class PooledResultsWrapper(ResultsWrapper):
    """`PooledResults` as statsmodels hands out results, which is the only type that stargazer takes."""

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Refuse, since the inherited method would write a pickle that `explirt.load` cannot open."""
        raise ModelError("Pooled results have no file format. Keep summary_frame(), or save the fit and the seed.")

    def __repr__(self) -> str:
        return str(self.summary())


def _response_name(responses: list[str]) -> str:
    """Name what the analyses explain; ``theta_1``, ``theta_2`` and so on are ``theta``."""
    if len(set(responses)) == 1:
        return responses[0]
    return ", ".join(dict.fromkeys(re.sub(r"_?\d+(?=\D*$)", "", name) for name in responses))


def _read(result: Any) -> tuple[pd.Series, np.ndarray]:
    """Give the estimates of one analysis as a vector, and their covariance matrix."""
    if not hasattr(result, "cov_params"):
        raise ModelError(f"pool takes fitted results with params and cov_params(), not a {type(result).__name__}.")
    params = result.params
    if np.ndim(params) == 2:  # Equation by equation, as a multinomial model's covariance matrix has them.
        params = pd.DataFrame(params).unstack()
    params = pd.Series(params, dtype=float)
    return params, np.reshape(np.asarray(result.cov_params(), float), (len(params), len(params)))


def pool(results: Iterable[Any]) -> PooledResultsWrapper:
    """Combine the same analysis of several plausible values or imputations, by Rubin's rules.

    Parameters
    ----------
    results : iterable
        Two or more fits of statsmodels or explirt, or any objects with ``params`` and ``cov_params()``. Robust
        covariances carry over, and so do the degrees of freedom of fits that have clusters or use t tests.

    Returns
    -------
    PooledResults
    """
    if not isinstance(results, Iterable):
        raise ModelError("pool takes a list of fitted results, one for each plausible value.")
    estimates: list[np.ndarray] = []
    responses, total, df = [], 0.0, np.inf
    for result in results.values() if isinstance(results, Mapping) else results:
        params, covariance = _read(result)
        if not estimates:
            names, nobs = params.index, getattr(result, "nobs", None)
        if len(odd := names.symmetric_difference(params.index, sort=False)):
            raise ModelError(
                f"Only some of the results have {listing(odd)}. Run the same analysis on each value; as a predictor, "
                "give each the same name, as in persons.assign(theta=values[name])."
            )
        order = np.arange(len(names)) if names.equals(params.index) else params.index.get_indexer(names)
        estimates.append(params.to_numpy()[order])
        total += covariance[np.ix_(order, order)]
        responses.append(str(getattr(getattr(result, "model", None), "endog_names", "")))
        # statsmodels gives clustered fits z tests by default, but still records their degrees of freedom.
        unclustered_df = result.df_resid if getattr(result, "use_t", False) else np.inf
        df = min(df, getattr(result, "df_resid_inference", None) or unclustered_df)
    if len(estimates) < 2:
        raise ModelError(f"pool needs two or more results to see how they vary, and got {len(estimates)}.")
    table, within = pd.DataFrame(estimates, columns=names), np.asarray(total) / len(estimates)
    return PooledResultsWrapper(PooledResults(table, within, df, _response_name(responses), nobs))
