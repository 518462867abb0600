"""Parameter names as users give them, where ``*`` matches any text."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from explirt.errors import ModelError, listing


def latent_name(factor: str) -> str:
    """Name a person's random effect as a place on the latent scale."""
    return "theta" if factor == "Intercept" else factor


def matches(patterns: Iterable[str], names: Sequence[str]) -> np.ndarray:
    """Mark the names that any of the patterns matches."""
    exact = set(patterns)
    wild = [".*".join(map(re.escape, pattern.split("*"))) for pattern in exact if "*" in pattern]
    rule = re.compile("|".join(wild) or "(?!)", re.DOTALL)
    return np.array([name in exact or rule.fullmatch(name) is not None for name in names], bool)


def values_of(values: Mapping[str, float], names: Sequence[str]) -> np.ndarray:
    """Look names up: an exact name wins, and then the last pattern. Those not given get NaN."""
    found = np.full(len(names), np.nan)
    for pattern in (pattern for pattern in values if "*" in pattern):
        found[matches([pattern], names)] = values[pattern]
    return np.array([values.get(name, value) for name, value in zip(names, found, strict=True)])


def find(pattern: str, names: Sequence[str], argument: str) -> np.ndarray:
    """Give the positions of the names that a pattern matches, refusing one that matches none."""
    found = [names.index(pattern)] if pattern in names else np.flatnonzero(matches([str(pattern)], names))
    if not len(found):
        close = difflib.get_close_matches(str(pattern), names, 3, 0.7)
        hint = f"Did you mean {listing(close)}?" if close else f"The parameters are {listing(names, 12)}."
        raise ModelError(f"{pattern!r}, named in {argument}, matches no parameter. {hint}")
    return np.asarray(found)
