"""The errors and warnings that explirt raises."""

import os
import sys
import warnings
from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any


class ExplirtError(ValueError):
    """Base class of explirt's errors."""


class DataError(ExplirtError):
    """The data cannot be used as they are."""


class FormulaError(ExplirtError):
    """The formula cannot be read."""


class ModelError(ExplirtError):
    """The model or the request is not valid, or the data cannot identify it."""


class LimitError(ExplirtError):
    """The job is past one of the stated limits."""


class ExplirtWarning(UserWarning):
    """Base class of explirt's warnings. Failures to converge use statsmodels' ``ConvergenceWarning``."""


class DataWarning(ExplirtWarning):
    """Something in the data was left out or looks wrong."""


class IdentificationWarning(ExplirtWarning):
    """Some parameters are only weakly determined."""


class AccuracyWarning(ExplirtWarning):
    """An approximation missed its target accuracy."""


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's line, however deep the call is."""
    package, level = os.path.dirname(__file__) + os.sep, 1
    frame: Any = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(values: Iterable[Any], most: int = 8) -> str:
    """Write labels for a message, cut short when there are many."""
    texts = [f"'{value}'" if isinstance(value, str) else str(value) for value in values]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def require_choice(argument: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a value that is not one of an argument's options."""
    options = list(choices)
    if not isinstance(value, Hashable):
        raise ModelError(f"{argument}= takes one of {listing(options, 20)}, not a {type(value).__name__}.")
    if value not in options:
        raise ModelError(f"{argument}={value!r} is not known. Use one of {listing(options, 20)}.")


def require_count(argument: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Refuse anything but a whole number within these bounds."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        bounds = f"from {least}" if most is None else f"from {least} to {most}"
        raise ModelError(f"{argument}={value!r} must be a whole number {bounds}.")
    return int(value)
