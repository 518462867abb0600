"""The conditional likelihood and its maximum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from explirt.numerics.newton import Evaluation, maximize
from explirt.numerics.threads import Threads
from explirt.rasch import kernels
from explirt.rasch.tally import Strata, Tally
from explirt.rasch.terms import Terms

_CHUNK_WORK = 2e7  # Multiplications that are worth a thread, or a quasi-Newton step in place of a Newton step.


class Moments(NamedTuple):
    """Each cell's log gamma and feature means, and the terms' expected counts and their covariance."""

    log_gamma: np.ndarray
    totals: np.ndarray
    information: np.ndarray
    means: np.ndarray


class Likelihood:
    """The likelihood of the answers given the total scores: an exponential family in the terms."""

    def __init__(self, terms: Terms, tally: Tally, threads: Threads | None = None) -> None:
        self.terms, self.tally, self.threads = terms, tally, threads or Threads(1)
        self.columns = terms.columns(tally.levels)
        thresholds = terms.thresholds
        pairs = [tally.pair_counts(pair)[1:, 1:].ravel() for pair in terms.dependence]
        counts = tally.counts[:, thresholds.item, thresholds.score]
        own = self.columns[:, :, : counts.shape[1]]
        size = terms.size - terms.n_basis + counts.shape[1]
        self.observed = np.bincount(own.ravel() + 1, np.broadcast_to(counts[:, None], own.shape).ravel(), size + 1)[1:]
        self.observed[counts.shape[1] : self.columns.shape[2]] = np.concatenate([[], *pairs])
        highest = (tally.strata.answered @ thresholds.maxima).astype(float)
        work = np.sum(highest**2) * self.columns.shape[2] * len(terms.trellis.edges) / counts.shape[1]
        self.n_chunks = int(min(1 + work / _CHUNK_WORK, 8, max(len(highest), 1)))

    def feature_weights(self, x: np.ndarray) -> np.ndarray:
        """Return each group's log weight of each feature: psi with its DIF terms added, then lambda."""
        return np.asarray(np.append(self.terms.expand(x), 0.0)[self.columns].sum(axis=1))

    def moments(self, x: np.ndarray, depth: int, strata: Strata | None = None, with_means: bool = False) -> Moments:
        """Evaluate the model at coordinates ``x``, in the tally's strata or in others with the same groups."""
        strata = strata or self.tally.strata
        psi, log_gamma = self.feature_weights(x), np.empty(len(strata.score))
        means = np.zeros((len(strata.score) * with_means, psi.shape[1]))
        size = len(self.observed)

        def run(chunk: int) -> tuple[np.ndarray, np.ndarray]:
            start, stop = (len(strata.group) * end // self.n_chunks for end in (chunk, chunk + 1))
            totals, information = np.zeros(size), np.zeros((size, size) if depth == kernels.COVARIANCES else (0, 0))
            part = strata.answered[start:stop], strata.group[start:stop], strata.first_cell[start : stop + 1]
            model = *self.terms.trellis, *part, strata.score, strata.count, psi, self.columns
            kernels.conditional_moments(*model, depth, log_gamma, totals, information, means)
            return totals, information

        parts = self.threads.map(run, range(self.n_chunks))
        totals, information = next(parts)
        for more_totals, more_information in parts:
            totals += more_totals
            information += more_information
        return Moments(log_gamma, totals, information, means)

    def log_gamma_table(self, x: np.ndarray, strata: Strata) -> np.ndarray:
        """Return log gamma by stratum and score, with minus infinity past a stratum's highest score."""
        strata = strata.with_all_scores(self.terms.thresholds.maxima)
        table = np.full((len(strata.group), strata.score.max() + 1), -np.inf)
        table[strata.stratum, strata.score] = self.moments(x, kernels.GAMMAS, strata).log_gamma
        return table

    def _to_coordinates(self, by_term: np.ndarray) -> np.ndarray:
        basis = self.terms.thresholds.psi_basis
        return np.concatenate([basis.T @ by_term[: len(basis)], by_term[len(basis) :]])

    def __call__(self, x: np.ndarray, with_information: bool = True, strata: Strata | None = None) -> Evaluation:
        """Return the log-likelihood, observed minus expected counts, and their covariance."""
        moments = self.moments(x, kernels.COVARIANCES if with_information else kernels.MEANS, strata)
        value = self.observed @ self.terms.expand(x) - (strata or self.tally.strata).count @ moments.log_gamma
        information = self._to_coordinates(self._to_coordinates(moments.information).T) if with_information else None
        return Evaluation(float(value), self._to_coordinates(self.observed - moments.totals), information)

    def start(self) -> np.ndarray:
        """Guess each threshold from the counts of the two categories that it separates."""
        thresholds = self.terms.thresholds
        logs = np.log(self.tally.counts.sum(axis=0) + 0.5)
        guess = logs[thresholds.item, thresholds.score - 1] - logs[thresholds.item, thresholds.score]
        return np.pad(thresholds.basis.T @ guess, (0, self.terms.size - self.terms.n_basis))

    def identified(self, strata: Strata | None = None) -> np.ndarray:
        """Mark the coordinates that earlier ones do not make redundant; the answer is the same at any finite point."""
        remaining = self(np.zeros(self.terms.size), True, strata).information
        floor = 1e-10 * np.diag(remaining).max() + 1e-10
        factor, free = np.zeros_like(remaining), np.zeros(len(remaining), bool)
        for at in range(len(remaining)):
            column = remaining[at:, at] - factor[at:, :at] @ factor[at, :at]
            if column[0] > floor:
                factor[at:, at], free[at] = column / np.sqrt(column[0]), True
        return free

    def design_rank(self, found: "Estimate") -> int:
        """Count the parameters that these sets of answered items could identify, whichever scores occur."""
        if found.free.all():
            return found.rank
        return int(self.identified(self.tally.strata.with_all_scores(self.terms.thresholds.maxima)).sum())


@dataclass(frozen=True)
class Estimate:
    """A maximum, or where some estimate is infinite a point at which the supremum is all but reached.

    Attributes
    ----------
    x : ndarray
        The coordinates.
    information : ndarray
        For all coordinates.
    free : ndarray of bool
        False for redundant coordinates, which kept their starting values.
    """

    x: np.ndarray
    llf: float
    information: np.ndarray
    free: np.ndarray
    converged: bool

    @property
    def rank(self) -> int:
        """The number of free parameters."""
        return int(self.free.sum())

    @property
    def free_information(self) -> np.ndarray:
        """The information for the free coordinates."""
        return _submatrix(self.information, self.free)

    @cached_property
    def finite(self) -> bool:
        """Whether the maximum is attained."""
        return _curved(self.free_information)

    @cached_property
    def n_infinite(self) -> int:
        """The number of directions in which the likelihood has flattened out."""
        return 0 if self.finite else int(invert(self.free_information)[1].shape[1])


def _submatrix(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return matrix if kept.all() else matrix[np.ix_(kept, kept)]


def _flat_below(information: np.ndarray) -> float:
    """Return the curvature that counts as none.

    Towards an infinite estimate the curvature falls with the gain that is left, so it ends near the optimiser's
    tolerance. At a true maximum it is of the order of a count.
    """
    return float(2e-6 + 1e-9 * np.diag(information).max(initial=0.0))


def _curved(information: np.ndarray) -> bool:
    shifted = information.copy()
    shifted.flat[:: len(shifted) + 1] -= _flat_below(information)
    return not len(shifted) or not linalg.lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)[1]


def invert(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariance in the directions that the data determine, and as columns those that they do not."""
    if _curved(information):
        return np.linalg.inv(information), np.zeros((len(information), 0))
    values, vectors = np.linalg.eigh(information)
    curved = values > _flat_below(information)
    return (vectors[:, curved] / values[curved]) @ vectors[:, curved].T, vectors[:, ~curved]


def estimate(
    likelihood: Likelihood,
    start: np.ndarray,
    maxiter: int = 200,
    tolerance: float = 1e-10,
    on_step: Callable[[Evaluation], None] | None = None,
) -> Estimate:
    """Maximise over the coordinates that are not redundant."""
    latest, at = likelihood(start), start
    free = np.ones(len(start), bool)
    if not _curved(latest.information):
        # The start may be another fit's infinite estimate, where there is no curvature to steer by.
        free, start = likelihood.identified(), start * 3 / max(np.abs(start).max(), 3.0)
    # Near an infinite estimate, rounding could otherwise make the curvature negative.
    ridge = 1e-13 * likelihood.tally.strata.count.sum() * np.eye(free.sum())

    def evaluate(part: np.ndarray, with_information: bool) -> Evaluation:
        nonlocal latest, at
        x = start.copy()
        x[free] = part
        if not np.array_equal(x, at) or (with_information and latest.information is None):
            latest, at = likelihood(x, with_information), x
        information = None if latest.information is None else _submatrix(latest.information, free) + ridge
        return Evaluation(latest.value, latest.gradient[free], information)

    part = start[free]
    # Where the information is costly, quasi-Newton steps come first; only Newton's own criterion ends the search.
    for reuse in (15, 0) if likelihood.n_chunks > 1 else (0,):
        optimum = maximize(
            evaluate, part, tolerance=tolerance, maxiter=maxiter, reuse=reuse, max_step=5.0, on_step=on_step
        )
        part, maxiter = optimum.x, maxiter - optimum.iterations
    evaluate(part, True)
    # With many infinite estimates the last digits of the supremum come very slowly, or lie where gamma underflows.
    stopped_by_underflow = maxiter > 0 and optimum.gain < 1e-4 and not _curved(_submatrix(latest.information, free))
    converged = optimum.converged or optimum.gain < 10 * tolerance or stopped_by_underflow
    return Estimate(at, latest.value, latest.information, free, converged)
