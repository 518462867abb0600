"""Fits that the tests share, each made once."""

import warnings
from functools import cache

import numpy as np
from scipy import stats

import explirt as ei

LOADED = "0 + item + (load(item) | person)"
GRADED = {"family": "graded", "thresholds": "item"}
MODELS = {
    "glm": ("y ~ 0 + item", {}),
    "lltm": ("y ~ btype + situ + mode + (1 | person)", {}),
    "rasch": ("y ~ 0 + item + (1 | person)", {}),
    "rasch_gender": ("y ~ item + gender + (1 | person)", {}),
    "dif": ("y ~ item + gender + gender:mode + (1 | person)", {}),
    "twopl": (f"y ~ {LOADED}", {}),
    "threepl": (f"y ~ {LOADED}", {"guessing": "item", "priors": {"guess[*]": stats.norm(-3, scale=0.5)}}),
    "regression": (f"y ~ {LOADED}", {"latent_regression": "gender + center(anger)"}),
    "correlated": ("y ~ 0 + item + (load(item):mode | person)", {}),
    "bifactor": (f"y ~ {LOADED} + (load(item):btype || person)", {}),
    "second_order": ("y ~ 0 + item + second_order(load(item):btype | person)", {}),
    "testlet": ("y ~ 0 + item + (1 | person) + (0 + btype || person)", {}),
    "crossed": ("y ~ btype + situ + mode + anger + (1 | person) + (1 | item)", {}),
    "groups": ("y ~ 0 + item + (load(item) | gr(person, by=gender))", {"latent_regression": "gender"}),
    "rating": ("resp ~ item + (1 | person)", {"family": "partial_credit"}),
    "pcm": ("resp ~ 1 + (1 | person)", {"family": "partial_credit", "thresholds": "item"}),
    "gpcm": ("resp ~ (load(item) | person)", {"family": "partial_credit", "thresholds": "item"}),
    "grm": ("resp ~ (load(item) | person)", GRADED),
    "sequential": ("resp ~ mode + (1 | person)", {"family": "sequential"}),
    "nominal": ("resp ~ (load(item) | person)", {"family": "nominal", "thresholds": "item"}),
    "poisson": ("count ~ 0 + item + (1 | person)", {"family": "poisson"}),
    "negative_binomial": ("count ~ 0 + item + (1 | person)", {"family": "negative_binomial"}),
    "gaussian": (f"resp ~ {LOADED}", {"family": "gaussian"}),
}


@cache
def verbagg():
    data, rng = ei.datasets.load("verbagg"), np.random.default_rng(0)
    return data.assign(count=rng.poisson(rng.gamma(2, 0.5 + data["y"])), gender=np.where(data["male"], "m", "f"))


def fit(formula, data=None, fitting=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ei.glmm(formula, verbagg() if data is None else data, **options).fit(**(fitting or {}))


@cache
def named(name):
    formula, options = MODELS[name]
    return fit(formula, **options)
