"""How a family's kernel is called.

A family's kernel describes one row: ``f(eta, tau) = log P(y | eta, tau)``, at many values of the predictor
``eta``. ``tau`` holds the family's own coefficients that the row depends on, such as thresholds::

    kernel(row, eta, n, order, value, out)

``row`` is a line of `Family.table`. For each node q the kernel adds to ``value[0, q]`` and multiplies
``value[1, q]``, so that ``f = row[CONSTANT] + added + log(multiplier)``: a long test then needs few logarithms.
The multiplier stays above 1e-18. Derivatives go to ``out``:

======================  ===========================================  ========
line of ``out``         derivative                                   order
======================  ===========================================  ========
``D1``, ``D2``          first and second in eta                      1 and 2
``D3``                  third in eta                                 2
``own(t, j, 0)``        first in ``tau[j]``, of t coefficients       1 and 2
``own(t, j, 1 or 2)``   that, once or twice more in eta              2
``pair(t, i, j)``       second in ``tau[i]`` and ``tau[j]``, j <= i  2
======================  ===========================================  ========
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from explirt.numerics.jit import kernel
from explirt.numerics.lane_math import log
from explirt.numerics.lanes import LANES, View, caller, carve, inlined, keyed, lanes, padded, views

LINK, Y, TRIALS, SIZE, CONSTANT, AUX, TAU = 0, 1, 2, 3, 4, 5, 7
D1, D2, D3 = 0, 1, 2
BATCH = 16  # Rows in one call: enough to hide its cost, and few enough that their multipliers cannot underflow.

_LINE, _LINES, _WHOLE = View(types.float64, 1), View(types.float64, 2), types.intp
_OUTCOMES, _PLACES = View(types.int32, 1), View(types.intp, 1)
_SIGNATURE = _WHOLE(_LINES, _OUTCOMES, _WHOLE, _LINE, _WHOLE, _WHOLE, _LINE, _WHOLE, _LINE, _PLACES, _WHOLE)
call_family = caller(_SIGNATURE)
row_kernel: Any = None  # `compiled` puts a family's kernel here, in a copy of `_batch`.


@inlined
def own(t: int, j: int, in_eta: int) -> int:
    """Find the derivative in ``tau[j]``, taken ``in_eta`` more times in eta."""
    return 3 + in_eta * t + j


@inlined
def pair(t: int, i: int, j: int) -> int:
    """Find the second derivative in ``tau[i]`` and ``tau[j]``, for j <= i."""
    return 3 + 3 * t + i * (i + 1) // 2 + j


@inlined
def n_lines(t: Any, order: int) -> Any:
    """Count the lines of ``out``."""
    return 3 + t if order < 2 else 3 + 3 * t + t * (t + 1) // 2


def _batch(table, outcome, count, eta, n, order, value, step, out, at, used):  # type: ignore[no-untyped-def]
    """Run the kernel on ``count`` rows of n nodes each, and return how much of ``out`` is then used.

    Row r takes ``value`` from ``r * step`` on, and leaves in ``at[r]`` where its derivatives begin.
    """
    for r in range(count):
        row, at[r] = table[outcome[r]], used
        row_kernel(row, carve(eta, r * n, 0)[0], n, order, carve(value, r * step, n), carve(out, used, n))
        used += n * n_lines(int(row[SIZE]), order) if order > 0 else 0
    return used


@cache
def compiled(function: Callable[..., None]) -> Any:
    """Compile the loop around one family's kernel. A closure would do, but numba does not cache those."""
    batch = FunctionType(_batch.__code__, {**globals(), "row_kernel": function})
    source = hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).hexdigest()[:10]
    batch.__qualname__ = f"{function.__name__}_{source}"
    options = {"error_model": "numpy", "fastmath": {"contract"}}
    try:
        return numba.cfunc(_SIGNATURE, cache=True, **options)(keyed(batch))
    except RuntimeError:  # No folder is writable.
        return numba.cfunc(_SIGNATURE, **options)(batch)


class _Rows(NamedTuple):
    table: np.ndarray
    outcome: np.ndarray
    eta: np.ndarray
    result: np.ndarray
    padded_eta: np.ndarray
    value: np.ndarray
    out: np.ndarray
    at: np.ndarray


def evaluate_rows(address: int, table: np.ndarray, outcome: np.ndarray, eta: np.ndarray, order: int) -> np.ndarray:
    """Give each row's own log-probability and derivatives; see `Family.evaluate`."""
    (rows, nodes), lines = eta.shape, n_lines(table.shape[1] - TAU, order)
    kept, room = 1 + lines * (order > 0), BATCH * padded(nodes)
    result = np.zeros((rows * kept, nodes))
    given = table, np.require(outcome, np.int32, ["C", "W"]), np.require(eta, float, ["C", "W"]), result
    scratch = np.zeros(room), np.zeros(2 * room), np.zeros(lines * room), np.zeros(BATCH, np.intp)
    _evaluate(address, _Rows(*given, *scratch), rows, nodes, kept, order)
    return result.reshape(rows, kept, nodes)


@kernel
@keyed
def _evaluate(address: int, arrays: Any, rows: int, nodes: int, kept: int, order: int) -> None:
    table, outcome, eta, result, padded_eta, values, out, at = views(arrays)
    n = (nodes + LANES - 1) // LANES * LANES
    value = carve(values, 0, n)
    for first in range(0, rows, BATCH):
        count = min(BATCH, rows - first)
        for r in range(count):
            for q in lanes(n):
                value[2 * r, q], value[2 * r + 1, q] = table[outcome[first + r], CONSTANT], 1.0
            for node in range(nodes):
                padded_eta[r * n + node] = eta[first + r, node]
        call_family(
            address, (table, carve(outcome, first, 0)[0], count, padded_eta, n, order, values, 2 * n, out, at, 0)
        )
        for r in range(count):
            for q in lanes(n):
                value[2 * r, q] += log(value[2 * r + 1, q])
            for node in range(nodes):
                result[(first + r) * kept, node] = value[2 * r, node]
            for line in range(n_lines(int(table[outcome[first + r], SIZE]), order) if order > 0 else 0):
                for node in range(nodes):
                    result[(first + r) * kept + 1 + line, node] = out[at[r] + line * n + node]
