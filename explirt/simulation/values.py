"""Reading the parameter values that a user chose."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from explirt.design.naming import find
from explirt.design.table import label_text
from explirt.errors import ModelError, listing


def choose_values(params: Any, names: list[str], rng: np.random.Generator) -> pd.Series:
    """Give every parameter its value. An exact name beats a pattern, and a later pattern an earlier one."""
    if not isinstance(params, Mapping | pd.Series):
        raise ModelError(f"params takes a mapping from names to values. The parameters are {listing(names, 12)}.")
    values, position = np.full(len(names), np.nan), {name: at for at, name in enumerate(names)}
    for pattern, given in sorted(params.items(), key=lambda pair: "*" not in str(pair[0])):
        if isinstance(given, Mapping | pd.Series) and str(pattern).count("*") == 1:
            for label, value in given.items():
                name = pattern.replace("*", label_text(label))
                values[position[name] if name in position else find(name, names, "params")] = _number(value, name)
        else:
            at = find(pattern, names, "params")
            values[at] = given.rvs(size=len(at), random_state=rng) if hasattr(given, "rvs") else _number(given, pattern)
    if lacking := [names[at] for at in np.flatnonzero(~np.isfinite(values))]:
        raise ModelError(f"params has no finite value for {listing(lacking)}. Give each one; * matches any text.")
    return pd.Series(values, names)


def _number(value: Any, name: str) -> float:
    # A bare list is refused because labels sort as text, "i10" before "i2", which would misplace values quietly.
    if not isinstance(value, int | float | np.integer | np.floating):
        raise ModelError(
            f"params[{name!r}] must be a number, a scipy distribution, or a Series indexed by what one * stands for, "
            f"such as pd.Series(values, items); not {type(value).__name__}."
        )
    return float(value)
