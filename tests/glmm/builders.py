"""Simulated responses and dense-grid likelihoods, written without the package."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import explirt as ei

RASCH, TWO_PL = "y ~ 0 + item + (1 | person)", "y ~ 0 + item + (load(item) | person)"


def fit(formula, data, *args, n_quad="auto", **options):
    return ei.glmm(formula, data, *args, **options).fit(n_quad=n_quad, progress=False)


def grid(n_persons, n_items, rng):
    """Lay out persons by items, with covariates of each."""
    person, k = np.divmod(np.arange(n_persons * n_items), n_items)
    return pd.DataFrame(
        {
            "person": person,
            "item": np.array([f"i{j:02d}" for j in range(n_items)])[k],
            "k": k,
            "domain": np.array(["a", "b", "c"])[k % 3],
            "school": person % 20,
            "group": np.array(["g", "h"])[person // 20 % 2],
            "x": rng.normal(size=n_persons)[person],
            "z": rng.normal(size=len(k)),
        }
    )


def responses(n_persons=400, n_items=12, seed=0):
    """Draw binary ``y``, graded ``rating``, ``count`` and ``score`` from one predictor with every kind of effect."""
    rng = np.random.default_rng(seed)
    data = grid(n_persons, n_items, rng)
    ability = 0.4 * data.x + 0.5 * (data.group == "h") + rng.normal(size=n_persons)[data.person]
    eta = np.linspace(1.0, 1.5, n_items)[data.k] * ability + np.linspace(-1, 1, n_items)[data.k] + 0.3 * data.z
    eta += rng.normal(0, 0.9, (n_persons, 3))[data.person, data.k % 3] + rng.normal(0, 0.4, 20)[data.school]
    latent = eta + rng.logistic(size=len(data))
    return data.assign(
        y=(latent > 0).astype(int),
        rating=np.digitize(latent, [-1.5, 0, 1.5]),
        count=rng.poisson(np.exp(0.4 * eta) * rng.gamma(3, 1 / 3, len(data))),
        score=eta + rng.normal(size=len(data)),
    )


def by_item(params, name, data):
    """Give each row the parameter that a template such as ``"item[{item}]"`` names."""
    return params.reindex([name.format(**row) for row in data.to_dict("records")]).to_numpy()


def dense_loglike(data, intercepts, slopes, covariance, nodes=15):
    """Integrate a logistic model with the predictor ``intercepts + slopes @ theta`` on a fixed product grid."""
    z, weights = special.roots_hermitenorm(nodes)
    values, vectors = np.linalg.eigh(covariance)
    theta = np.array(list(product(z, repeat=len(values)))) * np.sqrt(np.maximum(values, 0)) @ vectors.T
    log_weights = np.sum(list(product(np.log(weights / weights.sum()), repeat=len(values))), axis=1)
    eta = (np.asarray(intercepts)[:, None] + slopes @ theta.T) * (2 * data.y.to_numpy()[:, None] - 1)
    by_person = pd.DataFrame(special.log_expit(eta)).groupby(data.person.to_numpy()).sum()
    return special.logsumexp(by_person + log_weights, axis=1).sum()


def assert_same(first, second, tolerance=1e-4):
    """Require the same maximum, and the same estimates and errors in order."""
    assert first.df_modelwc == second.df_modelwc
    assert abs(first.llf - second.llf) < tolerance
    np.testing.assert_allclose(first.params, second.params, atol=10 * tolerance)
    np.testing.assert_allclose(first.bse, second.bse, atol=10 * tolerance)


def assert_equivalent(first, second, tolerance=5e-3):
    """Require two parameterisations of one model."""
    assert first.df_modelwc == second.df_modelwc
    assert abs(first.llf - second.llf) < tolerance
