"""Merging the units that have the same profile, cells and responses, in time linear in the rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from explirt.engine.problem import Problem
from explirt.numerics.jit import kernel

_LOW_BITS = (1 << 44) - 1


class Merged(NamedTuple):
    """The distinct patterns, each with its rows sorted down the tree. `Patterns` and `Rows` explain most fields.

    Attributes
    ----------
    units : ndarray of int, by pattern
        One unit that has it.
    hashes : ndarray of int, by pattern
        Units count as equal if these 64 bits are.
    cells : ndarray of int
        The problem's cell for each number in ``cell``.
    """

    units: np.ndarray
    of_unit: np.ndarray
    form: np.ndarray
    hashes: np.ndarray
    start: np.ndarray
    cell: np.ndarray
    outcome: np.ndarray
    cells: np.ndarray
    most_rows: np.ndarray
    mean_rows: np.ndarray


@kernel
def _pack(unit: Any, cell: Any, outcome: Any, rank: Any, bits: int, start: Any, keys: Any) -> None:
    """Sort the rows by unit, as one number each, and then within units by Shell's method."""
    for r in range(len(unit)):
        start[unit[r] + 2] += 1
    for u in range(2, len(start)):
        start[u] += start[u - 1]
    for r in range(len(unit)):
        keys[start[unit[r] + 1]] = (rank[cell[r]] << bits) | outcome[r]
        start[unit[r] + 1] += 1
    for u in range(len(start) - 2):
        first, last, gap = start[u], start[u + 1], 1
        for r in range(first + 1, last):
            if keys[r] < keys[r - 1]:
                gap = last - first
        while gap > 1:
            gap = (gap + 1) // 3 if gap > 12 else 1
            for r in range(first + gap, last):
                key, at = keys[r], r
                while at - gap >= first and keys[at - gap] > key:
                    keys[at], at = keys[at - gap], at - gap
                keys[at] = key


@kernel
def _hash(start: np.ndarray, keys: np.ndarray, bits: int, form: np.ndarray, whole: np.ndarray) -> None:
    """Mix each unit's cells into ``form``, and its responses too into ``whole``; both arrive holding the profile."""
    for u in range(len(form)):
        a = b = (form[u] + 1) * 0x5851F42D4C957F2D
        for r in range(start[u], start[u + 1]):
            a = ((a ^ (a >> 32 & 0xFFFFFFFF)) + (keys[r] >> bits) + 1) * 0x2545F4914F6CDD1D
            b = ((b ^ (b >> 32 & 0xFFFFFFFF)) + keys[r] + 1) * 0x2545F4914F6CDD1D
        form[u], whole[u] = a, b ^ (b >> 32 & 0xFFFFFFFF)


@kernel
def _unpack(
    start: Any, keys: Any, bits: int, units: Any, dim: Any, cell: Any, outcome: Any, renumbered: Any, counts: Any
) -> None:
    """Copy the rows of the chosen units, numbering cells as they appear, so that memory is read in order."""
    to = n_cells = 0
    for u in units:
        run = 0
        for r in range(start[u], start[u + 1]):
            c = keys[r] >> bits
            if renumbered[c] < 0:
                renumbered[c], n_cells = n_cells, n_cells + 1
            cell[to], outcome[to], to = renumbered[c], keys[r] - (c << bits), to + 1
            run += 1
            if r + 1 == start[u + 1] or dim[keys[r + 1] >> bits] != dim[c]:
                counts[0, dim[c]], run, counts[1, dim[c]] = max(counts[0, dim[c]], run), 0, counts[1, dim[c]] + run


def _inverse(order: np.ndarray) -> np.ndarray:
    place = np.empty(len(order), np.intp)
    place[order] = np.arange(len(order))
    return place


def merge_units(problem: Problem, cell_dim: np.ndarray, n_dims: int) -> Merged:
    """Find the distinct patterns, given the dimension at which each cell hangs."""
    n_units, by_depth = len(problem.profile), np.argsort(cell_dim, kind="stable")
    bits = len(problem.outcomes.y).bit_length()
    start, keys = np.zeros(n_units + 2, np.intp), np.empty(len(problem.unit), np.intp)
    by_row = [np.require(codes, np.int32, ["C", "W"]) for codes in (problem.unit, problem.cell, problem.outcome)]
    _pack(*by_row, _inverse(by_depth), bits, start, keys)

    form, whole = problem.profile.astype(np.int64), np.empty(n_units, np.int64)
    _hash(start, keys, bits, form, whole)
    codes, hashes = pd.factorize(whole)
    units = np.empty(len(hashes), np.intp)
    units[codes] = np.arange(n_units)
    # Patterns of one form lie together, so that their information is summed before it is scattered.
    order = np.argsort((form[units] & ~_LOW_BITS) | (hashes & _LOW_BITS))
    units = units[order]

    first = np.r_[0, np.cumsum(np.diff(start)[units])]
    cell, outcome = np.empty((2, first[-1]), np.int32)
    renumbered, counts = np.full(len(cell_dim), -1, np.int32), np.zeros((2, n_dims + 1), np.intp)
    _unpack(start, keys, bits, units, cell_dim[by_depth], cell, outcome, renumbered, counts)
    seen = np.flatnonzero(renumbered >= 0)
    cells = np.empty(len(seen), np.intp)
    cells[renumbered[seen]] = by_depth[seen]
    of_unit, mean_rows = _inverse(order)[codes], counts[1] / len(units)
    return Merged(units, of_unit, form[units], hashes[order], first, cell, outcome, cells, counts[0], mean_rows)
