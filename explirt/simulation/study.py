"""A Monte Carlo study: conditions by replications by analyses, with failures kept on record."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas
from explirt.errors import ModelError, listing, require_count
from explirt.numerics.jobs import run_jobs, spawn_seeds
from explirt.numerics.threads import Threads

_FIRST, _LAST = ("replication", "analysis"), ("error", "warnings", "seconds")


def run_study(
    generate: Callable[..., Any],
    analyse: Callable[[Any], Any] | Mapping[Any, Callable[[Any], Any]],
    conditions: Any = None,
    replications: int = 100,
    *,
    seed: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Generate and analyse many data sets.

    Parameters
    ----------
    generate : callable
        ``generate(rng, **condition)`` makes one data set, taking all its randomness from ``rng``.
    analyse : callable or mapping of callables
        Each takes what ``generate`` returned, and gives a number, a mapping or Series of values, or a frame of
        several rows. Analyses in a mapping see the same data and fail separately.
    conditions : mapping or DataFrame, optional
        Lists of values, which are crossed; or a frame with a row for each condition.
    replications : int
        For each condition. Raising it leaves the earlier replications as they were.
    seed : int or Generator, optional
    n_jobs : int, optional
        Replications at a time; all cores by default. They run on threads, unless ``joblib.parallel_config`` chooses
        another backend. The values do not depend on either.
    progress : bool, optional

    Returns
    -------
    DataFrame
        The condition, ``replication`` (from 1), ``analysis`` if several are named, and the values; then ``error``
        and ``warnings``, which are missing where there were none, and the analysis's wall time in ``seconds``. A
        failed analysis keeps its row.
    """
    analyses = dict(analyse) if isinstance(analyse, Mapping) else {None: analyse}
    if not (analyses and all(map(callable, [generate, *analyses.values()]))):
        raise ModelError("generate must be a function, and analyse a function or a mapping from names to functions.")
    require_count("replications", replications)
    cases = _cases(conditions)
    tasks = [
        (case, number, rng)
        for case, stream in zip(cases, spawn_seeds(seed, len(cases)), strict=True)
        for number, rng in enumerate(stream.spawn(replications), 1)
    ]
    done = run_jobs(partial(_replicate, generate, analyses), tasks, "Study", Threads(n_jobs).count, progress)
    table = pd.DataFrame([row for rows in done for row in rows])
    return table[[*table.columns.drop(list(_LAST)), *_LAST]]


def _cases(conditions: Any) -> list[dict[str, Any]]:
    if conditions is None or isinstance(conditions, Mapping):
        given = conditions or {}
        levels = [list(values) if pd.api.types.is_list_like(values) else [values] for values in given.values()]
        cases = [dict(zip(given, values, strict=True)) for values in product(*levels)]
    else:
        cases = as_pandas(conditions, "conditions").to_dict("records")
    if not cases:
        raise ModelError("conditions= has an empty list of values. Give each one or more.")
    if taken := [name for name in cases[0] if name in _FIRST + _LAST or not isinstance(name, str)]:
        raise ModelError(f"A condition cannot be named {listing(taken)}. Choose another name.")
    return cases


def _replicate(generate: Any, analyses: dict[Any, Any], task: tuple[dict[str, Any], int, Any]) -> list[dict[str, Any]]:
    (case, number, rng), rows = task, []
    data, made = _attempt(lambda: generate(rng, **case))
    for name, analysis in analyses.items():
        keys = {**case, "replication": number} | ({} if name is None else {"analysis": name})
        if made["error"]:
            rows.append(keys | made | {"error": f"In generate: {made['error']}", "seconds": np.nan})
            continue
        found, record = _attempt(lambda: _rows(analysis(data), keys))  # noqa: B023  (called at once)
        record["warnings"] = "\n".join(filter(None, [made["warnings"], record["warnings"]])) or None
        rows += [keys | row | record for row in found or [{}]]
    return rows


def _rows(found: Any, keys: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(found, pd.DataFrame):
        unlabelled = found.index.names == [None] and found.index.dtype.kind == "i"
        rows = found.reset_index(drop=unlabelled).to_dict("records")
    else:
        rows = [dict(found) if isinstance(found, Mapping | pd.Series) else {"value": found}]
    if taken := [name for row in rows[:1] for name in row if name in (*keys, *_LAST)]:
        raise ModelError(f"The analysis returns {listing(taken)}, which the study's own columns use. Rename it.")
    return list(rows)


def _attempt(call: Callable[[], Any]) -> tuple[Any, dict[str, Any]]:
    value, error, start = None, None, time.perf_counter()
    with _Listener.listening() as heard:
        try:
            value = call()
        except Exception as failure:
            error = f"{type(failure).__name__}: {failure}"
    notes = "\n".join(dict.fromkeys(heard)) or None
    return value, {"error": error, "warnings": notes, "seconds": time.perf_counter() - start}


class _Listener:
    """Gives each thread its own warnings. ``catch_warnings`` changes global state, so all threads share one."""

    _lock, _local, _shared, _users = threading.Lock(), threading.local(), ExitStack(), 0

    @classmethod
    @contextmanager
    def listening(cls) -> Iterator[list[str]]:
        with cls._lock:
            if cls._users == 0:
                cls._shared.enter_context(warnings.catch_warnings(action="always"))
                warnings.showwarning = partial(cls._hear, warnings.showwarning)
            cls._users += 1
        outer, cls._local.heard = getattr(cls._local, "heard", None), []
        try:
            yield cls._local.heard
        finally:
            cls._local.heard = outer
            with cls._lock:
                cls._users -= 1
                if cls._users == 0:
                    cls._shared.close()

    @classmethod
    def _hear(cls, show: Any, message: Any, category: type[Warning], *place: Any) -> None:
        if getattr(cls._local, "heard", None) is None:
            show(message, category, *place)
        else:
            cls._local.heard.append(f"{category.__name__}: {message}")
