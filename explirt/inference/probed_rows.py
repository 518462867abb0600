"""Which rows and pairs of rows `probes` looks at, and at what point."""

from typing import NamedTuple

import numpy as np

from explirt.design.chart import Chart
from explirt.design.design import Design
from explirt.design.table import Classes
from explirt.inference.probes import Probes, all_moments, groupings

_ROWS_PER_COLUMN = _PARTNERS = 4


class Side(NamedTuple):
    """A model, and its rows in an order that it shares with any model that it is set against."""

    design: Design
    chart: Chart
    order: np.ndarray

    @property
    def sets(self) -> np.ndarray:
        """Each row's set of thresholds."""
        return np.asarray(self.design.sets[self.design.cells.codes[self.order]])

    def probes(self, pairs: np.ndarray) -> Probes:
        """Describe pairs of positions in the shared order."""
        rows, at = np.unique(pairs, return_inverse=True)
        first, second = at.reshape(-1, 2)[pairs[:, 0] != pairs[:, 1]].T
        return Probes(self.order[rows], *(np.r_[np.arange(len(rows)), part] for part in (first, second)))

    def everywhere(self, x: np.ndarray, sets: Classes, vector: np.ndarray, unit: float) -> np.ndarray:
        """Give `all_moments`. Means count from the first row of their set, which is probed with its thresholds."""
        means, product = all_moments(self.design, self.chart, x, vector[np.argsort(self.order, kind="stable")])
        means, product = means[self.order] / unit, product[self.order] / unit**2 / np.sqrt(len(vector))
        return np.array([means - means[sets.first][sets.codes], product])


def _covering_rows(side: Side, rng: np.random.Generator) -> np.ndarray:
    """Choose a few rows for each column of the model, and some more for each parameter."""
    design, n, chosen = side.design, len(side.order), []
    by = [design.table.classes([term.bar.by]) for term in design.recipe.terms if term.bar.by]
    covered = [(design.cells, [design.fixed, *design.columns]), (design.covariates.classes, [design.covariates.matrix])]
    shuffled, place = rng.choice(n, min(n, 50_000), replace=False), np.argsort(side.order, kind="stable")
    for classes, matrices in [*covered, *((classes, []) for classes in by)]:
        example = place[classes.first]
        example[classes.codes[side.order[shuffled]]] = shuffled
        chosen += [] if matrices else [example]
        for matrix in (matrix.tocsc() for matrix in matrices):
            picks = rng.random((_ROWS_PER_COLUMN, matrix.shape[1])) * np.diff(matrix.indptr) + matrix.indptr[:-1]
            chosen.append(example[matrix.indices[picks.astype(int).ravel()]])
    return np.concatenate([*chosen, shuffled[: 200 + 4 * len(side.chart)]])


def with_partners(rows: np.ndarray, sides: list[Side], count: int, rng: np.random.Generator) -> np.ndarray:
    """Pair rows with themselves, and with others of the same group under each grouping factor."""
    pairs = [np.c_[rows, rows]]
    for side in sides:
        for group in (classes.codes[side.order] for classes in groupings(side.design)):
            members, sizes, own = np.argsort(group, kind="stable"), np.bincount(group), np.tile(rows, count)
            at = (np.cumsum(sizes) - sizes)[group[own]] + rng.integers(sizes[group[own]])
            pairs.append(np.c_[own, members[at]])
    return np.vstack(pairs)


def choose_pairs(sides: list[Side], sets: Classes, rng: np.random.Generator) -> np.ndarray:
    """Choose pairs that nearly always show all of the models' parameters, given the rows' sets of thresholds."""
    rows = np.unique(np.concatenate([sets.first, *(_covering_rows(side, rng) for side in sides)]))
    return with_partners(rows, sides, _PARTNERS, rng)


def generic_point(chart: Chart, x: np.ndarray, seed: int) -> np.ndarray:
    """Move from x to a valid point with no special values."""
    step = np.random.default_rng(seed).uniform(-0.25, 0.25, len(x))
    while not np.isfinite(chart.coefficients(x + step)).all() and step.any():
        step = np.where(np.abs(step) > 1e-3, step / 2, 0.0)
    return np.asarray(x + step)
