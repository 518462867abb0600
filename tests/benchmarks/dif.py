"""Time the DIF screen beside R's mirt, if Rscript can load it. Run: python -m tests.benchmarks.dif [--cap SECONDS]

explirt is timed from the long frame: the fit, and the tests of all items. mirt has no score test for DIF with group
differences in ability, so it is timed on its own route: a fit with equal items and free distributions, then DIF() with
scheme="drop", which refits for each item. Only one item is refitted, and its time is multiplied by the number of items.
A stage that passes the cap is stopped and counted at the cap, so the ratio is then a lower bound.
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

GRADED = {"family": "graded", "thresholds": "item"}
# The formula, its options, and the numbers of persons, items, booklets and categories.
WORK = {
    "likert": ("y ~ (load(item) | person)", GRADED, 3000, 20, 1, [5]),
    "bifactor": ("y ~ (load(item) | person) + (load(item):domain || person)", GRADED, 2000, 60, 6, [2, 2, 2, 3, 3]),
    "twopl": ("y ~ 0 + item + (load(item) | person)", {}, 100_000, 40, 1, None),
}
R_CODE = """
suppressMessages(library(mirt))
x <- read.csv("x.csv"); group <- x$group; x$group <- NULL; domain <- read.csv("domain.csv")$domain
same <- c(colnames(x), "free_means", "free_var")
timed <- function(call) { seconds <- system.time(value <- call)[["elapsed"]]; cat(seconds, "\\n"); value }
cat("ready\\n")
null <- timed(if (BIFACTOR) bfactor(x, domain, group = group, invariance = same, verbose = FALSE)
              else multipleGroup(x, 1, group, invariance = same, verbose = FALSE))
free <- grep("^[ad]", colnames(coef(null)[[1]][[1]]), value = TRUE)[coef(null)[[1]][[1]][1, ] != 0]
one <- timed(DIF(null, free, scheme = "drop", items2test = 1, verbose = FALSE))
"""


def make_data(formula, options, n_persons, n_items, n_booklets, categories):
    number = np.arange(n_items)
    items = pd.DataFrame({"item": [f"i{k:02d}" for k in number], "domain": [f"d{(k + k // 10) % 5}" for k in number]})
    persons = pd.DataFrame(
        {"person": [f"p{k}" for k in range(n_persons)], "group": np.resize(list("aabbb"), n_persons)}
    )
    design = ei.booklet_design(persons, items.assign(k=np.resize(categories or 2, n_items)), n_booklets)
    simulator = ei.Simulator(formula, design, categories=categories and "k", latent_regression="group", **options)
    params = {"*": stats.uniform(-1.6, 1.4), "load[*]": stats.uniform(0.7, 0.9), "mean[*]": 0.0, "mean[theta,*]": -0.5}
    params |= {f"threshold[*,{k}/{k + 1}]": stats.uniform(k - 1, 0.5) for k in range(1, max(categories or [2]) - 1)}
    return simulator.draw(params, 1).data


def seconds(formula, options, data):
    """Return the best wall and CPU times of the fit, and of the screen."""
    times = []
    for _ in range(2):
        clock = [(time.perf_counter(), time.process_time())]
        fit = ei.glmm(formula, data, **options).fit(progress=False)
        clock.append((time.perf_counter(), time.process_time()))
        fit.dif("group", progress=False)
        times.append(np.diff([*clock, (time.perf_counter(), time.process_time())], axis=0))
    return np.min(times, axis=0)


def seconds_in_mirt(data, bifactor, cap):
    """Return the seconds for the null fit and for one item, as far as mirt got; None if it is absent or fails."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        wide = data.pivot(index="person", columns="item", values="y")
        wide.assign(group=data.groupby("person")["group"].first()).to_csv(Path(folder) / "x.csv", index=False)
        (data.groupby("item")["domain"].first().str[1].astype(int) + 1).to_csv(Path(folder) / "domain.csv")
        (Path(folder) / "dif.R").write_text(R_CODE.replace("BIFACTOR", str(bifactor).upper()))
        try:
            run = subprocess.run(["Rscript", "dif.R"], cwd=folder, capture_output=True, timeout=cap + 10, check=False)
        except subprocess.TimeoutExpired as stopped:  # The ten spare seconds are for starting R and reading the data.
            done = [float(word) for word in (stopped.stdout or b"").split()[1:]]
            return [*done, max(cap - sum(done), 0.0), 0.0][:2], True
    return ([float(word) for word in run.stdout.split()[-2:]], False) if run.returncode == 0 else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORK))
    parser.add_argument("--cap", type=float, default=120, help="mirt's seconds for each workload; 0 leaves it out")
    args = parser.parse_args()
    for name in args.names:
        formula, options, _, n_items, *_ = WORK[name]
        data = make_data(*WORK[name])
        fit, screen = seconds(formula, options, data)
        print(f"{name:9} fit {fit[0]:.2f} s ({fit[1]:.2f} CPU), screen {screen[0]:.2f} s ({screen[1]:.2f} CPU)")
        if peer := args.cap and seconds_in_mirt(data, name == "bifactor", args.cap):
            (null, one), stopped = peer
            total, bound = null + n_items * one, "stopped at the cap; at least " if stopped else ""
            print(f"{'':9} mirt {null:.1f} s + {n_items} x {one:.1f} s: {bound}{total / (fit[0] + screen[0]):.0f}x")
        elif args.cap:
            print(f"{'':9} mirt is not installed, or failed")


if __name__ == "__main__":
    main()
