"""Time robust errors, replicate weights, profiles and the bootstrap, as multiples of one plain fit.

A fit runs from the long frame to standard errors. The peer for replicate weights is TAM, refitted from its own full
fit under each replicate, if an Rscript on the path can load it.
Run: python -m tests.benchmarks.uncertainty
"""

import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import explirt as ei

RASCH = "y ~ 0 + item + country + (1 | person)"
TAM = """
suppressMessages(library(TAM)); d <- read.csv('x.csv'); w <- read.csv('w.csv'); X <- d[-(1:5)]
Y <- model.matrix(~country, d)[, -1, drop = FALSE]
fit <- function(weights, ...) tam.mml(X, Y = Y, pweights = weights, verbose = FALSE, ...)
cat('\\n', system.time({
  full <- fit(d$weight)
  for (r in w) fit(r, xsi.inits = cbind(seq_len(ncol(X)), full$xsi$xsi), variance.inits = full$variance)
})[['elapsed']])
"""


def seconds(call, repeats):
    """Return the best wall time and the best CPU time."""
    times = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        call()
        times.append([time.perf_counter(), time.process_time()] - start)
    return np.min(times, axis=0)


def seconds_in_tam(wide, weights):
    with tempfile.TemporaryDirectory() as folder:
        wide.to_csv(Path(folder) / "x.csv", index=False)
        weights.loc[wide["person"]].to_csv(Path(folder) / "w.csv", index=False)
        run = subprocess.run(["Rscript", "-e", TAM], cwd=folder, capture_output=True, text=True, check=False)
    return float(run.stdout.split()[-1]) if run.returncode == 0 else None


def fay_weights(wide):
    """Make 80 replicates in which each school is weighted up or down by half."""
    schools, labels = pd.factorize(wide["school"])
    factors = np.random.default_rng(1).choice([0.5, 1.5], (len(labels), 80))
    return pd.DataFrame(factors[schools] * wide[["weight"]].to_numpy(), wide["person"])


def report(title, wide, weights, formula, repeats, **options):
    """Print each analysis beside the plain fit, and return the wall time of the replicates."""
    long = ei.to_long(wide, items=wide.columns[5:])

    def fit(cov_type, **cov_kwds):
        return ei.glmm(formula, long, weights="weight", **options).fit("auto", cov_type, cov_kwds, progress=False)

    results = fit("HC0")
    calls = {
        "plain fit": partial(fit, "nonrobust"),
        "fit with HC0": partial(fit, "HC0"),
        "fit with clusters": partial(fit, "cluster", groups="school"),
        "fit with 80 replicates": partial(fit, "replicate", weights=weights, method="fay", rho=0.5),
        "one profile interval": partial(results.profile_conf_int, results.params.index[-1], progress=False),
        "10 bootstrap refits": partial(results.bootstrap, 10, seed=1, progress=False),
    }
    print(f"{title}: {len(wide):,} persons, {len(results.params)} parameters")
    times = {}
    for name, call in calls.items():
        wall, cpu = times[name] = seconds(call, repeats)
        fits = times[name] / times["plain fit"]
        print(f"  {name:24s}{wall:8.3f} s ({cpu:.3f} s CPU){fits[0]:7.1f} fits ({fits[1]:.1f} by CPU)", flush=True)
    return times["fit with 80 replicates"][0]


def main():
    everyone, weights = ei.datasets.load("pisa2006_full"), ei.datasets.load("pisa2006_replicates")
    two = everyone[everyone["country"].isin(["AUT", "DNK"])]
    ours = report("Rasch, two countries", two, weights, RASCH, 5)
    if shutil.which("Rscript") and (theirs := seconds_in_tam(two, weights)):
        print(f"  TAM with 80 replicates  {theirs:8.3f} s: {theirs / ours:.0f} times as long")
    two_pl = "y ~ 0 + item + (load(item) | gr(person, by=country))"
    report("2PL, two countries", two, weights, two_pl, 5, latent_regression="country")
    report("Rasch, all countries", everyone, fay_weights(everyone), RASCH, 2)


if __name__ == "__main__":
    main()
