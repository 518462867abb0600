"""Responses simulated from posterior draws, and the statistics that predictive checks take of them.

``p`` and ``v`` have a row of cell and of group probabilities for each draw.
"""

import numpy as np
import pandas as pd

from explirt.bayes.checks import CountCheck, check_counts, check_statistics
from explirt.dcm.patterns import Patterns
from explirt.dcm.structure import Structure
from explirt.measurement.sum_scores import sum_score_distribution
from explirt.numerics.threads import Threads

_BLOCK_CELLS = 2**20


def simulate(table: np.ndarray, v: np.ndarray, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give each row of ``seen`` a new group and mark its right answers; ``table`` is groups by items."""
    groups = np.searchsorted(np.cumsum(v)[:-1], rng.random(len(seen)))
    return np.asarray((rng.random(seen.shape, np.float32) < table.astype(np.float32)[groups]) & seen)


def check_raw_scores(
    structure: Structure, patterns: Patterns, p: np.ndarray, v: np.ndarray, rng: np.random.Generator
) -> CountCheck:
    """Check the number of persons at each raw score.

    A booklet with many persons takes one multinomial draw from its score distribution, which is the same in law as
    simulating them one by one.
    """
    responses, n_scores = patterns.responses[patterns.of_person], len(structure.items) + 1
    seen = np.ascontiguousarray(responses >= 0)
    _, example, booklet, sizes = np.unique(seen.view(f"V{seen.shape[1]}").ravel(), True, True, True)
    common = sizes > structure.n_groups * seen[example].sum(axis=1) / 4
    counts, step = np.zeros((len(p), n_scores), int), max(1, _BLOCK_CELLS // (16 * n_scores * structure.n_groups))
    for row, size in zip(example[common], sizes[common], strict=True):
        for block in (slice(start, start + step) for start in range(0, len(p), step)):
            items = [np.stack([1 - p[block, cell], p[block, cell]], axis=-1) for cell in structure.cell[seen[row]]]
            chances = np.einsum("sg,sgt->st", v[block], sum_score_distribution(items))
            counts[block, : len(items) + 1] += rng.multinomial(size, chances / chances.sum(axis=1, keepdims=True))
    if len(rest := seen[~common[booklet]]):
        for draw, (cells, groups) in enumerate(zip(p, v, strict=True)):
            counts[draw] += np.bincount(simulate(cells[structure.cell.T], groups, rest, rng).sum(1), minlength=n_scores)
    observed = np.bincount((responses == 1).sum(axis=1), minlength=n_scores)
    return check_counts(pd.Series(observed).rename_axis("score"), counts)


def _item_rest_correlations(right: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Correlate each item with the share right among a person's other items."""
    score, others = right.sum(axis=1), seen.sum(axis=1) - 1
    usable, unit = others > 0, 1 / np.maximum(others, 1)
    # The share is score * unit after a wrong answer and one unit less after a right one.
    n, total, squares = np.array([usable, usable * score * unit, usable * (score * unit) ** 2]) @ seen
    hits, less, cross, lost = np.array([usable, unit, (score - 1) * unit, (2 * score - 1) * unit**2]) * usable @ right
    with np.errstate(divide="ignore", invalid="ignore"):
        share, mean = hits / n, (total - less) / n
        variance = share * (1 - share) * ((squares - lost) / n - mean**2)
        return np.asarray((cross / n - share * mean) / np.sqrt(np.where(variance > 1e-12, variance, np.nan)))


def _log_odds_ratios(right: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return each pair's log odds ratio, with a half added to each count; NaN if nobody saw both items."""
    wrong = seen - right
    both, one, neither = right.T @ right, right.T @ wrong, wrong.T @ wrong
    ratios = np.log((both + 0.5) * (neither + 0.5) / ((one + 0.5) * (one.T + 0.5)))
    return np.where(both + one + one.T + neither > 0, ratios, np.nan)[np.triu_indices(len(both), 1)]


def check_items(
    structure: Structure, patterns: Patterns, p: np.ndarray, v: np.ndarray, rng: np.random.Generator, pairs: bool
) -> pd.DataFrame:
    """Check each item's correlation with the rest of the test or, with ``pairs``, each pair's log odds ratio."""
    responses, labels = patterns.responses[patterns.of_person], structure.item_labels
    seen, statistic = responses >= 0, _log_odds_ratios if pairs else _item_rest_correlations
    given = seen.astype(float)
    with Threads(1):  # The products are too small for the threads of BLAS.
        replicated = [
            statistic(simulate(cells[structure.cell.T], groups, seen, rng).astype(float), given)
            for cells, groups in zip(p, v, strict=True)
        ]
    if pairs:
        sides = [labels[side] for side in np.triu_indices(len(labels), 1)]
        labels = pd.MultiIndex.from_arrays(sides, names=["item_1", "item_2"])
    return check_statistics(statistic((responses == 1).astype(float), given), np.array(replicated), labels)


def check_persons(
    structure: Structure, patterns: Patterns, p: np.ndarray, v: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Check each pattern's surprise, minus its log-likelihood in a class drawn from its own posterior."""
    tables = []
    for block in patterns.blocks(max(len(p), structure.n_groups)):
        seen, right = patterns.responses[block] >= 0, patterns.responses[block] == 1
        observed, replicated = np.empty((2, len(p), len(seen)))
        for draw, (cells, groups) in enumerate(zip(p, v, strict=True)):
            weights = patterns.posterior(structure.cell, cells, groups, block)[1]
            group = (weights.cumsum(axis=1)[:, :-1] < rng.random((len(seen), 1))).sum(axis=1)
            table = cells[structure.cell.T]
            logits, all_wrong = np.log(table / (1 - table))[group], np.einsum("ij,ij->i", np.log1p(-table)[group], seen)
            again = (rng.random(seen.shape, np.float32) < table.astype(np.float32)[group]) & seen
            observed[draw], replicated[draw] = (-all_wrong - np.einsum("ij,ij->i", logits, y) for y in (right, again))
        tables.append(check_statistics(observed, replicated, pd.RangeIndex(len(seen))))
    return pd.concat(tables).iloc[patterns.of_person]
