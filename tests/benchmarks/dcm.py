"""Time diagnostic classification models, beside R's CDM if Rscript can load it.

Each time runs from the long frame, with text ids, to estimates with standard errors. CDM runs at its defaults.
Run: python -m tests.benchmarks.dcm [--large]
"""

import argparse
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import explirt as ei
from tests.benchmarks.timing import numbers_from_r, timed
from tests.shared import REFERENCE, read_data

R_CALLS = {"gdina": "gdina(X, Q, progress = FALSE)", "dina": "din(X, Q, progress = FALSE)"}
# Seconds recorded for CDM 8.3.14 on a 2-core AMD EPYC, for when it is not installed.
RECORDED = {("ecpe", "gdina"): 2.0, ("fractions", "gdina"): 7.3, ("ecpe", "dina"): 0.14, ("fractions", "dina"): 0.15}


def assessment(n_persons, n_attributes, n_items, seed=1):
    """Correlated attributes, and items that each need one to three of them, with partial credit for some."""
    rng = np.random.default_rng(seed)
    q = np.eye(n_attributes, dtype=bool)[np.arange(n_items) % n_attributes]
    later = np.arange(2 * n_attributes, n_items)
    q[later, rng.integers(n_attributes, size=(2, len(later)))] = True
    mastery = 0.7 * rng.normal(size=(n_persons, 1)) + rng.normal(size=(n_persons, n_attributes)) > 0
    logits = rng.uniform(-2, -1, n_items) + rng.uniform(2.5, 4, n_items) * (1.0 * mastery @ q.T / q.sum(axis=1)) ** 2
    items = [f"i{j}" for j in range(n_items)]
    wide = pd.DataFrame(1 * (rng.random(logits.shape) < special.expit(logits)), columns=items)
    return ei.to_long(wide), pd.DataFrame(q, items).add_prefix("a")


def with_text_ids(data):
    return data.astype({"person": str, "item": str})


def fit(data, q, kind):
    return ei.DCM(data, q, kind).fit(progress=False)


def fit_in_r(data, q, kind):
    """Return CDM's seconds and log-likelihood, or None without it."""
    code = (
        "library(CDM); X <- read.csv('x.csv'); Q <- as.matrix(read.csv('q.csv')); "
        f"took <- system.time(fit <- {R_CALLS[kind]}); cat('\\n', took[['elapsed']], sprintf('%.4f', fit$loglike))"
    )
    return numbers_from_r(code, x=data.pivot(index="person", columns="item", values="y")[q.index], q=q.astype(int))


def show(name, wall, cpu, remark=""):
    print(f"{name:34}{wall:8.3f} s ({cpu:.3f} CPU)  {remark}", flush=True)


def against_cdm(name, data, q):
    for kind in R_CALLS:
        (found, wall, cpu), measured = timed(partial(fit, data, q, kind), 5), fit_in_r(data, q, kind)
        peer, source = (measured[0], f"llf {measured[1]:.3f}") if measured else (RECORDED[name, kind], "recorded")
        ours = f"llf {found.llf:.3f}, converged {found.converged}"
        show(f"{name}, {kind}", wall, cpu, f"{ours}; CDM {peer:.2f} s ({source}) {peer / wall:5.1f}x")


def bayesian(data, q):
    ei.DCM(data, q, "dina").fit_bayes(draws=25, tune=25, chains=1, progress=False)  # Pays for imports and compiling.
    for kind in ("dina", "lcdm"):
        for priors in ("measr", None):
            posterior, *times = timed(lambda k=kind, p=priors: ei.DCM(data, q, k).fit_bayes(p, seed=1, progress=False))
            table = posterior.summary_frame()
            quality = f"bulk ESS {table.ess_bulk.min():.0f}, R-hat {table.r_hat.max():.3f}"
            show(f"ecpe, {kind}, {priors or 'default'} priors", *times, f"{quality}, {posterior.divergences} diverged")
    for method in ("loo", "waic", "ppmc", "item_fit", "local_dependence", "person_fit", "attribute_probabilities"):
        show(f"  {method}", *timed(getattr(posterior, method))[1:])


def large():
    for n_persons, n_attributes, n_items in [(10_000, 4, 40), (100_000, 4, 40), (2000, 12, 48)]:
        data, q = assessment(n_persons, n_attributes, n_items)
        for kind in ("dina", "lcdm"):
            call = partial(fit, with_text_ids(data), q, kind)
            tracemalloc.start()
            found, *times = timed(call)
            remark = f"converged {found.converged}, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB allocated"
            tracemalloc.stop()
            show(f"{n_persons} x {n_items}, {n_attributes} attributes, {kind}", *times, remark)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="also fit 100,000 persons, and 12 attributes")
    options = parser.parse_args()
    ecpe = with_text_ids(ei.datasets.load("ecpe")), ei.datasets.load("ecpe_q")
    with warnings.catch_warnings(record=True):
        against_cdm("ecpe", *ecpe)
        if REFERENCE.is_dir():
            q = read_data("fractions_q.csv").set_index("item")
            against_cdm("fractions", with_text_ids(read_data("fractions.csv")), q)
        bayesian(*ecpe)
        if options.large:
            large()


if __name__ == "__main__":
    main()
