"""Likelihood-ratio tests and tables of information criteria."""

from dataclasses import dataclass, fields
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from explirt.errors import ExplirtWarning, ModelError, warn
from explirt.inference.sample import Sample


@dataclass(frozen=True)
class ChiSquareTest:
    """A test whose statistic is referred to a chi-square distribution."""

    statistic: float
    df: float
    pvalue: float

    @classmethod
    def of(cls, statistic: float, df: float) -> "ChiSquareTest":
        """Refer a statistic to the chi-square distribution on ``df`` degrees of freedom."""
        return cls(float(statistic), df, float(stats.chi2.sf(statistic, df)))

    def __str__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.repr}
        return ", ".join(f"{name} = {value:.{7 if abs(value) > 1000 else 4}g}" for name, value in values.items())


class _LRFields(NamedTuple):
    statistic: float
    pvalue: float
    df_diff: int


class LRTest(_LRFields):
    """``(statistic, pvalue, df_diff)``; ``reference`` names the distribution, or says why there is no p-value."""

    reference: str = ""

    @property
    def df(self) -> int:
        """The degrees of freedom, under the name that every test has."""
        return self.df_diff

    def __repr__(self) -> str:
        fields = f"statistic={self.statistic:.4f}, pvalue={self.pvalue:.4g}, df_diff={self.df_diff}"
        return f"LRTest({fields}, reference={self.reference!r})"


@dataclass(frozen=True)
class Nesting:
    """How a restricted model lies within a full one.

    Attributes
    ----------
    kind : str
        ``"interior"``; ``"mixture"``, one added random effect; ``"boundary"``, any other null on a boundary;
        ``"irregular"``, nested but with no chi-square reference; ``"refused"``, where the test would mislead; or
        ``"none"``, not nested.
    reason : str
        Why there is no p-value, for the last three kinds.
    scaling : float
        What the statistic is divided by, under sampling weights.
    """

    kind: str
    reason: str = ""
    scaling: float = 1.0


def require_comparable(first: Any, second: Any, names: tuple[str, str] = ("one fit", "the other")) -> None:
    """Refuse two fits whose likelihoods are not on one scale."""
    for name, fit in zip(names, (first, second), strict=True):
        if not isinstance(getattr(fit, "sample", None), Sample):
            raise ModelError(f"{name} is a {type(fit).__name__}, not an explirt fit. Did you call .fit()?")
    one, other = first.sample, second.sample
    if first.likelihood != second.likelihood:
        cause = f"{names[0]} has a {first.likelihood} likelihood and {names[1]} a {second.likelihood} one"
        if {first.likelihood, second.likelihood} not in ({"exact", "Laplace"}, {"exact", "marginal"}):
            raise ModelError(f"The fits cannot be compared: {cause}. Fit both in the same way.")
    if getattr(first, "is_density", False) != getattr(second, "is_density", False):
        raise ModelError(
            "The fits cannot be compared: the likelihood of a Gaussian response is a density, and that of a discrete "
            "response a probability. Compare models of one kind."
        )
    if not one.same_rows(other):
        raise ModelError(
            f"The fits cannot be compared: their rows differ ({first.nobs} in {names[0]}, {second.nobs} in "
            f"{names[1]}; the same rows and responses are needed). Drop the rows that are incomplete for any of "
            "the models, then refit."
        )
    if one.weights != other.weights:
        raise ModelError(f"The fits cannot be compared: {names[0]} and {names[1]} differ in their weights.")
    if None not in (one.person, other.person) and (one.person != other.person or first.n_units != second.n_units):
        raise ModelError(
            f"The fits cannot be compared: the persons are {one.person!r} in {names[0]} and {other.person!r} in "
            f"{names[1]}. Give both the same person=."
        )


def _tail(statistic: float, df: int, design_df: int | None) -> float:
    """Give the chi-square tail, or that of F where the statistic's divisor was estimated from clusters."""
    return float(stats.f.sf(statistic / df, df, design_df) if design_df else stats.chi2.sf(statistic, df))


def _test(full: Any, restricted: Any, nesting: Nesting) -> LRTest:
    df, statistic = int(full.df_modelwc - restricted.df_modelwc), 2 * (full.llf - restricted.llf)
    nested = nesting.kind not in ("none", "refused")
    pvalue, reference = np.nan, f"none: {nesting.reason or 'the models are not nested'}"
    slack = 1e-4 + 2 * sum(np.nan_to_num(getattr(fit, "integration_error", 0.0)) for fit in (full, restricted))
    if nested and not (full.converged and restricted.converged):
        reference = "none: a fit did not converge, so its log-likelihood is not the maximum; refit it"
    elif nested and statistic < -2 * slack:
        reference = "none: the larger model fits worse, so it is not at its maximum; refit it from other starts"
    elif nested:
        statistic = max(statistic, 0.0) / nesting.scaling
        design_df = full.df_resid_inference if nesting.scaling != 1 and full.use_t else None
        if nesting.kind != "irregular":
            pvalue, reference = _tail(statistic, df, design_df), f"chi2({df})"
        if nesting.kind == "mixture":
            below = _tail(statistic, df - 1, design_df) if df > 1 else float(statistic < 1e-8)
            pvalue, reference = (pvalue + below) / 2, f"equal mixture of chi2({df - 1}) and chi2({df})"
        elif nesting.kind == "boundary":
            reference += ", conservative on a boundary"
        if nesting.scaling != 1:
            reference += f", statistic divided by {nesting.scaling:.3f} for the design"
            reference += f", in its F form on {design_df} df" if design_df else ""
    test = LRTest(float(statistic), float(pvalue), df)
    test.reference = reference
    return test


def lr_test(full: Any, restricted: Any, nesting: Nesting | None = None) -> LRTest:
    """Test a restricted fit against a full one, with a warning where there is no p-value.

    ``nesting`` is for a caller that built the two models and so knows it.
    """
    require_comparable(full, restricted, ("the full fit", "the restricted one"))
    if full.df_modelwc < restricted.df_modelwc:
        raise ModelError(
            f"The restricted model has more parameters ({restricted.df_modelwc}) than the full one "
            f"({full.df_modelwc}). Call full.compare_lr_test(restricted)."
        )
    larger = full.df_modelwc > restricted.df_modelwc
    nesting = (nesting or full._nesting(restricted)) if larger else Nesting("none", "neither model has more parameters")
    if nesting.kind == "refused":
        raise ModelError(nesting.reason)
    test = _test(full, restricted, nesting)
    if np.isnan(test.pvalue):
        warn(f"The test has no p-value: {test.reference.removeprefix('none: ')}.", ExplirtWarning)
    return test


def compare(**results: Any) -> pd.DataFrame:
    """Compare fits of the same data.

    Parameters
    ----------
    **results
        Fits by name: all by maximum likelihood, or all Bayesian.

    Returns
    -------
    DataFrame
        A row for each model, in the order given: ``df_modelwc``, ``llf``, ``aic``, ``bic``, ``sabic`` and ``hqic``.
        Each model is tested against the largest smaller one nested in it, which ``against`` names:
        ``statistic``, ``df_diff``, ``pvalue`` and its ``reference`` distribution. Bayesian fits are compared by
        their leave-one-out predictive density.
    """
    if len(results) < 2:
        raise ModelError("Give at least two fits by name, as in compare(rasch=first, twopl=second).")
    first = next(iter(results.values()))
    for name, other in combinations(results, 2):
        require_comparable(results[name], results[other], (name, other))
    if hasattr(first, "_compare_all"):
        return first._compare_all(results)
    # A model without random effects has no persons of its own, and is given those of the others.
    units = min(fit.n_units for fit in results.values())
    rows = {}
    for name, fit in results.items():
        rows[name] = {"df_modelwc": fit.df_modelwc, "llf": fit.llf, **fit.info_criteria(nobs=units)}
        rows[name] |= {"against": "", "statistic": np.nan, "df_diff": np.nan, "pvalue": np.nan, "reference": ""}
        smaller = [other for other in results if results[other].df_modelwc < fit.df_modelwc]
        for other in sorted(smaller, key=lambda other: -results[other].df_modelwc):
            if (nesting := fit._nesting(results[other])).kind != "none":
                test = _test(fit, results[other], nesting)
                rows[name] |= {"against": other, **test._asdict(), "reference": test.reference}
                break
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
