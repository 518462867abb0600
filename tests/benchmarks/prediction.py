"""Time predictions, marginal effects and plausible values, as multiples of the fit's own time.

Run: python -m tests.benchmarks.prediction [WORKLOAD ...]
"""

import sys
import time

import numpy as np
import pandas as pd

import explirt as ei


def survey(n_persons):
    """Fifty-six countries; each student gets 8 of 28 items, six of which give partial credit."""
    rng = np.random.default_rng(1)
    person = np.repeat(np.arange(n_persons), 8)
    item, country = (4 * person + np.tile(np.arange(8), n_persons)) % 28, rng.integers(56, size=n_persons)[person]
    ses = rng.normal(size=n_persons)[person]
    eta = (
        rng.normal(0, 0.5, 56)[country] + 0.3 * ses + rng.normal(0, 1.1, n_persons)[person] - rng.normal(size=28)[item]
    )
    latent = eta + rng.logistic(size=len(eta))
    y = (latent > 0).astype(int) + ((latent > 1.2) & (item % 5 == 0))
    names = np.array([f"n{k:02}" for k in range(56)], object)
    return pd.DataFrame({"person": person, "item": names[item], "country": names[country], "ses": ses, "y": y})


def trial(n_persons):
    """Thirty items in a random order, with covariates of persons and of rows."""
    rng = np.random.default_rng(2)
    person, item = np.divmod(np.arange(n_persons * 30), 30)
    columns = {"treated": person % 2, "taught": item % 2, "ses": rng.normal(size=n_persons)[person]}
    data = pd.DataFrame(
        {"person": person, "item": item.astype(str), "position": rng.integers(30, size=len(item))} | columns
    )
    eta = (
        rng.normal(size=30)[item] + 1.3 * rng.normal(size=n_persons)[person] + 0.4 * data["ses"] + 0.2 * data["treated"]
    )
    return data.assign(y=eta + rng.logistic(size=len(item)) > 0)


CREDIT = {"family": "partial_credit", "thresholds": "item"}
WORKLOADS = {
    "survey": (survey, 400_000, "y ~ country + (1 | person)", CREDIT),
    "survey with ses": (survey, 400_000, "y ~ (1 | person)", CREDIT | {"latent_regression": "country + ses"}),
    "trial": (trial, 5000, "y ~ 0 + item + treated + treated:taught + ses + position + (1 | person)", {}),
}
CALLS = {
    "get_margeff": lambda fit: fit.get_margeff(),
    "10 plausible values": lambda fit: fit.plausible_values(10, seed=1),
    "predict": lambda fit: fit.predict(),
    "predict, averaged": lambda fit: fit.predict(effects="average"),
    "get_prediction, averaged": lambda fit: fit.get_prediction(effects="average").summary_frame(),
    "get_prediction": lambda fit: fit.get_prediction().summary_frame(),
    "simulate": lambda fit: fit.simulate(1),
}


def timed(call, *arguments):
    """Return the result, and the wall and CPU seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    result = call(*arguments)
    return result, [time.perf_counter(), time.process_time()] - start


def main(names):
    for name in names:
        make, size, formula, options = WORKLOADS[name]

        def fit_to(data, formula=formula, options=options):
            return ei.glmm(formula, data, **options).fit(progress=False)

        small = fit_to(make(2000))
        for call in CALLS.values():  # Compiles the kernels.
            call(small)
        fit, of_fit = timed(fit_to, make(size))
        print(f"{name}: {fit.nobs:,} rows; the fit takes {of_fit[0]:.2f} s ({of_fit[1]:.2f} s of CPU)")
        for label, call in CALLS.items():
            seconds = timed(call, fit)[1]
            wall, cpu = seconds / of_fit
            print(f"  {label:26}{seconds[0]:7.2f} s {wall:6.2f} fits ({cpu:.2f} by CPU time)", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or WORKLOADS)
