"""The usual sequence of checks, with its findings in words."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from explirt.errors import DataError, LimitError, ModelError, listing
from explirt.inference.summary import Summary
from explirt.mokken.association import first_round
from explirt.mokken.groups import group_size
from explirt.mokken.intersection import check_p_matrices, check_rest_scores
from explirt.mokken.monotonicity import check_monotonicity
from explirt.mokken.ordering import check_ordering
from explirt.mokken.reading import reversed_items
from explirt.mokken.reliability import reliability
from explirt.mokken.scalability import guttman_errors, scalability
from explirt.mokken.scores import MARGIN, Scores
from explirt.mokken.selection import items_below_bound, select_items
from explirt.mokken.violations import MIN_VIOLATION, Check

_Finding = tuple[dict[str, pd.Series], str]


def summarize(scores: Scores, n_dropped: int, lower_bound: float, min_size: int | None) -> Summary:
    """Run every check on all of the scale's items."""
    if not (pd.api.types.is_number(lower_bound) and 0 <= lower_bound <= 1):
        raise ModelError(f"lower_bound={lower_bound!r} is not valid. Give one number from 0 to 1.")

    def by_groups(check: Callable[[Scores, int, float], Check], column: str) -> _Finding:
        return _by_crit(check(scores, group_size(scores, min_size), MIN_VIOLATION), column)

    h, errors = scalability(scores), guttman_errors(scores)
    steps: dict[str, Callable[[], _Finding]] = {
        "Item selection": lambda: _selection(scores, lower_bound),
        "Monotonicity": lambda: by_groups(check_monotonicity, "monotone"),
        "Local independence": lambda: _association(scores),
        "Non-intersection by P matrices": lambda: _by_crit(check_p_matrices(scores, MIN_VIOLATION), "pmatrix"),
        "Non-intersection by rest scores": lambda: by_groups(check_rest_scores, "restscore"),
        "Invariant item ordering": lambda: _ordering(scores, min_size),
    }
    table, notes = h.items[["H", "se"]], []
    for name, step in steps.items():
        try:
            columns, finding = step()
        except (DataError, LimitError) as reason:
            columns, finding = {}, f"not checked. {reason}"
        table = table.assign(**columns)
        notes.append(f"{name}: {finding}")
    weak = h.items.index[h.items["H"] < lower_bound - MARGIN]
    low = f"H is below {lower_bound:g} for {_all(weak)}." if len(weak) else f"Every item's H reaches {lower_bound:g}."
    notes.insert(0, f"Scalability: {_grade(h.total, 'the items form no scale', 'the scale is')}. {low}")
    if len(against := reversed_items(scores)):
        notes.insert(1, f"Keying: check {_all(against)}, which the other items suggest may be reverse-keyed.")
    notes.append(f"Persons: {errors['outlier'].sum()} have more than {errors.attrs['fence']:g} Guttman errors.")
    notes.append(
        "The columns monotone, pmatrix and restscore hold crit, which is harmless below 40 and serious above 80; flags "
        "counts signs of local dependence, and ordering the items with which an item changes places."
    )
    facts: dict[str, Any] = {"Persons": scores.n_persons, "Items": scores.n_items, "H": h.total, "SE of H": h.total_se}
    facts |= {f"Reliability, {name}": value for name, value in reliability(scores).items()}
    facts["Incomplete persons left out"] = n_dropped
    return Summary("Mokken scale analysis", facts, {"Items": table}, notes)


def _all(items: Any) -> str:
    return listing(items, len(items))


def _grade(coefficient: float, below: str, above: str) -> str:
    grades = [grade for least, grade in [(0.5, "strong"), (0.4, "moderate"), (0.3, "weak")] if coefficient >= least]
    return f"{above} {grades[0]}" if grades else below


def _selection(scores: Scores, lower_bound: float) -> _Finding:
    numbers = select_items(scores, [lower_bound], "stepwise", 0.05, None).iloc[:, 0]
    sizes = numbers[numbers > 0].value_counts().sort_index()
    found = f"{len(sizes)} scale{'s' * (len(sizes) > 1)} of {listing(sizes, 99)} items" if len(sizes) else "no scale"
    text = f"the stepwise search at {lower_bound:g} finds {found}."
    if len(sizes) and (numbers == 0).any():
        text += f" Unscalable: {_all(numbers.index[numbers == 0])}."
    if low := items_below_bound(scores, numbers, lower_bound):
        text += f" Below the bound in their finished scale: {_all(low)}."
    if (numbers != 1).any():
        text += " The checks below take all items as one scale; use subscale() to check a selected one."
    return {"scale": numbers}, text


def _by_crit(check: Check, column: str) -> _Finding:
    table = check.summary_frame()
    crit = table["crit"]
    verdicts = {
        "seriously violated by": crit > 80,
        "in doubt for": crit.between(40, 80),
        "no comparison was possible for": table["comparisons"] == 0,
    }
    parts = [f"{verdict} {_name(rows)}" for verdict, rows in verdicts.items() if rows.any()]
    if (crit < 40).all() and table["comparisons"].any():
        parts.insert(0, "no item fails")
    return {column: crit}, "; ".join(parts) + "."


def _name(marked: pd.Series) -> str:
    return "every item" if marked.all() else _all(marked.index[marked])


def _association(scores: Scores) -> _Finding:
    """Report the first round only: from a few thousand persons, the later ones remove most items of a sound scale."""
    indices = first_round(scores)
    flags, flagged = indices.flags.sum(axis=1), indices.flagged()
    if not flags.any():
        return {"flags": flags}, "no item is flagged."
    text = f"in doubt for {_name(flags == flags.max())}, with the most flags"
    for index, sign in [("W1", "positive"), ("W3", "negative")]:
        for pair in flagged[flagged["index"] == index].sort_values("value").tail(1).itertuples():
            text += f"; {sign} dependence is most marked for {_all([pair.item])} with {_all([pair.other_item])}"
    caution = "Flags mark outliers and are no test: sound scales get some too, so check the items' content."
    return {"flags": flags}, f"{text}. {caution}"


def _ordering(scores: Scores, min_size: int | None) -> _Finding:
    result = check_ordering(scores, group_size(scores, min_size))
    table = result.summary_frame()
    unchecked = table["comparisons"] == 0
    if unchecked.all():
        raise DataError("No pair of items has two rest-score groups. Lower min_size.")
    text = f"holds only without {_all(result.removed)}" if result.removed else "no item fails"
    if unchecked.any():
        text += f"; no comparison was possible for {_name(unchecked)}"
    accuracy = f"{result.ht:.2f}, {_grade(result.ht, 'too low to order the items', 'so the ordering is')}"
    return {"ordering": table["conflicts"]}, f"{text}. HT is {'undefined' if pd.isna(result.ht) else accuracy}."
