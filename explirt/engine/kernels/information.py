"""The observed information (Louis, 1982): the posterior mean of the curvature minus the covariance of the score.

The covariance is a sum over levels. A level contributes the change in the score's conditional mean when its own
dimensions become known, and only the features in its subtree change.
"""

from typing import Any

from explirt.engine.kernels.features import (
    FACTOR,
    PARTNER,
    POSITION,
    hold,
    list_features,
    local_of,
    scores_of,
    subtract_squares,
    touch_row,
)
from explirt.engine.kernels.gradient import dot, row_slopes
from explirt.engine.kernels.quadrature import at_level, mean_given_parent, row_derivatives
from explirt.families.calling import D1, D2, own, pair
from explirt.numerics.lanes import carve, inlined, lanes, total


@inlined
def _moment(a: Any, b: Any, c: Any, n: int) -> float:
    result = 0.0
    for q in lanes(n):
        result += a[q] * b[q] * c[q]
    return total(result)


@inlined
def _add(local: Any, i: int, j: int, value: float) -> None:
    local[max(i, j), min(i, j)] += value


@inlined
def add_curvature(work: Any, features: Any, local: Any, touched: Any, out: Any, theta: Any, w: Any, n: int) -> None:
    """Add minus the mean second derivative of one row, under the node weights w."""
    (count, size), touch, value, weighted = touched, features.touch, features.touch_value, work.eta
    for i in range(count):
        if i == 0 or touch[FACTOR, i] != touch[FACTOR, i - 1]:
            for q in lanes(n):
                weighted[q] = -w[q] * out[D2, q] * theta[touch[FACTOR, i], q]
        moment = 0.0
        for j in range(i + 1):
            if j == 0 or touch[FACTOR, j] != touch[FACTOR, j - 1]:
                moment = dot(weighted, theta[touch[FACTOR, j]], n)
            term = moment * value[i] * value[j]
            if touch[PARTNER, i] < 0 and touch[PARTNER, j] == -touch[PARTNER, i]:
                term -= value[j] * _moment(w, out[D1], theta[touch[FACTOR, i]], n)
            _add(local, touch[POSITION, i], touch[POSITION, j], term)
    for i in range(size):
        at, moment = touch[POSITION, count + i], 0.0
        for j in range(count):
            if j == 0 or touch[FACTOR, j] != touch[FACTOR, j - 1]:
                moment = _moment(w, out[own(size, i, 1)], theta[touch[FACTOR, j]], n)
            _add(local, at, touch[POSITION, j], -moment * value[j])
        for j in range(i + 1):
            _add(local, at, touch[POSITION, count + j], -dot(w, out[pair(size, i, j)], n))


@inlined
def add_row_scores(features: Any, score: Any, touched: Any, out: Any, theta: Any, n: int) -> None:
    """Add one row to the scores at each node."""
    (count, size), touch = touched, features.touch
    for i in range(count):
        line, factor, value = score[touch[POSITION, i]], theta[touch[FACTOR, i]], features.touch_value[i]
        for q in lanes(n):
            line[q] += value * out[D1, q] * factor[q]
    for j in range(size):
        for q in lanes(n):
            score[touch[POSITION, count + j], q] += out[own(size, j, 0), q]


@inlined
def centre_scores(grid: Any, work: Any, features: Any, v: int) -> None:
    """Add the children's mean scores to a level's own, then split off the mean given the parent."""
    score, n, given = scores_of(features, grid, v), grid.size[v], at_level(work.joint, grid, v)
    for child in range(v + 1, grid.n_levels):
        for f in range(features.n_keys[child] if grid.parent[child] == v else 0):
            for q in lanes(n):
                score[features.link[child, f], q] += scores_of(features, grid, child)[f, q + grid.size[child]]
    for f in range(features.n_keys[v]):
        for q in lanes(grid.width[v]):
            score[f, q + n] = mean = mean_given_parent(grid, v, given, score[f], q)
            for j in range(0, n, grid.width[v]):
                score[f, q + j] -= mean


@inlined
def add_mode_scores(rows: Any, job: Any, work: Any, features: Any, score: Any, count: int, out: Any, r: int) -> None:
    """Add one row to the derivatives of the scores in z at the mode, which take the place of the nodes."""
    slopes, d = row_slopes(rows, job, work, rows.cell[r]), rows.cell_dim[rows.cell[r]]
    while d > 0:
        for i in range(count):
            score[features.touch[POSITION, i], d - 1] += features.touch_value[i] * out[D2, 0] * slopes[d]
        d = rows.parent[d]


@inlined
def add_information(rows: Any, grid: Any, job: Any, work: Any, features: Any, p: int, information: Any) -> None:
    """Add one pattern's information. With ``at_mode``, that of the likelihood maximised over u."""
    for v in range(grid.n_levels - 1, -1, -1):
        n, theta = grid.size[v], carve(work.theta[0], grid.start[v], grid.start[grid.n_levels])
        list_features(rows, grid, job, work, features, v)
        hold(rows, job, features, v, rows.profile[p] if job.use_slots else 0, information)
        score, posterior, w = scores_of(features, grid, v), at_level(work.posterior, grid, v), work.value
        for q in lanes(n):
            w[q] = job.weight[p] * posterior[q]
        for r in range(work.first_row[v], work.first_row[v + 1]):
            touched, out = touch_row(rows, job, features, v, r), row_derivatives(work, grid, v, r - rows.start[p])
            add_curvature(work, features, local_of(features, v), touched, out, theta, w, n)
            if job.at_mode:
                add_mode_scores(rows, job, work, features, score, touched[0], out, r)
            else:
                add_row_scores(features, score, touched, out, theta, n)
        if job.at_mode:
            posterior, n = grid.z[0], rows.n_dims
        else:
            centre_scores(grid, work, features, v)
        subtract_squares(features, v, score, posterior, n, job.weight[p])
