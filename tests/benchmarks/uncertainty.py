"""Time robust errors, replicate weights, profiles and the bootstrap, as multiples of one plain fit.

A fit runs from the long frame to standard errors. The peer for replicate weights is TAM, refitted from its own full
fit under each replicate, if an Rscript on the path can load it.
Run: python -m tests.benchmarks.uncertainty
"""

from functools import partial

import numpy as np
import pandas as pd

import explirt as ei
from tests.benchmarks.timing import numbers_from_r, timed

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
        "4 bootstrap refits": partial(results.bootstrap, 4, seed=1, progress=False),
    }
    print(f"{title}: {len(wide):,} persons, {len(results.params)} parameters")
    times = {}
    for name, call in calls.items():
        wall, cpu = times[name] = np.array(timed(call, 3 if name == "plain fit" else repeats)[1:])
        fits = times[name] / times["plain fit"]
        print(f"  {name:24s}{wall:8.3f} s ({cpu:.3f} s CPU){fits[0]:7.1f} fits ({fits[1]:.1f} by CPU)", flush=True)
    return times["fit with 80 replicates"][0]


def main():
    everyone, weights = ei.datasets.load("pisa2006_full"), ei.datasets.load("pisa2006_replicates")
    two = everyone[everyone["country"].isin(["AUT", "DNK"])]
    ours = report("Rasch, two countries", two, weights, RASCH, 3)
    if theirs := numbers_from_r(TAM, x=two, w=weights.loc[two["person"]]):
        print(f"  TAM with 80 replicates  {theirs[0]:8.3f} s: {theirs[0] / ours:.0f} times as long")
    two_pl = "y ~ 0 + item + (load(item) | gr(person, by=country))"
    report("2PL, two countries", two, weights, two_pl, 3, latent_regression="country")
    report("Rasch, all countries", everyone, fay_weights(everyone), RASCH, 1)


if __name__ == "__main__":
    main()
