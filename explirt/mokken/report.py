"""The usual sequence of checks, with its findings in words."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from explirt.errors import DataError, LimitError, listing
from explirt.inference.summary import Summary
from explirt.mokken.reading import reversed_items
from explirt.mokken.scores import Scores
from explirt.mokken.selection import items_below_bound, select_items
from explirt.mokken.violations import Check

if TYPE_CHECKING:
    from explirt.mokken.scale import Mokken

_Finding = tuple[dict[str, pd.Series], str]


def summarize(scale: "Mokken", scores: Scores, lower_bound: float, min_size: int | None) -> Summary:
    """Run every check on all of the scale's items."""
    h, errors = scale.scalability(), scale.guttman_errors()
    steps: dict[str, Callable[[], _Finding]] = {
        "Item selection": lambda: _selection(scores, lower_bound),
        "Monotonicity": lambda: _by_crit(scale.monotonicity(min_size=min_size), "monotone"),
        "Local independence": lambda: _association(scale),
        "Non-intersection by P matrices": lambda: _by_crit(scale.non_intersection("pmatrix"), "pmatrix"),
        "Non-intersection by rest scores": lambda: _by_crit(
            scale.non_intersection("restscore", min_size=min_size), "restscore"
        ),
        "Invariant item ordering": lambda: _ordering(scale, min_size),
    }
    table, notes = h.items[["H", "se"]], []
    for name, step in steps.items():
        try:
            columns, finding = step()
        except (DataError, LimitError) as reason:
            columns, finding = {}, f"not checked. {reason}"
        table = table.assign(**columns)
        notes.append(f"{name}: {finding}")
    weak = h.items.index[h.items["H"] < lower_bound]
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
    facts |= {f"Reliability, {name}": value for name, value in scale.reliability().items()}
    facts["Incomplete persons left out"] = scale.n_dropped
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
    parts = [f"{verdict} {_all(table.index[rows])}" for verdict, rows in verdicts.items() if rows.any()]
    if (crit < 40).all() and table["comparisons"].any():
        parts.insert(0, "no item fails")
    return {column: crit}, "; ".join(parts) + "."


def _association(scale: "Mokken") -> _Finding:
    result = scale.conditional_association()
    text = f"conditional association removes {_all(result.removed)}." if result.removed else "no item is flagged."
    if result.removed:
        text += " Its flags are relative, so a long scale loses items even when the model holds."
    if not result.passed:
        text = "fails, since no set of four or more items is free of flags."
    return {"flags": result.summary_frame()["flags"]}, text


def _ordering(scale: "Mokken", min_size: int | None) -> _Finding:
    result = scale.item_ordering(min_size=min_size)
    table = result.summary_frame()
    if not table["comparisons"].any():
        raise DataError("No pair of items has two rest-score groups. Lower min_size.")
    text = f"holds only without {_all(result.removed)}" if result.removed else "no item fails"
    accuracy = _grade(result.ht, "too low to order the items", "so the ordering is")
    return {"ordering": table["conflicts"]}, f"{text}. HT is {result.ht:.2f}, {accuracy}."
