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

    Going up the rest scores, a group closes once it holds ``min_size`` persons; those left at the top join the last.

    Returns
    -------
    groups : ndarray, shape (G, 3)
        The row of ``others``, and the lowest and highest rest score.
    tables : ndarray, shape (G, n_scores, n_scores)
    """
    n_cells = n_scores * n_scores
    most = others.shape[0] * min(n_totals, own.size // min_size + 1)
    groups, tables = np.zeros((most, 3), np.int64), np.zeros((most, n_cells), np.int64)
    g = 0
    for j in range(others.shape[0]):
        counts, other = np.zeros((n_totals, n_cells), np.int64), others[j]
        for v in range(own.size):
            counts[total[v] - own[v] - other[v], own[v] * n_scores + other[v]] += 1
        size, left = 0, own.size
        for rest in range(n_totals):
            here = 0
            for cell in range(n_cells):
                here += counts[rest, cell]
                tables[g, cell] += counts[rest, cell]
            if here == 0:
                continue
            if size == 0:
                groups[g, 0], groups[g, 1] = j, rest
            groups[g, 2] = rest
            size, left = size + here, left - here
            if left == 0 or (size >= min_size and left >= min_size):
                g, size = g + 1, 0
            if left == 0:
                break
    return groups[:g], tables[:g].reshape(g, n_scores, n_scores)
