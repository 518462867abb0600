"""Scores that use no prior: maximum likelihood, and Warm's (1989) weighted likelihood in the form of Wang (2015)."""

from dataclasses import dataclass

import numpy as np

from explirt.design.fitted import FittedDesign
from explirt.engine.rules import LAPLACE
from explirt.errors import AccuracyWarning, ModelError, listing, warn
from explirt.families.calling import D1, D2
from explirt.measurement.items import Curves
from explirt.measurement.rows import Rows, chunks, invert, observed_of, representatives
from explirt.numerics.threads import Threads

_MOST_STEPS = 400
_TOLERANCE = 1e-10  # For the square of the last step, in standard errors.
_LONGEST_STEP = 2.0  # The root mean square change of the predictors, at first.
_FLAT = 1e5  # A variance that has grown by this factor on the way marks a maximum at infinity.


@dataclass(frozen=True)
class _Equation:
    """The score function, plus under ``weighted`` the sum of J a (a' I^-1 a) / 2 over the rows."""

    fitted: FittedDesign
    curves: Curves
    table: np.ndarray
    weighted: bool

    def at(self, rows: Rows, theta: np.ndarray, unseen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the equation's value and its curvature, in which the weight's part is approximate."""
        eta = rows.predictor(theta)
        values = self.curves.family.evaluate(self.table, rows.outcome, eta, 1)
        slope, bend = values[:, 1 + D1], -values[:, 1 + D2]
        if self.weighted:
            information, warm = self.curves.information(rows.sets, eta)
            leverage = rows.trials * rows.quadratic_form(_inverse(rows.matrix(information * rows.trials), unseen))
            slope = slope + warm * leverage / 2
            if self.curves.has_categories:  # The weight acts as further responses, one for each factor in all.
                bend = bend + information**2 * leverage
        return rows.vector(slope), rows.matrix(bend)

    def variances(self, rows: Rows, theta: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        """Invert the equation's derivative, which under ``weighted`` is taken by differences."""
        value, curvature = self.at(rows, theta, unseen)
        if self.weighted and self.curves.family.link != "identity":
            steps = 1e-6 / np.maximum(np.abs(self.fitted.slopes).max(axis=0), 1e-6)
            moved = np.stack([self.at(rows, theta + step, unseen)[0] for step in np.diag(steps)], axis=2)
            curvature = (value[..., None] - moved) / steps
        return np.asarray(np.einsum("pkk->pk", _inverse((curvature + curvature.mT) / 2, unseen)))

    def solve(self, rows: Rows, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Give estimates and variances, and count the persons for whom the search failed."""
        reach = rows.matrix(np.ones(rows.person.shape))
        unseen = np.eye(start.shape[1]) - invert(reach, 1e-12) @ reach  # The directions that no response depends on.
        unseen[np.abs(unseen) < 1e-6] = 0.0
        reach /= np.maximum(rows.total(np.ones(1)), 1)[:, None, None] * _LONGEST_STEP**2
        theta, failed = self._iterate(rows, start, unseen, reach * (self.curves.family.link != "identity"))
        variance = self.variances(rows, theta, unseen)
        if not self.weighted:
            infinite = (variance > _FLAT * self.variances(rows, start, unseen)) | (variance == 0)
            theta = np.where(infinite, np.copysign(np.inf, theta - start), theta)
            variance = np.where(infinite, np.inf, variance)
        unknown = (np.einsum("pkk->pk", unseen) > 0) | failed[:, None]
        return np.where(unknown, np.nan, theta), np.where(unknown, np.nan, variance), int(failed.sum())

    def _iterate(
        self, rows: Rows, start: np.ndarray, unseen: np.ndarray, reach: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        theta, going, at = start.copy(), np.ones(len(start), bool), np.arange(len(start))
        last, promised, damping = np.zeros(start.shape), np.zeros(len(start)), np.ones(len(start))
        radius = np.ones(len(start))
        for _ in range(_MOST_STEPS):
            gradient, curvature = self.at(rows, theta[at], unseen[at])
            step = (_inverse(curvature, unseen[at]) @ gradient[..., None])[..., 0]
            # There need be no function to maximise, so a step is judged by the slope at its end.
            overshot = np.sum(gradient * last[at], axis=1) < -0.5 * promised[at]
            damping[at] = np.where(overshot, damping[at] / 2, np.minimum(1.2 * damping[at], 1))
            radius[at] = np.where(overshot, np.sqrt(radius[at]), 1.2 * radius[at])
            length = np.sqrt(np.abs(np.einsum("pk,pkl,pl->p", step, reach[at], step)))
            share = going[at] * damping[at] / np.maximum(length / radius[at], 1)
            step *= share[:, None]
            theta[at] += step
            going[at] &= ~(np.sum(gradient * step, axis=1) < _TOLERANCE * share)
            if not going.any():
                break
            last[at], promised[at] = step, np.sum(gradient * step, axis=1)
            if going.sum() < len(at) / 3:
                rows, at = rows.keeping(self.fitted, going[at]), np.flatnonzero(going)
        return theta, going


def _inverse(matrices: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Invert within the directions that the responses depend on."""
    size = np.abs(np.einsum("pkk->p", matrices))[:, None, None]
    return invert(matrices + size * unseen + 1e-17 * size * np.eye(matrices.shape[1]))


def likelihood_scores(fitted: FittedDesign, weighted: bool) -> tuple[np.ndarray, np.ndarray]:
    """Give each person's estimate of theta and its variance, as persons by factors.

    A factor that the person's items do not determine is NaN, and a maximum at infinity is infinite.
    """
    design, observed, persons = fitted.design, observed_of(fitted.design), representatives(fitted)
    slopes = fitted.slopes[:, np.any(fitted.slopes, axis=0)]
    if np.linalg.matrix_rank(slopes) < slopes.shape[1]:
        raise ModelError(
            f"Without a prior the responses cannot tell {listing(fitted.factors)} apart, as in a testlet model. "
            'Use method="eap" or "map".'
        )
    outcomes = design.recipe.response.outcomes(observed.y, observed.trials, observed.sets, fitted.parameters.own_start)
    equation = _Equation(fitted, Curves.of(fitted), outcomes.table(fitted.beta), weighted)
    start = fitted.moments(LAPLACE)[0][persons]

    def solve(chunk: tuple[slice, np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
        own, rows, person = chunk
        return equation.solve(Rows.of(fitted, rows, person, len(start[own])), start[own])

    with Threads() as threads:
        theta, variance, failed = zip(*threads.map(solve, chunks(design, persons)), strict=True)
    if sum(failed):
        warn(f'No score was found for {sum(failed)} response patterns, which are NaN. Use "eap".', AccuracyWarning)
    return np.concatenate(theta)[fitted.patterns.of_unit], np.concatenate(variance)[fitted.patterns.of_unit]
