"""Time Mokken scale analysis, beside R's mokken if Rscript can load it.

Each time runs from the long frame, with text ids, to the result. Run: python -m tests.benchmarks.mokken
"""

import tracemalloc
import warnings

import numpy as np
import pandas as pd

import explirt as ei
from tests.benchmarks.timing import numbers_from_r, timed
from tests.shared import REFERENCE, read_data

BOUNDS = np.linspace(0.3, 0.8, 11)
R_BOUNDS = "lowerbound = seq(0.3, 0.8, 0.05)"
# Our call, R's call, and the seconds recorded for mokken 3.1.2 on a 2-core AMD EPYC, for when it is not installed.
WORK = {
    "H with SEs": (lambda scale: scale.scalability(), "coefH(X, results = FALSE)", 1.0),
    "selection at 11 bounds": (lambda scale: scale.select_items(BOUNDS), f"aisp(X, {R_BOUNDS})", 2.5),
    "P matrices": (lambda scale: scale.non_intersection("pmatrix"), "check.pmatrix(X)", 3.6),
    "rest scores": (lambda scale: scale.non_intersection("restscore"), "check.restscore(X)", 0.6),
    "item ordering": (lambda scale: scale.item_ordering(), "check.iio(X)", 0.9),
    "conditional association": (lambda scale: scale.conditional_association(), "check.ca(X)", 30.0),
}
GENETIC = (lambda scale: scale.select_items(BOUNDS, "genetic"), f"aisp(X, search = 'ga', {R_BOUNDS})", 1.0)


def questionnaire(n_persons, n_items, seed=1):
    """Five-point items from a graded response model."""
    rng = np.random.default_rng(seed)
    latent = np.outer(rng.normal(size=n_persons), rng.uniform(0.7, 2.4, n_items)) + rng.normal(0, 0.6, n_items)
    scores = 1 + np.digitize(latent + rng.logistic(size=latent.shape), [-2.2, -0.8, 0.6, 2.0])
    persons, items = (
        np.array([f"{kind}{k}" for k in range(n)], object) for kind, n in zip("pi", scores.shape, strict=True)
    )
    return pd.DataFrame({"person": persons.repeat(n_items), "item": np.tile(items, n_persons), "y": scores.ravel()})


def seconds(call, data, repeats=5):
    return timed(lambda: call(ei.Mokken(data)), repeats)[1:]


def seconds_in_r(call, data):
    code = f"library(mokken); X <- read.csv('x.csv'); cat('\\n', system.time({call})[['elapsed']])"
    return numbers_from_r(code, x=data.pivot(index="person", columns="item", values="y"))


def compare(name, work, data):
    call, r_call, recorded = work
    (wall, cpu), measured = seconds(call, data), seconds_in_r(r_call, data)
    peer, source = (measured[0], "measured") if measured else (recorded, "recorded")
    print(f"{name:28}{wall:8.3f} s ({cpu:.3f} CPU)   mokken {peer:5.1f} s ({source}){peer / wall:8.0f}x")
    return wall, peer


def main():
    warnings.simplefilter("ignore", ei.errors.ExplirtWarning)
    print("3,000 persons by 20 five-point items")
    data = questionnaire(3000, 20)
    ours, peer = np.sum([compare(name, work, data) for name, work in WORK.items()], axis=0)
    print(f"{'all six':28}{ours:8.3f} s{peer / ours:50.0f}x")
    if REFERENCE.is_dir():
        print("\nTransitive reasoning, 425 by 12")
        compare("optimal selection, 11 bounds", GENETIC, read_data("transreas.csv"))
    print("\n100,000 persons by 100 five-point items")
    data, call = questionnaire(100_000, 100), WORK["H with SEs"][0]
    wall, cpu = seconds(call, data, 2)
    tracemalloc.start()
    call(ei.Mokken(data))
    allocated, frame = tracemalloc.get_traced_memory()[1] / 1e6, data.memory_usage().sum() / 1e6
    print(f"{'H with SEs':28}{wall:8.3f} s ({cpu:.3f} CPU), {allocated:.0f} MB on top of the frame's {frame:.0f} MB")


if __name__ == "__main__":
    main()
