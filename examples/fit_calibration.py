"""How often do M2 and S-X2 reject, under a true model and under one fault?

A 2PL with 2,000 persons and 20 items (complete) or 60 (six booklets of 20). Each replication has new item parameters:
intercepts N(0, 1) and slopes U(0.8, 2). The faults, which the fitted 2PL does not have, are:

- dependence: the first two items, with intercept 0 and slope 1.4, share a second factor with SD 1;
- guessing: the first item, with intercept -2 and slope 2.5, has a lower asymptote of 0.25.
"""

import argparse

import pandas as pd
from scipy import special

import explirt as ei

N_PERSONS = 2000
DESIGNS = {"complete": ei.booklet_design(N_PERSONS, 20, 1), "booklets": ei.booklet_design(N_PERSONS, 60, 6)}
DESIGNS = {name: rows.astype({"person": "category", "item": "category"}) for name, rows in DESIGNS.items()}


def generate(rng, design, fault):
    rows = DESIGNS[design]
    person, item = rows["person"].cat.codes.to_numpy(), rows["item"].cat.codes.to_numpy()
    intercepts, slopes = rng.normal(size=item.max() + 1), rng.uniform(0.8, 2.0, item.max() + 1)
    if fault == "dependence":
        intercepts[:2], slopes[:2] = 0.0, 1.4
    if fault == "guessing":
        intercepts[0], slopes[0] = -2.0, 2.5
    theta, second = rng.normal(size=(2, N_PERSONS))[:, person]
    eta = intercepts[item] + slopes[item] * theta + second * (item < 2) * (fault == "dependence")
    floor = 0.25 * (item == 0) * (fault == "guessing")
    return rows.assign(y=1 * (rng.random(len(rows)) < floor + (1 - floor) * special.expit(eta)))


def analyse(data):
    fit = ei.glmm("y ~ 0 + item + (load(item) | person)", data).fit(n_jobs=1, progress=False)
    rejected = fit.item_fit()["pvalue"] < 0.05
    found = {"M2": fit.m2().pvalue < 0.05, "S-X2, all items": rejected.mean(), "S-X2, first item": rejected.iloc[0]}
    return pd.Series(found, dtype=float)


def report(title, study, columns):
    print(f"\n{title} ({study['replication'].max()} replications of each; {study['error'].notna().sum()} failed)")
    print((100 * study.groupby(["design", "fault"], sort=False)[columns].mean()).round(1), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="4 replications in place of 2,000")
    parser.add_argument("--jobs", type=int, help="replications at a time")
    args = parser.parse_args()
    replications, options = 4 if args.quick else 2000, {"n_jobs": args.jobs, "progress": False}
    null = ei.run_study(generate, analyse, {"design": DESIGNS, "fault": "none"}, replications, seed=1, **options)
    report("Percent rejected at the 5% level under the true model", null, ["M2", "S-X2, all items"])
    faults = {"design": DESIGNS, "fault": ["dependence", "guessing"]}
    power = ei.run_study(generate, analyse, faults, max(replications // 10, 1), seed=2, **options)
    report("The same under a fault", power, ["M2", "S-X2, first item"])


if __name__ == "__main__":
    main()
