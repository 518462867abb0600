"""Wald tests, intervals in range, profile intervals and the delta method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import explirt as ei
from explirt.errors import ModelError
from explirt.inference.intervals import bounded_intervals
from tests.shared import needs_reference, read_data
from tests.uncertainty.builders import RASCH, SD, TWO_PL, clustered, survey

Z = stats.norm.ppf([0.025, 0.975])
CORRELATION = "corr[person,half[a],half[b]]"


@pytest.fixture(scope="module")
def halves(data):
    return data.assign(half=np.where(data["item"] < "i3", "a", "b"))


@pytest.fixture(scope="module")
def no_variance():
    """Responses that disagree within persons more often than chance put the SD on its boundary."""
    patterns = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [24, 26, 26, 24], axis=0)
    return ei.glmm("y ~ 1 + (1 | person)", ei.to_long(pd.DataFrame(patterns, columns=["a", "b"])))


def test_wald_tests_take_any_name(data):
    fit = ei.glmm(
        "y ~ 0 + item + treated:x + (load(item) | gr(person, by=treated))", data, latent_regression="treated"
    ).fit()
    for name in fit.params.index:
        assert fit.t_test(f"2 * {name} = 1").tvalue.item() == pytest.approx((fit.params[name] - 0.5) / fit.bse[name])
    loadings = fit.params.filter(like="load[") - 1
    expected = loadings @ np.linalg.solve(fit.cov_params().loc[loadings.index, loadings.index], loadings)
    test = fit.wald_test("load[*] = 1")
    assert (test.statistic, test.df) == (pytest.approx(expected), 6)
    assert fit.wald_test(["load[*] = 1", "treated:x"]).df == 7
    with pytest.raises(ModelError, match="The parameters are"):
        fit.wald_test("lode[*] = 1")
    with pytest.raises(ModelError, match=r"The parameters are 'load\[theta,item\[i3\]\]'"):
        fit.t_test("load[i3] = 1")


def test_intervals_are_symmetric_on_the_unbounded_scale():
    ranges = np.array([[0, np.inf], [-1, 1], [0, 1], [-np.inf, np.inf]])
    ends = bounded_intervals(np.array([0.5, 0.8, 0.2, 3.0]), np.full(4, 0.05), ranges, Z[1])
    assert_allclose(ends[0], 0.5 * np.exp(Z * 0.05 / 0.5))
    assert_allclose(ends[1], np.tanh(np.arctanh(0.8) + Z * 0.05 / (1 - 0.8**2)))
    assert_allclose(ends[2], special.expit(special.logit(0.2) + Z * 0.05 / 0.16))
    assert_allclose(ends[3], 3 + 0.05 * Z)


def test_intervals_hold_the_estimate_and_stay_in_range():
    rng = np.random.default_rng(0)
    estimates, errors = np.r_[0, 1, rng.random(500)], np.r_[0.1, 0, 10 ** rng.uniform(-4, 3, 500)]
    for high in (1, np.inf):
        lower, upper = bounded_intervals(estimates, errors, np.tile([0, high], (502, 1)), 2.0).T
        assert ((lower >= 0) & (lower <= estimates) & (estimates <= upper) & (upper <= high) & np.isfinite(upper)).all()


@pytest.mark.parametrize(
    ("formula", "options", "name", "link", "inverse"),
    [
        (RASCH, {}, SD, np.log, np.exp),
        ("score ~ 1 + (1 | person)", {"family": "gaussian"}, "scale", np.log, np.exp),
        ("count ~ 1", {"family": "negative_binomial"}, "alpha", np.log, np.exp),
        ("score ~ 1 + (1 + x | school)", {"family": "gaussian"}, "corr[school,Intercept,x]", np.arctanh, np.tanh),
        (
            RASCH,
            {"guessing": "item", "priors": {"guess[*]": stats.norm(-2, 0.5)}},
            "guess[i0]",
            special.logit,
            special.expit,
        ),
    ],
)
def test_each_kind_of_parameter_has_its_scale(data, formula, options, name, link, inverse):
    fit = ei.glmm(formula, data, **options).fit()
    expected = inverse(fit.delta_method(lambda p: link(p[name]), 0.1).loc[0, ["lower", "upper"]].to_numpy(float))
    assert_allclose(fit.conf_int(0.1).loc[name], expected, rtol=1e-6)
    assert_allclose(fit.summary_frame(0.1).loc[name, ["lower", "upper"]], expected, rtol=1e-6)


def test_an_sd_on_its_boundary(no_variance):
    fit = no_variance.fit()
    lower, upper = fit.profile_conf_int().loc[SD, ["lower", "upper"]]
    assert lower == 0 == fit.conf_int().loc[SD, 0]
    assert 2 * (fit.llf - no_variance.loglike([0, upper])) == pytest.approx(Z[1] ** 2, abs=0.02)
    robust = no_variance.fit(cov_type="HC0")
    assert list(robust.conf_int().loc[SD]) == [0, np.inf]
    assert np.isfinite(robust.bse["Intercept"])


@needs_reference
def test_profiles_match_lme4():
    fit = ei.glmm("reaction ~ days + (1 + days | person)", read_data("sleepstudy.csv"), "gaussian").fit()
    # lme4 2.0.6: confint(lmer(Reaction ~ Days + (Days | Subject), sleepstudy, REML = FALSE))
    lme4 = [[237.6807, 265.1295], [7.3587, 13.5759], [14.3815, 37.7160], [3.8012, 8.7534], [-0.4815, 0.6850]]
    assert_allclose(fit.profile_conf_int("*")[["lower", "upper"]], [*lme4, [22.8983**2, 28.8580**2]], rtol=2e-3)


@pytest.mark.parametrize(
    ("formula", "name", "n_quad"),
    [
        (RASCH, "treated", "auto"),
        (RASCH, SD, 1),
        ("y ~ item + (0 + half | person)", CORRELATION, "auto"),
        ("y ~ item + cs(0 + half | person)", "corr[person,cs]", "auto"),
        ("y ~ item + (1 | school) + (1 | person)", "sd[school,Intercept]", "auto"),
    ],
)
def test_a_fit_held_at_an_end_is_just_rejected(halves, formula, name, n_quad):
    fit = ei.glmm(formula, halves).fit(n_quad)
    for end in fit.profile_conf_int(name).loc[name, ["lower", "upper"]]:
        statistic = 2 * (fit.llf - ei.glmm(formula, halves, fixed={name: end}).fit(n_quad).llf)
        assert statistic < Z[1] ** 2 if end == 1 else statistic == pytest.approx(Z[1] ** 2, abs=0.03)


def test_profiles_pass_through_a_singular_covariance():
    data = survey(1, schools=30).assign(half=lambda rows: rows["item"] < "i3")
    table = ei.glmm("y ~ item + (0 + C(half) | person)", data).fit().profile_conf_int()
    assert (table["lower"] < table["estimate"]).all() and (table["estimate"] < table["upper"]).all()
    assert table["upper"].iloc[-1] == 1


def test_profiling_a_loading_does_not_free_the_scale(data):
    fit, name = ei.glmm(TWO_PL, data).fit(), "load[theta,item[i2]]"
    end = fit.profile_conf_int(name).loc[name, "upper"]
    held = ei.glmm(TWO_PL, data, fixed={name: end, "sd[person,theta]": 1}).fit()
    assert 2 * (fit.llf - held.llf) == pytest.approx(Z[1] ** 2, abs=0.03)
    assert list(held.profile_conf_int(name).loc[name]) == [end] * 3


def test_profiles_follow_the_design(data, weighted):
    fit = weighted.fit(**clustered())
    for end in fit.profile_conf_int("treated").loc["treated", ["lower", "upper"]]:
        held = ei.glmm(RASCH, data, weights="weight", fixed={"treated": end}).fit()
        assert fit.compare_lr_test(held).statistic == pytest.approx(stats.t.ppf(0.975, 23) ** 2, abs=0.03)


def test_delta_method(rasch):
    table = rasch.delta_method(lambda p: {"ratio": p["treated"] / p[SD], "gap": p["item[i1]"] - p["item[i0]"]})
    effect, sd = rasch.params[["treated", SD]]
    slopes = np.array([1 / sd, -effect / sd**2])
    variance = slopes @ rasch.cov_params().loc[["treated", SD], ["treated", SD]] @ slopes
    assert table.loc["ratio", "se"] == pytest.approx(np.sqrt(variance))
    assert table.loc["gap", "pvalue"] == pytest.approx(rasch.t_test("item[i1] = item[i0]").pvalue)
    assert_allclose(rasch.delta_method(lambda p: p)["se"], rasch.bse)


def test_bad_requests(data, rasch):
    for call, match in [
        (lambda: ei.glmm(RASCH, data, fixed={"treated": 1}).fit().t_test("treated = 0"), "no variance"),
        (lambda: rasch.conf_int(95), "alpha=95"),
        (lambda: rasch.profile_conf_int("treatd"), "Did you mean 'treated'"),
        (lambda: rasch.delta_method("treated"), "Give a function"),
        (lambda: rasch.delta_method(lambda p: p["sd"]), "'sd'"),
        (lambda: rasch.delta_method(lambda p: np.eye(2)), "must return a number"),
    ]:
        with pytest.raises(ModelError, match=match):
            call()
