"""The groups of persons that ``by=`` names."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import code_labels
from explirt.design.design import Design
from explirt.errors import DataError, DataWarning, LimitError, ModelError, listing, warn

MAX_GROUPS = 500
_SMALL_GROUP = 30


def _read(design: Design, by: Any) -> tuple[np.ndarray, pd.Index]:
    """Give each person's group, with -1 for none, and the groups' labels."""
    persons = design.unit_labels
    if isinstance(by, str):
        column = design.table.add(by, "by=")
        design.table.require_constant(by, design.recipe.roles.unit, "by=")
        return column.codes[design.units.first].astype(int), column.labels.rename(by)
    # The index must have the persons' name, or a column's row numbers could pass for their ids.
    if not (isinstance(by, pd.Series) and by.index.names == persons.names and by.index.is_unique):
        raise ModelError(
            f"by= takes the name of one column, or a Series with one value for each person and an index named "
            f"{listing(persons.names)}, such as data.groupby({list(persons.names)})['country'].first()."
        )
    codes, labels = code_labels(by.reindex(persons))
    return codes.astype(int), labels.rename("group" if by.name is None else by.name)


def person_groups(design: Design, by: Any) -> tuple[np.ndarray, pd.Index]:
    """Give each person's group, and the groups' labels; all are in one group without ``by``."""
    if by is None:
        return np.zeros(len(design.units.first), int), pd.Index([""])
    group, labels = _read(design, by)
    if len(lacking := design.unit_labels[group < 0]):
        raise DataError(f"{labels.name!r}, named in by=, is missing for {listing(lacking)}. Give each person a group.")
    if len(labels) > MAX_GROUPS:
        raise LimitError(f"by= takes at most {MAX_GROUPS} groups, and {labels.name!r} has {len(labels)}. Merge some.")
    return group, labels


def compared_groups(design: Design, by: Any, reference: Any) -> tuple[np.ndarray, pd.Index]:
    """Give each person's group, with the reference as 0 and -1 for none, and the groups' labels."""
    group, labels = _read(design, by)
    by = labels.name
    if len(labels) < 2:
        raise DataError(f"Column {by!r} has fewer than two groups among the fitted persons. Choose another column.")
    if reference is not None:
        if not pd.api.types.is_hashable(reference) or reference not in labels:
            raise ModelError(f"reference={reference!r} is not a group of {by!r}, which has {listing(labels)}.")
        order = np.argsort(labels != reference, kind="stable")
        group, labels = np.append(np.argsort(order), -1)[group], labels[order]
    lacking, *sizes = np.bincount(group + 1, design.counts)
    if np.median(sizes) < 5:
        raise DataError(f"Column {by!r} has {len(labels)} values, most with under 5 persons. Cut it into groups.")
    if lacking:
        warn(f"{lacking:.0f} persons have no value of {by!r}, and are left out of the DIF tests.", DataWarning)
    if len(small := labels[np.less(sizes, _SMALL_GROUP)]):
        message = f"The groups {listing(small)} of {by!r} have under {_SMALL_GROUP} persons, so the p-values are rough."
        warn(f"{message} Merge small groups.", DataWarning)
    return group, labels
