"""Scratch space for one thread, sized for the largest pattern."""

import numpy as np

from explirt.engine.kernels.features import TILE
from explirt.engine.kernels.quadrature import WIDEST_BATCH
from explirt.engine.kernels.records import Features, Grid, Work
from explirt.engine.patterns import Patterns
from explirt.engine.rules import by_level
from explirt.errors import LimitError
from explirt.families.calling import BATCH, n_lines
from explirt.numerics.lanes import LANES, aligned, padded

MAX_BYTES = 2**31


def _require_room(numbers: float) -> None:
    if 8 * numbers > MAX_BYTES:
        raise LimitError(
            f"One person's integral would need {8 * numbers / 2**30:.1f} GB, and the limit is {MAX_BYTES / 2**30:.0f} "
            "GB. Use a smaller n_quad, or fewer correlated dimensions."
        )


def _integers(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.intp)


def make_work(patterns: Patterns, grid: Grid) -> Work:
    """Allocate what the value and the gradient need."""
    rows, n_nodes, widest = patterns.rows, int(grid.start[-1]), int(grid.size.max())
    n_all, most_rows = 1 + rows.n_factors + rows.n_dims, by_level(patterns.most_rows, grid.last_dim)
    derivatives = (most_rows @ grid.size + widest) * n_lines(rows.own_index.shape[1], 2)
    _require_room(derivatives + (2 * n_all + 6) * n_nodes)
    work = Work(
        affine=np.zeros((n_all, rows.n_dims + 1)),
        affine_pull=np.zeros((n_all, rows.n_dims + 1)),
        root=np.zeros((rows.n_dims + 1, rows.n_dims + 1)),
        bend=np.zeros((rows.n_factors + 1, rows.n_factors + 1)),
        line=np.zeros((4, n_all)),
        first_row=_integers(grid.n_levels + 1),
        row_at=_integers(most_rows.sum()),
        row_bend=np.zeros((most_rows.sum(), rows.n_dims + 1)),
        derivatives=aligned(derivatives),
        theta=aligned(n_all, n_nodes),
        theta_pull=aligned(n_all, widest),
        eta=aligned(max(widest, BATCH * min(widest, WIDEST_BATCH))),
        value=aligned(2 * widest),
        joint=aligned(n_nodes),
        posterior=aligned(n_nodes),
        mass=aligned(n_nodes),
    )
    work.affine[0, 0] = work.theta[0] = work.posterior[:LANES] = 1.0
    return work


def make_features(patterns: Patterns, grid: Grid, n_active: int) -> Features:
    """Allocate what the information over the first ``n_active`` coefficients needs."""
    rows, below = patterns.rows, by_level(patterns.most_rows, grid.last_dim)
    for v in range(grid.n_levels - 1, 0, -1):
        if grid.parent[v] >= 0:
            below[grid.parent[v]] += below[v]
    room = padded(np.minimum(below * patterns.most_touches, n_active) + rows.n_slots * (n_active > 0) + LANES // 2)
    local_at, score_at = np.cumsum([0, *room**2]), np.cumsum([0, *room * (grid.size + grid.width)])
    _require_room(local_at[-1] + score_at[-1])
    widest, longest = int(room.max()), patterns.n_coefs + 2 * rows.n_slots + 1
    return Features(
        n_keys=_integers(grid.n_levels),
        key=_integers(grid.n_levels, widest),
        link=_integers(grid.n_levels, widest),
        position=_integers(longest),
        held_count=_integers(grid.n_levels),
        held_key=_integers(grid.n_levels, widest),
        held_profile=_integers(grid.n_levels),
        room=room,
        local_at=local_at,
        local=aligned(local_at[-1]),
        score_at=score_at,
        score=aligned(score_at[-1]),
        image=aligned(score_at[-1]),
        tile=aligned(TILE * widest),
        touch=_integers(3, longest),
        touch_value=np.zeros(longest),
        n_coefs=patterns.n_coefs,
    )
