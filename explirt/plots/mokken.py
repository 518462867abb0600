"""Plots for Mokken scale analysis."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from explirt.plots.axes import get_axes, gradient, literal, short


def plot_steps(curves: pd.DataFrame, item: Hashable, ax: Any = None) -> Any:
    """Draw the share that passes each step of an item against the rest score."""
    ax = _draw_curves(curves, "{} or higher", ax)
    ax.set(title=short(item, 55), ylabel="Share of the group", ylim=(-0.02, 1.02))
    return ax


def plot_pair(curves: pd.DataFrame, categories: pd.Index, ax: Any = None) -> Any:
    """Draw two items' mean scores against the rest score."""
    ax, top = _draw_curves(curves, "{}", ax), len(categories) - 1
    ticks = np.arange(0, top + 1, 1 + top // 11)
    if top > 1:
        ax.set_yticks(ticks, [short(label, 20) for label in categories[ticks]])
    ax.set(
        ylabel="Mean score" if top > 1 else f"Share scoring {short(categories[1], 25)}", ylim=(-top / 50, 1.02 * top)
    )
    return ax


def _draw_curves(curves: pd.DataFrame, label: str, ax: Any) -> Any:
    ax, by_curve = get_axes(ax), curves.groupby("curve", sort=False, observed=True)
    # Many steps get a gradient of colours, some of them named beside the plot.
    crowded, named_every = by_curve.ngroups > 6, 1 + (by_curve.ngroups - 1) // 12
    for number, (name, curve) in enumerate(by_curve):
        x = np.arange(len(curve))
        text = label.format(short(name, 40)) if number % named_every == 0 else None
        colour = gradient(number / by_curve.ngroups) if crowded else None
        (line,) = ax.plot(x, curve["estimate"], marker="o", markersize=4, color=colour, label=text)
        ax.fill_between(x, curve["lower"], curve["upper"], color=line.get_color(), alpha=0.18, linewidth=0)
    groups = curves[["rest_low", "rest_high"]].drop_duplicates().to_numpy()
    ticks = np.arange(0, len(groups), 1 + len(groups) // 13)
    ranges = [f"{low}\N{EN DASH}{high}" if high > low else str(low) for low, high in groups[ticks]]
    ax.set_xticks(ticks, ranges, rotation=45 if len(ticks) > 7 else 0)
    ax.set_xlabel("Rest score")
    ax.legend(frameon=False, **({"loc": "upper left", "bbox_to_anchor": (1, 1)} if crowded else {}))
    return ax


def plot_selection(table: pd.DataFrame | pd.Series, ax: Any = None) -> Any:
    """Draw each item's scale number at each lower bound; an unscalable item's cell is blank."""
    table = pd.DataFrame(table)
    margin = 1 + 0.07 * max(len(short(item, 40)) for item in table.index)
    ax = get_axes(ax, (max(4.5, margin + 0.45 * table.shape[1]), 1.2 + 0.2 * len(table)))
    # Items that stay together become neighbours.
    table = table.iloc[np.lexsort(np.where(table > 0, table, np.inf).T[::-1])]
    numbers = table.to_numpy()
    colours = np.ma.masked_where(numbers == 0, (numbers - 1) % 12)
    ax.pcolormesh(colours, cmap="Set3", vmin=-0.5, vmax=11.5, edgecolors="white", linewidth=0.5)
    for row, column in np.argwhere(numbers > 0):
        ax.text(column + 0.5, row + 0.5, str(numbers[row, column]), ha="center", va="center_baseline", fontsize=8)
    bounds = [f"{bound:.3g}" if isinstance(bound, float) else literal(bound) for bound in table.columns]
    ax.set_xticks(np.arange(table.shape[1]) + 0.5, bounds, fontsize=8)
    ax.set_yticks(np.arange(len(table)) + 0.5, [short(item, 40) for item in table.index], fontsize=8)
    ax.set(xlabel="Lower bound" if table.columns.name else None, ylim=(len(table), 0))
    return ax
