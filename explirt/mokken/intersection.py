"""Non-intersection of the item step functions (Mokken, 1971; Molenaar and Sijtsma, 2000)."""

import numpy as np

from explirt.errors import DataError, LimitError
from explirt.mokken.groups import RestGroups, pair_groups
from explirt.mokken.scores import MARGIN, Scores
from explirt.mokken.violations import Check, Columns, gather, label_violations, sign_test, tally

MAX_PMATRIX_STEPS = 1000
_WORDS_AT_ONCE = 2**16


def require_rest_score(scores: Scores) -> None:
    if scores.n_items < 3:
        raise DataError("Comparing two items needs at least one more to condition on, but the scale has only two.")


def count_pair_comparisons(comparisons: np.ndarray, groups: RestGroups) -> None:
    """Credit both items of each pair with one comparison fewer than it has groups, as crit expects."""
    per_partner = (np.bincount(groups.partner, minlength=len(comparisons)) - 1).clip(0)
    comparisons += per_partner
    comparisons[groups.item] += per_partner.sum()


def check_rest_scores(scores: Scores, min_size: int, min_violation: float) -> Check:
    """Look for rest-score groups in which the less popular of two steps is passed more often."""
    require_rest_score(scores)
    place = scores.step_order.argsort().reshape(scores.popularity.shape)
    comparisons, parts = np.zeros(scores.n_items), []
    for groups in pair_groups(scores, min_size):
        count_pair_comparisons(comparisons, groups)
        passing = groups.passing()
        own, other, both = passing[:, 1:, :1], passing[:, :1, 1:], passing[:, 1:, 1:]
        own_is_harder = place[groups.item, :, None] < place[groups.partner, None, :]
        excess = np.where(own_is_harder, own - other, other - own) / passing[:, :1, :1]
        at = g, own_step, other_step = np.nonzero(excess > min_violation + MARGIN)
        harder = own_is_harder[at]
        parts.append(
            {
                "easier_item": np.where(harder, groups.partner[g], groups.item),
                "easier_step": np.where(harder, other_step, own_step),
                "harder_item": np.where(harder, groups.item, groups.partner[g]),
                "harder_step": np.where(harder, own_step, other_step),
                "rest_low": groups.low[g],
                "rest_high": groups.high[g],
                "size": excess[at],
                "statistic": sign_test(own[g, own_step, 0] - both[at], other[g, 0, other_step] - both[at]),
            }
        )
    found = gather(parts)
    table = tally(scores, found, comparisons * scores.n_steps**2)
    return Check("Non-intersection by rest scores", table, label_violations(scores, found), min_violation, min_size)


def check_p_matrices(scores: Scores, min_violation: float) -> Check:
    """Look for steps among whose passers, P(++), or failers, P(--), two other steps swap their order."""
    require_rest_score(scores)
    n_items, m = scores.popularity.shape
    if n_items * m > MAX_PMATRIX_STEPS:
        raise LimitError(
            f"P matrices compare all triples of steps, and are limited to {MAX_PMATRIX_STEPS} steps, not "
            f"{n_items * m}. Use method='restscore'."
        )
    harder, easier = scores.step_order[np.array(np.triu_indices(n_items * m, 1))]
    # No subgroup can show an excess larger than the count of all who pass the harder step alone.
    only_harder = scores.joint[harder, harder] - scores.joint[harder, easier]
    possible = (harder // m != easier // m) & (only_harder / scores.n_persons > min_violation + MARGIN)
    padded = np.pad(np.packbits(scores.passes(), axis=1), [(0, 0), (0, -((scores.n_persons + 7) // 8) % 8)])
    bits, harder, easier = padded.view(np.uint64), harder[possible], easier[possible]
    found = gather([_swaps(scores, bits, given, harder, easier, min_violation) for given in range(n_items)])
    # crit was calibrated on the comparisons of one matrix, and on the largest significant statistic.
    comparisons = np.full(n_items, (n_items - 1) * (n_items - 2) * m**3)
    table = tally(scores, {**found, "statistic": found["statistic"] * found["significant"]}, comparisons)
    return Check("Non-intersection by P matrices", table, label_violations(scores, found), min_violation, None)


def _swaps(
    scores: Scores, bits: np.ndarray, item: int, harder: np.ndarray, easier: np.ndarray, min_violation: float
) -> Columns:
    """Find the violations among the passers and the failers of one item's steps."""
    m, joint = scores.n_steps, scores.joint
    others = (harder // m != item) & (easier // m != item)
    harder, easier, rows = harder[others], easier[others], joint[item * m : (item + 1) * m]
    among_passers = rows[:, harder] - rows[:, easier]
    overall = joint[harder, harder] - joint[easier, easier]
    excess = np.stack([overall - among_passers, among_passers])
    passed, step, pair = np.nonzero(excess / scores.n_persons > min_violation + MARGIN)
    given, a, b, count = item * m + step, harder[pair], easier[pair], excess[passed, step, pair]
    only_easier = joint[given, b] - _passing_all(bits, given, a, b)
    only_easier = np.where(passed, only_easier, joint[b, b] - joint[a, b] - only_easier)
    return {
        "easier_item": b // m,
        "easier_step": b % m,
        "harder_item": a // m,
        "harder_step": a % m,
        "given_item": given // m,
        "given_step": step,
        "given_passed": passed == 1,
        "size": count / scores.n_persons,
        "statistic": sign_test(only_easier, only_easier + count),
    }


def _passing_all(bits: np.ndarray, first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Count the persons who pass three steps, from one bit per person and step."""
    counts, batch = np.empty(len(first)), max(1, _WORDS_AT_ONCE // bits.shape[1])
    for start in range(0, len(first), batch):
        part = slice(start, start + batch)
        counts[part] = np.bitwise_count(bits[first[part]] & bits[second[part]] & bits[third[part]]).sum(axis=1)
    return counts
