"""Scores and fit statistics against those of mirt and TAM."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import explirt as ei
from tests.shared import case_names, needs_reference, read_case, read_data

pytestmark = needs_reference


def cases_with(key):
    return [name for name in case_names("glmm") if key in read_case("glmm", name)["values"]]


@cache
def fitted(name):
    case = read_case("glmm", name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = eval(case["explirt"], {"ei": ei, "scipy": scipy, "data": read_data(case["data"])})
        return model.fit(n_quad=61 if model.arranged[0].depth == 1 else "auto"), case["values"], case["tolerance"]


@pytest.mark.parametrize("name", cases_with("persons"))
def test_scores(name):
    fit, values, tolerance = fitted(name)
    persons = values["persons"]
    for method in {"EAP", "MAP", "WLE"} & set(persons):
        estimates, errors = np.hsplit(fit.scores(method.lower()).loc[persons["id"]].to_numpy(), 2)
        theirs = [np.reshape(persons[method][key], (len(estimates), -1)) for key in ("est", "sd")]
        # A factor whose variance is estimated as 0 is not in the peer's reduced model.
        used = errors.max(axis=0) > 0.05
        np.testing.assert_allclose([estimates[:, used], errors[:, used]], theirs, atol=tolerance["person_abs"])


@pytest.mark.parametrize("name", cases_with("M2"))
def test_m2(name):
    fit, values, tolerance = fitted(name)
    test, theirs = fit.m2(), values["M2"]
    assert test.df == theirs["df"]
    assert test.statistic == pytest.approx(theirs["statistic"], abs=tolerance["fit_statistic_abs"])
    ours = [test.pvalue, test.rmsea, test.rmsea_lower, test.rmsea_upper, test.srmsr, test.tli, test.cfi]
    keys = ["p", "RMSEA", "RMSEA_5", "RMSEA_95", "SRMSR", "TLI", "CFI"]
    np.testing.assert_allclose(ours, [theirs[key] for key in keys], atol=5e-4)  # mirt's RMSEA has N - 1 for N.


@pytest.mark.parametrize("name", cases_with("S_X2"))
def test_s_x2(name):
    fit, values, tolerance = fitted(name)
    theirs = pd.DataFrame(values["S_X2"]).T
    ours = fit.item_fit().loc[theirs.index, ["s_x2", "df", "pvalue"]]
    np.testing.assert_allclose(ours, theirs[["S_X2", "df", "p"]], atol=tolerance["fit_statistic_abs"])
