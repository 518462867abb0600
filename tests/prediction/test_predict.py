import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import explirt as ei
from explirt.errors import DataError, DataWarning, ModelError

EFFECTS = ["conditional", "zero", "average"]


@pytest.mark.parametrize("effects", ["conditional", "average"])
def test_rows_predicted_apart_get_the_same_values(fit, verbagg, effects):
    whole = fit.predict(effects=effects)
    for rows in ([17], [4000, 3, 3, 977]):
        part = fit.predict(verbagg.iloc[rows], effects=effects)
        assert list(part.index) == rows
        assert_allclose(part, whole.iloc[rows], atol=1e-8)


def test_the_linear_predictor_is_made_of_the_reported_effects(fit_of, verbagg):
    fit = fit_of("crossed")
    b, item = fit.params, fit.ranef("item").loc[verbagg["item"]].to_numpy()
    fixed = b["Intercept"] + b["anger"] * verbagg["anger"] + b["mode[T.want]"] * (verbagg["mode"] == "want")
    person = fit.ranef("person").loc[verbagg["person"], "Intercept"].to_numpy()
    by_item = item[:, 0] + item[:, 1] * verbagg["male"]
    assert_allclose(fit.predict(which="linear", effects="zero"), fixed, atol=1e-12)
    assert_allclose(fit.fittedvalues, special.expit(fixed + person + by_item), atol=1e-8)
    for strangers in (verbagg.assign(person=-1), verbagg.assign(person=np.nan), verbagg.drop(columns="person")):
        assert_allclose(fit.predict(strangers, which="linear"), fixed + by_item, atol=1e-12)
    z = np.array([1, verbagg["male"][0]])
    sd = np.sqrt(fit.cov_re["person"].iloc[0, 0] + z @ fit.cov_re["item"].to_numpy() @ z)
    exact = integrate.quad(lambda u: special.expit(fixed[0] + sd * u) * stats.norm.pdf(u), -9, 9)[0]
    assert fit.predict(effects="average")[0] == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("sd", [0.01, 1.0, 8.0])
def test_averaging_is_accurate_for_any_spread(verbagg, sd):
    fit = ei.glmm("y ~ x + (1 | person)", verbagg, link="probit", fixed={"sd[*]": sd}).fit(n_quad=9)
    exact = special.ndtr(fit.predict(which="linear", effects="zero") / np.hypot(1, sd))
    assert_allclose(fit.predict(effects="average"), exact, atol=1e-9)


def test_categories_keep_their_codes(fit_of, verbagg):
    fit = fit_of("graded")
    chances, eta = fit.predict(which="prob"), fit.predict(which="linear")
    assert list(chances) == [1, 2, 3]
    assert_allclose(chances.sum(axis=1), 1)
    assert (chances.loc[verbagg["btype"] == "shout", 3] == 0).all()
    first = verbagg["btype"].map(lambda level: fit.params[f"threshold[{level},1/2]"]).astype(float)
    assert_allclose(chances[1], special.expit(first - eta))
    assert_allclose(fit.fittedvalues, chances @ np.array([1, 2, 3]))
    assert_allclose(fit.resid, verbagg["rating"] - fit.fittedvalues)


def test_a_new_person_keeps_the_latent_regression(fit_of):
    fit, new = fit_of("graded"), pd.DataFrame({"person": "new", "btype": "curse", "sex": ["m"], "anger": 30})
    theta = fit.params["mean[theta,sex[T.m]]"] + np.log(30) * fit.params["mean[theta,np.log(anger)]"]
    assert fit.predict(new, which="linear")[0] == pytest.approx(theta * fit.params["load[theta,btype[curse]]"])
    assert abs(fit.predict(new)[0] - fit.predict(new, effects="average")[0]) > 0.01


def test_without_random_effects_it_is_a_glm(fit_of, verbagg):
    ours, theirs = fit_of("plain"), smf.logit("y ~ btype + anger + male", verbagg).fit(disp=0)
    assert_allclose(ours.fittedvalues, theirs.predict(), atol=1e-6)
    assert_allclose(ours.resid_pearson, theirs.resid_pearson, atol=1e-5)


def test_pearson_residuals_have_about_unit_variance(fit):
    assert 0.6 < np.mean(np.square(np.asarray(fit.resid_pearson))) < 1.15


@pytest.mark.filterwarnings("ignore:.*rows were dropped")
def test_rows_line_up_when_cells_are_missing(verbagg):
    data = verbagg.iloc[:2400].astype({"y": float}).set_axis([0, 1, 2] * 800)
    data.iloc[1, data.columns.get_loc("x")] = data.iloc[5, data.columns.get_loc("y")] = np.nan
    fit, before = ei.glmm("y ~ x + (1 | person)", data).fit(), data.copy()
    found, used = fit.predict(data), np.delete(np.arange(2400), [1, 5])
    assert found.index.equals(data.index)
    assert list(np.flatnonzero(found.isna())) == [1]
    pd.testing.assert_series_equal(fit.fittedvalues, found.iloc[used])
    assert fit.simulate(seed=1).index.equals(data.index[used])
    assert list(np.flatnonzero(fit.simulate(1, data=data).isna())) == [1]
    pd.testing.assert_frame_equal(data, before)


def test_other_storage_gives_the_same(fit_of, verbagg):
    fit, rows = fit_of("transforms"), verbagg.iloc[::500].reset_index(drop=True)
    turned = rows.astype({"btype": pd.CategoricalDtype(["shout", "unused", "scold", "curse"]), "anger": "Float64"})
    for other in (turned, pl.from_pandas(rows)):
        assert_allclose(fit.predict(other), fit.predict(rows))
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(rows), fit.predict(rows))


def test_a_fit_without_its_data(fit_of, verbagg):
    fit, rows = fit_of("crossed"), verbagg.iloc[::900]
    bare, strangers = pickle.loads(pickle.dumps(fit)), rows.drop(columns="person")
    bare.remove_data()
    for effects in EFFECTS:
        assert_allclose(bare.predict(strangers, effects=effects), fit.predict(strangers, effects=effects))
    with pytest.warns(DataWarning, match="'person' were removed"):
        assert_allclose(bare.predict(rows), fit.predict(strangers))
    assert_allclose(*(one.get_prediction(rows, effects="average").se for one in (bare, fit)))
    assert_allclose(*(one.get_margeff(data=verbagg).margeff_se for one in (bare, fit)))
    assert_allclose(*(one.simulate(1, data=rows) for one in (bare, fit)))
    assert_allclose(*(one.plausible_values(2, data=rows, seed=1) for one in (bare, fit)))
    with pytest.raises(ModelError, match="removed"):
        bare.predict()


@pytest.mark.filterwarnings("ignore::explirt.errors.ExplirtWarning")
def test_an_empty_cell_is_not_predicted(verbagg):
    is_cell = (verbagg["btype"] == "curse") & (verbagg["mode"] == "do")
    fit = ei.glmm("y ~ btype * mode + anger", verbagg[~is_cell]).fit()
    assert_allclose(fit.predict(verbagg[~is_cell]), fit.fittedvalues)
    assert fit.get_margeff(variables="anger").margeff.notna().all()
    for call in (lambda: fit.predict(verbagg), fit.get_margeff):
        with pytest.raises(DataError, match="no rows with 'curse:do'"):
            call()


def test_refusals(fit_of, verbagg):
    fit, row = fit_of("transforms"), verbagg.iloc[:1]
    with pytest.raises(DataError, match="'btype' has the levels 'hiss'"):
        fit.predict(row.assign(btype="hiss"))
    with pytest.raises(DataError, match="'anger'"):
        fit.predict(row.drop(columns="anger"))
    with pytest.raises(ModelError, match="effects='marginal'"):
        fit.predict(effects="marginal")
    with pytest.raises(ModelError, match="no list of categories"):
        fit_of("counts").predict(which="prob")
    numbered = verbagg.assign(person=verbagg["person"].factorize()[0])
    with pytest.raises(DataError, match="'person' holds numbers in one frame and text"):
        ei.glmm("y ~ (1 | person)", numbered).fit().predict(numbered.astype({"person": str}))


def test_simulated_responses_have_the_averaged_mean(fit):
    draws, expected = [fit.simulate(seed) for seed in range(30)], fit.predict(effects="average")
    pd.testing.assert_series_equal(draws[0], fit.simulate(seed=0))
    expected = expected @ np.array(expected.columns) if expected.ndim == 2 else expected
    means = np.mean(draws, axis=1) / (4 if draws[0].name == "hits" else 1)
    assert abs(means.mean() - expected.mean()) < 3.5 * stats.sem(means)


def test_simulated_responses_keep_their_labels(verbagg):
    labels = pd.Categorical.from_codes(verbagg["resp"], ["no", "perhaps", "yes"], ordered=True)
    fit = ei.glmm("word ~ btype + (1 | person)", verbagg.assign(word=labels), family="graded").fit()
    assert fit.simulate(1).dtype == labels.dtype
    assert list(fit.predict(which="prob")) == ["no", "perhaps", "yes"]
