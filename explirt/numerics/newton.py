"""The optimiser of every likelihood model: Newton's method in a trust region."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

_FLAT = 1e-9  # An eigenvalue of the scaled information below this is a ridge.


@dataclass(frozen=True)
class Evaluation:
    """An objective at one point.

    Attributes
    ----------
    value : float
        The log-likelihood; ``-inf`` or NaN where the point is not allowed.
    gradient : ndarray, shape (p,)
    information : ndarray, shape (p, p), optional
        Minus the Hessian. It need not be positive definite.
    """

    value: float
    gradient: np.ndarray
    information: Any = None


@dataclass(frozen=True)
class Optimum:
    """Where a search ended.

    Attributes
    ----------
    x : ndarray, shape (p,)
    evaluation : Evaluation
        The objective at ``x``. With ``reuse`` its information may be a quasi-Newton update.
    gain : float
        What one more Newton step would add to the objective: half the squared Newton decrement.
    fresh : bool
        Whether the information was computed at ``x``.
    """

    x: np.ndarray
    evaluation: Evaluation
    gain: float
    converged: bool
    iterations: int
    fresh: bool


class _Quadratic:
    """The local model of the objective, in units where the information has a unit diagonal."""

    def __init__(self, at: Evaluation, scale: np.ndarray) -> None:
        self.scale = scale
        self.gradient = at.gradient / scale
        self.information = at.information / np.outer(scale, scale)
        self._eigen: Any = None
        shifted = self.information + _FLAT * np.eye(len(scale))
        factor, failed = linalg.lapack.dpotrf(shifted, lower=True, overwrite_a=True)
        self.factor, self.concave = factor, not failed
        self.newton = linalg.lapack.dpotrs(factor, self.gradient, lower=True)[0] if self.concave else self.step(np.inf)

    def gain(self, step: np.ndarray) -> float:
        return float(step @ (self.gradient - 0.5 * self.information @ step))

    def inverse(self) -> np.ndarray:
        """Invert the information. Upward curvature counts as downward, as it should where it is only an error."""
        if self.concave:
            return np.asarray(linalg.cho_solve((self.factor, True), np.eye(len(self.scale)), check_finite=False))
        values, vectors = self._eigen
        return np.asarray(vectors / np.maximum(np.abs(values), -values[0] + _FLAT) @ vectors.T)

    def step(self, radius: float) -> np.ndarray:
        """Find a good step no longer than ``radius``, which leaves a saddle even where the gradient is zero."""
        if self.concave and np.linalg.norm(self.newton) <= radius:
            return self.newton
        if self._eigen is None:
            self._eigen = np.linalg.eigh(self.information)
        values, vectors = self._eigen
        slopes, curvatures = vectors.T @ self.gradient, np.abs(values) + _FLAT
        step = slopes / curvatures
        if values[0] < -1e3 * _FLAT:
            step[0] = np.copysign(max(abs(step[0]), min(1.0, 0.7 * radius)), step[0])
            slopes = step * curvatures
        damping = 0.0
        while (length := np.linalg.norm(step)) > 1.01 * radius:  # Moré and Sorensen's iteration.
            damping += (length / radius - 1) * length**2 / np.sum(step**2 / (curvatures + damping))
            step = slopes / (curvatures + damping)
        return np.asarray(vectors @ step)


class NewtonStep(NamedTuple):
    """A step to the top of the local quadratic, and what it gains."""

    step: np.ndarray
    gain: float
    concave: bool


def _units(at: Evaluation, last: Any = 0.0) -> np.ndarray:
    # A scale that shrinks slowly keeps steps short along a direction whose curvature has just vanished.
    diagonal = np.sqrt(np.abs(np.diag(at.information)))
    return np.asarray(np.maximum(np.maximum(diagonal, 0.5 * last), 1e-8 * diagonal.max() + 1e-100))


def newton_step(at: Evaluation) -> NewtonStep:
    """Describe the Newton step from a point."""
    if at.gradient.size == 0 or not _usable(at):
        return NewtonStep(np.zeros_like(at.gradient), 0.0, False)
    model = _Quadratic(at, _units(at))
    return NewtonStep(model.newton / model.scale, model.gain(model.newton), model.concave)


def shift_in_errors(gradient: np.ndarray, information: np.ndarray) -> float:
    """Give the most that a change of gradient moves a coordinate of the maximum, in standard errors."""
    at = Evaluation(0.0, gradient, information)
    if gradient.size == 0 or not _usable(at):
        return 0.0
    model = _Quadratic(at, _units(at))
    inverse = model.inverse()
    return float(np.max(np.abs(inverse @ model.gradient) / np.sqrt(np.diag(inverse))))


def _secant_update(information: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray | None:
    """Apply the BFGS update; ``None`` where the last step did not see a concave objective."""
    image = information @ step
    expected, seen = step @ image, step @ change
    if not (expected > 0 and seen > 0.1 * expected):
        return None
    return np.asarray(information + np.outer(change, change / seen) - np.outer(image, image / expected))


def maximize(
    objective: Callable[[np.ndarray, bool], Evaluation],
    start: np.ndarray,
    *,
    tolerance: float = 1e-9,
    maxiter: int = 200,
    reuse: int = 0,
    at_start: Evaluation | None = None,
    max_step: float = np.inf,
    min_step: float = 0.0,
    stall: float = 0.0,
    noise: float = 0.0,
    on_step: Callable[[Evaluation], None] | None = None,
) -> Optimum:
    """Maximise a smooth function.

    Parameters
    ----------
    objective : callable
        ``objective(x, with_information)`` gives an `Evaluation`.
    start : ndarray
    tolerance : float
        Stop when a Newton step would add less than this to the objective, a criterion that has no units.
    maxiter : int
        The most steps to take.
    reuse : int
        How many steps may use a quasi-Newton update in place of a new information matrix.
    at_start : Evaluation, optional
        The objective at ``start``, if known. Its information may be approximate.
    max_step : float
        The most that one step may change a coordinate: less where the objective is not concave, and more
        for a coordinate that has already come far.
    min_step : float
        Stop too when a Newton step would change no coordinate by this much.
    stall : float
        Stop too when ten steps together gained less than this, as they do along a curved ridge, or when three steps
        that should have left a saddle gained next to nothing.
    noise : float
        The error of the values. A step that promises less is judged by the gradients at its ends.
    on_step : callable
        Called after each step.
    """
    x = np.array(start, dtype=float)
    here = objective(x, True) if at_start is None else at_start
    age = 0 if at_start is None else 1
    if x.size == 0 or not _usable(here):
        return Optimum(x, here, 0.0 if x.size == 0 else np.inf, x.size == 0, 0, True)
    radius, scale, iterations = np.inf, np.zeros(x.size), 0
    gains: list[float] = []
    while True:
        scale = _units(here, scale)
        model = _Quadratic(here, scale)
        gain = model.gain(model.newton)
        rounding = 1e-14 * abs(here.value)
        arrived = gain < tolerance or (model.concave and np.abs(model.newton / scale).max() < min_step)
        idle = not model.concave and len(gains) >= 3 and sum(gains[-3:]) < stall / 20
        if idle or (len(gains) >= 10 and sum(gains[-10:]) < stall):
            return Optimum(x, here, gain, arrived or gain < 5 * stall or not model.concave, iterations, age == 0)
        if arrived or iterations >= maxiter:
            return Optimum(x, here, gain, arrived, iterations, age == 0)
        limit = max_step * np.maximum(np.abs(x - start) / 2, 1) / (1 if model.concave else 4)
        for attempt in range(40):
            step = model.step(radius)
            while (largest := np.abs(step / scale / limit).max()) > 1.05:
                radius = float(np.linalg.norm(step)) * max(0.5, 1 / largest)
                step = model.step(radius)
            length, expected = float(np.linalg.norm(step)), model.gain(step)
            # After one refusal the next is likely, and the information would be wasted.
            trial = objective(x + step / scale, attempt == 0 and (age >= reuse or not model.concave))
            achieved = trial.value - here.value + rounding if _usable(trial) else -np.inf
            if expected < noise and abs(achieved) < 3 * noise:
                achieved = float((here.gradient + trial.gradient) @ (step / scale)) / 2
            if achieved < 0.25 * expected:
                radius = 0.35 * length
            elif achieved > 0.7 * expected:
                radius = max(radius, 2.5 * length)
            if achieved > 0 or age > 0 or expected < max(tolerance / (100 if model.concave else 1), rounding):
                break
        if achieved <= 0:
            if age == 0:  # Not even a tiny step helps: the objective is flat to its own precision.
                gain = gain if model.concave else float(model.gradient @ model.inverse() @ model.gradient) / 2
                return Optimum(x, here, gain, gain < max(1e3 * tolerance, 1e-5), iterations, True)
            here, age = objective(x, True), 0
            continue
        x, iterations = x + step / scale, iterations + 1
        gains.append(achieved)
        if trial.information is None:
            updated = _secant_update(here.information, step / scale, here.gradient - trial.gradient)
            if updated is None or not model.concave or age >= reuse:
                trial, age = objective(x, True), 0
            else:
                trial, age = replace(trial, information=updated), age + 1
        else:
            age = 0
        here = trial
        if on_step is not None:
            on_step(here)


def _usable(at: Evaluation) -> bool:
    finite = np.isfinite(at.value) and np.isfinite(at.gradient).all()
    return bool(finite and (at.information is None or np.isfinite(at.information).all()))
