"""Linear constraints written as text, in which ``*`` stands for many parameters."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
from patsy import DesignInfo, PatsyError

from explirt.design.naming import matches
from explirt.errors import ModelError, listing


def _split(text: str) -> Iterator[str]:
    """Split at the commas outside brackets, since a name has its own inside them."""
    depth, start = 0, 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            yield text[start:position]
            start = position + 1
    yield text[start:]


def expand_patterns(hypothesis: Any, names: Sequence[str]) -> Any:
    """Write ``"country[*] = 0"`` as one constraint for each name that it matches, and leave all else as it is."""
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return hypothesis
    expanded = []
    for text in (part for whole in texts for part in (_split(whole) if "*" in whole else [whole])):
        left, _, right = text.rpartition("=") if "=" in text else (text, "", "0")
        found = list(compress(names, matches([left.strip()], names))) if "*" in left else []
        expanded += [f"{name} = {right}" for name in found if name != right.strip()] or [text]
    return expanded


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]\w*", text))


def read_constraints(hypothesis: Any, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Give the matrix and the constants. patsy reads them whatever statsmodels' engine is, as it takes any name."""
    try:
        constraint = DesignInfo(names).linear_constraint(hypothesis)
    except (PatsyError, ValueError) as error:
        # The list is cut short, so names like those written come first: "ses" finds "mean[theta,ses]".
        written = _words(str(hypothesis))
        likeliest = sorted(names, key=lambda name: -len(_words(name) & written))
        raise ModelError(f"{error}\nThe parameters are {listing(likeliest, 12)}.") from None
    return constraint.coefs, constraint.constants
