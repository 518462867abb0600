import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.regression.linear_model import OLS

import explirt as ei
from explirt.errors import DataError, ModelError
from tests.reporting.fits import LOADED, fit, named, verbagg

ITEM = "S1DoScold"


def delta(results, function):
    """Give a function of the parameters and its standard error, by central differences."""
    params = results.params
    slopes = np.array([function(params + step) - function(params - step) for step in 1e-6 * np.eye(len(params))]) / 2e-6
    return pytest.approx([function(params), np.sqrt(slopes @ results.cov_params().to_numpy() @ slopes)], rel=1e-5)


def pair(row, name):
    return [row[name], row[f"{name}_se"]]


def test_two_parameter_forms():
    results, a, d = named("threepl"), f"load[theta,item[{ITEM}]]", f"item[{ITEM}]"
    row = results.item_params().loc[ITEM]
    assert pair(row, "slope") == delta(results, lambda p: p[a])
    np.testing.assert_array_almost_equal_nulp(np.array(pair(row, "slope")), np.array(pair(row, "discrimination")), 4)
    assert pair(row, "intercept") == delta(results, lambda p: p[d])
    assert pair(row, "difficulty") == delta(results, lambda p: -p[d] / p[a])
    assert pair(row, "guess") == delta(results, lambda p: p[f"guess[{ITEM}]"])
    assert list(named("twopl").item_params("slope_intercept")) == ["slope", "intercept", "slope_se", "intercept_se"]


def test_against_mirt():
    """mirt: ``coef(mirt(expand.table(LSAT7), 1, SE=TRUE, TOL=1e-8), IRTpars=TRUE, printSE=TRUE)``."""
    table = fit(f"y ~ {LOADED}", ei.datasets.load("lsat7")).item_params("difficulty")
    expected = [[0.98755, -1.87926, 0.17719, 0.26397], [1.70748, -1.05724, 0.32108, 0.11536]]
    np.testing.assert_allclose(table.iloc[[0, 2]], expected, atol=1e-4)


def test_several_factors():
    results = named("bifactor")
    names = [f"load[theta,item[{ITEM}]]", f"load[btype[scold],item[{ITEM}]]"]
    row = results.item_params().loc[ITEM]
    assert row["slope[btype[curse]]"] == 0 and row["discrimination"] == pytest.approx(np.hypot(*results.params[names]))
    assert row["difficulty"] == pytest.approx(-row["intercept"] / row["discrimination"])
    testlet = named("testlet").item_params()
    assert (testlet["discrimination"] == 1).all() and testlet["difficulty"].equals(-testlet["intercept"])


def test_a_reversed_item_keeps_its_sign():
    data = verbagg().assign(y=lambda d: d["y"].where(d["item"] != ITEM, 1 - d["y"]))
    turned, plain = fit(f"y ~ {LOADED}", data).item_params().loc[ITEM], named("twopl").item_params().loc[ITEM]
    assert [-turned["discrimination"], turned["difficulty"]] == pytest.approx(plain[["slope", "difficulty"]], abs=2e-3)


@pytest.mark.parametrize("name", ["grm", "gpcm", "rating", "sequential", "nominal"])
def test_the_table_gives_the_models_probabilities(name):
    results, rows = named(name), verbagg().iloc[:24]
    table, fitted = results.item_params().loc[rows["item"]], results.on(rows)
    cells, theta = fitted.design.cells.codes, 0.7
    p = fitted.probabilities(fitted.design.sets[cells], (fitted.intercepts + theta * fitted.slopes[:, 0])[cells, None])
    (p0, p1, p2), steps = p[..., 0].T, ["[1]", "[2]"] if name == "nominal" else ["[0/1]", "[1/2]"]
    odds = {
        "grm": [(p1 + p2) / p0, p2 / (p0 + p1)],
        "sequential": [(p1 + p2) / p0, p2 / p1],
        "nominal": [p1 / p0, p2 / p0],
    }
    for step, logit in zip(steps, np.log(odds.get(name, [p1 / p0, p2 / p1])), strict=True):
        own = step * (name == "nominal")
        np.testing.assert_allclose(table[f"slope{own}"] * theta + table[f"intercept{step}"], logit, atol=1e-8)
        np.testing.assert_allclose(
            table[f"discrimination{own}"] * (theta - table[f"difficulty{step}"]), logit, atol=1e-8
        )


def test_mixed_numbers_of_categories():
    data = verbagg().assign(resp=lambda d: d["resp"].where(d["mode"] == "do", d["y"]))
    table = fit("resp ~ (load(item) | person)", data, family="partial_credit", thresholds="item").item_params()
    assert table["difficulty[1/2]_se"].isna().tolist() == ["want" in item.lower() for item in table.index]


def test_person_covariates_count_as_zero_and_dif_splits_items():
    results = named("rasch_gender")
    assert pair(results.item_params().loc[ITEM], "intercept") == delta(
        results, lambda p: p["Intercept"] + p[f"item[T.{ITEM}]"]
    )
    for results in (named("dif"), fit("y ~ 0 + gender + item + (1 | person)")):
        rows = verbagg().drop_duplicates(["item", "gender"])
        expected = results.predict(rows, which="linear", effects="zero")
        np.testing.assert_allclose(
            results.item_params().loc[zip(rows["item"], rows["gender"], strict=True), "intercept"], expected
        )


def test_random_items_agree_with_fixed_ones_where_the_data_are_strong():
    random, fixed = fit("y ~ 1 + (1 | person) + (1 | item)").item_params(), named("rasch").item_params()
    np.testing.assert_allclose(random["difficulty"], fixed["difficulty"], atol=0.12)
    np.testing.assert_allclose(random["difficulty_se"], fixed["difficulty_se"], rtol=0.08)


def test_without_items():
    results = fit("y ~ btype + (1 | person)", verbagg().drop(columns="item"))
    for method in (results.item_params, results.explained_item_variance):
        with pytest.raises(ModelError, match="item="):
            method()
    with pytest.raises(ModelError, match=r"\(1 \| item\)"):
        named("rasch").explained_item_variance()


def test_explained_item_variance_is_the_fall_in_the_residual():
    results, empty = named("crossed"), fit("y ~ anger + (1 | person) + (1 | item)")
    table, names = results.explained_item_variance(), results.params.index[1:5]
    items = verbagg().iloc[:24]
    x = np.c_[items["btype"] == "scold", items["btype"] == "shout", items["situ"] == "self", items["mode"] == "want"]
    share = delta(results, lambda p: 1 / (1 + p["sd[item,Intercept]"] ** 2 / np.var(x @ p[names])))
    assert table.loc["share_explained"].tolist() == share
    fall = 1 - (results.params / empty.params)["sd[item,Intercept]"] ** 2
    assert table.loc["share_explained", "estimate"] == pytest.approx(fall, abs=0.005)


def test_a_new_items_interval_is_that_of_a_regression_on_the_items():
    rng = np.random.default_rng(1)
    items = pd.DataFrame({"item": list("abcdefghijkl"), "x": rng.normal(size=12)})
    items["easiness"] = items["x"] + rng.normal(size=12)
    data = items.merge(pd.DataFrame({"person": range(50), "age": rng.normal(size=50)}), how="cross")
    data["y"] = data["easiness"] + 0.01 * (data["age"] + rng.normal(size=50)[data["person"]] + rng.normal(size=600))
    results, new = (
        fit("y ~ x + age + (1 | person) + (1 | item)", data, family="gaussian"),
        pd.DataFrame({"x": [0.0, 2.0]}),
    )
    expected = OLS.from_formula("I(-easiness) ~ x", items).fit().get_prediction(new).summary_frame()
    found = results.predict_difficulty(new)[["difficulty", "lower", "upper"]]
    np.testing.assert_allclose(found, expected[["mean", "obs_ci_lower", "obs_ci_upper"]], atol=0.01)
    with pytest.raises(DataError, match="'x'"):
        results.predict_difficulty(pd.DataFrame({"x": [0.0, np.nan]}))


def test_new_ordinal_items_have_a_row_for_each_step():
    results = fit("resp ~ mode + gender + (1 | person) + (1 | item)", verbagg().iloc[:1200], family="graded")
    found = results.predict_difficulty(pd.DataFrame({"mode": ["do"], "item": ["new"]}))
    assert found.index.tolist() == [(0, "0/1"), (0, "1/2")]
    assert found["difficulty"].tolist() == pytest.approx(results.params.filter(like="threshold").tolist())


@pytest.fixture(scope="module")
def schools():
    rng, data = np.random.default_rng(0), verbagg().assign(school=verbagg()["person"] % 25)
    effect = rng.normal(size=25)[data["school"]] + rng.normal(size=317)[data["person"]] + 0.05 * data["anger"]
    data["y"] = rng.random(len(data)) < special.expit(effect + np.tile(rng.normal(size=24), 316) - 1)
    return fit("y ~ anger + (1 | school/person) + (1 | item)", data)


def test_variance_shares(schools):
    table, sds = schools.variance_shares(), [name for name in schools.params.index if name.startswith("sd[")]
    assert pair(table.loc["school"], "share") == delta(schools, lambda p: p[sds[0]] ** 2 / (p[sds[:2]] ** 2).sum())
    assert pair(table.loc["item"], "share_of_all") == delta(schools, lambda p: p[sds[2]] ** 2 / (p[sds] ** 2).sum())
    assert np.isnan(table.loc["item", "share"]) and table["share"].sum() == pytest.approx(1)
    loaded = named("twopl")
    assert pair(loaded.variance_shares().iloc[0], "variance") == delta(loaded, lambda p: np.mean(p.iloc[24:] ** 2))


def test_effects_in_sd_units(schools):
    persons, results = verbagg().drop_duplicates("person"), named("regression")
    x, names = persons[["male", "anger"]].to_numpy(float), results.params.index[-2:]
    row = results.standardized_effects().loc[("theta", "gender[T.m]")]
    assert [row["estimate"], row["se"]] == delta(results, lambda p: p[names[0]] / np.sqrt(1 + np.var(x @ p[names])))
    assert row["upper"] == pytest.approx(row["estimate"] + stats.norm.isf(0.025) * row["se"])
    np.testing.assert_allclose(results.standardized_effects("residual")["se"], results.bse[names])
    sds, row = schools.params.index[2:4], schools.standardized_effects().iloc[0]
    total = delta(schools, lambda p: p["anger"] / np.sqrt((p[sds] ** 2).sum() + np.var(x[:, 1] * p["anger"])))
    assert [row["estimate"], row["se"]] == total
    groups, share = named("groups"), x[:, 0].mean()
    expected = delta(groups, lambda p: p.iloc[-2] / np.sqrt(1 - share + share * p.iloc[-1] ** 2))
    assert groups.standardized_effects("residual").iloc[0][["estimate", "se"]].tolist() == expected
    with pytest.raises(ModelError, match="latent_regression"):
        named("twopl").standardized_effects()
