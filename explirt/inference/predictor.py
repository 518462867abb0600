"""Each row's linear predictor as a normal variable, and its derivatives in the coefficients."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from explirt.design.fitted import Effects, FittedDesign
from explirt.design.matrices import scatter
from explirt.design.table import Classes, meet
from explirt.engine.rules import LAPLACE
from explirt.errors import DataError

# The estimated effects of one grouping factor, by the positions of the terms that they belong to.
Estimates = Mapping[tuple[int, ...], Effects]
Cases = slice | np.ndarray
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]

_BLOCK = 2**18


def estimated_effects(fitted: FittedDesign) -> dict[tuple[int, ...], Effects]:
    """Give the conditional modes of all terms, as residuals from any latent regression."""
    design = fitted.design
    found: dict[tuple[int, ...], Effects] = {(t,): effects for t, effects in fitted.crossed.items()}
    if fitted.integrated:
        modes, covariances = fitted.moments(LAPLACE)
        modes -= fitted.means[design.profiles.codes[design.units.first]]
        found[tuple(fitted.integrated)] = Effects(design.table.labels(design.recipe.roles.unit), modes, covariances)
    return found


def blocks(n_rows: int, size: int = _BLOCK) -> Iterator[slice]:
    """Split rows, so that no intermediate array grows with the data."""
    return (slice(first, first + size) for first in range(0, n_rows, size))


class _Term(NamedTuple):
    """One bar term at some rows; ``centre`` is its effects' mean or estimate, and ``spread`` is ``slopes @ root``."""

    slopes: np.ndarray
    centre: np.ndarray
    group: np.ndarray
    spread: np.ndarray


class Predictor:
    """The predictor of a design's rows. Rows with the same one form a *case*, and the methods take some cases.

    Parameters
    ----------
    estimates : mapping
        The effects that are known. All others are 0, or with ``averaged`` normal about 0.

    Attributes
    ----------
    cases : Classes
    levels : dict
        For each key of ``estimates``, each row's level; -1 for a new one.
    """

    def __init__(self, fitted: FittedDesign, estimates: Estimates, averaged: bool = False) -> None:
        design, terms = fitted.design, fitted.design.recipe.terms
        self.fitted, self.estimates, self.averaged = fitted, estimates, averaged
        self.levels = {key: self._find_levels(key[0], effects) for key, effects in estimates.items()}
        if any(levels.max() >= 0 for levels in self.levels.values()):
            self.cases = Classes(*[np.arange(len(design.table), dtype=np.int32)] * 2)
        else:
            groups = [design.table.classes([term.bar.by]) for term in terms if term.bar.by]
            self.cases = meet([design.cells, design.profiles, *groups])
        self.sets = design.sets[design.cells.codes[self.cases.first]]
        self._slopes = [fitted.term_slopes(t) for t in range(len(terms))]
        ends = np.cumsum([len(terms[t].factors) for t in fitted.integrated], dtype=int)
        self._means = dict(zip(fitted.integrated, np.split(fitted.means, ends, axis=1), strict=False))

    def _find_levels(self, t: int, effects: Effects) -> np.ndarray:
        design = self.fitted.design
        grouping = design.recipe.grouping_of(design.recipe.terms[t])
        if design.recipe.is_integrated(design.recipe.terms[t]):
            grouping = design.recipe.roles.unit
        levels = design.levels(grouping, effects.labels)
        for position, name in enumerate(grouping if levels.max() < 0 else ()):
            given, known = design.table.columns.get(name), effects.labels.unique(position)
            if given and not given.labels.isin(known).any() and given.labels.astype(str).isin(known.astype(str)).any():
                raise DataError(f"Column {name!r} holds numbers in one frame and text in the other. Convert its type.")
        return levels

    def _terms(self, cases: Cases) -> list[_Term]:
        design, rows, found = self.fitted.design, self.cases.first[cases], []
        cell, profile = design.cells.codes[rows], design.profiles.codes[rows]
        for t, term in enumerate(design.recipe.terms):
            slopes, group, roots = self._slopes[t][cell], design.by_codes(term, rows), self.fitted.term_roots(t)
            centre = self._means[t][profile] if t in self._means else np.zeros_like(slopes)
            spread = slopes @ roots[0] if len(roots) == 1 else np.einsum("rk,rkd->rd", slopes, roots[group])
            found.append(_Term(slopes, centre, group, spread))
        for key, effects in self.estimates.items():
            level, first = self.levels[key][rows], 0
            modes = effects.modes[level] * (level >= 0)[:, None]
            for centre in (found[t].centre for t in key):
                centre += modes[:, first : (first := first + centre.shape[1])]
        return found

    def moments(self, cases: Cases) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean, and the variance that is averaged over."""
        mean = self.fitted.fixed_part[self.fitted.design.cells.codes[self.cases.first[cases]]]
        variance = np.zeros(len(mean))
        for term in self._terms(cases):
            mean += np.einsum("rk,rk->r", term.slopes, term.centre)
            variance += np.einsum("rd,rd->r", term.spread, term.spread) if self.averaged else 0.0
        return mean, variance

    def linearised(self) -> tuple[np.ndarray, sparse.csr_array]:
        """Give each row's mean, and its derivatives in the coefficients."""
        means, jacobians = [], []
        for at in blocks(len(self.sets)):
            means.append(mean := self.moments(at)[0])
            pieces = list(self.derivatives(at, np.ones(len(mean)), np.zeros(len(mean))))
            jacobians.append(scatter((len(mean), len(self.fitted.beta)), pieces))
        return np.concatenate(means)[self.cases.codes], sparse.vstack(jacobians, "csr")[self.cases.codes]

    def covariances(self, rows: np.ndarray) -> np.ndarray:
        """Give the covariance matrix of each line of ``rows``, over the effects.

        Rows share an effect unless a grouping column tells them apart, as in ``(1 | item:node)``.
        """
        design, total = self.fitted.design, np.zeros((*rows.shape, rows.shape[1]))
        for t, term in enumerate(self._terms(slice(None))):
            given = [name for name in design.recipe.terms[t].bar.grouping if name in design.table.columns]
            level, spread = design.table.classes(given).codes[rows], term.spread[self.cases.codes[rows]]
            total += spread @ spread.mT * (level[:, :, None] == level[:, None])
        return total

    def effect_slopes(self, cases: Cases, key: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Give what multiplies some terms' estimated effects, which is 0 for a new level, and the levels."""
        rows = self.cases.first[cases]
        level, cell = self.levels[key][rows], self.fitted.design.cells.codes[rows]
        return np.hstack([self._slopes[t][cell] for t in key]) * (level >= 0)[:, None], level

    def effect_entries(self, cases: Cases, key: tuple[int, ...], on_mean: np.ndarray, first: int = 0) -> Entries:
        """Differentiate ``on_mean * mean`` in some terms' effects, which are numbered by level from ``first``."""
        slopes, level = self.effect_slopes(cases, key)
        columns = first + np.maximum(level, 0)[:, None] * slopes.shape[1] + np.arange(slopes.shape[1])
        return np.arange(len(level))[:, None], columns, slopes * on_mean[:, None]

    def effect_variance(self, cases: Cases, with_groups: Mapping[tuple[int, ...], Any]) -> np.ndarray:
        """Give the variance of the effects about their estimates; for a new level that is the population's.

        ``with_groups`` is that of `Moves`: a person's effects make up for much of an error in their group's.
        """
        terms, variance = self._terms(cases), np.zeros(len(self.sets[cases]))
        is_new = [np.ones(len(variance), bool)] * len(terms)
        for key, effects in self.estimates.items():
            slopes, level = self.effect_slopes(cases, key)
            if key in with_groups:
                (own, person), (home, follow) = (
                    self.effect_slopes(cases, tuple(self.fitted.integrated)),
                    with_groups[key],
                )
                slopes += np.einsum("rk,rkl->rl", own, follow[person]) * (home[person] == level)[:, None]
            variance += np.einsum("rk,rkl,rl->r", slopes, effects.covariances[level], slopes)
            is_new = [level < 0 if t in key else mask for t, mask in enumerate(is_new)]
        return variance + sum(np.sum(term.spread**2, axis=1) * new for term, new in zip(terms, is_new, strict=True))

    def derivatives(self, cases: Cases, on_mean: np.ndarray, on_variance: np.ndarray) -> Iterator[Entries]:
        """Differentiate ``on_mean * mean + on_variance * variance``, with the estimated effects held still.

        Yields
        ------
        rows, coefs, values
            Entries of the Jacobian, to be broadcast together and added up.
        """
        design, rows = self.fitted.design, self.cases.first[cases]
        cell, each = design.cells.codes[rows], np.arange(len(rows))
        fixed = design.fixed[cell].tocoo()
        yield fixed.row, fixed.col, fixed.data * on_mean[fixed.row]
        for t, (term, at) in enumerate(zip(self._terms(cases), self.fitted.parameters.terms, strict=True)):
            on_spread = 2 * self.averaged * on_variance[:, None] * term.spread
            if self.averaged:
                f, d = np.nonzero(at.structure.support)
                yield each[:, None], at.root_coefs[:, f, d][term.group], term.slopes[:, f] * on_spread[:, d]
            if len(at.loading_coefs):
                through_variance = np.einsum("rkd,rd->rk", self.fitted.term_roots(t)[term.group], on_spread)
                on_slopes, entries = on_mean[:, None] * term.centre + through_variance, design.columns[t][cell].tocoo()
                factor = design.recipe.terms[t].factor_of[entries.col]
                yield entries.row, at.loading_coefs[entries.col], entries.data * on_slopes[entries.row, factor]
            if (at.mean_coefs >= 0).any():
                x: Any = sparse.hstack([design.covariates.at(rows), np.ones((len(rows), 1))], "coo")
                coefs = at.mean_coefs[term.group[x.row], :, x.col]
                values = (x.data * on_mean[x.row])[:, None] * term.slopes[x.row]
                yield x.row[:, None], np.maximum(coefs, 0), values * (coefs >= 0)
