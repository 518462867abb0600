"""Reading ``cov_type`` and ``cov_kwds`` against a design: which parts of the sample are independent."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas, code_labels, get_column
from explirt.design.design import Design
from explirt.design.table import Classes, Column
from explirt.errors import DataError, DataWarning, ModelError, listing, require_choice, warn
from explirt.inference.sandwich import REPLICATE_METHODS, replicate_factor

_KEYS = {"nonrobust": (), "HC0": (), "cluster": ("groups", "strata"), "replicate": ("weights", "method", "rho")}


@dataclass(frozen=True)
class Sampling:
    """How the covariance of the estimates is to be found.

    Attributes
    ----------
    description : str
        A sentence for the summary.
    df : int, optional
        For t tests.
    clusters : ndarray of int, by row, optional
        Absent where the units of the quadrature are themselves independent.
    strata : ndarray of int, by cluster, optional
    replicates : ndarray, replicates by units, optional
        Each row has the sum of the full weights.
    factor : float
        What multiplies the replicates' sum of squares.
    """

    cov_type: str
    description: str
    df: int | None = None
    clusters: np.ndarray | None = None
    strata: np.ndarray | None = None
    replicates: np.ndarray | None = None
    factor: float = 1.0


def read_sampling(design: Design, cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> Sampling:
    """Check the arguments of a fit, and refuse any combination that has no valid estimator."""
    weighted = design.recipe.spec.weights is not None
    cov_type = ("HC0" if weighted else "nonrobust") if cov_type is None else cov_type
    require_choice("cov_type", cov_type, _KEYS)
    if not isinstance(cov_kwds, Mapping | None):
        raise ModelError(f'cov_kwds must be a dict, such as {{"groups": "school"}}, not a {type(cov_kwds).__name__}.')
    options = dict(cov_kwds or {})
    if unused := [key for key in options if key not in _KEYS[cov_type]]:
        takers = [name for name, keys in _KEYS.items() if unused[0] in keys]
        cure = (
            f"Set cov_type={takers[0]!r}, or remove it."
            if takers
            else f"It takes {listing(_KEYS[cov_type]) or 'none'}."
        )
        raise ModelError(f"cov_type={cov_type!r} does not use {listing(unused)} in cov_kwds. {cure}")
    if cov_type == "cluster":
        return _read_clusters(design, **options)
    if cov_type == "replicate":
        return _read_replicates(design, **options)
    if cov_type == "HC0":
        return _outermost(design, weighted)
    caution = " They are not valid under sampling weights." if weighted else ""
    return Sampling(cov_type, f"Standard errors use the observed information.{caution}")


def _linked_rows(design: Design) -> dict[tuple[str, ...], Classes]:
    """Partition the rows by each factor whose rows are not independent: the person and those with random effects."""
    recipe = design.recipe
    groupings = [recipe.roles.person, *map(recipe.grouping_of, recipe.terms)]
    return {grouping: design.table.classes(grouping) for grouping in groupings if grouping}


def _split(inner: Classes, codes: np.ndarray) -> np.ndarray:
    """List the classes whose rows do not all have one code."""
    return np.unique(inner.codes[codes[inner.first][inner.codes] != codes])


def _outermost(design: Design, weighted: bool) -> Sampling:
    linked, roles = _linked_rows(design), design.recipe.roles
    outer = min(linked, key=lambda grouping: (len(linked[grouping].first), grouping != roles.unit), default=())
    name = ":".join(outer) or "rows"
    for grouping, classes in linked.items():
        if grouping != outer and len(_split(classes, linked[outer].codes)):
            raise ModelError(
                f"cov_type='HC0' needs independent groups, but {':'.join(grouping)!r} is crossed with {name!r}. "
                "Use the default errors or bootstrap(), or make one of the two a fixed effect."
            )
    caution = " They allow for the sampling weights, but not for clusters." if weighted else ""
    description = f"Standard errors are the sandwich (HC0) over {name}.{caution}"
    return Sampling("HC0", description, clusters=None if outer == roles.unit else linked[outer].codes)


def _read_labels(design: Design, given: Any, key: str) -> Column:
    """Code a column, or an array that matches the frame by position, over the rows used."""
    table, role = design.table, f"cov_kwds[{key!r}]"
    if isinstance(given, str):
        values = get_column(table.frame, given, role).iloc[table.rows]
    elif np.ndim(given) == 1 and len(given) in (len(table.frame), len(table)):
        values = pd.Series(given, name=key)
        values = values if len(values) == len(table) else values.iloc[table.rows]
    else:
        raise DataError(
            f"{role} must be one column name, or an array with a value for each of the frame's {len(table.frame)} "
            f"rows, but has the shape {np.shape(given)}. If it has a value for each person, merge it into the long "
            "frame and name the column. Clustering in two ways at once is not supported."
        )
    column = Column(*code_labels(values))
    if lacking := int((column.codes < 0).sum()):
        raise DataError(f"{values.name!r}, given as {role}, is missing in {lacking} rows. Fill it in, or drop them.")
    return column


def _read_clusters(design: Design, groups: Any = None, strata: Any = None) -> Sampling:
    if groups is None:
        raise ModelError('cov_type="cluster" needs the clusters, as in cov_kwds={"groups": "school"}.')
    column = _read_labels(design, groups, "groups")
    name, count = column.labels.name, len(column.labels)
    for grouping, classes in _linked_rows(design).items():
        if len(split := _split(classes, column.codes)):
            factor = ":".join(grouping)
            raise ModelError(
                f"The clusters in {name!r} split {factor} {listing(design.table.labels(grouping)[split], 4)}, whose "
                f"rows are not independent. Each {factor} must lie in one cluster: use larger clusters, make ids "
                "unique if they repeat across clusters, or make a crossed factor a fixed effect."
            )
    if count < 2:
        raise DataError(f"{name!r} has only one cluster, which says nothing of their variation. Use smaller clusters.")
    of_cluster, within = np.zeros(count, np.intp), ""
    if strata is not None:
        layers = _read_labels(design, strata, "strata")
        of_cluster[column.codes], within = layers.codes, f" in {len(layers.labels)} strata"
        if len(spanning := np.unique(column.codes[of_cluster[column.codes] != layers.codes])):
            raise DataError(
                f"The clusters {listing(column.labels[spanning], 4)} of {name!r} lie in several strata of "
                f"{layers.labels.name!r}. If their ids start again in each stratum, make them unique."
            )
        if len(lonely := layers.labels[np.bincount(of_cluster) < 2]):
            raise DataError(
                f"The strata {listing(lonely)} of {layers.labels.name!r} have a single cluster, so their variance "
                "cannot be estimated. Merge each with a similar stratum."
            )
    df = count - int(of_cluster.max()) - 1
    by = f" by {name}" if isinstance(groups, str) else ""
    description = f"Standard errors are clustered{by} ({count} clusters{within}), with t tests on {df} df."
    return Sampling("cluster", description, df, column.codes, of_cluster)


def _read_replicates(design: Design, weights: Any = None, method: Any = None, rho: Any = None) -> Sampling:
    if weights is None or method is None:
        raise ModelError(
            "cov_type='replicate' needs 'weights' in cov_kwds, a frame indexed by person with a column for each "
            f"replicate, and 'method', one of {listing(REPLICATE_METHODS)}."
        )
    require_choice("method", method, REPLICATE_METHODS)
    if method != "fay" and rho is not None:
        raise ModelError(f"method={method!r} does not use 'rho' in cov_kwds. Remove it, or use method='fay'.")
    if method == "fay" and not (isinstance(rho, Real) and 0 <= float(rho) < 1):
        raise ModelError(f"Fay's method needs 'rho' in cov_kwds, from 0 to below 1 (0.5 in PISA), not {rho!r}.")
    if others := [":".join(grouping) for grouping in _linked_rows(design) if grouping != design.recipe.roles.person]:
        raise ModelError(
            f"Replicate weights weigh persons, and cannot be combined with random effects for {listing(others)}: each "
            "level would need its own weights. Keep the person's effects alone, or use cov_type='cluster'."
        )
    replicates = _replicate_matrix(design, as_pandas(weights, "cov_kwds['weights']"))
    count, fay = len(replicates), f", rho = {rho:g}" if method == "fay" else ""
    description = (
        f"Standard errors come from {count} replicate weights ({REPLICATE_METHODS[method]}{fay}), "
        f"with t tests on {count - 1} df."
    )
    factor = replicate_factor(method, count, float(rho or 0))
    _check_spread(design, replicates, factor, f"{REPLICATE_METHODS[method]}{fay}")
    return Sampling("replicate", description, count - 1, replicates=replicates, factor=factor)


def _replicate_matrix(design: Design, frame: pd.DataFrame) -> np.ndarray:
    """Line up the replicate weights with the persons, and scale them as the full weights are."""
    persons, ids = design.unit_labels, list(design.recipe.roles.person)
    if ids and ids[-1] in frame.columns:  # A polars frame has no index.
        frame = frame.set_index(ids[-persons.nlevels :] if set(ids) <= set(frame.columns) else ids[-1])
    if (by := frame.index.name) in design.table.frame.columns and by not in ids:
        raise ModelError(
            f"The replicate weights are indexed by {by!r}, but the model's persons are {':'.join(ids) or 'its rows'}. "
            f"Set person={by!r}, or index the weights by the persons."
        )
    if ids and frame.index.nlevels == len(ids) > 1:
        persons = design.table.labels(ids)
    if not frame.index.is_unique:
        repeated = frame.index[frame.index.duplicated()].unique()
        raise DataError(
            f"The replicate weights have several rows for {listing(repeated, 4)}. Keep one for each person."
        )
    if ((at := frame.index.get_indexer(persons)) < 0).any():
        cure = f"Index them by {':'.join(ids)!r}." if ids else "Each row is its own person here: set person=."
        raise DataError(
            f"The replicate weights lack the persons {listing(persons[at < 0], 4)}; their index begins with "
            f"{listing(frame.index[:2])}. {cure}"
        )
    if frame.shape[1] < 2:
        raise DataError("The replicate weights need at least two columns, one for each replicate.")
    if text := [name for name, dtype in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]:
        raise DataError(f"The replicate weights {listing(text)} are not numbers. Keep only the replicates' columns.")
    matrix = frame.to_numpy(float, na_value=np.nan).T.take(at, axis=1)
    if (bad := ~(np.isfinite(matrix) & (matrix >= 0)).all(axis=1) | ~matrix.any(axis=1)).any():
        raise DataError(
            f"The replicate weights {listing(frame.columns[bad])} have missing, infinite or negative values, or only "
            "zeros. Correct them."
        )
    matrix *= 1.0 if design.counts is None else design.counts
    matrix *= _full_weights(design).sum() / matrix.sum(axis=1, keepdims=True)
    return matrix


def _full_weights(design: Design) -> np.ndarray:
    return np.ones(len(design.units.first)) if design.weights is None else design.weights


def _check_spread(design: Design, replicates: np.ndarray, factor: float, method: str) -> None:
    """Under every method a person's replicates, over the full weight, have the mean 1 and a variance of about 1."""
    full, count = _full_weights(design), len(replicates)
    means, squares = replicates.mean(axis=0) / full, np.einsum("ru,ru->u", replicates, replicates) / count / full**2
    apart, noise = np.average((means - 1) ** 2, weights=full), np.average(squares - means**2, weights=full)
    if apart > 8 * noise / (count - 1) + 0.0025:
        name = design.recipe.spec.weights
        cure = f"If they are multipliers, multiply them by {name!r}." if name else "Name that weight in weights=."
        raise DataError(
            "The replicate weights do not vary around each person's full-sample weight, so the refits would estimate "
            f"something else than the fit. {cure} Each column must be a replicate."
        )
    variance = factor * count * (noise + apart)
    if not 0.6 < variance < 1.6:
        warn(
            f"The replicate weights vary {variance:.2g} times as much as those of {method} do, so the standard errors "
            f"may be {np.sqrt(variance):.2g} times the right ones. Check 'method' and 'rho' in cov_kwds.",
            DataWarning,
        )
