"""The log posterior, its priors, and what is computed from the draws."""

import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import explirt as ei
from explirt.dcm import replication
from explirt.dcm.density import Density
from explirt.dcm.priors import read_priors
from explirt.errors import ModelError
from tests.dcm.builders import KINDS, long_frame, q_frame, simulate

DATA, Q = simulate(n=300)


def sample(data=DATA, q=Q, kind="crum", **options):
    with warnings.catch_warnings(record=True):
        return ei.DCM(data, q, kind).fit_bayes(
            **{"draws": 150, "tune": 100, "chains": 2, "seed": 0, "n_jobs": 1} | options
        )


@pytest.fixture(scope="module")
def posterior():
    return sample()


@pytest.mark.parametrize("options", [{}, {"monotone": False}, {"hierarchy": [("a", "b")]}])
def test_gradient_equals_differences(options):
    data, q = simulate(n=50, n_attributes=3, n_items=20, missing=0.2)
    q.iloc[-5:] = 1
    model = ei.DCM(data, q, dict(zip(q.index, KINDS * 4, strict=True)), **options)
    priors = (
        {"coef[i0,a]": stats.gamma(2), "coef[i5,c]": stats.lognorm(1)} if not options else {"slip": stats.beta(2, 5)}
    )
    density = Density(model.structure, model.patterns, *read_priors(priors, model.structure))
    rng = np.random.default_rng(0)
    point = density.initial(rng) + rng.normal(0, 0.01, len(density.units))
    expected = approx_fprime(point, lambda u: density.evaluate(u)[0], 1e-6, centered=True)
    np.testing.assert_allclose(density.evaluate(point)[1], expected, atol=1e-4)


def test_posterior_equals_importance_sampling_from_the_prior():
    y, rng, n = np.array([[1, 1], [0, 1], [0, 0], [1, 1], [1, -1]]), np.random.default_rng(0), 100_000
    priors = {"guess": stats.beta(2, 4), "slip[*]": stats.beta(1, 3), "class_probs": 2}
    found = sample(long_frame(y), q_frame(np.array([[1, 1], [1, 0]])), "dina", priors=priors, draws=1500)
    guess, slip, v = rng.beta(2, 4, (n, 2, 1)), rng.beta(1, 3, (n, 2, 1)), rng.dirichlet([2] * 4, n)
    p, weights = np.where([[0, 0, 0, 1], [0, 0, 1, 1]], 1 - slip, guess), (guess < 1 - slip).all(axis=(1, 2))
    for row in y[:, :, None]:
        weights = weights * (np.where(row < 0, 1, np.where(row, p, 1 - p)).prod(axis=1) * v).sum(axis=1)
    values = np.hstack([np.dstack([guess, slip]).reshape(n, 4), v])
    np.testing.assert_allclose(found.params, np.average(values, 0, weights), atol=0.015)
    np.testing.assert_allclose(found.bse, np.sqrt(np.diag(np.cov(values.T, aweights=weights))), rtol=0.08)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ("flat", "priors='flat'"),
        ({"guess": stats.beta(1, 1)}, "'guess' matches nothing"),
        ({"intercept": stats.lognorm(1)}, "only positive"),
        ({"intercept": stats.beta(1, 1)}, "logit coefficient"),
        ({"intercept": stats.t(3)}, "cannot be used"),
        ({"main_effect": stats.lognorm(1, 2)}, "cannot be used"),
        ({"class_probs": 0}, "positive number"),
    ],
)
def test_bad_priors(priors, message):
    with pytest.raises(ModelError, match=message):
        sample(priors=priors)


def test_a_named_prior_overrides_its_role():
    priors = {"coef[i1,b]": stats.norm(5, 6), "coef[i1,*]": stats.norm(3, 4)}
    priors["main_effect"] = stats.lognorm(0.5, scale=np.e)
    rows = read_priors(priors, ei.DCM(DATA, Q).structure)[0]
    np.testing.assert_allclose(rows[:4, 1:], [[0, 2], [1, 0.5], [3, 4], [5, 6]])


def test_seed_fixes_the_draws_on_any_number_of_threads(posterior):
    pd.testing.assert_frame_equal(sample(n_jobs=2).draws, posterior.draws, check_exact=True)


def test_discrimination_agrees_with_maximum_likelihood(posterior):
    found, expected = posterior.discrimination(), ei.DCM(DATA, Q, "crum").fit().discrimination()
    assert (abs(found["mean"] - expected.difference) < expected.se).all()


def test_intervals_and_covariances_have_the_names_of_other_fits(posterior):
    table = posterior.summary_frame(0.1)
    np.testing.assert_allclose(posterior.conf_int(0.1)[[0, 1]], table[["lower", "upper"]])
    np.testing.assert_allclose(np.diag(posterior.cov_params()), table["sd"] ** 2)


def test_short_runs_warn():
    with pytest.warns(ConvergenceWarning, match="effective sample size|R-hat"):
        short = ei.DCM(DATA, Q, "dina").fit_bayes(draws=30, tune=50, chains=1, seed=0)
    assert not short.converged and "Raise draws" in " ".join(str(short.summary()).split())


def test_absent_extra_gives_a_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie", None)
    with pytest.raises(ImportError, match=r"explirt\[bayes\]"):
        sample()


def test_arviz_agrees_on_loo(posterior):
    import arviz

    theirs = arviz.loo(posterior.to_arviz(log_likelihood=True), reff=1, pointwise=True)
    pointwise = theirs.elpd_i if hasattr(theirs, "elpd_i") else theirs.loo_i  # ArviZ 1 renamed it.
    np.testing.assert_allclose(posterior.loo().pointwise.elpd, pointwise)
    assert posterior.waic().elpd == pytest.approx(float(pointwise.sum()), abs=0.5)
    assert set(posterior.to_arviz().posterior.data_vars) == set(posterior.params.index)


@pytest.mark.filterwarnings("ignore:Pareto k")  # The runs are short.
def test_comparison(posterior):
    table = ei.compare(dina=sample(DATA[::-1], kind="dina"), crum=posterior)
    assert table.elpd_diff["crum"] == 0 and table.elpd_diff["dina"] < -table.se_diff["dina"] < 0
    with pytest.raises(ModelError, match="Bayesian"):
        ei.compare(bayes=posterior, ml=ei.DCM(DATA, Q).fit())


def test_checks_pass_the_true_model_and_find_planted_faults(posterior):
    assert posterior.ppmc().pvalue > 0.05 and posterior.item_fit(100).pvalue.between(0.005, 0.995).all()
    y = DATA.y.to_numpy().reshape(300, 10).copy()
    y[:, 1] = y[:, 0]
    faulty = sample(long_frame(y))
    pairs = faulty.local_dependence(100)
    assert (pairs.observed - pairs.expected).idxmax() == ("i0", "i1") and pairs.pvalue["i0", "i1"] < 0.05


def test_person_fit_finds_one_who_guesses():
    data, q = simulate(n=100, n_attributes=1, n_items=40)
    data.loc[data.person == 7, "y"] = np.arange(40) % 2
    pvalue = sample(data, q, "dina", draws=50).person_fit().pvalue
    assert pvalue[7] < 0.02 and pvalue.mean() == pytest.approx(0.5, abs=0.1) and (pvalue < 0.05).mean() < 0.1


def test_raw_scores_on_booklets_and_scattered_gaps():
    data = simulate(n=300, missing=0.03)[0]
    fit = sample(data[(data.person < 150) | (data["item"] > "i3")])
    seen, rng = fit.model.patterns.responses[fit.model.patterns.of_person] >= 0, np.random.default_rng(0)
    cell = fit.model.structure.cell
    scores = [replication.simulate(p[cell.T], v, seen, rng).sum(axis=1) for p, v in zip(fit._p, fit._v, strict=True)]
    counts = fit.ppmc().counts
    np.testing.assert_allclose(counts.expected, np.bincount(np.ravel(scores)) / 300, atol=1.5)
    assert counts.observed.sum() == 300


def test_item_rest_correlations_equal_those_of_pandas():
    y = simulate(n=80, n_items=4, missing=0.4)[0].pivot(index="person", columns="item", values="y")
    found = replication._item_rest_correlations((y == 1).to_numpy(float), y.notna().to_numpy(float))
    np.testing.assert_allclose(found, [y[item].corr(y.drop(columns=item).mean(axis=1)) for item in y])


def test_saving_and_plotting(posterior, tmp_path):
    posterior.save(tmp_path / "fit")
    for again in (ei.load(tmp_path / "fit"), pickle.loads(pickle.dumps(posterior))):
        assert str(again.summary()) == str(posterior.summary()) and again.ppmc().pvalue == posterior.ppmc().pvalue
    ax = posterior.plot_ppmc(ax=Figure().subplots())
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), posterior.ppmc().counts.observed)
    posterior.save(tmp_path / "fit", remove_data=True)
    pd.testing.assert_frame_equal(ei.load(tmp_path / "fit").classify(DATA), posterior.classify())
    with pytest.raises(ModelError, match="without its data"):
        ei.load(tmp_path / "fit").loo()
