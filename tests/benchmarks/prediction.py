"""Time predictions, marginal effects, plausible values and scores, as multiples of the fit's own time.

Run: python -m tests.benchmarks.prediction [WORKLOAD ...]
"""

import sys
from functools import partial

import numpy as np

import explirt as ei
from tests.benchmarks import workloads
from tests.benchmarks.timing import timed


def verbal_aggression(rng, scale):
    return "y ~ btype + situ + mode + anger + male + (1 | person)", ei.datasets.load("verbagg"), {}


def background(rng, scale):
    """A tenth of the survey, with free loadings and a latent regression on country and seven other covariates."""
    _, data, options = workloads.survey(rng, scale / 10)
    person, ids = data["person"].factorize()
    columns = {f"index{k}": rng.normal(size=len(ids))[person] for k in range(5)}
    columns |= {"female": rng.integers(2, size=len(ids))[person], "age": rng.integers(14, 18, len(ids))[person]}
    regression = " + ".join(["country", *columns])
    return "y ~ (load(item) | person)", data.assign(**columns), options | {"latent_regression": regression}


WORKLOADS = {make.__name__: make for make in [verbal_aggression, workloads.explanatory, background, workloads.survey]}
CALLS = {
    "get_margeff": lambda fit: fit.get_margeff(),
    "10 plausible values": lambda fit: fit.plausible_values(10, seed=1),
    "scores": lambda fit: fit.scores(),
    "predict": lambda fit: fit.predict(),
    "predict, averaged": lambda fit: fit.predict(effects="average"),
    "get_prediction, averaged": lambda fit: fit.get_prediction(effects="average").summary_frame(),
    "get_prediction": lambda fit: fit.get_prediction().summary_frame(),
    "simulate": lambda fit: fit.simulate(1),
}


def fit_to(formula, data, options):
    return ei.glmm(formula, data, **options).fit(progress=False)


def main(names):
    for name in names:
        small = fit_to(*WORKLOADS[name](np.random.default_rng(1), 0.05))
        for call in CALLS.values():  # Compiles the kernels.
            call(small)
        run = partial(fit_to, *WORKLOADS[name](np.random.default_rng(1), 1))
        fit, *of_fit = timed(run, 2)
        print(f"{name}: {fit.nobs:,} rows; the fit takes {of_fit[0]:.3f} s ({of_fit[1]:.3f} s of CPU)")
        for label, call in CALLS.items():
            taken = np.array(timed(partial(call, fit))[1:])  # A second call would find the modes already there.
            wall, cpu = taken / of_fit
            print(f"  {label:26}{taken[0]:7.3f} s {wall:6.2f} fits ({cpu:.2f} by CPU time)", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or WORKLOADS)
