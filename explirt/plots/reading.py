"""What the plots of a mixed model read from its results."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from explirt.errors import LimitError, ModelError
from explirt.measurement.items import Items
from explirt.measurement.rows import person_weights
from explirt.measurement.scores import posterior_places
from explirt.plots.axes import short

MOST_LABELS = 300


def require_glmm(result: Any) -> None:
    """Refuse anything but a fitted mixed model."""
    if getattr(result, "kind", None) != "glmm":
        raise ModelError("This plot takes the results of ei.glmm(...).fit(). The other models have their own methods.")


def chosen_items(result: Any, items: Any, most: float = np.inf) -> Items:
    """Give the items that were asked for, or all."""
    require_glmm(result)
    view: Items = result.item_view if items is None else result.item_view.take(items)
    if len(view) > most:
        raise LimitError(f"The plot has room for {most} items, not {len(view)}. Choose some with items=.")
    return view


def one_item(result: Any, item: Any) -> Items:
    """Give a single item."""
    view = chosen_items(result, item)
    if len(view) > 1:
        raise ModelError(f"This plot shows one item, not {len(view)}. Call it for each, with axes of its own.")
    return view


def axis_name(view: Items) -> str:
    """Name the horizontal axis of item curves."""
    used = np.flatnonzero(view.loads.any(axis=0))
    return short(view.factors[used[0]], 50) if len(used) == 1 else "Ability, along the item's own loadings"


def score_name(result: Any, view: Items) -> str:
    """Name the vertical axis of item curves."""
    response = result.model.recipe.response
    if response.family.support == "trials":
        return f"Probability of {short(response.categories[1], 30)}"
    return "Expected score, from 0" if view.curves.has_categories else f"Expected {short(response.name, 30)}"


def category_labels(result: Any, view: Items) -> list[Any]:
    """Give the user's codes of one item's categories."""
    response = result.model.recipe.response
    return list(response.categories[response.present[view.sets[0]]])


class Bins(NamedTuple):
    """One item's responses in bins of ability: each bin's mean place and score, and its share in each category."""

    places: np.ndarray
    scores: np.ndarray
    shares: np.ndarray


def observed_bins(result: Any, view: Items, count: int = 10) -> list[Bins]:
    """Bin each item's responses along its axis.

    A person is spread over the bins by their posterior distribution. Binning the scores themselves, which are shrunken
    and depend on the response, would make every item look too steep.
    """
    try:
        fitted = result.on()
    except ModelError:
        raise ModelError("The fit was saved without its data, so it has no points. Pass observed=False.") from None
    design, (item, labels), observed = fitted.design, fitted.design.items, fitted.design.observed
    centre, covariance = posterior_places(fitted, result.latent_scale, result.posterior_rule(fitted))
    found = []
    for j, axis, size in zip(labels.get_indexer(view.labels), view.axes, view.n_categories, strict=True):
        rows = np.flatnonzero(item == j)
        person, outcome = design.units.codes[rows], observed.codes[rows]
        y, trials, weight = observed.y[outcome], observed.trials[outcome], person_weights(design)[0][person]
        mean, sd = centre[person] @ axis, np.sqrt(np.maximum(covariance[person] @ axis @ axis, 1e-12))
        n_bins = int(np.clip(len(rows) // 20, 2, count))
        edges = mean.mean() + np.sqrt(mean.var() + np.mean(sd**2)) * special.ndtri(np.linspace(0, 1, n_bins + 1))
        z = (edges - mean[:, None]) / sd[:, None]
        share, density = np.diff(special.ndtr(z)), np.diff(np.exp(-z * z / 2)) / np.sqrt(2 * np.pi)
        total, places = weight * trials @ share, weight * trials @ (mean[:, None] * share - sd[:, None] * density)
        counts = [trials - y, y] if size == 2 else [y == k for k in range(size)]
        used = total > 0.05 * total.mean()
        means = np.vstack([places, weight * np.array([y, *counts]) @ share])[:, used] / total[used]
        found.append(Bins(means[0], means[1], means[2:]))
    return found
