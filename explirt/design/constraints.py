"""``fixed=`` and ``equal=``: which working parameters they bind, and starting values that obey them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import num_obs_y, squareform

from explirt.design.matrices import scatter
from explirt.design.parameters import OWN, THRESHOLD, Parameters
from explirt.errors import ModelError, listing


def assign(parameters: Parameters, natural: np.ndarray, values: Mapping[str, Any], argument: str) -> None:
    """Write values that are given by name into natural parameters. An exact name overrides a pattern."""
    for pattern, value in sorted(values.items(), key=lambda pair: "*" not in str(pair[0])):
        natural[parameters.find(pattern, argument)] = value


def checked_working(parameters: Parameters, natural: np.ndarray, argument: str) -> np.ndarray:
    """Map natural parameters to w, refusing any that are out of range."""
    w = parameters.working(natural)
    bad = ~np.isfinite(w)
    for term in parameters.terms:
        if not bad.any() and not np.isfinite(term.structure.root(w[term.spreads])).all():
            bad[term.spreads[:, term.structure.n_sds :]] = True
    if bad.any():
        names = listing(parameters.all_names[at] for at in np.flatnonzero(bad))
        raise ModelError(
            f"{argument} puts {names} out of range. Values must be finite, SDs cannot be negative, probabilities lie "
            "between 0 and 1, and correlations must form a correlation matrix."
        )
    for at in _threshold_sets(parameters) if parameters.family.name == "graded" else []:
        if (np.diff(w[at]) <= 0).any():
            names = listing(parameters.all_names[position] for position in at)
            raise ModelError(f"{argument} puts {names} out of order. Graded thresholds must increase.")
    return w


def _threshold_sets(parameters: Parameters) -> list[np.ndarray]:
    sets = map(np.arange, parameters.own_start[:-1], parameters.own_start[1:])
    return [at for at in sets if len(at) and parameters.section[at[0]] == THRESHOLD]


def _working_scales(parameters: Parameters) -> np.ndarray:
    """Label the maps from w to the natural scale. Only parameters that share a map can share a coordinate."""
    scales = np.where(parameters.section == OWN, "own", "plain").astype(object)
    for term, at in zip(parameters.recipe.terms, parameters.terms, strict=True):
        scales[at.spreads] = f"cs {len(term.factors)}" if term.bar.structure == "cs" else "correlation"
        scales[at.spreads[:, : at.structure.n_sds]] = f"sd {at.structure.signed}"
    return scales


def _completed(correlations: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Move the free correlations until all form a positive definite matrix, by alternating projections."""
    for _ in range(500):
        values, vectors = np.linalg.eigh(squareform(correlations) + np.eye(num_obs_y(correlations)))
        if values[0] > 0.01:
            break
        nearest = squareform(vectors * np.maximum(values, 0.02) @ vectors.T, checks=False)
        correlations = np.where(bound, correlations, nearest)
    return correlations


class Constraints:
    """The fixed values and the equalities of a model.

    Attributes
    ----------
    given : ndarray, by position in w
        Natural values; NaN for a free parameter.
    group : ndarray of int
        The same number for parameters that are held equal.
    is_fixed, is_tied : ndarray of bool
    """

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.given = parameters, np.ones(len(parameters.start))
        self.given[parameters.shown] = np.nan  # The hidden ones are SDs of 1.
        assign(parameters, self.given, parameters.recipe.spec.fixed, "fixed=")
        self.group = self._equal_groups() if parameters.recipe.spec.equal else np.arange(len(self.given))
        self.is_tied = np.bincount(self.group)[self.group] > 1
        for at in np.flatnonzero(self.is_tied & ~np.isnan(self.given)):
            members = self.group == self.group[at]
            if (np.abs(self.given[members] - self.given[at]) > 0).any():
                raise ModelError(f"{parameters.all_names[at]!r} is held equal to a parameter fixed at another value.")
            self.given[members] = self.given[at]
        self.is_fixed = ~np.isnan(self.given)

    def _equal_groups(self) -> np.ndarray:
        parameters, links, scales = self.parameters, [], _working_scales(self.parameters)
        for names in parameters.recipe.spec.equal:
            at = np.unique(np.concatenate([parameters.find(name, "equal=") for name in names]))
            if len(at) < 2 or len(set(scales[at])) > 1:
                raise ModelError(f"equal= needs two or more parameters of one kind in each list, not {listing(names)}.")
            links.append((at[0], at, 1.0))
        return np.asarray(connected_components(scatter((len(scales), len(scales)), links), directed=False)[1])

    def start(self) -> np.ndarray:
        """Give starting values of w that obey the constraints."""
        parameters, spec = self.parameters, self.parameters.recipe.spec
        if not (spec.fixed or spec.equal):
            return parameters.start.copy()
        natural, group, bound = parameters.natural(parameters.start), self.group, self.is_fixed | self.is_tied
        target = np.where(self.is_fixed, self.given, (np.bincount(group, natural) / np.bincount(group))[group])
        for at in _threshold_sets(parameters):  # Free thresholds move along with the bound ones, and so stay in order.
            if len(pinned := at[bound[at]]):
                moved = natural[at] + np.interp(natural[at], natural[pinned], (target - natural)[pinned])
                target[at] = np.where(bound[at], target[at], moved)
        for term, own in zip(parameters.recipe.terms, parameters.terms, strict=True):
            for links in own.spreads[:, own.structure.n_sds :] if term.bar.structure == "us" else []:
                if self.is_fixed[links].any() and not bound[links].all():
                    target[links] = _completed(target[links], bound[links])
        return checked_working(parameters, target, "fixed=" if spec.fixed else "equal=")
