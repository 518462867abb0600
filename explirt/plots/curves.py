"""Curves of a mixed model's items along the latent scale."""

from typing import Any

import numpy as np

from explirt.errors import ModelError
from explirt.measurement.items import Items
from explirt.plots import reading
from explirt.plots.axes import get_axes, gradient, short

_MOST_NAMED = 10  # The colours of matplotlib's cycle.
_BESIDE = {"frameon": False, "loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}


def plot_item_curves(result: Any, items: Any = None, *, observed: bool | None = None, ax: Any = None) -> Any:
    """Draw items' expected scores against ability, with the observed means as points.

    Parameters
    ----------
    result : GLMMResults
    items : label or list, optional
        All by default. Up to ten are named; more are coloured by their expected score at the mean.
    observed : bool, optional
        By default points are drawn for up to five items.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    view = reading.chosen_items(result, items)
    (x, eta), name = _grid(result, view), reading.score_name(result, view)
    bins = reading.observed_bins(result, view) if (len(view) <= 5 if observed is None else observed) else []
    ax, y = get_axes(ax), view.curves.moments(view.sets, eta)[0]
    colours = _draw_lines(ax, x, y, view.labels, y[:, len(x) // 2] / np.maximum(view.n_categories - 1, 1))
    for own, colour in zip(bins, colours, strict=False):
        ax.plot(own.places, own.scores, "o", color=colour, markersize=4)
    ax.set(xlabel=reading.axis_name(view), ylabel=name)
    _name_lines(ax, view)
    _limit_scores(ax, view)
    return ax


def plot_category_curves(result: Any, item: Any, *, observed: bool = True, ax: Any = None) -> Any:
    """Draw the probability of each category of one item, with the observed proportions as points.

    Parameters
    ----------
    result : GLMMResults
    item : label
    observed : bool
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    view = reading.one_item(result, item)
    if not view.curves.has_categories:
        raise ModelError(f"The {view.curves.family.name} family has no categories. Use plot_item_curves.")
    (x, eta), labels, ax = _grid(result, view), reading.category_labels(result, view), get_axes(ax)
    colours = _draw_lines(ax, x, view.curves.evaluate(view.sets, eta)[0, : len(labels), 0], labels)
    for bins in reading.observed_bins(result, view) if observed else []:
        for shares, colour in zip(bins.shares, colours, strict=True):
            ax.plot(bins.places, shares, "o", color=colour, markersize=4)
    ax.set(xlabel=reading.axis_name(view), ylabel="Probability", ylim=(-0.02, 1.02), title=short(view.labels[0], 50))
    if len(labels) <= _MOST_NAMED:
        ax.legend(title="Category", **_BESIDE)
    return ax


def plot_information(
    result: Any, items: Any = None, *, factor: str | None = None, by_item: bool = False, ax: Any = None
) -> Any:
    """Draw the test's information with its standard error on a second scale, or each item's information.

    Parameters
    ----------
    result : GLMMResults
    items : list, optional
        Such as one booklet's; all by default.
    factor : str, optional
        As for ``test_information``.
    by_item : bool
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    view = reading.chosen_items(result, items)
    table = result.item_information(factor=factor) if by_item else result.test_information(factor=factor, items=items)
    ax, x = get_axes(ax), table.index.to_numpy()
    if by_item:
        y = table.to_numpy().T[table.columns.get_indexer(view.labels)]
        _draw_lines(ax, x, y, view.labels, x[y.argmax(axis=1)])
        _name_lines(ax, view)
    else:
        ax.fill_between(x, table["information"], alpha=0.15, linewidth=0)
        ax.plot(x, table["information"])
        right = ax.twinx()
        right.plot(x, table["se"], "--", color="0.3")
        right.set(ylabel="Standard error (dashed)", ylim=(0, np.nan_to_num(4 * table["se"].min(), posinf=1.0)))
        ax.set_title(f"{len(view)} items" if len(view) > 1 else short(view.labels[0], 50))
    ax.set(xlabel=short(table.index.name, 50), ylabel="Information", ylim=(0, None), xlim=(x[0], x[-1]))
    return ax


def plot_dif(result: Any, by: Any, item: Any, *, ax: Any = None, **options: Any) -> Any:
    """Draw one item's expected score in each group, on the scale that the other items set.

    Parameters
    ----------
    result : GLMMResults
    by : str or Series
    item : label
    ax : matplotlib Axes, optional
    **options
        Passed to ``dif_effects``, such as ``anchors``. The curves are maximum-likelihood ones unless
        ``method="score"``.

    Returns
    -------
    matplotlib Axes
        The reference group is black. Of more than ten groups, the four farthest from it are named.
    """
    view = reading.one_item(result, item)
    effects = result.dif_effects(by, items=list(view.labels), **{"method": "lr", **options})
    effects = effects.droplevel(list(range(view.labels.nlevels))).dropna(subset="slope")
    if len(effects) < 2:
        raise ModelError(f"Item {item!r} has a curve in fewer than two groups of {by!r}. Choose another item.")
    x = np.linspace((effects["mean"] - 3 * effects["sd"]).min(), (effects["mean"] + 3 * effects["sd"]).max(), 161)
    eta = effects["intercept"].to_numpy()[:, None] + np.outer(effects["slope"], x)
    ax, y = get_axes(ax), view.curves.moments(np.repeat(view.sets, len(eta)), eta)[0]
    named = 1 + np.argsort(-effects["unsigned"].to_numpy()[1:])[: None if len(y) <= _MOST_NAMED else 4]
    ax.plot(x, y[0], color="black", linewidth=2, zorder=3, label=short(effects.index[0], 24))
    for g in range(1, len(y)):
        style = {"label": short(effects.index[g], 24)} if g in named else {"color": "0.8", "lw": 0.7, "zorder": 1}
        ax.plot(x, y[g], **style)
    if len(y) == 2:
        ax.fill_between(x, *y, alpha=0.15, linewidth=0)
    ax.set(xlabel=reading.axis_name(view), ylabel=reading.score_name(result, view), title=short(view.labels[0], 50))
    ax.legend(title=short(effects.index.name, 24), **_BESIDE)
    _limit_scores(ax, view)
    return ax


def _grid(result: Any, view: Items) -> tuple[np.ndarray, np.ndarray]:
    """Give places that cover the persons along the items' axes, and each item's predictor there."""
    (mean, within, between), axes = result.latent_population, view.axes
    centre, sd = axes @ mean, np.sqrt(np.sum(axes @ (within + between) * axes, axis=1))
    reach = (3.5 if view.curves.has_categories else 2.5) * (sd if sd.max() > 1e-3 else 1.0)
    x = np.linspace(np.min(centre - reach), np.max(centre + reach), 161)
    return x, view.intercepts[:, None] + np.outer(np.sum(view.slopes * axes, axis=1), x)


def _draw_lines(ax: Any, x: np.ndarray, y: np.ndarray, labels: Any, order: np.ndarray | None = None) -> list[Any]:
    """Draw named lines, or many thin ones coloured by their rank in ``order``. Return the colours."""
    if len(y) <= _MOST_NAMED:
        return [ax.plot(x, line, label=short(label, 24))[0].get_color() for line, label in zip(y, labels, strict=True)]
    ranks = np.arange(len(y)) if order is None else order.argsort().argsort()
    colours = [gradient(0.9 * rank / len(y)) for rank in ranks]
    for line, colour in zip(y, colours, strict=True):
        ax.plot(x, line, color=colour, linewidth=0.8, alpha=0.8)
    return colours


def _name_lines(ax: Any, view: Items) -> None:
    if 1 < len(view) <= _MOST_NAMED:
        ax.legend(**_BESIDE)
    else:
        ax.set_title(f"{len(view)} items" if len(view) > 1 else short(view.labels[0], 50))


def _limit_scores(ax: Any, view: Items) -> None:
    if (top := view.n_categories.max() - 1) > 0:
        ax.set_ylim(-0.02 * top, 1.02 * top)
