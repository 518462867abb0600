"""What all plots share."""

from typing import Any


def get_axes(ax: Any = None, size: tuple[float, float] = (6.4, 4.4)) -> Any:
    """Return the axes given, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("Plots need matplotlib. Install it with: pip install matplotlib") from None
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def literal(label: Any) -> str:
    """Keep a user's label as text: matplotlib reads dollar signs as maths and hides legend entries after ``_``."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
