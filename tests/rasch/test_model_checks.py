"""The likelihood, its tests and the search, against enumeration and against each other."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.tools.numdiff import approx_hess

import explirt as ei
from tests.rasch.builders import Enumerated, all_patterns, pattern_weights, simulated

TERMS = {"dif": [("i1", "group")], "dependence": [("i0", "i1"), ("i1", "i2"), ("i0", "i2")]}


def dependent_data(n, seed):
    """Two items copy their neighbours, and one is easier in group b."""
    data, rng = simulated(n, 7, seed=seed, groups="abc"), np.random.default_rng(seed)
    copies = data["item"].isin(["i2", "i3"]) & (rng.random(len(data)) < 0.3)
    helped = (data["item"] == "i5") & (data["group"] == "b") & (rng.random(len(data)) < 0.4)
    return data.assign(y=data["y"].mask(copies, data["y"].shift(fill_value=0)).mask(helped, 1))


@pytest.mark.parametrize("kind", ["partial_credit", "rating_scale"])
def test_a_cycle_of_dependence_with_dif_and_missing_answers(kind):
    data = simulated(250, 4, top=2, missing=0.15, spread=0.4)
    fit, truth = ei.ConditionalRasch(data, kind=kind, **TERMS).fit(), Enumerated(data, kind, **TERMS)
    assert (fit.llf, fit.df_modelwc) == (pytest.approx(truth.supremum(), abs=1e-7), truth.rank)


def test_standard_errors_match_a_numerical_hessian():
    data = simulated(300, 4, top=2, spread=0.4)
    fit = ei.ConditionalRasch(data, dif=[("i1", "group")]).fit()
    rivals = Enumerated(data, dif=[("i1", "group")]).rivals
    rows, starts = np.vstack(rivals), np.cumsum([0] + [len(part) for part in rivals[:-1]])
    psi = np.append(-fit.params.to_numpy()[:8].reshape(4, 2).cumsum(axis=1), fit.params.iloc[8:])
    hessian = approx_hess(psi, lambda beta: np.logaddexp.reduceat(rows @ beta, starts).sum())
    np.testing.assert_allclose(fit.bse.iloc[8:], np.sqrt(np.diag(np.linalg.inv(hessian[1:, 1:])))[-2:], rtol=1e-4)


@pytest.mark.parametrize(("top", "spread"), [(1, 4.0), (3, 1.0)])
def test_two_hundred_items(top, spread):
    data = simulated(1500, 200, top, spread=spread)
    fit = ei.ConditionalRasch(data).fit()
    difficulty = fit.item_params()["difficulty"][[f"i{at}" for at in range(200)]]
    assert fit.converged
    assert np.polyfit(np.linspace(-1, 1, 200), difficulty, 1)[0] == pytest.approx(spread, rel=0.07)
    assert fit.item_fit()["infit"].mean() == pytest.approx(1, abs=0.005)


def test_threads_do_not_change_the_result():
    model = ei.ConditionalRasch(simulated(500, 45, missing=0.1))
    pd.testing.assert_series_equal(model.fit(n_jobs=1).bse, model.fit(n_jobs=2).bse, check_exact=True)


def test_item_fit_under_a_loglinear_model():
    data = simulated(400, 4, top=2, spread=0.4)
    fit, patterns = ei.ConditionalRasch(data, **TERMS).fit(), all_patterns(data)
    squares = variances = 0.0
    for group, part in data.groupby("group"):
        weights, wide = pattern_weights(fit, patterns, group), part.pivot(index="person", columns="item", values="y")
        for score, answers in wide.groupby(wide.sum(axis=1)):
            possible = (patterns.sum(axis=1) == score).to_numpy()
            p, x = special.softmax(weights[possible]), patterns[possible].to_numpy()
            squares += ((answers - p @ x) ** 2).sum()
            variances += len(answers) * p @ (x - p @ x) ** 2
    np.testing.assert_allclose(fit.item_fit()["infit"], squares / variances, atol=1e-9)


def test_keldermans_test_adds_or_drops_a_term():
    data = dependent_data(400, 1)
    terms = {"dif": [("i5", "group")], "dependence": [("i1", "i2")]}
    full, without_dif = (ei.ConditionalRasch(data, **terms | change).fit() for change in ({}, {"dif": []}))
    test = full.compare_lr_test(without_dif)
    for fit in full, without_dif:
        row = fit.dif("group").loc["i5"]
        assert [row["statistic"], row["df"], row["in_model"]] == [pytest.approx(test.statistic), 2, fit is full]
    assert full.wald_test_terms().table["df_constraint"].to_dict() == {"dependence[i1,i2]": 1, "dif[i5,group]": 2}


def test_nesting():
    data = simulated(400, 5, top=2)
    reordered = data.assign(item=pd.Categorical(data["item"], ["i4", "i0", "i3", "i1", "i2"]))
    models = {
        "covariate": ei.ConditionalRasch(data, "length"),
        "rating": ei.ConditionalRasch(reordered, kind="rating_scale"),
        "dif": ei.ConditionalRasch(data, kind="rating_scale", dif=[("i1", "group")]),
        "credit": ei.ConditionalRasch(data),
    }
    table = ei.compare(**{name: model.fit() for name, model in models.items()})
    assert table["against"].tolist() == ["", "covariate", "rating", "rating"]


@pytest.mark.parametrize("seed", [1, 2])
def test_the_search_takes_the_best_term_at_each_step(seed):
    data = dependent_data(900, seed)
    search = ei.ConditionalRasch(data).fit().stepwise("group")
    items, terms = sorted(set(data["item"])), {"dif": [], "dependence": []}
    bics = [ei.ConditionalRasch(data).fit().bic]
    for kind, pairs in {"dif": [(item, "group") for item in items], "dependence": list(combinations(items, 2))}.items():
        while True:
            others = [pair for pair in pairs if pair not in terms[kind]]
            bic, pair = min(
                (ei.ConditionalRasch(data, **terms | {kind: [*terms[kind], p]}).fit().bic, p) for p in others
            )
            if bic >= bics[-1]:
                break
            terms[kind].append(pair)
            bics.append(bic)
    np.testing.assert_allclose(search.path["bic"], bics, atol=1e-6)
    assert (search.final.model.dif, search.final.model.dependence) == (terms["dif"], terms["dependence"])
    assert (search.after_dif.model.dependence, search.final.bic) == ([], pytest.approx(bics[-1]))
    assert search.table.loc["i5", "dif[group]"]
    assert "i1" in search.table.loc["i2", "dependence"]


def test_the_search_within_sets_and_without_screening():
    fit = ei.ConditionalRasch(dependent_data(900, 1)).fit()
    assert fit.stepwise(within=[["i0", "i1", "i2"], ["i3", "i4"]]).final.model.dependence == [("i1", "i2")]
    pd.testing.assert_frame_equal(fit.stepwise("group").path, fit.stepwise("group", screen=False).path)


def test_the_item_table_adjusts_over_all_its_tests():
    fit = ei.ConditionalRasch(dependent_data(400, 1)).fit()
    raw = [fit.item_fit().filter(regex="pvalue$")]
    raw += [fit.dif("group", method)["pvalue"] for method in ("mantel_haenszel", "kelderman")]
    expected = stats.false_discovery_control(pd.concat(raw, axis=1), axis=None)
    np.testing.assert_allclose(fit.item_table("group").filter(regex="_p$").to_numpy().ravel(), expected)


def test_mantel_haenszel_for_a_pair_is_dif_by_the_second_item():
    data = dependent_data(400, 1)
    second = data[data["item"] == "i2"].set_index("person")["y"]
    as_dif = ei.ConditionalRasch(data[data["item"] != "i2"]).fit().dif(second, "mantel_haenszel").loc["i1"]
    as_pair = ei.ConditionalRasch(data).fit().local_dependence("mantel_haenszel").loc[("i1", "i2")]
    np.testing.assert_allclose(as_pair.drop("pvalue_adj"), as_dif.drop("pvalue_adj"))


def test_tests_have_their_null_means_with_booklets():
    rows = []
    for seed in range(25):
        data = simulated(1000, 6, seed=seed)
        fit = ei.ConditionalRasch(data[data["item"] != np.array(["i0", "i5", ""])[data["person"] % 3]]).fit()
        tests = [fit.andersen_test("group"), fit.andersen_test(cut="balanced"), fit.martin_loef_test("half")]
        items = fit.item_fit()
        z = (items["gamma"] - items["gamma_expected"]) / items["gamma_se"]
        rows.append([*((test.statistic - test.df) / np.sqrt(2 * test.df) for test in tests), z.mean()])
    np.testing.assert_array_less(np.abs(np.mean(rows, axis=0)), 3 / np.sqrt(25))


def test_group_thresholds_are_those_of_separate_fits():
    data = simulated(400, 5, top=2, spread=0.5)
    table = ei.ConditionalRasch(data).fit().andersen_test("group").thresholds
    alone = ei.ConditionalRasch(data[data["group"] == "b"]).fit().thresholds()
    np.testing.assert_allclose(table.loc["b", ["estimate", "se"]], alone, atol=1e-5)


@pytest.mark.parametrize("top", [1, 2])
def test_the_search_on_a_sample_of_strata_takes_the_same_steps(top, monkeypatch):
    data = simulated(1500, 7, top, missing=0.25)
    apart = data["item"] == np.array(["i5", "i6"])[data["person"] % 2]  # A pair that nobody answers.
    twin = data[data["item"] == "i1"].sample(frac=0.3, random_state=0).assign(item="i2")
    fit = ei.ConditionalRasch(pd.concat([twin, data[~apart]]).drop_duplicates(["person", "item"])).fit()
    monkeypatch.setattr("explirt.rasch.search._SAMPLE", 20)
    path = fit.stepwise().path
    assert path.loc[1, ["item", "other"]].to_list() == ["i1", "i2"]
    pd.testing.assert_frame_equal(path, fit.stepwise(screen=False).path)
