"""Whether a model and its Q-matrix suit the data, and how two models relate."""

from functools import cache

import numpy as np
import pandas as pd

from explirt.dcm.classification import class_weights
from explirt.dcm.patterns import Patterns
from explirt.dcm.structure import Item, Structure, digits
from explirt.errors import ModelError
from explirt.inference.comparison import Nesting
from explirt.measurement import m2
from explirt.measurement.moments import ItemDerivatives, Support, implied_moments
from explirt.numerics.threads import Threads

_BEAM = 20  # Sets of attributes kept at each size, which is all of them for up to six attributes.


def limited_information(
    structure: Structure, patterns: Patterns, p: np.ndarray, v: np.ndarray, alpha: float
) -> m2.M2Test:
    """Compute M2 at cell and group probabilities, differentiating by probabilities so that a bound loses no column."""
    m2.require_size(len(structure.items))
    derivatives = []
    for item, cell in zip(structure.items, structure.cell, strict=True):
        own = p[item.cells]
        slopes = item.design.T * own * (1 - own) if item.additive else np.eye(len(own))
        values = slopes[:, cell - item.cells.start, None] * [-1, 1]
        derivatives.append(ItemDerivatives(np.arange(item.params.start, item.params.stop), values))
    support = Support(v, list(np.stack([1 - p, p], axis=1)[structure.cell]))
    with Threads(1):  # On a busy machine, the threads of BLAS make this several times slower.
        implied = implied_moments(support, derivatives, structure.n_params, True)
        group = m2.Group(patterns.responses, implied, patterns.counts)
        return m2.m2_test([m2.compare_moments([2] * len(structure.items), [group])], alpha)


def validate_q(
    structure: Structure, patterns: Patterns, p: np.ndarray, v: np.ndarray, threshold: float
) -> pd.DataFrame:
    """Find each item's fewest attributes that explain its variance between classes (de la Torre and Chiu, 2016)."""
    if not 0 < threshold < 1:
        raise ModelError(f"threshold={threshold!r} must lie between 0 and 1.")
    n_items, (n_classes, n_attributes) = len(structure.items), structure.profiles.shape
    counts = np.zeros((2 * n_items, n_classes))
    for block, weights in class_weights(structure, patterns, p[None], v[None]):
        responses = patterns.responses[block]
        counts += (np.hstack([responses == 1, responses >= 0]).T * patterns.counts[block]) @ weights
    occupied = v > 1e-12
    right, seen, profiles = counts[:n_items, occupied], counts[n_items:, occupied], structure.profiles[occupied]
    codes, everything = profiles @ 2 ** np.arange(n_attributes), 2**n_attributes - 1
    rows = []
    for item_right, item_seen, needed in zip(right, seen, structure.q_matrix.to_numpy(), strict=True):

        @cache
        def variance(attributes: int, right: np.ndarray = item_right, seen: np.ndarray = item_seen) -> float:
            cell = codes & attributes if n_attributes <= 16 else pd.factorize(codes & attributes)[0]
            excess = np.bincount(cell, right - seen * right.sum() / seen.sum())
            return float(np.sum(excess**2 / (np.bincount(cell, seen) + 1e-300)))

        current, total = int(needed @ 2 ** np.arange(n_attributes)), variance(everything)
        if total < 1e-9:
            rows.append((digits(needed), np.nan, digits(needed), np.nan, False))
            continue
        beam = [0]
        while variance(beam[0]) < threshold * total:
            larger = {held | 1 << k for held in beam for k in range(n_attributes) if not held >> k & 1}
            beam = sorted(larger, key=lambda held: (-round(variance(held) / total, 9), held != current, held))[:_BEAM]
        best = digits(beam[0] >> np.arange(n_attributes) & 1)
        rows.append((digits(needed), variance(current) / total, best, variance(beam[0]) / total, beam[0] != current))
    return pd.DataFrame(rows, structure.item_labels, ["q", "pvaf", "suggested", "suggested_pvaf", "changed"])


def nesting(full: Structure, restricted: Structure) -> Nesting:
    """Say how one model of some items lies within another."""
    if set(full.attributes) != set(restricted.attributes):
        return Nesting("none", "the models have different attributes")
    profiles = restricted.profiles[:, restricted.attributes.get_indexer(full.attributes)]
    classes = full.class_labels.get_indexer([digits(profile) for profile in profiles])
    if (classes < 0).any():
        return Nesting("none", "the smaller model has classes that the larger one rules out")
    boundary = len(classes) < len(full.profiles)
    for j, k in enumerate(restricted.item_labels.astype(str).get_indexer(full.item_labels.astype(str))):
        item, other = full.items[j], restricted.items[k]
        cells, others = full.cell[j, full.group[classes]], restricted.cell[k, restricted.group]
        falls_in = np.full(full.n_cells, -1)
        falls_in[cells] = others
        spans = _spans(item, other, cells - item.cells.start, others - other.cells.start)
        if (falls_in[cells] != others).any() or not spans or (item.monotone and not other.monotone):
            return Nesting("none", f"the larger model cannot reproduce item {full.item_labels[j]!r} of the smaller one")
        boundary |= item.monotone and bool((falls_in[item.edges[:, 0]] == falls_in[item.edges[:, 1]]).any())
    return Nesting("boundary" if boundary else "interior")


def _spans(item: Item, other: Item, cells: np.ndarray, others: np.ndarray) -> bool:
    """Whether an item's logits, over the pairs of cells given, can equal any of the other item's."""
    cells, others = np.unique([cells, others], axis=1)
    own = item.design[cells]
    return bool(np.linalg.matrix_rank(np.hstack([own, other.design[others]])) == np.linalg.matrix_rank(own))
