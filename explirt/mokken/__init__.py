"""Mokken scale analysis."""

from explirt.mokken.scale import Mokken

__all__ = ["Mokken"]
