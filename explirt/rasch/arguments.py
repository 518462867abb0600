"""Checks of the arguments that several methods take."""

from typing import Any

import numpy as np

from explirt.errors import ModelError


def require_count(argument: str, value: Any, least: int, most: float = np.inf) -> None:
    """Refuse anything but a whole number within these bounds."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        bounds = f"from {least} to {most}" if np.isfinite(most) else f"of {least} or more"
        raise ModelError(f"{argument}={value!r} must be a whole number {bounds}.")
