"""Explanatory and bifactor models of verbal aggression.

316 persons said whether they would want to, or would, curse, scold or shout in four frustrating situations
(De Boeck and Wilson, 2004). Which features of items and persons explain the answers, and is one trait enough?

    python examples/verbal_aggression.py
"""

import argparse
import textwrap

import explirt as ei

EXPLAINED = "y ~ btype + situ + mode + anger + male"
DESCRIBED = "y ~ 0 + item"
FORMULAS = {
    "lltm": f"{EXPLAINED} + (1 | person)",
    "want_and_do": f"{EXPLAINED} + (0 + mode | person)",
    "rasch": f"{DESCRIBED} + (1 | person)",
    "2pl": f"{DESCRIBED} + (load(item) | person)",
    "bifactor": f"{DESCRIBED} + (load(item) | person) + (load(item):btype || person)",
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--quick", action="store_true", help="leave out the bifactor model's summary")
options = parser.parse_args()

data = ei.datasets.load("verbagg")
print("Fitting five models. The first run compiles the kernels, which takes about half a minute.", flush=True)
fits = {name: ei.glmm(formula, data).fit(progress=False) for name, formula in FORMULAS.items()}


def show_comparison(*names):
    table = ei.compare(**{name: fits[name] for name in names})
    print(table.drop(columns=["sabic", "hqic", "reference"]).to_string(float_format="{:.3f}".format, na_rep=""))
    for name, reference in table["reference"][table["against"] != ""].items():
        print(textwrap.fill(f"Reference distribution for {name}: {reference}.", 88, subsequent_indent="  "))


print("\n1. An explanatory model, in which wanting and doing are two correlated traits.\n")
print(fits["want_and_do"].summary())

print("\n2. Does the second trait help?\n")
show_comparison("lltm", "want_and_do")

print("\n3. Without covariates: one trait, or a general trait and one each for cursing, scolding and shouting?\n")
show_comparison("rasch", "2pl", "bifactor")

if not options.quick:
    print("\n4. The bifactor model.\n")
    print(fits["bifactor"].summary())
