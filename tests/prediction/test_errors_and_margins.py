import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import explirt as ei
from explirt.errors import FormulaError, ModelError
from explirt.inference.moving_modes import moving_modes
from explirt.inference.predictor import Predictor, estimated_effects


def along(fit, function, direction):
    """Differentiate a function of the fit along a direction of its free coordinates."""
    ends = []
    for step in (1e-3, -1e-3):
        moved = copy.copy(fit._results)
        moved.estimate = replace(fit.estimate, x=fit.estimate.x + step * direction)
        ends.append(np.asarray(function(moved)))
    return (ends[0] - ends[1]) / 2e-3


def with_one_error(fit):
    """Give the fit a covariance of rank 1, under which a standard error is the size of one derivative."""
    direction = np.random.default_rng(0).normal(0, 0.1, len(fit.estimate.x))
    single = copy.copy(fit._results)
    single.use_covariance(np.outer(direction, direction))
    return single, direction


def test_standard_errors_are_the_delta_methods(fit, verbagg):
    (single, direction), rows = with_one_error(fit), verbagg.iloc[::701]
    options = [("mean", "average"), ("mean", "zero"), ("linear", "zero"), ("prob", "average")]
    for which, effects in options[: 3 + (fit.model.family.support in ("trials", "categories"))]:
        found = single.get_prediction(rows, which, effects)
        slope = along(fit, lambda moved, how=(which, effects): moved.predict(rows, *how), direction)
        assert_allclose(found.se_mean, np.abs(slope), atol=1e-6)
        limits = found.conf_int()
        assert np.all((limits["lower"] <= found.predicted + 1e-12) & (found.predicted <= limits["upper"] + 1e-12))
        assert which != "prob" or (limits.min().min() >= 0 and limits.max().max() <= 1)


def test_intervals_of_a_glm_are_statsmodels(fit_of, verbagg):
    theirs = smf.glm("y ~ btype + anger + male", verbagg, family=sm.families.Binomial()).fit()
    expected = theirs.get_prediction(verbagg).summary_frame(0.1)
    pd.testing.assert_frame_equal(fit_of("plain").get_prediction(verbagg).summary_frame(0.1), expected, atol=1e-5)


def test_conditional_errors_are_those_of_hendersons_equations():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"person": np.arange(72) // 6, "x": rng.normal(size=72)})
    data["y"] = 2 * rng.normal(size=12)[data["person"]] + data["x"] + rng.normal(size=72)
    fit = ei.glmm("y ~ x + (1 | person)", data, "gaussian", fixed={"sd[*]": 2.0, "scale": 1.0}).fit()
    design = np.c_[np.ones(72), data["x"], pd.get_dummies(data["person"])]
    inverse = np.linalg.inv(design.T @ design + np.diag([0, 0] + [1 / 4] * 12))
    assert_allclose(fit.get_prediction().se_mean ** 2, np.sum(design @ inverse * design, axis=1), rtol=1e-5)
    assert_allclose(fit.get_prediction(data.iloc[[40, 7]]).se_mean, fit.get_prediction().se_mean[[40, 7]], rtol=1e-6)
    stranger = fit.get_prediction(pd.DataFrame({"person": [99], "x": [0.0]}))
    assert stranger.se_mean[0] ** 2 == pytest.approx(inverse[0, 0] + 4)


def test_conditional_errors_of_nested_effects_are_those_of_hendersons_equations():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"person": np.arange(96) // 4, "school": np.arange(96) // 16, "x": rng.normal(size=96)})
    data["y"] = rng.normal(size=24)[data["person"]] + data["x"] + rng.normal(size=96)
    fit = ei.glmm("y ~ x + (1 | person) + (1 | school)", data, "gaussian", fixed={"sd[*]": 2.0, "scale": 1.0}).fit()
    design = np.c_[np.ones(96), data["x"], pd.get_dummies(data["person"]), pd.get_dummies(data["school"])]
    inverse = np.linalg.inv(design.T @ design + np.diag([0, 0] + [1 / 4] * 30))
    assert_allclose(fit.get_prediction().se_mean ** 2, np.sum(design @ inverse * design, axis=1), rtol=1e-5)


@pytest.mark.parametrize("name", ["slopes", "groups", "graded", "credit", "guessing", "second order", "counts"])
def test_modes_move_as_they_do_when_found_anew(fit_of, name):
    fit = fit_of(name)._results
    fitted, persons = fit.on(), np.array([3, 40, 200])
    direction = fit.model.chart.jacobian(fit.estimate.x) @ np.random.default_rng(0).normal(size=fit.df_modelwc)
    (found,) = moving_modes(Predictor(fitted, fit._modes()), persons, direction[:, None], []).with_parameters.values()
    (up,), (down,) = (estimated_effects(fitted.at(fitted.beta + s * direction)).values() for s in (1e-5, -1e-5))
    assert_allclose(found[persons, :, 0], (up.modes - down.modes)[persons] / 2e-5, atol=1e-5)


@pytest.mark.parametrize("other", ["btype", "(1 | item)"])
def test_with_every_parameter_fixed_only_the_effects_are_uncertain(verbagg, other):
    fit = ei.glmm(f"y ~ 0 + male + {other} + (1 | person)", verbagg, fixed={"*": 0.5}).fit()
    row = verbagg.head(1)
    expected = fit.ranef().loc[row["person"], "Intercept_se"]
    new_item = 0.25 * ("|" in other)
    assert_allclose(fit.get_prediction(row.drop(columns="item"), "linear").se_mean ** 2, expected**2 + new_item)
    assert not fit.get_margeff().margeff_se.any()


def test_a_known_items_error_does_not_count_the_intercepts_twice(verbagg):
    fit = ei.glmm("y ~ 1 + (1 | person) + (1 | item)", verbagg).fit()
    item = verbagg["item"][0]
    error = fit.get_prediction(pd.DataFrame({"item": [item]}), "linear").se_mean[0] ** 2
    of_item = error - fit.cov_re["person"].iloc[0, 0]
    assert fit.ranef("item").loc[item, "Intercept_se"] ** 2 < of_item < 0.7 * fit.bse["Intercept"] ** 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dummy": True},
        {"count": True},
        {"method": "eyex"},
        {"method": "dyex", "at": "mean"},
        {"method": "eydx", "at": "median"},
    ],
)
def test_margins_of_a_glm_are_statsmodels(verbagg, options):
    theirs = smf.logit("y ~ anger + male + x", verbagg).fit(disp=0).get_margeff(**options)
    ours = ei.glmm("y ~ anger + male + x", verbagg).fit().get_margeff(**options)
    pd.testing.assert_frame_equal(ours.summary_frame(), theirs.summary_frame(), atol=1e-5, check_names=False)
    assert "anger" in ours.summary().as_text()


def test_margins_are_differences_of_averaged_predictions(fit, verbagg):
    rows, (single, direction) = verbagg.iloc[::37], with_one_error(fit)
    found, weights = single.get_margeff(data=rows), rows["w"] if fit.model.recipe.spec.weights else None

    def effect(fit, label):
        name, _, level = label.rstrip("]").partition("[T.")
        inwards = np.where(rows[name] == rows[name].max(), -1e-5, 1e-5) if not level else np.ones(len(rows))
        ends = (level, verbagg[name].min()) if level else (rows[name] + inwards, rows[name])
        high, low = (np.asarray(fit.predict(rows.assign(**{name: end}), effects="average")) for end in ends)
        return np.average((high - low).T / inwards, axis=-1, weights=weights)

    for label in found.margeff.index.unique(0):
        assert_allclose(found.margeff[label], effect(fit, label), rtol=2e-4, atol=1e-6)
        slope = along(fit, lambda moved, label=label: effect(moved, label), direction)
        assert_allclose(found.margeff_se[label], np.abs(slope), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("name", ["slopes", "trials", "gaussian"])
def test_condensing_a_covariate_changes_nothing(fit_of, monkeypatch, name):
    condensed = fit_of(name).get_margeff().summary_frame()
    monkeypatch.setattr("explirt.inference.margins._FEW_ROWS", np.inf)
    assert_allclose(condensed.iloc[:, :2], fit_of(name).get_margeff().summary_frame().iloc[:, :2], atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "options", "how"),
    [
        ("y ~ btype + x + z * sex + I(anger**2) + (1 | gr(person, by=sex))", {"weights": "w"}, {"method": "eyex"}),
        ("count ~ item + x + z + male + (0 + mode | person)", {"family": "poisson"}, {"dummy": True}),
        ("real ~ x + z + anger + mode + (1 | person)", {"family": "gaussian"}, {"count": True}),
        (
            "resp ~ x + z + mode + (load(mode) | person)",
            {"family": "graded", "thresholds": "situ", "latent_regression": "anger + sex"},
            {"which": "prob", "variables": ["x", "mode", "situ", "anger", "sex"]},
        ),
    ],
)
def test_shifting_a_few_rows_gives_the_sum_over_all(verbagg, monkeypatch, formula, options, how):
    data = verbagg.assign(z=np.random.default_rng(1).normal(size=len(verbagg)))
    fit = ei.glmm(formula, data, **options).fit()
    how = {"variables": ["item", "x", "male", "mode"]} | how if "item" in formula else how
    shifted = fit.get_margeff(**how)
    monkeypatch.setattr("explirt.inference.margins._FEW_ROWS", np.inf)
    plain = fit.get_margeff(**how)
    assert not shifted.margeff.equals(plain.margeff) or "gaussian" in options.values()
    assert_allclose(shifted.margeff, plain.margeff, atol=2e-7)
    assert_allclose(shifted.margeff_cov, plain.margeff_cov, rtol=1e-5, atol=1e-11)


def test_margins_of_categories_add_up(fit_of):
    fit = fit_of("graded")
    by_category, of_score = fit.get_margeff(which="prob").margeff.unstack(), fit.get_margeff().margeff
    assert list(of_score.index) == ["sex[T.m]", "anger"]
    assert_allclose(by_category.sum(axis=1), 0, atol=1e-9)
    assert_allclose((by_category @ np.array([1, 2, 3]))[of_score.index], of_score, atol=1e-9)


def test_reference_levels_booleans_and_given_values(verbagg):
    data = verbagg.join((verbagg["situ"] == "self").rename("self"))
    fit = ei.glmm("real ~ C(btype, Treatment('scold')) + self * x + (1 | person)", data, "gaussian").fit()
    found, names = fit.get_margeff(atexog={"x": 3, "self": True}), list(fit.params.index[1:3])
    assert_allclose(found.margeff[names], fit.params[names])
    assert_allclose(found.margeff_se[names], fit.bse[names])
    assert found.margeff["self"] == pytest.approx(fit.params["self"] + 3 * fit.params["self:x"])
    assert found.margeff["x"] == pytest.approx(fit.params["x"] + fit.params["self:x"])


def test_clustered_errors_carry_over(verbagg):
    data = verbagg.assign(school=verbagg["person"].factorize()[0] % 12)
    fit = ei.glmm("y ~ anger + (1 | person)", data).fit(cov_type="cluster", cov_kwds={"groups": "school"})
    found = fit.get_margeff(which="linear")
    assert_allclose(found.conf_int().loc["anger"], fit.conf_int().loc["anger"], rtol=1e-6)
    assert found.pvalues["anger"] == pytest.approx(fit.pvalues["anger"])


@pytest.mark.filterwarnings("ignore:.*single cluster")
def test_an_effect_that_rests_on_one_cluster_has_no_error(verbagg):
    school = verbagg["person"].factorize()[0] % 12
    model = ei.glmm("y ~ anger + first + (1 | person)", verbagg.assign(school=school, first=school == 0))
    found = model.fit(cov_type="cluster", cov_kwds={"groups": "school"}).get_margeff(which="linear")
    assert np.isnan(found.margeff_se["first"])


def test_refusals(fit_of, verbagg):
    for options, words in [
        ({"variables": "x"}, "variables='x'"),
        ({"atexog": {1: 0}}, "atexog=1"),
        ({"at": "a"}, "at="),
    ]:
        with pytest.raises(ModelError, match=words):
            fit_of("plain").get_margeff(**options)
    with pytest.raises(ModelError, match="jumps at some values of 'anger'"):
        ei.glmm("y ~ I(anger > 20)", verbagg).fit().get_margeff()
    centred = ei.glmm("y ~ I(anger - anger.mean())", verbagg).fit()
    for call in (centred.get_margeff, lambda: centred.predict(verbagg.head())):
        with pytest.raises(FormulaError, match="looks at other rows"):
            call()
