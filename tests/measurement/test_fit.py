"""Fit statistics against direct sums over a grid, and their behaviour under true and false models."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import explirt as ei
from explirt.errors import DataWarning, ModelError
from explirt.measurement import item_fit
from explirt.measurement.model_fit import expected_sums
from explirt.measurement.moments import MomentList
from explirt.measurement.pair_sums import pair_sums
from explirt.measurement.sheet import Sheet
from tests.measurement.fits import MODELS, fit, fit_to, normal_grid, on_grid, responses


def sums_at(result, fitted):
    sheet = Sheet(fitted, result.latent_scale, np.zeros(len(fitted.design.units.first), int), "")
    return expected_sums(sheet, 0, result._derivatives()), MomentList(sheet.n_categories)


@pytest.mark.parametrize("name", ["groups", "dif", "correlated", "testlet", "second_order", "random_items"])
def test_expected_moments_and_their_derivatives(name):
    result, rng = fit(name), np.random.default_rng(0)
    data = responses().query("person < 6").sample(frac=0.8, random_state=0)
    fitted, chart, x = result.on(data), result.model.chart, result.estimate.x
    sums, moments = sums_at(result, result.on())
    step = 1e-5 * rng.normal(size=len(x))
    ends = [result.on().at(result.model.parameters.coefficients(chart.working(x + s))) for s in (step, -step)]
    change = (sums_at(result, ends[0])[0].totals - sums_at(result, ends[1])[0].totals) / 2
    np.testing.assert_allclose(sums.jacobian[:, -len(x) :] @ step, change, atol=1e-5 * np.abs(change).max())

    sheet = Sheet(fitted, result.latent_scale, np.zeros(6, int), "")
    chain = type(result._derivatives()).of(fitted, chart.jacobian(x))
    sums, moments = expected_sums(sheet, 0, chain), MomentList(sheet.n_categories)
    (u, weights), totals = normal_grid(len(fitted.factors), [61, 0, 19, 11][len(fitted.factors) - 1]), 0
    for person in range(6):
        items, own, _ = on_grid(fitted, person, u)
        p = np.zeros((len(sheet.labels), *own.shape[1:]))
        p[items] = own
        score = np.arange(p.shape[1]) @ p
        means = np.where(
            moments.first == moments.second,
            (score @ weights)[moments.first],
            ((score * weights) @ score.T)[moments.first, moments.second],
        )
        totals += np.where(moments.category > 0, (p @ weights)[moments.first, moments.category], means)
    np.testing.assert_allclose(sums.totals, totals, atol=3e-3 if len(fitted.factors) > 1 else 1e-6)


@pytest.mark.parametrize("name", ["regression", "dif", "correlated", "testlet", "second_order"])
def test_covariance_of_moments_against_simulation(name):
    data = responses().sample(frac=0.85, random_state=0).assign(w=lambda d: 1.0 + d["person"] % 3)
    result, rng = (
        fit_to(data.query("item < 'i03' or item in ['i05', 'i06', 'i09', 'i10']"), name, weights="w"),
        np.random.default_rng(0),
    )
    fitted = result.on()
    design, (sums, moments) = fitted.design, sums_at(result, fitted)
    covariance = 0
    for _ in range(60):  # Persons are independent, so their differences between two draws give the covariance.
        values = []
        for _ in range(2):
            drawn, y = (
                fitted.draw_responses(rng, fitted.draw_predictor(rng)[0], np.ones(len(design.table))),
                np.zeros((500, 7)),
            )
            y[design.units.codes, design.items[0]] = drawn.y[drawn.codes]
            first, second = y[:, moments.first], np.where(moments.first == moments.second, 1, y[:, moments.second])
            values.append(np.where(moments.category > 0, first == moments.category, first * second))
        difference = (values[0] - values[1]) * design.weights[:, None]
        covariance += difference.T @ difference / 120
    ratios = np.linalg.eigvals(np.linalg.solve(sums.covariance, covariance)).real
    assert abs(ratios.mean() - 1) < 0.02
    assert np.abs(ratios - 1).max() < 0.15


def test_m2_tells_the_models_apart():
    assert fit("bifactor").m2().pvalue > 0.01
    assert fit("second_order").m2().df == 78 - 27
    assert fit("2pl").m2().pvalue < 1e-6
    assert fit("groups").m2().df == 2 * 78 - 26
    assert fit("random_items").m2().statistic == pytest.approx(fit("rasch").m2().statistic, rel=0.02)


def test_frequencies_repeat_persons_and_sampling_weights_have_no_scale():
    data = responses().assign(n=lambda d: 1 + d["person"] % 2)
    repeated = pd.concat([data, data.query("n == 2").assign(person=lambda d: d["person"] + 1000)]).sample(frac=1)
    pairs = [(fit_to(data, "2pl", freq_weights="n"), fit_to(repeated, "2pl"))]
    pairs.append((fit_to(data, "2pl", weights="n"), fit_to(data.assign(n=1000 * data["n"]), "2pl", weights="n")))
    for one, other in pairs:
        for call in (lambda r: r.m2().summary_frame(), lambda r: r.item_fit(), lambda r: r.local_dependence()):
            pd.testing.assert_frame_equal(call(one), call(other), atol=2e-3, rtol=1e-3)
        pd.testing.assert_frame_equal(one.reliability(), other.reliability(), atol=1e-3)


def test_s_x2_by_dimension_reduction_equals_that_without(monkeypatch):
    reduced = fit("bifactor").item_fit()
    monkeypatch.setattr("explirt.measurement.nodes._find_leaves", lambda loadings: [])
    np.testing.assert_allclose(reduced[["s_x2", "df"]], fit("bifactor").item_fit()[["s_x2", "df"]], atol=0.15)


def test_mean_squares_and_rmsd_against_a_grid(monkeypatch):
    result, u = fit("graded"), np.linspace(-7, 7, 141)[:, None]
    counts, (_, p, _) = np.zeros((12, 3, len(u))), on_grid(result.on(), 0, u)
    for y in responses().pivot(index="person", columns="item", values="rating").to_numpy():
        posterior = stats.norm.pdf(u[:, 0]) * p[np.arange(12), y].prod(axis=0)
        counts[np.arange(12), y] += posterior / posterior.sum()
    residuals, mass = np.arange(3)[:, None] - (np.arange(3) @ p)[:, None], counts.sum(axis=1, keepdims=True)
    variance = np.sum(p * residuals**2, axis=1, keepdims=True)
    expected = [
        np.sum(counts * residuals**2, axis=(1, 2)) / np.sum(mass * variance, axis=(1, 2)),
        np.sum(counts * residuals**2 / variance, axis=(1, 2)) / 500,
        np.sqrt(np.sum(mass * (counts / mass - p) ** 2, axis=(1, 2)) / 500 / result.item_view.n_categories),
    ]
    np.testing.assert_allclose(result.item_fit()[["infit", "outfit", "rmsd"]].T, expected, atol=1e-4)
    monkeypatch.setattr(item_fit, "_common_grid", lambda *_: None)  # The way that several factors take.
    np.testing.assert_allclose(result.item_fit()[["infit", "outfit", "rmsd"]].T, expected, atol=0.002, rtol=0.02)


def test_rmsd_finds_the_item_that_differs_in_a_group():
    data = responses().assign(y=lambda d: np.where(d["affected"] > 0, d["real"] > -1.5, d["y"]))
    table = fit_to(data, "2pl").item_fit(by="group")
    assert table["mean_deviation"].idxmax() == ("b", "i01")
    assert table["rmsd"].idxmax()[1] == "i01"


def true_2pl(n_persons, n_items, seed):
    rng = np.random.default_rng(seed)
    p = special.expit(rng.uniform(0.8, 2, n_items) * rng.normal(size=(n_persons, 1)) + np.linspace(-2.5, 2.5, n_items))
    return pd.DataFrame(1 * (rng.random(p.shape) < p)).add_prefix("i")


def test_snijders_correction():
    result = fit_to(ei.to_long(true_2pl(3000, 30, 0)), "2pl")
    table, items = result.person_fit(), result.item_view
    assert table["lz"].std() < 0.93
    assert table["lz_star"].std() == pytest.approx(1, abs=0.04)
    assert np.mean(table["pvalue"] < 0.05) == pytest.approx(0.05, abs=0.01)
    theta, y = result.scores("map").iloc[5, 0], true_2pl(3000, 30, 0).iloc[5][items.labels].to_numpy()
    eta, a = items.predictor(theta)[:, 0], items.slopes[:, 0]
    p = special.expit(eta)
    c = np.sum(a * p * (1 - p) * eta) / np.sum(a**2 * p * (1 - p))
    expected = ((y - p) @ eta - c * theta) / np.sqrt(np.sum((eta - c * a) ** 2 * p * (1 - p)))
    assert table["lz_star"].iloc[5] == pytest.approx(expected, abs=1e-5)
    backwards = pd.DataFrame({"person": 0, "item": items.labels, "y": 1 * (items.intercepts < 0)})
    assert result.person_fit("wle", backwards)["pvalue"].item() < 1e-6


def test_local_dependence():
    result, (u, weights) = fit("graded"), normal_grid(1, 81)
    table, wide = result.local_dependence(), responses().pivot(index="person", columns="item", values="rating")
    q3 = (wide - result.item_view.expected(result.scores()["theta"].to_numpy()).T).corr().stack()
    np.testing.assert_allclose(table["q3"], q3[table.index], atol=1e-9)
    p = on_grid(result.on(), 0, u)[1]
    expected = 500 * (p[0, :2] * weights) @ p[1].T
    chi2 = stats.chisquare(pd.crosstab(wide["i00"], wide["i01"]), expected, axis=None).statistic
    np.testing.assert_allclose(table.loc[("i00", "i01"), ["chi2", "df", "sign"]], [chi2, 2, 1], atol=1e-4)
    assert {int(a[1:]) // 4 == int(b[1:]) // 4 for a, b in table["q3"].nlargest(10).index} == {True}


def test_booklets_use_only_what_was_seen():
    data = ei.to_long(true_2pl(900, 12, 1))
    data = data[(pd.factorize(data["item"])[0] // 3 - data["person"]) % 4 < 2]
    result = fit_to(data, "2pl")
    assert len(result.local_dependence()) == result.m2().n_moments - 12 == 66 - 18
    assert result.m2().pvalue > 0.01
    assert (result.item_fit()["n"] == 450).all()
    assert result.item_fit()["pvalue"].min() > 0.001


@pytest.mark.parametrize(("name", "reason"), [("schools", "independent persons"), ("counts", "poisson")])
def test_statistics_that_do_not_suit_say_why(name, reason):
    with pytest.raises(ModelError, match=reason):
        fit(name).m2()
    with pytest.warns(DataWarning, match=reason):
        assert fit(name).item_fit()["infit"].between(0.8, 1.3).all()
    with pytest.warns(DataWarning, match=reason):
        assert list(fit(name).local_dependence()) == ["n", "q3", "q3_adjusted"]


def test_trees_repeats_and_scattered_gaps_are_refused():
    tree = ei.ItemTree({"any": {0: 0, 1: 1, 2: 1}, "strong": {1: 0, 2: 1}})
    nodes = tree.recode(responses().query("item in ['i01', 'i02', 'i05']"), response="rating")
    result = ei.glmm("rating ~ 0 + item:node + (1 | person)", nodes).fit()
    for call in (result.m2, result.sum_score_table, result.test_information):
        with pytest.raises(ModelError, match="tree"):
            call()
    with pytest.raises(ModelError, match="repeated"):
        ei.glmm(MODELS["rasch"][0], responses(), item="domain").fit().m2()
    with pytest.warns(DataWarning, match="same items"):
        assert "rmsd" in fit_to(responses().sample(frac=0.6, random_state=0), "rasch").item_fit()


@pytest.mark.parametrize("share_seen", [0.02, 0.5, 1.0])
def test_pair_sums_in_thin_and_full_designs(share_seen):
    rng = np.random.default_rng(0)
    seen, weights = rng.random((2500, 20)) < share_seen, rng.uniform(0.5, 2, 2500)
    y = rng.integers(4, size=seen.shape) * seen
    expected = [(left.T * weights) @ right for left, right in [(seen, seen), (y, seen), (y**2, seen), (y, y)]]
    np.testing.assert_allclose(pair_sums(np.where(seen, y, -1), seen, weights), expected, rtol=1e-12)


def test_covariates_that_vary_within_an_item():
    rng, data = np.random.default_rng(0), responses().assign(z=np.random.default_rng(1).normal(size=6000))
    eta = rng.normal(size=500)[data["person"]] + 1.5 * data["z"]
    result = ei.glmm("y ~ 0 + item + z + (1 | person)", data.assign(y=1 * (eta > rng.logistic(size=6000)))).fit()
    fitted, (u, weights) = result.on(), normal_grid(1, 31)
    p = np.array([on_grid(fitted, person, u)[1][:, 1] @ weights for person in range(500)])
    variances = np.diag(sums_at(result, fitted)[0].covariance)[:12]
    assert variances.sum() == pytest.approx(np.sum(p * (1 - p)), rel=0.04)
    with pytest.warns(DataWarning, match="covariates"):
        np.testing.assert_allclose(result.item_fit()["infit"], 1, atol=0.15)
