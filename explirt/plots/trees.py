"""The diagram of an item tree."""

import textwrap
from collections.abc import Iterator
from itertools import count
from typing import Any

from explirt.data.paths import Vertex
from explirt.data.trees import ItemTree
from explirt.errors import ModelError
from explirt.plots.axes import get_axes, literal


def plot_tree(tree: ItemTree, ax: Any = None) -> Any:
    """Draw a tree with its root at the top, its branches numbered and its categories in boxes.

    Parameters
    ----------
    tree : ItemTree
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(tree, ItemTree):
        raise ModelError(f"plot_tree takes an ItemTree, not {type(tree).__name__}.")
    ax = get_axes(ax, (max(4.5, 1.15 * len(tree.categories)), 1.6 + 0.8 * len(tree.nodes)))
    _draw(ax, tree.root, 0, count())
    ax.margins(0.5 / (len(tree.categories) - 1), 0.15)
    ax.autoscale_view()
    ax.set_axis_off()
    return ax


def _draw(ax: Any, vertex: Vertex, depth: int, leaves: Iterator[int]) -> float:
    """Draw a vertex above the middle of its children, and return its horizontal place."""
    below = [_draw(ax, child, depth + 1, leaves) for child in vertex.children]
    x = (below[0] + below[-1]) / 2 if below else next(leaves)
    centred = {"ha": "center", "va": "center"}
    for branch, child_x in enumerate(below):
        ax.plot([x, child_x], [-depth, -depth - 1], color="0.5", linewidth=1)
        ax.text((x + child_x) / 2, -depth - 0.5, str(branch), bbox={"color": "white", "pad": 1}, **centred)
    shape, colour = ("round", "#dbe9f6") if below else ("square", "white")
    box = {"boxstyle": f"{shape},pad=0.45", "facecolor": colour, "edgecolor": "0.3"}
    ax.text(x, -depth, literal(textwrap.fill(str(vertex.label), 11)), bbox=box, **centred)
    return x
