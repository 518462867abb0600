"""Time scores, M2, item fit and the DIF screen, beside R's mirt if Rscript can load it.

Both start from a fit: mirt is handed our estimates. It is asked for S-X2, infit and outfit, or where responses are
missing for what it can compute. Its DIF() refits for each item, after a fit with free group distributions; our screen
includes such a fit too. A call of mirt is stopped after ``--cap`` seconds of CPU time, and the ratio is then a bound.
Run: python -m tests.benchmarks.measurement [--cap 120] [workload ...]
"""

import argparse
import math
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import explirt as ei
from tests.benchmarks.timing import timed

ONE_FACTOR, BIFACTOR = "(load(item) | person)", "(load(item) | person) + (load(item):domain || person)"
GRADED = {"family": "graded", "thresholds": "item"}
CALLS = {
    "EAP": (lambda fit: fit.scores(), "fscores(model, full.scores.SE = TRUE, QMC = many)"),
    "MAP": (lambda fit: fit.scores("map"), 'fscores(model, "MAP", full.scores.SE = TRUE, QMC = many)'),
    "WLE": (lambda fit: fit.scores("wle"), 'fscores(model, "WLE", full.scores.SE = TRUE, QMC = many)'),
    "M2": (lambda fit: fit.m2(), 'M2(model, type = "C2", QMC = many)$M2'),
    "item fit": (lambda fit: fit.item_fit(), 'itemfit(model, c(if (!anyNA(wide)) "S_X2", "infit"), QMC = many)'),
    "DIF": (lambda fit: fit.dif("group", progress=False), "screen()"),
}
R_SCRIPT = """
suppressMessages(library(mirt))
wide <- read.csv("wide.csv"); group <- wide$group; wide$group <- NULL
given <- as.matrix(read.csv("items.csv", row.names = 1))
n_factors <- sum(startsWith(colnames(given), "a")); many <- n_factors > 3
shape <- if (many) mirt.model(1 * (given[, 1:n_factors] != 0)) else 1
values <- mirt(wide, shape, "graded", pars = "values")
own <- values$item %in% rownames(given)
values$value[own] <- given[cbind(values$item[own], values$name[own])]
model <- mirt(wide, shape, "graded", pars = values, TOL = NaN, verbose = FALSE, quadpts = if (many) 3 else 61)
screen <- function() {
  same <- c(colnames(wide), "free_means", "free_var")
  null <- if (many) bfactor(wide, max.col(given[, 2:n_factors] != 0), group = group, invariance = same, verbose = FALSE)
          else multipleGroup(wide, 1, group, invariance = same, verbose = FALSE)
  DIF(null, grep("^[ad]", colnames(coef(null)[[1]][[1]]), value = TRUE), scheme = "drop", verbose = FALSE)
}
save.image("model.RData", compress = FALSE)
"""
R_TIMING = """
suppressMessages(library(mirt)); load("model.RData"); cat(sum(proc.time()[1:2]), "\\n"); flush(stdout())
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
    domain, group = np.array(list("abcde"))[item % 5], np.where(person % 5 < 3, "a", "b")
    return rows.assign(y=y, person=rows["person"].astype(str), domain=domain, group=group)


def mixed(item):
    return [-0.8, 0.8] if item % 4 == 0 else [0.0, np.inf]


WORKLOADS = {
    "likert": lambda: (f"y ~ {ONE_FACTOR}", simulate(3000, 20, 1, lambda _: [-2.2, -0.8, 0.6, 2.0]), GRADED),
    "bifactor": lambda: (f"y ~ {BIFACTOR}", simulate(2000, 60, 6, mixed, specific=1.0), GRADED),
    "twopl": lambda: (f"y ~ 0 + item + {ONE_FACTOR}", simulate(100_000, 40, 1, lambda _: [0.0]), {}),
    "correlated": lambda: ("y ~ (load(item):domain | person)", simulate(2000, 60, 6, mixed, shared=0.6), GRADED),
}


def hand_to_mirt(fit, data, folder):
    items = fit.item_view
    above = np.cumsum(items.probabilities(np.zeros(len(items.factors)))[:, :0:-1, 0], axis=1)[:, ::-1]
    names = [f"a{k + 1}" for k in range(len(items.factors))] + [f"d{k + 1}" for k in range(above.shape[1])]
    pd.DataFrame(np.hstack([items.slopes, stats.logistic.ppf(above)]), items.labels, names).to_csv(folder / "items.csv")
    wide = data.pivot(index="person", columns="item", values="y")
    wide.assign(group=data.groupby("person")["group"].first()).to_csv(folder / "wide.csv", index=False)
    return subprocess.run(["Rscript", "-e", R_SCRIPT], cwd=folder, capture_output=True).returncode == 0


def time_in_mirt(call, folder, cap, wall, cpu):
    command, pipes = ["Rscript", "-e", R_TIMING.format(call=call)], dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        limit = math.ceil(float(process.stdout.readline()) + cap)
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (limit, limit))
        output, errors = process.communicate()
    if process.returncode == -signal.SIGKILL:
        return f"mirt over {cap:g} s of CPU: over {cap / cpu:.0f}x by CPU"
    if process.returncode:
        return f"mirt fails: {' '.join(errors.split())[:90]}"
    theirs, their_cpu, *value = map(float, output.split("\n")[-2].split())
    agrees = f"; its statistic is {value[0]:.2f}" if value else ""
    return f"mirt {theirs:.2f} s: {theirs / wall:.0f}x ({their_cpu / cpu:.0f}x by CPU){agrees}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--cap", type=float, default=120, help="CPU seconds for each call of mirt; 0 leaves it out")
    args = parser.parse_args()
    for name in args.workloads:
        formula, data, options = WORKLOADS[name]()
        fit, fitting, cpu = timed(lambda: ei.glmm(formula, data, **options).fit(progress=False), 2)  # noqa: B023
        print(f"{name}: the fit takes {fitting:.3f} s (CPU {cpu:.3f})", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            compared = name != "correlated" and args.cap and shutil.which("Rscript")
            compared = compared and hand_to_mirt(fit, data, Path(folder))
            for label, (ours, theirs) in CALLS.items():
                result, wall, cpu = timed(lambda: ours(fit), 3)  # noqa: B023
                value = f"M2 = {result.statistic:.2f} on {result.df} df; " if label == "M2" else ""
                peer = time_in_mirt(theirs, folder, args.cap, wall, cpu) if compared else ""
                print(f"  {label:9}{wall:8.4f} s (CPU {cpu:.4f}; {wall / fitting:.2f} fits)  {value}{peer}", flush=True)


if __name__ == "__main__":
    main()
