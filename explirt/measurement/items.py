"""A fit seen item by item: each item's predictor, probabilities and information along the latent scale."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from explirt.design.fitted import FittedDesign
from explirt.design.parameters import Parameters
from explirt.errors import ModelError, listing
from explirt.families.calling import D1, D2
from explirt.families.contract import Family
from explirt.measurement.scale import LatentScale


@dataclass(frozen=True)
class Curves:
    """The response distribution as a function of the predictor, for each set of the family's own coefficients.

    Methods take ``sets`` of shape (n,) and ``eta`` of shape (n, points), and describe a single trial.

    Attributes
    ----------
    sizes : ndarray of int, by set
        The number of categories; 0 for counts and reals.
    table, own_index : ndarray
        The family's table, with a line for each category of each set in turn; and the coefficients of each line.
    own : ndarray
        The family's own coefficients.
    """

    family: Family
    sizes: np.ndarray
    table: np.ndarray
    own_index: np.ndarray
    own: np.ndarray

    @classmethod
    def of(cls, fitted: FittedDesign) -> "Curves":
        """Read the family's coefficients from a fit."""
        return cls.at(fitted.parameters, fitted.beta)

    @classmethod
    def at(cls, parameters: Parameters, beta: np.ndarray) -> "Curves":
        """Read them from the coefficients."""
        response = parameters.recipe.response
        sizes = response.present.sum(axis=1)
        sets, y = np.nonzero(np.arange(max(sizes.max(), 1)) < np.maximum(sizes, 1)[:, None])
        outcomes = response.outcomes(y.astype(float), np.ones(len(y)), sets, parameters.own_start)
        return cls(response.family, sizes, outcomes.table(beta), outcomes.own_index, beta[parameters.own])

    @property
    def has_categories(self) -> bool:
        """Whether a response has a finite set of values."""
        return bool(self.sizes.max())

    def lines(self, sets: np.ndarray) -> np.ndarray:
        """Give the table's line for each category of some sets; a set that has fewer repeats its last."""
        steps = np.minimum(np.arange(self.sizes.max()), self.sizes[sets, None] - 1)
        return np.asarray((np.cumsum(self.sizes) - self.sizes)[sets, None] + steps)

    def evaluate(self, sets: np.ndarray, eta: np.ndarray, order: int = 0) -> np.ndarray:
        """Give `Family.evaluate` as (n, categories, lines, points), with the probability in place of its log."""
        lines = self.lines(sets)
        values = self.family.evaluate(self.table, lines.ravel(), np.repeat(eta, lines.shape[1], axis=0), order)
        values = values.reshape(*lines.shape, *values.shape[1:])
        np.exp(values[:, :, 0], out=values[:, :, 0])
        values[np.arange(lines.shape[1]) >= self.sizes[sets, None]] = 0.0
        return values

    def moments(self, sets: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and variance of the score, which counts categories from 0."""
        if not self.has_categories:
            return self.family.moments(eta, self.own)
        p, scores = self.evaluate(sets, eta)[:, :, 0], np.arange(self.sizes.max())[:, None]
        mean = np.sum(p * scores, axis=1)
        return mean, np.sum(p * (scores - mean[:, None]) ** 2, axis=1)

    def information(self, sets: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give Fisher's information about eta, and Warm's J, which is the sum of P' P'' / P over the categories."""
        if not self.has_categories:
            mean, variance = self.family.moments(eta, self.own)
            information = 1 / variance if self.family.link == "identity" else mean**2 / variance
            return information, information * (self.family.link == "log")
        values = self.evaluate(sets, eta, 1)
        p, first, second = values[:, :, 0], values[:, :, 1 + D1], values[:, :, 1 + D2]
        return np.sum(p * first**2, axis=1), np.sum(p * first * (second + first**2), axis=1)


@dataclass(frozen=True)
class Items:
    """Item j has the predictor ``intercepts[j] + slopes[j] @ theta``, for a place theta on the latent scale.

    Methods take theta as points by factors; with one factor a vector will do.

    Attributes
    ----------
    labels : Index
    factors : list of str
    intercepts, sets : ndarray, by item
    slopes : ndarray, items by factors
    loads : ndarray of bool, items by factors
        Where the model gives the item a slope, whatever its estimate.
    varies : ndarray of bool, by item
        Whether its parameters differ between rows, as under DIF. ``intercepts`` and ``slopes`` are then their means.
    """

    labels: pd.Index
    factors: list[str]
    intercepts: np.ndarray
    slopes: np.ndarray
    loads: np.ndarray
    sets: np.ndarray
    varies: np.ndarray
    curves: Curves

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def n_categories(self) -> np.ndarray:
        """By item; 0 for counts and reals."""
        return np.asarray(self.curves.sizes[self.sets])

    @cached_property
    def axes(self) -> np.ndarray:
        """The direction that each item measures, of length 1; with one factor theta, whatever the slope's sign."""
        slopes = np.where(self.slopes.any(axis=1, keepdims=True), self.slopes, self.loads)
        lengths = np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-100)
        return np.asarray(slopes / lengths * np.where(slopes.sum(axis=1, keepdims=True) < 0, -1, 1))

    def take(self, labels: object) -> "Items":
        """Keep some items, by label or list of labels."""
        wanted = [labels] if isinstance(labels, tuple) or not pd.api.types.is_list_like(labels) else list(labels)  # type: ignore[call-overload]
        at = self.labels.get_indexer(pd.Index(wanted))
        if (at < 0).any() or not len(at) or len(set(at)) < len(at):
            unknown = listing(label for label, found in zip(wanted, at, strict=True) if found < 0)
            fault = f"The fit has no item {unknown}" if unknown else "Name one or more items, each once"
            raise ModelError(f"{fault}. The items are {listing(self.labels)}.")
        names = ("labels", "intercepts", "slopes", "loads", "sets", "varies")
        return replace(self, **{name: getattr(self, name)[at] for name in names})

    def predictor(self, theta: np.ndarray) -> np.ndarray:
        """Give eta, as items by points."""
        return np.asarray(self.intercepts[:, None] + self.slopes @ np.reshape(theta, (-1, len(self.factors))).T)

    def probabilities(self, theta: np.ndarray) -> np.ndarray:
        """Give each category's probability, as items by categories by points; 0 where an item has fewer."""
        return self.curves.evaluate(self.sets, self.predictor(theta))[:, :, 0]

    def expected(self, theta: np.ndarray) -> np.ndarray:
        """Give the expected score, as items by points."""
        return self.curves.moments(self.sets, self.predictor(theta))[0]

    def information(self, theta: np.ndarray, direction: np.ndarray | None = None) -> np.ndarray:
        """Give the information, as items by points, along a direction; by default along each item's own slopes."""
        squares = np.sum(self.slopes**2, axis=1) if direction is None else (self.slopes @ direction) ** 2
        return np.asarray(self.curves.information(self.sets, self.predictor(theta))[0] * squares[:, None])


def loading_pattern(fitted: FittedDesign) -> np.ndarray:
    """Mark, as cells by theta, the slopes that the model has, whatever their estimates."""
    generic = np.random.default_rng(0).uniform(1, 2, len(fitted.beta))
    return np.asarray(fitted.at(generic).slopes != 0)


def view_items(fitted: FittedDesign, scale: LatentScale) -> Items:
    """Gather the cells of each item."""
    design, (item, labels) = fitted.design, fitted.design.items
    n_cells = len(design.offset)
    if len(labels) * n_cells < len(item):
        tally = np.bincount(item * n_cells + design.cells.codes, minlength=len(labels) * n_cells)
        rows = sparse.csr_array(tally.reshape(-1, n_cells).astype(float))
    else:
        rows = sparse.csr_array((np.ones(len(item)), (item, design.cells.codes)), (len(labels), n_cells))
    values = np.column_stack([design.sets, scale.intercepts(fitted), fitted.slopes])
    own, starts = values[rows.indices], rows.indptr[:-1]
    varies = np.max(np.maximum.reduceat(own, starts) - np.minimum.reduceat(own, starts), axis=1) > 1e-9
    means = rows @ values[:, 1:] / rows.sum(axis=1)[:, None]
    loads, sets = rows @ loading_pattern(fitted) > 0, design.sets[rows.argmax(axis=1)]
    return Items(labels, fitted.factors, means[:, 0], means[:, 1:], loads, sets, varies, Curves.of(fitted))
