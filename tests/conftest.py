"""Settings for the whole suite. They are made before numpy loads, and child processes inherit them."""

import os

os.environ.setdefault("MPLBACKEND", "agg")

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core, so by default neither BLAS nor explirt's own pools should start threads.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ.setdefault(name, "1")
    os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
