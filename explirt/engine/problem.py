"""A model in the engine's one canonical form: arrays, with no names."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from explirt.families import Family
from explirt.numerics.newton import Evaluation


@dataclass(frozen=True)
class Outcomes:
    """The distinct responses, each with the coefficients that are its tau."""

    family: Family
    y: np.ndarray
    trials: np.ndarray
    size: np.ndarray
    own_index: np.ndarray

    def table(self, beta: np.ndarray) -> np.ndarray:
        """Build the family's table at these coefficients."""
        return self.family.table(self.y, self.trials, self.size, beta[self.own_index])


@dataclass(frozen=True)
class CrossedTerm:
    """Random effects outside the quadrature: level l has the effects ``gamma_l = Lambda b_l``, with b standard normal.

    Attributes
    ----------
    effects : ndarray of int, shape (levels, K)
        The coefficients that are gamma.
    root : ndarray of int, shape (levels, K, K)
        The coefficients that are Lambda; -1 where it is always 0.
    grouping : int
        Terms of one grouping factor share this number.
    """

    effects: np.ndarray
    root: np.ndarray
    grouping: int


@dataclass(frozen=True)
class Problem:
    """Rows with the predictor ``eta = sum_k lambda_k theta_k``, where ``theta_0 = 1`` and ``theta = Theta (1, u)``.

    Each lambda and each element of Theta is linear in the coefficients beta. The matrices have a column for each
    coefficient and a last one for a constant.

    Attributes
    ----------
    unit, cell, outcome : ndarray of int, by row
        A unit, usually a person, has its own u. Rows of one cell have the same lambdas.
    profile, weight : ndarray, by unit
        Units of one profile have the same Theta.
    terms : sparse array
        Row ``k * n_cells + c`` is lambda_k of cell c.
    slots : ndarray of int, shape (S, 2)
        The factor and dimension of each element of Theta that can be nonzero, by factor. Dimension 0 is the mean.
    slot_terms : sparse array
        Row ``profile * S + s`` is that element.
    crossed : tuple of CrossedTerm
        Their effects are the first coefficients.
    """

    outcomes: Outcomes
    unit: np.ndarray
    cell: np.ndarray
    outcome: np.ndarray
    profile: np.ndarray
    weight: np.ndarray
    terms: sparse.csr_array
    slots: np.ndarray
    slot_terms: sparse.csr_array
    n_factors: int
    crossed: tuple[CrossedTerm, ...] = ()

    @property
    def n_coefs(self) -> int:
        """The length of beta."""
        return int(self.terms.shape[1] - 1)

    @property
    def n_cells(self) -> int:
        """How many distinct rows the design has."""
        return int(self.terms.shape[0] // (self.n_factors + 1))

    @property
    def n_effects(self) -> int:
        """How many coefficients are crossed effects."""
        return sum(term.effects.size for term in self.crossed)


class Chart(Protocol):
    """The map from the optimiser's free coordinates x to the coefficients."""

    @property
    def limits(self) -> np.ndarray:
        """How far each coordinate may go before it has run away."""

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        """Return beta, with zeros for the crossed effects."""

    def pull_back(self, x: np.ndarray, in_beta: Evaluation) -> Evaluation:
        """Apply the chain rule to derivatives in the coefficients after the crossed effects, and add any priors."""

    def orient(self, x: np.ndarray) -> np.ndarray:
        """Return the equivalent point at which each factor has its documented direction."""

    def spreads(self) -> np.ndarray:
        """List the coordinates that are covariance parameters of the crossed effects."""
