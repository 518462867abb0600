"""Diagnostic classification models."""

from explirt.dcm.model import DCM

__all__ = ["DCM"]
