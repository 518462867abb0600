"""What a model holds, apart from any person's data: its items, thresholds, DIF terms and dependence terms.

The *terms* are the numbers of the loglinear model, in this order: psi for each item's scores above 0, lambda for
each dependent pair's scores, and d for each DIF item's levels and scores. The optimiser's *coordinates* are the
same, but for the first part: there they weigh an orthonormal basis of the centred thresholds.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from explirt.errors import LimitError, ModelError, listing
from explirt.rasch.trellis import Pair, Trellis, build_trellis

MAX_TERMS = 6000


def require_few_terms(count: int) -> None:
    """Refuse a model whose information matrix would be too large."""
    if count > MAX_TERMS:
        raise LimitError(
            f"The model has {count} thresholds and terms, and the limit is {MAX_TERMS}. Check that the response is "
            "an item score, and that each DIF covariate has few levels."
        )


@dataclass(frozen=True)
class Thresholds:
    """The linear structure of the thresholds.

    Attributes
    ----------
    kind : str
        ``"partial_credit"`` or ``"rating_scale"``.
    basis : ndarray, shape (thresholds, coordinates)
        Orthonormal columns that sum to 0.
    report : ndarray, shape (parameters, coordinates)
        Gives the parameters that users see, which are called ``names``.
    formula_terms : dict
        The parameters of each term of the formula.
    """

    kind: str
    items: pd.Index
    categories: pd.Index
    maxima: np.ndarray
    basis: np.ndarray
    report: np.ndarray
    names: list[str]
    formula: str | None = None
    formula_terms: dict[str, list[int]] = field(default_factory=dict)

    @cached_property
    def item(self) -> np.ndarray:
        """The item of each threshold."""
        return np.repeat(np.arange(len(self.maxima)), self.maxima)

    @cached_property
    def first(self) -> np.ndarray:
        """The position of each item's first threshold."""
        return np.cumsum(self.maxima) - self.maxima

    @cached_property
    def score(self) -> np.ndarray:
        """The score that each threshold leads to."""
        return np.asarray(np.arange(len(self.item)) - self.first[self.item] + 1)

    @cached_property
    def psi_basis(self) -> np.ndarray:
        """Gives psi, minus the running sum of an item's thresholds, from the coordinates."""
        psi = -self.basis
        for score in range(2, self.maxima.max() + 1):
            at = np.flatnonzero(self.score == score)
            psi[at] += psi[at - 1]
        return psi

    @property
    def index(self) -> pd.MultiIndex:
        """The item and step of each threshold."""
        levels = [self.items, step_names(self.categories)]
        return pd.MultiIndex(levels, [self.item, self.score - 1], names=[self.items.name, "step"])


def step_names(categories: pd.Index) -> list[str]:
    """Name each step by the categories that it separates."""
    return [f"{lower}/{upper}" for lower, upper in pairwise(categories)]


def free_thresholds(items: pd.Index, categories: pd.Index, maxima: np.ndarray) -> Thresholds:
    """Give every item its own thresholds: the Rasch and partial credit models."""
    steps = step_names(categories)
    names = [f"threshold[{item},{step}]" for item, top in zip(items, maxima, strict=True) for step in steps[:top]]
    basis = np.ascontiguousarray(linalg.helmert(len(names)).T)
    return Thresholds("partial_credit", items, categories, maxima, basis, basis, names)


def additive_thresholds(items: pd.Index, categories: pd.Index, difficulty: pd.DataFrame) -> Thresholds:
    """Make each threshold a linear function of its item's row in ``difficulty``, plus a step that all items share."""
    top = len(categories) - 1
    design = np.hstack([np.repeat(difficulty.to_numpy(float), top, axis=0), np.tile(np.eye(top), (len(items), 1))])
    names = [*difficulty.columns, *(f"threshold[{step}]" for step in step_names(categories))]
    if top == 1:
        design, names = design[:, :-1], names[:-1]
    design -= design.mean(axis=0)
    # The pseudo-inverse picks the solution in which the steps sum to 0, and so do item indicators.
    scale = np.linalg.norm(design, axis=0)
    left, values, right = np.linalg.svd(design / scale, full_matrices=False)
    kept = values > 1e-10 * values[0]
    report = right[kept].T / values[kept] / scale[:, None]
    return Thresholds("rating_scale", items, categories, np.full(len(items), top), left[:, kept], report, names)


@dataclass(frozen=True)
class Terms:
    """A loglinear Rasch model.

    Attributes
    ----------
    covariates : tuple of Index
        The levels of each DIF covariate, named after it. The first level is the reference.
    dif : tuple of (item, covariate)
    dependence : tuple of (item, later item)
    """

    thresholds: Thresholds
    covariates: tuple[pd.Index, ...] = ()
    dif: tuple[Pair, ...] = ()
    dependence: tuple[Pair, ...] = ()

    @cached_property
    def trellis(self) -> Trellis:
        """The graph of the response patterns."""
        return build_trellis(self.thresholds.maxima, self.dependence, self.thresholds.items)

    @cached_property
    def blocks(self) -> dict[tuple[str, Pair], slice]:
        """The coordinates of each dependence and DIF term, keyed by its kind and its pair."""
        tops = self.thresholds.maxima.tolist()
        sizes = {("dependence", (i, j)): tops[i] * tops[j] for i, j in self.dependence}
        sizes |= {("dif", (i, c)): tops[i] * (len(self.covariates[c]) - 1) for i, c in self.dif}
        require_few_terms(sum(tops) + sum(sizes.values()))
        stops = np.cumsum([self.n_basis, *sizes.values()]).tolist()
        return {term: slice(*ends) for term, *ends in zip(sizes, stops[:-1], stops[1:], strict=True)}

    @property
    def n_basis(self) -> int:
        """The number of coordinates that the thresholds have."""
        return int(self.thresholds.basis.shape[1])

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return max((block.stop for block in self.blocks.values()), default=self.n_basis)

    def toggle(self, kind: str, pair: Pair) -> "Terms":
        """Add a term of the kind ``"dif"`` or ``"dependence"``, or drop it if the model has it."""
        pairs = getattr(self, kind)
        changed: Any = {kind: tuple(other for other in pairs if other != pair) if pair in pairs else (*pairs, pair)}
        terms = replace(self, **changed)
        if kind == "dif":
            vars(terms)["trellis"] = self.trellis  # DIF terms leave the graph as it is.
        return terms

    def without_idle_covariates(self) -> "Terms":
        """Forget the covariates that have no DIF term."""
        used = sorted({covariate for _, covariate in self.dif})
        dif = tuple((item, used.index(covariate)) for item, covariate in self.dif)
        return replace(self, covariates=tuple(self.covariates[at] for at in used), dif=dif)

    def carry(self, other: "Terms", x: np.ndarray) -> np.ndarray:
        """Turn another model's coordinates into this one's, with 0 for new terms."""
        carried = np.zeros(self.size)
        carried[: self.n_basis] = x[: self.n_basis]
        for term in self.blocks.keys() & other.blocks.keys():
            carried[self.blocks[term]] = x[other.blocks[term]]
        return carried

    def expand(self, x: np.ndarray) -> np.ndarray:
        """Turn coordinates into terms."""
        return np.concatenate([self.thresholds.psi_basis @ x[: self.n_basis], x[self.n_basis :]])

    def columns(self, levels: np.ndarray) -> np.ndarray:
        """List the terms that add up to each feature's weight in each group, -1 standing for none.

        The shape is (groups, 1 + covariates, features).
        """
        tops, first = self.thresholds.maxima, self.thresholds.first
        n_features = tops.sum() + sum(tops[i] * tops[j] for i, j in self.dependence)
        columns = np.full((len(levels), 1 + len(self.covariates), n_features), -1, np.int64)
        columns[:, 0] = np.arange(n_features)
        for item, covariate in self.dif:
            start = self.blocks["dif", (item, covariate)].start + tops.sum() - self.n_basis
            level = levels[:, covariate, None]
            own = start + (level - 1) * tops[item] + np.arange(tops[item])
            columns[:, 1 + covariate, first[item] : first[item] + tops[item]] = np.where(level > 0, own, -1)
        return columns

    def label(self, kind: str, pair: Pair) -> tuple[Any, Any]:
        """Return a term as users write it."""
        items = self.thresholds.items.to_list()
        return items[pair[0]], (self.covariates[pair[1]].name if kind == "dif" else items[pair[1]])

    def names(self) -> list[str]:
        """Name the parameters that users see."""
        names = list(self.thresholds.names)
        scores = [self.thresholds.categories[1 : top + 1].to_list() for top in self.thresholds.maxima]
        for kind, (i, j) in self.blocks:
            item, other = self.label(kind, (i, j))
            if kind == "dif":
                names += [f"dif[{item},{x},{other}[{level}]]" for level in self.covariates[j][1:] for x in scores[i]]
            else:
                names += [f"dependence[{item},{other},{x},{y}]" for x in scores[i] for y in scores[j]]
        return names

    def contains(self, other: "Terms") -> bool:
        """Whether another model of the same items, perhaps in another order, is a special case of this one."""
        own, theirs = self.thresholds, other.thresholds
        at = theirs.items.astype(str).get_indexer(own.items.astype(str))
        if (at < 0).any() or not np.array_equal(own.maxima, theirs.maxima[at]):
            return False
        basis = theirs.basis[theirs.first[at][own.item] + own.score - 1]
        return (
            bool(np.allclose(own.basis @ (own.basis.T @ basis), basis)) and other._named_terms() <= self._named_terms()
        )

    def _named_terms(self) -> set[Any]:
        return {(kind, frozenset(map(str, self.label(kind, pair)))) for kind, pair in self.blocks}

    def require_whole_components(self, members: np.ndarray, purpose: str) -> None:
        """Refuse a set of items that splits a dependent pair, since its total score would not be sufficient."""
        split = [self.label("dependence", pair) for pair in self.dependence if np.isin(pair, members).sum() == 1]
        if split:
            raise ModelError(f"{purpose} would separate the dependent items {listing(split)}. Keep them in one set.")
