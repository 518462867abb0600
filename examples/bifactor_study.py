"""Repeat the Monte Carlo study of "Full-information item bifactor model for mathematical ability assessment in Chinese
compulsory education quality monitoring", and compare the scores of its models.

2,000 persons each answer one of six booklets of 20 items (12 binary, 8 with three categories), from a pool of 60 in
five domains. Each of three models generates 20 data sets, and all three are fitted to each.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import explirt as ei

MODELS = {
    "bifactor": "y ~ (load(item) | person) + (load(item):domain || person)",
    "correlated": "y ~ (load(item):domain | person)",
    "one factor": "y ~ (load(item) | person)",
}
SECOND_ORDER = "y ~ second_order(load(item):domain | person)"
GRADED = {"family": "graded", "thresholds": "item"}
CRITERIA = ["aic", "bic", "sabic", "hqic"]
KINDS = {"general slopes": "load[theta", "domain slopes": "load[domain", "intercepts": "threshold"}


def make_design(n_persons, n_domains):
    """Each block of ten items has six binary ones, and the domains in equal numbers as far as can be."""
    number = np.arange(60)
    items = {"item": [f"i{k + 1:02d}" for k in number], "categories": np.where(number % 10 < 6, 2, 3)}
    items["domain"] = [f"d{(k + k // 10) % n_domains + 1}" for k in number]
    return ei.booklet_design(n_persons, pd.DataFrame(items), booklets=6)


def choose_parameters(truth, simulator, design, rng):
    """Draw the true values, which stay the same over the replications. An intercept is minus a threshold."""
    ordinal = design.loc[design["categories"] == 3, "item"].unique()
    params = {"threshold[*]": stats.norm(0, 1), "load[*]": stats.uniform(0.5, 2.0)}
    params["threshold[*,0/1]"] = pd.Series(rng.uniform(-2.0, -0.2, len(ordinal)), ordinal)
    params["threshold[*,1/2]"] = stats.uniform(0.2, 1.8)
    if truth == "correlated":
        k = design["domain"].nunique()
        upper = np.ones((k, k))
        while np.linalg.eigvalsh(upper + upper.T + np.eye(k))[0] < 0.1 or upper[0, 0]:
            upper = np.triu(rng.uniform(0.4, 0.8, (k, k)), 1)
        pairs = zip(*np.triu_indices(k, 1), strict=True)
        params |= {f"corr[person,domain[d{a + 1}],domain[d{b + 1}]]": upper[a, b] for a, b in pairs}
    return simulator.draw(params, rng).params


def fit_model(formula, made):
    start = time.thread_time()
    fit = ei.glmm(formula, made.data, **GRADED).fit(n_jobs=1, progress=False)
    found = {name: getattr(fit, name) for name in ["llf", *CRITERIA, "converged"]}
    flags = {"weak": bool(fit.weakly_identified), "boundary": bool(fit.boundary)}
    return found | flags | {"cpu": time.thread_time() - start, "params": fit.params}


def recovery(true, estimates):
    """The paper's two measures: each parameter's RMSE, averaged; and each replication's correlation, averaged."""
    rows = {}
    for kind, prefix in KINDS.items():
        if len(names := true.index[true.index.str.startswith(prefix)]):
            rmse = ((estimates[names] - true[names]) ** 2).mean() ** 0.5
            rows[kind] = {"RMSE": rmse.mean(), "correlation": estimates[names].corrwith(true[names], axis=1).mean()}
    return pd.DataFrame(rows).T


def report(study, true):
    print(f"{len(study)} fits, {study['error'].notna().sum()} failed, {study['cpu'].sum():.0f} s of CPU time")
    for error in study["error"].dropna().unique():
        print(" ", error)
    study = study[study["error"].isna()].astype(dict.fromkeys(["converged", "weak", "boundary"], int))
    by_model = study.groupby(["truth", "analysis"], sort=False)
    counts = by_model[["converged", "weak", "boundary"]].sum()
    print("\nMeans, and counts of fits that converged or were flagged")
    print(by_model[["llf", *CRITERIA, "cpu"]].mean().round(1).join(counts).to_string())
    best = study[CRITERIA] == study.groupby(["truth", "replication"])[CRITERIA].transform("min")
    own = study["truth"] == study["analysis"]
    print("\nReplications in which the true model was chosen")
    print(best[own].groupby(study["truth"], sort=False).sum())
    print("\nRecovery under the true model")
    fits = study[own].groupby("truth", sort=False)["params"]
    print(pd.concat({truth: recovery(true[truth], pd.DataFrame(list(params))) for truth, params in fits}).round(3))


def compare_scores(made, formulas, folder):
    """The paper's score comparisons, on one data set from the bifactor model."""
    fits = {name: ei.glmm(formula, made.data, **GRADED).fit(progress=False) for name, formula in formulas.items()}
    print("\nOne data set from the bifactor model")
    print(ei.compare(**fits).round(1).to_string())
    statistic, pvalue, df = fits["bifactor"].compare_lr_test(fits["second order"])
    print(f"Second order within bifactor: chi-square {statistic:.1f} on {df:.0f} df, p = {pvalue:.2g}")
    scores = {name: fit.scores() for name, fit in fits.items()}
    bifactor, domains = scores["bifactor"], [name for name in made.latent.columns if name != "theta"]
    print(
        f"\nGeneral factor with the one-factor score: r = {bifactor['theta'].corr(scores['one factor']['theta']):.3f}"
    )
    print("\nSpecific factors (rows) with the correlated model's scores")
    print(pd.DataFrame({name: bifactor[domains].corrwith(scores["correlated"][name]) for name in domains}).round(2))
    print("\nThe bifactor scores with each other")
    print(bifactor[["theta", *domains]].corr().round(2))

    # A domain's true ability is what its items measure on average, by the true loadings.
    slopes, true = made.params, {}
    for name in domains:
        own = slopes[slopes.index.str.startswith(f"load[{name},")]
        general = slopes[own.index.str.replace(name, "theta")]
        true[name] = general.mean() * made.latent["theta"] + own.mean() * made.latent[name]
    candidates = {
        "specific factor": bifactor,
        "general factor": pd.DataFrame(dict.fromkeys(domains, bifactor["theta"])),
        "domain score": fits["bifactor"].domain_scores(),
        "correlated": scores["correlated"],
        "second order": scores["second order"],
    }
    print("\nCorrelation with the true domain abilities")
    tracking = {label: frame[domains].corrwith(pd.DataFrame(true)) for label, frame in candidates.items()}
    print(pd.DataFrame(tracking).round(3).to_string())
    if folder:
        ax = ei.plots.plot_scores(scores["one factor"]["theta"], bifactor["theta"], ("One factor", "Bifactor, general"))
        ax.figure.savefig(folder / "general_factor.png", dpi=90)
        ei.plots.plot_loadings(fits["bifactor"]).figure.savefig(folder / "loadings.png", dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one replication, with 900 persons and three domains")
    parser.add_argument("--replications", type=int, help="20 by default")
    parser.add_argument("--jobs", type=int, help="replications at a time")
    parser.add_argument("--out", type=Path, help="a folder for the table of fits and two plots")
    args = parser.parse_args()
    design, rng = make_design(*((900, 3) if args.quick else (2000, 5))), np.random.default_rng(1)
    simulators = {name: ei.Simulator(f, design, categories="categories", **GRADED) for name, f in MODELS.items()}
    true = {name: choose_parameters(name, simulator, design, rng) for name, simulator in simulators.items()}
    study = ei.run_study(
        lambda rng, truth: simulators[truth].draw(true[truth], rng),
        {name: partial(fit_model, formula) for name, formula in MODELS.items()},
        {"truth": list(MODELS)},
        args.replications or (1 if args.quick else 20),
        seed=2,
        n_jobs=args.jobs,
    )
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        study.drop(columns="params").to_csv(args.out / "fits.csv", index=False)
    report(study, true)
    compare_scores(simulators["bifactor"].draw(true["bifactor"], 3), MODELS | {"second order": SECOND_ORDER}, args.out)


if __name__ == "__main__":
    main()
