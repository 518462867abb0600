"""How large DIF is: each group's own curve for an item, and how far it lies from the reference group's."""

import numpy as np

from explirt.measurement.dif_model import SHIFT, SLOPE, Widened
from explirt.measurement.dif_tests import ItemTests, Test
from explirt.measurement.items import Items

_POINTS = np.linspace(-5, 5, 101)  # Even steps, because an absolute difference has a kink.
_WEIGHTS = np.exp(-(_POINTS**2) / 2) / np.exp(-(_POINTS**2) / 2).sum()


def effect_sizes(
    model: Widened, items: Items, null: np.ndarray, places: np.ndarray, found: dict[int, ItemTests]
) -> dict[str, np.ndarray]:
    """Describe the tested items, each along its own direction in the latent space.

    Parameters
    ----------
    null : ndarray
        The z of the null fit, which gives the groups' distributions.
    places : ndarray, persons by K
        What a person's place on the latent scale includes besides theta.

    Returns
    -------
    dict of ndarray, items by groups
    """
    chosen, n_shared = np.array(list(found)), model.n_coefs + model.n_slots
    axes = items.axes[chosen]
    offset, mean, sd = _abilities(model, null, places, axes)
    x, sets = mean[..., None] + sd[..., None] * _POINTS, np.repeat(items.sets[chosen], len(model.groups))

    def curves(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lambdas = _lambdas(model, chosen, coefficients)
        slope = np.einsum("igk,ik->ig", lambdas[..., 1:], axes)
        intercept = lambdas[..., 0] - slope * offset
        eta = intercept[..., None] + slope[..., None] * x
        return intercept, slope, items.curves.moments(sets, eta.reshape(len(sets), -1))[0].reshape(x.shape)

    coefficients = np.array(
        [model.coefficients((t.nonuniform if t.nonuniform.df else t.uniform).z) for t in found.values()]
    )
    intercept, slope, own = curves(coefficients)
    coefficients[..., n_shared:] = coefficients[:, :1, n_shared:]
    gap, answered = own - curves(coefficients)[2], model.answers[chosen] > 0
    uniform = np.stack([_estimates(t.uniform, model.of_item[item, SHIFT]) for item, t in found.items()], axis=1)
    nonuniform = np.stack([_estimates(t.nonuniform, model.of_item[item, SLOPE]) for item, t in found.items()], axis=1)
    gap[np.isnan(uniform[0]) & np.isnan(nonuniform[0])] = np.nan
    differences = {"uniform": uniform[0], "uniform_se": uniform[1], "nonuniform": nonuniform[0]}
    differences |= {"nonuniform_se": nonuniform[1], "signed": gap @ _WEIGHTS, "unsigned": np.abs(gap) @ _WEIGHTS}
    # If the reference group never saw an item, some other group stood in for it.
    sizes = {name: np.where(answered & answered[:, :1], values, np.nan) for name, values in differences.items()}
    sizes |= {"intercept": np.where(answered, intercept, np.nan), "slope": np.where(answered, slope, np.nan)}
    return sizes | {"mean": mean, "sd": sd}


def _abilities(model: Widened, z: np.ndarray, places: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Give, as items by groups along each item's axis, the mean of ``places``, and the mean and SD of ability."""
    found = np.zeros((3, len(axes), len(model.groups)))
    for g, (group, coefficients) in enumerate(zip(model.groups, model.coefficients(z), strict=True)):
        (means, covariance), weight = model.distribution(g, coefficients), group.problem.weight
        means = means + places[group.units]
        covariance += np.cov(means.T, aweights=weight, bias=True)
        found[:2, :, g] = [axes @ np.average(values, axis=0, weights=weight) for values in (places[group.units], means)]
        found[2, :, g] = np.sqrt(np.sum(axes @ covariance * axes, axis=1))
    return found


def _lambdas(model: Widened, chosen: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Give each item's mean intercept and slopes in each group, where each item has coefficients of its own."""
    rows = chosen + len(model.answers) * np.arange(1 + model.groups[0].problem.n_factors)[:, None]
    padded, lambdas = np.pad(coefficients, [(0, 0), (0, 0), (0, 1)], constant_values=1), []
    for g, group in enumerate(model.groups):
        entries = group.averages[rows.ravel()].tocoo()
        lambdas.append(
            np.bincount(entries.row, entries.data * padded[entries.row % len(chosen), g, entries.col], rows.size)
        )
    return np.reshape(lambdas, (-1, *rows.shape)).transpose(2, 0, 1)


def _estimates(test: Test, at: np.ndarray) -> np.ndarray:
    """Give each group's estimate and standard error: 0 for the reference, and NaN where there is none."""
    found = np.full((2, len(at)), np.nan)
    found[:, 0] = 0.0
    found[:, np.searchsorted(at, test.tested)] = test.z[test.tested], test.se
    return found
