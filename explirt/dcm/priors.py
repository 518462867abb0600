"""Priors, from the user's scipy distributions to the rows that the compiled density reads."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import stats

from explirt.dcm.kernels import BETA, GAMMA, LOGNORMAL, NORMAL
from explirt.dcm.structure import Structure
from explirt.design.naming import matches
from explirt.errors import ModelError, listing, require_choice

Row = tuple[float, float, float]

# Flat on guessing and slipping, and wide enough on the logit scale to allow both no effect and a strong one.
_DEFAULT = {
    "intercept": (NORMAL, 0, 2),
    "main_effect": (NORMAL, 0, 3),
    "interaction": (NORMAL, 0, 2),
    "guess": (BETA, 1, 1),
    "slip": (BETA, 1, 1),
}
_PRESETS = {
    "default": _DEFAULT,
    "measr": _DEFAULT | {"main_effect": (LOGNORMAL, 0, 1), "guess": (BETA, 5, 25), "slip": (BETA, 5, 25)},
}


def _specificity(key: Any) -> int:
    return 0 if key in _DEFAULT else 1 if "*" in str(key) else 2


def read_priors(priors: Any, structure: Structure) -> tuple[np.ndarray, float]:
    """Return (family, first, second) for each item parameter, and the concentration of the classes' Dirichlet prior."""
    preset, given = (
        ("default", priors) if isinstance(priors, Mapping) else ("default" if priors is None else priors, {})
    )
    require_choice("priors", preset, _PRESETS)
    roles = [role for item in structure.items for role in item.roles]
    monotone = [item.monotone for item in structure.items for _ in item.roles]
    rows = np.array([_PRESETS[preset][role] for role in roles], float)
    # Roles, then patterns, then exact names, so that the more specific prior overrides.
    for key in sorted(filter(lambda key: key != "class_probs", given), key=_specificity):
        matched = (np.array(roles) == key) | matches([str(key)], structure.param_names)
        if not any(matched):
            raise ModelError(
                f"The prior {key!r} matches nothing in this model. Use one of "
                f"{listing([*dict.fromkeys(roles), 'class_probs'])}, or a name such as {structure.param_names[0]!r}."
            )
        rows[matched] = _read_distribution(key, given[key])
    for name, role, rising, (family, _, _) in zip(structure.param_names, roles, monotone, rows, strict=True):
        _require_support(name, role, rising, family)
    concentration = given.get("class_probs", 1.0)
    if not (isinstance(concentration, Real) and 0 < float(concentration) < np.inf):
        raise ModelError("The prior 'class_probs' takes a positive number, the concentration of a Dirichlet prior.")
    return rows, float(concentration)


def _read_distribution(key: str, frozen: Any) -> Row:
    name = getattr(getattr(frozen, "dist", None), "name", None)
    if name in ("norm", "lognorm", "gamma", "expon", "beta", "uniform") and np.ndim(frozen.mean()) == 0:
        mean, variance = frozen.stats()
        if name == "norm" and 0 < variance < np.inf:
            return NORMAL, mean, np.sqrt(variance)
        if name == "lognorm" and frozen.support()[0] == 0:
            return LOGNORMAL, np.log(frozen.median()), np.log(frozen.ppf(stats.norm.cdf(1)) / frozen.median())
        if name in ("gamma", "expon") and frozen.support()[0] == 0:
            return GAMMA, mean**2 / variance, mean / variance
        if name in ("beta", "uniform") and frozen.support() == (0, 1):
            size = mean * (1 - mean) / variance - 1
            return BETA, mean * size, (1 - mean) * size
    raise ModelError(
        f"The prior {key!r} cannot be used. Give scipy.stats.norm(mean, sd); lognorm, gamma or expon starting at 0; "
        "or beta or uniform from 0 to 1."
    )


def _require_support(name: str, role: str, monotone: bool, family: float) -> None:
    if (role in ("guess", "slip")) != (family == BETA):
        cure = "is a logit coefficient, so give it a normal prior" if family == BETA else "takes a beta prior"
        raise ModelError(f"The prior does not suit {name!r}, which {cure}.")
    if family in (LOGNORMAL, GAMMA) and not (role == "main_effect" and monotone):
        cure = "Use a normal one, or set monotone=True." if role == "main_effect" else "Use a normal one."
        raise ModelError(f"The prior on {name!r} allows only positive values, but it may be negative. {cure}")


def describe_priors(structure: Structure, rows: np.ndarray, concentration: float) -> str:
    """Write the priors in a sentence."""
    forms = ["Normal({:g}, sd {:g})", "LogNormal({:g}, {:g})", "Gamma({:g}, rate {:g})", "Beta({:g}, {:g})"]
    by_role: dict[str, dict[str, None]] = {}
    for role, (family, *values) in zip((r for item in structure.items for r in item.roles), rows.round(8), strict=True):
        by_role.setdefault(role, {})[forms[int(family)].format(*np.add(values, 0.0))] = None
    parts = [f"{role} {' or '.join(texts)}" for role, texts in by_role.items()]
    return f"Priors, cut off by any constraints: {'; '.join(parts)}; class_probs Dirichlet({concentration:g})."
