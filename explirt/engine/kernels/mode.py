"""Centring and scaling the nodes: the mode m of a person's posterior, and the root T of its inverse curvature."""

import math
from typing import Any

from explirt.families.calling import BATCH, D1, D2, call_family
from explirt.numerics.lane_math import log
from explirt.numerics.lanes import LANES, carve, inlined, lanes

THETA, SLOPE, GRADIENT, STEP = 0, 1, 2, 3  # Lines of `Work.line`.
_LEAST_CURVATURE = 0.2  # Only a lower asymptote makes the curvature less than the prior's 1.


@inlined
def fold(value: Any, n: int) -> None:
    """Move the multipliers into the sum of logarithms."""
    for q in lanes(n):
        value[0, q] += log(value[1, q])
        value[1, q] = 1.0


@inlined
def evaluate_batch(
    rows: Any, job: Any, work: Any, p: int, first: int, count: int, n: int, order: int, used: int
) -> int:
    """Call the family on some rows, whose predictors are in ``eta``. Return how much of ``derivatives`` is used."""
    outcome, at = carve(rows.outcome, first, 0)[0], carve(work.row_at, first - rows.start[p], 0)[0]
    arguments = job.table, outcome, count, work.eta, n, order, work.value, 0, work.derivatives, at, used
    return call_family(job.family, arguments)


@inlined
def _sum_rows(rows: Any, job: Any, work: Any, p: int) -> float:
    """Return the log-likelihood at ``line[THETA]``, with its slope and curvature in the factors."""
    theta, slope, bend = work.line[THETA], work.line[SLOPE], work.bend
    values, eta = carve(work.value, 0, LANES), carve(work.eta, 0, LANES)
    for q in lanes(LANES):
        values[0, q], values[1, q] = 0.0, 1.0
    for batch in range(rows.start[p], rows.start[p + 1], BATCH):
        count = min(BATCH, rows.start[p + 1] - batch)
        for r in range(count):
            first, last = rows.cell_start[rows.cell[batch + r]], rows.cell_start[rows.cell[batch + r] + 1]
            predictor = job.term[first]
            for t in range(first + 1, last):
                predictor += job.term[t] * theta[rows.term_factor[t]]
            for q in lanes(LANES):
                eta[r, q] = predictor
        evaluate_batch(rows, job, work, p, batch, count, LANES, 1, 0)
        fold(values, LANES)
        for r in range(batch, batch + count):
            out = carve(work.derivatives, work.row_at[r - rows.start[p]], LANES)
            first, last = rows.cell_start[rows.cell[r]], rows.cell_start[rows.cell[r] + 1]
            for t in range(first + 1, last):
                k = rows.term_factor[t]
                slope[k] += out[D1, 0] * job.term[t]
                for other in range(first + 1, t + 1):
                    bend[k, rows.term_factor[other]] -= out[D2, 0] * job.term[t] * job.term[other]
    return values[0, 0]


@inlined
def _log_posterior(rows: Any, job: Any, work: Any, p: int, slots: int) -> float:
    """Return the log posterior at the current mode; leave its gradient in ``line`` and curvature in ``root``."""
    u, gradient, curvature = job.modes[p], work.line[GRADIENT], work.root
    for k in range(1, rows.n_factors + 1):
        theta = 0.0
        for s in range(rows.slot_start[k], rows.slot_start[k + 1]):
            theta += job.term[slots + s] * u[rows.slot_dim[s]]
        work.line[THETA, k], work.line[SLOPE, k] = theta, 0.0
        for other in range(1, k + 1):
            work.bend[k, other] = 0.0
    value = _sum_rows(rows, job, work, p)
    for d in range(1, rows.n_dims + 1):
        value -= 0.5 * u[d] * u[d]
        gradient[d], curvature[d, d], above = -u[d], 1.0, rows.parent[d]
        while above > 0:
            curvature[d, above], above = 0.0, rows.parent[above]
    for k in range(1, rows.n_factors + 1):
        for s in range(rows.slot_start[k], rows.slot_start[k + 1]):
            gradient[rows.slot_dim[s]] += work.line[SLOPE, k] * job.term[slots + s]
        for other in range(1, k + 1):
            if work.bend[k, other] == 0.0:
                continue
            for s in range(rows.slot_start[k], rows.slot_start[k + 1]):
                for t in range(rows.slot_start[other], s + 1 if other == k else rows.slot_start[other + 1]):
                    d, e = rows.slot_dim[s], rows.slot_dim[t]
                    term = work.bend[k, other] * job.term[slots + s] * job.term[slots + t]
                    curvature[max(d, e), min(d, e)] += 2.0 * term if d == e and s != t else term
    return value


@inlined
def _newton_step(rows: Any, work: Any) -> float:
    """Factor the curvature as R'R from the leaves up, and solve for the step. Return its length in posterior SDs."""
    root, gradient, step, square = work.root, work.line[GRADIENT], work.line[STEP], 0.0
    for d in range(rows.n_dims, 0, -1):
        root[d, d] = inverse = 1.0 / math.sqrt(max(root[d, d], _LEAST_CURVATURE))  # The diagonal holds 1 / R.
        step[d] = gradient[d] * inverse
        square += step[d] * step[d]
        a = rows.parent[d]
        while a > 0:
            gradient[a] -= root[d, a] * inverse * step[d]
            b = a
            while b > 0:
                root[a, b] -= root[d, a] * root[d, b] * inverse * inverse
                b = rows.parent[b]
            root[d, a] *= inverse
            a = rows.parent[a]
    for d in range(1, rows.n_dims + 1):
        a = rows.parent[d]
        while a > 0:
            step[d] -= root[d, a] * step[a]
            a = rows.parent[a]
        step[d] *= root[d, d]
    return math.sqrt(square)


@inlined
def find_mode(rows: Any, job: Any, work: Any, p: int, slots: int) -> None:
    """Run Newton's method with step halving, from the last mode or, should that fail, from the prior's."""
    u, step, best = job.modes[p], work.line[STEP], -math.inf
    for iteration in range(400):
        value = _log_posterior(rows, job, work, p, slots)
        overshot = not value >= best - 1e-9 * (1.0 + abs(best))
        length = math.inf if overshot else _newton_step(rows, work)
        for d in range(1, rows.n_dims + 1):
            if overshot:
                step[d] *= 0.5
            u[d] += -step[d] if overshot else step[d]
        # Rounding sets a floor under the step where the curvature is huge.
        if length < job.tolerance or (length < 1e-4 and value <= best):
            return
        best = best if overshot else value
        if iteration == 60:
            best = -math.inf
            for d in range(1, rows.n_dims + 1):
                u[d] = 0.0


@inlined
def place_nodes(rows: Any, job: Any, work: Any, p: int, slots: int) -> float:
    """Write each factor as an affine function of z, with T = R^-1. Return log det T."""
    affine, first_u, log_det, det = work.affine, rows.n_factors, 0.0, 1.0
    for d in range(1, rows.n_dims + 1):
        det *= work.root[d, d]
        if d % 16 == 0:
            log_det, det = log_det + math.log(det), 1.0
        affine[first_u + d, 0] = job.modes[p, d]
        affine[first_u + d, d] = -work.root[d, d] if (rows.mirror[p] >> (d % 62)) & 1 else work.root[d, d]
        e = rows.parent[d]
        while e > 0:
            a, element = rows.parent[d], 0.0
            while a >= e:
                element -= work.root[d, a] * affine[first_u + a, e]
                a = rows.parent[a]
            affine[first_u + d, e], e = element * work.root[d, d], rows.parent[e]
    for k in range(1, rows.n_factors + 1):
        e = rows.factor_dim[k]
        while e >= 0:
            element = 0.0
            for s in range(rows.slot_start[k], rows.slot_start[k + 1]):
                element += job.term[slots + s] * affine[slot_factor(rows, s), e]
            affine[k, e], work.affine_pull[k, e], e = element, 0.0, rows.parent[e]
    return log_det + math.log(det)


@inlined
def slot_factor(rows: Any, s: int) -> int:
    """Number the factor that a slot multiplies: the constant, or one of u."""
    return rows.n_factors + rows.slot_dim[s] if rows.slot_dim[s] > 0 else 0
