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


def short(label: Any, width: int) -> str:
    """Keep the two ends of a long label, such as an item's wording, which would else crowd out the plot."""
    text, end = ":".join(map(str, label)) if isinstance(label, tuple) else str(label), width // 3
    return literal(text if len(text) <= width else f"{text[: width - end - 1]}\N{HORIZONTAL ELLIPSIS}{text[-end:]}")


def gradient(place: float) -> Any:
    """Give a colour for a place from 0 to 1, where there are too many things to name."""
    from matplotlib import colormaps

    return colormaps["viridis"](place)
