"""The marginal log-likelihood as a function of the coefficients: passes of the kernels over all patterns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from explirt.engine.kernels.records import GRADIENT, INFORMATION, VALUE, Features, Grid, Inverse, Job, Output, Work
from explirt.engine.kernels.sweep import sweep
from explirt.engine.patterns import Patterns
from explirt.engine.rules import Rule, cost, make_grid
from explirt.engine.workspace import make_features, make_work
from explirt.numerics.threads import Threads

_CHUNK_COST = 200_000  # Rows times nodes: enough to hide the cost of a call.
_LONGEST_CHUNK = 50_000_000  # Short enough that Ctrl-C is felt at once.
_CHUNK_NUMBERS = 1_000_000  # Of output by pattern.


class Care(NamedTuple):
    """How exactly a pass works.

    Attributes
    ----------
    tolerance : float
        For the persons' modes, in posterior SDs.
    slack : float
        The gradient leaves out the nodes' movement for a pattern whose drift is below this.
    noise : float
        The error in the value that the gradient may then not account for.
    """

    tolerance: float
    slack: float
    noise: float


# Far from the maximum; under a rule so accurate that the nodes' places hardly matter; and under any rule.
ROUGH, ACCURATE, EXACT = Care(0.3, np.inf, 1.0), Care(0.03, 0.02, 0.02), Care(1e-8, 1e-10, 1e-3)


class Layout(NamedTuple):
    """Where the elements of the information lie; `Job` explains the fields."""

    n_active: int
    n_lead: int
    near: np.ndarray
    far: np.ndarray
    size: int

    @classmethod
    def dense(cls, n: int) -> "Layout":
        """Lay out a full matrix."""
        return cls(n, 0, np.zeros(n, np.intp), np.arange(n) * n, n * n)


@dataclass(frozen=True)
class Sums:
    """The outcome of a pass.

    Attributes
    ----------
    by_pattern : ndarray
        Each pattern's log-likelihood, unweighted.
    drift : float
        How much a person's value depends, on average, on where the nodes are; 0 for an exact rule.
    """

    value: float
    by_pattern: np.ndarray
    gradient: np.ndarray
    information: np.ndarray | None
    drift: float


def symmetric(upper: np.ndarray) -> np.ndarray:
    """Complete a matrix that holds each pair's sum in one triangle, or split between the two."""
    whole = upper + upper.T
    np.fill_diagonal(whole, np.diag(upper))
    return np.asarray(whole)


class Likelihood:
    """Evaluates one set of patterns. It remembers the modes, so it serves one caller at a time."""

    has_exact_information = True

    def __init__(self, patterns: Patterns, threads: Threads, modes: np.ndarray | None = None) -> None:
        self.patterns, self.threads = patterns, threads
        self.modes = np.zeros((len(patterns), patterns.rows.n_dims + 1)) if modes is None else modes.copy()
        self.modes[:, 0] = 1.0
        self.care = EXACT
        self._grids: dict[Rule, tuple[Grid, float]] = {}
        self._spare: dict[tuple[Rule, int], list[tuple[Work, Features]]] = {}

    def grid(self, rule: Rule) -> Grid:
        """Return the nodes of a rule."""
        if rule not in self._grids:
            self._grids[rule] = make_grid(self.patterns, rule), cost(self.patterns, rule)
            self._spare = {key: spare for key, spare in self._spare.items() if self._grids[key[0]][0].start[-1] < 2000}
        return self._grids[rule][0]

    def _chunks(self, rule: Rule, shared: int, each: int) -> list[tuple[int, int]]:
        """Split the patterns, in a way that the number of threads does not enter."""
        work, start = self._grids[rule][1], self.patterns.rows.start
        count = min(work / _CHUNK_COST + 0.8, 32, max(2, work / (8 * shared + 1)))
        count = max(count, work / _LONGEST_CHUNK, len(self.patterns) * each / _CHUNK_NUMBERS, 1)
        count = int(count) if count < 2 else 2 * int(count / 2)
        ends = np.searchsorted(start + np.arange(len(start)), np.linspace(0, start[-1] + len(start) - 1, count + 1))
        return [(first, last) for first, last in pairwise(ends.tolist()) if first < last]

    def passes(
        self,
        beta: np.ndarray,
        rule: Rule,
        want: int,
        layout: Layout | None = None,
        *,
        at_mode: bool = False,
        by_pattern: bool = False,
        inverse: np.ndarray | None = None,
        care: Care | None = None,
    ) -> Iterator[Output]:
        """Yield the kernels' output for each chunk of patterns, in order."""
        patterns, grid, rows, n_coefs = self.patterns, self.grid(rule), self.patterns.rows, self.patterns.n_coefs
        layout, care = layout or Layout.dense(n_coefs if want == INFORMATION else 0), care or self.care
        job = Job(
            patterns.outcomes.family.address,
            patterns.term_values(beta),
            patterns.outcomes.table(beta),
            patterns.weight,
            self.modes,
            want,
            care.tolerance,
            care.slack,
            int(at_mode),
            int(by_pattern),
            layout.n_active,
            int(layout.n_active == n_coefs),
            layout.n_lead,
            layout.near,
            layout.far,
        )
        n_information, posterior = layout.size * (want == INFORMATION), VALUE < want < GRADIENT
        n_nodes, n_affine = grid.start[-1] * posterior, (rows.n_factors + 1) * (rows.n_dims + 1) * posterior
        spare = self._spare.setdefault((rule, layout.n_active), [])

        def run(chunk: tuple[int, int]) -> Output:
            n = chunk[1] - chunk[0]
            gradient, information = np.zeros((n if by_pattern else 1, n_coefs)), np.zeros(n_information)
            out = Output(
                np.empty(n), gradient, information, np.zeros(1), np.empty((n, n_nodes)), np.empty((n, n_affine))
            )
            try:
                space = spare.pop()
            except IndexError:
                space = make_work(patterns, grid), make_features(patterns, grid, layout.n_active)
            sweep(rows, grid, job, *space, out, None if inverse is None else Inverse(inverse), *chunk)
            spare.append(space)
            return out

        return self.threads.map(run, self._chunks(rule, n_information, n_nodes + n_affine + n_coefs * by_pattern))

    def total(self, outputs: Iterator[Output]) -> Sums:
        """Add up the chunks of a pass; the information stays in its layout."""
        first = next(outputs)
        values = [first.loglik]
        for out in outputs:
            values.append(out.loglik)
            for whole, part in zip(first[1:4], out[1:4], strict=True):
                whole += part
        by_pattern, weight = np.concatenate(values), self.patterns.weight
        value = float(np.sum(by_pattern * weight))
        if not np.isfinite(value):
            self.modes[:, 1:] = 0.0
        return Sums(value, by_pattern, first.gradient[0], first.information, first.drift[0] / weight.sum())

    def evaluate(self, beta: np.ndarray, rule: Rule, want: int) -> Sums:
        """Return the log-likelihood, with its gradient and Louis's information if ``want`` asks for them."""
        sums, n = self.total(self.passes(beta, rule, want)), len(beta)
        information = symmetric(np.reshape(sums.information, (n, n))) if want == INFORMATION else None  # type: ignore[arg-type]
        return Sums(sums.value, sums.by_pattern, sums.gradient, information, sums.drift)

    def gradients(self, beta: np.ndarray, rule: Rule, first: int = 0, **options: Any) -> np.ndarray:
        """Return each pattern's own gradient, unweighted, in the coefficients from ``first`` on."""
        outputs = self.passes(beta, rule, GRADIENT, by_pattern=True, **options)
        return np.vstack([out.gradient[:, first:].copy() for out in outputs])

    def effects(self, beta: np.ndarray, rule: Rule) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give the modes and covariances of the crossed effects, of which there are none."""
        return []
