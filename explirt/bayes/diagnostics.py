"""Posterior summaries, and whether the chains can be trusted (Vehtari and others, 2021)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from explirt.bayes.extra import require
from explirt.bayes.sampler import Chains
from explirt.errors import listing
from explirt.inference.intervals import require_alpha

_HIGHEST_RHAT = 1.01
_LOWEST_ESS = 400


def describe(draws: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Return each column's ``mean``, ``sd`` and central interval from ``lower`` to ``upper``."""
    require_alpha(alpha)
    lower, upper = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0)
    return pd.DataFrame({"mean": draws.mean(), "sd": draws.std(), "lower": lower, "upper": upper})


def diagnose(chains: Chains, names: Sequence[str]) -> pd.DataFrame:
    """Return each parameter's bulk and tail effective sample size and rank-normalised split R-hat."""
    arviz, by_parameter = require("arviz"), np.moveaxis(chains.values, -1, 0)
    if len(chains.values) == 1:  # ArviZ wants two chains, so the halves of the one stand in.
        by_parameter = by_parameter[..., : by_parameter.shape[-1] // 2 * 2].reshape(len(names), 2, -1)
    dataset = arviz.convert_to_dataset(np.moveaxis(by_parameter, 0, -1))
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {"ess_bulk": arviz.ess(dataset, method="bulk")["x"]}
        columns["ess_tail"] = arviz.ess(dataset, method="tail", prob=(0.05, 0.95))["x"]
        columns["r_hat"] = arviz.rhat(dataset)["x"]
    return pd.DataFrame(columns, pd.Index(names, name="parameter"))


def problems(chains: Chains, diagnostics: pd.DataFrame) -> list[str]:
    """Say what is wrong with a run, and what to do about it."""
    found, r_hat, ess = [], diagnostics["r_hat"], diagnostics["ess_bulk"]
    if divergences := int(chains.stats["diverging"].sum()):
        found.append(f"{divergences} transitions diverged, so the draws may be biased. Raise target_accept.")
    if len(apart := r_hat[~(r_hat <= _HIGHEST_RHAT)].sort_values(ascending=False)):
        found.append(
            f"R-hat is above {_HIGHEST_RHAT} (up to {r_hat.max():.3f}) for {listing(apart.index, 4)}, so the chains "
            "disagree. Raise tune and draws; if it stays, the posterior has several modes."
        )
    if len(few := ess[~(ess >= _LOWEST_ESS)].sort_values()):
        found.append(
            f"The effective sample size is below {_LOWEST_ESS} (down to {ess.min():.0f}) for {listing(few.index, 4)}. "
            "Raise draws."
        )
    return found
