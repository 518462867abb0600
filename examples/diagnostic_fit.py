"""DINA against the LCDM on the ECPE grammar test, by maximum likelihood and by sampling."""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import explirt as ei

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--figures", type=Path, help="a folder to write the plots to")
parser.add_argument("--quick", action="store_true", help="take too few draws to trust")
options = parser.parse_args()
pd.set_option("display.width", 160, "display.max_columns", 20, "display.precision", 3)

# 2,922 examinees answered 28 items that need morphosyntactic, cohesive or lexical rules.
data, q_matrix = ei.datasets.load("ecpe"), ei.datasets.load("ecpe_q")
models = {kind: ei.DCM(data, q_matrix, kind) for kind in ("dina", "lcdm")}

print("1. Maximum likelihood. DINA is the LCDM with only an intercept and the highest term for each item.\n")
fits = {kind: model.fit() for kind, model in models.items()}
print(ei.compare(**fits), end="\n\n")
print(pd.DataFrame({kind: vars(fit.m2()) for kind, fit in fits.items()}).T)

print("\n2. The posteriors, compared by how well they predict a person who is left out.\n")
settings = {"draws": 100, "tune": 60, "chains": 2} if options.quick else {}
if options.quick:
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.simplefilter("ignore", ei.errors.AccuracyWarning)
posteriors = {kind: model.fit_bayes(seed=1, **settings) for kind, model in models.items()}
print(ei.compare(**posteriors), end="\n\n")
for kind, posterior in posteriors.items():
    check = posterior.ppmc()
    print(f"{kind}: raw-score chi-square {check.statistic:.0f}, p-value {check.pvalue:.4f}")
print("\nNeither model expects as many very low and very high scores as there are:\n")
print(posteriors["lcdm"].ppmc().counts.loc[[5, 6, 7, 8, 27, 28]])

print("\n3. The LCDM both ways: who has mastered what, and how reliable is a classification?\n")
lcdm = {"maximum likelihood": fits["lcdm"], "posterior": posteriors["lcdm"]}
for method in ("prevalence", "reliability"):
    print(pd.concat({way: getattr(fit, method)() for way, fit in lcdm.items()}, axis=1), end="\n\n")
print(posteriors["lcdm"].attribute_probabilities().head())

if options.figures:
    options.figures.mkdir(parents=True, exist_ok=True)
    for plot in ("profiles", "items", "ppmc"):
        getattr(posteriors["lcdm"], f"plot_{plot}")().figure.savefig(options.figures / f"dcm_{plot}.png", dpi=80)
