"""Running kernels on all cores with results that do not depend on how many there are."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice, repeat
from typing import Any, Self, TypeVar

import joblib
import scipy.linalg  # noqa: F401  (loads scipy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from explirt.errors import ModelError

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_blas_threads(counts: Iterable[int]) -> None:
    for library, count in zip(_blas_libraries(), counts, strict=False):
        library.set_num_threads(count)
        # threadpoolctl 3.8 ignores all other threads until this one lets go, and another may close the last block.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@cache
def _cores() -> int:
    return int(joblib.cpu_count())


class Threads:
    """A pool that lives for one ``with`` block, because a global pool hangs in a forked child.

    BLAS is held to one thread inside the block: its own threads would fight the pool's and change the last bits.

    Parameters
    ----------
    n_jobs : int, optional
        Threads to use. ``None`` and -1 mean all cores, -2 all but one.
    """

    _lock = threading.Lock()
    _open_blocks = 0
    _blas_threads: tuple[int, ...] = ()

    def __init__(self, n_jobs: int | None = None) -> None:
        n_jobs = -1 if n_jobs is None else n_jobs
        if isinstance(n_jobs, bool) or not hasattr(n_jobs, "__index__") or n_jobs == 0:
            raise ModelError(f"n_jobs={n_jobs!r} is not valid. Give a number of threads, or -1 for all cores.")
        self.count = n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        with Threads._lock:
            if Threads._open_blocks == 0:
                Threads._blas_threads = tuple(library.num_threads for library in _blas_libraries())
                _set_blas_threads(repeat(1))
            Threads._open_blocks += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._pool is not None:
                self._pool.shutdown(cancel_futures=True)
                self._pool = None
        finally:
            with Threads._lock:
                Threads._open_blocks -= 1
                if Threads._open_blocks == 0:
                    _set_blas_threads(Threads._blas_threads)
        # Ctrl-C inside a kernel that returns several arrays comes out of numba wrapped in SystemErrors.
        while isinstance(error, SystemError):
            if isinstance(error := error.__cause__, KeyboardInterrupt):
                raise error from None

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Yield ``function(task)`` in the order of the tasks, holding only a few results at a time."""
        tasks = list(tasks)
        if self.count == 1 or len(tasks) == 1:
            yield from map(function, tasks)
            return
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.count)
        waiting = iter(tasks)
        running: deque[Future[Result]] = deque(self._pool.submit(function, t) for t in islice(waiting, 3 * self.count))
        while running:
            result = running.popleft().result()
            running.extend(self._pool.submit(function, task) for task in islice(waiting, 1))
            yield result
