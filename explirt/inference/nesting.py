"""Whether one GLMM lies within another, and where, found from what the models say of the rows.

The restricted model is set to a point with no special values. It is nested if the full model can reproduce its
moments (`probes`), which least squares finds out. The Jacobian at that solution has full rank in the interior, and
otherwise its null space shows which parameters are on a boundary or have lost their meaning.
"""

from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from explirt.design.chart import Chart
from explirt.design.design import Design
from explirt.design.parameters import SPREAD
from explirt.design.table import Classes, cross
from explirt.families import Family
from explirt.inference.comparison import Nesting
from explirt.inference.derived import Derived
from explirt.inference.probes import Probes, all_moments, groupings, moments

_MATCH = 1e-7  # The largest difference between moments that count as equal.
_FLAT = 3e-3  # A singular value that counts as 0; near a boundary they shrink as the root of that difference.
_ROWS_PER_COLUMN, _PARTNERS, _ROUNDS = 4, 4, 6
_WIDER = {("poisson", "negative_binomial"), ("partial_credit", "nominal")}


class _Side(NamedTuple):
    """A model, and its rows in an order that both models share."""

    design: Design
    chart: Chart
    order: np.ndarray

    @property
    def sets(self) -> np.ndarray:
        """Each row's set of thresholds."""
        return np.asarray(self.design.sets[self.design.cells.codes[self.order]])


def _kind(design: Design) -> tuple[str, str]:
    """Name the family and link. With two categories the ordinal families are binomial, but for one skewed link."""
    family: Family = design.recipe.spec.family
    is_binary = family.support == "categories" and len(design.recipe.response.categories) == 2
    mirrored = (family.name, family.link) == ("graded", "cloglog")
    return "binomial" if is_binary and not mirrored else family.name, family.link


def _common_order(*designs: Design) -> list[np.ndarray]:
    """Sort each design's rows by the columns that both have, unless they are in one order already."""
    roles, tables = designs[0].recipe.roles, [design.table for design in designs]
    for name, table in product(("person", *roles.person, *roles.item), tables):
        if name in table.frame.columns:
            table.add(name, "item=")
    shared = [
        name for name in dict.fromkeys([*roles.person, *roles.item, *tables[0].columns]) if name in tables[1].columns
    ]
    keys: list[list[np.ndarray]] = [[], []]
    for own, design in zip(keys, designs, strict=True):
        for column in (design.table[name] for name in shared):
            hashes = pd.util.hash_array(column.labels.astype(str).to_numpy(object), categorize=False)
            own.append(np.append(hashes, np.uint64(0))[column.codes])
    # A column whose contents changed between the fits says nothing of the order.
    usable = [pair for pair in zip(*keys, strict=True) if pair[0].sum() == pair[1].sum()]
    if all(np.array_equal(*pair) for pair in usable):
        return [np.arange(len(tables[0]))] * 2
    return [np.lexsort(own[::-1]) for own in zip(*usable, strict=True)]


def _covering_rows(side: _Side, rng: np.random.Generator) -> np.ndarray:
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


def _with_partners(rows: np.ndarray, sides: list[_Side], count: int, rng: np.random.Generator) -> np.ndarray:
    """Pair rows with themselves, and with others of the same group under each grouping factor."""
    pairs = [np.c_[rows, rows]]
    for side in sides:
        for group in (classes.codes[side.order] for classes in groupings(side.design)):
            members, sizes, own = np.argsort(group, kind="stable"), np.bincount(group), np.tile(rows, count)
            at = (np.cumsum(sizes) - sizes)[group[own]] + rng.integers(sizes[group[own]])
            pairs.append(np.c_[own, members[at]])
    return np.vstack(pairs)


def _probes(side: _Side, pairs: np.ndarray) -> Probes:
    rows, at = np.unique(pairs, return_inverse=True)
    first, second = at.reshape(-1, 2)[pairs[:, 0] != pairs[:, 1]].T
    return Probes(side.order[rows], *(np.r_[np.arange(len(rows)), part] for part in (first, second)))


def _solve(
    side: _Side, x: np.ndarray, pairs: np.ndarray, target: np.ndarray, unit: float
) -> tuple[np.ndarray, Derived]:
    """Come as near the target as the model can, by Levenberg and Marquardt's method; return x and the differences."""
    probed = partial(moments, side.design, side.chart, probes=_probes(side, pairs), unit=unit)
    here, damping, stalled, stride = probed(x) - target, 0.01, 0, 1.0
    for _ in range(200):
        squares = np.sum(here.value**2)
        if np.abs(here.value).max() < _MATCH / 100 or stalled >= 4 or damping > 1e8:
            break
        normal = (here.jacobian.T @ here.jacobian).toarray()
        normal[np.diag_indices(len(x))] += damping * np.sqrt(squares) + 1e-14 * normal.max()
        step = -stride * linalg.lu_solve(linalg.lu_factor(normal), here.jacobian.T @ here.value)
        there = probed(x + step) - target
        if (reached := np.sum(there.value**2)) < squares:
            x, here, damping, stalled = x + step, there, damping / 4, (stalled + 1) * (reached > 0.98 * squares)
        elif stride == 1:
            damping = max(damping * 10, 0.01)
        # Towards a boundary the differences are squares, so that a step goes half the way and leaves a quarter.
        stride = 2.0 if stride == 1 and abs(16 * reached / squares - 1) < 0.3 else 1.0
    return x, here


def _embed(
    sides: list[_Side], sets: Classes, start: np.ndarray, point: np.ndarray
) -> tuple[np.ndarray, Derived] | None:
    """Find the full model's x that equals the restricted model at ``point``. All rows check what a few rows gave."""
    full, restricted = sides
    rng, n, unit = np.random.default_rng(0), len(full.order), restricted.design.recipe.scales.spread
    rows = np.unique(np.concatenate([sets.first, *(_covering_rows(side, rng) for side in sides)]))
    pairs, vector = _with_partners(rows, sides, _PARTNERS, rng), rng.standard_normal(n)

    def everywhere(side: _Side, x: np.ndarray) -> np.ndarray:
        means, product = all_moments(side.design, side.chart, x, vector[np.argsort(side.order, kind="stable")])
        means = means[side.order] / unit  # The probes have matched one row of each set, with its thresholds.
        return np.array([means - means[sets.first][sets.codes], product[side.order] / unit**2 / np.sqrt(n)])

    wanted, x = everywhere(restricted, point), start
    for _ in range(_ROUNDS):
        target = moments(restricted.design, restricted.chart, point, _probes(restricted, pairs), unit).value
        x, differences = _solve(full, x, pairs, target, unit)
        if not np.abs(differences.value).max() < _MATCH:
            return None
        errors = np.abs(everywhere(full, x) - wanted).max(axis=0)
        if errors.max() < 10 * _MATCH:
            return x, differences
        missed = np.flatnonzero(errors >= 10 * _MATCH)
        rows = np.r_[np.argsort(errors)[-100:], rng.choice(missed, 100)]
        pairs = np.vstack([pairs, _with_partners(rows, sides, 8 * _PARTNERS, rng)])
    return None


def _generic(chart: Chart, x: np.ndarray, seed: int) -> np.ndarray:
    """Move from x to a valid point with no special values."""
    step = np.random.default_rng(seed).uniform(-0.25, 0.25, len(x))
    while not np.isfinite(chart.coefficients(x + step)).all() and step.any():
        step = np.where(np.abs(step) > 1e-3, step / 2, 0.0)
    return np.asarray(x + step)


def _classify(chart: Chart, x: np.ndarray, differences: Derived, df: int) -> Nesting:
    values, vectors = np.linalg.eigh((differences.jacobian.T @ differences.jacobian).toarray())
    flat = chart.leaders[np.sum(vectors[:, values < _FLAT**2] ** 2, axis=1) > 1e-3]
    parameters, w, lost = chart.parameters, chart.working(x), []
    if not len(flat):
        return Nesting("interior")
    if any(np.isin(at.loadings, flat).any() for at in parameters.terms):
        return Nesting(
            "irregular",
            "the loadings of an added load() factor are not identified under the restricted model, so the statistic "
            "has no chi-square reference. Use the parametric bootstrap: full.bootstrap_lr_test(restricted)",
        )
    for term, at in zip(parameters.recipe.terms, parameters.terms, strict=True):
        for spreads in at.spreads[np.isin(at.spreads, flat).any(axis=1)]:
            sizes = np.linalg.svd(np.linalg.solve(at.whitening, at.structure.root(w[spreads])), compute_uv=False)
            added = 1 if term.bar.structure == "diag" else len(sizes)  # A variance and its covariances.
            lost += [not term.has_loadings and df in (1, added)] * int(np.sum(sizes < _FLAT))
    return Nesting("mixture" if lost == [True] and (parameters.section[flat] == SPREAD).all() else "boundary")


def find_nesting(full: Any, restricted: Any) -> Nesting:
    """Say how one fitted GLMM lies within another, fitted to the same rows."""
    designs = [fit.model.design for fit in (full, restricted)]
    (wide, link), (narrow, other_link) = map(_kind, designs)
    if link != other_link or (wide != narrow and (narrow, wide) not in _WIDER):
        return Nesting("none", "the models differ in their family or link")
    charts, orders = [fit.model.chart for fit in (full, restricted)], _common_order(*designs)
    sides = [_Side(*parts) for parts in zip(designs, charts, orders, strict=True)]
    sets = cross([(side.sets, len(side.design.recipe.response.sets)) for side in sides], len(orders[0]))
    if not np.array_equal(*(side.design.recipe.response.present[side.sets[sets.first]] for side in sides)):
        return Nesting("none", "one model gives some items categories that the other leaves out")
    # The starting values are far from any boundary. The estimates are a second chance, with other local minima.
    for start, point in ([np.zeros(len(chart)) for chart in charts], [full.estimate.x, restricted.estimate.x]):
        with np.errstate(all="ignore"):
            found = _embed(sides, sets, _generic(charts[0], start, 2), _generic(charts[1], point, 1))
        if found is not None:
            return _classify(charts[0], *found, full.df_modelwc - restricted.df_modelwc)
    return Nesting("none")
