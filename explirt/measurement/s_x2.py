"""S-X2: an item's responses against those expected at each sum score (Orlando and Thissen, 2000; Kang and Chen, 2008).

Each booklet has its own sum score and table. The tables are independent, so their statistics add up.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse, stats

from explirt.errors import ModelError
from explirt.measurement.model_fit import Derivatives
from explirt.measurement.moments import Support
from explirt.measurement.nodes import place_nodes
from explirt.measurement.sheet import Sheet, distinct_rows, members_of
from explirt.measurement.sum_scores import rest_score_distributions, sum_score_distribution
from explirt.numerics.jit import kernel

FEWEST_IN_BOOKLET = 20


def _with_rest(support: Support) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each item and the joint distribution of its score and the sum of the others."""
    items, weights = support.probabilities, support.weights
    if support.blocks is None:
        for j, rest in enumerate(rest_score_distributions(items)):
            yield j, (items[j].T * weights) @ rest
        return
    assert support.inner_weights is not None
    blocks = members_of(np.unique(support.blocks, return_inverse=True)[1])
    sums = [support.inner_weights @ sum_score_distribution([items[j] for j in block]) for block in blocks]
    for block, outside in zip(blocks, rest_score_distributions(sums), strict=True):
        for j, inside in zip(block, rest_score_distributions([items[j] for j in block]), strict=True):
            within = (items[j].mT * support.inner_weights) @ inside
            both = np.tensordot(within, weights[:, None] * outside, (0, 0))
            joint = np.zeros((len(both), both.shape[1] + both.shape[2] - 1))
            for t in range(both.shape[1]):
                joint[:, t : t + both.shape[2]] += both[:, t]
            yield j, joint


def _given_sum(support: Support, shape: tuple[int, ...]) -> np.ndarray:
    """Give P(item = k | sum = s), as items by sums by categories."""
    table = np.zeros(shape)
    for j, joint in _with_rest(support):
        for k, rest in enumerate(joint):
            table[j, k : k + len(rest), k] = rest
    return np.asarray(table / np.maximum(table.sum(axis=2, keepdims=True), 1e-300))


@kernel
def _merge_cell(expected: np.ndarray, observed: np.ndarray, n: int, at: int) -> int:
    """Add one of the first n cells to its smaller neighbour, close the gap, and give the new count."""
    into = at + 1 if at == 0 or (at < n - 1 and expected[at + 1] < expected[at - 1]) else at - 1
    expected[into], observed[into] = expected[into] + expected[at], observed[into] + observed[at]
    for k in range(at, n - 1):
        expected[k], observed[k] = expected[k + 1], observed[k + 1]
    return n - 1


@kernel
def _pearson(totals: Any, expected: Any, observed: Any, cells: Any, least: float) -> tuple[float, int]:
    """Merge sparse categories within score groups, then score groups. Give X2 and the number of free cells.

    ``totals`` holds each group's weight and squared weight, which turn weighted counts into Kish's effective ones.
    ``cells`` counts each group's categories, and becomes 0 for a group that has joined another.
    """
    n_groups = len(cells)
    for s in range(n_groups):
        while cells[s] > 2:
            smallest = 0
            for k in range(cells[s]):
                smallest = k if expected[s, k] < expected[s, smallest] else smallest
            if expected[s, smallest] * totals[s, 0] >= least * totals[s, 1]:
                break
            cells[s] = _merge_cell(expected[s], observed[s], cells[s], smallest)
    previous = -1
    for s in range(n_groups):
        if cells[s] > 2 or min(expected[s, 0], expected[s, 1]) * totals[s, 0] >= least * totals[s, 1]:
            previous = s
            continue
        into = s + 1 if s + 1 < n_groups and (previous < 0 or totals[s + 1, 0] < totals[previous, 0]) else previous
        for k in range(2 * (into >= 0)):  # The lower cell joins the neighbour's lowest, and the upper its highest.
            totals[into, k] += totals[s, k]
            expected[into, k * (cells[into] - 1)] += expected[s, k]
            observed[into, k * (cells[into] - 1)] += observed[s, k]
        cells[s] = 0
    statistic, free = 0.0, 0
    for s in range(n_groups):
        for k in range(cells[s]):
            statistic += (observed[s, k] - expected[s, k]) ** 2 / expected[s, k] * totals[s, 0] / totals[s, 1]
        free += max(cells[s] - 1, 0)
    return statistic, free


def _test_item(table: np.ndarray, least: float) -> tuple[float, int]:
    """Leave out the lowest and highest sums, and join to the next those at which a category is impossible.

    The table has a line for each sum: the weight, the squared weight, the expected counts and the observed ones.
    """
    size, sums = table.shape[1] // 2 - 1, np.arange(1, len(table) - 1)
    group = np.clip(sums, size - 1, max(len(table) - size, size - 1))
    merged = np.add.reduceat(table[sums], np.flatnonzero(np.diff(group, prepend=0)))
    parts = (part.copy() for part in np.hsplit(merged[merged[:, 0] > 0], [2, 2 + size]))
    return _pearson(*parts, np.full(np.count_nonzero(merged[:, 0]), size), least)  # type: ignore[no-any-return]


def parameters_by_item(sheet: Sheet, chain: Derivatives) -> np.ndarray:
    """Count what was estimated for each item: the leverages of its intercept, slopes and own coefficients.

    A parameter of its own counts 1 and one shared by many items next to nothing. As in mirt, an estimated person
    variance counts as each item's slope.
    """
    fitted, problem, n_items = sheet.fitted, chain.problem, len(sheet.labels)
    pairs = np.unique(np.hstack([(s.items * problem.n_cells + s.cells)[s.cells >= 0] for s in sheet.strata]))
    item, cell = np.divmod(pairs, problem.n_cells)
    averaged = sparse.csr_array((1 / np.bincount(item)[item], (item, cell)), (n_items, problem.n_cells))
    terms = sparse.block_diag([averaged] * (problem.n_factors + 1), "csr") @ problem.terms[:, :-1] @ chain.to_free
    starts, sets = fitted.parameters.own_start, fitted.design.sets[cell[np.searchsorted(item, np.arange(n_items))]]
    owner, step = np.nonzero(np.arange(np.diff(starts).max()) < np.diff(starts)[sets, None])
    rows = sparse.vstack([terms, chain.to_free[problem.n_effects + starts[sets[owner]] + step]], "csr")
    used = np.flatnonzero(abs(rows).sum(axis=1))
    matrix = rows[used].toarray()
    leverage = np.sum(linalg.orth(matrix, 1e-9) ** 2, axis=1) if matrix.size else np.zeros(0)
    counts = np.bincount(np.r_[np.tile(np.arange(n_items), problem.n_factors + 1), owner][used], leverage, n_items)
    roots = np.concatenate([fitted.parameters.terms[t].root_coefs.ravel() for t in fitted.integrated])
    loaded = any(term.has_loadings for term in fitted.design.recipe.terms)
    return np.asarray(counts + (not loaded and abs(chain.to_free[problem.n_effects + roots[roots >= 0]]).sum() > 0))


def _booklet_tables(sheet: Sheet) -> Iterator[tuple[int, np.ndarray, np.ndarray, list[np.ndarray]]]:
    """Yield, for each large booklet of each group: the group, its persons, its items, and their tables."""
    booklet, sums = distinct_rows(sheet.responses >= 0, sheet.group)[0], np.maximum(sheet.responses, 0).sum(axis=1)
    sizes, of_kind = np.bincount(booklet, sheet.counts), np.empty(sheet.kind.max() + 1, int)
    if sizes[sizes >= FEWEST_IN_BOOKLET].sum() < sizes.sum() / 2:
        raise ModelError(
            f"S-X2 compares persons who answered the same items, and most here are in no such set of "
            f"{FEWEST_IN_BOOKLET} or more. Use the RMSD."
        )
    of_kind[sheet.kind] = booklet
    parts = [(stratum, kinds) for stratum in sheet.strata for kinds in stratum.booklets()]
    found = np.array([of_kind[stratum.kinds[kinds[0]]] for stratum, kinds in parts])
    for persons, own in zip(members_of(booklet), members_of(found), strict=True):
        items = np.flatnonzero(sheet.responses[persons[0]] >= 0)
        if sizes[booklet[persons[0]]] < FEWEST_IN_BOOKLET or len(items) < 3:
            continue
        n_categories, score, weights = sheet.n_categories[items], sums[persons], sheet.weights[persons]
        n_sums = int(np.sum(n_categories - 1)) + 1
        expected = np.zeros((len(items), n_sums, n_categories.max()))
        for stratum, kinds in (parts[at] for at in own):
            clusters, spread = stratum.clusters(kinds)
            # A cluster's centre misses a probability by about spread^2 / 20, to be set against its sampling error.
            if spread > 0.15 and spread**2 > 3 / np.sqrt(sizes[booklet[persons[0]]]):
                raise ModelError("S-X2 needs sets of like persons, but their covariates differ too much. Use the RMSD.")
            for members, seen in clusters:
                counts = np.bincount(score, weights * np.isin(sheet.kind[persons], stratum.kinds[members]), n_sums)
                support = place_nodes(stratum.centre(members, seen), True).support
                expected += counts[:, None] * _given_sum(support, expected.shape)
        totals = [np.bincount(score, values, n_sums) for values in (weights, sheet.squares[persons])]
        tables, responses = [], np.ascontiguousarray(sheet.responses[persons].T)
        for j, (item, size) in enumerate(zip(items, n_categories, strict=True)):
            observed = np.bincount(score * size + responses[item], weights, n_sums * size).reshape(-1, size)
            tables.append(np.column_stack([*totals, expected[j, :, :size], observed]))
        yield sheet.group[persons[0]], persons, items, tables


def s_x2(sheet: Sheet, chain: Derivatives, least: float) -> pd.DataFrame:
    """Test each item in each group; groups share an item's parameters in proportion to their persons."""
    statistic, free, tested = np.zeros((3, sheet.group.max() + 1, len(sheet.labels)))
    for group, persons, items, tables in _booklet_tables(sheet):
        found = np.array([_test_item(table, float(least)) for table in tables])
        statistic[group, items] += found[:, 0]
        free[group, items] += found[:, 1]
        tested[group, items] += sheet.counts[persons].sum()
    df = (free - np.round(parameters_by_item(sheet, chain) * tested / np.maximum(tested.sum(axis=0), 1))).ravel()
    statistic = np.where(free > 0, statistic, np.nan).ravel()
    pvalue = stats.chi2.sf(statistic, np.where(df > 0, df, np.nan))
    return pd.DataFrame({"s_x2": statistic, "df": np.maximum(df, 0).astype(int), "pvalue": pvalue})
