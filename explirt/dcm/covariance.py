"""Standard errors of a maximum-likelihood fit, with the constraints that bind held fixed."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from explirt.dcm.chart import tied_cells
from explirt.dcm.em import Point
from explirt.dcm.information import observed_information
from explirt.dcm.patterns import Patterns
from explirt.dcm.structure import Structure

_NOBODY = 1e-4  # An expected count below this is 0.
_EXTREME = 1e-5  # An additive item's probability this close to 0 or 1 has an infinite logit.
_TIE = 1e-6
_FLAT = 1e-7


@dataclass(frozen=True)
class Uncertainty:
    """The covariance of cell and then group probabilities, as ``root @ root.T``.

    Attributes
    ----------
    root : ndarray, shape (cells + groups, k)
    ridges : ndarray, shape (cells + groups, r)
        Unit vectors along which the likelihood is flat.
    at_bound : ndarray of bool, shape (cells + groups,)
        Probabilities of 0 or 1.
    """

    root: np.ndarray
    ridges: np.ndarray
    at_bound: np.ndarray

    def covariance(self, jacobian: np.ndarray, offset: int = 0) -> np.ndarray:
        """Apply the delta method to functions of the probabilities from ``offset`` on; NaN where a ridge moves one."""
        rows = slice(offset, offset + jacobian.shape[1])
        root = jacobian @ self.root[rows]
        moved = np.linalg.norm(jacobian @ self.ridges[rows], axis=1) > 1e-3 * np.linalg.norm(jacobian, axis=1)
        root[moved] = np.nan
        return np.asarray(root @ root.T + np.where(moved, np.nan, 0))

    @property
    def undetermined(self) -> np.ndarray:
        """Mark the probabilities that a ridge moves."""
        return np.asarray(np.linalg.norm(self.ridges, axis=1) > 1e-3)

    @property
    def se(self) -> np.ndarray:
        """The probabilities' standard errors; NaN on a bound or a ridge."""
        return np.where(self.at_bound | self.undetermined, np.nan, np.linalg.norm(self.root, axis=1))


def measure_uncertainty(structure: Structure, patterns: Patterns, point: Point, cov_type: str) -> Uncertainty:
    """Invert the information over the directions in which the estimates are free to move."""
    counts, n_cells = patterns.expect(structure.cell, point.p, point.v), structure.n_cells
    live, pool, answers = counts.persons > _NOBODY, tied_cells(structure, point.p, _TIE), counts.right + counts.wrong
    pooled = np.where(pool >= 0, np.bincount(pool + 1, answers)[pool + 1], answers)
    extreme = np.minimum(point.p, 1 - point.p)
    at_bound = np.where(structure.additive, extreme < _EXTREME, (pooled * extreme < _NOBODY) & (pooled > 10 * _NOBODY))
    by_pool = (pool[:, None] == np.unique(pool[(pool >= 0) & ~at_bound])) * 1.0
    by_coefficient, bend = _coefficient_directions(
        structure, point, counts.right * (1 - point.p) - counts.wrong * point.p
    )
    moves = np.hstack([by_coefficient, by_pool])
    basis = linalg.block_diag(moves, np.eye(live.sum()))
    cell = np.ascontiguousarray(structure.cell[:, live])
    observed, outer = (basis.T @ part @ basis for part in observed_information(patterns, cell, point.p, point.v[live]))
    observed[: len(bend), : len(bend)] -= bend
    root, ridges = _inverse_root(outer if cov_type == "opg" else observed)
    if cov_type == "HC0":
        values, vectors = np.linalg.eigh(root.T @ outer @ root)
        root = root @ vectors * np.sqrt(np.maximum(values, 0))
    # The sizes were left free of their sum, so the shares v / sum(v) are what is reported.
    basis[n_cells:] -= np.outer(point.v[live], basis[n_cells:].sum(axis=0))
    kept, spread = np.append(np.ones(n_cells, bool), live), np.zeros((n_cells + len(live), len(root)))
    spread[kept] = basis
    ridges = spread @ ridges
    ridges /= np.linalg.norm(ridges, axis=0) + 1e-300
    return Uncertainty(spread @ root, ridges, np.append(at_bound, ~live))


def _coefficient_directions(structure: Structure, point: Point, by_logit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how the free coefficients move the cells, and the curvature that the logit adds to the Hessian."""
    additive, p = structure.additive, point.p[structure.additive]
    design = structure.design[:, ~(structure.positive & (point.beta < _TIE))]
    finite = np.minimum(p, 1 - p) >= _EXTREME
    if not finite.all():  # Combinations that move only cells at 0 or 1 are infinite, and stay there.
        design = design @ linalg.orth(design[finite].T)
    moves = np.zeros((structure.n_cells, design.shape[1]))
    moves[additive] = (finite * p * (1 - p))[:, None] * design
    return moves, (design.T * (finite * by_logit[additive] * (1 - 2 * p))) @ design


def _inverse_root(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a root of the inverse over the directions that have curvature, and the directions that have none."""
    scale = np.sqrt(np.maximum(np.diag(information), 1e-3))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    vectors, curved = vectors / scale[:, None], values > _FLAT
    return vectors[:, curved] / np.sqrt(values[curved]), vectors[:, ~curved]


def item_estimates(structure: Structure, point: Point, uncertainty: Uncertainty) -> tuple[np.ndarray, np.ndarray]:
    """Return the item parameters and their covariance.

    A logit coefficient that a probability of 0 or 1 enters is infinite, or NaN if that leaves it undefined. A
    parameter that a constraint holds still has no variance, which is NaN.
    """
    at_bound, params = uncertainty.at_bound[: structure.n_cells], structure.parameters(point.p)
    snapped, jacobians = np.where(at_bound, point.p.round(), point.p), []
    for item in structure.items:
        p, bound, own = snapped[item.cells], at_bound[item.cells], params[item.params]
        if item.kind in ("dina", "dino"):
            own[:], jacobian = np.abs([0, 1] - p), np.diag([1.0, -1.0])
        elif item.kind == "gdina":
            own[:], jacobian = item.contrasts @ p, item.contrasts
        else:
            own[:], jacobian = _logit_coefficients(item.design, p, bound)
        jacobians.append(jacobian)
    jacobian = linalg.block_diag(*jacobians)
    covariance = uncertainty.covariance(jacobian)
    still = np.diag(covariance) < 1e-20
    params[still & (np.abs(params) < 1e-4)] = 0
    unknown = still | ~np.isfinite(params)
    covariance[unknown] = covariance[:, unknown] = np.nan
    return params, covariance


def _logit_coefficients(design: np.ndarray, p: np.ndarray, bound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve for the coefficients that the cells inside (0, 1) determine, and return their Jacobian too."""
    solver, jacobian = np.linalg.pinv(design[~bound]), np.zeros(design.T.shape)
    coefficients, jacobian[:, ~bound] = solver @ special.logit(p[~bound]), solver / (p * (1 - p))[~bound]
    if bound.any():
        free = np.eye(len(solver)) - solver @ design[~bound]
        pulls = (np.linalg.pinv(design[bound] @ free, rcond=1e-9) * (2 * p[bound] - 1)).round(9)
        rises, falls = (pulls > 0).any(axis=1), (pulls < 0).any(axis=1)
        limit = np.where(rises == falls, np.nan, np.where(rises, np.inf, -np.inf))
        coefficients = np.where(np.diag(free) > 1e-9, limit, coefficients)
    return coefficients, jacobian
