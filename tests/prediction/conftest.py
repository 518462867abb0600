import numpy as np
import pytest

import explirt as ei


@pytest.fixture(scope="package")
def verbagg():
    data = ei.datasets.load("verbagg")
    rng = np.random.default_rng(0)
    person = data["person"].factorize()[0]
    ability = rng.normal(size=person.max() + 1)[person]
    return data.assign(
        sex=data["male"].map({0: "f", 1: "m"}),
        w=rng.uniform(0.3, 3, person.max() + 1)[person],
        x=rng.uniform(0.5, 2, len(data)),
        count=rng.poisson(np.exp(0.5 * ability + rng.normal(0, 0.4, len(data)))),
        real=ability + rng.normal(size=len(data)) + 0.3 * (data["btype"] == "curse"),
        trials=4,
        hits=rng.binomial(4, 1 / (1 + np.exp(-ability))),
        rating=np.where(data["btype"] == "shout", data["y"], data["resp"]) + 1,
    )


MODELS = {
    "transforms": ("y ~ btype * scale(anger) + bs(x, df=4) + sex + (1 | person)", {}),
    "slopes": ("y ~ mode + x + (1 + x | person)", {"link": "probit", "weights": "w"}),
    "crossed": ("y ~ anger + mode + (1 | person) + (1 + male | item)", {}),
    "groups": ("y ~ sex + btype + (1 | gr(person, by=sex))", {"link": "cloglog"}),
    "graded": (
        "rating ~ (load(btype) | person)",
        {"family": "graded", "thresholds": "btype", "latent_regression": "sex + np.log(anger)"},
    ),
    "credit": ("rating ~ anger + (0 + mode | person)", {"family": "partial_credit", "thresholds": "btype"}),
    "sequential": ("resp ~ anger + (1 | person)", {"family": "sequential"}),
    "nominal": ("resp ~ anger + (1 | person)", {"family": "nominal", "thresholds": "btype"}),
    "guessing": ("y ~ 0 + btype + anger + (load(mode) | person)", {"guessing": "situ"}),
    "second order": ("y ~ btype + second_order(load(mode):btype | person)", {"latent_regression": "anger"}),
    "trials": ("hits ~ x + (1 | person)", {"trials": "trials"}),
    "counts": ("count ~ anger + offset(np.log(x)) + (1 | person)", {"family": "negative_binomial"}),
    "gaussian": ("real ~ btype + x + (1 | person)", {"family": "gaussian"}),
    "plain": ("y ~ btype + anger + male", {}),
}


@pytest.fixture(scope="package")
def fit_of(verbagg):
    fits = {}

    def fit(name):
        if name not in fits:
            formula, options = MODELS[name]
            fits[name] = ei.glmm(formula, verbagg, **options).fit()
        return fits[name]

    return fit


@pytest.fixture(params=MODELS)
def fit(request, fit_of):
    return fit_of(request.param)
