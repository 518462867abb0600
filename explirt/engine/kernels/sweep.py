"""One pass over a chunk of patterns."""

from typing import Any

from explirt.engine.kernels.determinant import weigh_at_mode, weigh_by_quadrature
from explirt.engine.kernels.features import flush
from explirt.engine.kernels.gradient import add_slot_gradient, mean_score, move_nodes, node_pulls
from explirt.engine.kernels.information import add_information
from explirt.engine.kernels.mode import find_mode, place_nodes
from explirt.engine.kernels.quadrature import integrate, weigh_nodes
from explirt.engine.kernels.records import GRADIENT, INFORMATION, POSTERIOR
from explirt.numerics.jit import kernel
from explirt.numerics.lanes import inlined, keyed, lanes, views


@inlined
def _keep_posterior(rows: Any, grid: Any, work: Any, weights: Any, affine: Any) -> None:
    for q in lanes(grid.start[grid.n_levels]):
        weights[q] = work.posterior[q]
    for k in range(rows.n_factors + 1):
        for d in range(rows.n_dims + 1):
            affine[k * (rows.n_dims + 1) + d] = work.affine[k, d]


@kernel
@keyed
def sweep(
    data: Any, rule: Any, task: Any, space: Any, lists: Any, sums: Any, crossing: Any, first: int, last: int
) -> None:
    """Compute what ``task`` asks for over the patterns ``first`` to ``last``.

    ``crossing`` is ``None`` or an `Inverse`; with one, the gradient includes the crossed effects' determinant.
    """
    rows, grid, job, work, features, out = (
        views(data),
        views(rule),
        views(task),
        views(space),
        views(lists),
        views(sums),
    )
    order = 0 if job.want < GRADIENT else 1
    if (
        crossing is not None
        or (job.want == INFORMATION and job.use_slots)
        or (order and grid.laplace and not job.at_mode)
    ):
        order = 2
    for p in range(first, last):
        slots = rows.first_slot_term + rows.profile[p] * rows.n_slots
        find_mode(rows, job, work, p, slots)
        log_det = place_nodes(rows, job, work, p, slots)
        value = integrate(rows, grid, job, work, p, order, 1 if job.want == INFORMATION else 2)
        out.loglik[p - first] = value if job.at_mode else value + log_det
        if job.want >= POSTERIOR:
            weigh_nodes(grid, work)
        if job.want == POSTERIOR:
            _keep_posterior(rows, grid, work, out.weights[p - first], out.affine[p - first])
        if job.want == INFORMATION:
            add_information(rows, grid, job, work, features, p, out.information)
        if job.want < GRADIENT:
            continue
        gradient, masses, scales = out.gradient[p - first if job.by_pattern else 0], work.posterior, work.posterior
        if crossing is not None and not grid.laplace:
            weigh_by_quadrature(rows, grid, job, work, features, p, views(crossing).values)
            masses, scales = work.mass, grid.z[0]
        mean_score(rows, grid, job, work, p, masses, scales, gradient)
        drift = 0.0 if job.at_mode else node_pulls(rows, work)
        out.drift[0] += job.weight[p] * drift
        crossed = False
        if crossing is not None and grid.laplace:
            weigh_at_mode(rows, grid, job, work, features, p, views(crossing).values)
            crossed = True
        if crossed or drift > job.slack:
            move_nodes(rows, grid, job, work, p, gradient, crossed)
        add_slot_gradient(rows, job, work, p, slots, gradient)
    for v in range(grid.n_levels if job.want == INFORMATION else 0):
        flush(rows, job, features, v, out.information)
