"""Automated item selection: partitioning the items into scales."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from explirt.errors import DataError, ExplirtWarning, ModelError, listing, require_choice, warn
from explirt.inference.intervals import require_alpha
from explirt.mokken.partitions import Scales, best_partitions
from explirt.mokken.scores import MARGIN, Covariances, Scores


def select_items(scores: Scores, lower_bound: Any, search: str, alpha: float, seed: Any) -> pd.DataFrame:
    """Give each item's scale number, or 0, in a column for each lower bound."""
    require_choice("search", search, ["stepwise", "genetic"])
    bounds = _read_bounds(lower_bound)
    require_alpha(alpha)
    _require_seed(seed)
    # Searching in the order of the labels makes ties and random draws fall alike in any order of the items.
    order = scores.rank.argsort()
    covariances = scores.covariances.select(order)
    partitions = {bound: stepwise(covariances, bound - MARGIN, alpha) for bound in bounds}
    if search == "genetic":
        partitions = best_partitions(covariances, partitions, -special.ndtri(alpha), seed)
    numbers = np.zeros((scores.n_items, len(bounds)), np.int64)
    for column, bound in enumerate(bounds):
        for number, members in enumerate(partitions[bound], 1):
            numbers[order[members], column] = number
    return pd.DataFrame(numbers, scores.items, pd.Index(bounds, name="lower_bound"))


def items_below_bound(scores: Scores, numbers: pd.Series, bound: float) -> list:
    """List the items whose H in their finished scale is below the bound that let them in."""
    scales = [np.flatnonzero(numbers == number) for number in range(1, numbers.max() + 1)]
    return [item for at in scales for item in scores.items[at[scores.covariances.select(at).h(1) < bound - MARGIN]]]


def warn_below_bound(scores: Scores, table: pd.DataFrame) -> None:
    low = {bound: items_below_bound(scores, numbers, bound) for bound, numbers in table.items()}
    if places := [f"{listing(items)} at {bound:g}" for bound, items in low.items() if items]:
        warn(
            f"The stepwise search never rechecks an item, and these ended below the bound: {'; '.join(places)}. "
            "search='genetic' holds every item to the bound.",
            ExplirtWarning,
        )


def chosen_items(known: pd.Index, items: Any, number: int | None) -> Any:
    """Turn booleans or scale numbers by item into labels; anything else is taken to be labels already."""
    if isinstance(items, pd.DataFrame):
        raise DataError("This table has a column for each lower bound. Choose one, as in table[0.3].")
    if isinstance(items, Mapping):
        items = pd.Series(items).rename_axis(known.name)
    kind = items.dtype.kind if isinstance(items, pd.Series) else "O"
    # Where the labels are numbers, only the index's name tells a Series of scale numbers from one of labels.
    if kind == "b" or (kind in "iuf" and (items.index.name == known.name or known.dtype.kind not in "iuf")):
        wanted = 1 if number is None else number
        chosen = items.index[(items == wanted).to_numpy(bool, na_value=False)]
        if chosen.empty and kind != "b":
            raise DataError(f"No item is in scale {wanted!r}. Lower the bound, or choose another number.")
        return chosen
    if number is not None:
        raise ModelError("number= picks a scale from the result of select_items(), not from a list of items.")
    return items


def _require_seed(seed: Any) -> None:
    try:
        np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(f"seed={seed!r} is not valid. Give a whole number, 0 or more, or a Generator.") from None


def _read_bounds(lower_bound: Any) -> list[float]:
    bounds = list(lower_bound) if pd.api.types.is_list_like(lower_bound) else [lower_bound]
    if not bounds or not all(pd.api.types.is_number(bound) and 0 <= bound <= 1 for bound in bounds):
        raise ModelError(f"lower_bound={lower_bound!r} is not valid. Give one or more numbers from 0 to 1.")
    # Rounding lets table[0.45] find a bound that np.arange made.
    return list(dict.fromkeys(round(float(bound), 12) for bound in bounds))


def stepwise(covariances: Covariances, bound: float, alpha: float) -> Scales:
    """Mokken's (1971) search: start from the best free pair, and add the item that keeps H highest."""
    h, z = covariances.h(()), covariances.z(())
    first, second = np.triu_indices(len(h), 1)
    best_first = np.lexsort((-z[first, second], -h[first, second]))
    first, second = first[best_first], second[best_first]
    free, scales = np.ones(len(h), bool), []
    while (n_free := int(free.sum())) >= 2:
        n_tests = n_free * (n_free - 1) // 2
        significant = np.abs(z[first, second]) >= -special.ndtri(alpha / n_tests)
        starts = np.flatnonzero(free[first] & free[second] & significant & (h[first, second] >= bound))
        if starts.size == 0:
            break
        scales.append(_extend(covariances, [first[starts[0]], second[starts[0]]], free, bound, alpha, n_tests))
        free[scales[-1]] = False
    return scales


def _extend(
    covariances: Covariances, members: list[int], free: np.ndarray, bound: float, alpha: float, n_tests: int
) -> np.ndarray:
    """Add items to a starting pair, with a Bonferroni correction for all tests made for this scale."""
    observed, largest, variances = covariances.observed, covariances.largest, covariances.variances
    candidates = free & (observed[members[0]] >= 0)
    candidates[members] = False
    with_members, most_with_members = observed[members[0]].copy(), largest[members[0]].copy()
    within = most_within = 0.0
    while True:
        newest = members[-1]
        within, most_within = within + with_members[newest], most_within + most_with_members[newest]
        with_members += observed[newest]
        most_with_members += largest[newest]
        candidates &= observed[newest] >= 0
        candidates[newest] = False
        at = np.flatnonzero(candidates)
        n_tests += len(at)
        z = with_members[at] / np.sqrt(variances[at] * variances[members].sum() / (covariances.n_persons - 1))
        h = (within + with_members[at]) / (most_within + most_with_members[at])
        fits = (with_members[at] / most_with_members[at] >= bound) & (z >= -special.ndtri(alpha / n_tests))
        if not (fits := fits & (h >= bound)).any():
            return np.array(members)
        members.append(at[np.lexsort((-z, -h, ~fits))[0]])
