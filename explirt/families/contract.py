"""What a response family supplies.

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

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np
from numba import types

from explirt.errors import ModelError, listing
from explirt.numerics.jit import kernel
from explirt.numerics.lane_math import log
from explirt.numerics.lanes import LANES, View, caller, carve, inlined, keyed, lanes, padded, views

LINK, Y, TRIALS, SIZE, CONSTANT, AUX, TAU = 0, 1, 2, 3, 4, 5, 7
D1, D2, D3 = 0, 1, 2
LINK_CODES = {"logit": 0, "probit": 1, "cloglog": 2, "log": 3, "identity": 4}

_LINE, _LINES = View(types.float64, 1), View(types.float64, 2)
_SIGNATURE = types.intp(_LINE, _LINE, types.intp, types.intp, _LINES, _LINES)
call_family = caller(_SIGNATURE)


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


@cache
def _compiled(function: Callable[..., int]) -> Any:
    options = {"error_model": "numpy", "fastmath": {"contract"}}
    try:
        return numba.cfunc(_SIGNATURE, cache=True, **options)(function)
    except RuntimeError:  # No folder is writable.
        return numba.cfunc(_SIGNATURE, **options)(function)


class Family:
    """A response distribution. The defaults describe one with no coefficients of its own.

    Own coefficients come in sets, one for each level of the ``thresholds`` or ``guessing`` column. A set has a
    *natural* scale, which users see, a *working* scale, on which the optimiser moves, and the kernel's ``tau``,
    which is linear in the working scale. Ordinal responses are counted from a level's lowest category.
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    kernel: ClassVar[Any]
    support: ClassVar[str]  # "trials", "categories", "counts" or "reals"
    laplace_is_exact: ClassVar[bool] = False

    def __init__(self, link: str | None = None) -> None:
        if link is not None and link not in self.links:
            raise ModelError(f"The {self.name} family has no link {link!r}. Use {listing(self.links)}.")
        self.link = link or self.links[0]

    @property
    def address(self) -> int:
        """Where the compiled kernel is."""
        return int(_compiled(type(self).kernel).address)

    @property
    def typical_effect(self) -> float:
        """A starting value for an SD or a loading."""
        return 1.0 if self.link == "logit" else 0.6

    def own_names(self, level: str, categories: Sequence[Any]) -> list[str]:
        """Name one set of own coefficients; ``level`` is empty for a shared set."""
        return []

    def own_start(self, counts: np.ndarray, spread: float) -> np.ndarray:
        """Guess a set on the working scale, from its category counts or the residual SD of the predictor."""
        return np.zeros(0)

    def to_natural(self, working: np.ndarray) -> np.ndarray:
        """Map own coefficients, one by one, to the scale that users see. It must accept complex numbers."""
        return working

    def to_working(self, natural: np.ndarray) -> np.ndarray:
        """Invert `to_natural`."""
        return natural

    def tau_matrix(self, size: int) -> np.ndarray:
        """Give the matrix from a working set to ``tau``."""
        return np.eye(size)

    def shift(self, size: int) -> np.ndarray:
        """Give the change in a set that acts, at least roughly, as adding 1 to eta."""
        return np.zeros(size)

    def touched(self, y: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the first and the number of the coefficients in a set that each response depends on."""
        return np.zeros_like(size), size

    def fill(self, table: np.ndarray) -> None:
        """Write the parts of `table` that need no node: ``CONSTANT``, NaN for an invalid ``tau``, and two ``AUX``."""

    def start_predictor(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        """Guess eta from the total response over a number of trials or rows."""
        return np.zeros(len(y))

    def moments(self, eta: np.ndarray, tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and variance of a response that has no finite set of categories."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, eta: np.ndarray, tau: np.ndarray) -> np.ndarray:
        """Simulate a response that has no finite set of categories."""
        raise NotImplementedError

    def table(self, y: np.ndarray, trials: np.ndarray, size: np.ndarray, tau: np.ndarray) -> np.ndarray:
        """Gather what the kernel needs to know of each outcome."""
        table = np.zeros((len(y), TAU + tau.shape[1]))
        table[:, LINK], table[:, Y], table[:, TRIALS], table[:, SIZE] = LINK_CODES[self.link], y, trials, size
        table[:, TAU:] = tau
        with np.errstate(all="ignore"):
            self.fill(table)
        return table

    def evaluate(self, table: np.ndarray, outcome: np.ndarray, eta: np.ndarray, order: int = 0) -> np.ndarray:
        """Evaluate the log-probability of rows, and its derivatives.

        Parameters
        ----------
        table : ndarray
            From `table`.
        outcome : ndarray of int, shape (rows,)
            The line of ``table`` for each row.
        eta : ndarray, shape (rows, nodes)
        order : int
            0, 1 or 2.

        Returns
        -------
        ndarray, shape (rows, 1 + lines, nodes)
            f, then the lines of ``out`` (none for order 0).
        """
        (rows, nodes), lines = eta.shape, n_lines(table.shape[1] - TAU, order)
        kept, width = 1 + lines * (order > 0), padded(nodes)
        result = np.empty((rows, kept, nodes))
        arrays = (
            np.ascontiguousarray(outcome, np.intp),
            np.require(eta, float, "CW"),
            result.reshape(rows * kept, nodes),
        )
        _evaluate(self.address, _Rows(table, *arrays, np.zeros((3 + lines, width))), rows, nodes, kept, order)
        return result


class _Rows(NamedTuple):
    table: np.ndarray
    outcome: np.ndarray
    eta: np.ndarray
    result: np.ndarray
    scratch: np.ndarray


@kernel
@keyed
def _evaluate(address: int, arrays: Any, rows: int, nodes: int, kept: int, order: int) -> None:
    table, outcome, eta, result, scratch = views(arrays)
    width = (nodes + LANES - 1) // LANES * LANES
    value, out = carve(scratch[1], 0, width), carve(scratch[3], 0, width)
    for r in range(rows):
        row = table[outcome[r]]
        for q in lanes(nodes):
            value[0, q], value[1, q] = row[CONSTANT], 1.0
            for line in range(kept - 1):
                out[line, q] = 0.0
        for node in range(nodes):
            scratch[0, node] = eta[r, node]
        call_family(address, (row, scratch[0], nodes, order, value, out))
        for q in lanes(nodes):
            value[1, q] = value[0, q] + log(value[1, q])
        for line in range(kept):
            for node in range(nodes):
                result[r * kept + line, node] = scratch[2 + line, node]


def label(name: str, *parts: Any) -> str:
    """Write a parameter's name, leaving out empty parts."""
    inside = ",".join(str(part) for part in parts if part != "")
    return f"{name}[{inside}]" if inside else name
