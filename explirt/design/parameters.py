"""A model's parameters on their three scales.

*Natural* parameters are what users see. *Working* parameters w match them one to one and have no bounds. The engine's
*coefficients* beta are a function of w. SDs that only set a factor's scale are working parameters too, but hidden.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from explirt.design.design import Recipe
from explirt.design.encoding import MAX_PARAMETERS
from explirt.design.matrices import jacobian, scatter
from explirt.design.naming import find, latent_name, matches, values_of
from explirt.design.structures import Cholesky, Structure, make_structure
from explirt.design.table import label_text
from explirt.design.terms import RandomTerm
from explirt.errors import LimitError, ModelError, listing
from explirt.families.contract import label

FIXED, THRESHOLD, LOADING, MEAN, SPREAD, OWN = range(6)


@dataclass(frozen=True)
class TermParameters:
    """Where one bar term's parameters lie. G counts the levels of ``gr(by=)``, and -1 marks what is always 0.

    Attributes
    ----------
    loadings : ndarray of int, by column
    means : ndarray of int, shape (K, covariates + 1)
        The last column is an intercept that anchors have freed.
    spreads : ndarray of int, shape (G, n)
        The SDs, then the correlations. These three are positions in w.
    loading_coefs : ndarray of int, by column
    mean_coefs : ndarray of int, shape (G, K, covariates + 1)
    root_coefs : ndarray of int, shape (G, K, K)
        Theta. These three are positions in beta.
    sd_units : ndarray, by SD
        The size of an ordinary SD.
    """

    structure: Structure
    loadings: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    loading_coefs: np.ndarray
    mean_coefs: np.ndarray
    root_coefs: np.ndarray
    sd_units: np.ndarray
    passes_down: bool  # Whether the top factor's mean moves the others, under second_order.

    @property
    def whitening(self) -> np.ndarray:
        """A root of the covariance matrix that effects of an ordinary size would have."""
        if isinstance(self.structure, Cholesky):
            return self.structure.units
        return np.diag(np.resize(self.sd_units, len(self.means)))

    @cached_property
    def inputs(self) -> np.ndarray:
        """For each group, the working parameters that `coefficients` takes."""
        top = self.means[-1][(self.means[-1] >= 0) & self.passes_down]
        return np.hstack([self.spreads, np.tile(top, (len(self.spreads), 1))])

    @cached_property
    def outputs(self) -> np.ndarray:
        """For each group, the coefficients that `coefficients` gives."""
        lower = self.mean_coefs[:, :-1, (self.means[-1] >= 0) & self.passes_down]
        return np.hstack([self.root_coefs[:, self.structure.support], lower.reshape(len(lower), -1)])

    def coefficients(self, w: np.ndarray) -> np.ndarray:
        """Give the elements of Theta, and the means that a higher-order factor passes down."""
        root, top = self.structure.root(w[..., : self.spreads.shape[1]]), w[..., self.spreads.shape[1] :]
        lower = root[..., :-1, -1:] / root[..., -1:, -1:] * top[..., None, :] if top.shape[-1] else top
        return np.concatenate([root[..., self.structure.support], lower.reshape(*w.shape[:-1], -1)], axis=-1)


class Parameters:
    """The names and positions of a recipe's parameters, and the maps between their scales.

    Attributes
    ----------
    all_names : list of str
        By position in w.
    section : ndarray of int
        The same; ``FIXED`` to ``OWN``.
    shown : ndarray of int
        The positions in w of ``params``, in its order.
    own, own_start : ndarray of int
        The family's own parameters, and where each set begins. They and the fixed effects, which come first, have
        the same positions in w and in beta.
    idle : ndarray of int
        Positions in beta of factors' intercepts that are always 0, but in which `Centring` needs derivatives.
    start : ndarray
        Starting values of w.
    units : sparse array
        Square: the directions in w along which the likelihood has similar curvature.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.family, self.n_coefs = recipe, recipe.spec.family, 0
        self.all_names: list[str] = []
        self._section: list[int] = []
        self._start: list[float] = []
        self._hidden: list[int] = []
        self._linear: list[Any] = []
        self._units: list[Any] = []
        self.idle = np.zeros(0, int)
        self._add_fixed_and_own()
        self.terms = [self._add_term(t, term) for t, term in enumerate(recipe.terms)]
        n, self.section, self.start = len(self.all_names), np.array(self._section, int), np.array(self._start)
        self.units, self.linear = scatter((n, n), self._units), scatter((self.n_coefs, n), self._linear)
        self.shown = np.array([at for at in np.argsort(self.section, kind="stable") if at not in self._hidden], int)
        self.names = [self.all_names[at] for at in self.shown]
        if repeated := [name for name, count in Counter(self.all_names).items() if count > 1]:
            raise ModelError(
                f"Two parameters are both named {listing(repeated, 3)}. If two terms give it, remove one or write "
                "0 + in the second; if a column has that name, rename the column."
            )

    def find(self, pattern: str, argument: str) -> np.ndarray:
        """Give the positions in w of the parameters that a name or pattern matches."""
        return np.asarray(self.shown[find(pattern, self.names, argument)])

    @cached_property
    def shifts(self) -> sparse.csr_array:
        """The change in w that adds 1 to the predictor of each set of thresholds, and then to each fixed effect."""
        sets = list(map(np.arange, self.own_start[:-1], self.own_start[1:])) * (self.family.support == "categories")
        pieces = [(at, s, self.family.shift(len(at))) for s, at in enumerate(sets)]
        fixed = np.arange(self.n_fixed)
        return scatter((len(self.start), len(sets) + len(fixed)), [*pieces, (fixed, len(sets) + fixed, 1.0)])

    def _add(self, section: int, names: Sequence[str], start: Any) -> np.ndarray:
        first = len(self.all_names)
        if first + len(names) > MAX_PARAMETERS:
            raise LimitError(f"The model has more than {MAX_PARAMETERS:,} parameters. Make some terms random effects.")
        self.all_names += names
        self._section += [section] * len(names)
        self._start += np.broadcast_to(start, len(names)).tolist()
        return np.arange(first, len(self.all_names))

    def _new_coefs(self, mask: np.ndarray) -> np.ndarray:
        coefs = np.full(mask.shape, -1)
        coefs[mask] = np.arange(self.n_coefs, self.n_coefs + mask.sum())
        self.n_coefs += int(mask.sum())
        return coefs

    def _add_linear(self, section: int, names: Sequence[str], start: Any, units: Any) -> tuple[np.ndarray, np.ndarray]:
        """Add parameters that are coefficients as they stand."""
        at, coefs, units = self._add(section, names, start), self._new_coefs(np.ones(len(names), bool)), units.tocoo()
        self._linear.append((coefs, at, 1.0))
        self._units.append((at[units.row], at[units.col], units.data))
        return at, coefs

    def _add_fixed_and_own(self) -> None:
        recipe, scales, ordinal = self.recipe, self.recipe.scales, self.family.support == "categories"
        n_sets = len(recipe.response.sets) * ordinal
        units = scales.spread * scales.fixed_units[:, n_sets:]
        fixed, _ = self._add_linear(FIXED, recipe.fixed.names, scales.fixed_start, units[n_sets:])
        names = recipe.response.own_names
        self.own = self._add(THRESHOLD if ordinal else OWN, list(chain(*names)), np.concatenate(scales.own_start))
        self.own_start = np.cumsum([len(fixed), *map(len, names)])
        self.n_fixed, self.n_coefs = len(fixed), len(self.all_names)
        self._units.append((self.own, self.own, 1.0))
        sizes, shifts = np.diff(self.own_start), units[:n_sets].toarray()
        for size in np.unique(sizes).tolist():
            at = self.own_start[:-1][sizes == size, None] + np.arange(size)
            self._linear.append((at[:, :, None], at[:, None], self.family.tau_matrix(size)))
            if ordinal:
                moves = self.family.shift(size)[:, None] * shifts[sizes == size, None]
                self._units.append((at[:, :, None], fixed, moves))

    def _add_term(self, t: int, term: RandomTerm) -> TermParameters:
        k, n_groups, passes_down = len(term.factors), len(term.by_levels), term.bar.structure == "second_order"
        loadings, loading_coefs, factor_sds = self._add_loadings(t, term)
        units = np.diag(factor_sds)
        if not term.has_loadings:
            units[: len(term.columns), : len(term.columns)] = self.recipe.scales.spread * term.units.toarray()
        means, mean_coefs = self._add_means(t, term, np.diag(units))
        mean_coefs = np.tile(mean_coefs, (n_groups, 1, 1))
        if passes_down:
            mean_coefs[:, :-1] = self._new_coefs(np.tile(means[-1] >= 0, (n_groups, k - 1, 1)))
        if len(self.recipe.scales.centre):
            idle = self._new_coefs((mean_coefs[0, :, 0] >= 0) & (mean_coefs[0, :, -1] < 0))
            mean_coefs[..., -1], self.idle = np.maximum(mean_coefs[..., -1], idle), np.r_[self.idle, idle[idle >= 0]]
        structure, spreads, sd_units = self._add_spreads(t, term, units)
        self._hide_scales(term, loadings, spreads[:, : structure.n_sds])
        root_coefs = self._new_coefs(np.tile(structure.support, (n_groups, 1, 1)))
        return TermParameters(
            structure, loadings, means, spreads, loading_coefs, mean_coefs, root_coefs, sd_units, passes_down
        )

    def _add_loadings(self, t: int, term: RandomTerm) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Add a term's loadings, and guess each factor's SD: 1, unless anchored loadings set another scale."""
        recipe, sds = self.recipe, np.ones(len(term.factors))
        if not term.has_loadings:
            return np.zeros(0, int), np.zeros(0, int), sds
        names = [label("load", term.factors[f], name) for f, name in zip(term.factor_of, term.columns, strict=True)]
        specific = any(other.has_loadings for other in recipe.terms[:t])  # Specific factors are the weaker ones.
        start = recipe.scales.spread * self.family.typical_effect * (0.7 if specific else 1.1) * term.flat
        given = np.abs(values_of(recipe.spec.fixed, names))
        anchors = (given > 0) & (np.abs(term.flat) > 1e-6)
        for f in np.unique(term.factor_of[anchors]):
            own = anchors & (term.factor_of == f)
            sds[f] = np.abs(start[own]).sum() / given[own].sum()
        units = term.units * (recipe.scales.spread / sds[term.factor_of])
        return *self._add_linear(LOADING, names, start / sds[term.factor_of], units), sds

    def _add_means(self, t: int, term: RandomTerm, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add each factor's regression coefficients, and its intercept if anchors have freed that."""
        recipe = self.recipe
        columns = [*(recipe.regression.names if recipe.regression else []), "Intercept"]
        means, mean_coefs = np.full((2, len(term.factors), len(columns)), -1)
        for f in sorted({*recipe.shifted[t], *recipe.anchored[t]}):
            own = np.flatnonzero([f in recipe.shifted[t]] * (len(columns) - 1) + [f in recipe.anchored[t]])
            names = [label("mean", latent_name(term.factors[f]), columns[column]) for column in own]
            at = (own + 1) % len(columns)  # The units have the intercept first.
            units = recipe.scales.regression_units[at][:, at] * (sizes[f] * np.where(at == 0, self._reach(), 1.0))
            means[f, own], mean_coefs[f, own] = self._add_linear(MEAN, names, 0.0, units)
        return means, mean_coefs

    def _reach(self) -> float:
        """Say how far an anchored intercept would move with a fixed effect's unit; a freed mean moves in its place."""
        recipe, units = self.recipe, self.recipe.scales.fixed_units
        anchors = np.r_[np.ones(units.shape[0] - self.n_fixed, bool), matches(recipe.spec.fixed, recipe.fixed.names)]
        return float(np.abs(sparse.triu(units, 1, "csr")[anchors].data).max(initial=1.0))

    def _add_spreads(self, t: int, term: RandomTerm, units: np.ndarray) -> tuple[Structure, np.ndarray, np.ndarray]:
        """Add each group's SDs and correlations, in a structure that gives any constrained one its own coordinate."""
        spec, kind, group = self.recipe.spec, term.bar.structure, ":".join(self.recipe.grouping_of(term))
        draft, top = make_structure(kind, units, True, False), kind == "second_order"
        sds = [("sd", group, name) for name in (term.factors if draft.n_sds == len(units) else [kind])]
        links = [("load", *pair) if top else ("corr", group, *pair) for pair in draft.correlation.labels(term.factors)]
        names = [[label(*parts, label_text(level)) for parts in sds + links] for level in term.by_levels]
        patterns = [*spec.fixed, *spec.priors, *(name for names in spec.equal for name in names)]
        held = np.array([matches(patterns, row) for row in names])
        sds_held, links_held = (bool(part.any()) for part in np.hsplit(held, [len(sds)]))
        structure = make_structure(kind, units, term.has_loadings or sds_held, links_held)
        sd_units = np.linalg.norm(units, axis=1)[: len(sds)]
        start, scale = self._start_spreads(t, term, structure, sd_units, len(links))
        spreads = np.array([self._add(SPREAD, row, start) for row in names])
        self._units.append((spreads, spreads, scale))
        for at in spreads[:, len(sds) :].ravel() if top else []:
            self._section[at] = LOADING
        return structure, spreads, sd_units

    def _start_spreads(
        self, t: int, term: RandomTerm, structure: Structure, sd_units: np.ndarray, n_links: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give one group's working starting values and their units."""
        recipe, kind = self.recipe, term.bar.structure
        leading = recipe.is_integrated(term) and not any(map(recipe.is_integrated, recipe.terms[:t]))
        size = 1.0 if term.has_loadings else self.family.typical_effect * (1.0 if leading else 0.6)
        if isinstance(structure, Cholesky):
            return np.r_[np.full(len(sd_units), size), np.zeros(n_links)], np.ones(len(sd_units) + n_links)
        sds, link = size * sd_units, 0.3 if term.has_loadings or kind != "us" else 0.0
        if kind == "second_order":
            sds[-1], link = 1.0, 0.7
        units = np.r_[sd_units if structure.signed else np.sqrt(sd_units), np.ones(n_links)]
        return structure.working(np.r_[sds, np.full(n_links, link)]), units

    def _hide_scales(self, term: RandomTerm, loadings: np.ndarray, sds: np.ndarray) -> None:
        """Hide the SDs of 1: a higher-order factor's, and the first group's unless anchored loadings set the scale."""
        fixed, hidden = self.recipe.spec.fixed, set(sds[:, -1]) if term.bar.structure == "second_order" else set()
        if term.has_loadings:
            anchors = np.abs(values_of(fixed, [self.all_names[at] for at in loadings])) > 0
            hidden |= set(np.delete(sds[0], np.unique(term.factor_of[anchors]) % sds.shape[1]))
        self._hidden += [at for at in hidden if self.all_names[at] not in fixed]

    def natural(self, w: np.ndarray) -> np.ndarray:
        """Map working parameters to the natural scale, the hidden ones included."""
        natural = w.copy()
        natural[self.own] = self.family.to_natural(w[self.own])
        for term in self.terms:
            natural[term.spreads] = term.structure.natural(w[term.spreads])
        return natural

    def working(self, natural: np.ndarray) -> np.ndarray:
        """Invert `natural`. Values out of range give NaN."""
        w = natural.astype(float)
        with np.errstate(all="ignore"):
            w[self.own] = self.family.to_working(w[self.own])
            for term in self.terms:
                w[term.spreads] = term.structure.working(w[term.spreads])
        return w

    def natural_jacobian(self, w: np.ndarray) -> sparse.csr_array:
        """Differentiate `natural`."""
        plain, pieces = np.ones(len(w)), []
        plain[self.own] = jacobian(self.family.to_natural, w[self.own, None])[:, 0, 0]
        for term in self.terms:
            plain[term.spreads] = 0.0
            pieces.append(
                (term.spreads[:, None], term.spreads[..., None], jacobian(term.structure.natural, w[term.spreads]))
            )
        return scatter((len(w), len(w)), [*pieces, (np.arange(len(w)), np.arange(len(w)), plain)])

    def coefficients(self, w: np.ndarray) -> np.ndarray:
        """Give beta."""
        beta = self.linear @ w
        for term in self.terms:
            beta[term.outputs] += term.coefficients(w[term.inputs])
        return np.asarray(beta)

    def coefficient_jacobian(self, w: np.ndarray) -> sparse.csr_array:
        """Differentiate `coefficients`."""
        pieces = [(t.outputs[:, None], t.inputs[..., None], jacobian(t.coefficients, w[t.inputs])) for t in self.terms]
        return scatter((self.n_coefs, len(w)), self._linear + pieces)
