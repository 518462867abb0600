"""The free coordinates x of a model: what is left of its working parameters after the constraints."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import spsolve

from explirt.design.centring import Centring
from explirt.design.constraints import Constraints, assign, checked_working
from explirt.design.matrices import jacobian, scatter
from explirt.design.parameters import Parameters
from explirt.design.priors import Priors
from explirt.design.reflections import reflections
from explirt.errors import ModelError
from explirt.numerics.newton import Evaluation


class Chart:
    """The map ``w = origin + directions @ x``, and derivatives through it. Starting values lie at x = 0.

    Where covariates of the latent regression lie far from 0, `Centring` adds a term that is not linear.

    Attributes
    ----------
    n_effects : int
        The engine's coefficients begin with this many crossed effects, and go on with `Parameters.coefficients`.
    is_fixed, is_held : ndarray of bool, by position in w
        What has a given value; and what has that, an equality or a prior.
    leaders : ndarray of int
        For each coordinate, the parameter that it stands for.
    """

    def __init__(self, parameters: Parameters, n_effects: int = 0) -> None:
        self.parameters, self.n_effects, self.constraints = parameters, n_effects, Constraints(parameters)
        self.is_fixed, group = self.constraints.is_fixed, self.constraints.group
        self.priors = Priors(parameters, self.is_fixed)
        self.origin = self.priors.admit(self.constraints.start())
        self.is_held = self.is_fixed | self.constraints.is_tied | self.priors.covers
        leader = np.unique(group, return_index=True)[1][group]
        self.leaders = np.flatnonzero(~self.is_fixed & (leader == np.arange(len(group))))
        self.directions = self._directions(np.searchsorted(self.leaders, leader))
        self._curved = [t for t in parameters.terms if not t.structure.is_linear and not self.is_fixed[t.inputs].all()]
        self._centring, self._reflections = self._make_centring(), reflections(parameters)

    def _directions(self, coordinate: np.ndarray) -> sparse.csr_array:
        """Take the leaders' `Parameters.units`; of a direction that would move a fixed parameter, only the diagonal."""
        units, free, n = self.parameters.units.tocoo(), np.flatnonzero(~self.is_fixed), len(coordinate)
        blocked = (np.bincount(units.col, self.is_fixed[units.row], n) > 0) | self.constraints.is_tied
        leads = np.isin(np.arange(n), self.leaders)
        kept = leads[units.row] & leads[units.col] & ((units.row == units.col) | ~blocked[units.col])
        of_leaders = (coordinate[units.row[kept]], coordinate[units.col[kept]], units.data[kept])
        return scatter((n, len(self)), [(free, coordinate[free], 1.0)]) @ scatter((len(self), len(self)), [of_leaders])

    def _make_centring(self) -> Centring | None:
        """Centre the covariates, unless that would move an intercept against a constraint or a prior."""
        if not len(self.parameters.idle):
            return None
        centring, group = Centring(self.parameters), self.constraints.group
        shift = centring.shift(self.origin + self.directions @ self._generic_point)
        allowed = np.where(
            self.is_fixed | self.priors.covers, 0, (np.bincount(group, shift) / np.bincount(group))[group]
        )
        return centring if np.allclose(shift, allowed) else None

    @property
    def _generic_point(self) -> np.ndarray:
        return np.random.default_rng(0).uniform(0.001, 0.002, len(self))

    def __len__(self) -> int:
        return len(self.leaders)

    def find(self, pattern: str, argument: str) -> np.ndarray:
        """Give the positions in w of the parameters that a name or pattern matches."""
        return self.parameters.find(pattern, argument)

    def working(self, x: np.ndarray) -> np.ndarray:
        """Give w."""
        w = np.asarray(self.origin + self.directions @ x)
        return w + self._centring.shift(w) if self._centring else w

    def working_jacobian(self, x: np.ndarray) -> sparse.csr_array:
        """Differentiate `working`."""
        if self._centring is None:
            return self.directions
        return self.directions + self._centring.jacobian(self.working(x)) @ self.directions

    def params(self, x: np.ndarray) -> np.ndarray:
        """Give the parameters that users see."""
        return np.asarray(self.parameters.natural(self.working(x))[self.parameters.shown])

    def params_jacobian(self, x: np.ndarray) -> sparse.csr_array:
        """Differentiate `params`."""
        return self.parameters.natural_jacobian(self.working(x))[self.parameters.shown] @ self.working_jacobian(x)

    def _project(self, w: np.ndarray) -> np.ndarray:
        change = (w - self.origin - (self._centring.shift(w) if self._centring else 0))[self.leaders]
        return np.atleast_1d(spsolve(self.directions[self.leaders].tocsc(), change)) if len(self) else change

    def working_at(self, params: Any, argument: str, base: np.ndarray | None = None) -> np.ndarray:
        """Give w for users' parameters: all of them in order, or some by name with the rest as at x = ``base``."""
        parameters, n = self.parameters, len(self.parameters.shown)
        natural = parameters.natural(self.working(np.zeros(len(self)) if base is None else base))
        by_name = isinstance(params, Mapping) or (isinstance(params, pd.Series) and params.index.dtype.kind != "i")
        try:
            values = np.array(list(dict(params).values()) if by_name else params, float)
        except (TypeError, ValueError):
            raise ModelError(f"{argument} must hold numbers: {n} in order, or a mapping from names.") from None
        if by_name:
            assign(parameters, natural, dict(params), argument)
        elif values.shape == (n,):
            natural[parameters.shown] = values
        else:
            raise ModelError(f"{argument} needs {n} values, or a mapping from names to values.")
        return checked_working(parameters, natural, argument)

    def locate(self, params: Any, argument: str, base: np.ndarray | None = None) -> np.ndarray:
        """Give the x of `working_at`; constrained parameters follow their constraints."""
        return self._project(self.working_at(params, argument, base))

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        """Give the engine's coefficients, with zeros for the crossed effects."""
        return np.concatenate([np.zeros(self.n_effects), self.parameters.coefficients(self.working(x))])

    @cached_property
    def _generic_jacobian(self) -> sparse.csr_array:
        """The Jacobian at a point with no special values, which is the same everywhere if nothing is curved."""
        x = self._generic_point
        return self.parameters.coefficient_jacobian(self.working(x)) @ self.working_jacobian(x)

    def jacobian(self, x: np.ndarray) -> sparse.csr_array:
        """Differentiate `Parameters.coefficients` in x."""
        if self._curved or self._centring:
            return self.parameters.coefficient_jacobian(self.working(x)) @ self.working_jacobian(x)
        return self._generic_jacobian

    def constants(self) -> np.ndarray:
        """Give the value of each coefficient that x cannot change, and NaN for the others."""
        varies = abs(self._generic_jacobian).sum(axis=1) != 0
        varies[self.parameters.idle] = True
        return np.where(varies, np.nan, self.parameters.coefficients(self.origin))

    def pull_back(self, x: np.ndarray, in_beta: Evaluation) -> Evaluation:
        """Apply the chain rule, and add the priors."""
        w, on_beta = self.working(x), in_beta.gradient
        if self._centring:
            to_engine = self._centring.through_origins(w)
            transposed = (to_engine @ (self.parameters.coefficient_jacobian(w) @ self.directions)).T
        else:
            transposed = self.jacobian(x).T
        log_prior, slope, bend = self.priors.evaluate(w)
        gradient, information = transposed @ on_beta, in_beta.information
        if self.priors:
            gradient += self.directions.T @ slope
        if information is not None:
            information = transposed @ (transposed @ information).T
            if self.priors or self._curved:
                information -= self._curvature(w, to_engine.T @ on_beta if self._centring else on_beta, bend)
        return Evaluation(in_beta.value + log_prior, gradient, information)

    def _curvature(self, w: np.ndarray, on_beta: np.ndarray, bend: np.ndarray) -> np.ndarray:
        """Give the part of the Hessian that is due to the priors and to the curved covariance structures."""
        pieces = [(np.arange(len(w)), np.arange(len(w)), bend)]
        for term in self._curved:
            at, on_outputs = term.inputs, on_beta[term.outputs][..., None]
            steps = 1e-6 * self.parameters.units.diagonal()[at]
            here = jacobian(term.coefficients, w[at]) @ on_outputs
            for j in range(at.shape[1]):
                there = jacobian(term.coefficients, w[at] + steps * (np.arange(at.shape[1]) == j)) @ on_outputs
                pieces.append((at, at[:, j : j + 1], (there - here)[..., 0] / steps[:, j : j + 1]))
        second = (self.directions.T @ scatter((len(w), len(w)), pieces) @ self.directions).toarray()
        return np.asarray((second + second.T) / 2)

    def spreads(self) -> np.ndarray:
        """List the coordinates that are covariance parameters of the crossed effects."""
        recipe = self.parameters.recipe
        terms = zip(recipe.terms, self.parameters.terms, strict=True)
        at = np.concatenate([at.spreads.ravel() for term, at in terms if not recipe.is_integrated(term)])
        return np.flatnonzero(np.isin(self.leaders, at))

    @cached_property
    def limits(self) -> np.ndarray:
        """How far each coordinate may go before it has run away: a slope that makes an item a step, or infinity."""
        parameters, limits = self.parameters, np.full(len(self.origin), np.inf)
        if parameters.family.support in ("trials", "categories"):
            for at in parameters.terms:
                sds = at.spreads[:, : at.structure.n_sds]
                if not np.isin(
                    np.r_[at.loadings, sds.ravel()], parameters.shown[self.is_fixed[parameters.shown]]
                ).any():
                    limits[at.loadings] = limits[sds] = 12 * parameters.family.typical_effect
        return np.asarray(limits[self.leaders])

    def orient(self, x: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
        """Turn each factor so that its loadings sum to a positive number, or agree with those at x = ``like``.

        A turn that a constraint or a prior forbids is not made. If nothing turns, x itself is returned.
        """
        if not self._reflections:
            return x
        reference = None if like is None else self.parameters.natural(self.working(like))
        natural = self.parameters.natural(self.working(x))
        pending = natural.copy()  # Factors with equal loadings can only turn together.
        for loadings, weights, turning in self._reflections:
            if natural[loadings] @ (weights if reference is None else reference[loadings]) >= 0:
                continue
            alone = natural.copy()
            alone[turning], pending[turning] = -natural[turning], -pending[turning]
            if (turned := self._turned(natural, alone)) is not None:
                x, natural = turned, alone
            elif (turned := self._turned(natural, pending)) is not None:
                x, natural = turned, pending.copy()
        return x

    def best_start(self, objective: Callable[[np.ndarray], float]) -> np.ndarray:
        """Give starting values at which each factor's free loadings point the way that its anchored ones suggest.

        From the wrong side the optimiser would have to take the factor's SD through 0.
        """
        x, best = np.zeros(len(self)), None
        for loadings, _, turning in self._reflections:
            if np.nan_to_num(self.constraints.given[loadings]).any() and not self.is_fixed[loadings].all():
                natural, best = self.parameters.natural(self.working(x)), objective(x) if best is None else best
                natural[turning[~self.is_fixed[turning]]] *= -1
                other = self._project(self.parameters.working(natural))
                if (value := objective(other)) > best:
                    x, best = other, value
        return x

    def _turned(self, before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
        """Locate natural parameters, unless they break a constraint or change the prior."""
        w = self.parameters.working(after)
        x = self._project(w)
        same_prior = np.isclose(self.priors.evaluate(w)[0], self.priors.evaluate(self.parameters.working(before))[0])
        return x if same_prior and np.allclose(self.working(x), w) else None
