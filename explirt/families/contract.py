"""What a response family supplies. Its kernel is described in `explirt.families.calling`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from explirt.errors import ModelError, listing
from explirt.families.calling import (
    LINK,
    SIZE,
    TAU,
    TRIALS,
    Y,
    compiled,
    evaluate_rows,
)

LINK_CODES = {"logit": 0, "probit": 1, "cloglog": 2, "log": 3, "identity": 4}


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
        return int(compiled(type(self).kernel).address)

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
        return evaluate_rows(self.address, table, outcome, eta, order)


def label(name: str, *parts: Any) -> str:
    """Write a parameter's name, leaving out empty parts."""
    inside = ",".join(str(part) for part in parts if part != "")
    return f"{name}[{inside}]" if inside else name
