"""The optional packages, which are slow to import and may be absent."""

import warnings
from importlib import import_module
from typing import Any


def require(name: str) -> Any:
    """Import a module of the ``bayes`` extra, or say how to install it."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
            return import_module(name)
    except ImportError as error:
        raise ImportError(f'Bayesian methods need {name}. Install it with: pip install "explirt[bayes]"') from error
