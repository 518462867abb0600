"""Scores, conversion tables and precision."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import explirt as ei
from explirt.errors import DataError, ModelError
from tests.measurement.fits import MODELS, fit, fit_to, normal_grid, on_grid, responses

METHODS = ["eap", "map", "ml", "wle"]


def given(formula, data, fixed, **options):
    return ei.glmm(formula, data, fixed=fixed, **options).fit()


def test_long_test():
    data = pd.DataFrame({"person": 1, "item": np.arange(1500), "y": 1 * (np.arange(1500) < 900)})
    result = given("y ~ 1 + (1 | person)", data, {"Intercept": 0.0, "sd[*]": 1.0})
    np.testing.assert_allclose(result.scores().iloc[0], [0.40462, 0.05264], atol=1e-5)
    np.testing.assert_allclose(result.sum_score_table().iloc[900, :2], [0.40462, 0.05264], atol=1e-5)
    np.testing.assert_allclose(result.scores("ml").iloc[0], [np.log(1.5), 360**-0.5], atol=1e-6)
    assert result.scores("wle").iloc[0, 0] == pytest.approx(np.log(900.5 / 600.5), abs=1e-6)


@pytest.mark.parametrize("name", ["regression", "groups", "correlated", "bifactor", "random_items", "schools"])
def test_a_new_person_scored_alone_gets_the_same_score(name, tmp_path):
    fit(name).save(tmp_path / "fit", remove_data=True)
    bare, alone = ei.load(tmp_path / "fit"), responses().query("person == 7").assign(person="new").iloc[::-1]
    for method in METHODS:
        np.testing.assert_allclose(bare.scores(method, alone), fit(name).scores(method).loc[[7]], atol=2e-4)
    pd.testing.assert_frame_equal(bare.test_information(), fit(name).test_information())
    if name == "bifactor":
        np.testing.assert_allclose(bare.domain_scores(data=alone), fit(name).domain_scores().loc[[7]], atol=2e-4)
    with pytest.raises(ModelError, match="removed"):
        bare.scores()


@pytest.mark.parametrize("name", ["regression", "correlated"])
def test_person_covariates_are_part_of_the_place(name):
    result, persons = fit(name), responses().groupby("person").first()
    shift = result.params["x"] * persons["x"] + result.params.get("group[T.b]", 0) * (persons["group"] == "b")
    gaps = np.hsplit(result.scores("map").to_numpy() - result.ranef("person").to_numpy(), 2)[0]
    np.testing.assert_allclose(gaps - shift.to_numpy()[:, None], 0, atol=1e-7)
    unanswered = responses().head(1).assign(y=np.nan)
    assert result.scores(data=unanswered).iloc[0, 0] == pytest.approx(shift[0])
    assert result.scores("wle", unanswered).isna().all(axis=None)
    with pytest.raises(DataError, match="varies for 0"):
        result.scores(data=responses().head(2).assign(x=[0, 1]))


def test_the_error_of_a_score_includes_that_of_the_school():
    result, data = fit("reals"), responses().query("school == 3")
    person = pd.get_dummies(data["person"]).to_numpy(float)
    prior = result.cov_re["school"].iloc[0, 0] + result.cov_re["person"].iloc[0, 0] * np.eye(person.shape[1])
    covariance = np.linalg.inv(np.linalg.inv(prior) + person.T @ person / result.params["scale"])
    residuals = data["real"] - result.params[[f"item[{item}]" for item in data["item"]]].to_numpy()
    expected = np.c_[covariance @ person.T @ residuals / result.params["scale"], np.sqrt(np.diag(covariance))]
    np.testing.assert_allclose(result.scores().loc[data["person"].unique()], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["graded", "dif"])
def test_ml_and_wle_solve_their_equations(name):
    fitted = fit(name).on()

    def equation(theta, person, weight):
        _, p, y = on_grid(fitted, person, theta + np.array([[-1e-3], [0], [1e-3]]))
        first, second, p = (p[..., 2] - p[..., 0]) / 2e-3, np.diff(p, 2)[..., 0] / 1e-6, p[..., 1] + 1e-300
        warm = np.sum(first * second / p) / np.sum(first**2 / p) / 2
        return np.sum((first / p)[np.arange(len(y)), y]) + weight * warm

    for weight, method in enumerate(["ml", "wle"]):
        for person, theta in fit(name).scores(method)["theta"].loc[np.isfinite].head(6).items():
            assert theta == pytest.approx(optimize.brentq(equation, -6, 6, (person, weight)), abs=1e-4)


def test_wle_in_several_dimensions_is_the_mode_under_the_jeffreys_prior():
    result = fit("bifactor")
    items, scores = result.item_view, result.scores("wle")

    def objective(theta, y):
        eta = items.predictor(theta)[:, 0]
        information = (items.slopes.T * stats.logistic.pdf(eta)) @ items.slopes
        return -np.sum(special.log_expit((2 * y - 1) * eta)) - np.linalg.slogdet(information)[1] / 2

    assert np.isfinite(scores).all(axis=None)
    for person in range(4):
        theta, y = scores.iloc[person, :4].to_numpy(), responses().query("person == @person")["y"].to_numpy()
        assert objective(theta, y) - optimize.minimize(objective, theta, (y,)).fun < 1e-8


def test_ml_is_infinite_or_missing_by_dimension():
    data = responses().query("domain != 'd2' or person > 0")
    scores, shares = fit("correlated").scores("ml", data), data.pivot_table("y", "person", "domain")
    np.testing.assert_array_equal(scores.iloc[:, :3] == np.inf, shares == 1)
    np.testing.assert_array_equal(scores.iloc[:, :3] == -np.inf, shares == 0)
    np.testing.assert_array_equal(scores.iloc[:, :3].isna(), shares.isna())


def test_wle_for_counts_adds_a_half():
    result, totals = fit("counts"), responses().groupby("person")["count"].sum()
    np.testing.assert_allclose(
        result.scores("wle")["theta"], np.log((totals + 0.5) / np.exp(result.fe_params).sum()), atol=1e-5
    )


@pytest.mark.parametrize("name", ["bifactor", "testlet", "second_order"])
def test_conversion_table_and_domain_scores_against_a_full_grid(name):
    result, (u, weights) = fit(name), normal_grid(4, 13)
    fitted = result.on()
    theta, (_, p, y) = u @ fitted.roots[0][0].T, on_grid(fitted, 0, u)

    def summary(mass, values):
        mean = mass @ values / mass.sum()
        return np.r_[mean, np.sqrt(mass @ (values - mean) ** 2 / mass.sum())]

    chosen, sums = [0, 1, 5, 6, 9], np.ones((1, len(u)))
    for j in chosen:
        sums = sum(np.pad(sums * p[j, k], [(k, p.shape[1] - 1 - k), (0, 0)]) for k in range(p.shape[1]))
    table = result.sum_score_table(result.item_view.labels[chosen])
    np.testing.assert_allclose(table, [[*summary(s * weights, theta), s @ weights] for s in sums], atol=3e-3)
    combined = result.domain_weights().to_numpy()
    np.testing.assert_allclose(np.sum(weights[:, None] * (theta @ combined.T) ** 2, axis=0), 1)
    posterior = weights * p[np.arange(len(y)), y].prod(axis=0)
    np.testing.assert_allclose(result.domain_scores().loc[0], summary(posterior, theta @ combined.T), atol=0.01)


def test_in_a_rasch_model_the_sum_gives_the_eap_score():
    result = ei.glmm("y ~ 0 + item + group + (1 | person)", responses()).fit()
    persons = responses().groupby("person").agg(group=("group", "first"), total=("y", "sum"))
    table = result.sum_score_table(by="group").loc[pd.MultiIndex.from_frame(persons)]
    np.testing.assert_allclose(table.iloc[:, :2], result.scores(), atol=1e-4)


def test_information_and_reliability_of_a_2pl():
    result, (z, weights) = fit("2pl"), normal_grid(1, 61)
    slopes, intercepts = result.params.filter(like="load").to_numpy(), result.fe_params.to_numpy()
    information = slopes**2 * stats.logistic.pdf(intercepts + slopes * z)
    np.testing.assert_allclose(result.item_information(z[:, 0]), information, atol=1e-12)
    total = result.test_information(z[:, 0])["information"]
    np.testing.assert_allclose(total, information.sum(axis=1), atol=1e-12)
    scores = result.scores()
    empirical = 1 / (1 + np.mean(scores["theta_se"] ** 2) / np.var(scores["theta"]))
    np.testing.assert_allclose(result.reliability().iloc[0], [weights @ (total / (total + 1)), empirical], atol=2e-4)


def test_information_allows_for_the_other_factors():
    result = fit("bifactor")
    items = result.item_view
    matrix = (items.slopes.T * stats.logistic.pdf(items.predictor([0.5, 0, 0, 0])[:, 0])) @ items.slopes
    expected = 1 / np.linalg.inv(matrix + np.eye(4))[0, 0] - 1
    assert result.test_information(0.5)["information"].item() == pytest.approx(expected)
    assert result.item_information(0.5)["i03"].item() == pytest.approx(
        result.test_information(0.5, items="i03").iloc[0, 0]
    )


@pytest.mark.parametrize("name", ["regression", "groups", "correlated", "testlet", "counts", "reals"])
def test_the_two_reliabilities_agree(name):
    table = fit(name).reliability()
    np.testing.assert_allclose(table["marginal"], table["empirical"], atol=0.05)


def test_bifactor_indices():
    result = fit("bifactor")
    loadings = result.standardized_loadings(1.702**2)
    slopes = result.item_view.slopes
    np.testing.assert_allclose(loadings.iloc[:, :4], slopes / np.sqrt(1.702**2 + np.sum(slopes**2, 1, keepdims=True)))
    table = result.bifactor_indices(1.702**2)
    for row, part in [("total", loadings), ("domain[d1]", loadings.iloc[4:8])]:
        squares, variance = part.iloc[:, :4].sum() ** 2, np.sum(1 - part["communality"])
        omegas = np.array([squares.sum(), squares.iloc[0], squares.iloc[1:].sum()]) / (squares.sum() + variance)
        np.testing.assert_allclose(
            table.loc[row], [len(part), np.sum(part["theta"] ** 2) / part["communality"].sum(), *omegas]
        )
    flipped = fit_to(responses().assign(y=lambda d: d["y"] ^ (d["item"] == "i02")), "bifactor")
    np.testing.assert_allclose(flipped.bifactor_indices(1.702**2), table, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("2pl", lambda r: r.scores("mle"), "method="),
        ("2pl", lambda r: r.domain_scores(), "bifactor"),
        ("correlated", lambda r: r.bifactor_indices(), "bifactor"),
        ("testlet", lambda r: r.scores("wle"), "apart"),
        ("2pl", lambda r: r.sum_score_table(["i99"]), "i99"),
        ("2pl", lambda r: r.sum_score_table(by="domain"), "constant within"),
        ("dif", lambda r: r.sum_score_table(), "i01"),
        ("counts", lambda r: r.sum_score_table(), "poisson"),
        ("counts", lambda r: r.standardized_loadings(), "poisson"),
        ("2pl", lambda r: r.standardized_loadings(-1), "residual_variance"),
        ("2pl", lambda r: r.test_information("low"), "theta="),
        ("2pl", lambda r: r.item_information(factor="speed"), "speed"),
    ],
)
def test_refusals(name, call, message):
    with pytest.raises((ModelError, DataError), match=message):
        call(fit(name))


def test_scores_need_a_person_effect():
    with pytest.raises(ModelError, match="random effect for the person"):
        ei.glmm(MODELS["rasch"][0].partition(" + (")[0], responses()).fit().scores()


@pytest.mark.parametrize("name", ["regression", "correlated", "groups"])
def test_a_conversion_table_keeps_the_mean_and_variance_of_the_population(name):
    table, (mean, within, between) = fit(name).sum_score_table().to_numpy(), fit(name).latent_population
    estimates, errors = np.hsplit(table[:, :-1], 2)
    np.testing.assert_allclose(table[:, -1] @ estimates, mean, atol=1e-6)
    np.testing.assert_allclose(
        table[:, -1] @ ((estimates - mean) ** 2 + errors**2), np.diag(within + between), rtol=1e-3
    )
