"""A design at given coefficients: what every analysis after the fit starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from explirt.design.assemble import make_problem
from explirt.design.design import Design
from explirt.design.naming import latent_name
from explirt.design.parameters import Parameters
from explirt.design.response import Observed
from explirt.engine.likelihood import Likelihood
from explirt.engine.patterns import Patterns, arrange
from explirt.engine.posterior import posterior_moments
from explirt.engine.rules import Rule
from explirt.numerics.threads import Threads


class Effects(NamedTuple):
    """One bar term's estimated effects: levels by K, and their conditional covariances. ``labels`` are `Table`'s."""

    labels: pd.Index
    modes: np.ndarray
    covariances: np.ndarray


@dataclass(frozen=True)
class FittedDesign:
    """Row r of person p has the predictor ``intercepts[c] + slopes[c] @ theta_p``, where c is the row's cell.

    theta holds the factors of the terms that quadrature integrates, and is ``mean + root @ u`` for standard normal u.

    Attributes
    ----------
    beta : ndarray
        From `Parameters.coefficients`.
    crossed : mapping
        The effects of each other term, by its position. They are taken as known, and as 0 for a new level.
    arranged : Patterns, optional
        The engine's form of this design, if it is at hand.
    """

    design: Design
    parameters: Parameters
    beta: np.ndarray
    crossed: Mapping[int, Effects]
    arranged: Patterns | None = None

    def at(self, beta: np.ndarray) -> "FittedDesign":
        """Give the same design at other coefficients."""
        return replace(self, beta=beta)

    def _take(self, coefs: np.ndarray) -> np.ndarray:
        return np.asarray(np.append(self.beta, 0.0)[coefs])

    @property
    def integrated(self) -> list[int]:
        """The positions of the terms whose factors are theta."""
        return [t for t, term in enumerate(self.design.recipe.terms) if self.design.recipe.is_integrated(term)]

    @property
    def factors(self) -> list[str]:
        """The names of theta."""
        names = [name for t in self.integrated for name in self.design.recipe.terms[t].factors]
        return names if "theta" in names else [latent_name(name) for name in names]

    def term_slopes(self, t: int) -> np.ndarray:
        """Give what multiplies each factor of one term, as cells by K."""
        term = self.design.recipe.terms[t]
        values = self.beta[self.parameters.terms[t].loading_coefs] if term.has_loadings else np.ones(len(term.columns))
        weights = np.zeros((len(values), len(term.factors)))
        weights[np.arange(len(values)), term.factor_of] = values
        return np.asarray(self.design.columns[t] @ weights)

    def term_roots(self, t: int) -> np.ndarray:
        """Give a root of one term's covariance matrix for each level of its ``gr(by=)``."""
        return self._take(self.parameters.terms[t].root_coefs)

    @cached_property
    def slopes(self) -> np.ndarray:
        """Cells by theta."""
        return np.hstack([np.zeros((len(self.design.offset), 0)), *map(self.term_slopes, self.integrated)])

    @cached_property
    def fixed_part(self) -> np.ndarray:
        """The fixed effects and offsets, by cell."""
        return np.asarray(self.design.fixed @ self.beta[: self.parameters.n_fixed] + self.design.offset)

    @cached_property
    def crossed_part(self) -> np.ndarray:
        """The sum of the crossed effects, by cell."""
        design, total = self.design, np.zeros(len(self.design.offset))
        for t, effects in self.crossed.items():
            level = design.levels(design.recipe.grouping_of(design.recipe.terms[t]), effects.labels)[design.cells.first]
            total += np.sum(self.term_slopes(t) * np.pad(effects.modes, [(0, 1), (0, 0)])[level], axis=1)
        return total

    @property
    def intercepts(self) -> np.ndarray:
        """The predictor at theta = 0, by cell."""
        return np.asarray(self.fixed_part + self.crossed_part)

    @cached_property
    def means(self) -> np.ndarray:
        """The mean of theta, by profile."""
        design, first = self.design, self.design.profiles.first
        covariates = sparse.hstack([design.covariates.at(first), np.ones((len(first), 1))], "csr")
        means = [np.zeros((len(first), 0))]
        for t in self.integrated:
            weights = self._take(self.parameters.terms[t].mean_coefs)
            group = design.by_codes(design.recipe.terms[t], first)
            means.append(np.zeros((len(first), weights.shape[1])))
            for g in np.unique(group) if weights.any() else []:
                means[-1][group == g] = covariates[group == g] @ weights[g].T
        return np.hstack(means)

    @cached_property
    def roots(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct roots of theta's covariance matrix, and which of them each profile has."""
        design, first = self.design, self.design.profiles.first
        groups = [np.zeros(len(first), int)] + [design.by_codes(design.recipe.terms[t], first) for t in self.integrated]
        distinct, which = np.unique(np.transpose(groups), axis=0, return_inverse=True)
        roots = [self.term_roots(t) for t in self.integrated]
        blocks = [[np.zeros((0, 0))] + [root[g] for root, g in zip(roots, row[1:], strict=True)] for row in distinct]
        return np.array([linalg.block_diag(*row) for row in blocks]), which.ravel()

    @cached_property
    def patterns(self) -> Patterns:
        """The engine's form of the design, whose coefficients are `beta`."""
        if self.arranged is not None:
            return self.arranged
        constants = np.full(len(self.beta), np.nan)
        return arrange(make_problem(self.design, self.parameters, constants, self.crossed_part))

    def moments(self, rule: Rule, n_jobs: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give each person's posterior mean and covariance of theta; under the Laplace rule, mode and curvature."""
        with Threads(n_jobs) as threads:
            mean, covariance = posterior_moments(Likelihood(self.patterns, threads), self.beta, rule)
        return mean[self.patterns.of_unit], covariance[self.patterns.of_unit]

    def probabilities(self, sets: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Give the probability of each category, counted from the lowest of its set, for a single trial.

        Parameters
        ----------
        sets : ndarray of int, shape (n,)
        eta : ndarray, shape (n, nodes)

        Returns
        -------
        ndarray, shape (n, categories, nodes)
            0 for a category that a set does not have.
        """
        response = self.design.recipe.response
        sizes = response.present.sum(axis=1)
        of_set, y = np.nonzero(np.arange(sizes.max()) < sizes[:, None])
        table = response.outcomes(y.astype(float), np.ones(len(y)), of_set, self.parameters.own_start).table(self.beta)
        probabilities, first = np.zeros((len(sets), sizes.max(), eta.shape[1])), np.cumsum(sizes) - sizes
        for category in range(sizes.max()):
            has = slice(None) if sizes.min() > category else sizes[sets] > category
            probabilities[has, category] = np.exp(
                response.family.evaluate(table, first[sets[has]] + category, eta[has])[:, 0]
            )
        return probabilities

    def draw_effects(self, rng: np.random.Generator) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Draw each person's theta, and for each other term its effects as levels by K."""
        design, crossed = self.design, {}
        profile, (roots, which) = design.profiles.codes[design.units.first], self.roots
        u = rng.standard_normal((len(profile), roots.shape[1], 1))
        theta = self.means[profile] + ((roots if len(roots) == 1 else roots[which[profile]]) @ u)[..., 0]
        for t, term in enumerate(design.recipe.terms):
            if t not in self.integrated:
                levels = design.table.classes(design.recipe.grouping_of(term))
                root = self.term_roots(t)[design.by_codes(term, levels.first)]
                crossed[t] = (root @ rng.standard_normal((*root.shape[:2], 1)))[..., 0]
        return theta, crossed

    def predictor(self, theta: np.ndarray, crossed: Mapping[int, np.ndarray]) -> np.ndarray:
        """Give each row's predictor, for effects as `draw_effects` gives them."""
        design, cell, eta = self.design, self.design.cells.codes, self.fixed_part.copy()
        for t, effects in crossed.items():
            levels = design.table.classes(design.recipe.grouping_of(design.recipe.terms[t]))
            eta += np.sum(self.term_slopes(t) * effects[levels.codes[design.cells.first]], axis=1)
        eta = eta[cell]
        for slope, factor in zip(self.slopes.T, theta.T, strict=True):
            eta += slope[cell] * factor[design.units.codes]
        return np.asarray(eta)

    def draw_predictor(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw new random effects for all terms. Return each row's predictor, and each person's theta."""
        theta, crossed = self.draw_effects(rng)
        return self.predictor(theta, crossed), theta

    def draw_responses(self, rng: np.random.Generator, eta: np.ndarray, trials: np.ndarray) -> Observed:
        """Draw a response for each row, given its predictor and number of trials."""
        family, sets = self.design.recipe.response.family, self.design.sets[self.design.cells.codes]
        if family.support == "categories":
            below = np.cumsum(self.probabilities(sets, eta[:, None])[..., 0], axis=1)
            y = np.sum(below < rng.random((len(eta), 1)) * below[:, -1:], axis=1)
        elif family.support == "trials":
            y = rng.binomial(trials.astype(np.int64), np.minimum(self.probabilities(sets, eta[:, None])[:, 1, 0], 1.0))
        else:
            y = family.draw(rng, eta, self.beta[self.parameters.own])
        return Observed.of(y, trials, sets)
