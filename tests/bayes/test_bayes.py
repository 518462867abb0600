"""The model-free Bayesian tools, on normal models with known answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from explirt.bayes import checks, crossvalidation, diagnostics
from explirt.bayes.sampler import Chains, sample_nuts
from explirt.errors import AccuracyWarning, ModelError


def run(**options):
    options = {"draws": 600, "tune": 200, "chains": 2, "target_accept": 0.8, "rng": np.random.default_rng(0)} | options
    return sample_nuts(lambda x: (-0.5 * np.sum((x - 3) ** 2), 3 - x), lambda rng: rng.normal(size=2), **options)


def test_sampler_finds_a_normal():
    chains = run(n_jobs=1)
    np.testing.assert_allclose([chains.values.mean(), chains.values.std()], [3, 1], atol=0.1)
    assert diagnostics.problems(chains, diagnostics.diagnose(chains, ["a", "b"])) == []


@pytest.mark.parametrize("options", [{"draws": 0}, {"chains": 1.5}, {"target_accept": 1}, {"n_jobs": 0}])
def test_bad_options(options):
    with pytest.raises(ModelError, match=next(iter(options))):
        run(**options)


def test_each_problem_is_named():
    values = np.random.default_rng(0).normal(size=(4, 500, 2))
    values[0, :, 1] += 3
    chains = Chains(values, {"diverging": np.arange(2000).reshape(4, 500) < 7})
    diverged, apart, few = diagnostics.problems(chains, diagnostics.diagnose(chains, ["good", "bad"]))
    assert diverged.startswith("7 ") and "'bad'" in apart and "'bad'" in few and "'good'" not in apart + few


def normal_mean(y):
    rng = np.random.default_rng(0)
    log_likelihood = stats.norm.logpdf(y[:, None], rng.normal(y.mean(), len(y) ** -0.5, 4000))
    return np.array_split(log_likelihood, 3), pd.Series(range(len(y))).rename_axis("unit")


def test_loo_equals_exact_leaving_out():
    y = np.random.default_rng(1).normal(size=40)
    exact = stats.norm.logpdf(y, (y.sum() - y) / 39, np.sqrt(1 + 1 / 39))
    loo, waic = crossvalidation.loo(*normal_mean(y)), crossvalidation.waic(*normal_mean(y))
    np.testing.assert_allclose(loo.pointwise.elpd, exact, atol=0.02)
    assert waic.elpd == pytest.approx(exact.sum(), abs=0.1)
    shuffled = crossvalidation.loo(normal_mean(y)[0], normal_mean(y)[1][::-1])
    assert crossvalidation.compare_densities({"one": loo, "other": shuffled}).se_diff.max() == 0


@pytest.mark.parametrize("method", [crossvalidation.loo, crossvalidation.waic])
def test_an_outlier_is_named(method):
    with pytest.warns(AccuracyWarning, match="unit 39"):
        method(*normal_mean(np.append(np.zeros(39), 40)))


def test_count_check_is_the_chi_square_test_when_nothing_is_estimated():
    observed, replicated = pd.Series([60, 45, 40, 55]), np.random.default_rng(0).multinomial(200, [0.25] * 4, 20_000)
    check = checks.check_counts(observed, replicated)
    assert (check.statistic, check.pvalue) == pytest.approx(tuple(stats.chisquare(observed)), rel=0.06)


def test_ties_count_half_and_undefined_statistics_are_left_out():
    table = checks.check_statistics(
        np.array([1, np.nan]), np.array([[0, 1], [1, 1], [2, 1], [2, 1], [np.nan, 1]]), pd.Index(["a", "b"])
    )
    np.testing.assert_array_equal(table.pvalue, [0.625, np.nan])
