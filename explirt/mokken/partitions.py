"""The partition with the largest first scale, then the largest second, and so on.

The objective is that of Straat, van der Ark and Sijtsma (2013). A scale has two or more items, no negative pair, and
every item's H at the bound or above and significantly positive.
"""

from functools import cache
from typing import Any

import numpy as np

from explirt.mokken.scores import MARGIN, Covariances
from explirt.numerics.jit import kernel

Scales = list[np.ndarray]

MAX_ENUMERATED = 24
_POPULATION, _ELITE, _PATIENCE = 40, 8, 60


def best_partitions(
    covariances: Covariances, starts: dict[float, Scales], critical_z: float, seed: Any
) -> dict[float, Scales]:
    """Find the best partition at each bound: exactly where few items can reach it, else by a genetic search."""
    bounds = sorted(starts)
    best: dict[float, Scales] = {}
    # An item is significant if its summed covariance exceeds this times the root of the others' summed variance.
    z_factor = critical_z * np.sqrt(covariances.variances / (covariances.n_persons - 1))
    for position, bound in enumerate(bounds):
        # An item's H is a weighted mean of its pairs' H, so one of those must reach the bound.
        usable = np.flatnonzero((covariances.h(()) >= bound - MARGIN).any(axis=1))
        if len(usable) <= MAX_ENUMERATED:
            exact = _enumerate(covariances.select(usable), z_factor[usable], np.array(bounds[position:]) - MARGIN)
            return best | {c: [usable[s] for s in scales] for c, scales in zip(bounds[position:], exact, strict=True)}
        best[bound] = evolve(covariances, z_factor, bound - MARGIN, starts[bound], np.random.default_rng(seed))
    return best


def _enumerate(covariances: Covariances, z_factor: np.ndarray, bounds: np.ndarray) -> list[Scales]:
    """Rate every subset of the items once, as a bit mask, and pack the best ones for each bound."""
    n_items = len(z_factor)
    # A subset's sums are those of its lower bits plus those of its upper bits, both of which can be tabulated.
    variances = covariances.variances[:, None] * ~np.eye(n_items, dtype=bool)
    terms = np.stack([covariances.observed, covariances.largest, variances, covariances.observed < 0], axis=-1)
    lower, upper = (np.tensordot(_subsets(len(half)), half, 1) for half in np.split(terms, [n_items // 2]))
    reached = _bounds_reached(lower, upper, z_factor, bounds)
    return [_pack(covariances, np.flatnonzero(reached > k).astype(np.int32)) for k in range(len(bounds))]


def _subsets(n_items: int) -> np.ndarray:
    return (np.arange(2**n_items)[:, None] >> np.arange(n_items) & 1).astype(float)


@kernel
def _bounds_reached(lower: np.ndarray, upper: np.ndarray, z_factor: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Count, for each subset, the ascending bounds at which it is a scale."""
    reached = np.zeros(len(lower) * len(upper), np.int16)
    for high in range(len(upper)):
        for low in range(len(lower)):
            mask = high * len(lower) + low
            count = len(bounds) if mask & (mask - 1) else 0
            for i in range(len(z_factor)):
                if count == 0:
                    break
                if mask >> i & 1:
                    observed, largest = lower[low, i, 0] + upper[high, i, 0], lower[low, i, 1] + upper[high, i, 1]
                    chance = z_factor[i] * np.sqrt(lower[low, i, 2] + upper[high, i, 2])
                    if lower[low, i, 3] + upper[high, i, 3] > 0 or observed <= chance:
                        count = 0
                    while count > 0 and observed < bounds[count - 1] * largest:
                        count -= 1
            reached[mask] = count
    return reached


def _pack(covariances: Covariances, masks: np.ndarray) -> Scales:
    """Try each largest scale and go on with the items left. Of equally good partitions, take that with higher H."""
    known: dict[int, tuple[tuple, tuple, Scales]] = {}

    @cache
    def describe(mask: int) -> tuple[np.ndarray, float]:
        members = np.flatnonzero(mask >> np.arange(len(covariances.variances)) & 1)
        return members, covariances.select(members).h()

    def best(taken: int, masks: np.ndarray) -> tuple[tuple, tuple, Scales]:
        if taken not in known:
            masks = masks[masks & taken == 0]
            sizes, options = np.bitwise_count(masks), []
            for mask in masks[sizes == sizes.max(initial=0)].tolist():
                (members, h), (later_sizes, later_h, later) = describe(mask), best(taken | mask, masks)
                options.append(((len(members), *later_sizes), (h, *later_h), [members, *later]))
            known[taken] = max(options, key=lambda option: option[:2], default=((), (), []))
        return known[taken]

    return best(0, masks)[2]


def evolve(
    covariances: Covariances, z_factor: np.ndarray, bound: float, start: Scales, rng: np.random.Generator
) -> Scales:
    """Search with a genetic algorithm whose genes are bonuses that decide which items a scale gives up first.

    Any genes decode to a valid partition, so none needs repair. One founder reproduces ``start``.
    """
    n_items = len(z_factor)

    def draw(count: int) -> np.ndarray:
        return rng.normal(size=(count, n_items)) * 10 ** rng.uniform(-2.5, -0.3, (count, 1))

    def rate(genes: np.ndarray) -> tuple[list[int], np.ndarray, np.ndarray]:
        numbers = _decode(genes, covariances.observed, covariances.largest, covariances.variances, z_factor, bound)
        return sorted(np.bincount(numbers)[1:].tolist(), reverse=True), numbers, genes

    founders = draw(_POPULATION)
    founders[:2] = 0
    for place, members in enumerate(sorted(start, key=len), 1):
        founders[0, members] = place * 2.0 * n_items
    population = sorted(map(rate, founders), key=lambda member: member[0], reverse=True)
    stalled = 0
    while stalled < _PATIENCE and population[0][0] != [n_items]:
        genes, count = np.array([member[2] for member in population]), _POPULATION - _ELITE
        mothers, fathers = genes[rng.integers(_ELITE, size=count)], genes[rng.integers(_POPULATION, size=count)]
        children = np.where(rng.random((count, n_items)) < 0.7, mothers, fathers)
        mutated = rng.random((count, n_items)) < rng.choice([0.1, 0.3, 1.0], (count, 1))
        record = population[0][0]
        # Children come first, so that the population drifts among equally good partitions.
        population = [*map(rate, np.where(mutated, draw(count), children)), *population[:_ELITE]]
        population.sort(key=lambda member: member[0], reverse=True)
        stalled = 0 if population[0][0] > record else stalled + 1
    numbers = population[0][1]
    scales = [np.flatnonzero(numbers == number) for number in range(1, numbers.max() + 1)]
    return sorted(scales, key=lambda members: (len(members), covariances.select(members).h()), reverse=True)


@kernel
def _decode(
    genes: np.ndarray,
    observed: np.ndarray,
    largest: np.ndarray,
    variances: np.ndarray,
    z_factor: np.ndarray,
    bound: float,
) -> np.ndarray:
    """Form scales in turn: shed the free items' weakest until a scale is left, then take back any that fit."""
    n = len(genes)
    numbers = np.zeros(n, np.int64)
    for number in range(1, n // 2 + 1):
        member, sums = np.zeros(n, np.bool_), np.zeros((n, 4))
        for i in range(n):
            if numbers[i] == 0:
                _toggle(i, member, sums, observed, largest, variances)
        size = n - np.count_nonzero(numbers)
        while size > 0 and not _is_scale(member, sums, z_factor, bound):
            _toggle(_weakest(genes, member, sums), member, sums, observed, largest, variances)
            size -= 1
        if size == 0:
            first, second = _best_pair(genes, numbers, observed, largest, variances, z_factor, bound)
            if first < 0:
                break
            _toggle(first, member, sums, observed, largest, variances)
            _toggle(second, member, sums, observed, largest, variances)
        grown = True
        while grown:
            grown = False
            for i in range(n):
                if numbers[i] == 0 and not member[i] and sums[i, 3] == 0 and sums[i, 0] >= bound * sums[i, 1]:
                    _toggle(i, member, sums, observed, largest, variances)
                    if _is_scale(member, sums, z_factor, bound):
                        grown = True
                    else:
                        _toggle(i, member, sums, observed, largest, variances)
        for i in range(n):
            if member[i]:
                numbers[i] = number
    return numbers


@kernel
def _toggle(
    item: int, member: np.ndarray, sums: np.ndarray, observed: np.ndarray, largest: np.ndarray, variances: np.ndarray
) -> None:
    """Add or remove an item, updating every item's sums over the other members, as `_enumerate` defines them."""
    sign = -1.0 if member[item] else 1.0
    member[item] = not member[item]
    for i in range(len(member)):
        sums[i, 0] += sign * observed[item, i]
        sums[i, 1] += sign * largest[item, i]
        sums[i, 2] += sign * variances[item] * (i != item)
        sums[i, 3] += sign * (observed[item, i] < 0)


@kernel
def _is_scale(member: np.ndarray, sums: np.ndarray, z_factor: np.ndarray, bound: float) -> bool:
    for i in range(len(member)):
        if member[i]:
            observed, largest = sums[i, 0], sums[i, 1]
            if sums[i, 3] > 0 or largest <= 0 or observed < bound * largest:
                return False
            if observed <= z_factor[i] * np.sqrt(sums[i, 2]):
                return False
    return True


@kernel
def _weakest(genes: np.ndarray, member: np.ndarray, sums: np.ndarray) -> int:
    weakest, lowest = -1, np.inf
    for i in range(len(member)):
        if member[i]:
            merit = genes[i] + sums[i, 0] / max(sums[i, 1], 1.0) - 0.02 * sums[i, 3]
            if merit < lowest:
                weakest, lowest = i, merit
    return weakest


@kernel
def _best_pair(
    genes: np.ndarray,
    numbers: np.ndarray,
    observed: np.ndarray,
    largest: np.ndarray,
    variances: np.ndarray,
    z_factor: np.ndarray,
    bound: float,
) -> tuple[int, int]:
    first, second, highest = -1, -1, -np.inf
    for i in range(len(genes)):
        for j in range(i if numbers[i] == 0 else 0):
            if numbers[j] == 0 and observed[i, j] >= bound * largest[i, j]:
                merit = observed[i, j] / largest[i, j] + genes[i] + genes[j]
                if merit > highest and observed[i, j] > z_factor[i] * np.sqrt(variances[j]):
                    first, second, highest = i, j, merit
    return first, second
