"""Plots for conditional Rasch analysis and the robustness of ranks."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.plots.axes import get_axes, literal, short

_Z = 1.96
_MOST_LABELS = 12
_GREY = "0.6"


def plot_model_check(thresholds: pd.DataFrame, ax: Any = None) -> Any:
    """Draw two groups' thresholds against each other, or those of more groups against the overall ones.

    ``thresholds`` is indexed by group, item and step. Points that differ at the 5% level are coloured, and the farthest
    are named.
    """
    ax, by = get_axes(ax, (5.6, 5.6)), thresholds.index.names[0]
    groups, one_step = thresholds.index.unique(0), len(thresholds.index.unique(2)) == 1
    estimate, se = (thresholds[name].to_numpy().reshape(len(groups), -1) for name in ("estimate", "se"))
    names = [str(item) if one_step else f"{item} {step}" for _, item, step in thresholds.index]
    if len(groups) == 2:
        (x, y), z = estimate, np.abs(estimate[1] - estimate[0]) / np.hypot(*se)
        ax.errorbar(x, y, _Z * se[1], _Z * se[0], fmt="none", ecolor="0.75", elinewidth=0.8, zorder=1)
        ax.set(xlabel=literal(f"Threshold, {by} {groups[0]}"), ylabel=literal(f"Threshold, {by} {groups[1]}"))
    else:
        x, y = thresholds["overall"].to_numpy(), estimate.ravel()
        z = np.abs(y - x) / se.ravel()
        names = [f"{name}, {group}" for name, group in zip(names, thresholds.index.get_level_values(0), strict=True)]
        ax.set(xlabel="Threshold, all persons", ylabel=literal(f"Threshold in each {by}"))
    size = 18 if len(x) < 100 else 7
    ax.scatter(x[z <= _Z], y[z <= _Z], size, color="C0", label="Agrees")
    ax.scatter(x[z > _Z], y[z > _Z], size, color="C3", marker="D", linewidths=0, label="Differs at the 5% level")
    _square(ax, min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1]))
    worst = [at for at in np.argsort(-np.abs(y - x)) if z[at] > _Z or (len(x) <= _MOST_LABELS and np.isfinite(z[at]))]
    _name_points(ax, [(x[at], y[at], names[at]) for at in worst[:_MOST_LABELS]])
    left_out = int(np.sum(~np.isfinite(z)))
    title = f"{left_out} without a finite estimate" if left_out else None
    ax.legend(frameon=False, loc="upper left", fontsize=8, title=title, title_fontsize=8)
    return ax


def plot_rank_ranges(table: pd.DataFrame, extremes: pd.DataFrame | None = None, ax: Any = None) -> Any:
    """Draw each group's range of ranks over item subsets, in the data and under the model."""
    table = table.sort_values("rank")
    ax, y = get_axes(ax, (6.4, 1.6 + 0.22 * len(table))), np.arange(len(table))
    # A bar covers whole ranks, so that a rank that never changes is still seen.
    for prefix, shift, colour, label in (
        ("", -0.17, "C0", "Data"),
        ("simulated_", 0.17, "C1", "Simulated from the model"),
    ):
        best, worst = table[f"{prefix}best"], table[f"{prefix}worst"]
        ax.barh(y + shift, worst - best + 0.6, 0.3, best - 0.3, color=colour, label=label)
    ax.plot(table["rank"], y - 0.17, "o", color="black", markersize=3.5, label="All items")
    if extremes is not None:
        ends = extremes.reindex(table.index)
        ax.hlines(y - 0.17, ends["favoured"], ends["disfavoured"], color=_GREY, linewidth=0.7, zorder=0)
        ax.plot(
            ends[["favoured", "disfavoured"]].to_numpy().ravel(),
            np.repeat(y - 0.17, 2),
            "|",
            color="0.3",
            label="Extreme item sets",
        )
    ax.set_yticks(y, [short(group, 32) for group in table.index], fontsize=8)
    ax.set(xlabel="Rank", xlim=(0.4, len(table) + 0.6), ylim=(len(table) - 0.4, -0.7))
    ax.set_xticks(_rank_ticks(len(table)))
    ax.legend(frameon=False, fontsize=8, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1)
    return ax


def plot_rank_against_rank(first: pd.Series, second: pd.Series, ax: Any = None) -> Any:
    """Draw two rankings of the same groups; a group above the diagonal does better in the second."""
    ax = get_axes(ax, (5.6, 5.6))
    ax.scatter(first, second, 16, color="C0")
    _square(ax, len(first) + 1, 0)
    moved = (first - second).abs().dropna().sort_values(ascending=False, kind="stable")
    _name_points(ax, [(first[group], second[group], group) for group in moved.index])
    ticks = _rank_ticks(len(first))
    ax.set(
        xticks=ticks,
        yticks=ticks,
        xlabel="Rank under the fitted model, all items",
        ylabel=literal(f"Rank, {second.name}"),
    )
    return ax


def _rank_ticks(count: int) -> list[int]:
    step = 1 if count <= 12 else 5 * (1 + count // 70)
    return sorted({1, *range(step, count + 1, step)})


def _square(ax: Any, start: float, stop: float) -> None:
    ax.plot([start, stop], [start, stop], color=_GREY, linewidth=0.8, zorder=0)
    ax.set(xlim=(start, stop), ylim=(start, stop), aspect="equal")


def _name_points(ax: Any, points: list[tuple[float, float, Any]]) -> None:
    """Label points in order of importance, away from the diagonal, skipping a label that would cover another."""
    taken: list[Any] = []
    for x, y, name in points:
        across, up = ax.transLimits.transform((x, y))
        for side in (-1, 1) if up > across else (1, -1):
            align = "left" if side > 0 else "right"
            text = ax.annotate(
                short(name, 32), (x, y), (4 * side, 0), textcoords="offset points", ha=align, va="center"
            )
            text.set(fontsize=7, in_layout=False)
            box, frame = text.get_window_extent(), ax.get_window_extent()
            if frame.x0 <= box.x0 and box.x1 <= frame.x1 and not box.count_overlaps(taken):
                taken.append(box)
                break
            text.remove()
