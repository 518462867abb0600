"""Time mixed models, from the long frame to results with standard errors, beside each peer that is installed.

Run: python -m tests.benchmarks.glmm [workload ...] [--seed 1] [--scale 1] [--cap 600] [--python PATH]
"""

import argparse
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import explirt as ei
from tests.benchmarks import peers
from tests.benchmarks.workloads import WORKLOADS

ALSO_BY_LAPLACE = ("tree", "crossed")


def fit(formula, data, options, n_quad):
    results = ei.glmm(formula, data, **options).fit(n_quad=n_quad, progress=False)
    return results.llf, results.bse


def measure(call):
    """Return the result, the peak megabytes of a first call, and the best seconds of later ones."""
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    times = []
    while len(times) < 5 and sum(times) < 5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return result, peak, min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of persons")
    parser.add_argument("--cap", type=float, default=600, help="seconds for each peer; 0 leaves them out")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has the peers from PyPI")
    args = parser.parse_args()
    fit(*WORKLOADS["tree"](np.random.default_rng(0), 0.1), "auto")  # Compiling is not counted as memory.
    for name in args.workloads:
        formula, data, options = WORKLOADS[name](np.random.default_rng(args.seed), args.scale)
        print(f"{name}: {len(data):,} rows, {data.memory_usage(deep=True).sum() / 1e6:.0f} MB")
        ours = []
        for n_quad in ("auto", 1) if name in ALSO_BY_LAPLACE else ("auto",):
            (llf, _), peak, seconds = measure(partial(fit, formula, data, options, n_quad))
            print(f"  {f'explirt, n_quad={n_quad}':26}{seconds:9.3f} s {llf:14.3f}  peak {peak:.0f} MB", flush=True)
            ours.append(seconds)
        with tempfile.TemporaryDirectory() as folder:
            rivals = peers.PEERS.get(name, []) if args.cap else []
            if rivals:
                data.to_csv(Path(folder) / "data.csv", index=False)
            for peer in rivals:
                if found := peers.run(peer, formula, folder, args.cap, args.python):
                    seconds, llf, version = found
                    label, ratios = f"{peer[0]} {peer[1]} {version}", ", ".join(f"{seconds / s:.1f}x" for s in ours)
                    print(f"  {label:26}{seconds:9.3f} s {llf or np.nan:14.3f}  {ratios}", flush=True)


if __name__ == "__main__":
    main()
