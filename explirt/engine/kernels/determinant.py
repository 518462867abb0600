"""The derivative of the determinant in the Laplace approximation over crossed effects.

With W the information of the crossed effects and V their conditional covariance, the determinant changes by
``-tr(V dW) / 2``. These kernels turn a person's share of that into weights on the family's derivatives, and the
usual gradient does the rest.
"""

from typing import Any

from explirt.engine.kernels.features import POSITION, address, list_features, scores_of, touch_row
from explirt.engine.kernels.gradient import row_slopes
from explirt.engine.kernels.information import add_mode_scores, add_row_scores, centre_scores
from explirt.engine.kernels.quadrature import at_level, at_parent, mean_given_parent, row_derivatives
from explirt.families.calling import D1, D2, D3, SIZE, own
from explirt.numerics.lanes import carve, inlined, lanes


@inlined
def _images_of(features: Any, grid: Any, v: int) -> Any:
    return carve(features.image, features.score_at[v], grid.size[v] + grid.width[v])


@inlined
def _multiply(grid: Any, job: Any, features: Any, v: int, inverse: Any) -> None:
    """Multiply a level's scores by V."""
    score, image, line = scores_of(features, grid, v), _images_of(features, grid, v), features.tile
    count = features.n_keys[v]
    for f in range(count):
        if job.n_lead == 0:
            source = carve(inverse, job.far[features.key[v, f]], 0)[0]
            for g in range(count):
                line[g] = source[features.key[v, g]]
        for g in range(count if job.n_lead else 0):
            line[g] = inverse[address(job, features.key[v, f], features.key[v, g])]
        for q in lanes(grid.size[v]):
            even, odd = line[count - 1] * score[count - 1, q] if count % 2 else 0.0, 0.0
            for g in range(0, count - 1, 2):  # Two sums, which the processor runs side by side.
                even, odd = even + line[g] * score[g, q], odd + line[g + 1] * score[g + 1, q]
            image[f, q] = even + odd


@inlined
def _leverage(job: Any, features: Any, v: int, count: int, inverse: Any) -> float:
    """Return the variance under V of the crossed effects in the row last touched."""
    variance, key, at, value = 0.0, features.key[v], features.touch[POSITION], features.touch_value
    for i in range(count):
        for j in range(count):
            variance += value[i] * value[j] * inverse[address(job, key[at[i]], key[at[j]])]
    return variance


@inlined
def weigh_by_quadrature(rows: Any, grid: Any, job: Any, work: Any, features: Any, p: int, inverse: Any) -> None:
    """Reweigh for the objective ``log L + E[h] / 2``, where ``h = s'Vs + sum_r V_rr f''_r`` and s is the centred score.

    On return `mass` weighs the prior, and the first derivatives of each row hold their own weights.
    """
    for q in lanes(grid.start[grid.n_levels]):
        work.mass[q] = 0.0
    for v in range(grid.n_levels - 1, -1, -1):  # Upwards: the part of h in each subtree, less its mean.
        n, theta = grid.size[v], carve(work.theta[0], grid.start[v], grid.start[grid.n_levels])
        list_features(rows, grid, job, work, features, v)
        score, image, h = scores_of(features, grid, v), _images_of(features, grid, v), at_level(work.mass, grid, v)
        for r in range(work.first_row[v], work.first_row[v + 1]):
            touched, out = touch_row(rows, job, features, v, r), row_derivatives(work, grid, v, r - rows.start[p])
            add_row_scores(features, score, touched, out, theta, n)
            work.row_bend[r - rows.start[p], 0] = leverage = _leverage(job, features, v, touched[0], inverse)
            for q in lanes(n):
                h[q] += leverage * out[D2, q]
        centre_scores(grid, work, features, v)
        _multiply(grid, job, features, v, inverse)
        for f in range(features.n_keys[v]):
            for q in lanes(n):
                h[q] += score[f, q] * image[f, q]
        for q in lanes(grid.width[v]):
            mean = mean_given_parent(grid, v, at_level(work.joint, grid, v), h, q)
            if grid.parent[v] >= 0:
                at_parent(work.mass, grid, v)[q] += mean
            for j in range(0, n, grid.width[v]):
                h[q + j] -= mean
    for v in range(grid.n_levels):  # Downwards: the means of h and of Vs given each node.
        score, image, h = scores_of(features, grid, v), _images_of(features, grid, v), at_level(work.mass, grid, v)
        for j in range(0, grid.size[v] if grid.parent[v] >= 0 else 0, grid.width[v]):
            for q in lanes(grid.width[v]):
                mean = h[q + j] + at_parent(work.mass, grid, v)[q]
                for f in range(features.n_keys[v]):
                    inherited = _images_of(features, grid, grid.parent[v])[features.link[v, f], q]
                    mean += 2.0 * inherited * score[f, q + j]
                    image[f, q + j] += inherited
                h[q + j] = mean
    for v in range(grid.n_levels):
        _weigh_rows(rows, grid, job, work, features, p, v)


@inlined
def _weigh_rows(rows: Any, grid: Any, job: Any, work: Any, features: Any, p: int, v: int) -> None:
    image, mass, w = _images_of(features, grid, v), at_level(work.mass, grid, v), at_level(work.posterior, grid, v)
    for f in range(features.n_keys[v]):
        features.position[features.key[v, f]] = f
    for q in lanes(grid.size[v]):
        mass[q] = w[q] * (1.0 + 0.5 * mass[q])
    for r in range(work.first_row[v], work.first_row[v + 1]):
        count, out = touch_row(rows, job, features, v, r)[0], row_derivatives(work, grid, v, r - rows.start[p])
        size = int(job.table[rows.outcome[r], SIZE])
        for q in lanes(grid.size[v]):
            on_first, on_second = 0.0, 0.5 * work.row_bend[r - rows.start[p], 0] * w[q]
            for i in range(count):
                on_first += features.touch_value[i] * image[features.touch[POSITION, i], q] * w[q]
            out[D1, q] = mass[q] * out[D1, q] + on_first * out[D2, q] + on_second * out[D3, q]
            for j in range(size):
                higher = on_first * out[own(size, j, 1), q] + on_second * out[own(size, j, 2), q]
                out[own(size, j, 0), q] = mass[q] * out[own(size, j, 0), q] + higher


@inlined
def weigh_at_mode(rows: Any, grid: Any, job: Any, work: Any, features: Any, p: int, inverse: Any) -> None:
    """Add to the pulls on the curvature, for the joint Laplace approximation: there ``W = -f'' - N N'``."""
    list_features(rows, grid, job, work, features, 0)
    score, image = scores_of(features, grid, 0), _images_of(features, grid, 0)
    for r in range(rows.start[p], rows.start[p + 1]):
        count, out = touch_row(rows, job, features, 0, r)[0], row_derivatives(work, grid, 0, r - rows.start[p])
        add_mode_scores(rows, job, work, features, score, count, out, r)
    _multiply(grid, job, features, 0, inverse)
    for d in range(1, rows.n_dims + 1):
        e = d
        while e > 0:
            for f in range(features.n_keys[0]):
                work.root[d, e] += 0.5 * score[f, d - 1] * image[f, e - 1]
            work.root[e, d], e = work.root[d, e], rows.parent[e]
    for r in range(rows.start[p], rows.start[p + 1]):
        count, bend = touch_row(rows, job, features, 0, r)[0], work.row_bend[r - rows.start[p]]
        slopes, d = row_slopes(rows, job, work, rows.cell[r]), rows.cell_dim[rows.cell[r]]
        bend[0] = 0.5 * _leverage(job, features, 0, count, inverse)
        while d > 0:
            shared = 0.0
            for i in range(count):
                shared += features.touch_value[i] * image[features.touch[POSITION, i], d - 1]
            bend[0], bend[d], d = bend[0] + shared * slopes[d], 0.5 * shared, rows.parent[d]
