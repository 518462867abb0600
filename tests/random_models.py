"""Seeded random models, small and badly behaved ones included, and a judge of how their fits end."""

import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import explirt as ei
from explirt.engine.accuracy import value_tolerance
from explirt.engine.kernels.records import VALUE
from explirt.engine.likelihood import EXACT
from explirt.engine.rules import cost, ladder
from explirt.errors import DataWarning, ExplirtError
from explirt.numerics.threads import Threads

STRUCTURES = [
    "(1 | person)",
    "(1 | person)",
    "(1 + z | person)",
    "(0 + domain | person)",
    "(1 | person) + (0 + domain || person)",
    "cs(0 + domain | person)",
    "ar1(0 + domain | person)",
    "(1 | gr(person, by=group))",
    "(load(item) | person)",
    "(load(item) | person)",
    "(load(domain) | gr(person, by=group))",
    "(load(item):domain | person)",
    "(load(item) | person) + (load(item):domain || person)",
    "second_order(load(item):domain | person)",
    "(1 | person) + (1 | item)",
    "(1 | person) + (1 + x | item)",
    "(1 | school/person)",
    "(load(item) | person) + (1 | school)",
]
FAMILIES = ["binomial"] * 4 + ["graded", "graded", "partial_credit", "sequential", "nominal", "guessing"]
FAMILIES += ["poisson", "negative_binomial", "gaussian"]


def _responses(rng, family, eta, item):
    if family in ("binomial", "guessing"):
        floor = 0.2 * (family == "guessing")
        return (rng.random(len(eta)) < floor + (1 - floor) * special.expit(eta)).astype(int)
    if family == "gaussian":
        return 10 ** rng.uniform(-3, 3) * (eta + rng.normal(size=len(eta)) + rng.choice([0, 100]))
    if family in ("poisson", "negative_binomial"):
        extra = rng.gamma(2, 0.5, len(eta)) if rng.random() < 0.6 and family != "poisson" else 1
        return rng.poisson(extra * np.exp(np.minimum(0.6 * eta, 6)))
    cuts = np.linspace(-1.3, 1.3, rng.integers(2, 5)) + rng.normal(0, 0.2, (item.max() + 1, 1))
    return np.sum((eta + rng.logistic(size=len(eta)))[:, None] > cuts[item], axis=1)


def draw(seed):
    """Return a formula, data and options. The data come from a model of their own, so the fit is often wrong."""
    rng = np.random.default_rng(seed)
    structure, family = str(rng.choice(STRUCTURES)), str(rng.choice(FAMILIES))
    n, domains = int(rng.choice([15, 40, 100, 100, 300, 300, 800])), 3 if "second" in structure else rng.integers(2, 4)
    n_items = int(domains * rng.choice([1, 2, 3, 4, 4, 6]))
    person, item = np.repeat(np.arange(n), n_items), np.tile(np.arange(n_items), n)
    x, z, group, school = rng.normal(size=n), rng.normal(size=len(item)), np.arange(n) % 2, np.arange(n) % (3 + n // 20)
    general, specific, between = rng.choice([0, 0.5, 1, 1, 1.5, 3]), rng.choice([0, 0.5, 1, 1]), rng.choice([0, 0.6])
    slopes = rng.uniform(0.5, 1.5, n_items) * np.where(rng.random(n_items) < rng.choice([0, 0, 0.3]), -1, 1)
    theta = general * rng.normal(size=n) + 0.3 * x + 0.3 * group + between * rng.normal(size=n)[school]
    eta = (slopes[item] if "load" in structure else 1) * theta[person] + rng.normal(0, 0.8, n_items)[item] + 0.2 * z
    eta += specific * rng.normal(size=(n, domains))[person, item % domains]
    columns = {"person": person, "item": [f"i{k}" for k in item], "domain": [f"d{k % domains}" for k in item], "z": z}
    by_person = {"x": x * rng.choice([1, 1, 1000]), "group": np.array(["a", "b"])[group], "school": school}
    data = pd.DataFrame(columns | {name: values[person] for name, values in by_person.items()})
    data = data.assign(y=_responses(rng, family, eta, item))[rng.random(len(data)) > rng.choice([0, 0, 0.3])]

    options, fixed = {"family": family}, ["1" if "| item" in structure else "0 + item"]
    if family == "guessing":
        options = {"guessing": "item", "priors": {"guess[*]": stats.norm(-1.4, 0.5)} if rng.random() < 0.7 else None}
    if family in ("graded", "partial_credit", "sequential", "nominal") and "| item" not in structure:
        options["thresholds"], fixed = ("item", ["1"]) if rng.random() < 0.6 else (None, ["item"])
    if family in ("binomial", "graded", "sequential"):
        options["link"] = str(rng.choice(["logit", "logit", "probit", "cloglog"]))
    covariates = [name for name in ("x", "group") if rng.random() < 0.3 or name in structure.split("by=")[-1][:5]]
    if "load" in structure and covariates:
        options["latent_regression"], covariates = " + ".join(covariates), []
    return f"y ~ {' + '.join([*fixed, *covariates, *['z'] * (rng.random() < 0.3), structure])}", data, options


def _objective(model, fit, rule):
    with Threads(1) as threads:
        likelihood = model.likelihood(threads)
        likelihood.care = EXACT
        return likelihood.evaluate(model.chart.coefficients(fit.estimate.x), rule, VALUE).value + fit.log_prior


def judge(seed, starts=5):
    """Fit one random model. Return "verified", "refused", "warned" or "FAILED", and the details."""
    formula, data, options = draw(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = ei.glmm(formula, data, **options)
            fit = model.fit(n_jobs=1, progress=False)
        except ExplirtError as error:
            return "refused", str(error)
        said = {warning.category.__name__ for warning in caught if warning.category is not DataWarning}
        if not np.isfinite([fit.llf, *fit.params]).all() or "RuntimeWarning" in said:
            return "FAILED", f"not finite, or {said}"
        if said:
            return "warned", " ".join(sorted(said))
        if fit.bse.isna().any() and not fit.boundary:
            return "FAILED", "a standard error is missing"
        patterns, rule, found = model.arranged[0], fit.estimate.rule, fit.llf + fit.log_prior
        tolerance = value_tolerance(patterns)
        finer = [other for other in ladder(patterns) if other.nodes > rule.nodes > 1 and cost(patterns, other) < 1e9]
        if finer and abs(change := _objective(model, fit, finer[:2][-1]) - found) > tolerance:
            return "FAILED", f"a finer rule moves the value by {change:.3f}"
        rng = np.random.default_rng(seed)
        for _ in range(starts):
            x = rng.normal(0, 0.7, len(model.chart)) * (model.parameters.section[model.chart.leaders] != 1)
            try:
                other = model.fit(start_params=model.chart.params(x), n_jobs=1, progress=False)
            except ExplirtError:  # A start may be too poor to climb from.
                continue
            trusted = other.estimate.accurate and other.converged
            if trusted and (gain := other.llf + other.log_prior - found) > tolerance:
                return "FAILED", f"another start gains {gain:.3f} {other.weakly_identified}"
    return "verified", ""
