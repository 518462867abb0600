"""Country means in PISA 2006 reading, with sampling weights, replicate errors and plausible values."""

import argparse
import textwrap

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import explirt as ei

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use four countries and five plausible values")
options = parser.parse_args()
pd.set_option("display.width", 200, "display.max_columns", 30, "display.precision", 3)
N_VALUES = 5 if options.quick else 10


def say(text):
    print(f"\n{textwrap.fill(text, 110)}\n")


students = ei.datasets.load("pisa2006_full")
if options.quick:
    students = students[students["country"].isin(["AUT", "DNK", "FIN", "FRA"])]
data = ei.to_long(students, items=[name for name in students if name.startswith("R")])
students = students.set_index("person")[["country", "school", "weight"]]
say(
    f"The data: {len(data):,} responses of {len(students):,} students in {students['country'].nunique()} countries. "
    "Each had a booklet with some of the 28 reading items, scored 0 or 1. The results are in logits, and are not the "
    "official ones, which use partial credit, the other domains and many background variables."
)

by_school = {"cov_type": "cluster", "cov_kwds": {"groups": "school", "strata": "country"}}
groups = ei.glmm("y ~ 0 + item + country + (1 | gr(person, by=country))", data, weights="weight").fit(**by_school)
countries = sorted(students["country"].unique())
effects = [f"country[T.{country}]" for country in countries]
means = pd.DataFrame({"mean": groups.params, "se": groups.bse}).reindex(effects).set_axis(countries)
means.loc[countries[0], "mean"] = 0.0
means["sd"] = [groups.params[f"sd[person,Intercept,{country}]"] for country in countries]
say(
    f"A weighted Rasch model with a mean and an SD for each country. Means are differences from {countries[0]}, and "
    "errors are clustered by school:"
)
print(means.sort_values("mean", ascending=False).to_string(na_rep=""))

say("Denmark against Austria, the two countries whose 80 Fay replicate weights come with the data:")
pair = ei.glmm("y ~ 0 + item + country + (1 | person)", data[data["country"].isin(["AUT", "DNK"])], weights="weight")
COVARIANCES = {
    "as if a simple random sample": ("nonrobust", None),
    "allowing for the weights": ("HC0", None),
    "and for schools": ("cluster", {"groups": "school"}),
    "replicate weights": (
        "replicate",
        {"weights": ei.datasets.load("pisa2006_replicates"), "method": "fay", "rho": 0.5},
    ),
}
fits = {name: pair.fit(cov_type=kind, cov_kwds=keywords) for name, (kind, keywords) in COVARIANCES.items()}
print(pd.DataFrame({name: fit.summary_frame().loc["country[T.DNK]"] for name, fit in fits.items()}).T)
say(
    "The replicates know the strata within which schools were drawn, which clustering alone does not. In the chance "
    "of a correct answer, the difference is:"
)
print(fits["replicate weights"].get_margeff().summary_frame())

say(f"{N_VALUES} plausible values for each student, from the model with all the countries:")
values = groups.plausible_values(N_VALUES, seed=2006)
print(values.head(3))

say("A weighted regression on each, clustered by school and pooled by Rubin's rules, beside the model's own means:")
students = students.join(values)
clusters = {"groups": pd.factorize(students["school"])[0]}
pooled = ei.pool(
    smf.wls(f"{name} ~ country", students, weights=students["weight"]).fit(cov_type="cluster", cov_kwds=clusters)
    for name in values
)
table = pooled.summary_frame().loc[effects[1:], ["estimate", "se", "fmi"]].set_axis(countries[1:])
print(table.join(means[["mean", "se"]].add_prefix("model ")))
say(
    "The pooled errors are the smaller. The values were drawn with the model's means taken as known, and so each "
    "student's value leans towards their country and away from their school, which the model does not hold. For the "
    "means themselves, report the model's errors."
)

say(
    "Plausible values also give what the model has no parameter for. The share of students in the lowest fifth overall:"
)
cuts = np.quantile(students[values.columns], 0.2, axis=0, weights=students["weight"], method="inverted_cdf")
is_low = (students[values.columns] < cuts).mean(axis=1) * students["weight"]
print(
    (is_low.groupby(students["country"]).sum() / students.groupby("country")["weight"].sum()).sort_values().to_string()
)
