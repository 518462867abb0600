"""The parametric bootstrap, and running many fits at once."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import explirt as ei
from explirt.errors import ModelError
from tests.uncertainty.builders import RASCH, SD, TWO_PL, clustered, jackknife, replicated


def test_replicates_centre_on_the_fit_and_spread_like_its_errors(rasch):
    boot = rasch.bootstrap(60, seed=1, n_jobs=1)
    assert boot.params.shape == (60, 8) and boot.failures.empty
    assert (abs(boot.params.mean() - rasch.params) < 3.5 * rasch.bse / np.sqrt(60)).all()
    assert_allclose(boot.bse, rasch.bse, rtol=3 / np.sqrt(2 * 60))  # Three Monte Carlo errors.
    assert_allclose(boot.conf_int(0.2).loc[SD], np.quantile(boot.params[SD], [0.1, 0.9]))


def test_results_depend_on_the_seed_and_not_on_the_workers(rasch):
    one = rasch.bootstrap(4, seed=2, n_jobs=1).params
    assert_frame_equal(rasch.bootstrap(4, seed=2, n_jobs=3).params, one, check_exact=True)
    assert (rasch.bootstrap(4, seed=3).params != one).all(axis=None)


def test_a_dask_cluster_gives_the_same_results(data, weighted):
    distributed = pytest.importorskip("distributed")

    def work():
        fit = weighted.fit(**replicated(jackknife(data)), n_jobs=2)
        return fit.summary_frame(), weighted.fit().bootstrap(3, seed=4).params, fit.profile_conf_int(SD)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    expected, options = work(), {"n_workers": 1, "threads_per_worker": 2, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(**loopback, **options) as cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            found = work()
        assert client.submit(lambda: "explirt.inference.bootstrap" in __import__("sys").modules).result()
    for one, other in zip(found, expected, strict=True):
        assert_frame_equal(one, other, check_exact=True)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("rating ~ (load(item) | person)", {"family": "graded", "thresholds": "item", "latent_regression": "x"}),
        ("count ~ treated + (1 | school) + (1 | person)", {"family": "poisson"}),
        ("score ~ x + (1 | gr(person, by=treated)) + treated", {"family": "gaussian", "weights": "weight"}),
        ("count ~ x", {"family": "negative_binomial"}),
    ],
)
def test_other_models(data, formula, options):
    fit = ei.glmm(formula, data, **options).fit()
    scaled = (fit.bootstrap(4, seed=0).params - fit.params) / fit.bse
    assert 0.4 < np.sqrt(np.mean(scaled.to_numpy() ** 2)) < 1.7


def test_persons_of_one_record_are_simulated_apart(data):
    fit = ei.glmm(RASCH, data.query("person < 60").assign(n=9), freq_weights="n").fit()
    assert (fit.bootstrap(20, seed=0).bse / fit.bse).mean() == pytest.approx(1, abs=0.3)


def test_factors_keep_the_fits_direction(data):
    """Half of the items are reversed, so the loadings sum to about 0 and their sum cannot set the direction."""
    fit = ei.glmm(TWO_PL, data.assign(y=data["y"].where(data["item"] < "i3", 1 - data["y"]))).fit()
    loadings = fit.bootstrap(10, seed=0).params.filter(like="load[")
    assert (np.sign(loadings) == np.sign(fit.params[loadings.columns])).all(axis=None)


def test_failures_are_recorded(data):
    rare = data.query("person < 60")
    rare = rare.assign(y=rare["y"].where(rare["item"] != "i0", (rare["person"] == 0) * 1))
    with pytest.warns(ConvergenceWarning, match="of 10 replicates"):
        boot = ei.glmm(RASCH, rare).fit().bootstrap(10, seed=0)
    assert len(boot.params) == 10 and boot.failures.str.contains(r"item\[i0\]").all()
    assert list(boot.failures.index) == list(boot.params.index[boot.params["item[i0]"] < -10])


def test_lr_statistics_follow_the_chi_square_where_that_holds(data, rasch):
    full = ei.glmm(f"{RASCH} + x", data).fit()
    test = full.bootstrap_lr_test(rasch, 30, seed=0, n_jobs=1)
    assert (test.statistic, test.df) == (pytest.approx(full.compare_lr_test(rasch).statistic), 1)
    assert stats.kstest(test.statistics, stats.chi2(1).cdf).pvalue > 0.01
    assert test.pvalue == (1 + (test.statistics >= test.statistic).sum()) / 31


def test_lr_statistics_of_a_variance_are_zero_half_the_time(data):
    full, null = (ei.glmm(formula, data).fit() for formula in (RASCH, "y ~ 0 + item + treated"))
    test = full.bootstrap_lr_test(null, 29, seed=0, n_jobs=1)
    assert test.pvalue == 1 / 30 and test.failures.empty
    assert 0.3 < (test.statistics < 1e-3).mean() < 0.8


def test_lr_test_across_sets_of_thresholds(data):
    full = ei.glmm("rating ~ (1 | person)", data, "partial_credit", thresholds="item").fit()
    test = full.bootstrap_lr_test(ei.glmm("rating ~ item + (1 | person)", data, "partial_credit").fit(), 10, seed=0)
    assert test.statistics.mean() == pytest.approx(test.df, abs=3)


def test_refusals(data, rasch):
    null = "y ~ 0 + item + (1 | person)"
    for call, match in [
        (lambda: rasch.bootstrap(0), "n=0"),
        (lambda: rasch.model.fit(**clustered()).bootstrap(2), "ignore the clusters"),
        (lambda: rasch.bootstrap_lr_test(rasch), "fewer parameters"),
        (lambda: rasch.bootstrap_lr_test(pd.DataFrame()), "fitted GLMM"),
        (lambda: rasch.bootstrap_lr_test(ei.glmm(null, data[6:]).fit()), "rows differ"),
        (lambda: rasch.bootstrap_lr_test(ei.glmm(null, data[::-1]).fit()), "same order"),
    ]:
        with pytest.raises(ModelError, match=match):
            call()
