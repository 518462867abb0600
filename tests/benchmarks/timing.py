"""Timing a call, here or in R."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np


def timed(call, repeats=1):
    """Return the result, the best wall time and the best CPU time; the first repeat pays for compiling."""
    times = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        result = call()
        times.append([time.perf_counter(), time.process_time()] - start)
    return result, *np.min(times, axis=0)


def numbers_from_r(code, **frames):
    """Run code in a folder that has each frame as a CSV file, and read its last line; None if R cannot run it."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in frames.items():
            frame.to_csv(Path(folder) / f"{name}.csv", index=False)
        run = subprocess.run(["Rscript", "-e", code], cwd=folder, capture_output=True, text=True, check=False)
    return [float(word) for word in run.stdout.splitlines()[-1].split()] if run.returncode == 0 else None
