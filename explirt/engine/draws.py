"""Independent draws from each person's posterior, by rejection sampling.

A proposal for u is a multivariate t at the posterior's mode and curvature or, one time in eight, the prior. The ratio w
of the posterior to that mixture is bounded, also where a lower asymptote makes a second mode. The bound is found as
the largest w in a pilot sample (Caffo, Booth and Davison, 2002), which runs until no point holds more than a small
share of the summed w. The mass that lies above the bound is then a fraction of that share. A
second mode may lie where few proposals fall, so under an asymptote the bound is first sought along each axis. So it
is in one dimension, where that costs little and all but finds it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from explirt.engine.kernels.mode import fold
from explirt.engine.kernels.records import VALUE
from explirt.engine.likelihood import Likelihood
from explirt.engine.rules import LAPLACE
from explirt.families.binomial import Guessing
from explirt.families.calling import BATCH, D2, TAU, call_family, n_lines
from explirt.numerics.jit import kernel
from explirt.numerics.lane_math import exp, exp_of_negative, log
from explirt.numerics.lanes import aligned, carve, if_below, inlined, keyed, lanes, maximum, views

_POINTS = 32  # Proposals at a time.
_FROM_PRIOR = 0.125
_HEADROOM = 1.1
_LONGEST_PILOT = 2**17
_CHUNK = 512  # Patterns; each chunk has its own stream, so the draws do not depend on the threads.


class _Task(NamedTuple):
    family: int
    term: np.ndarray
    table: np.ndarray
    modes: np.ndarray
    first_draw: np.ndarray  # Pattern p fills the lines of `draws` from first_draw[p] to first_draw[p + 1].
    draws: np.ndarray
    share: np.ndarray  # By pattern: the largest share of the pilot's weight that one point had.
    most_share: float
    df: float
    n_scouted: int  # The dimensions along which the bound is sought first.


class _Space(NamedTuple):
    affine: np.ndarray  # Theta: the factors from (1, u).
    root: np.ndarray  # L, where L L' is the curvature in u.
    slope: np.ndarray  # One row's predictor from (1, u).
    row_at: np.ndarray  # Where the family puts each row's derivatives.
    u: np.ndarray  # The rest have a column for each proposal.
    z: np.ndarray
    theta: np.ndarray
    eta: np.ndarray
    value: np.ndarray
    out: np.ndarray
    from_prior: np.ndarray
    weight: np.ndarray


@inlined
def _add_rows(rows: Any, task: Any, space: Any, first: int, count: int, order: int) -> None:
    """Add to ``value[0]`` the log-likelihood of some rows, whose predictors are in ``eta``."""
    outcome, eta, value, out = carve(rows.outcome, first, 0)[0], space.eta[0], space.value[0], space.out[0]
    call_family(task.family, (task.table, outcome, count, eta, _POINTS, order, value, 0, out, space.row_at, 0))
    fold(space.value, _POINTS)


@inlined
def _curvature(rows: Any, task: Any, space: Any, p: int) -> float:
    """Fill ``affine`` and ``root``, and return the log posterior at the mode."""
    affine, root, slope, size = space.affine, space.root, space.slope, rows.n_dims + 1
    slots, height = rows.first_slot_term + rows.profile[p] * rows.n_slots, 0.0
    for k in range(1, rows.n_factors + 1):
        for s in range(rows.slot_start[k], rows.slot_start[k + 1]):
            affine[k, rows.slot_dim[s]] = task.term[slots + s]
    for d in range(1, size):
        height -= 0.5 * task.modes[p, d] ** 2
        for e in range(1, d + 1):
            root[d, e] = 1.0 if d == e else 0.0
    for r in range(rows.start[p], rows.start[p + 1]):
        eta = 0.0
        for d in range(size):
            slope[d] = 0.0
            for t in range(rows.cell_start[rows.cell[r]], rows.cell_start[rows.cell[r] + 1]):
                slope[d] += task.term[t] * affine[rows.term_factor[t], d]
            eta += slope[d] * task.modes[p, d]
        for q in lanes(_POINTS):
            space.eta[0, q], space.value[0, q], space.value[1, q] = eta, 0.0, 1.0
        _add_rows(rows, task, space, r, 1, 1)
        height += space.value[0, 0]
        for d in range(1, size):
            for e in range(1, d + 1):
                root[d, e] += max(-space.out[D2, 0], 0.0) * slope[d] * slope[e]
    for d in range(1, size):
        for e in range(1, d + 1):
            for c in range(1, e):
                root[d, e] -= root[d, c] * root[e, c]
            root[d, e] = math.sqrt(root[d, d]) if d == e else root[d, e] / root[e, e]
    return height


@inlined
def _propose(rows: Any, task: Any, space: Any, p: int, rng: Any) -> None:
    """Fill ``u``."""
    u, z, size = space.u, space.z, rows.n_dims + 1
    for i in range(_POINTS):
        from_prior = rng.random() < _FROM_PRIOR
        scale = 1.0 if from_prior else math.sqrt(0.5 * task.df / rng.standard_gamma(0.5 * task.df))
        space.from_prior[i] = from_prior
        for d in range(1, size):
            u[d, i] = scale * rng.standard_normal()
    for q in lanes(_POINTS):
        for d in range(size - 1, 0, -1):
            z[d, q] = u[d, q]
            for e in range(d + 1, size):
                z[d, q] -= space.root[e, d] * z[e, q]
            z[d, q] /= space.root[d, d]
            u[d, q] = if_below(space.from_prior[q], 0.5, task.modes[p, d] + z[d, q], u[d, q])


@inlined
def _scout(rows: Any, task: Any, space: Any, p: int, axis: int) -> None:
    """Fill ``u`` with a line through the mode that spans the prior."""
    for i in range(_POINTS):
        for d in range(1, rows.n_dims + 1):
            space.u[d, i] = 10.0 * (i / (_POINTS - 1) - 0.5) if d == axis else task.modes[p, d]


@inlined
def _weigh(rows: Any, task: Any, space: Any, p: int, height: float, log_det: float, t_constant: float) -> None:
    """Fill ``theta``, and ``weight`` on a scale on which it is about 1 at the mode."""
    value, size = space.value, rows.n_dims + 1
    for q in lanes(_POINTS):
        value[0, q], value[1, q] = 0.0, 1.0
        for k in range(1, rows.n_factors + 1):
            space.theta[k, q] = 0.0
            for s in range(rows.slot_start[k], rows.slot_start[k + 1]):
                space.theta[k, q] += space.affine[k, rows.slot_dim[s]] * space.u[rows.slot_dim[s], q]
    for batch in range(rows.start[p], rows.start[p + 1], BATCH):
        count = min(BATCH, rows.start[p + 1] - batch)
        for r in range(count):
            first, last = rows.cell_start[rows.cell[batch + r]], rows.cell_start[rows.cell[batch + r] + 1]
            for q in lanes(_POINTS):
                space.eta[r, q] = task.term[first]
                for t in range(first + 1, last):
                    space.eta[r, q] += task.term[t] * space.theta[rows.term_factor[t], q]
        _add_rows(rows, task, space, batch, count, 0)
    for q in lanes(_POINTS):
        log_prior = distance = 0.0 * space.from_prior[q]
        for d in range(1, size):
            z = 0.0 * space.from_prior[q]
            for e in range(d, size):
                z += space.root[e, d] * (space.u[e, q] - task.modes[p, e])
            log_prior, distance = log_prior - 0.5 * space.u[d, q] * space.u[d, q], distance + z * z
        by_t = t_constant - 0.5 * (task.df + rows.n_dims) * log(1.0 + distance / task.df)
        by_prior = math.log(_FROM_PRIOR / (1 - _FROM_PRIOR)) + log_prior - log_det
        top = maximum(by_t, by_prior)
        mixture = exp_of_negative(by_t - top) + exp_of_negative(by_prior - top)
        space.weight[q] = exp(value[0, q] + log_prior - height - top) / mixture


@kernel
@keyed
def _draw(data: Any, job: Any, scratch: Any, rng: Any, first: int, last: int) -> None:
    rows, task, space = views(data), views(job), views(scratch)
    half = 0.5 * rows.n_dims
    t_constant = math.lgamma(0.5 * task.df + half) - math.lgamma(0.5 * task.df) - half * math.log(0.5 * task.df)
    for p in range(first, last):
        height, log_det = _curvature(rows, task, space, p), 0.0
        for d in range(1, rows.n_dims + 1):
            log_det += math.log(space.root[d, d])
        line, tried, total, largest, in_pilot = task.first_draw[p], 0, 0.0, 0.0, True
        for axis in range(1, task.n_scouted + 1):
            _scout(rows, task, space, p, axis)
            _weigh(rows, task, space, p, height, log_det, t_constant)
            for i in range(_POINTS):
                largest = max(largest, space.weight[i])
        budget = _LONGEST_PILOT * (2 + task.first_draw[p + 1] - line)
        while line < task.first_draw[p + 1] and tried < budget:
            _propose(rows, task, space, p, rng)
            _weigh(rows, task, space, p, height, log_det, t_constant)
            for i in range(_POINTS):
                weight = space.weight[i] if space.weight[i] > 0 else 0.0
                tried, total = tried + 1, total + weight
                if not in_pilot and line < task.first_draw[p + 1] and rng.random() * _HEADROOM * largest < weight:
                    for k in range(rows.n_factors):
                        task.draws[line, k] = space.theta[k + 1, i]
                    line += 1
                largest = max(largest, weight)
            if in_pilot:
                task.share[p] = largest / total
                in_pilot = not task.share[p] < task.most_share and tried < _LONGEST_PILOT


def posterior_draws(
    likelihood: Likelihood, beta: np.ndarray, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the factors of each unit ``n`` times.

    Returns
    -------
    draws : ndarray, shape (units, n, K)
        NaN where next to no proposal was accepted.
    share : ndarray, by unit
        The largest share of the pilot's weight that one point had, which is small where the bound is reliable.
    """
    patterns, rows = likelihood.patterns, likelihood.patterns.rows
    likelihood.evaluate(beta, LAPLACE, VALUE)  # Finds the modes.
    first_draw = n * np.r_[0, np.cumsum(np.bincount(patterns.of_unit, minlength=len(patterns)))]
    table, size = patterns.outcomes.table(beta), rows.n_dims + 1
    task = _Task(
        family=patterns.outcomes.family.address,
        term=patterns.term_values(beta),
        table=table,
        modes=likelihood.modes,
        first_draw=first_draw,
        draws=np.full((first_draw[-1], rows.n_factors), np.nan),
        share=np.empty(len(patterns)),
        most_share=1 / (50 * min(rows.n_dims, 3)),
        df=4.0 + rows.n_dims,
        n_scouted=rows.n_dims if rows.n_dims == 1 or isinstance(patterns.outcomes.family, Guessing) else 0,
    )

    def run(chunk: tuple[int, np.random.Generator]) -> None:
        lines = size, size, rows.n_factors + 1, BATCH, 2, n_lines(table.shape[1] - TAU, 1)
        small = np.zeros((rows.n_factors + 1, size)), np.zeros((size, size)), np.zeros(size), np.zeros(BATCH, np.intp)
        space = _Space(*small, *(aligned(count, _POINTS) for count in lines), *aligned(2, _POINTS))
        space.affine[0, 0] = space.u[0] = 1.0
        _draw(rows, task, space, chunk[1], chunk[0], min(chunk[0] + _CHUNK, len(patterns)))

    starts = range(0, len(patterns), _CHUNK)
    list(likelihood.threads.map(run, zip(starts, rng.spawn(len(starts)), strict=True)))
    draws = np.empty((len(patterns.of_unit), n, rows.n_factors))
    draws[np.argsort(patterns.of_unit, kind="stable")] = task.draws.reshape(draws.shape)
    return draws, task.share[patterns.of_unit]
