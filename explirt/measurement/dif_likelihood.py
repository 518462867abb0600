"""The likelihood of a widened model as a function of some of its coordinates, and the variance of its score."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from explirt.engine.kernels.records import GRADIENT, INFORMATION
from explirt.engine.likelihood import ACCURATE, Likelihood
from explirt.engine.patterns import arrange
from explirt.engine.problem import Problem
from explirt.engine.rules import Rule
from explirt.inference.refits import membership
from explirt.inference.sampling import Sampling
from explirt.inference.sandwich import cluster_meat
from explirt.measurement.dif_model import Widened
from explirt.measurement.pair_sums import sum_of_squares
from explirt.numerics.newton import Evaluation, maximize
from explirt.numerics.threads import Threads

_GAIN_LEFT = 1e-4
_CARE = ACCURATE._replace(slack=np.inf)  # With the nodes held still, redundant scores are exactly dependent.


class Point(NamedTuple):
    """A value of z, the coordinates that were free in reaching it, and the log-likelihood there."""

    z: np.ndarray
    free: np.ndarray
    value: float = np.nan
    converged: bool = True


class Slice:
    """The likelihood in the coordinates ``at``, a sorted list. The kernels see no other extras, which must be 0.

    Derivatives are first summed over groups in the fit's coefficients and the chosen extras, then taken to z.
    """

    def __init__(
        self, model: Widened, at: np.ndarray, rule: Rule, threads: Threads, problems: Sequence[Problem] | None = None
    ) -> None:
        self.model, self.at, self.rule, n = model, at, rule, model.n_coefs
        row, extra = np.divmod(at[at >= model.n_x] - model.n_x, model.n_extras)
        self.n_extras, self.likelihoods, self.columns, self.places = len(row), [], [], []
        self.kept = np.r_[at[at < model.n_x], model.n_x : model.n_x + len(row)]
        for g, problem in enumerate(problems or [group.problem for group in model.groups]):
            acting = np.flatnonzero((row == 0) | (row == g))
            used, local = np.unique(extra[acting], return_inverse=True)
            columns = np.r_[:n, n + used, problem.n_coefs]
            problem = replace(problem, terms=problem.terms[:, columns], slot_terms=problem.slot_terms[:, columns])
            likelihood = Likelihood(arrange(problem), threads)
            likelihood.care = _CARE
            self.likelihoods.append(likelihood)
            self.columns.append(columns[:-1])
            self.places.append((np.r_[:n, n + local], np.r_[:n, n + acting]))

    def _to_z(self, z: np.ndarray) -> sparse.csr_array:
        blocks = [self.model.chart.jacobian(z[: self.model.n_x]), sparse.eye_array(self.n_extras)]
        return sparse.csr_array(sparse.block_diag(blocks).T)

    def evaluate(self, z: np.ndarray, with_information: bool) -> Evaluation:
        """Give the log-likelihood, with any priors, and its derivatives."""
        model, n = self.model, self.model.n_coefs
        value, gradient = 0.0, np.zeros(n + self.n_extras)
        information = np.zeros((len(gradient),) * 2) if with_information else None
        parts = zip(self.likelihoods, model.coefficients(z), self.columns, self.places, strict=True)
        with np.errstate(all="ignore"):
            for likelihood, beta, columns, (own, whole) in parts:
                sums = likelihood.evaluate(beta[columns], self.rule, INFORMATION if with_information else GRADIENT)
                value += sums.value
                gradient[whole] += sums.gradient[own]
                if information is not None and sums.information is not None:
                    information[np.ix_(whole, whole)] += sums.information[np.ix_(own, own)]
            corner = None if information is None else information[:n, :n]
            in_x = model.chart.pull_back(z[: model.n_x], Evaluation(value, gradient[:n], corner))
        if information is not None:
            to_z = self._to_z(z)
            information = to_z @ (to_z @ information).T
            information[: model.n_x, : model.n_x] = in_x.information
            information = information[np.ix_(self.kept, self.kept)]
        return Evaluation(in_x.value, np.r_[in_x.gradient, gradient[n:]][self.kept], information)

    def maximum(self, start: np.ndarray, information: np.ndarray | None = None) -> Point:
        """Maximise, from a point whose other extras are set to 0; ``information`` may be from a point nearby."""
        z = np.r_[start[: self.model.n_x], np.zeros(len(start) - self.model.n_x)]
        z[self.at] = start[self.at]

        def objective(values: np.ndarray, with_information: bool) -> Evaluation:
            z[self.at] = values
            return self.evaluate(z, with_information)

        first = None if information is None else replace(self.evaluate(z, False), information=information)
        found = maximize(
            objective,
            z[self.at],
            tolerance=_GAIN_LEFT,
            maxiter=200,
            reuse=8,
            at_start=first,
            max_step=1.0,
            noise=_CARE.noise,
        )
        z[self.at] = found.x
        return Point(z, self.at, found.evaluation.value + found.gain * found.converged, found.converged)

    def _scores(self, z: np.ndarray, g: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks of one group's patterns and their unweighted gradients."""
        beta, first = self.model.coefficients(z)[g, self.columns[g]], 0
        for out in self.likelihoods[g].passes(beta, self.rule, GRADIENT, by_pattern=True):
            yield slice(first, first := first + len(out.gradient)), out.gradient

    def products(self, z: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Add up the outer products of the scores: of the persons under weights, or else of the distinct patterns."""
        total = np.zeros((self.model.n_coefs + self.n_extras,) * 2)
        for g, (own, whole) in enumerate(self.places):
            patterns, units = self.likelihoods[g].patterns, self.model.groups[g].units
            weight = np.ones(len(patterns)) if weights is None else patterns.reweighted(weights[units]).weight
            local = sum_of_squares((block, weight[at]) for at, block in self._scores(z, g))
            total[np.ix_(whole, whole)] += local[np.ix_(own, own)]
        to_z = self._to_z(z)[self.kept]
        return np.asarray(to_z @ (to_z @ total).T)

    def _totals(self, z: np.ndarray, adder: sparse.csc_array) -> np.ndarray:
        """Give weighted sums of the persons' scores, one for each row of ``adder``."""
        totals = np.zeros((adder.shape[0], self.model.n_coefs + self.n_extras))
        for g, (own, whole) in enumerate(self.places):
            units, patterns = self.model.groups[g].units, self.likelihoods[g].patterns
            merged = adder[:, units] @ membership(
                np.arange(len(units)), patterns.of_unit, 1.0, (len(units), len(patterns))
            )
            totals[:, whole] += np.sum([merged[:, at] @ block for at, block in self._scores(z, g)], axis=0)[:, own]
        return np.asarray(totals @ self._to_z(z)[self.kept].T)

    def design_variance(self, z: np.ndarray, survey: "Survey") -> np.ndarray:
        """Estimate the covariance of the gradient over repeated samples."""
        sampling, weights = survey.sampling, survey.weights
        if sampling.replicates is not None:
            changes = self._totals(z, sparse.csc_array(sampling.replicates - weights))
            return np.asarray(sampling.factor * changes.T @ changes)
        if survey.clusters is None:
            return self.products(z, weights**2 / survey.counts)
        shape = int(survey.clusters.max()) + 1, len(weights)
        totals = self._totals(z, membership(survey.clusters, np.arange(len(weights)), weights, shape))
        return cluster_meat(totals, np.zeros(len(totals), int) if sampling.strata is None else sampling.strata)


class Survey(NamedTuple):
    """A sample that is not a simple random one; the arrays are by person."""

    sampling: Sampling
    weights: np.ndarray
    counts: np.ndarray
    clusters: np.ndarray | None
