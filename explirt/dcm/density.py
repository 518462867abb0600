"""The posterior in the sampler's coordinates.

There is a *value* for each cell's logit (for an additive item, each coefficient) and for each group's size. A value
with a bound is that bound, which is 0 or the highest cell below it, plus ``unit * softplus(u / unit)``. Unlike ``exp``,
softplus is linear away from the bound, so the straight ridges of the likelihood stay straight.

The sizes have independent gamma priors and are not tied to a sum of 1. The likelihood is homogeneous in them, so their
shares have exactly the posterior that a Dirichlet prior gives, and a rate of N holds their sum close to 1.
"""

from functools import partial

import numpy as np
from scipy import linalg, special

from explirt.dcm import kernels
from explirt.dcm.em import starting_point
from explirt.dcm.patterns import Patterns
from explirt.dcm.structure import Item, Structure

_LOGIT_UNIT = 0.3
_SIZE_UNIT = 0.2  # Over the root of N, this is about the standard error of a small group's size.


class Density:
    """The log posterior of a model, with the maps to and from its coordinates."""

    def __init__(self, structure: Structure, patterns: Patterns, priors: np.ndarray, concentration: float) -> None:
        self.structure, self.patterns, self.concentration = structure, patterns, concentration
        items, n = structure.items, len(patterns.of_person)
        bounded = [item.monotone and k > 0 for item in items for k in range(len(item.terms))]
        self.units = np.append(_LOGIT_UNIT * np.array(bounded), np.full(structure.n_groups, _SIZE_UNIT / np.sqrt(n)))
        shift = np.array([item.params.start - item.cells.start for item in items])
        self.edges = np.ascontiguousarray(structure.edges + shift[structure.owner[structure.edges]])
        self.to_logits = linalg.block_diag(*(i.design if i.additive else np.eye(len(i.terms)) for i in items))
        to_priors = linalg.block_diag(*map(_prior_scale, items))
        groups = structure.n_params + np.arange(structure.n_groups)
        links = [np.argwhere(to_priors), np.c_[groups, groups], np.argwhere(self.to_logits) + np.r_[len(self.units), 0]]
        signs = np.concatenate([to_priors[to_priors != 0], np.ones(len(links[1]) + len(links[2]))])
        sizes = np.column_stack(np.broadcast_arrays(kernels.GAMMA, concentration * structure.group_sizes, n))
        model = self.units, self.edges, np.ascontiguousarray(np.vstack(links)), signs, np.vstack([priors, sizes])
        self.evaluate = partial(
            kernels.log_posterior, *model, structure.cell, patterns.nodes, patterns.leaves, patterns.counts
        )

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a point at which every attribute helps, so that chains start apart but agree on what mastery means."""
        point = starting_point(self.structure, self.patterns, rng)
        values = np.append(np.linalg.lstsq(self.to_logits, special.logit(point.p))[0], point.v)
        floor = np.zeros(len(values))
        floor[self.edges[:, 1]] = -np.inf
        np.maximum.at(floor, self.edges[:, 1], values[self.edges[:, 0]])
        bounded = self.units > 0
        steps = np.maximum((values - floor)[bounded] / self.units[bounded], 1e-6)
        values[bounded] = self.units[bounded] * (steps + np.log(-np.expm1(-steps)))
        return values

    def probabilities(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Turn rows of coordinates into cell and class probabilities.

        The data say nothing of how a group divides into its classes, so that is drawn from the prior.
        """
        structure = self.structure
        values = np.array([kernels.constrain(point, self.units, self.edges)[0] for point in points])
        p = special.expit(values[:, : structure.n_params] @ self.to_logits.T)
        sizes = values[:, structure.n_params :]
        v = structure.split(sizes / sizes.sum(axis=1, keepdims=True))
        for group in np.flatnonzero(structure.group_sizes > 1):
            size = structure.group_sizes[group]
            v[:, structure.group == group] *= size * rng.dirichlet(np.full(size, self.concentration), len(v))
        return np.clip(p, kernels.EDGE, 1 - kernels.EDGE), v


def _prior_scale(item: Item) -> np.ndarray:
    """Map an item's values to what its priors are on: logit coefficients, or the logits of guessing and slipping."""
    if item.kind in ("dina", "dino"):
        return np.diag([1.0, -1.0])
    return np.eye(len(item.terms)) if item.additive else item.contrasts
