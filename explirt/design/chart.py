"""The free coordinates x of a model: what is left of its working parameters after the constraints."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from explirt.design.naming import find
from explirt.design.parameters import OWN, SPREAD, THRESHOLD, Parameters, jacobian, scatter
from explirt.design.priors import Priors
from explirt.errors import ModelError, listing
from explirt.numerics.newton import Evaluation


class Chart:
    """The map ``w = origin + directions @ x``, and derivatives through it. Starting values lie at x = 0.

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
        spec, n = parameters.recipe.spec, len(parameters.start)
        self.parameters, self.n_effects = parameters, n_effects
        natural, given = parameters.natural(parameters.start), np.full(n, np.nan)
        given[np.setdiff1d(np.arange(n), parameters.shown)] = 1.0
        for pattern, value in sorted(spec.fixed.items(), key=lambda pair: "*" not in pair[0]):
            given[self.find(pattern, "fixed=")] = value
        group = self._equal_groups(given)
        self.is_fixed = ~np.isnan(given)
        tied = np.bincount(group, minlength=n)[group] > 1
        self.origin = parameters.start.copy()
        if spec.fixed or spec.equal:
            target = np.where(self.is_fixed, given, (np.bincount(group, natural) / np.bincount(group))[group])
            self.origin = self._within_range(self._keep_order(natural, target, self.is_fixed | tied), "fixed=")
        self.priors = Priors(parameters, {name: self.find(name, "priors=") for name in spec.priors}, self.is_fixed)
        self.origin = self.priors.admit(self.origin)
        self.is_held = self.is_fixed | tied | self.priors.covers
        self.leaders = np.flatnonzero(~self.is_fixed & (np.unique(group, return_index=True)[1][group] == np.arange(n)))
        units, column = parameters.units.tocoo(), np.full(n, -1)
        column[group[self.leaders]] = np.arange(len(self.leaders))
        # A direction that would move a constrained parameter falls back to its own parameter alone.
        blocked = np.bincount(units.col, (self.is_fixed | tied)[units.row], n) > 0
        mixed = ~blocked[units.col] & (units.row != units.col)
        free, diagonal = np.flatnonzero(~self.is_fixed), parameters.units.diagonal()
        pieces = [(free, column[group[free]], diagonal[self.leaders][column[group[free]]])]
        pieces.append((units.row[mixed], column[group[units.col[mixed]]], units.data[mixed]))
        self.directions = scatter((n, len(self.leaders)), pieces)
        self._curved = [t for t in parameters.terms if not t.structure.is_linear and not self.is_fixed[t.inputs].all()]

    def __len__(self) -> int:
        return len(self.leaders)

    def find(self, pattern: str, argument: str) -> np.ndarray:
        """Give the positions in w of the parameters that a name or pattern matches."""
        return np.asarray(self.parameters.shown[find(pattern, self.parameters.names, argument)])

    def _equal_groups(self, given: np.ndarray) -> np.ndarray:
        """Number the sets of equal parameters, and pass a fixed value on to the rest of its set."""
        parameters, links = self.parameters, []
        scale = np.where(parameters.section == OWN, OWN, 0)  # Equal on one scale must mean equal on the other.
        for term in parameters.terms:
            scale[term.spreads] = -1 - (type(term.structure.correlation).__name__ == "Exchangeable")
            scale[term.spreads[:, : term.structure.n_sds]] = SPREAD + 10 * term.structure.signed
        for names in parameters.recipe.spec.equal:
            at = np.unique(np.concatenate([self.find(name, "equal=") for name in names]))
            if len(at) < 2 or len(set(scale[at])) > 1:
                raise ModelError(f"equal= needs two or more parameters of one kind in each list, not {listing(names)}.")
            links.append((at[0], at, 1.0))
        if not links:
            return np.arange(len(given))
        group = connected_components(scatter((len(given),) * 2, links), directed=False)[1]
        for at in np.flatnonzero(~np.isnan(given)):
            if (np.abs(given[group == group[at]] - given[at]) > 0).any():
                raise ModelError(f"{parameters.all_names[at]!r} is held equal to a parameter fixed at another value.")
            given[group == group[at]] = given[at]
        return np.asarray(group)

    def _keep_order(self, natural: np.ndarray, target: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """Move the free thresholds of a set along with its constrained ones, so that they start in order."""
        starts = self.parameters.own_start
        for at in map(np.arange, starts[:-1], starts[1:]):
            if len(pinned := at[moved[at]]) and self.parameters.section[at[0]] == THRESHOLD:
                target[at] = natural[at] + np.interp(natural[at], natural[pinned], (target - natural)[pinned])
        return target

    def _within_range(self, natural: np.ndarray, argument: str) -> np.ndarray:
        parameters, w = self.parameters, self.parameters.working(natural)
        bad = ~np.isfinite(w)
        for term in parameters.terms:
            if not bad.any() and not np.isfinite(term.structure.root(w[term.spreads])).all():
                bad[term.spreads[:, term.structure.n_sds :]] = True
        if bad.any():
            names = listing(parameters.all_names[at] for at in np.flatnonzero(bad))
            raise ModelError(
                f"{argument} puts {names} out of range. SDs cannot be negative, probabilities lie between 0 and 1, "
                "and correlations must form a correlation matrix."
            )
        return w

    def working(self, x: np.ndarray) -> np.ndarray:
        """Give w."""
        return np.asarray(self.origin + self.directions @ x)

    def params(self, x: np.ndarray) -> np.ndarray:
        """Give the parameters that users see."""
        return np.asarray(self.parameters.natural(self.working(x))[self.parameters.shown])

    def params_jacobian(self, x: np.ndarray) -> sparse.csr_array:
        """Differentiate `params`."""
        return self.parameters.natural_jacobian(self.working(x))[self.parameters.shown] @ self.directions

    def _project(self, w: np.ndarray) -> np.ndarray:
        change = (w - self.origin)[self.leaders]
        return np.atleast_1d(spsolve(self.directions[self.leaders].tocsc(), change)) if len(self) else change

    def working_at(self, params: Any, argument: str, base: np.ndarray | None = None) -> np.ndarray:
        """Give w for users' parameters: all of them in order, or some by name with the rest as at x = ``base``."""
        parameters = self.parameters
        natural = parameters.natural(self.origin if base is None else self.working(base))
        if isinstance(params, Mapping | pd.Series):
            for pattern, value in sorted(params.items(), key=lambda pair: "*" not in str(pair[0])):
                natural[self.find(pattern, argument)] = value
        elif np.shape(params) == parameters.shown.shape:
            natural[parameters.shown] = params
        else:
            raise ModelError(f"{argument} needs {len(parameters.shown)} values, or a mapping from names to values.")
        return self._within_range(natural, argument)

    def locate(self, params: Any, argument: str, base: np.ndarray | None = None) -> np.ndarray:
        """Give the x of `working_at`; constrained parameters follow their constraints."""
        return self._project(self.working_at(params, argument, base))

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        """Give the engine's coefficients, with zeros for the crossed effects."""
        return np.concatenate([np.zeros(self.n_effects), self.parameters.coefficients(self.working(x))])

    @cached_property
    def _constant_jacobian(self) -> sparse.csr_array:
        """The Jacobian at a point with no special values, which is the same everywhere if no term is curved."""
        w = self.working(np.random.default_rng(0).uniform(0.001, 0.002, len(self)))
        return self.parameters.coefficient_jacobian(w) @ self.directions

    def jacobian(self, x: np.ndarray) -> sparse.csr_array:
        """Differentiate `Parameters.coefficients` in x."""
        return (
            self.parameters.coefficient_jacobian(self.working(x)) @ self.directions
            if self._curved
            else self._constant_jacobian
        )

    def constants(self) -> np.ndarray:
        """Give the value of each coefficient that x cannot change, and NaN for the others."""
        varies = abs(self._constant_jacobian).sum(axis=1) != 0
        return np.where(varies, np.nan, self.parameters.coefficients(self.origin))

    def pull_back(self, x: np.ndarray, in_beta: Evaluation) -> Evaluation:
        """Apply the chain rule, and add the priors."""
        w, transposed = self.working(x), self.jacobian(x).T
        log_prior, slope, bend = self.priors.evaluate(w)
        gradient, information = transposed @ in_beta.gradient, in_beta.information
        if self.priors:
            gradient += self.directions.T @ slope
        if information is not None:
            information = transposed @ (transposed @ information).T
            pieces = [(np.arange(len(w)), np.arange(len(w)), bend)] if self.priors else []
            for term in self._curved:
                at, on_outputs = term.inputs, in_beta.gradient[term.outputs][..., None]
                steps = 1e-6 * self.parameters.units.diagonal()[at]
                here = jacobian(term.coefficients, w[at]) @ on_outputs
                for j in range(at.shape[1]):
                    there = jacobian(term.coefficients, w[at] + steps * (np.arange(at.shape[1]) == j)) @ on_outputs
                    pieces.append((at, at[:, j : j + 1], (there - here)[..., 0] / steps[:, j : j + 1]))
            if pieces:
                second = (self.directions.T @ scatter((len(w), len(w)), pieces) @ self.directions).toarray()
                information -= (second + second.T) / 2
        return Evaluation(in_beta.value + log_prior, gradient, information)

    def spreads(self) -> np.ndarray:
        """List the coordinates that are covariance parameters."""
        at = np.concatenate([term.spreads.ravel() for term in self.parameters.terms])
        return np.flatnonzero(np.isin(self.leaders, at))

    @cached_property
    def _reflections(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each factor that can turn: its loadings, their weights in its direction, and all that turns with it."""
        found = []
        for term, at in zip(self.parameters.recipe.terms, self.parameters.terms, strict=True):
            links, k = at.spreads[:, at.structure.n_sds :], len(term.factors)
            pairs = at.structure.correlation.labels(term.factors)
            together = term.bar.structure in ("cs", "ar1")
            for chosen in (
                ([np.arange(k)] if together else np.arange(k - at.passes_down)[:, None]) if term.has_loadings else []
            ):
                own = np.isin(term.factor_of, chosen)
                involved = [term.factors[chosen[0]] in pair and not together for pair in pairs]
                means = at.means[chosen][at.means[chosen] >= 0]
                found.append(
                    (at.loadings[own], term.totals[own], np.r_[at.loadings[own], means, links[:, involved].ravel()])
                )
            if at.passes_down:
                found.append(
                    (links.ravel(), np.ones(links.size), np.r_[links.ravel(), at.means[-1][at.means[-1] >= 0]])
                )
        return found

    def orient(self, x: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
        """Turn each factor so that its loadings sum to a positive number, or agree with those at x = ``like``.

        A turn that a constraint or a prior forbids is not made. If nothing turns, x itself is returned.
        """
        parameters = self.parameters
        reference = None if like is None else parameters.natural(self.working(like))
        for separately in (True, False) if self._reflections else ():  # Factors with equal loadings turn together.
            natural, signs = parameters.natural(self.working(x)), np.ones(len(self.origin))
            for loadings, totals, turning in self._reflections:
                if (signs * natural)[loadings] @ (totals if reference is None else reference[loadings]) < 0:
                    signs[turning.astype(int)] *= -1
                    if separately and (turned := self._turned(natural, signs)) is not None:
                        x, natural = turned, natural * signs
                    signs = np.ones(len(signs)) if separately else signs
            if (signs < 0).any() and (turned := self._turned(natural, signs)) is not None:
                x = turned
        return x

    def _turned(self, natural: np.ndarray, signs: np.ndarray) -> np.ndarray | None:
        w = self.parameters.working(natural * signs)
        x = self._project(w)
        same_prior = np.isclose(self.priors.evaluate(w)[0], self.priors.evaluate(self.parameters.working(natural))[0])
        return x if same_prior and np.allclose(self.working(x), w) else None
