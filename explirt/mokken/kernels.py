"""The loops over persons."""

import numpy as np

from explirt.numerics.jit import kernel


@kernel
def sum_over_partners(own: np.ndarray, values: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """For each person v, add ``tables[j, own[v], values[j, v], :]`` (two numbers) over the items j."""
    sums = np.zeros((own.size, 2))
    for j in range(values.shape[0]):
        table, other = tables[j], values[j]
        for v in range(own.size):
            x, y = np.uint8(own[v]), np.uint8(other[v])
            sums[v, 0] += table[x, y, 0]
            sums[v, 1] += table[x, y, 1]
    return sums


@kernel
def rest_score_tables(
    own: np.ndarray, others: np.ndarray, total: np.ndarray, n_scores: int, n_totals: int, min_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cross-tabulate one item with each of some others, within groups of the total without the two.

    Returns
    -------
    groups : ndarray, shape (G, 3)
        The row of ``others``, and the lowest and highest rest score.
    tables : ndarray, shape (G, n_scores, n_scores)
    """
    most = others.shape[0] * min(n_totals, own.size // min_size)
    groups, tables = np.zeros((most, 3), np.int64), np.zeros((most, n_scores, n_scores), np.int64)
    first = 0
    for j in range(others.shape[0]):
        counts, other = np.zeros(n_totals, np.int64), others[j]
        for v in range(own.size):
            counts[np.uint32(total[v] - own[v] - other[v])] += 1
        group = _form_groups(counts, min_size, first)
        for rest in range(n_totals):
            if counts[rest] > 0:
                if group[rest] == first:
                    groups[first, 0], groups[first, 1] = j, rest
                    first += 1
                groups[group[rest], 2] = rest
        for v in range(own.size):
            g = group[np.uint32(total[v] - own[v] - other[v])]
            tables[np.uint32(g), np.uint8(own[v]), np.uint8(other[v])] += 1
    return groups[:first], tables[:first]


@kernel
def rest_score_moments(
    own: np.ndarray, others: np.ndarray, total: np.ndarray, n_totals: int, min_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Like `rest_score_tables`, for groups so many that a table for each would be mostly empty.

    Returns
    -------
    partners : ndarray, shape (G,)
        The row of ``others``.
    sums : ndarray, shape (6, G)
        The sums of 1, x, y, x x, y y and x y, for the item's score x and the other's y.
    """
    most = others.shape[0] * min(n_totals, own.size // min_size)
    partners, sums = np.zeros(most, np.int64), np.zeros((6, most))
    first = 0
    for j in range(others.shape[0]):
        by_rest, other = np.zeros((n_totals, 6), np.int64), others[j]
        for v in range(own.size):
            x, y = np.int64(own[v]), np.int64(other[v])
            at = np.uint32(total[v] - x - y)
            by_rest[at, 0] += 1
            by_rest[at, 1] += x
            by_rest[at, 2] += y
            by_rest[at, 3] += x * x
            by_rest[at, 4] += y * y
            by_rest[at, 5] += x * y
        group = _form_groups(by_rest[:, 0].copy(), min_size, first)
        for rest in range(n_totals):
            if by_rest[rest, 0] > 0:
                partners[group[rest]], first = j, group[rest] + 1
                for k in range(6):
                    sums[k, group[rest]] += by_rest[rest, k]
    return partners[:first], sums[:, :first]


@kernel
def _form_groups(counts: np.ndarray, min_size: int, first: int) -> np.ndarray:
    """Give each rest score its group, numbered from ``first``.

    Going up the rest scores, a group closes once it holds ``min_size`` persons; those left at the top join the last.
    """
    group, size, left = np.empty(len(counts), np.int64), 0, counts.sum()
    for rest in range(len(counts)):
        group[rest] = first
        size, left = size + counts[rest], left - counts[rest]
        if size >= min_size and left >= min_size:
            first, size = first + 1, 0
    return group
