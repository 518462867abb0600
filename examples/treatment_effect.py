"""The effect of a programme on a latent outcome, in a simulated trial that randomises 100 schools.

The test's items are analysed as they are, with no scores in between. Pupils of one school are alike, so the errors
must allow for schools: by clustering, or by a school effect in the model. ``--replications 2000`` repeats the trial
and counts how often each kind of 95% interval covers the true effect.
"""

import argparse

import joblib
import numpy as np
import pandas as pd
from statsmodels.iolib.summary2 import summary_col

import explirt as ei

EFFECT = 0.25  # On the logit scale, where the SD within an arm, given the pretest, is 1.
SCHOOLS, ITEMS, SCHOOL_SHARE = 100, 20, 0.2
FIXED = "y ~ 0 + item + treated + pretest"
BY_SCHOOL = {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}


def simulate_trial(rng):
    """Treat half of the schools, which have 10 to 30 pupils each, and give every pupil the test."""
    school = np.repeat(np.arange(SCHOOLS), rng.integers(10, 31, SCHOOLS))
    treated, pretest = rng.permutation(np.arange(SCHOOLS) % 2)[school], rng.normal(size=len(school))
    ability = EFFECT * treated + 0.5 * pretest + np.sqrt(SCHOOL_SHARE) * rng.normal(size=SCHOOLS)[school]
    ability += np.sqrt(1 - SCHOOL_SHARE) * rng.normal(size=len(school))
    correct = ability[:, None] - np.linspace(-1.5, 1.5, ITEMS) + rng.logistic(size=(len(school), ITEMS)) > 0
    answers = pd.DataFrame(correct.astype(int), columns=[f"q{j + 1:02d}" for j in range(ITEMS)])
    return ei.to_long(answers.assign(school=school, treated=treated, pretest=pretest), items=list(answers))


def analyse(data):
    """Print the regression table, and the effect in SDs of the latent outcome."""
    model = ei.glmm(f"{FIXED} + (1 | person)", data)
    fits = {
        "Model-based": model.fit(),
        "Clustered": model.fit(**BY_SCHOOL),
        "School effects": ei.glmm(f"{FIXED} + (1 | school) + (1 | person)", data).fit(),
    }
    table = summary_col(
        list(fits.values()),
        model_names=list(fits),
        float_format="%.3f",
        regressor_order=["treated", "pretest", "sd[person,Intercept]", "sd[school,Intercept]"],
        drop_omitted=True,
        info_dict={"Pupils": lambda fit: f"{fit.n_units}", "Responses": lambda fit: f"{fit.nobs}"},
    )
    print(
        fits["Clustered"].delta_method(lambda p: {"effect in SDs": p["treated"] / p["sd[person,Intercept]"]}).round(3)
    )
    print(fits["Clustered"].cov_kwds["description"])
    print(table)


def replicate(rng):
    """Run one more trial, and give the effect's row of the results under each kind of error."""
    model = ei.glmm(f"{FIXED} + (1 | person)", simulate_trial(rng))
    fits = {"model-based": model.fit(n_jobs=1), "clustered": model.fit(n_jobs=1, **BY_SCHOOL)}
    return pd.DataFrame({name: fit.summary_frame().loc["treated"] for name, fit in fits.items()}).T


def coverage(replications, seed, n_jobs):
    """Summarise many trials. The result depends on the seed, and not on the number of workers."""
    jobs = (joblib.delayed(replicate)(rng) for rng in np.random.default_rng(seed).spawn(replications))
    trials = pd.concat(joblib.Parallel(n_jobs, prefer="threads")(jobs))
    trials["covers"] = (trials["lower"] <= EFFECT) & (trials["upper"] >= EFFECT)
    return trials.groupby(level=0, sort=False).agg(
        mean_estimate=("estimate", "mean"),
        sd_of_estimates=("estimate", "std"),
        mean_se=("se", "mean"),
        coverage=("covers", "mean"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=0, help="trials in the study of coverage")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=-1, help="workers; all cores by default")
    parser.add_argument("--quick", action="store_true", help="a study of only 5 replications")
    options = parser.parse_args()
    if replications := 5 if options.quick else options.replications:
        print(f"The true effect is {EFFECT}. Over {replications} trials:")
        print(coverage(replications, options.seed, options.jobs).round(4), end="\n\n")
    analyse(simulate_trial(np.random.default_rng(options.seed)))


if __name__ == "__main__":
    main()
