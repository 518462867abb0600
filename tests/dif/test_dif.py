import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.tools import numdiff

import explirt as ei
from explirt.errors import DataError, DataWarning, ExplirtError, IdentificationWarning, ModelError

TWOPL, RASCH = "y ~ 0 + item + (load(item) | person)", "y ~ 0 + item + (1 | person)"
BY_GROUP = "y ~ 0 + item + {} + (load(item + {}) | gr(person, by=g))"
TESTS = ["statistic", "uniform_statistic", "nonuniform_statistic"]


def make(n=1200, n_items=8, shift=0.0, slope=0.0, groups="ab", booklets=1, seed=0, **options):
    """Group b is 1 SD lower and more varied, and has the given DIF on the first item."""
    number, rng = np.arange(n), np.random.default_rng(seed)
    persons = pd.DataFrame({"person": number, "g": rng.choice(list(groups), n), "school": number // 10})
    items = pd.DataFrame({"item": [f"i{k}" for k in range(n_items)], "domain": [f"d{k % 2}" for k in range(n_items)]})
    design = ei.booklet_design(persons.assign(w=rng.lognormal(0, 0.7, n)), items, booklets)
    design["hit"] = 1.0 * ((design["g"] == "b") & (design["item"] == "i0"))
    params = {"*": stats.uniform(-0.7, 1.4), "load[*]": stats.uniform(-0.2, 0.4), "load[theta,Intercept]": 1.2}
    params |= {"hit": shift, "load[theta,I(hit)]": slope, "mean[*]": 0.3, "sd[*]": 0.9, "mean[*b]]": -1, "sd[*,b]": 1.3}
    params |= {"scale": 1.0} if options.get("family") == "gaussian" else {}
    if "categories" in options:
        params |= {"threshold[*,0/1]": -0.8, "threshold[*,1/2]": 0.8}
    formula = BY_GROUP.format("hit", "I(hit)")
    return ei.simulate(formula, design, params, latent_regression="g", seed=rng, **options).data


@pytest.fixture(scope="module")
def data():
    return make(shift=-0.25)


@pytest.fixture(scope="module")
def fit(data):
    return ei.glmm(TWOPL, data).fit()


def by_formula(data, shift="offset(0 * hit)", slope="1", **options):
    return ei.glmm(BY_GROUP.format(shift, slope), data, latent_regression="g", **options).fit()


def test_likelihood_ratios_equal_those_of_models_written_out(data, fit):
    null, uniform, both = by_formula(data), by_formula(data, "hit"), by_formula(data, "hit", "I(hit)")
    row = fit.dif("g", "lr", items="i0").loc["i0"]
    expected = 2 * np.array([both.llf - null.llf, uniform.llf - null.llf, both.llf - uniform.llf])
    assert row[TESTS].to_numpy(float) == pytest.approx(expected, abs=0.01)
    effects = fit.dif_effects("g", "lr", items="i0").loc["i0", "b"]
    wanted = [
        uniform.params["hit"],
        uniform.bse["hit"],
        both.params["load[theta,I(hit)]"],
        both.bse["load[theta,I(hit)]"],
    ]
    assert effects.iloc[:4].to_numpy() == pytest.approx(wanted, abs=0.004)
    assert effects[["mean", "sd"]].to_numpy() == pytest.approx(null.params.iloc[-2:].to_numpy(), abs=0.004)
    theta = stats.norm(effects["mean"], effects["sd"]).ppf((np.arange(4000) + 0.5) / 4000)
    reference = both.params["item[i0]"] + both.params["load[theta,Intercept]"] * theta
    gap = stats.logistic.cdf(reference + both.params["hit"] + wanted[2] * theta) - stats.logistic.cdf(reference)
    assert effects[["signed", "unsigned"]].to_numpy() == pytest.approx([gap.mean(), np.abs(gap).mean()], abs=0.001)


def test_the_score_statistic_equals_one_from_numerical_derivatives():
    data = make(400, 4)
    model = ei.glmm(BY_GROUP.format("hit", "1"), data, latent_regression="g")
    at = by_formula(data, "hit", fixed={"hit": 0}).params.to_numpy()
    score = numdiff.approx_fprime(at, model.loglike, centered=True)
    expected = score @ np.linalg.solve(-numdiff.approx_hess(at, model.loglike), score)
    assert ei.glmm(TWOPL, data).fit().dif("g").loc["i0", "uniform_statistic"] == pytest.approx(expected, abs=0.01)


def test_the_tests_do_not_depend_on_how_the_fit_or_the_groups_are_written(data, fit):
    table = fit.dif("g")
    recoded = data.assign(g=(data["g"] == "a").astype(int)).sample(frac=1, random_state=0)
    for other in (by_formula(data).dif("g"), ei.glmm(TWOPL, recoded).fit().dif("g", reference=1)):
        assert other[TESTS].to_numpy() == pytest.approx(table[TESTS], abs=0.02)
    one, other = (fit.dif("g", "lr", items=["i3", "i0"], reference=name) for name in "ab")
    assert one[TESTS].to_numpy() == pytest.approx(other[TESTS], abs=0.01)
    assert one["uniform"].to_numpy() == pytest.approx(-other["uniform"], abs=0.003)


@pytest.mark.parametrize("method", ["holm", "bonferroni", "fdr_bh", "fdr_by"])
def test_adjusted_pvalues_are_those_of_statsmodels(fit, method):
    table = fit.dif("g", adjust=method)
    assert table["pvalue_adj"].to_numpy() == pytest.approx(multipletests(table["pvalue"], method=method)[1])


@pytest.mark.parametrize(
    ("formula", "made", "options"),
    [
        (TWOPL, {"groups": "abc"}, {}),
        (TWOPL, {"booklets": 4, "n": 3000, "n_items": 16}, {}),
        (TWOPL, {"n": 2400}, {"weights": "w"}),
        (RASCH, {}, {"link": "probit"}),
        ("y ~ domain + g + (1 | person)", {}, {}),
        ("y ~ (1 | person) + (1 | item) + (1 | school)", {}, {}),
        ("y ~ 0 + item + (1 | person) + (0 + domain || person)", {}, {}),
        ("y ~ 0 + item + (load(item):domain | person)", {"n_items": 12}, {}),
        ("y ~ (load(item) | person)", {"categories": 3}, {"family": "graded", "thresholds": "item"}),
        ("y ~ (1 | person)", {"categories": 3}, {"family": "partial_credit", "thresholds": "item"}),
        (TWOPL, {"n": 300}, {"family": "gaussian"}),
    ],
)
def test_the_planted_item_is_found_and_impact_is_not(formula, made, options):
    made = made | {name: value for name, value in options.items() if name in ("family", "thresholds")}
    table = ei.glmm(formula, make(shift=-1.2, **made), **options).fit().dif("g", purify=True, alpha=0.01)
    assert list(table.index[~table["anchor"]]) == list(table.index[table["pvalue_adj"] < 0.01]) == ["i0"]
    assert set(table["df"]) == {2 * len(made.get("groups", "ab")) - 2} and table.loc["i0", "group"] == "b"
    assert table.loc["i0", "signed"] < 0 and table.loc["i0", "uniform"] < -0.5


def test_large_uniform_dif_does_not_pass_for_nonuniform():
    fit = ei.glmm(TWOPL, make(6000, shift=-1.3, groups="aaab")).fit()
    score, ratio = (fit.dif("g", method, items="i0").iloc[0] for method in ("score", "lr"))
    assert score["method"] == "score" and score["uniform"] == pytest.approx(ratio["uniform"], abs=0.02)
    assert score["nonuniform_statistic"] == pytest.approx(ratio["nonuniform_statistic"], abs=0.3)
    table = ei.glmm(TWOPL, make(3000, slope=-0.9)).fit().dif("g")
    assert table["nonuniform_pvalue"].idxmin() == "i0" and table.loc["i0", "nonuniform"] == pytest.approx(-0.9, abs=0.3)


def test_anchors_free_the_other_items(data, fit):
    table = fit.dif("g", "lr", anchors=[f"i{k}" for k in range(2, 8)])
    data = data.assign(other=1.0 * ((data["g"] == "b") & (data["item"] == "i1")))
    full, restricted = by_formula(data, "hit + other", "I(hit) + I(other)"), by_formula(data, "other", "I(other)")
    assert list(table.index) == ["i0", "i1"] and not table["anchor"].any()
    assert table.loc["i0", "statistic"] == pytest.approx(2 * (full.llf - restricted.llf), abs=0.01)


def test_frequencies_weights_and_clusters(data, fit):
    thrice = pd.concat([data.assign(person=data["person"] + 10_000 * k, source=data["person"]) for k in range(3)])
    counted = ei.glmm(TWOPL, data.assign(n=3), freq_weights="n").fit().dif("g")["uniform_statistic"]
    assert counted.to_numpy() == pytest.approx(ei.glmm(TWOPL, thrice).fit().dif("g")["uniform_statistic"], abs=0.02)
    sandwich = ei.glmm(TWOPL, data).fit(cov_type="HC0").dif("g")["uniform_statistic"].to_numpy()
    clustered = ei.glmm(TWOPL, thrice).fit(cov_type="cluster", cov_kwds={"groups": "source"})
    assert clustered.dif("g")["uniform_statistic"].to_numpy() == pytest.approx(sandwich, abs=0.02)
    once = ei.glmm(TWOPL, data).fit(cov_type="HC0").dif("g", "lr", items="i1")[TESTS].to_numpy()
    assert clustered.dif("g", "lr", items="i1")[TESTS].to_numpy() == pytest.approx(once, abs=0.02)
    assert once == pytest.approx(fit.dif("g", "lr", items="i1")[TESTS], rel=0.15)
    school = data.groupby("person")["school"].first()
    jackknife = {"weights": 1.0 - pd.get_dummies(school), "method": "jk1"}
    by_replicates = ei.glmm(TWOPL, data).fit(cov_type="replicate", cov_kwds=jackknife).dif("g")
    by_clusters = ei.glmm(TWOPL, data).fit(cov_type="cluster", cov_kwds={"groups": "school"}).dif("g")
    assert by_replicates["pvalue"].to_numpy() == pytest.approx(by_clusters["pvalue"], abs=0.002)


def test_persons_without_a_group_are_left_out(data):
    known = data["person"] >= 100
    with pytest.warns(DataWarning, match="100 persons have no value"):
        table = ei.glmm(TWOPL, data.assign(g=data["g"].where(known))).fit().dif("g")
    assert table[TESTS].to_numpy() == pytest.approx(ei.glmm(TWOPL, data[known]).fit().dif("g")[TESTS], abs=0.03)


def test_what_cannot_be_tested_is_named(data):
    with pytest.warns(IdentificationWarning, match="'i7' cannot be tested"):
        table = ei.glmm(TWOPL, data[(data["item"] != "i7") | (data["g"] == "b")]).fit().dif("g")
    assert table["pvalue"].isna().tolist() == [False] * 7 + [True]
    row = by_formula(data, "hit").dif("g").loc["i0"]
    assert (row["uniform_df"], row["nonuniform_df"]) == (0, 1)


def test_more_parameters_than_persons_keeps_every_test():
    table = ei.glmm(RASCH, make(80, 90)).fit().dif("g", reference="b")
    assert set(table["df"]) == {2} and table["pvalue_adj"].min() > 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "G"}, "not in the data"),
        ({"by": "domain"}, "constant within person"),
        ({"by": "w"}, "Cut it into groups"),
        ({"by": "g", "reference": "z"}, "not a group"),
        ({"by": "g", "anchors": ["i9"]}, "no item 'i9'"),
        ({"by": "g", "alpha": 0.1}, "only with purify"),
        ({"by": "g", "method": "wald"}, "not known"),
    ],
)
def test_bad_arguments(fit, arguments, message):
    with pytest.raises(ExplirtError, match=message):
        fit.dif(**arguments)


def test_models_that_are_refused(data):
    with pytest.raises(ModelError, match="random effect for the person"):
        ei.glmm("y ~ item", data).fit().dif("g")
    with pytest.raises(ModelError, match="absorb"):
        ei.glmm(f"{RASCH} + (1 | item:g)", data).fit().dif("g")
    with pytest.raises(DataError, match="fewer than two groups"):
        ei.glmm(RASCH, data[data["g"] == "a"]).fit().dif("g")


def test_groups_as_a_series_serve_a_loaded_fit(data, fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded, groups = ei.load(tmp_path / "fit"), data.groupby("person")["g"].first()[::-1]
    pd.testing.assert_frame_equal(loaded.dif(groups), fit.dif("g"), atol=1e-6)
    pd.testing.assert_frame_equal(loaded.item_fit(groups), fit.item_fit("g"))
    with pytest.raises(DataError, match="missing for 0"):
        loaded.m2(by=groups[:-1])
    for by in (data["g"], ["g", "school"]):
        with pytest.raises(ModelError, match="index named 'person'"):
            fit.dif(by)


def test_items_with_few_responses_are_tested_without_refits():
    data = make(n=1500, n_items=30).groupby("person").sample(3, random_state=0)
    table = ei.glmm("y ~ 1 + (1 | person) + (1 | item)", data).fit().dif("g")
    assert (table["method"] == "score").sum() >= 29
    assert table["pvalue"].notna().all()
    assert (table["pvalue"] < 0.05).sum() <= 4
