"""The optional packages, which are slow to import and may be absent.

Python 3.11 gets ArviZ 0 and later ones ArviZ 1. The calls that differ between the two are all here.
"""

import warnings
from importlib import import_module
from typing import Any

import numpy as np


def require(name: str) -> Any:
    """Import a module of the ``bayes`` extra, or say how to install it."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
            return import_module(name)
    except ImportError as error:
        raise ImportError(f'Bayesian methods need {name}. Install it with: pip install "explirt[bayes]"') from error


def _has_arviz_0() -> bool:
    return str(require("arviz").__version__).startswith("0.")


def smoothed_log_weights(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalised PSIS log weights for leaving each row out, and the rows' Pareto shapes."""
    with np.errstate(over="ignore"):
        if _has_arviz_0():
            return tuple(require("arviz").psislw(-log_likelihood))
        return tuple(require("arviz_stats.base").array_stats.psislw(log_likelihood))


def arviz_data(groups: dict[str, Any], **labels: Any) -> Any:
    """Return groups of arrays, by chain and draw, as ArviZ holds them; ``labels`` are its ``dims`` and ``coords``."""
    from_dict = require("arviz").from_dict
    return from_dict(**groups, **labels) if _has_arviz_0() else from_dict(groups, **labels)
