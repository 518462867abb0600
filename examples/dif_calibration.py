"""How often do the DIF tests reject, with and without DIF?

A 2PL with 20 items (complete) or 60 (six booklets of 20) and 2,000 persons. 30% of them form a focal group whose
abilities have mean -0.75 and SD 1.25, which the fitted model does not know. Each replication has new item parameters.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import stats

import explirt as ei

FITTED = "y ~ 0 + item + (load(item) | person)"
TRUE = "y ~ 0 + item + affected + (load(item + I(affected)) | gr(person, by=group))"
# What the focal group's intercept and slope on the first item gain; that item has intercept 0 and slope 1.4.
FAULTS = {"none": (0.0, 0.0), "uniform": (-0.5, 0.0), "nonuniform": (0.0, -0.6)}
TESTS = {"pvalue": "either", "uniform_pvalue": "uniform", "nonuniform_pvalue": "nonuniform"}


def make_simulator(n_items, n_booklets):
    persons = pd.DataFrame({"person": np.arange(2000), "group": ["a"] * 1400 + ["b"] * 600})
    design = ei.booklet_design(persons, n_items, n_booklets)
    design["affected"] = 1.0 * ((design["group"] == "b") & (design["item"] == "i01"))
    return ei.Simulator(TRUE, design.astype({"item": "category", "group": "category"}), latent_regression="group")


SIMULATORS = {"complete": make_simulator(20, 1), "booklets": make_simulator(60, 6)}


def generate(rng, design, fault):
    params = {
        "item[*]": stats.norm(0, 1),
        "item[i01]": 0.0,
        "load[theta,Intercept]": 1.4,
        "load[theta,item[*]]": stats.uniform(-0.6, 1.2),
        "affected": FAULTS[fault][0],
        "load[theta,I(affected)]": FAULTS[fault][1],
        "mean[*]": -0.75,
        "sd[*]": 1.25,
    }
    return SIMULATORS[design].draw(params, rng).data


def analyse(data):
    table = ei.glmm(FITTED, data).fit(n_jobs=1).dif("group", n_jobs=1, progress=False)
    rejected = table[list(TESTS)].rename(columns=TESTS) < 0.05
    others, flagged = rejected.drop("i01"), table["pvalue_adj"] < 0.05
    rates = {"all": rejected.mean(), "first": rejected.loc["i01"], "others": others.mean()}
    holm = {"all": flagged.any(), "first": flagged["i01"], "others": flagged.drop("i01").any()}
    return pd.DataFrame(rates).T.assign(holm=pd.Series(holm)).astype(float).rename_axis("items")


def report(title, study, items):
    failed = study["error"].notna().sum()
    print(f"\n{title} ({study['replication'].max()} replications of each; {failed} failed)")
    rates = study[study["items"].isin(items)].groupby(["design", "fault", "items"], sort=False)
    print((100 * rates[[*TESTS.values(), "holm"]].mean()).round(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4 replications in place of 2,000")
    parser.add_argument("--jobs", type=int, help="replications at a time")
    args = parser.parse_args()
    replications, options = 4 if args.quick else 2000, {"n_jobs": args.jobs, "progress": False}
    null = ei.run_study(generate, analyse, {"design": SIMULATORS, "fault": "none"}, replications, seed=1, **options)
    report("Percent rejected at the 5% level without DIF; holm counts any item flagged", null, ["all"])
    faults = {"design": SIMULATORS, "fault": ["uniform", "nonuniform"]}
    power = ei.run_study(generate, analyse, faults, max(replications // 10, 1), seed=2, **options)
    report("The same with DIF in the first item", power, ["first", "others"])


if __name__ == "__main__":
    main()
