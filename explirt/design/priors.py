"""Penalties: log densities on the logit of a probability, the log of an SD, or the parameter itself."""

from typing import Any

import numpy as np
from scipy import special

from explirt.design.parameters import Parameters
from explirt.errors import ModelError

_STEP = 1e-4


def _require_usable(pattern: str, prior: Any, kinds: set[str]) -> None:
    try:
        at_median, below_zero = prior.logpdf(prior.median()), prior.logpdf(-0.5)
    except (AttributeError, TypeError):
        at_median = below_zero = np.nan
    if np.ndim(at_median) or not np.isfinite(at_median):
        raise ModelError(
            f"priors[{pattern!r}] must be one continuous distribution with valid parameters, such as "
            "scipy.stats.norm(0, 1)."
        )
    for kind, scale in {"sd": "log of an SD", "guess": "logit of a probability"}.items():
        if kind in kinds and below_zero == -np.inf and prior.median() > 0:
            raise ModelError(
                f"priors[{pattern!r}] acts on the {scale}, but allows no negative values. Give a distribution on "
                "that scale, such as scipy.stats.norm(-1.5, 0.5)."
            )


class Priors:
    """The priors of a model. Where several patterns match a parameter, an exact name wins, and then the last.

    Attributes
    ----------
    covers : ndarray of bool, by position in w
    """

    def __init__(self, parameters: Parameters, is_fixed: np.ndarray) -> None:
        self.parameters, self.covers, self._parts = parameters, np.zeros(len(is_fixed), bool), []
        priors = parameters.recipe.spec.priors
        kinds = np.array([name.partition("[")[0] for name in parameters.all_names], object)
        for pattern in sorted(priors, key=lambda pattern: "*" not in pattern)[::-1]:
            at = parameters.find(pattern, "priors=")
            _require_usable(pattern, priors[pattern], set(kinds[at]))
            self._parts.append((priors[pattern], at := at[~self.covers[at] & ~is_fixed[at]]))
            self.covers[at] = True
        self._is_sd, self._is_probability = (kinds == "sd") & self.covers, (kinds == "guess") & self.covers

    def __bool__(self) -> bool:
        return bool(self._parts)

    def _transformed(self, w: np.ndarray) -> np.ndarray:
        values = self.parameters.natural(w)
        values[self._is_sd] = np.log(values[self._is_sd])
        values[self._is_probability] = special.logit(values[self._is_probability])
        return values

    def admit(self, w: np.ndarray) -> np.ndarray:
        """Move a starting value that its prior rules out to that prior's median."""
        for prior, at in self._parts:
            if len(outside := at[~np.isfinite(prior.logpdf(self._transformed(w)[at]))]):
                natural, middle = self.parameters.natural(w), prior.median()
                natural[outside] = np.select(
                    [self._is_sd, self._is_probability], [np.exp(middle), special.expit(middle)], middle
                )[outside]
                w = self.parameters.working(natural)
        return w

    def evaluate(self, w: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Give the log prior and its first and second derivatives in each working parameter."""
        densities, steps = np.zeros((3, len(w))), _STEP
        if self:
            steps = _STEP * np.minimum(self.parameters.units.diagonal(), np.where(self._is_sd, np.abs(w), 1.0))
            values = np.array([self._transformed(w + side * steps * self.covers) for side in (-1, 0, 1)])
            for prior, at in self._parts:
                densities[:, at] = prior.logpdf(values[:, at])
        below, here, above = densities
        return float(here.sum()), (above - below) / (2 * steps), (above - 2 * here + below) / steps**2
