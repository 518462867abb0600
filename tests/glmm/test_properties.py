"""What must not change a fit, and parameters recovered from simulated data."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import explirt as ei
from tests.glmm.builders import TWO_PL, assert_same, fit, grid, responses

MODELS = [
    ("y ~ domain + x + z + (1 + z | person)", {}),
    ("y ~ 0 + item + (load(item):domain | person)", {"latent_regression": "x", "link": "probit"}),
    ("y ~ x + (1 | school/person) + (1 | item)", {"link": "cloglog"}),
    (
        "rating ~ x + (load(item) | gr(person, by=group))",
        {"family": "graded", "thresholds": "item", "latent_regression": "group"},
    ),
    ("rating ~ x + z + (1 | person) + (1 | item)", {"family": "partial_credit"}),
    ("rating ~ (load(domain) | person)", {"family": "nominal", "thresholds": "domain", "latent_regression": "x"}),
    ("count ~ x + (1 | person) + (1 | item:group)", {"family": "negative_binomial"}),
    ("score ~ x + cs(0 + domain | person) + (1 | school)", {"family": "gaussian"}),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", range(len(MODELS)))
def test_order_labels_units_and_threads_change_nothing(case):
    (formula, options), rng = MODELS[case], np.random.default_rng(case)
    data = responses(250, 9, seed=case).sample(frac=0.9, random_state=case)
    model = ei.glmm(formula, data, **options)
    plain, threaded = model.fit(n_jobs=1), model.fit(n_jobs=3)
    assert plain.llf == threaded.llf
    pd.testing.assert_series_equal(plain.params, threaded.params, check_exact=True)
    assert_same(fit(formula, data.sample(frac=1, random_state=1), **options), plain, 1e-6)
    ids, scale = rng.permutation(250), 10 ** rng.uniform(-5, 5)
    changed = data.assign(person=[f"p{id}" for id in ids[data.person]], school=-7 * data.school, x=scale * (data.x + 2))
    result = fit(formula, changed, **options)
    assert result.llf == pytest.approx(plain.llf, abs=5e-3)
    slopes = [name for name in plain.params.index if name == "x" or name.endswith(",x]")]
    np.testing.assert_allclose(result.tvalues[slopes], plain.tvalues[slopes], atol=0.01)
    np.testing.assert_allclose(result.ranef().loc[[f"p{id}" for id in ids]], plain.ranef().sort_index(), atol=0.01)


def test_one_model_is_fitted_from_several_threads(data):
    model = ei.glmm(TWO_PL, data)
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: model.fit().llf, range(3)))) == 1


def assert_recovered(result, truth):
    """Require the errors to be as large as the covariance matrix says, jointly and one by one."""
    errors = (result.params - np.asarray(truth)).to_numpy()
    assert result.converged
    assert (abs(errors) < 4 * result.bse).all()
    assert 0.001 < stats.chi2.sf(errors @ np.linalg.solve(result.cov_params(), errors), len(errors)) < 0.999


def test_a_graded_bifactor_model_is_recovered():
    rng = np.random.default_rng(0)
    data, general, specific = grid(1500, 12, rng), rng.uniform(1, 2, 12), rng.uniform(0.8, 1.4, 12)
    thresholds, theta = rng.normal(0, 0.5, (12, 1)) + np.array([-1, 1]), rng.normal(size=(1500, 4))
    eta = general[data.k] * theta[data.person, 3] + specific[data.k] * theta[data.person, data.k % 3]
    data["y"] = np.sum((eta + rng.logistic(size=len(eta)))[:, None] > thresholds[data.k], axis=1)
    result = fit("y ~ (load(item) | person) + (load(item):domain || person)", data, "graded", thresholds="item")
    assert_recovered(result, np.r_[thresholds.ravel(), general, specific.reshape(4, 3).T.ravel()])


def test_a_second_order_model_with_a_covariate_is_recovered():
    rng = np.random.default_rng(1)
    data, loadings, links = grid(1500, 12, rng), rng.uniform(1, 2, 12), np.array([0.8, 0.7, 0.6])
    top = 0.5 * data.x + rng.normal(size=1500)[data.person]
    domain = links[data.k % 3] * top + (rng.normal(size=(1500, 3)) * np.sqrt(1 - links**2))[data.person, data.k % 3]
    data["y"] = loadings[data.k] * domain + rng.logistic(size=len(data)) > 0
    result = fit("y ~ 0 + item + second_order(load(item):domain | person)", data, latent_regression="x")
    assert_recovered(result, np.r_[np.zeros(12), loadings.reshape(4, 3).T.ravel(), links, 0.5])


def test_item_specific_effects_and_schools_are_recovered():
    rng = np.random.default_rng(2)
    data = grid(800, 40, rng).assign(school=lambda rows: rows.person % 50).sample(frac=0.4, random_state=0)
    of_item = rng.multivariate_normal([-0.3, 0.5], [[0.64, 0.16], [0.16, 0.16]], 40)[data.k]
    eta = (
        of_item[:, 0] + of_item[:, 1] * data.x + rng.normal(size=800)[data.person] + rng.normal(0, 0.6, 50)[data.school]
    )
    data["y"] = rng.random(len(data)) < special.expit(eta)
    result = fit("y ~ x + (1 | school/person) + (1 + x | item)", data)
    assert_recovered(result, [-0.3, 0.5, 0.6, 1, 0.8, 0.4, 0.5])
    assert result.ranef("item").Intercept.corr(pd.Series(of_item[:, 0]).groupby(data.item.to_numpy()).first()) > 0.95


def test_autoregressive_counts_are_recovered():
    rng = np.random.default_rng(3)
    data = grid(400, 12, rng).assign(wave=lambda rows: rows.k // 3)
    effects = rng.multivariate_normal(np.zeros(4), 0.49 * 0.6 ** abs(np.arange(4)[:, None] - np.arange(4)), 400)
    data["y"] = rng.poisson(np.exp(1 + 0.2 * data.z + effects[data.person, data.wave]))
    assert_recovered(fit("y ~ z + ar1(0 + C(wave) | person)", data, "poisson"), [1, 0.2, 0.7, 0.6])
