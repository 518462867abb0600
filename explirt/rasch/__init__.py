"""Conditional and loglinear Rasch analysis."""

from explirt.rasch.model import ConditionalRasch

__all__ = ["ConditionalRasch"]
