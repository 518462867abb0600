"""Screening all items for differential item functioning."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from explirt.design.design import Design
from explirt.design.table import label_text
from explirt.errors import IdentificationWarning, ModelError, listing, warn
from explirt.inference.sampling import Sampling
from explirt.measurement.dif_effects import effect_sizes
from explirt.measurement.dif_likelihood import Point, Survey
from explirt.measurement.dif_tests import Expansion, ItemTests, Tester
from explirt.measurement.items import Items
from explirt.measurement.rows import person_weights
from explirt.numerics.progress import progress_bar

ADJUSTMENTS = ("holm", "bonferroni", "fdr_bh", "fdr_by")
_KINDS = {"": "joint", "uniform_": "uniform", "nonuniform_": "nonuniform"}


class Request(NamedTuple):
    """What `GLMMResults.dif` was asked, with items by position. ``purify`` is a significance level."""

    method: str
    items: list[int]
    freed: list[int]
    purify: float | None
    adjust: str
    progress: bool | None


def require_separable_effects(design: Design) -> None:
    """Refuse crossed effects that could be DIF themselves, since the tests take crossed effects as known."""
    recipe, table = design.recipe, design.table
    for term in (term for term in recipe.terms if not recipe.is_integrated(term)):
        of_items = table.classes(recipe.roles.item)
        if not any(all(table.is_constant(n, within) for n in term.bar.grouping) for within in (design.units, of_items)):
            raise ModelError(
                f"The effects {term.bar.text} belong neither to items nor to groups of persons, so they would absorb "
                "DIF. Refit without that term."
            )


def read_survey(design: Design, sampling: Sampling, group: np.ndarray, labels: pd.Index) -> Survey | None:
    """Describe the sample, unless the information alone gives the variance of the scores."""
    if sampling.cov_type == "nonrobust" and design.recipe.spec.weights is None:
        return None
    clusters = None if sampling.clusters is None else sampling.clusters[design.units.first]
    if clusters is not None:
        spans = pd.Series(clusters).groupby(group).nunique().drop(-1, errors="ignore")
        if len(lone := labels[spans.to_numpy() < 2]):
            raise ModelError(
                f"The groups {listing(lone)} of {labels.name!r} each lie in one cluster, so their sampling variance "
                "cannot be estimated. Use smaller clusters, or fit without cov_type."
            )
    return Survey(sampling, *person_weights(design), clusters)


def screen(
    tester: Tester, items: Items, groups: pd.Index, places: np.ndarray, request: Request
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the tests by item, and the effects by item and group."""
    freed, found = list(request.freed), {}
    point, columns = _null(tester, freed)
    while request.purify is not None:
        if (worst := _worst(tester, point, columns, request)) is None:
            break
        if 2 * (len(freed) + 1) > len(items):
            message = "Purification stopped at half the items, and the remaining anchors still show DIF."
            warn(f"{message} The data cannot say which items are fair: judge by effect sizes.", IdentificationWarning)
            break
        freed.append(worst)
        point, columns = _null(tester, freed, point.z)
    test = tester.by_scores if request.method == "score" else tester.by_refits
    shared = _expand(tester, point, [columns[item] for item in request.items if item not in freed])
    with progress_bar("DIF", request.progress, len(request.items), "item") as bar:
        for item in request.items:
            if item in freed:
                own_point, own = _null(tester, [other for other in freed if other != item], point.z)
                found[item] = test(_expand(tester, own_point, [own[item]]), *own[item])
            else:
                found[item] = test(shared, *columns[item])
            bar.update()
    sizes, labels = effect_sizes(tester.model, items, point.z, places, found), items.labels[request.items]
    row, group = np.indices((len(labels), len(groups))).reshape(2, -1)
    levels = [labels.get_level_values(k)[row] for k in range(labels.nlevels)]
    index = pd.MultiIndex.from_arrays([*levels, groups[group]])
    effects = pd.DataFrame({name: values.ravel() for name, values in sizes.items()}, index)
    table = _tabulate(list(found.values()), effects, groups, request.adjust).set_axis(labels)
    _warn_of_gaps(table)
    return table.assign(anchor=~np.isin(request.items, freed)), effects


def _null(tester: Tester, freed: list[int], start: np.ndarray | None = None) -> tuple[Point, dict[int, Any]]:
    point, columns = tester.null(freed, start)
    if not point.converged:
        raise ModelError(
            "The model with each group's own ability distribution did not converge, so there is nothing to test "
            "against. Merge small groups, give more anchors, or simplify the model."
        )
    return point, columns


def _expand(tester: Tester, point: Point, columns: list[list[np.ndarray]]) -> Expansion:
    return Expansion(tester, point, np.concatenate([point.free, *(part for own in columns for part in own)]))


def _worst(tester: Tester, point: Point, columns: dict[int, Any], request: Request) -> int | None:
    """Find the anchor with the clearest DIF, if that is significant. One at a time, since DIF spills onto others."""
    null = _expand(tester, point, list(columns.values()))
    tests = [tester.by_scores(null, *own).joint for own in columns.values()]
    pvalues = np.array([test.pvalue for test in tests])
    if not (_adjusted(pvalues, request.adjust) < request.purify).any():
        return None
    return list(columns)[np.lexsort((-np.array([test.statistic for test in tests]), pvalues))[0]]


def _adjusted(pvalues: np.ndarray, method: str) -> np.ndarray:
    """Adjust over the items that have a test. statsmodels' Holm runs the garbage collector, which outlasts a screen."""
    adjusted, order = pvalues.copy(), np.argsort(pvalues)[: np.isfinite(pvalues).sum()]
    if method.startswith("fdr_") and len(order):
        adjusted[order] = stats.false_discovery_control(pvalues[order], method=method.removeprefix("fdr_"))
    else:
        remaining = len(order) - np.arange(len(order)) * (method == "holm")
        adjusted[order] = np.minimum(np.maximum.accumulate(pvalues[order] * remaining), 1.0)
    return adjusted


def _tabulate(found: list[ItemTests], effects: pd.DataFrame, groups: pd.Index, adjust: str) -> pd.DataFrame:
    table: dict[str, Any] = {}
    for prefix, kind in _KINDS.items():
        statistic, df, pvalue = (np.array(part) for part in zip(*(getattr(t, kind)[:3] for t in found), strict=True))
        columns = {"statistic": statistic, "df": df, "pvalue": pvalue, "pvalue_adj": _adjusted(pvalue, adjust)}
        table |= {prefix + name: values for name, values in columns.items()}
    unsigned = np.nan_to_num(effects["unsigned"].to_numpy().reshape(len(found), -1), nan=-1.0)
    farthest = 1 + np.argmax(unsigned[:, 1:], axis=1)
    largest = effects.iloc[np.arange(len(found)) * len(groups) + farthest]
    table |= {"group": groups[farthest]}
    table |= {name: largest[name].to_numpy() for name in ("uniform", "nonuniform", "signed", "unsigned")}
    return pd.DataFrame(table | {"method": [tests.method for tests in found]})


def _warn_of_gaps(table: pd.DataFrame) -> None:
    if len(failed := table.index[table["method"] == "failed"]):
        warn(
            f"The refits for {listing(map(label_text, failed))} did not converge. Merge small groups.",
            ConvergenceWarning,
        )
    if len(untested := table.index[table["df"] == 0]):
        warn(
            f"{listing(map(label_text, untested))} cannot be tested: only one group answered, the model already has "
            "this DIF, or no other anchor measures the same factor.",
            IdentificationWarning,
        )
