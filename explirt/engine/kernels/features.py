"""Bookkeeping for the information matrix: each level sums into a small dense matrix over its own features."""

import math
from typing import Any

from explirt.engine.kernels.mode import slot_factor
from explirt.families.calling import SIZE
from explirt.numerics.lanes import LANES, carve, inlined, lanes

POSITION, FACTOR, PARTNER = 0, 1, 2  # Lines of `Features.touch`.
TILE = 32


@inlined
def address(job: Any, i: int, j: int) -> int:
    """Find an element of a symmetric matrix over the active coefficients."""
    low, high = min(i, j), max(i, j)
    return (job.near[low] if high < job.n_lead else job.far[low]) + high


@inlined
def scores_of(features: Any, grid: Any, v: int) -> Any:
    """View the scores of a level's features."""
    return carve(features.score, features.score_at[v], grid.size[v] + grid.width[v])


@inlined
def local_of(features: Any, v: int) -> Any:
    """View a level's matrix, of which the lower triangle counts."""
    return carve(features.local, features.local_at[v], features.room[v])


@inlined
def _enlist(features: Any, v: int, key: int) -> int:
    at = features.position[key]
    if at >= features.n_keys[v] or features.key[v, at] != key:
        at = features.n_keys[v]
        features.key[v, at], features.position[key], features.n_keys[v] = key, at, at + 1
    return at


@inlined
def _touch(features: Any, v: int, n: int, key: int, value: float, factor: int, partner: int) -> int:
    features.touch[POSITION, n], features.touch_value[n] = _enlist(features, v, key), value
    features.touch[FACTOR, n], features.touch[PARTNER, n] = factor, partner
    return n + 1


@inlined
def touch_row(rows: Any, job: Any, features: Any, v: int, r: int) -> Any:
    """List the features of a row, and count those that move eta and those that are its tau.

    Feature i moves eta by ``touch_value[i]`` times a factor. A loading on factor k and a slot of that factor have
    the partners k and -k: their product is the only second derivative of eta.
    """
    n, cell, outcome = 0, rows.cell[r], rows.outcome[r]
    for t in range(rows.cell_start[cell], rows.cell_start[cell + 1]):
        k = rows.term_factor[t]
        for e in range(rows.term_start[t], rows.term_start[t + 1]):
            if rows.entry_index[e] < job.n_active:
                n = _touch(features, v, n, rows.entry_index[e], rows.entry_value[e], k, k)
        for s in range(rows.slot_start[k], rows.slot_start[k + 1]):
            if job.use_slots and rows.slot_free[s]:
                n = _touch(features, v, n, features.n_coefs + s, job.term[t], slot_factor(rows, s), -k)
    size = int(job.table[outcome, SIZE]) if job.use_slots else 0
    for j in range(size):
        features.touch[POSITION, n + j] = _enlist(features, v, rows.own_index[outcome, j])
    return n, size


@inlined
def list_features(rows: Any, grid: Any, job: Any, work: Any, features: Any, v: int) -> None:
    """List the features of a level's subtree, and clear their scores."""
    features.n_keys[v] = 0
    for child in range(v + 1, grid.n_levels):
        if grid.parent[child] == v:
            for f in range(features.n_keys[child]):
                features.link[child, f] = _enlist(features, v, features.key[child, f])
    for r in range(work.first_row[v], work.first_row[v + 1]):
        touch_row(rows, job, features, v, r)
    score = scores_of(features, grid, v)
    for f in range(features.n_keys[v]):
        for q in lanes(grid.size[v]):
            score[f, q] = 0.0


@inlined
def flush(rows: Any, job: Any, features: Any, v: int, information: Any) -> None:
    """Add a level's matrix to the information and clear it. A slot stands for each of its entries."""
    local, touch, value, n = local_of(features, v), features.touch, features.touch_value, 0
    for f in range(features.held_count[v]):
        key = features.held_key[v, f]
        if key < features.n_coefs:
            touch[POSITION, n], touch[FACTOR, n], value[n], n = f, key, 1.0, n + 1
        else:
            t = rows.first_slot_term + features.held_profile[v] * rows.n_slots + key - features.n_coefs
            for e in range(rows.term_start[t], rows.term_start[t + 1]):
                touch[POSITION, n], touch[FACTOR, n], value[n], n = f, rows.entry_index[e], rows.entry_value[e], n + 1
    for a in range(n):
        line, i, scale = local[touch[POSITION, a]], touch[FACTOR, a], value[a]
        if job.n_lead == 0:  # Either triangle will do, since the two are added in the end.
            target = carve(information, job.far[i], 0)[0]
            for b in range(a + 1):
                target[touch[FACTOR, b]] += line[touch[POSITION, b]] * scale * value[b]
            continue
        for b in range(a + 1):
            information[address(job, i, touch[FACTOR, b])] += line[touch[POSITION, b]] * scale * value[b]
    for f in range(features.held_count[v]):
        for q in lanes(f + 1):
            local[f, q] = 0.0


@inlined
def hold(rows: Any, job: Any, features: Any, v: int, profile: int, information: Any) -> None:
    """Make the level's matrix ready for this person; it carries on from the last while the features are the same."""
    same = features.held_count[v] == features.n_keys[v] and features.held_profile[v] == profile
    for f in range(features.n_keys[v] if same else 0):
        same &= features.held_key[v, f] == features.key[v, f]
    if not same:
        flush(rows, job, features, v, information)
        features.held_count[v], features.held_profile[v] = features.n_keys[v], profile
        for f in range(features.n_keys[v]):
            features.held_key[v, f] = features.key[v, f]


@inlined
def subtract_squares(features: Any, v: int, score: Any, weights: Any, n: int, weight: float) -> None:
    """Subtract the weighted sum of the outer products of the first n columns of ``score``."""
    local, count, node = local_of(features, v), features.n_keys[v], 0
    tile = carve(features.tile, 0, features.room[v])
    while node < n:
        depth = 0
        while node < n and depth < TILE:  # Transposed, so that the lanes run along the features.
            if weights[node] > 1e-13:
                root = math.sqrt(weight * weights[node])
                for f in range(count):
                    tile[depth, f] = root * score[f, node]
                depth += 1
            node += 1
        for f in range(0, count, LANES // 2):
            for q in lanes(f + 1):
                first, second, third, fourth = 0.0, 0.0, 0.0, 0.0
                for j in range(depth):
                    line = tile[j]
                    first, second = first + line[f] * line[q], second + line[f + 1] * line[q]
                    third, fourth = third + line[f + 2] * line[q], fourth + line[f + 3] * line[q]
                local[f, q] -= first
                if f + 1 < count:
                    local[f + 1, q] -= second
                if f + 2 < count:
                    local[f + 2, q] -= third
                if f + 3 < count:
                    local[f + 3, q] -= fourth
