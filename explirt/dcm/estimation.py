"""Maximum likelihood: EM from several starts, Newton's method from the best, and a check of the constraints."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from explirt.dcm.chart import Chart
from explirt.dcm.em import Point, make_point, run_em, starting_point
from explirt.dcm.isotonic import isotonic
from explirt.dcm.patterns import Patterns
from explirt.dcm.structure import Structure
from explirt.numerics.jobs import spawn_seeds
from explirt.numerics.newton import maximize
from explirt.numerics.progress import progress_bar
from explirt.numerics.threads import Threads

_STARTS_AT_ONCE, _MOST_STARTS = 8, 32
_LEADERS = 3  # The best starts are taken further, and confirm a maximum if this many end there.
_CLOSE, _SAME = 0.3, 1e-3  # In log-likelihood: starts that may share a maximum, and refined ones that do.
_SETTLING_ROUNDS = 10
_STEPS_A_ROUND = 12
_RELEASE_GAIN = 1e-7  # A constraint is let go if that promises more log-likelihood than this.
_LEVEL = 1e-6  # A whole round that gains less is creeping along a ridge, such as towards an infinite logit.
_WORTH_THREADS = 50_000  # Patterns times groups; with fewer, the threads only wait for the interpreter.


@dataclass(frozen=True)
class Estimate:
    """Where the search ended; ``start_llfs`` has what each start reached before it was given up or converged."""

    point: Point
    llf: float
    converged: bool
    start_llfs: np.ndarray


def estimate(
    structure: Structure,
    patterns: Patterns,
    n_starts: int | None,
    maxiter: int,
    seed: Any,
    threads: Threads,
    progress: bool | None,
) -> Estimate:
    """Find the maximum. The first start is not random; without ``n_starts``, more are tried while they disagree."""

    def explore(rng: np.random.Generator | None) -> tuple[float, Point]:
        return run_em(structure, patterns, starting_point(structure, patterns, rng), 1e-2, min(maxiter, 40))

    def settle(start: int) -> tuple[float, Point]:
        return _settle(structure, patterns, ends[start], maxiter)

    each = threads.map if len(patterns.counts) * structure.n_groups > _WORTH_THREADS else map
    seeds = [None, *spawn_seeds(seed, (n_starts or _MOST_STARTS) - 1)]
    explored: list[float] = []
    ends: list[tuple[float, Point]] = []
    settled: set[int] = set()
    with progress_bar("Fitting", progress) as bar:
        for first in range(0, len(seeds), _STARTS_AT_ONCE):
            for end in each(explore, seeds[first : first + _STARTS_AT_ONCE]):
                explored.append(end[0])
                ends.append(end)
                bar.update()
            leaders = [start for start in _leaders(np.array(explored)) if start not in settled]
            for start, end in zip(leaders, each(settle, leaders), strict=True):
                ends[start] = end
                bar.update()
            settled.update(leaders)
            llfs = np.array([llf for llf, _ in ends])
            close = [start for start in _leaders(llfs) if llfs[start] > np.nanmax(llfs) - _CLOSE]
            if n_starts is None and len(close) == _LEADERS:
                break
        refined = list(each(lambda start: _refine(structure, patterns, ends[start][1], maxiter, bar), close))
    points = [point._replace(v=point.v / point.v.sum()) for point, _ in refined]
    llfs[close] = [patterns.expect(structure.cell, point.p, point.v).llf for point in points]
    best = int(np.argmax(llfs[close]))
    return Estimate(_face_upwards(structure, points[best]), float(llfs[close[best]]), refined[best][1], llfs)


def is_confirmed(llfs: np.ndarray) -> bool:
    """Whether the leading starts all ended at one maximum."""
    return bool(np.ptp(llfs[_leaders(llfs)]) < _SAME)


def _leaders(llfs: np.ndarray) -> list[int]:
    return list(np.argsort(-llfs, kind="stable")[:_LEADERS])


def _settle(structure: Structure, patterns: Patterns, end: tuple[float, Point], maxiter: int) -> tuple[float, Point]:
    """Refill the groups that EM emptied too early. Newton's method would too, at the cube of their number a step."""
    llf, point = end
    for _ in range(min(maxiter, _SETTLING_ROUNDS)):
        before, released = llf, _release(structure, patterns, point) or point
        llf, point = run_em(structure, patterns, released, 1e-4, min(maxiter, 60))
        if llf - before < 0.1 * _CLOSE:
            break
    return llf, point


def _refine(structure: Structure, patterns: Patterns, point: Point, maxiter: int, bar: Any) -> tuple[Point, bool]:
    """Alternate EM, which finds the constraints that bind, with Newton's method, which converges under them."""
    n, reached = len(patterns.of_person), -np.inf
    while maxiter > 0:
        point = run_em(structure, patterns, point, 1e-3, min(maxiter, 100))[1]
        growing = patterns.expect(structure.cell, point.p, point.v).persons > n * point.v
        chart = Chart(structure, patterns, point, growing | (n * point.v > 1e-3))
        steps = min(maxiter, _STEPS_A_ROUND)
        optimum = maximize(
            chart.evaluate, chart.start, tolerance=1e-8, maxiter=steps, max_step=1.0, on_step=lambda _: bar.update()
        )
        point, maxiter = chart.point(optimum.x), maxiter - max(optimum.iterations, 1)
        released = _release(structure, patterns, point)
        gain, reached = optimum.evaluation.value - reached, optimum.evaluation.value
        if released is not None:
            point = released
        elif optimum.converged or (steps == _STEPS_A_ROUND and abs(gain) < _LEVEL):
            return point, True
    return point, False


def _release(structure: Structure, patterns: Patterns, point: Point) -> Point | None:
    """Return a better point if a tie, a bound or an empty group holds the likelihood back.

    The step follows the gradient, projected on the constraints, so it is zero only at a Kuhn-Tucker point.
    """
    (p, beta, v), n = point, len(patterns.of_person)
    counts = patterns.expect(structure.cell, p, v)
    slope = np.where(structure.additive, 0, counts.right / p - counts.wrong / (1 - p))
    curvature = (counts.right + counts.wrong + 1e-6) / np.maximum(p * (1 - p), 0.01)
    cells = np.clip(isotonic(p + slope / curvature, curvature, structure.edges, structure.owner), 0, 1) - p
    growth = counts.persons / v - n
    groups = np.maximum(growth / n, 0) * np.maximum(v, 1 / n)
    length = 1.0
    while length * (slope @ cells + growth @ groups) > _RELEASE_GAIN:
        sizes = v + length * groups
        trial = make_point(structure, p + length * cells, beta, sizes / sizes.sum())
        if patterns.expect(structure.cell, trial.p, trial.v).llf > counts.llf - n * np.log(v.sum()) + _RELEASE_GAIN / 4:
            return trial
        length /= 4
    return None


def _face_upwards(structure: Structure, point: Point) -> Point:
    """Swap the labels of mastery and non-mastery where the model allows both and masters do worse."""
    linked = {name for pair in structure.hierarchy for name in pair}
    for k, name in enumerate(structure.attributes):
        rows = np.flatnonzero(structure.q_matrix[name])
        items = [structure.items[j] for j in rows]
        if name in linked or any(i.monotone or (i.kind in ("dina", "dino") and i.held[1].sum() > 1) for i in items):
            continue
        masters, v = structure.profiles[:, k], structure.split(point.v)
        mirror = np.empty(len(v), np.intp)
        mirror[masters], mirror[~masters] = np.flatnonzero(~masters), np.flatnonzero(masters)
        cells = structure.cell[rows][:, structure.group]
        if (point.p[cells] - point.p[cells[:, mirror]]).sum(axis=0) @ (v * np.where(masters, 1, -1)) < 0:
            source = np.arange(structure.n_cells)
            source[cells] = cells[:, mirror]
            logits = structure.design @ point.beta
            mirrored = logits[np.cumsum(structure.additive)[source[structure.additive]] - 1]
            beta = np.linalg.lstsq(structure.design, mirrored)[0]
            point = Point(point.p[source], beta, np.bincount(structure.group, v[mirror]))
    return point
