"""Whether one GLMM lies within another, and where, found from what the models say of the rows.

The restricted model is set to a point with no special values. It is nested if the full model can reproduce its
moments (`probes`), which least squares finds out. The Jacobian at that solution has full rank in the interior, and
otherwise its null space shows which parameters are on a boundary or have lost their meaning.
"""

from functools import partial
from itertools import product
from typing import Any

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
from explirt.inference.probed_rows import Side, choose_pairs, generic_point, with_partners
from explirt.inference.probes import moments

_MATCH = 1e-7  # The largest difference between moments that count as equal.
_FLAT = 3e-3  # A singular value that counts as 0; near a boundary they shrink as the root of that difference.
_ROUNDS = 6
_WIDER = {("poisson", "negative_binomial"), ("partial_credit", "nominal")}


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


def _solve(side: Side, x: np.ndarray, pairs: np.ndarray, target: np.ndarray, unit: float) -> tuple[np.ndarray, Derived]:
    """Come as near the target as the model can, by Levenberg and Marquardt's method; return x and the differences."""
    probed = partial(moments, side.design, side.chart, probes=side.probes(pairs), unit=unit)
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


def _embed(sides: list[Side], sets: Classes, start: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, Derived] | None:
    """Find the full model's x that equals the restricted model at ``point``. All rows check what a few rows gave."""
    full, restricted = sides
    rng, n, unit = np.random.default_rng(0), len(full.order), restricted.design.recipe.scales.spread
    pairs, vector = choose_pairs(sides, sets, rng), rng.standard_normal(n)
    wanted, x = restricted.everywhere(point, sets, vector, unit), start
    for _ in range(_ROUNDS):
        target = moments(restricted.design, restricted.chart, point, restricted.probes(pairs), unit).value
        x, differences = _solve(full, x, pairs, target, unit)
        if not np.abs(differences.value).max() < _MATCH:
            return None
        errors = np.abs(full.everywhere(x, sets, vector, unit) - wanted).max(axis=0)
        if errors.max() < 10 * _MATCH:
            return x, differences
        missed = np.flatnonzero(errors >= 10 * _MATCH)
        rows = np.r_[np.argsort(errors)[-100:], rng.choice(missed, 100)]
        pairs = np.vstack([pairs, with_partners(rows, sides, 32, rng)])
    return None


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
    sides = [Side(*parts) for parts in zip(designs, charts, orders, strict=True)]
    sets = cross([(side.sets, len(side.design.recipe.response.sets)) for side in sides], len(orders[0]))
    if not np.array_equal(*(side.design.recipe.response.present[side.sets[sets.first]] for side in sides)):
        return Nesting("none", "one model gives some items categories that the other leaves out")
    # The starting values are far from any boundary. The estimates are a second chance, with other local minima.
    for start, point in ([np.zeros(len(chart)) for chart in charts], [full.estimate.x, restricted.estimate.x]):
        with np.errstate(all="ignore"):
            found = _embed(sides, sets, generic_point(charts[0], start, 2), generic_point(charts[1], point, 1))
        if found is not None:
            return _classify(charts[0], *found, full.df_modelwc - restricted.df_modelwc)
    return Nesting("none")
