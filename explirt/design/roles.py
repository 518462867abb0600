"""Reading the fitted data: which column is the person or the item, which rows are used, and their weights."""

import numpy as np
import pandas as pd

from explirt.data.frames import require_columns
from explirt.design.design import Roles
from explirt.design.encoding import factors_of, terms_of
from explirt.design.specification import Specification, bar_texts
from explirt.design.table import Table
from explirt.errors import DataError, DataWarning, ModelError, listing, warn


def _optional(spec: Specification, frame: pd.DataFrame) -> tuple[str, ...]:
    """Name the factors that serve only as domains or testlets: an item without one has no such effect."""
    domains, others = [], [*spec.response_texts, spec.parsed.fixed, spec.latent_regression or "1"]
    for bar in spec.parsed.bars:
        texts = bar_texts(bar)
        if bar.loadings:
            others += texts[: len(bar.loadings)]
            domains += texts[len(bar.loadings) :]
        elif bar.structure == "diag" and "1" not in terms_of(texts[0]):
            domains += texts
        else:
            others += texts
    needed = {*spec.variables(others, frame.columns), *spec.group_roles(), *spec.set_columns}
    needed |= {bar.by for bar in spec.parsed.bars if bar.by}
    names = []
    for factor in (factor for text in domains for factor in factors_of(text)):
        if factor.labelled:
            names.append(factor.labelled)
        elif factor.bare and not pd.api.types.is_numeric_dtype(frame[factor.bare].infer_objects()):
            names.append(factor.bare)
    return tuple(name for name in dict.fromkeys(names) if name not in needed)


def read_table(spec: Specification, frame: pd.DataFrame) -> tuple[Table, Roles]:
    """Code the columns of a model, drop the incomplete rows, and settle the roles."""
    response = spec.response_roles(frame.columns)
    named = {spec.person: "person=", spec.weights: "weights=", spec.freq_weights: "freq_weights="}
    needed = spec.predictor_roles(frame.columns) | spec.group_roles() | response
    needed |= {name: role for name, role in named.items() if name is not None}
    for name, role in (needed | ({spec.item: "item="} if spec.item else {})).items():
        require_columns(frame, [name], role)
    optional = _optional(spec, frame)
    table = Table.read(frame, needed, optional)
    answered = ~np.any([table.missing[name] for name in response if name in table.missing], axis=0)
    if lost := {name: count for name, mask in table.missing.items() if (count := np.sum(mask & answered))}:
        counts = ", ".join(f"{name!r} in {count}" for name, count in lost.items())
        warn(f"{len(frame) - len(table)} of {len(frame)} rows were dropped for missing values: {counts}.", DataWarning)
    for name in filter(None, (spec.weights, spec.freq_weights)):
        values = table.numbers(name, named[name])
        if values.min() < 0 or values.max() == 0:
            raise DataError(
                f"The weights in {name!r} must be positive or 0, but include {values.min():g}. Correct them."
            )
    person, unit = _person_and_unit(spec, table)
    for name in filter(None, (spec.weights, spec.freq_weights)):
        _require_person_weight(name, named[name], table, person, unit)
        if (positive := table.numbers(name, named[name]) > 0).sum() < len(positive):
            table = table.take(np.flatnonzero(positive[table[name].codes]))
    item = spec.item or ("item" if "item" in frame.columns else None)
    item_columns = [item] if item else []
    if item not in (None, "node") and "node" in frame.columns:
        item_columns.append("node")
    return table, Roles(person, unit, tuple(item_columns), optional)


def _person_and_unit(spec: Specification, table: Table) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Choose the person's columns, and those of the grouping factor that quadrature integrates over."""
    bars = spec.parsed.bars
    groupings = list({frozenset(bar.grouping): bar.grouping for bar in reversed(bars)}.values())[::-1]
    levels = {grouping: len(table.classes(grouping).first) for grouping in groupings}
    for grouping, count in levels.items():
        if count < 2 and not spec.fixed:
            raise ModelError(
                f"{':'.join(grouping)!r} has one level, so its variance cannot be estimated. Remove the term."
            )
    loaded = [grouping for grouping in groupings if any(b.loadings and set(b.grouping) == set(grouping) for b in bars)]
    named = sorted((grouping for grouping in groupings if grouping[-1] == (spec.person or "person")), key=len)
    if named or spec.person:
        person = named[0] if named else (str(spec.person),)
    else:
        person = loaded[0] if loaded else max(levels, key=levels.__getitem__, default=())
    if loaded or not groupings:
        return person, loaded[0] if loaded else person
    # The Laplace approximation is at its worst on the smallest groups, so any within persons get the quadrature.
    inside = [g for g in groupings if person not in groupings or set(person) <= set(g)]
    return person, max(inside, key=lambda grouping: (levels[grouping], -len(grouping)))


def _require_person_weight(name: str, role: str, table: Table, person: tuple[str, ...], unit: tuple[str, ...]) -> None:
    if person != unit:
        raise ModelError(
            f"{role} weighs each {':'.join(person)}, but the likelihood is integrated over {':'.join(unit)}. "
            "Use weights only where the innermost random effect is the person's."
        )
    if person:
        table.require_constant(name, person, role)


def read_weights(spec: Specification, table: Table, first: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Give each person's total weight and frequency; sampling weights are rescaled to average 1."""
    counts = weights = None
    if spec.freq_weights:
        weights = counts = table.numbers(spec.freq_weights, "freq_weights=")[table[spec.freq_weights].codes[first]]
        if (counts != np.round(counts)).any():
            raise DataError(
                f"The frequencies in {spec.freq_weights!r} must be whole numbers. For sampling weights use weights=."
            )
    if spec.weights:
        if len(groups := {frozenset(bar.grouping): ":".join(bar.grouping) for bar in spec.parsed.bars}) > 1:
            raise ModelError(
                f"weights= cannot be combined with random effects for several factors ({listing(groups.values())}): "
                "each level would need its own weights. Keep the person's effects alone, and allow for clusters "
                'with cov_type="cluster" or "replicate".'
            )
        sampling = table.numbers(spec.weights, "weights=")[table[spec.weights].codes[first]]
        weights = sampling / np.average(sampling, weights=counts) * (1.0 if counts is None else counts)
    return weights, counts
