"""Time conditional Rasch analysis, beside psychotools and eRm if an Rscript on the path can load them.

Our times run from the long frame, with text ids, to results with standard errors; R's start from its matrix.
Run: python -m tests.benchmarks.rasch
"""

import tracemalloc

import numpy as np
import pandas as pd

import explirt as ei
from tests.benchmarks.timing import numbers_from_r, timed

# Kreiner's talk uses 20 of the 28 items.
NOT_IN_THE_TALK = ["R055Q01", "R102Q04A", "R102Q05", "R102Q07", "R111Q02B", "R219Q01E", "R219Q01T", "R220Q02B"]


def text_ids(data):
    return data.assign(person="p" + data["person"].astype(str), item=data["item"].astype(str))


def simulated(n_persons, n_items, cuts=(0.0,), missing=0.0):
    """Graded responses with unequal slopes, as real questionnaires have."""
    rng = np.random.default_rng(1)
    latent = np.outer(rng.normal(size=n_persons), rng.uniform(0.7, 2.4, n_items)) + rng.normal(0, 0.6, n_items)
    scores = np.digitize(latent + rng.logistic(size=latent.shape), cuts)
    wide = pd.DataFrame(np.where(rng.random(scores.shape) < missing, np.nan, scores)).add_prefix("i")
    return text_ids(ei.to_long(wide))


def pisa():
    """Return all of PISA 2006 reading, and up to 300 students from each country with all of the talk's items."""
    wide = ei.datasets.load("pisa2006_full")
    items = wide.columns[5:]
    booklet = wide.query("booklet == 6").drop(columns=NOT_IN_THE_TALK).dropna()
    sample = booklet.sample(frac=1, random_state=1).groupby("country").head(300)
    small = text_ids(ei.to_long(sample, items=items.drop(NOT_IN_THE_TALK)))
    return text_ids(ei.to_long(wide, items=items)), small.assign(unit=small["item"].str[:4])


def seconds_in_r(package, call, data):
    """Time a call on the matrix X and the factor g, leaving out the persons on whom psychotools fails."""
    wide = data.pivot(index="person", columns="item", values="y").dropna(thresh=4)
    wide.insert(0, "g", data.groupby("person")["country"].first() if "country" in data else 0)
    code = (
        f"suppressMessages(library({package})); d <- read.csv('x.csv'); X <- as.matrix(d[-1]); g <- factor(d$g);"
        f"cat('\\n', min(replicate(2, system.time({{{call}}})[['elapsed']])))"
    )
    return numbers_from_r(code, x=wide)


def report(name, call, data=None, repeats=7, **peers):
    _, wall, cpu = timed(call, repeats)
    line = f"{name:52}{wall:8.3f} s ({cpu:.3f} CPU)"
    for package, r_call in peers.items():
        peer = seconds_in_r(package, r_call, data)
        line += f"   {package} {peer[0]:.2f} s, {peer[0] / wall:.0f}x" if peer else f"   {package} did not run"
    print(line, flush=True)


def fitting(data):
    return lambda: ei.ConditionalRasch(data).fit().bse


def main():
    likert, (full, small) = simulated(3000, 20, [-2.2, -0.8, 0.6, 2.0]), pisa()
    report("Partial credit, 3,000 x 20 five-point", fitting(likert), likert, psychotools="vcov(pcmodel(X))")
    report("PISA, 110,236 students in booklets", fitting(full), full, psychotools="vcov(raschmodel(X))")
    report(
        "PISA sample: fit and Andersen's test by country",
        lambda: ei.ConditionalRasch(small).fit().andersen_test(by="country"),
        small,
        psychotools="raschmodel(X); for (k in levels(g)) raschmodel(X[g == k, ])",
        eRm="LRtest(RM(X), splitcr = g)",
    )
    fit = ei.ConditionalRasch(small).fit()
    for name, call in {
        "item table with DIF by country": lambda: fit.item_table("country"),
        "Kelderman's test of all 190 pairs": lambda: fit.local_dependence(progress=False),
        "stepwise search, pairs within units": lambda: fit.stepwise("country", within="unit", progress=False),
        "stepwise search, all pairs": lambda: fit.stepwise("country", progress=False),
        "latent ranks on 1,000 subsets, real and simulated": lambda: fit.ranking("country").random_subsets(
            14, seed=1, progress=False
        ),
        "WLEs": fit.scores,
        "five plausible values": lambda: fit.plausible_values(5, by="country"),
    }.items():
        report(f"  {name}", call, repeats=2)
    report("Verbal aggression, 316 x 24", fitting(ei.datasets.load("verbagg")))
    report("5,000 x 200 binary", fitting(simulated(5000, 200)), repeats=2)
    report("5,000 x 200 five-point", fitting(simulated(5000, 200, [-2.2, -0.8, 0.6, 2.0])), repeats=2)
    report("5,000 x 60 binary, 20% missing at random", fitting(simulated(5000, 60, missing=0.2)), repeats=2)
    for n_persons in 10_000, 100_000:
        data = simulated(n_persons, 40)
        report(f"{n_persons:,} x 40 binary", fitting(data), repeats=2)
        tracemalloc.start()
        fitting(data)()
        print(f"  {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB allocated")
        tracemalloc.stop()


if __name__ == "__main__":
    main()
