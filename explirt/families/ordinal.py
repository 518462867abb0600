"""What the families with a threshold between neighbouring categories share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from explirt.families.contract import Family, label


class Ordinal(Family):
    """A family whose own coefficients are thresholds."""

    support = "categories"

    def own_names(self, level: str, categories: Sequence[Any]) -> list[str]:
        return [label("threshold", level, f"{low}/{high}") for low, high in pairwise(categories)]

    def shift(self, size: int) -> np.ndarray:
        return -np.ones(size)
