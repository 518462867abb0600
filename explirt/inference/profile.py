"""Profile-likelihood intervals for any parameter on its natural scale."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from explirt.engine.fit import Estimate
from explirt.engine.kernels.records import GRADIENT
from explirt.errors import ModelError
from explirt.inference.refits import resume
from explirt.numerics.newton import Evaluation
from explirt.numerics.threads import Threads

_STIFFNESS = 2000.0  # The penalty's curvature, over the squared distance from the estimate.
_WIDENINGS = 8
_STEP = 1e-6


class Bound(NamedTuple):
    """One end of an interval to be found.

    Attributes
    ----------
    position : int
        In ``params``.
    guess : float
        A first guess of the end minus the estimate; its sign says which end.
    edge : float
        The end of the parameter's range on that side.
    root : float
        The root of twice the fall in log-likelihood at the end.
    """

    position: int
    guess: float
    edge: float
    root: float


class _Held:
    """A chart with a stiff quadratic penalty that draws one parameter to a target.

    The penalised maximum lies exactly on the profile, at a value just short of the target. So no parameter needs a
    coordinate of its own, and holding a loading or an intercept does not free the latent scale as an anchor would.
    """

    def __init__(self, chart: Any, position: int, target: float, stiffness: float) -> None:
        self.chart, self.position, self.target, self.stiffness = chart, position, target, stiffness

    def __getattr__(self, name: str) -> Any:
        return getattr(self.chart, name)

    def miss(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the parameter minus its target, and its gradient."""
        slope = self.chart.params_jacobian(x)[[self.position]].toarray()[0]
        return float(self.chart.params(x)[self.position] - self.target), slope

    def curvature(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Give the parameter's second derivatives, which an SD or a correlation has in a few coordinates."""
        second = np.zeros((len(x), len(x)))
        for j in np.flatnonzero(self.miss(x + _STEP)[1] != slope):
            second[j] = (self.miss(x + _STEP * (np.arange(len(x)) == j))[1] - slope) / _STEP
        return (second + second.T) / 2

    def pull_back(self, x: np.ndarray, in_beta: Evaluation) -> Evaluation:
        """Apply the chart's chain rule, and subtract the penalty."""
        plain, (miss, slope), k = self.chart.pull_back(x, in_beta), self.miss(x), self.stiffness
        information = plain.information
        if information is not None:
            information = information + k * (np.outer(slope, slope) + miss * self.curvature(x, slope))
        return Evaluation(plain.value - k * miss**2 / 2, plain.gradient - k * miss * slope, information)


@dataclass(frozen=True)
class Profile:
    """The likelihood of a `GLMM`, maximised over all parameters but one; ``inverse`` is the inverse information."""

    model: Any
    estimate: Estimate
    inverse: np.ndarray

    def find(self, bound: Bound) -> float:
        """Give one end of an interval: the edge of the range if the likelihood does not fall enough, NaN on failure."""
        with Threads(1) as threads:
            try:
                return self._search(self.model.likelihood(threads), bound)
            except FloatingPointError:
                return np.nan

    def _search(self, likelihood: Any, bound: Bound) -> float:
        chart, estimate = self.model.chart, self.estimate
        centre, side = chart.params(estimate.x)[bound.position], np.sign(bound.guess)
        top = resume(likelihood, chart, estimate).at(estimate.x, estimate.working_rule, GRADIENT).value
        room, visited = side * (bound.edge - centre), {0.0: estimate.x}

        @cache
        def excess(distance: float) -> float:
            if distance == 0:
                return -bound.root
            held = _Held(chart, bound.position, centre + side * distance, _STIFFNESS / distance**2)
            start = visited[min(visited, key=lambda other: abs(other - distance))]
            visited[distance], value = self._maximise(likelihood, held, start)
            return float(np.sqrt(2 * max(top - value, 0.0)) - bound.root)

        inside, outside = 0.0, min(abs(bound.guess), room / 2)
        for _ in range(_WIDENINGS if room > 0 else 0):
            if excess(outside) > 0:
                found = optimize.brentq(excess, inside, outside, xtol=1e-12 * outside, rtol=1e-3)
                if (np.abs(visited[found]) > np.maximum(chart.limits, 1.1 * np.abs(estimate.x))).any():
                    break  # The fall is due to the search's fence against slopes that run away.
                return float(chart.params(visited[found])[bound.position])
            if outside == room:
                break
            growth = np.clip(1.1 * bound.root / max(bound.root + excess(outside), 1e-3), 1.2, 3.0)
            inside, outside = outside, min(growth * outside, room)
        return bound.edge

    def _maximise(self, likelihood: Any, held: _Held, x: np.ndarray) -> tuple[np.ndarray, float]:
        """Move from a point of the profile to the one at the held value, and give the objective without the penalty."""
        chart, rule, (miss, slope) = held.chart, self.estimate.working_rule, held.miss(x)
        along = self.inverse @ slope
        step = -miss * along / max(slope @ along, 1e-300)
        x = x + step if np.abs(step).max() < 2 else x
        # Setting it also leaves a boundary, where it has no slope. That fails if other correlations must give way.
        with suppress(ModelError):
            x = chart.locate({chart.parameters.names[held.position]: held.target - miss / _STIFFNESS}, "", x)
        optimum = resume(likelihood, held, self.estimate, 200).climb(x, rule, 1e-4, reuse=10)
        if not optimum.converged:
            raise FloatingPointError
        return optimum.x, optimum.evaluation.value + held.stiffness * held.miss(optimum.x)[0] ** 2 / 2
