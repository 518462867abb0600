"""Expected log predictive density by PSIS-LOO and WAIC (Vehtari, Gelman and Gabry, 2017).

Both take a model's log-likelihood as blocks of shape (distinct units, draws), so that it is never held whole, and
``rows``, a Series that gives each unit's place among the distinct ones.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from explirt.bayes.extra import smoothed_log_weights
from explirt.errors import AccuracyWarning, listing, warn

_HIGHEST_WAIC_VARIANCE = 0.4


@dataclass(frozen=True)
class PredictiveDensity:
    """How well a model would predict new units.

    Attributes
    ----------
    elpd, se : float
        The expected log predictive density, summed over units, and its standard error. Higher is better.
    p_eff : float
        The effective number of parameters.
    ic : float
        ``-2 * elpd``: LOOIC or WAIC.
    pointwise : DataFrame
        By unit: ``elpd``, ``p_eff`` and, for LOO, ``pareto_k``.
    """

    elpd: float
    se: float
    p_eff: float
    ic: float
    pointwise: pd.DataFrame = field(repr=False)


def _total_se(values: pd.Series) -> float:
    return float(np.sqrt(len(values) * values.var()))


def _collect(blocks: list[pd.DataFrame], rows: pd.Series) -> PredictiveDensity:
    pointwise = pd.concat(blocks).iloc[rows.to_numpy()].set_axis(rows.index)
    elpd = float(pointwise["elpd"].sum())
    return PredictiveDensity(elpd, _total_se(pointwise["elpd"]), float(pointwise["p_eff"].sum()), -2 * elpd, pointwise)


def _fitted_density(log_likelihood: np.ndarray) -> np.ndarray:
    return np.asarray(special.logsumexp(log_likelihood, axis=1) - np.log(log_likelihood.shape[1]))


def loo(log_likelihood: Iterable[np.ndarray], rows: pd.Series) -> PredictiveDensity:
    """Leave each unit out by Pareto-smoothed importance sampling, and warn of those for which that fails."""
    blocks, limit = [], 0.7
    for block in log_likelihood:
        log_weights, shape = smoothed_log_weights(block)
        elpd, limit = special.logsumexp(block + log_weights, axis=1), min(1 - 1 / np.log10(block.shape[1]), 0.7)
        blocks.append(pd.DataFrame({"elpd": elpd, "p_eff": _fitted_density(block) - elpd, "pareto_k": shape}))
    result = _collect(blocks, rows)
    if len(unstable := rows.index[result.pointwise["pareto_k"] > limit]):
        warn(
            f"Pareto k is above {limit:.2f} for {rows.index.name} {listing(unstable)}, so LOO is unreliable there. "
            "Look at these in .pointwise; more draws or firmer priors may help.",
            AccuracyWarning,
        )
    return result


def waic(log_likelihood: Iterable[np.ndarray], rows: pd.Series) -> PredictiveDensity:
    """Compute the widely applicable information criterion, and warn of units for which it fails."""
    blocks = []
    for block in log_likelihood:
        variance = block.var(axis=1, ddof=1)
        blocks.append(pd.DataFrame({"elpd": _fitted_density(block) - variance, "p_eff": variance}))
    result = _collect(blocks, rows)
    if len(unstable := rows.index[result.pointwise["p_eff"] > _HIGHEST_WAIC_VARIANCE]):
        warn(
            f"The log-likelihood has a posterior variance above {_HIGHEST_WAIC_VARIANCE} for {rows.index.name} "
            f"{listing(unstable)}, so WAIC is unreliable there. Use loo().",
            AccuracyWarning,
        )
    return result


def compare_densities(densities: Mapping[str, PredictiveDensity]) -> pd.DataFrame:
    """Tabulate LOO results, with each one's difference from the best and that paired difference's SE."""
    best = max(densities.values(), key=lambda density: density.elpd)
    rows: dict[str, Any] = {}
    for name, density in densities.items():
        difference = density.pointwise["elpd"].rename(str) - best.pointwise["elpd"].rename(str)
        rows[name] = {"elpd": density.elpd, "se": density.se, "p_eff": density.p_eff, "looic": density.ic}
        rows[name] |= {"elpd_diff": density.elpd - best.elpd, "se_diff": _total_se(difference)}
        rows[name]["max_pareto_k"] = density.pointwise["pareto_k"].max()
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
