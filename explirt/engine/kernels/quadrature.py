"""The integral as a nested sum: up the tree for its value, down the tree for the posterior weights."""

from typing import Any

from explirt.engine.kernels.mode import evaluate_batch, fold
from explirt.families.calling import BATCH, CONSTANT
from explirt.numerics.lane_math import exp_of_negative, log
from explirt.numerics.lanes import carve, if_below, inlined, lanes, largest, maximum, total

WIDEST_BATCH = 128  # With more nodes a single row hides the cost of a call, and a batch would leave the cache.


@inlined
def at_level(array: Any, grid: Any, v: int) -> Any:
    """View an array by node from the first node of level v."""
    return carve(array, grid.start[v], 0)[0]


@inlined
def at_parent(array: Any, grid: Any, v: int) -> Any:
    """View an array by node from the first node of the parent of level v."""
    return carve(array, grid.above[v], 0)[0]


@inlined
def row_derivatives(work: Any, grid: Any, v: int, row: int) -> Any:
    """View the family's derivatives for one of the person's rows."""
    return carve(work.derivatives, work.row_at[row], grid.size[v])


@inlined
def mean_given_parent(grid: Any, v: int, weight: Any, x: Any, q: Any) -> Any:
    """Sum ``weight * x`` over the nodes of level v that lie under the parent's nodes q."""
    mean = 0.0
    for j in range(0, grid.size[v], grid.width[v]):
        mean += weight[q + j] * x[q + j]
    if grid.parent[v] < 0:  # A root's own nodes lie across the lanes.
        mean = total(mean)
    return mean


@inlined
def _split_rows(rows: Any, grid: Any, work: Any, p: int) -> None:
    r = rows.start[p]
    for v in range(grid.n_levels - 1):
        work.first_row[v] = r
        while r < rows.start[p + 1] and rows.cell_dim[rows.cell[r]] <= grid.last_dim[v + 1]:
            r += 1
    work.first_row[grid.n_levels - 1], work.first_row[grid.n_levels] = r, rows.start[p + 1]


@inlined
def _factors_at_nodes(rows: Any, grid: Any, work: Any, v: int, least_use: int) -> None:
    for k in range(1, rows.n_factors + rows.n_dims + 1):
        if grid.factors[v, k] >= least_use:
            theta = at_level(work.theta[k], grid, v)
            for q in lanes(grid.size[v]):
                value, d = work.affine[k, 0], rows.factor_dim[k]
                while d > 0:
                    value, d = value + work.affine[k, d] * at_level(grid.z[d], grid, v)[q], rows.parent[d]
                theta[q] = value


@inlined
def _integrate_level(grid: Any, work: Any, v: int) -> None:
    """Add the log of a level's sum to its parent's integrand, and leave its weights given the parent."""
    joint, value = at_level(work.joint, grid, v), carve(work.value, 0, 0)
    for q in lanes(grid.width[v]):
        peak, whole = -1e308, 0.0
        for j in range(0, grid.size[v], grid.width[v]):
            peak = maximum(value[0, q + j], peak)
        if grid.parent[v] < 0:
            peak = largest(peak)
        for j in range(0, grid.size[v], grid.width[v]):
            drop = value[0, q + j] - peak
            joint[q + j] = if_below(drop, -80.0, 0.0, exp_of_negative(drop))
            whole += joint[q + j]
        if grid.parent[v] < 0:
            whole = total(whole)
        at_parent(work.joint, grid, v)[q] += peak + log(whole) + 0.0 * whole  # The last term passes NaN on.
        share = 1.0 / whole
        for j in range(0, grid.size[v], grid.width[v]):
            joint[q + j] *= share


@inlined
def integrate(rows: Any, grid: Any, job: Any, work: Any, p: int, order: int, least_use: int) -> float:
    """Return the log of the integral over z, and keep the family's derivatives of this order for each row."""
    _split_rows(rows, grid, work, p)
    for q in lanes(grid.start[grid.n_levels]):
        work.joint[q] = grid.log_weight[q]
    constant, used = 0.0, 0
    for v in range(grid.n_levels - 1, -1, -1):
        n, theta = grid.size[v], carve(work.theta[0], grid.start[v], grid.start[grid.n_levels])
        value, eta = carve(work.value, 0, n), carve(work.eta, 0, n)
        _factors_at_nodes(rows, grid, work, v, least_use)
        for q in lanes(n):
            prior = at_level(work.joint, grid, v)[q]
            for k in range(rows.n_factors + grid.last_dim[v] + 1, rows.n_factors + grid.last_dim[v + 1] + 1):
                prior -= 0.5 * theta[k, q] * theta[k, q]
            value[0, q], value[1, q] = prior, 1.0
        for batch in range(work.first_row[v], work.first_row[v + 1], BATCH):
            end, step = min(batch + BATCH, work.first_row[v + 1]), BATCH if n <= WIDEST_BATCH else 1
            for some in range(batch, end, step):
                for r in range(some, min(some + step, end)):
                    first, last = rows.cell_start[rows.cell[r]], rows.cell_start[rows.cell[r] + 1]
                    constant += job.table[rows.outcome[r], CONSTANT]
                    for q in lanes(n):
                        predictor = job.term[first]
                        for t in range(first + 1, last):
                            predictor = predictor + job.term[t] * theta[rows.term_factor[t], q]
                        eta[r - some, q] = predictor
                used = evaluate_batch(rows, job, work, p, some, min(step, end - some), n, order, used)
            fold(value, n)
        _integrate_level(grid, work, v)
    return work.joint[0] + constant


@inlined
def weigh_nodes(grid: Any, work: Any) -> None:
    """Multiply the conditional weights down the tree, which gives each node's posterior probability."""
    for v in range(grid.n_levels):
        posterior, given = at_level(work.posterior, grid, v), at_level(work.joint, grid, v)
        for j in range(0, grid.size[v], grid.width[v]):
            for q in lanes(grid.width[v]):
                posterior[q + j] = given[q + j] * at_parent(work.posterior, grid, v)[q]
