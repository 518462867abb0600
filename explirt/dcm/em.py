"""Starting points, and the EM algorithm that brings them near a maximum."""

from typing import NamedTuple

import numpy as np
from scipy import special

from explirt.dcm.isotonic import isotonic
from explirt.dcm.kernels import EDGE
from explirt.dcm.patterns import Counts, Patterns
from explirt.dcm.structure import Structure

EMPTY = 1e-30  # The size of a group with nobody in it, which still lets its derivative be computed.
_DORMANT = 1e-7  # EM leaves alone a group that expects fewer persons; with many attributes, most groups do.


class Point(NamedTuple):
    """Cell probabilities, the coefficients behind the additive cells, and group probabilities."""

    p: np.ndarray
    beta: np.ndarray
    v: np.ndarray


def make_point(structure: Structure, p: np.ndarray, beta: np.ndarray, v: np.ndarray) -> Point:
    """Fill in the additive cells of ``p``, in place, and keep every probability off its bounds."""
    if len(beta):
        p[structure.additive] = special.expit(structure.design @ beta)
    return Point(np.minimum(np.maximum(p, EDGE), 1 - EDGE), beta, np.maximum(v, EMPTY))


def starting_point(structure: Structure, patterns: Patterns, rng: np.random.Generator | None) -> Point:
    """Make a point at which every attribute helps: a central one, or with ``rng`` a random one."""
    right, seen = patterns.counts @ (patterns.responses == 1), patterns.counts @ (patterns.responses >= 0)
    centre, reach, v = special.logit((right + 1) / (seen + 2)), np.full(len(seen), 2.5), np.ones(structure.n_groups)
    shares = structure.q_matrix.to_numpy(float)
    if rng is not None:
        centre, reach = centre + rng.normal(0, 0.5, len(seen)), rng.uniform(0.5, 4, len(seen))
        v, shares = rng.gamma(2, size=len(v)), shares * rng.gamma(2, size=shares.shape)
    effects, owner = shares * (reach / shares.sum(axis=1))[:, None], structure.owner
    held = np.vstack([item.held for item in structure.items])
    logits = (centre - reach / 2)[owner] + (held * effects[owner]).sum(axis=1)
    beta = np.concatenate([[], *(item.contrasts @ logits[item.cells] for item in structure.items if item.additive)])
    return make_point(structure, special.expit(logits), beta, v / v.sum())


def em_step(structure: Structure, patterns: Patterns, point: Point) -> tuple[float, Point]:
    """Return the log-likelihood at a point, and the next point."""
    n, v = len(patterns.of_person), point.v.copy()
    live = n * v > _DORMANT
    counts = patterns.expect(structure.cell.compress(live, axis=1), point.p, v[live])
    v[live] = counts.persons / n
    answers = counts.right + counts.wrong + 1e-200
    p = isotonic(counts.right / answers, answers + 1e-9, structure.edges, structure.owner)
    beta = _logistic_step(structure, point, counts) if len(point.beta) else point.beta
    return counts.llf, make_point(structure, p, beta, v)


def _logistic_step(structure: Structure, point: Point, counts: Counts) -> np.ndarray:
    """Take a short Newton step in the additive items' logistic regressions, within their bounds."""
    p, right, wrong = (values[structure.additive] for values in (point.p, counts.right, counts.wrong))
    gradient = (right * (1 - p) - wrong * p) @ structure.design
    free = ~structure.positive | (point.beta > 1e-6) | (gradient > 0)
    design, step = structure.design[:, free], np.zeros(len(gradient))
    information = (design.T * ((right + wrong) * p * (1 - p))) @ design
    # Damping by the gradient keeps the step short in a coefficient that is on its way to infinity.
    step[free] = np.linalg.solve(information + np.diag(np.abs(gradient[free]) + 1e-3), gradient[free])
    return np.where(structure.positive, np.maximum(point.beta + step, 0), point.beta + step)


def run_em(
    structure: Structure, patterns: Patterns, point: Point, tolerance: float, cycles: int
) -> tuple[float, Point]:
    """Run EM with squared extrapolation (Varadhan and Roland, 2008), until a cycle gains less than ``tolerance``."""
    longest, (llf, once) = 4.0, em_step(structure, patterns, point)
    for _ in range(cycles):
        before, (plain_llf, twice) = llf, em_step(structure, patterns, once)
        start, first, second = _unfold(point), _unfold(once), _unfold(twice)
        change, bend = first - start, second - 2 * first + start
        length = min(max(np.sqrt((change @ change) / (bend @ bend + 1e-300)), 1), longest)
        # The leap may break the constraints; a step from it restores them.
        point = em_step(structure, patterns, _fold(structure, start + 2 * length * change + length**2 * bend))[1]
        llf, once = em_step(structure, patterns, point)
        if not llf >= plain_llf:
            point, (llf, once), longest = twice, em_step(structure, patterns, twice), max(length / 4, 2)
        elif llf - before < tolerance:
            break
        elif length == longest:
            longest *= 3
    return llf, point


def _unfold(point: Point) -> np.ndarray:
    """Give coordinates without bounds, in which to extrapolate."""
    return np.concatenate([np.arcsin(np.sqrt(point.p)), 0.2 * point.beta, np.sqrt(point.v)])


def _fold(structure: Structure, x: np.ndarray) -> Point:
    angles, beta, roots = x[: structure.n_cells], x[structure.n_cells : -structure.n_groups], x[-structure.n_groups :]
    return make_point(structure, np.sin(angles) ** 2, beta / 0.2, roots**2)
