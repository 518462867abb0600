"""Person estimates, latent distributions, plausible values and ranks, against dense grids and enumeration."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import explirt as ei
from explirt.errors import DataError, IdentificationWarning, ModelError
from explirt.rasch import theta_kernels
from explirt.rasch.population import Population
from tests.rasch.builders import all_patterns, from_rows, pattern_weights, score_likelihood, simulated

DATA = simulated(500, 4, top=2, spread=0.5)
B = DATA[DATA["group"] == "b"].groupby("person").agg(score=("y", "sum"), w=("w", "first"))
GRID = np.linspace(-12, 12, 1201)


@cache
def loglinear():
    return ei.ConditionalRasch(DATA, dif=[("i1", "group")], dependence=[("i0", "i1"), ("i0", "i3")]).fit()


@cache
def log_gamma_of_b():
    patterns = all_patterns(DATA)
    return np.log(np.bincount(patterns.sum(axis=1), np.exp(pattern_weights(loglinear(), patterns, "b"))))


def person_llfs(mean_variance):
    density = stats.norm.pdf(GRID, mean_variance[0], np.sqrt(mean_variance[1])) * (GRID[1] - GRID[0])
    return np.log(density @ score_likelihood(log_gamma_of_b(), GRID))[B["score"]]


def test_person_estimates_under_a_loglinear_model():
    def weighted_likelihood(theta, score):
        p, r = score_likelihood(log_gamma_of_b(), [theta])[0], np.arange(9)
        return np.log(p[score]) + np.log(p @ (r - p @ r) ** 2) / 2

    best = [optimize.minimize_scalar(lambda t, r=r: -weighted_likelihood(t, r), (-1, 1)).x for r in range(9)]
    np.testing.assert_allclose(loglinear().score_table().loc["b", "theta"], best, atol=1e-6)
    np.testing.assert_allclose(loglinear().scores().loc[B.index, "theta"], np.array(best)[B["score"]], atol=1e-6)


def test_scores_of_new_persons_use_the_fitted_coding():
    one = DATA[DATA["person"] == B.index[0]]
    pd.testing.assert_frame_equal(loglinear().scores(data=one.iloc[::-1]), loglinear().scores().loc[B.index[:1]])
    for change, message in ({"group": "z"}, "'z'"), ({"y": 3}, "answers 3"), ({"item": list("wxyz")}, "'w'"):
        with pytest.raises(DataError, match=message):
            loglinear().scores(data=one.assign(**change))


@pytest.mark.parametrize("weights", [None, "w"])
def test_latent_distribution_matches_a_dense_grid(weights):
    row, w = loglinear().latent_distribution("group", weights=weights).loc["b"], B["w"].to_numpy() ** bool(weights)
    at = row[["mean", "variance"]].to_numpy(float)
    inverse = np.linalg.inv(-approx_hess(at, lambda x: w @ person_llfs(x)))
    influence = w[:, None] * approx_fprime(at, person_llfs, centered=True) @ inverse
    np.testing.assert_allclose(influence.sum(axis=0), 0, atol=1e-6)
    covariance = influence.T @ influence if weights else inverse
    np.testing.assert_allclose(row[["mean_se", "variance_se"]], np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_the_scale_of_the_weights_does_not_matter_and_clusters_do():
    weights, fit = DATA.groupby("person")["w"].first(), loglinear()
    table = fit.latent_distribution("group", weights="w")
    pd.testing.assert_frame_equal(fit.latent_distribution("group", weights=1000 * weights), table)
    twins = pd.concat([DATA, DATA.assign(person=DATA["person"] + 500)]).assign(pair=lambda d: d["person"] % 500)
    doubled = ei.ConditionalRasch(twins, dif=fit.model.dif, dependence=fit.model.dependence).fit()
    clustered = doubled.latent_distribution("group", weights="w", cluster="pair")
    np.testing.assert_allclose(clustered["mean_se"], table["mean_se"] * np.sqrt(table["n"] / (table["n"] - 1)), 1e-5)


def test_groups_without_spread_or_without_a_finite_mean():
    data = from_rows("100", "010", "001", "110", "011", "101", "111", "111")
    fit = ei.ConditionalRasch(data.assign(group=data["person"] // 6)).fit()
    with pytest.warns(IdentificationWarning, match="groups 1 have no finite mean"):
        table = fit.latent_distribution("group")
    np.testing.assert_allclose(table.loc[0, ["mean", "variance", "mean_se"]], [0, 0, np.sqrt(4 / 18)], atol=1e-6)
    assert table.loc[1, ["mean", "rank"]].tolist() == [np.inf, 1]
    with pytest.raises(ModelError, match="groups 1"):
        fit.plausible_values(by="group")


def test_plausible_values_follow_the_posterior():
    fit = loglinear()
    draws, row = fit.plausible_values(200, by="group", seed=1), fit.latent_distribution("group").loc["b"]
    posterior = stats.norm.pdf(GRID, row["mean"], row["sd"]) * score_likelihood(log_gamma_of_b(), GRID)[:, 6]
    cdf = (np.cumsum(posterior) - posterior / 2) / posterior.sum()
    values = draws.loc[B.index[B["score"] == 6]].to_numpy().ravel()
    assert stats.kstest(values, lambda x: np.interp(x, GRID, cdf)).pvalue > 0.01
    pd.testing.assert_frame_equal(draws, fit.plausible_values(200, by="group", seed=1))


def test_the_posterior_of_a_very_long_test():
    r = np.arange(1501)
    log_gamma, zero = -(special.gammaln(r + 1) + special.gammaln(1501 - r))[None], np.zeros(1, np.int64)
    draws, peaks = (np.arange(20000)[None] + 0.5) / 20000, theta_kernels.peak_information(log_gamma)
    theta_kernels.draw_theta(log_gamma, peaks, np.array([[0.0, 1.0]]), zero, zero, zero + 900, draws)
    np.testing.assert_allclose([draws.mean(), draws.std()], [0.40462, 0.05264], atol=5e-5)


def test_simulated_patterns_have_the_models_probabilities():
    fit, patterns = loglinear(), all_patterns(DATA)
    row, total = fit.latent_distribution("group").loc["b"], patterns.sum(axis=1).to_numpy()
    by_score = stats.norm.pdf(GRID, row["mean"], row["sd"]) @ score_likelihood(log_gamma_of_b(), GRID)
    p = np.exp(pattern_weights(fit, patterns, "b") - log_gamma_of_b()[total]) * by_score[total] / by_score.sum()
    rows = DATA.query("group == 'b'").sort_values(["person", "item"]).index
    y = pd.concat([fit.simulate(seed, by="group")[rows] for seed in range(60)])
    counts = np.bincount(y.to_numpy().reshape(-1, 4) @ [27, 9, 3, 1], minlength=81)
    assert stats.chisquare(counts, p * counts.sum()).pvalue > 0.01


@cache
def close_groups():
    """Eight groups that differ by chance only, but for an item that favours group 3."""
    data = simulated(1600, 6, seed=3).assign(land=lambda frame: frame["person"] % 8)
    data["y"] = data["y"].mask((data["item"] == "i4") & (data["land"] == 3) & (data["person"] % 3 > 0), 1)
    return data, ei.ConditionalRasch(data).fit()


def test_latent_ranks_on_a_subset_match_a_dense_grid():
    (data, fit), items = close_groups(), ["i0", "i3", "i4"]
    gamma = np.poly(-np.exp(-fit.item_params().loc[items, "difficulty"]))
    likelihood, means = score_likelihood(np.log(gamma), GRID), []
    for _, part in data[data["item"].isin(items)].groupby("land"):
        counts = np.bincount(part.groupby("person")["y"].sum(), part.groupby("person")["w"].first())
        means.append(
            optimize.minimize(
                lambda x, n=counts: -n @ np.log(stats.norm.pdf(GRID, x[0], np.exp(x[1])) @ likelihood), [0, 0]
            ).x[0]
        )
    table = fit.ranking("land", weights="w").on_subsets({"three": items})
    assert table["three"].tolist() == pd.Series(means).rank(ascending=False).tolist()
    assert table["rank"].tolist() == fit.latent_distribution("land", weights="w")["rank"].tolist()


def test_a_subset_with_scattered_gaps_equals_blanking_the_other_items():
    fit = ei.ConditionalRasch(simulated(400, 7, top=2, missing=0.2), dif=[("i1", "group")]).fit()
    population, items = Population.of(fit._fitted, "group", "w"), np.array([1, 2, 5])
    answers = population.fitted.answers
    blanked = answers.with_matrix(np.where(np.isin(np.arange(7), items), answers.matrix, -1))
    expected = replace(population, fitted=replace(population.fitted, answers=blanked)).fit().estimates
    np.testing.assert_allclose(population.fit(items).estimates, expected, atol=1e-7)


def test_raw_ranks_on_random_subsets_approach_those_on_all_subsets():
    data, fit = close_groups()
    totals = data.pivot_table("y", "land", "item", "sum")
    exact = pd.DataFrame(
        [totals[list(s)].sum(axis=1).rank(method="min", ascending=False) for s in combinations(totals, 4)]
    )
    table = fit.ranking("land", statistic="raw").random_subsets(4, 4000, seed=1).summary_frame()
    np.testing.assert_allclose(table[["mean", "sd"]].T, [exact.mean(), exact.std(ddof=0)], atol=0.1)
    np.testing.assert_array_equal(table[["best", "worst"]].T, [exact.min(), exact.max()])


def test_random_subsets_depend_on_the_seed_alone():
    ranking = close_groups()[1].ranking("land")
    one, two = (ranking.random_subsets(4, 60, seed=1, n_jobs=n_jobs) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(one.summary_frame(), two.summary_frame())
    items = one.items.columns[one.items.iloc[57]]
    assert one.observed.iloc[57].tolist() == ranking.on_subsets({"same": items})["same"].tolist()


def test_extreme_ranks_and_a_better_model_find_the_favoured_group():
    data, fit = close_groups()
    ranking = fit.ranking("land")
    row = ranking.extremes().loc[3]
    assert (row["favoured_items"][0], row["favoured"]) == ("i4", 1)
    assert row["disfavoured"] == ranking.on_subsets({"same": row["disfavoured_items"]}).loc[3, "same"] > 1
    better = ei.ConditionalRasch(data.astype({"person": str}), dif=[("i4", "land")]).fit()
    table = ranking.under_models(dif=better)
    assert table["dif"].tolist() == better.latent_distribution("land")["rank"].tolist()
    assert table.loc[3, "dif_change"] < 0
