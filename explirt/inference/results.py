"""The statsmodels model and results classes that every likelihood model builds on."""

import copy
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.base import model as base

from explirt.errors import ModelError, listing
from explirt.inference import comparison, storage
from explirt.inference.hypotheses import read_constraints
from explirt.inference.intervals import require_alpha
from explirt.inference.sample import Sample


class NamedModel(base.LikelihoodModel):
    """A statsmodels model with named parameters and no dense design matrix."""

    def __init__(self, endog: np.ndarray, response: str, param_names: Sequence[str], k_fixed: int | None = None):
        # A Series is what makes statsmodels label the output; one element is enough, and spares a copy.
        super().__init__(pd.Series([0.0], name=response), None)
        self.endog = endog
        self.data.xnames = list(param_names[:k_fixed])
        self.data.param_names = list(param_names)

    @property
    def param_names(self) -> list[str]:
        """The names of all parameters, in order."""
        return list(self.data.param_names)


class LikelihoodResults(base.LikelihoodModelResults):
    """A maximum-likelihood fit: estimates, tests, information criteria and storage.

    As in statsmodels this class holds arrays, and users get it inside a `ResultsWrapper`, which adds the labels.
    A subclass supplies ``summary``, ``_describe_sample``, ``_nesting``, ``_state`` and ``_from_state``.

    Attributes
    ----------
    llf : float
        The log-likelihood, with all constants.
    df_modelwc : int
        Free parameters, those on a boundary included.
    nobs, n_units : int
        Rows and persons.
    converged : bool
    likelihood : str
        ``"marginal"``, ``"Laplace"``, ``"conditional"``, or ``"exact"`` where nothing is integrated.
    """

    kind: ClassVar[str]  # The key of this class in the table of `storage`.
    likelihood = "marginal"

    def __init__(
        self,
        model: NamedModel,
        params: np.ndarray,
        cov_params: np.ndarray,
        *,
        llf: float,
        df_modelwc: int,
        nobs: int,
        n_units: int,
        converged: bool,
        sample: Sample | None = None,
    ) -> None:
        super().__init__(model, np.asarray(params, float), normalized_cov_params=cov_params)
        self.cov_params_default = cov_params
        self.cov_type, self.cov_kwds = "nonrobust", {"description": "Standard errors use the observed information."}
        self._llf, self._sample = float(llf), sample
        self.df_modelwc = self.df_model = int(df_modelwc)
        self.nobs, self.n_units, self.converged = nobs, n_units, bool(converged)
        self.df_resid = nobs - self.df_modelwc

    @property
    def llf(self) -> float:
        """The log-likelihood at the estimates."""
        return self._llf

    @property
    def sample(self) -> Sample:
        """Digests of the rows used, made when first needed."""
        if self._sample is None:
            self._sample = self._describe_sample()
        return self._sample

    def _describe_sample(self) -> Sample:
        raise NotImplementedError

    def _nesting(self, restricted: Any) -> comparison.Nesting:
        """Say how a comparable fit with fewer parameters, perhaps of another class, lies within this model."""
        raise NotImplementedError

    def _state(self, remove_data: bool) -> dict[str, Any]:
        """Return what `storage` writes."""
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Any:
        """Rebuild the wrapped results from `_state`."""
        raise NotImplementedError

    def _term_columns(self) -> Mapping[str, Sequence[int]]:
        """Group the parameters into the terms that `wald_test_terms` tests."""
        return {name: [position] for position, name in enumerate(self.model.exog_names)}

    def info_criteria(self, nobs: float | None = None) -> pd.Series:
        """Return AIC, BIC, sample-size adjusted BIC and Hannan and Quinn's criterion.

        Parameters
        ----------
        nobs : float, optional
            The sample size in the penalties: persons by default, as in mirt. ``results.nobs`` gives lme4's values.
        """
        n = self.n_units if nobs is None else nobs
        if not n > 0:
            raise ModelError(f"nobs={nobs!r} must be positive.")
        penalties = {"aic": 2, "bic": np.log(n), "sabic": np.log((n + 2) / 24), "hqic": 2 * np.log(np.log(max(n, 3)))}
        return pd.Series(penalties) * self.df_modelwc - 2 * self.llf

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return float(self.info_criteria()["aic"])

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, counting persons."""
        return float(self.info_criteria()["bic"])

    @property
    def sabic(self) -> float:
        """The sample-size adjusted BIC, counting persons."""
        return float(self.info_criteria()["sabic"])

    @property
    def hqic(self) -> float:
        """Hannan and Quinn's criterion, counting persons."""
        return float(self.info_criteria()["hqic"])

    def compare_lr_test(self, restricted: Any) -> comparison.LRTest:
        """Test a restricted fit of the same data against this one.

        Returns
        -------
        LRTest
            ``(statistic, pvalue, df_diff)``. The p-value is NaN, with a warning, if the models are not nested or
            the statistic has no chi-square reference.
        """
        return comparison.lr_test(self, restricted)

    def _by_position(self, weights: pd.DataFrame) -> np.ndarray:
        """Put weights that are labelled by parameter in the parameters' order; those left out are 0."""
        names = self.model.param_names
        if weights.columns.inferred_type != "string":
            return np.asarray(weights)
        if len(unknown := weights.columns.difference(names)):
            raise ModelError(f"{listing(unknown)} is not a parameter. The parameters are {listing(names, 12)}.")
        return np.asarray(weights.reindex(columns=names, fill_value=0), float)

    def _constraints(self, hypothesis: Any) -> Any:
        """Read text, a matrix or labelled weights as a matrix and constants."""
        if isinstance(hypothesis, pd.DataFrame | pd.Series):
            hypothesis = self._by_position(hypothesis.to_frame().T if hypothesis.ndim == 1 else hypothesis)
        return read_constraints(hypothesis, self.model.param_names)

    def _test(self, method: Any, hypothesis: Any, cov_p: Any, *options: Any) -> Any:
        """Run a test of statsmodels' without the parameters that it leaves out, since 0 times NaN would spoil it."""
        matrix, constants = self._constraints(hypothesis)
        covariance = np.asarray(self.cov_params_default if cov_p is None else cov_p, float)
        used, part = matrix.any(axis=0), copy.copy(self)
        if (unknown := used & ~np.isfinite(np.diag(covariance))).any():
            names = listing(np.array(self.model.param_names)[unknown])
            raise ModelError(f"{names} have no standard error, so a Wald test does not apply. Use compare_lr_test.")
        part.params = np.where(used, self.params, 0)
        return method(part, (matrix, constants), np.where(np.outer(used, used), covariance, 0), *options)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test linear constraints one at a time: a matrix, or text such as ``"situ[T.self] = mode[T.want]"``."""
        test = self._test(base.LikelihoodModelResults.t_test, r_matrix, cov_p, use_t)
        test.df = 1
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
        """Test linear constraints jointly: a matrix, or text with commas between the constraints."""
        test = self._test(base.LikelihoodModelResults.wald_test, r_matrix, cov_p, invcov, use_f, df_constraints, scalar)
        test.df = int(test.df_num if test.distribution == "F" else test.df_denom)
        return test

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test each fixed or latent regression term, over its free columns. The arguments are statsmodels'."""
        identity, is_free = np.eye(len(self.params)), self.bse != 0
        terms = {name: [column for column in at if is_free[column]] for name, at in self._term_columns().items()}
        tests = [(name, identity[at]) for name, at in terms.items() if len(at) > bool(skip_single)]
        for part in combine_terms or []:
            columns = [column for name, at in terms.items() if part in name for column in at]
            if not columns:
                raise ModelError(f"No term holds {part!r}. The terms are {listing(terms)}.")
            tests.append((part, identity[columns]))
        return super().wald_test_terms(True, [*tests, *(extra_constraints or [])], None, scalar)

    def t_test_pairwise(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse: statsmodels' method needs a dense design matrix."""
        raise ModelError('t_test_pairwise is not available. Name the pairs, as in t_test("g[T.b] = g[T.c]").')

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """Return each parameter's Wald interval, whose level is ``1 - alpha``."""
        require_alpha(alpha)
        return super().conf_int(alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a tidy frame with a row for each parameter.

        Parameters
        ----------
        alpha : float
            One minus the level of the intervals.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``statistic``, ``pvalue``, ``lower`` and ``upper``.
        """
        lower, upper = np.reshape(self.conf_int(alpha), (-1, 2)).T
        columns = {"estimate": self.params, "se": self.bse, "statistic": self.tvalues, "pvalue": self.pvalues}
        names = pd.Index(self.model.param_names, name="parameter")
        return pd.DataFrame({**columns, "lower": lower, "upper": upper}, index=names)

    def _coefficient_table(self, positions: Any, alpha: float) -> pd.DataFrame:
        """Return rows of `summary_frame` under statsmodels' headings."""
        table, letter = self.summary_frame(alpha), "t" if self.use_t else "z"
        headings = ["coef", "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        return table.iloc[positions].set_axis(headings, axis=1)

    def _fit_facts(self) -> dict[str, Any]:
        """Return the lines that head every summary."""
        counts = {"Rows": self.nobs, "Persons": self.n_units, "Parameters": self.df_modelwc}
        criteria = dict(zip(["AIC", "BIC", "SABIC", "HQ"], self.info_criteria(), strict=True))
        return {**counts, "Converged": "yes" if self.converged else "NO", "Log-likelihood": self.llf, **criteria}

    def save(self, fname: str | PathLike[str], remove_data: bool = False) -> None:
        """Write the fit to an archive of JSON and arrays, which `explirt.load` opens.

        Parameters
        ----------
        fname : str or path
        remove_data : bool
            Leave the persons' data out of the file. This object keeps them.
        """
        storage.save(self.kind, self._state(remove_data), fname)

    @classmethod
    def load(cls, fname: str | PathLike[str]) -> Any:
        """Open a saved fit, as `explirt.load` does."""
        return storage.load(fname)


class ResultsWrapper(base.LikelihoodResultsWrapper):
    """Adds pandas labels to `LikelihoodResults`."""

    _wrap_attrs: ClassVar = {
        **dict.fromkeys(["params", "bse", "tvalues", "pvalues"], "columns"),
        "normalized_cov_params": "cov",
    }

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the lower and upper ends of each parameter's interval, whose level is ``1 - alpha``."""
        return self._results.model.data.wrap_output(np.reshape(self._results.conf_int(alpha), (-1, 2)), "columns")

    def cov_params(self, *args: Any, **kwargs: Any) -> Any:
        """Return the covariance matrix of the estimates, or with statsmodels' arguments that of contrasts."""
        matrix = self._results.cov_params(*args, **kwargs)
        return matrix if args or kwargs else self._results.model.data.wrap_output(matrix, "cov")

    def save(self, fname: str | PathLike[str], remove_data: bool = False) -> None:
        """Write the fit to an archive of JSON and arrays; ``remove_data`` leaves the persons' data out."""
        self._results.save(fname, remove_data)

    @classmethod
    def load(cls, fname: str | PathLike[str]) -> Any:
        """Open a saved fit, as `explirt.load` does."""
        return storage.load(fname)

    def __repr__(self) -> str:
        fit = self._results
        return f"<{type(fit).__name__}: llf={fit.llf:.3f}, {fit.df_modelwc} parameters, {fit.n_units} persons>"
