"""Generalized linear mixed models and explanatory item response theory."""

from importlib import import_module
from typing import Any

# statsmodels sets filters for its warnings on import. Any later, they would override those that the user has set.
import statsmodels.tools.sm_exceptions  # noqa: F401

__version__ = "0.1.0"

# Each name is imported on first use, so that a script pays only for the methods it runs.
_HOMES = {
    "glmm": "models.glmm",
    "GLMM": "models.glmm",
    "compare": "inference.comparison",
    "invariance": "models.invariance",
    "pool": "inference.pooling",
    "load": "inference.storage",
    "to_long": "data.reshape",
    "ItemTree": "data.trees",
    "ConditionalRasch": "rasch",
    "Mokken": "mokken",
    "DCM": "dcm",
    "booklet_design": "simulation.booklets",
    "simulate": "simulation.responses",
    "Simulator": "simulation.responses",
    "run_study": "simulation.study",
}
_SUBPACKAGES = ("datasets", "errors", "plots")

__all__ = [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"explirt.{name}")
    if name in _HOMES:
        return getattr(import_module(f"explirt.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'explirt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
