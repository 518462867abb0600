"""How large DIF is: each group's own curve for an item, and how far it lies from the reference group's."""

import numpy as np
import pandas as pd

from explirt.measurement.dif_model import SHIFT, SLOPE, Widened
from explirt.measurement.dif_tests import ItemTests, Test
from explirt.measurement.items import Items

_POINTS = np.linspace(-5, 5, 101)  # Even steps, because an absolute difference has a kink.
_WEIGHTS = np.exp(-(_POINTS**2) / 2) / np.exp(-(_POINTS**2) / 2).sum()


class Sizes:
    """Describes each item along its own direction in the latent space.

    Parameters
    ----------
    z : ndarray
        The null fit, which gives the groups' distributions.
    places : ndarray, persons by K
        What a person's place on the latent scale includes besides theta.
    """

    def __init__(self, model: Widened, items: Items, z: np.ndarray, places: np.ndarray) -> None:
        self.model, self.items, directions = model, items, model.directions
        # With one factor the axis is theta itself, even for an item with a negative slope.
        self.axes = directions * np.where(directions.sum(axis=1, keepdims=True) < 0, -1, 1)
        self.offset, self.mean, self.sd = np.zeros((3, *model.answers.shape))
        for g, (group, coefficients) in enumerate(zip(model.groups, model.coefficients(z), strict=True)):
            (means, covariance), weight = model.distribution(g, coefficients), group.problem.weight
            means = means + places[group.units]
            covariance += np.cov(means.T, aweights=weight, bias=True)
            self.offset[:, g] = self.axes @ np.average(places[group.units], axis=0, weights=weight)
            self.mean[:, g] = self.axes @ np.average(means, axis=0, weights=weight)
            self.sd[:, g] = np.sqrt(np.sum(self.axes @ covariance * self.axes, axis=1))

    def of(self, item: int, tests: ItemTests) -> pd.DataFrame:
        """Give one item's effects, with a row for each group."""
        model, answered = self.model, self.model.answers[item] > 0
        z = tests.nonuniform.z if tests.nonuniform.df else tests.uniform.z
        own, shared = model.coefficients(z), model.coefficients(z)
        shared[:, model.n_coefs + model.n_slots :] = own[0, model.n_coefs + model.n_slots :]
        (intercept, slope), (shared_intercept, shared_slope) = self._lines(item, own), self._lines(item, shared)
        x, sets = self.mean[item, :, None] + self.sd[item, :, None] * _POINTS, self.items.sets[[item] * len(own)]
        gap = self.items.curves.moments(sets, intercept[:, None] + slope[:, None] * x)[0]
        gap = gap - self.items.curves.moments(sets, shared_intercept[:, None] + shared_slope[:, None] * x)[0]
        at = model.of_item[item]
        uniform, nonuniform = _estimates(tests.uniform, at[SHIFT]), _estimates(tests.nonuniform, at[SLOPE])
        compared = np.where(np.isnan(uniform[0]) & np.isnan(nonuniform[0]), np.nan, 1.0)
        columns = {"uniform": uniform[0], "uniform_se": uniform[1], "nonuniform": nonuniform[0]}
        columns |= {"nonuniform_se": nonuniform[1], "signed": compared * (gap @ _WEIGHTS)}
        columns |= {"unsigned": compared * (np.abs(gap) @ _WEIGHTS)}
        # If the reference group never saw the item, some other group stood in for it.
        columns = {name: np.where(answered & answered[0], values, np.nan) for name, values in columns.items()}
        columns |= {"intercept": np.where(answered, intercept, np.nan), "slope": np.where(answered, slope, np.nan)}
        return pd.DataFrame(columns | {"mean": self.mean[item], "sd": self.sd[item]})

    def _lines(self, item: int, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each group's predictor as an intercept and a slope on the item's axis."""
        pairs = zip(self.model.groups, coefficients, strict=True)
        lambdas = np.array([(group.averages @ np.append(beta, 1.0))[item :: len(self.axes)] for group, beta in pairs])
        slope = lambdas[:, 1:] @ self.axes[item]
        return lambdas[:, 0] - slope * self.offset[item], slope


def _estimates(test: Test, at: np.ndarray) -> np.ndarray:
    """Give each group's estimate and standard error: 0 for the reference, and NaN where there is none."""
    found = np.full((2, len(at)), np.nan)
    found[:, 0] = 0.0
    found[:, np.searchsorted(at, test.tested)] = test.z[test.tested], test.se
    return found
