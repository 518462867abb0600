"""The exact gradient: the posterior mean of the score, plus the effect of the nodes' own movement.

A *pull* is the derivative of the objective in an intermediate quantity, as in reverse-mode differentiation.
"""

from typing import Any

from explirt.engine.kernels.mode import evaluate_batch, slot_factor
from explirt.engine.kernels.quadrature import at_level
from explirt.families.calling import D1, D2, D3, SIZE, own
from explirt.numerics.lanes import LANES, carve, inlined, lanes, total

SHIFT, SLOPES, PULL = 0, 1, 2  # Lines of `Work.line`.


@inlined
def dot(a: Any, b: Any, n: int) -> float:
    """Sum a product over n nodes."""
    result = 0.0
    for q in lanes(n):
        result += a[q] * b[q]
    return total(result)


@inlined
def add_to_term(rows: Any, gradient: Any, t: int, pull: float) -> None:
    """Pass the pull on a term to its coefficients."""
    for e in range(rows.term_start[t], rows.term_start[t + 1]):
        gradient[rows.entry_index[e]] += rows.entry_value[e] * pull


@inlined
def mean_score(rows: Any, grid: Any, job: Any, work: Any, p: int, masses: Any, scales: Any, gradient: Any) -> None:
    """Add the gradient with the nodes held still, and leave the pull on each factor's affine map.

    ``masses`` weighs the prior and ``scales`` the rows' derivatives; for a log-likelihood both are the posterior.
    """
    weight, n_all = 1.0 if job.by_pattern else job.weight[p], rows.n_factors + rows.n_dims
    for v in range(grid.n_levels):
        n, theta = grid.size[v], carve(work.theta[0], grid.start[v], grid.start[grid.n_levels])
        mass, scale, pull = at_level(masses, grid, v), at_level(scales, grid, v), work.theta_pull
        for k in range(1, n_all + 1):
            if grid.factors[v, k] == 2:
                for q in lanes(n):
                    pull[k, q] = -mass[q] * theta[k, q] if k > rows.n_factors else 0.0
        for r in range(work.first_row[v], work.first_row[v + 1]):
            out, outcome = carve(work.derivatives, work.row_at[r - rows.start[p]], n), rows.outcome[r]
            first, last = rows.cell_start[rows.cell[r]], rows.cell_start[rows.cell[r] + 1]
            if rows.term_start[first] < rows.term_start[first + 1]:
                add_to_term(rows, gradient, first, weight * dot(scale, out[D1], n))
            for t in range(first + 1, last):
                k, mean = rows.term_factor[t], 0.0
                for q in lanes(n):
                    weighted = scale[q] * out[D1, q]
                    pull[k, q] += job.term[t] * weighted
                    mean += weighted * theta[k, q]
                if rows.term_start[t] < rows.term_start[t + 1]:
                    add_to_term(rows, gradient, t, weight * total(mean))
            size = int(job.table[outcome, SIZE])
            for j in range(size):
                gradient[rows.own_index[outcome, j]] += weight * dot(scale, out[own(size, j, 0)], n)
        for k in range(1, n_all + 1):
            d = rows.factor_dim[k] if grid.factors[v, k] == 2 else -1
            while d >= 0:
                moment = dot(pull[k], at_level(grid.z[d], grid, v), n)
                work.affine_pull[k, d] = moment if k > rows.n_factors else work.affine_pull[k, d] + moment
                d = rows.parent[d]


@inlined
def node_pulls(rows: Any, work: Any) -> float:
    """Turn the pulls on the nodes into those on the mode (``line[SHIFT]``) and the curvature (E, in ``root``).

    Both vanish where the rule is exact. Return the sum of their sizes.
    """
    shift, bend, size = work.line[SHIFT], work.root, 0.0
    for d in range(1, rows.n_dims + 1):
        shift[d], bend[d, d], e = 0.0, 0.5, rows.parent[d]  # The half comes from log det T.
        while e > 0:
            bend[d, e], e = 0.0, rows.parent[e]
    for k in range(1, rows.n_factors + rows.n_dims + 1):
        d = rows.factor_dim[k]
        while d > 0:
            shift[d] += work.affine[k, d] * work.affine_pull[k, 0]
            e = d
            while e > 0:
                bend[d, e] += 0.5 * work.affine[k, d] * work.affine_pull[k, e]
                e = rows.parent[e]
            d = rows.parent[d]
    for d in range(1, rows.n_dims + 1):
        size, e = size + abs(shift[d]), d
        while e > 0:
            size, bend[e, d], e = size + abs(bend[d, e]), bend[d, e], rows.parent[e]
    return size


@inlined
def row_slopes(rows: Any, job: Any, work: Any, cell: int) -> Any:
    """Write a cell's predictor as an affine function of z, along the cell's path."""
    slopes, d = work.line[SLOPES], rows.cell_dim[cell]
    while d >= 0:
        slope = 0.0
        for t in range(rows.cell_start[cell], rows.cell_start[cell + 1]):
            slope += job.term[t] * work.affine[rows.term_factor[t], d]
        slopes[d], d = slope, rows.parent[d]
    return slopes


@inlined
def move_nodes(rows: Any, grid: Any, job: Any, work: Any, p: int, gradient: Any, crossed: bool) -> None:
    """Add the gradient that acts through the mode and the curvature, which needs third derivatives at the mode.

    With ``crossed``, ``row_bend`` already holds what the determinant of the other effects adds.
    """
    weight, shift, pull, used = 1.0 if job.by_pattern else job.weight[p], work.line[SHIFT], work.line[PULL], 0
    stride = grid.size[0] if grid.laplace else LANES
    for r in range(rows.start[p], rows.start[p + 1]):
        cell, bend = rows.cell[r], work.row_bend[r - rows.start[p]]
        slopes = row_slopes(rows, job, work, cell)
        if not grid.laplace:
            for q in lanes(LANES):
                work.eta[q], work.value[q + LANES] = slopes[0], 1.0
            used = evaluate_batch(rows, job, work, p, r, 1, LANES, 2, used)
        square, d = bend[0] if crossed else 0.0, rows.cell_dim[cell]
        while d > 0:
            image, e = 0.0, rows.cell_dim[cell]
            while e > 0:
                image, e = image + work.root[d, e] * slopes[e], rows.parent[e]
            square, bend[d], d = square + image * slopes[d], image + (bend[d] if crossed else 0.0), rows.parent[d]
        bend[0], d = square, rows.cell_dim[cell]
        while d > 0:
            shift[d] += square * carve(work.derivatives, work.row_at[r - rows.start[p]], stride)[D3, 0] * slopes[d]
            d = rows.parent[d]
    for r in range(rows.start[p], rows.start[p + 1]):
        cell, outcome, bend = rows.cell[r], rows.outcome[r], work.row_bend[r - rows.start[p]]
        out, slopes = carve(work.derivatives, work.row_at[r - rows.start[p]], stride), row_slopes(rows, job, work, cell)
        on_slope, d = 0.0, rows.cell_dim[cell]  # The weight of f', as bend[0] is that of f''.
        while d > 0:
            on_slope += slopes[d] * shift[d]
            pull[d], d = 2.0 * out[D2, 0] * bend[d] + out[D1, 0] * shift[d], rows.parent[d]
        pull[0] = on_slope * out[D2, 0] + bend[0] * out[D3, 0]
        for t in range(rows.cell_start[cell], rows.cell_start[cell + 1]):
            k, on_term = rows.term_factor[t], 0.0
            d = rows.factor_dim[k]
            while d >= 0:
                work.affine_pull[k, d] += job.term[t] * pull[d]
                on_term, d = on_term + work.affine[k, d] * pull[d], rows.parent[d]
            add_to_term(rows, gradient, t, weight * on_term)
        size = int(job.table[outcome, SIZE])
        for j in range(size):
            on_own = on_slope * out[own(size, j, 1), 0] + bend[0] * out[own(size, j, 2), 0]
            gradient[rows.own_index[outcome, j]] += weight * on_own


@inlined
def add_slot_gradient(rows: Any, job: Any, work: Any, p: int, slots: int, gradient: Any) -> None:
    """Pass the pulls on the factors to the means and covariance roots."""
    for k in range(1, rows.n_factors + 1):
        for s in range(rows.slot_start[k], rows.slot_start[k + 1]):
            pull, d = 0.0, rows.slot_dim[s] if rows.slot_free[s] else -1
            while d >= 0:
                pull, d = pull + work.affine_pull[k, d] * work.affine[slot_factor(rows, s), d], rows.parent[d]
            add_to_term(rows, gradient, slots + s, pull if job.by_pattern else pull * job.weight[p])
