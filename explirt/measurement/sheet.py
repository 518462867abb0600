"""The responses as persons by items, and the sets of persons to whom the model says the same."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from explirt.design.design import Design
from explirt.design.fitted import FittedDesign
from explirt.errors import LimitError, ModelError, listing
from explirt.measurement.items import Curves
from explirt.measurement.nodes import NormalItems, cluster
from explirt.measurement.rows import observed_of, person_weights
from explirt.measurement.scale import LatentScale
from explirt.measurement.scores import person_roots

MAX_CELLS = 200_000_000
MAX_STRATA = 500
_MOST_CLUSTERS, _CLUSTER_SPREAD = 64, 0.1


def spread_out(design: Design, values: np.ndarray, blank: float, what: str) -> np.ndarray:
    """Arrange values by row as persons by items. No value may equal ``blank``, which marks an item not seen."""
    (item, labels), n_persons = design.items, len(design.units.first)
    if n_persons * len(labels) > MAX_CELLS:
        raise LimitError(f"{what} takes at most {MAX_CELLS:,} persons times items. Fit a sample of the persons.")
    table, place = np.full((n_persons, len(labels)), blank, values.dtype), design.units.codes * len(labels) + item
    table.ravel()[place] = values
    if np.count_nonzero(table != blank) < len(values):
        repeated = labels[np.unique(item[pd.Index(place).duplicated()])]
        raise ModelError(
            f"{what} needs one response for each person and item, but {listing(repeated, 3)} are repeated. Name as "
            "item= a column that tells the repeats apart."
        )
    return table


def why_not_scored(design: Design) -> str | None:
    """Say why a model's responses are not single choices among categories."""
    family = design.recipe.response.family
    if family.support not in ("trials", "categories"):
        return f"needs responses in categories, which the {family.name} family does not have"
    return "needs one trial in each row" if (observed_of(design).trials != 1).any() else None


def why_no_margins(fitted: FittedDesign) -> str | None:
    """Say why the responses cannot be set against the model's marginal probabilities."""
    design, recipe = fitted.design, fitted.design.recipe
    if len(recipe.roles.item) > 1 and len(design.table.add(recipe.roles.item[1], "item=").labels) > 1:
        return "needs responses to be missing by design, but in a tree earlier answers decide which nodes are reached"
    for t in fitted.crossed:
        grouping, levels = recipe.grouping_of(recipe.terms[t]), len(fitted.crossed[t].labels)
        items = design.table.classes(recipe.roles.item)
        if not all(design.table.is_constant(name, items) for name in grouping):
            return (
                f"needs independent persons, but they share the random effects of {':'.join(grouping)} ({levels} "
                "levels). Fit the model without that term, or with fixed effects for it"
            )
    return why_not_scored(design)


def distinct_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some arrays of whole numbers, by a 64-bit hash, and give one row of each."""
    rng, key = np.random.default_rng(0), np.zeros(len(columns[0]), np.int64)
    for values in columns:
        matrix = values.reshape(len(key), -1)
        key += np.einsum("pj,j->p", matrix, rng.integers(2**62, size=matrix.shape[1]) * 2 + 1)
    codes, hashes = pd.factorize(key)
    first = np.empty(len(hashes), np.intp)
    first[codes] = np.arange(len(codes))
    return codes, first


def members_of(codes: np.ndarray) -> list[np.ndarray]:
    """List the positions that have each code from 0 on."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


@dataclass(frozen=True)
class Stratum:
    """Kinds of person within one group, among whom an item differs only in the mean of its predictor.

    Attributes
    ----------
    kinds, items : ndarray of int
        Their positions in the sheet; the items are those that someone here saw.
    cells : ndarray of int, shape (kinds, items)
        -1 for an item not seen.
    means : ndarray, shape (kinds, items)
        For an item not seen, what it would be.
    profiles, weights, squares : ndarray, by kind
        The last two sum the persons' weights and squared weights.
    typical : ndarray of int, by item
        One of its cells.
    alike : bool
        Whether the kinds differ only in which items they saw.
    """

    curves: Curves
    group: int
    kinds: np.ndarray
    items: np.ndarray
    cells: np.ndarray
    means: np.ndarray
    profiles: np.ndarray
    weights: np.ndarray
    squares: np.ndarray
    typical: np.ndarray
    sets: np.ndarray
    loadings: np.ndarray
    alike: bool

    def booklets(self) -> list[np.ndarray]:
        """Split the kinds by the items that they saw."""
        return members_of(distinct_rows(self.cells >= 0)[0])

    def centre(self, members: np.ndarray, items: np.ndarray) -> NormalItems:
        """Give some items as they are for the average of some kinds."""
        members = members[:1] if self.alike else members
        means = np.average(self.means[np.ix_(members, items)], axis=0, weights=self.weights[members])
        return NormalItems(self.curves, self.sets[items], means, self.loadings[items])

    def clusters(self, members: np.ndarray) -> tuple[list[tuple[np.ndarray, np.ndarray]], float]:
        """Split some kinds into sets of like ones. Give each set with the items seen in it, and their spread."""
        seen = self.cells[members] >= 0
        if self.alike:
            return [(members, np.flatnonzero(seen.any(axis=0)))], 0.0
        points = self.means[members][:, seen.any(axis=0)]
        parts, spread = cluster(points, self.weights[members], _CLUSTER_SPREAD, _MOST_CLUSTERS)
        return [(members[part], np.flatnonzero(seen[part].any(axis=0))) for part in parts], spread


class Sheet:
    """The fitted responses, for a model whose marginal probabilities are to be tested.

    Persons of one *kind* share their group, their latent distribution, their items and those items' parameters.

    Attributes
    ----------
    responses : ndarray of int, shape (persons, items)
        Counted from 0, with -1 for an item not seen.
    kind, group, weights, counts, squares : ndarray, by person
        ``squares`` is the sum of squared weights over those for whom the record stands.
    """

    def __init__(self, fitted: FittedDesign, scale: LatentScale, group: np.ndarray, what: str) -> None:
        design, observed = fitted.design, observed_of(fitted.design)
        self.labels = design.items[1]
        if reason := why_no_margins(fitted):
            raise ModelError(f"{what} {reason}.")
        self.fitted, self.scale, self.group, self.curves, self._what = fitted, scale, group, Curves.of(fitted), what
        self.responses = spread_out(design, observed.y.astype(np.int8)[observed.codes], -1, what)
        cells = spread_out(design, design.cells.codes.astype(np.min_scalar_type(-len(design.offset))), -1, what)
        profile = design.profiles.codes[design.units.first]
        self.kind, self._example = distinct_rows(cells, profile, group)
        self._cells, self._profile = cells[self._example], profile[self._example]
        self.weights, self.counts = person_weights(design)
        self.squares = self.weights**2 / self.counts
        self.n_categories = np.zeros(len(self.labels), int)
        np.maximum.at(self.n_categories, design.items[0], self.curves.sizes[design.sets][design.cells.codes])

    @cached_property
    def strata(self) -> list[Stratum]:
        """The kinds, sorted by group, by the covariance of theta, and by the items' slopes and thresholds."""
        fitted, rng = self.fitted, np.random.default_rng(0)
        shapes = np.column_stack([fitted.at(rng.uniform(1, 2, len(fitted.beta))).slopes, fitted.design.sets])
        shape_of_cell = pd.factorize(np.sum(shapes * rng.random(shapes.shape[1]), axis=1))[0]
        shape = np.append(shape_of_cell, -1).astype(self._cells.dtype)[self._cells]
        varying = ((shape >= 0) & (shape != shape.max(axis=0))).any(axis=0)
        roots, which = person_roots(fitted)
        codes, first = distinct_rows(self.group[self._example], which[self._example], shape[:, varying])
        if len(first) > MAX_STRATA:
            raise LimitError(
                f"{self._what} takes at most {MAX_STRATA} sets of persons with their own group, slopes or thresholds, "
                f"and there are {len(first)}. Use fewer groups, and no slopes on covariates that vary within an item."
            )
        places, intercepts = self.scale.prior_means(fitted)[self._example], self.scale.intercepts(fitted)
        weights, squares, strata = np.bincount(self.kind, self.weights), np.bincount(self.kind, self.squares), []
        for kinds in members_of(codes):
            person, items = self._example[kinds[0]], np.flatnonzero(self._cells[kinds].max(axis=0) >= 0)
            cells = self._cells[np.ix_(kinds, items)]
            typical, profiles = cells.max(axis=0).astype(int), self._profile[kinds]
            slopes = fitted.slopes[typical]
            alike = bool((profiles == profiles[0]).all() and ((cells == typical) | (cells < 0)).all())
            if alike:
                theta = fitted.means[profiles[0]]
                means = np.broadcast_to(fitted.intercepts[typical] + slopes @ theta, cells.shape)
            else:
                usual = np.mean(intercepts[cells], axis=0, where=cells >= 0)
                means = np.where(cells < 0, usual, intercepts[cells]) + places[kinds] @ slopes.T
            by_kind = cells, means, profiles, weights[kinds], squares[kinds]
            by_item = typical, fitted.design.sets[typical], slopes @ roots[which[person]]
            strata.append(Stratum(self.curves, self.group[person], kinds, items, *by_kind, *by_item, alike))
        return strata
