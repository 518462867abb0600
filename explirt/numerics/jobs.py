"""Many independent jobs at once, through joblib, so that any of its backends can run them."""

from collections.abc import Callable, Sequence
from typing import Any

import joblib
import numpy as np

from explirt.numerics.progress import progress_bar


def spawn_seeds(seed: Any, count: int) -> list[np.random.Generator]:
    """Give each job its own stream, so that results depend on the seed and not on the workers."""
    if isinstance(seed, np.random.RandomState):  # It has no seed sequence to spawn from.
        seed = seed.randint(2**31, size=4)
    return np.random.default_rng(seed).spawn(count)


def run_jobs(
    function: Callable[[Any], Any],
    tasks: Sequence[Any],
    description: str,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> list[Any]:
    """Return ``function(task)`` for each task.

    Threads are the default, since kernels release the GIL; ``joblib.parallel_config`` chooses another backend.
    """
    parallel = joblib.Parallel(n_jobs=-1 if n_jobs is None else n_jobs, prefer="threads", return_as="generator")
    results = []
    with progress_bar(description, progress, len(tasks), "job") as bar:
        for result in parallel(joblib.delayed(function)(task) for task in tasks):
            results.append(result)
            bar.update()
    return results
