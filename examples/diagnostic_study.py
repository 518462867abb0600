"""Thompson's simulation of absolute and relative fit for Bayesian diagnostic models.

Data from the DINA model or the LCDM are fitted by both, for 2 or 3 attributes, 5 or 7 items an attribute and 500 or
1,000 persons: 32 conditions. The study asks how often M2 and the raw-score predictive check flag a model, and how
often LOO picks the generating one. It uses the original's priors. To see what they cost, M2 is also taken at the
maximum-likelihood estimates, and DINA data are also fitted with flat priors on guessing and slipping.

    python examples/diagnostic_study.py --replications 50 --output study.csv

Results are appended to the output file after each replication, and a later run goes on from there.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.tools.sm_exceptions import ModelWarning

import explirt as ei

DESIGN = ["generated", "attributes", "items", "persons"]
CONDITIONS = list(itertools.product(["dina", "lcdm"], [2, 3], [5, 7], [500, 1000]))
PRIORS = {
    "dina": "measr",
    "lcdm": {"intercept": stats.norm(-1.5, 1), "main_effect": stats.lognorm(1), "interaction": stats.norm(0, 2)},
}
# Tallied from the results in W. J. Thompson's repository bdcm-simulation: 400 data sets from each model.
PUBLISHED = {
    "M2 flags DINA": (0.215, 0.900),
    "M2 flags LCDM": (0.0475, 0.0325),
    "PPMC flags DINA": (0.0575, 0.8525),
    "PPMC flags LCDM": (0.0175, 0.0),
    "LOO rule is right": (0.750, 1.0),
    "Lowest LOO is right": (0.215, 1.0),
}
PUBLISHED_PREDICTIVE_VALUES = {"M2": (0.753, 0.964), "PPMC": (0.919, 0.952)}


def simulate(rng, generated, n_attributes, per_attribute, n_persons):
    """Draw a Q-matrix, item parameters and responses. Classes are equally likely."""
    mastery = rng.integers(0, 2, (n_persons, n_attributes))
    q, logits = [], []
    for own, position in itertools.product(range(n_attributes), range(per_attribute)):
        needed = [own]
        if position >= 3 and rng.random() < 0.9:
            needed.append(rng.choice(np.delete(np.arange(n_attributes), own)))
        held, intercept = mastery[:, needed], rng.uniform(-3, 0.6)
        if generated == "dina":
            gain = held.all(axis=1) * rng.uniform(1 if len(needed) == 1 else 0, 5)
        else:
            effects = rng.uniform(1, 5, len(needed))
            gain = held @ effects + (held.sum(axis=1) == 2) * rng.uniform(-effects.min(), 2)
        q.append(np.isin(np.arange(n_attributes), needed))
        logits.append(intercept + gain)
    y = rng.random((len(q), n_persons)) < special.expit(logits)
    item, person = np.indices(y.shape)
    return pd.DataFrame({"person": person.ravel(), "item": item.ravel(), "y": y.ravel()}), pd.DataFrame(q)


def replicate(replication, condition, draws, n_jobs):
    """Fit the models to one data set."""
    rng = np.random.default_rng([replication, CONDITIONS.index(condition)])
    data, q = simulate(rng, *condition)
    row, posteriors = {"replication": replication, **dict(zip(DESIGN, condition, strict=True))}, {}
    runs = {kind: (kind, priors) for kind, priors in PRIORS.items()}
    if condition[0] == "dina":
        runs["flat"] = ("dina", None)
    for name, (kind, priors) in runs.items():
        model = ei.DCM(data, q, kind)
        fit = model.fit_bayes(priors, draws=draws, tune=250, chains=2, seed=rng, n_jobs=n_jobs, progress=False)
        row |= {f"m2_{name}": fit.m2().pvalue, f"ppp_{name}": fit.ppmc().pvalue}
        row |= {f"r_hat_{name}": fit.summary_frame()["r_hat"].max(), f"divergences_{name}": fit.divergences}
        if name == kind:
            row[f"ml_m2_{name}"] = model.fit(n_jobs=n_jobs, progress=False).m2().pvalue
        posteriors[name] = fit
    for name in [name for name in runs if name != "lcdm"]:
        table = ei.compare(lcdm=posteriors["lcdm"], dina=posteriors[name])
        row[f"lcdm_gain_over_{name}"] = table.elpd["lcdm"] - table.elpd["dina"]
        row[f"se_over_{name}"] = table.se_diff.max()
    return row


def outcomes(results):
    """Turn p-values and LOO differences into decisions. The LOO rule takes the LCDM if it wins by 2.5 SE."""
    lcdm_is_true, decisions = results.generated == "lcdm", {}
    for test, prefix in {"M2": "m2", "PPMC": "ppp", "M2 at the ML estimate": "ml_m2"}.items():
        decisions |= {f"{test} flags {kind.upper()}": results[f"{prefix}_{kind}"] < 0.05 for kind in PRIORS}
    for name, suffix in {"dina": "", "flat": ", flat priors"}.items():
        gain, se = results[f"lcdm_gain_over_{name}"], results[f"se_over_{name}"]
        found = {
            "M2 flags DINA": results[f"m2_{name}"] < 0.05,
            "PPMC flags DINA": results[f"ppp_{name}"] < 0.05,
            "LOO rule is right": (gain > 2.5 * se) == lcdm_is_true,
            "Lowest LOO is right": (gain > 0) == lcdm_is_true,
        }
        decisions |= {label + suffix: flags.astype(float).where(gain.notna()) for label, flags in found.items()}
    return pd.DataFrame(decisions).astype(float)


def report(results):
    """Print each rate with its Monte Carlo error, beside the published one."""
    decisions, table = outcomes(results), {}
    for position, generated in enumerate(["dina", "lcdm"]):
        own = decisions[results.generated == generated]
        table[f"{generated.upper()} data"] = pd.DataFrame(
            {
                "rate": own.mean(),
                "se": np.sqrt(own.mean() * (1 - own.mean()) / own.count()),
                "published": pd.Series({name: rates[position] for name, rates in PUBLISHED.items()}),
            },
            index=decisions.columns,
        )
    print(f"Replications: {results.replication.nunique()}; data sets: {len(results)}")
    print(pd.concat(table, axis=1).to_string(float_format="{:.3f}".format, na_rep=""))
    misfit = {"DINA": results.generated == "lcdm", "LCDM": pd.Series(False, results.index)}
    truth = pd.concat(misfit)
    for test, (positive, negative) in PUBLISHED_PREDICTIVE_VALUES.items():
        flags = pd.concat({kind: decisions[f"{test} flags {kind}"] == 1 for kind in misfit})
        print(
            f"{test}: {truth[flags].mean():.3f} of flags are right (published {positive:.3f}), "
            f"and {1 - truth[~flags].mean():.3f} of passes ({negative:.3f})."
        )
    by_condition = decisions[list(PUBLISHED)].groupby([results[name] for name in DESIGN]).mean()
    print(f"\nBy condition\n{by_condition.round(2).to_string()}")
    r_hat, divergences = (results.filter(like=name).stack().dropna() for name in ("r_hat", "divergences"))
    print(f"\nOf {len(r_hat)} runs, {sum(r_hat > 1.05)} had an R-hat above 1.05 and {sum(divergences > 0)} diverged.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replications", type=int, default=2)
    parser.add_argument("--output", type=Path, help="a CSV file to append to")
    parser.add_argument("--jobs", type=int, help="chains to run at once")
    parser.add_argument("--quick", action="store_true", help="one short replication of two conditions")
    options = parser.parse_args()
    if options.replications < 1:
        parser.error("--replications must be 1 or more")
    if options.quick and options.output:
        parser.error("--quick takes no --output, so that a short run cannot be mixed into a full one")
    conditions, count, draws = (CONDITIONS[::8], 1, 100) if options.quick else (CONDITIONS, options.replications, 500)
    done = [pd.read_csv(options.output)] if options.output and options.output.exists() else []
    for category in (ModelWarning, ei.errors.ExplirtWarning):  # Each run's R-hat and divergences are recorded instead.
        warnings.simplefilter("ignore", category)
    for replication in range(done[0].replication.max() + 1 if done else 0, count):
        done.append(pd.DataFrame([replicate(replication, condition, draws, options.jobs) for condition in conditions]))
        if options.output:
            done[-1].to_csv(options.output, mode="a", header=not options.output.exists(), index=False)
    results = pd.concat(done, ignore_index=True)
    report(results[results.replication < count])


if __name__ == "__main__":
    main()
