"""Seeded data and fits that the tests share, and sums over a dense grid to check against."""

import warnings
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import explirt as ei

BIFACTOR = "(load(item) | person) + (load(item):domain || person)"
MODELS = {
    "rasch": ("y ~ 0 + item + (1 | person)", {}),
    "regression": ("y ~ 0 + item + x + group + (1 | person)", {}),
    "2pl": ("y ~ 0 + item + (load(item) | person)", {}),
    "graded": ("rating ~ (load(item) | person)", {"family": "graded", "thresholds": "item", "link": "probit"}),
    "groups": ("y ~ 0 + item + (load(item) | gr(person, by=group))", {"latent_regression": "group"}),
    "dif": ("rating ~ affected + (load(item) | person)", {"family": "partial_credit", "thresholds": "item"}),
    "correlated": ("y ~ 0 + item + x + (0 + domain | person)", {}),
    "bifactor": (f"y ~ 0 + item + {BIFACTOR}", {}),
    "testlet": ("rating ~ item + (1 | person) + (0 + domain || person)", {"family": "graded"}),
    "second_order": ("y ~ 0 + item + second_order(load(item):domain | person)", {}),
    "random_items": ("y ~ 1 + (1 | person) + (1 | item)", {}),
    "schools": ("y ~ 0 + item + (1 | school/person)", {}),
    "counts": ("count ~ 0 + item + (1 | person)", {"family": "poisson"}),
    "reals": ("real ~ 0 + item + (1 | school/person)", {"family": "gaussian"}),
}


@cache
def responses(n_persons=500, n_items=12, seed=1):
    """A bifactor test of three domains, with binary, ordinal, count and real responses."""
    rng = np.random.default_rng(seed)
    person, item = np.divmod(np.arange(n_persons * n_items), n_items)
    x, school, domain = rng.normal(size=n_persons), np.arange(n_persons) % 25, item * 3 // n_items
    theta = rng.normal(size=n_persons) + 0.4 * x + rng.normal(0, 0.5, 25)[school]
    eta = rng.uniform(0.9, 1.5, n_items)[item] * theta[person] + np.linspace(-1, 1, n_items)[item]
    eta += 1.2 * rng.normal(size=(n_persons, 3))[person, domain]
    latent = eta + rng.logistic(size=len(eta))
    columns = {"person": person, "item": [f"i{j:02}" for j in item], "domain": [f"d{d}" for d in domain]}
    columns |= {"x": x[person], "school": school[person], "group": np.array(["a", "b"])[person % 2]}
    columns |= {"y": 1 * (latent > 0), "rating": 1 * (latent > -1) + (latent > 1) * (item % 4 > 0), "real": latent}
    return pd.DataFrame(columns).assign(count=rng.poisson(np.exp(0.3 * eta)), affected=1.0 * (item == 1) * (person % 2))


def fit_to(data, name, **more):
    formula, options = MODELS[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ei.glmm(formula, data, **options, **more).fit(progress=False)


@cache
def fit(name):
    return fit_to(responses(), name)


def normal_grid(n_dims, n_nodes):
    z, weights = special.roots_hermitenorm(n_nodes)
    at = np.array(list(product(range(n_nodes), repeat=n_dims)))
    return z[at], np.prod(weights[at] / weights.sum(), axis=1)


def on_grid(fitted, person, u):
    """Give a person's items, their probabilities as items by categories by points, and their responses."""
    design, (roots, which) = fitted.design, fitted.roots
    rows = np.flatnonzero(design.units.codes == person)
    cell, profile = design.cells.codes[rows], design.profiles.codes[rows[0]]
    eta = fitted.intercepts[cell, None] + fitted.slopes[cell] @ (fitted.means[profile] + u @ roots[which[profile]].T).T
    y = design.observed.y[design.observed.codes[rows]].astype(int)
    return design.items[0][rows], fitted.probabilities(design.sets[cell], eta), y
