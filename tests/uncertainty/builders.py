"""Small simulated surveys."""

import numpy as np
import pandas as pd

RASCH = "y ~ 0 + item + treated + (1 | person)"
TWO_PL = "y ~ 0 + item + (load(item) | person)"
SD = "sd[person,Intercept]"


def survey(seed=0, schools=24, pupils=12, items=6, school_sd=0.6):
    """Pupils in schools in pairs, with weights; `y` is binary, `rating` ordinal, `count` a count, `score` normal."""
    rng, n = np.random.default_rng(seed), schools * pupils
    person, item = np.repeat(np.arange(n), items), np.tile(np.arange(items), n)
    school = person // pupils
    eta = 0.3 * (school % 2) + school_sd * rng.normal(size=schools)[school] + 1.2 * rng.normal(size=n)[person]
    eta += np.linspace(-0.8, 0.8, items)[item]
    latent = eta + rng.logistic(size=len(eta))
    ids = {"person": person, "item": [f"i{j}" for j in item], "school": school, "stratum": school // 4}
    columns = {"treated": school % 2, "weight": rng.lognormal(0, 0.6, n)[person], "x": rng.normal(size=n)[person]}
    responses = {"y": (latent > 0).astype(int), "rating": np.digitize(latent, [-1, 1])}
    responses |= {"count": rng.poisson(np.exp(eta / 2)), "score": eta + rng.normal(size=len(eta))}
    return pd.DataFrame(ids | columns | responses)


def jackknife(data, weight="weight"):
    """Replicate weights that each leave out one school."""
    persons = data.groupby("person").first()
    base = persons[weight] if weight else 1.0
    return pd.DataFrame({f"r{s}": base * (persons["school"] != s) for s in np.unique(persons["school"])})


def clustered(groups="school", **more):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups, **more}}


def replicated(weights, method="jk1", **more):
    return {"cov_type": "replicate", "cov_kwds": {"weights": weights, "method": method, **more}}
