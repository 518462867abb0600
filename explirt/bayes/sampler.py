"""The No-U-Turn sampler of nutpie, on any log density with a gradient."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from explirt.bayes.extra import require
from explirt.errors import ModelError, require_count
from explirt.numerics.progress import progress_bar
from explirt.numerics.threads import Threads

# From ArviZ's name for each record of the sampler to nutpie's.
_STATS = {"diverging": "diverging", "energy": "energy", "lp": "logp", "n_steps": "n_steps", "tree_depth": "depth"}


@dataclass(frozen=True)
class Chains:
    """Draws after warm-up.

    Attributes
    ----------
    values : ndarray, shape (chains, draws, parameters)
    stats : dict of ndarray, shapes (chains, draws)
        The sampler's records, under ArviZ's names.
    """

    values: np.ndarray
    stats: dict[str, np.ndarray]


def sample_nuts(
    log_density: Callable[[np.ndarray], tuple[float, np.ndarray]],
    initial: Callable[[np.random.Generator], np.ndarray],
    *,
    draws: int,
    tune: int,
    chains: int,
    target_accept: float,
    rng: np.random.Generator,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Chains:
    """Run chains on threads. The draws depend on ``rng`` and not on ``n_jobs``.

    Parameters
    ----------
    log_density : callable
        Gives the log density and its gradient at a point without bounds. It should release the GIL.
    initial : callable
        Draws a starting point.
    """
    for argument, value, least in (("draws", draws, 25), ("tune", tune, 25), ("chains", chains, 1)):
        require_count(argument, value, least)
    if not 0 < target_accept < 1:
        raise ModelError(f"target_accept={target_accept!r} must lie between 0 and 1.")
    nutpie, size = require("nutpie"), len(initial(rng))

    def start_chain() -> Any:
        # Python would build and discard its state for nutpie's thread at every gradient, which takes a third of the
        # time. A hold that is never released keeps that state, at the price of some 10 kB a thread.
        ctypes.pythonapi.PyGILState_Ensure()
        return log_density

    with progress_bar("Sampling", progress, chains * (tune + draws), "draw") as bar:

        def record(point: np.ndarray) -> dict[str, np.ndarray]:
            bar.update()
            return {"point": point}

        model = require("nutpie.compiled_pyfunc").from_pyfunc(
            size,
            start_chain,
            lambda *_: record,
            [np.dtype(float)],
            [(size,)],
            ["point"],
            make_initial_point_fn=lambda seed: initial(np.random.default_rng(seed)),
        )
        # Left to block, nutpie would answer an interrupt with half-filled chains.
        running = nutpie.sample(
            model,
            draws=int(draws),
            tune=int(tune),
            chains=int(chains),
            cores=min(chains, Threads(n_jobs).count),
            seed=int(rng.integers(2**63)),
            target_accept=target_accept,
            save_warmup=False,
            progress_bar=False,
            blocking=False,
        )
        try:
            trace = running.wait()
        except KeyboardInterrupt:
            running.cancel()
            raise
    return Chains(trace.posterior["point"].to_numpy(), {k: trace.sample_stats[v].to_numpy() for k, v in _STATS.items()})
