"""Is fast intelligence the same as slow intelligence?

The models are those of Ivailo Partchev and Paul De Boeck's talk "Estimating hierarchical structure GLMM item response
models in R". Their data are not public, so these are simulated, from their design and their estimates.
"""

import argparse
import textwrap

import numpy as np
import pandas as pd
from scipy.special import expit

import explirt as ei

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="simulate 400 persons by 16 items, and fit fewer nodes")
parser.add_argument("--seed", type=int, default=2011)
options = parser.parse_args()
pd.set_option("display.width", 200, "display.max_columns", 30, "display.precision", 3)

N_PERSONS, N_ITEMS = (400, 16) if options.quick else (726, 34)
TRUTH = pd.Series({"variance, slow": 1.19, "variance, fast": 2.77, "correlation": 0.87})
N_QUAD = 5 if options.quick else "auto"


def say(text):
    print(f"\n{textwrap.fill(text, 110)}\n")


def simulate(rng):
    """Give each response a time, and an accuracy that depends on whether the time is below the item's median."""
    sd = np.sqrt([1.5, TRUTH["variance, slow"], TRUTH["variance, fast"]])
    correlation = np.array([[1, -0.15, 0.05], [-0.15, 1, TRUTH["correlation"]], [0.05, TRUTH["correlation"], 1]])
    speed, slow, fast = rng.multivariate_normal(
        np.zeros(3), np.outer(sd, sd) * correlation, N_PERSONS, method="cholesky"
    ).T
    general = rng.uniform(-1.5, 1.5, N_ITEMS)
    specific, quickness = 0.3 + 0.3 * general + rng.normal(0, 0.4, N_ITEMS), 0.5 * general + rng.normal(0, 0.5, N_ITEMS)
    time = 15 * np.exp(-0.3 * (speed[:, None] + quickness + rng.logistic(size=(N_PERSONS, N_ITEMS))))
    eta = general + np.where(time < np.median(time, axis=0), fast[:, None] + specific, slow[:, None])
    person, item = np.indices(time.shape).reshape(2, -1)
    right = rng.random(time.shape) < expit(eta)
    names = np.array([f"i{k + 1:02}" for k in range(N_ITEMS)])
    return pd.DataFrame({"person": person, "item": names[item], "time": time.ravel(), "y": right.ravel().astype(int)})


def recode(data, within):
    nodes = ei.ItemTree.slow_fast("time", within).recode(data)
    nodes["kind"] = np.where(nodes["node"] == "speed", "speed", "accuracy")
    for node in ("slow", "fast"):
        nodes[node] = (nodes["node"] == node).astype(int)
    nodes["general"] = nodes["slow"] + nodes["fast"]
    return nodes


def fit(formula, nodes):
    return ei.glmm(formula, nodes).fit(n_quad=N_QUAD)


def spreads(results):
    return results.summary_frame().filter(regex=r"^(sd|corr)\[", axis=0)[["estimate", "se"]]


data = simulate(np.random.default_rng(options.seed))
say(
    f"The data are simulated: {N_PERSONS} persons by {N_ITEMS} items. The variances of slow and fast accuracy and "
    "their correlation are the talk's estimates for verbal analogies; the other values are made up. Each response is "
    "slow or fast by its item's median time, and then wrong or right:"
)
print(ei.ItemTree.slow_fast("time", "item"))
nodes = recode(data, "item")

say(
    "Items (I) and persons (P) have three parameters each, or two if slow and fast accuracy share one. With two for "
    "items, fast responses may still be easier by a constant."
)
FORMULAS = {
    "3I-3P": "y ~ 0 + item:node + (0 + node | person)",
    "2I-3P": "y ~ 0 + item:kind + fast + (0 + node | person)",
    "3I-2P": "y ~ 0 + item:node + (0 + kind | person)",
    "2I-2P": "y ~ 0 + item:kind + fast + (0 + kind | person)",
}
fits = {name: fit(formula, nodes) for name, formula in FORMULAS.items()}
full = fits["3I-3P"]
table = pd.DataFrame(
    {name: [FORMULAS[name], r.llf, r.aic, r.bic] for name, r in fits.items()}, ["formula", "llf", "aic", "bic"]
).T
tests = {name: tuple(full.compare_lr_test(fits[name])) for name in list(fits)[1:]}
print(table.infer_objects().join(pd.DataFrame(tests, ["LR against 3I-3P", "pvalue", "df"]).T).to_string(na_rep=""))

say("The full model against the values that made the data:")
names = ["sd[person,node[slow]]", "sd[person,node[fast]]", "corr[person,node[slow],node[fast]]"]
value, power = full.params[names].to_numpy(), np.array([2, 2, 1])
recovery = pd.DataFrame({"truth": TRUTH, "estimate": value**power})
recovery["se"] = power * value ** (power - 1) * full.bse[names].to_numpy()
recovery["SEs off"] = (recovery["estimate"] - recovery["truth"]) / recovery["se"]
print(recovery)
print("\nAll within three standard errors:", bool((recovery["SEs off"].abs() < 3).all()))

say("The share of each kind of answer that it expects on three items, in the population:")
items = pd.DataFrame({"item": ["i01", "i02", "i03"]}).set_index("item", drop=False)
print(ei.ItemTree.slow_fast("time", "item").probabilities(full, items, effects="average"))

say("Random persons and random items. Half of each item's responses are fast, so items do not differ in speed here:")
print(spreads(fit("y ~ 0 + node + (0 + node | person) + (0 + slow + fast | item)", nodes)))

say(
    "The same model, as a general accuracy and a specific one that is added to it in fast responses. They correlate "
    "positively, which is why the fast variance is the larger:"
)
print(spreads(fit("y ~ 0 + node + (0 + kind + fast | person) + (0 + general + fast | item)", nodes)))

say(
    "Splitting within persons makes half of every person's responses fast. That forces the variance of their speed to "
    "zero, and its correlations then have no meaning. Now it is the items that differ in speed. The accuracies come "
    "closer together than in the truth, because this split mixes the two kinds of response that were simulated:"
)
within = fit("y ~ 0 + node + (0 + node | person) + (0 + node | item)", recode(data, "person"))
print(spreads(within))
print("\nOn the boundary:", ", ".join(within.boundary))
