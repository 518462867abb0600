"""Do the PISA 2006 reading items fit a Rasch model, and do the country ranks survive if not?

The steps are those of Svend Kreiner's talk "Model fit and robustness? A critical look at the foundation of the PISA
project", on booklet 6.
"""

import argparse
import textwrap
import warnings
from pathlib import Path

import pandas as pd
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import explirt as ei

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use the talk's five countries and 100 subsets")
parser.add_argument("--figures", type=Path, help="a folder to save the plots in")
options = parser.parse_args()
pd.set_option("display.width", 200, "display.max_columns", 30, "display.precision", 3)

UNITS = {
    "R055": "Q02 Q03 Q05",
    "R067": "Q01 Q04 Q05",
    "R104": "Q01 Q02 Q05",
    "R111": "Q01 Q06B",
    "R219": "Q02",
    "R220": "Q01 Q04 Q05 Q06",
    "R227": "Q01 Q02T Q03 Q06",
}
FIVE = ["CAN", "FRA", "DNK", "JPN", "GBR"]


def items_of(units):
    return [unit + question for unit in units for question in UNITS[unit].split()]


def say(text):
    print(f"\n{textwrap.fill(text, 110)}\n")


def keep(plot, name, *arguments):
    if options.figures:
        options.figures.mkdir(parents=True, exist_ok=True)
        plot(*arguments).figure.savefig(options.figures / f"rasch_{name}.png", dpi=90)


students = ei.datasets.load("pisa2006_full").query("booklet == 6").dropna(subset=items_of(UNITS))
if options.quick:
    students = students[students["country"].isin(FIVE)]
data = ei.to_long(students[["person", "country", "school", "weight", *items_of(UNITS)]], items=items_of(UNITS))
data["unit"] = data["item"].str[:4]
n_countries = students["country"].nunique()
say(
    f"The data: {len(students):,} students from {n_countries} countries who have all 20 of the talk's items. The talk "
    "had 30,605 students from 56 countries, and kept partial credit. The public extract has 26 countries and scores "
    "every item 0 or 1, so its numbers differ and ranks have less room to move. It does not record the item types "
    "(information, interpretation, reflection), so that split is left out. Tests treat students as independent; "
    "means and ranks use the sampling weights."
)

say("1. Overall tests (slide 6).")
rasch = ei.ConditionalRasch(data).fit()
by_score, by_country = rasch.andersen_test(cut="balanced"), rasch.andersen_test(by="country")
print("Low against high scores:", by_score)
print("Between countries:      ", by_country)
two_sets = [items_of(["R055", "R104", "R111", "R227"]), items_of(["R067", "R219", "R220"])]
print("Between two item sets:  ", rasch.martin_loef_test(two_sets))
keep(by_score.plot, "model_check")
keep(by_country.plot, "model_check_countries")
with warnings.catch_warnings():
    warnings.simplefilter("ignore", PerfectSeparationWarning)  # Such countries are counted below.
    tests = [ei.ConditionalRasch(part).fit().andersen_test(cut="balanced") for _, part in data.groupby("country")]
n_rejected, n_doubtful = sum(test.pvalue < 0.05 for test in tests), sum(len(test.empty) > 0 for test in tests)
print(f"Low against high scores within each country: {n_rejected} of {n_countries} reject at 5%.")
print(f"In {n_doubtful} of them a score group has an unused category, which makes the p-value approximate.")

say("2. Item fit and DIF by country, with p-values adjusted for the false discovery rate (slide 7).")
items = rasch.item_table(by="country")
print(items.round(3))

say("3. Ranks on named sets of reading units (slides 12 and 13).")
ranking = rasch.ranking("country", weights="weight")
sets = ["R055+R067", "R104+R111", "R219+R220+R227", "R055+R104+R111+R227", "R067+R219+R220"]
named = ranking.on_subsets({name: items_of(name.split("+")) for name in sets})
print(named.loc[FIVE].astype(int))

say("4. Ranks on random subsets of 14 items, in the data and in data simulated from the Rasch model (slides 14-16).")
subsets = ranking.random_subsets(14, 100 if options.quick else 1000, seed=2006)
spread = subsets.summary_frame()
print(spread.loc[FIVE].round(2))
print("\nSubsets by Denmark's rank:", subsets.observed["DNK"].astype(int).value_counts().sort_index().to_dict())

say("5. Ranks on the five items that favour a country most, and least (slide 17).")
extremes = ranking.extremes(5)
print(extremes.loc[FIVE, ["rank", "favoured", "disfavoured"]].astype(int))
keep(subsets.plot, "rank_ranges", extremes)

say("6. Better models: DIF by country, then dependence within reading units, by BIC (slides 20 and 21).")
search = rasch.stepwise(dif="country", within="unit")
print(search.table)
print(ei.compare(rasch=rasch, dif=search.after_dif, final=search.final)[["df_modelwc", "llf", "bic"]].round(1))

say("7. Latent means and ranks under the better models (slides 22 and 23).")
print(search.final.latent_distribution("country", weights="weight", cluster="school").loc[FIVE])
models = ranking.under_models(dif=search.after_dif, final=search.final)
print("\nCountries by change of rank:", models["final_change"].astype(int).value_counts().sort_index().to_dict())
keep(ranking.plot_against, "rank_against_rank", models["final"].rename("with DIF and dependence"))

say("Which of the talk's conclusions hold on these data? (slides 6, 8 and 24)")
n_dif, moves = (items["clr_p"] < 0.001).sum(), models["final_change"].abs()
ratio = spread["sd"].mean() / spread["simulated_sd"].mean()
conclusions = [
    (
        "The items do not fit a Rasch model",
        by_score.pvalue < 0.001,
        f"CLR {by_score.statistic:.0f} on {by_score.df} df",
    ),
    (
        "It is rejected in nearly every country",
        n_rejected / n_countries > 0.9,
        f"{n_rejected} of {n_countries}",
    ),
    ("There is very strong evidence of DIF for all items", n_dif == len(items), f"{n_dif} of {len(items)} at 0.1%"),
    ("Ranks are not invariant over item subsets", ratio > 1.25, f"their SD is {ratio:.1f} times that under the model"),
    (
        "Better models change some ranks considerably",
        moves.max() >= 5,
        f"{(moves > 0).sum()} of {n_countries} countries move, by up to {moves.max():.0f} places",
    ),
]
for claim, holds, evidence in conclusions:
    print(f"{'Holds' if holds else 'Not shown':10}{claim}: {evidence}.")
