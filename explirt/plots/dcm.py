"""Plots of diagnostic classification models."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import LimitError, ModelError, listing
from explirt.plots.axes import get_axes, literal, short

_MOST_CLASSES = 16
_MOST_ROWS = 300


def _largest(sizes: np.ndarray) -> np.ndarray:
    return np.argsort(-sizes, kind="stable")[:_MOST_CLASSES]


def _choose(table: pd.DataFrame, labels: Any, argument: str) -> pd.DataFrame:
    if labels is not None:
        labels = list(labels) if pd.api.types.is_list_like(labels) else [labels]
        if unknown := [label for label in labels if label not in table.index]:
            raise ModelError(f"{argument} names {listing(unknown)}, but there are only {listing(table.index)}.")
        table = table.loc[labels]
    if not 0 < len(table) <= _MOST_ROWS:
        raise LimitError(
            f"The plot takes 1 to {_MOST_ROWS} {argument}, not {len(table)}. Choose some with {argument}=."
        )
    return table


def _label_columns(ax: Any, labels: Any) -> None:
    texts = [short(label, 24) for label in labels]
    crowded = max(map(len, texts)) * len(texts) > 48
    ax.set_xticks(
        range(len(texts)), texts, **({"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {})
    )


def _heat_map(table: pd.DataFrame, label: str, ax: Any) -> Any:
    ax = get_axes(ax, (max(6.4, 2 + 0.45 * table.shape[1]), 1.8 + 0.22 * len(table)))
    image = ax.imshow(table.to_numpy(), cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    for (row, column), value in np.ndenumerate(table.to_numpy()):
        ax.text(
            column, row, f"{value:.2f}", ha="center", va="center", size=7, color="white" if value > 0.6 else "black"
        )
    _label_columns(ax, table.columns)
    ax.set_yticks(range(len(table)), [short(name, 32) for name in table.index])
    ax.set_ylabel(literal(table.index.name or ""))
    ax.figure.colorbar(image, ax=ax, label=label, aspect=max(10, len(table)))
    return ax


def plot_class_sizes(profiles: pd.DataFrame, sizes: np.ndarray, ax: Any = None) -> Any:
    """Draw the largest classes as bars, each beside dots for the attributes that it has mastered."""
    shown, n_attributes = _largest(sizes), profiles.shape[1]
    ax = get_axes(ax, (max(6.4, 4 + 0.3 * n_attributes), 2.2 + 0.25 * len(shown)))
    rows, step = np.arange(len(shown)), sizes.max() * min(0.1, 1 / n_attributes)
    places, held = step * (np.arange(n_attributes) - n_attributes), profiles.to_numpy(bool)[shown]
    ax.bar_label(ax.barh(rows, sizes[shown]), fmt="{:.1%}", padding=3)
    ax.scatter(*np.meshgrid(places, rows), s=70, c=np.where(held, "0.2", "white").ravel(), edgecolors="0.2")
    ax.set_xticks(
        places, [short(name, 24) for name in profiles.columns], rotation=45, ha="right", rotation_mode="anchor"
    )
    ax.set(yticks=[], xlim=(places[0] - step, 1.2 * sizes.max()), ylim=(len(shown) - 0.4, -0.6))
    ax.spines[:].set_visible(False)
    which = "each profile" if len(shown) == len(sizes) else f"the {len(shown)} largest of {len(sizes)} profiles"
    ax.set_title(f"Share of persons in {which} (filled: mastered)", size="medium")
    return ax


def plot_mastery(mastery: pd.DataFrame, persons: Any = None, ax: Any = None) -> Any:
    """Draw persons' probabilities of mastery, from a frame of persons by attributes."""
    return _heat_map(_choose(mastery, persons, "persons"), "P(mastery)", ax)


def plot_item_probabilities(table: pd.DataFrame, sizes: np.ndarray, items: Any = None, ax: Any = None) -> Any:
    """Draw a frame of items by classes, for the largest classes, in order of how many attributes they have."""
    shown = sorted(_largest(sizes), key=lambda position: (table.columns[position].count("1"), position))
    ax = _heat_map(_choose(table, items, "items").iloc[:, shown], "P(right answer)", ax)
    ax.set_xlabel("class" if len(shown) == len(sizes) else f"class (the {len(shown)} largest of {len(sizes)})")
    return ax


def plot_score_check(counts: pd.DataFrame, statistic: float, pvalue: float, ax: Any = None) -> Any:
    """Draw the ``observed`` persons at each raw score over the ``expected`` and a band, ``lower`` to ``upper``."""
    ax = get_axes(ax)
    ax.fill_between(
        counts.index, counts["lower"], counts["upper"], alpha=0.25, linewidth=0, label="95% of replications"
    )
    ax.plot(counts.index, counts["expected"], label="expected")
    ax.plot(counts.index, counts["observed"], "o", color="black", markersize=4, label="observed")
    ax.set(xlabel="raw score", ylabel="persons", title=f"Chi-square {statistic:.1f}, predictive p-value {pvalue:.3f}")
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return ax
