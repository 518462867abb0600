"""Time scores, M2 and item fit, beside R's mirt if Rscript can load it.

mirt is handed our estimates, so only its scoring and testing are timed, each call for at most ``--cap`` seconds. It is
asked for S-X2, infit and outfit, or where responses are missing for what it can compute. Our times start from a fit.
Run: python -m tests.benchmarks.measurement [--cap 120] [workload ...]
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import explirt as ei

ONE_FACTOR, BIFACTOR = "(load(item) | person)", "(load(item) | person) + (load(item):domain || person)"
GRADED = {"family": "graded", "thresholds": "item"}
CALLS = {
    "EAP": (lambda fit: fit.scores(), "fscores(model, full.scores.SE = TRUE, QMC = many)"),
    "MAP": (lambda fit: fit.scores("map"), 'fscores(model, "MAP", full.scores.SE = TRUE, QMC = many)'),
    "WLE": (lambda fit: fit.scores("wle"), 'fscores(model, "WLE", full.scores.SE = TRUE, QMC = many)'),
    "M2": (lambda fit: fit.m2(), 'M2(model, type = "C2", QMC = many)$M2'),
    "item fit": (lambda fit: fit.item_fit(), 'itemfit(model, c(if (!anyNA(wide)) "S_X2", "infit"), QMC = many)'),
}
R_SCRIPT = """
suppressMessages(library(mirt))
wide <- read.csv("wide.csv"); given <- as.matrix(read.csv("items.csv", row.names = 1))
n_factors <- sum(startsWith(colnames(given), "a")); many <- n_factors > 3
shape <- if (many) mirt.model(1 * (given[, 1:n_factors] != 0)) else 1
values <- mirt(wide, shape, "graded", pars = "values")
own <- values$item %in% rownames(given)
values$value[own] <- given[cbind(values$item[own], values$name[own])]
model <- mirt(wide, shape, "graded", pars = values, TOL = NaN, verbose = FALSE, quadpts = if (many) 3 else 61)
saveRDS(list(model = model, wide = wide, many = many), "model.rds", compress = FALSE)
"""
R_TIMING = """
suppressMessages(library(mirt)); attach(readRDS("model.rds")); cat("ready\\n"); flush(stdout())
time <- system.time(found <- {call})
cat(time[["elapsed"]], time[["user.self"]] + time[["sys.self"]], if (length(found) == 1) found, "\\n")
"""


def simulate(n_persons, n_items, n_booklets, cuts, specific=0.0, shared=None):
    """Draw graded responses in five domains; ``cuts`` gives each item's thresholds, about its own centre."""
    rng, rows = np.random.default_rng(1), ei.booklet_design(n_persons, n_items, n_booklets)
    person, item = pd.factorize(rows["person"])[0], pd.factorize(rows["item"], sort=True)[0]
    theta = rng.normal(size=(n_persons, 6))
    own = theta[person, item % 5]
    general = theta[person, 5] if shared is None else np.sqrt(shared) * theta[person, 5] + np.sqrt(1 - shared) * own
    latent = rng.uniform(0.8, 2.0, n_items)[item] * general + specific * own + rng.normal(0, 0.7, n_items)[item]
    latent += stats.logistic.rvs(size=len(rows), random_state=rng)
    y = np.sum(latent[:, None] > np.array([cuts(j) for j in range(n_items)])[item], axis=1)
    return rows.assign(y=y, person=rows["person"].astype(str), domain=np.array(list("abcde"))[item % 5])


def mixed(item):
    return [-0.8, 0.8] if item % 4 == 0 else [0.0, np.inf]


WORKLOADS = {
    "likert": lambda: (f"y ~ {ONE_FACTOR}", simulate(3000, 20, 1, lambda _: [-2.2, -0.8, 0.6, 2.0]), GRADED),
    "bifactor": lambda: (f"y ~ {BIFACTOR}", simulate(2000, 60, 6, mixed, specific=1.0), GRADED),
    "twopl": lambda: (f"y ~ 0 + item + {ONE_FACTOR}", simulate(100_000, 40, 1, lambda _: [0.0]), {}),
    "correlated": lambda: ("y ~ (load(item):domain | person)", simulate(2000, 60, 6, mixed, shared=0.6), GRADED),
}


def timed(call, repeats=3):
    """Return the result, the best wall time and the best CPU time."""
    times = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        result = call()
        times.append([time.perf_counter(), time.process_time()] - start)
    return result, *np.min(times, axis=0)


def hand_to_mirt(fit, data, folder):
    items = fit.item_view
    above = np.cumsum(items.probabilities(np.zeros(len(items.factors)))[:, :0:-1, 0], axis=1)[:, ::-1]
    names = [f"a{k + 1}" for k in range(len(items.factors))] + [f"d{k + 1}" for k in range(above.shape[1])]
    pd.DataFrame(np.hstack([items.slopes, stats.logistic.ppf(above)]), items.labels, names).to_csv(folder / "items.csv")
    data.pivot(index="person", columns="item", values="y").to_csv(folder / "wide.csv", index=False)
    return subprocess.run(["Rscript", "-e", R_SCRIPT], cwd=folder, capture_output=True).returncode == 0


def time_in_mirt(call, folder, cap, wall, cpu):
    command, pipes = ["Rscript", "-e", R_TIMING.format(call=call)], dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        process.stdout.readline()
        try:
            output, errors = process.communicate(timeout=cap)
        except subprocess.TimeoutExpired:
            process.kill()
            return f"mirt over {cap:g} s: over {cap / wall:.0f}x"
    if process.returncode:
        return f"mirt fails: {' '.join(errors.split())[:90]}"
    theirs, their_cpu, *value = map(float, output.split("\n")[-2].split())
    agrees = f"; its statistic is {value[0]:.2f}" if value else ""
    return f"mirt {theirs:.2f} s: {theirs / wall:.0f}x ({their_cpu / cpu:.0f}x by CPU){agrees}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--cap", type=float, default=120, help="seconds for each call of mirt; 0 leaves it out")
    args = parser.parse_args()
    for name in args.workloads:
        formula, data, options = WORKLOADS[name]()
        fit, fitting, cpu = timed(lambda: ei.glmm(formula, data, **options).fit(progress=False), 2)  # noqa: B023
        print(f"{name}: the fit takes {fitting:.3f} s (CPU {cpu:.3f})", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            compared = name != "correlated" and args.cap and shutil.which("Rscript")
            compared = compared and hand_to_mirt(fit, data, Path(folder))
            for label, (ours, theirs) in CALLS.items():
                result, wall, cpu = timed(lambda: ours(fit))  # noqa: B023
                value = f"M2 = {result.statistic:.2f} on {result.df} df; " if label == "M2" else ""
                peer = time_in_mirt(theirs, folder, args.cap, wall, cpu) if compared else ""
                print(f"  {label:9}{wall:8.4f} s (CPU {cpu:.4f}; {wall / fitting:.2f} fits)  {value}{peer}", flush=True)


if __name__ == "__main__":
    main()
