"""Posterior scores on the latent scale, and the population that they come from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from explirt.design.fitted import FittedDesign
from explirt.engine.rules import Rule
from explirt.measurement.rows import person_weights
from explirt.measurement.scale import LatentScale, level_of_cells


class Population(NamedTuple):
    """The fitted persons on the latent scale: their mean, and the covariance of theta given covariates and groups."""

    mean: np.ndarray
    within: np.ndarray
    between: np.ndarray  # The covariance of their expected places.


def person_roots(fitted: FittedDesign) -> tuple[np.ndarray, np.ndarray]:
    """Give the distinct roots of theta's covariance matrix, and which of them each person has."""
    design, (roots, which) = fitted.design, fitted.roots
    return roots, which[design.profiles.codes[design.units.first]]


def describe_population(fitted: FittedDesign, scale: LatentScale) -> Population:
    """Average over the persons, by their weights."""
    weights, (roots, which), means = person_weights(fitted.design)[0], person_roots(fitted), scale.prior_means(fitted)
    shares = weights / weights.sum()
    centred = means - shares @ means
    within = np.tensordot(np.bincount(which, shares, len(roots)), roots @ roots.mT, 1)
    return Population(shares @ means, within, (centred.T * shares) @ centred)


def posterior_places(fitted: FittedDesign, scale: LatentScale, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """Give the centre and covariance of each person's place: mean or mode, as the rule has it."""
    (centre, covariance), design = fitted.moments(rule), fitted.design
    if scale.nested:
        # An error in a school's effect moves the prior mean, and the posterior follows by C Sigma^-1 of that.
        roots, which = person_roots(fitted)
        kept = roots @ roots.mT + 1e-12 * np.eye(roots.shape[1])
        follows = np.eye(roots.shape[1]) - (kept[which] - covariance) @ np.linalg.inv(kept)[which]
        first = design.units.first
        for t in sorted({t for t, _, _ in scale.nested}):
            level, root = level_of_cells(fitted, t)[design.cells.codes[first]], fitted.term_roots(t)
            unknown = (root @ root.mT)[design.by_codes(design.recipe.terms[t], first)]
            error = np.where(level[:, None, None] < 0, unknown, fitted.crossed[t].covariances[level])
            moved = follows @ scale.carriers(fitted, t)[design.cells.codes[first]]
            covariance = covariance + moved @ error @ moved.mT
    return centre + scale.shift(fitted), covariance


def score_frame(index: pd.Index, names: Sequence[str], estimates: np.ndarray, variances: np.ndarray) -> pd.DataFrame:
    """Put estimates first, and then their standard errors."""
    values = np.hstack([estimates, np.sqrt(np.maximum(variances, 0))])
    return pd.DataFrame(values, index, [*names, *(f"{name}_se" for name in names)])
