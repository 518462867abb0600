"""Plots of a mixed model's estimates: the Wright map, loadings, random effects and scores."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from explirt.errors import DataError, ModelError, require_choice
from explirt.inference.intervals import require_alpha
from explirt.measurement.items import Items
from explirt.measurement.precision import factor_line
from explirt.measurement.rows import person_weights
from explirt.plots import reading
from explirt.plots.axes import get_axes, gradient, short

_PREDICTORS = np.linspace(-25, 25, 1001)
_MOST_NAMED_LEVELS = 80
_MOST_LEVELS = 2000


def plot_wright_map(
    result: Any, items: Any = None, *, factor: str | None = None, method: str = "eap", ax: Any = None
) -> Any:
    """Draw the persons' scores beside the places at which each item's steps are passed with probability 1/2.

    Parameters
    ----------
    result : GLMMResults
    items : list, optional
        By default all that measure the factor, from the lowest to the highest.
    factor : str, optional
        By default ``theta``, or else the first. The others lie where they are expected to, given this one.
    method : str
        Of ``scores``. Those that are not finite are left out.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
        A step far outside the persons' range is an arrowhead at the edge.
    """
    view = reading.chosen_items(result, items)
    if not view.curves.has_categories or view.curves.family.name == "nominal":
        raise ModelError(f"A Wright map needs ordered categories, which the {view.curves.family.name} family lacks.")
    k, line = factor_line(view, result.latent_population, factor)
    factor, mean = view.factors[k], result.latent_population.mean
    if items is None:  # No item loads on a higher-order factor, and all measure it.
        own = view.loads[:, k] if view.loads[:, k].any() else slice(None)
        view = reading.chosen_items(result, list(view.labels[own]), reading.MOST_LABELS)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = mean[k] + (_halfway(view) - view.predictor(mean)) / (view.slopes @ line)[:, None]
    order = np.argsort(pd.DataFrame(steps).median(axis=1).to_numpy())
    scores, weights = result.scores(method)[factor].to_numpy(), person_weights(result.model.design)[0]
    scores, weights = scores[np.isfinite(scores)], weights[np.isfinite(scores)]
    heights, edges = np.histogram(scores, int(np.clip(np.sqrt(len(np.unique(scores))) * 1.5, 5, 30)), weights=weights)
    labels, room = [short(label, 24) for label in view.labels[order]], max(len(view) / 3, 2.0)
    ax = get_axes(ax, (max(6.4, 2.5 + 0.16 * len(view)), 4.4 + 0.06 * max(map(len, labels))))
    ax.barh(edges[:-1], -room * heights / heights.max(), np.diff(edges), -1, align="edge", color="0.7", ec="white")
    ax.axvline(-1, color="0.3", linewidth=0.8)
    low, high = edges[0] - np.ptp(edges) / 2, edges[-1] + np.ptp(edges) / 2
    shown, x = pd.DataFrame(np.clip(steps[order], low, high)), np.arange(len(view))
    ax.vlines(x, shown.min(axis=1), shown.max(axis=1), color="0.8", linewidth=0.8, zorder=1)
    for step, y in enumerate(shown.to_numpy().T):
        colour = gradient(0.85 * step / max(shown.shape[1] - 1, 1)) if shown.shape[1] > 1 else "C0"
        ax.plot(x, np.where((y > low) & (y < high), y, np.nan), "o", color=colour, markersize=5, label=str(step + 1))
        ax.plot(x[y == low], y[y == low], "v", x[y == high], y[y == high], "^", color=colour)
    if 1 < shown.shape[1] <= 12:
        ax.legend(title="Step", frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", reverse=True)
    ax.set_xticks(x, labels, rotation=90, fontsize=8)
    ax.text(-1 - room / 2, -0.02, "Persons", ha="center", va="top", transform=ax.get_xaxis_transform())
    ax.set(ylabel=short(factor, 50), xlim=(-1 - 1.05 * room, len(view)))
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    return ax


def _halfway(view: Items) -> np.ndarray:
    """Find, as items by steps, the predictor at which a category or a higher one has probability 1/2."""
    found = np.full((len(view), view.n_categories.max() - 1), np.nan)
    for s in np.unique(view.sets):
        below = np.cumsum(view.curves.evaluate(np.array([s]), _PREDICTORS[None])[0, :, 0], axis=0)
        for step in range(view.curves.sizes[s] - 1):
            found[view.sets == s, step] = np.interp(-0.5, -below[step], _PREDICTORS, -np.inf, np.inf)
    return found


def plot_loadings(result: Any, items: Any = None, *, standardized: bool | None = None, ax: Any = None) -> Any:
    """Draw the loadings: as bars for one factor, and for several as a grid in which items that share factors adjoin.

    Parameters
    ----------
    result : GLMMResults
    items : list, optional
    standardized : bool, optional
        Draw ``standardized_loadings``, or else the slopes of the predictor. By default the former, where the family
        has them.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    view = reading.chosen_items(result, items, reading.MOST_LABELS)
    used = view.loads.any(axis=0)
    factors, loads, values = np.array(view.factors)[used], view.loads[:, used], view.slopes[:, used]
    if standardized is None:
        standardized = view.curves.family.name != "nominal" and view.curves.family.support != "counts"
    if standardized:
        values = result.standardized_loadings().loc[view.labels, factors].to_numpy()
    order, name = np.lexsort(~loads.T[::-1]), "Standardised loading" if standardized else "Slope"
    values, labels = np.where(loads, values, np.nan)[order], [short(label, 32) for label in view.labels[order]]
    width = 2.2 + 0.07 * max(map(len, labels)) + max(0.55 * len(factors), 2.5)
    ax = get_axes(ax, (width, max(3.0, 1.6 + 0.17 * len(view))))
    if len(factors) == 1:
        ax.barh(np.arange(len(view)), values[:, 0], color=np.where(values[:, 0] < 0, "C3", "C0"))
        ax.set(xlabel=f"{name} on {short(factors[0], 30)}")
    else:
        top = 1.0 if standardized else np.nanmax(np.abs(values))
        image = ax.imshow(values, cmap="RdBu", vmin=-top, vmax=top, aspect="auto", interpolation="nearest")
        for row, column in np.argwhere(np.isfinite(values)):
            colour = "white" if abs(values[row, column]) > 0.6 * top else "black"
            ax.text(column, row, f"{values[row, column]:.2f}", ha="center", va="center_baseline", size=7, color=colour)
        names = [short(factor, 24) for factor in factors]
        ax.set_xticks(range(len(factors)), names, rotation=45, ha="right", rotation_mode="anchor")
        ax.figure.colorbar(image, ax=ax, label=name, aspect=max(12, len(view)))
    ax.set_yticks(range(len(view)), labels, fontsize=8)
    ax.set_ylim(len(view) - 0.5, -0.5)
    return ax


def plot_ranef(
    result: Any, group: str | None = None, effect: str | None = None, *, alpha: float = 0.05, ax: Any = None
) -> Any:
    """Draw one random effect of each level in order of size, with intervals from the conditional SDs.

    Parameters
    ----------
    result : GLMMResults
    group : str, optional
        As for ``ranef``.
    effect : str, optional
        A column of ``ranef``; the first by default.
    alpha : float
        The intervals have the probability ``1 - alpha``. Those that exclude 0 are coloured.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
        Up to 80 levels are named. Of more than 2,000, that many are drawn, at even steps of rank.
    """
    reading.require_glmm(result)
    require_alpha(alpha)
    table = result.ranef(group)
    effect = table.columns[0] if effect is None else effect
    require_choice("effect", effect, table.columns[: table.shape[1] // 2])
    count, named = len(table), len(table) <= _MOST_NAMED_LEVELS
    ranks = np.linspace(0, count - 1, min(count, _MOST_LEVELS)).round().astype(int)
    table = table.sort_values(effect).iloc[ranks]
    x, reach = table[effect].to_numpy(), special.ndtri(1 - alpha / 2) * table[f"{effect}_se"].to_numpy()
    ax = get_axes(ax, (6.4, max(3.0, 1.2 + 0.15 * count) if named else 4.8))
    colours = np.where(np.abs(x) > reach, "C0", "0.7")
    ax.hlines(ranks + 1, x - reach, x + reach, colors=colours, linewidth=1.2 if named else 0.6)
    ax.plot(x, ranks + 1, "o", color="black", markersize=3.5 if named else 1)
    ax.axvline(0, color="0.3", linewidth=0.8, linestyle=":")
    level = short(tuple(table.index.names), 30)
    if named:
        ax.set_yticks(ranks + 1, [short(label, 32) for label in table.index], fontsize=8)
    ax.set(xlabel=f"{short(effect, 30)}, with {100 * (1 - alpha):g}% intervals", ylim=(0.3, count + 0.7))
    ax.set_ylabel(level if named else f"Rank of {level}")
    return ax


def plot_scores(first: pd.Series, second: pd.Series, names: Any = None, *, ax: Any = None) -> Any:
    """Draw two sets of scores against each other, with their correlation and the line on which they are equal.

    Parameters
    ----------
    first, second : Series
        Indexed by person, such as ``result.scores()["theta"]``. Persons with a finite score in both are drawn.
    names : pair of str, optional
        For the axes; by default the Series' names, if they differ.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    if not all(isinstance(s, pd.Series) and s.index.is_unique and s.dtype.kind in "iuf" for s in (first, second)):
        raise DataError('The scores must be Series of numbers, one for each person, such as result.scores()["theta"].')
    if names is None:
        alike = first.name == second.name or first.name is None or second.name is None
        names = ("First scores", "Second scores") if alike else (first.name, second.name)
    if not pd.api.types.is_list_like(names) or len(names) != 2:
        raise ModelError("names= takes two labels, one for each axis.")
    pairs = pd.concat([first, second], axis=1, join="inner").to_numpy(float, na_value=np.nan)
    x, y = pairs[np.isfinite(pairs).all(axis=1)].T
    if len(x) < 2:
        raise DataError("Fewer than two persons have a finite score in both sets. Check that the ids are of one type.")
    ax, many = get_axes(ax, (5.0, 5.0)), len(x) > 500
    ax.plot(x, y, "o", markersize=2 if many else 4, alpha=0.4 if many else 0.7, markeredgewidth=0, rasterized=many)
    ax.axline((x.mean(), x.mean()), slope=1, color="0.5", linewidth=0.8, zorder=0)
    ax.set(xlabel=short(names[0], 50), ylabel=short(names[1], 50))
    ax.set_title(f"r = {pd.Series(x).corr(pd.Series(y)):.3f}, {len(x):,} persons", size="medium")
    return ax
