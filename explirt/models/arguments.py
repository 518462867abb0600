"""Checking the arguments of `glmm` and of its fit."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from explirt.design.encoding import factors_of
from explirt.design.specification import Specification
from explirt.engine.rules import MAX_NODES
from explirt.errors import DataWarning, LimitError, ModelError, warn
from explirt.families import get_family
from explirt.formula import parse_terms


def specify(
    formula: str, known: Any, family: Any, fixed: Any = None, equal: Any = None, priors: Any = None, **columns: Any
) -> Specification:
    """Check `glmm`'s arguments for a frame with the ``known`` columns."""
    link, thresholds, regression = (columns.pop(name, None) for name in ("link", "thresholds", "latent_regression"))
    sets = () if thresholds is None else tuple(thresholds) if isinstance(thresholds, list | tuple) else (thresholds,)
    for argument, name in [*columns.items(), *(("thresholds", name) for name in sets)]:
        if name is not None and not (isinstance(name, str) and name):
            raise ModelError(f"{argument}= takes a column name, not {type(name).__name__}. Add a column to the frame.")
    context: dict[str, Any] = {}
    spec = Specification(
        formula,
        get_family(family, link, columns.get("guessing") is not None),
        thresholds=sets,
        latent_regression=None if regression is None else parse_terms(regression, "latent_regression"),
        fixed=_fixed_values(fixed),
        equal=_equal_lists(equal),
        priors=_prior_mapping(priors),
        context=context,
        **columns,
    )
    context |= _callers_variables(spec, known)
    if getattr(family, "alpha", 1.0) not in (1.0, spec.fixed.get("alpha")):  # 1 is statsmodels' default.
        warn(
            f'alpha is estimated. To hold it at the family\'s value, add fixed={{"alpha": {family.alpha}}}.',
            DataWarning,
        )
    return spec


def read_nodes(n_quad: Any) -> int | None:
    """Give the nodes per dimension, or None where they are to be chosen."""
    if isinstance(n_quad, str) and n_quad == "auto":
        return None
    if isinstance(n_quad, bool) or not isinstance(n_quad, int | np.integer) or n_quad < 1:
        raise ModelError(f'n_quad={n_quad!r} is not valid. Give "auto" or a whole number of nodes from 1.')
    if n_quad > MAX_NODES:
        raise LimitError(f'n_quad={n_quad} is past the limit of {MAX_NODES} nodes per dimension. Use "auto".')
    return int(n_quad)


def _fixed_values(fixed: Any) -> dict[str, float]:
    try:
        values = {str(name): float(value) for name, value in ({} if fixed is None else fixed).items()}
    except (AttributeError, TypeError, ValueError):
        raise ModelError('fixed= takes names and numbers, as in {"sd[person,Intercept]": 1.0}.') from None
    for name, value in values.items():
        if not np.isfinite(value):
            raise ModelError(f"fixed[{name!r}] is {value}. Give a finite number, or leave it out.")
    return values


def _prior_mapping(priors: Any) -> dict[str, Any]:
    if priors is not None and not isinstance(priors, Mapping):
        raise ModelError('priors= takes names and distributions, as in {"guess[*]": scipy.stats.norm(-1.5, 0.5)}.')
    return {str(name): prior for name, prior in (priors or {}).items()}


def _equal_lists(equal: Any) -> tuple[tuple[str, ...], ...]:
    """Read lists of names; a flat list is one such list."""
    lists = [] if equal is None else [equal] if isinstance(equal, str) else list(equal)
    if lists and all(isinstance(names, str) for names in lists):
        lists = [lists]
    if isinstance(equal, Mapping) or any(isinstance(names, str) or len(names) == 0 for names in lists):
        raise ModelError('equal= takes lists of names, as in [["item[i1]", "item[i2]"], ["load[*]"]].')
    return tuple(tuple(map(str, names)) for names in lists)


def _callers_variables(spec: Specification, columns: Any) -> dict[str, Any]:
    """Take from the caller the functions and constants that the formulas name, and nothing else."""
    frame: Any = inspect.currentframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("explirt."):
        frame = frame.f_back
    scope = {**frame.f_globals, **frame.f_locals}
    found: dict[str, Any] = {}
    for factor in (factor for text in spec.predictor_texts + spec.response_texts for factor in factors_of(text)):
        found |= {name: scope[name] for name in factor.functions if callable(scope.get(name))}
        constants = set(factor.names) - {factor.bare, factor.labelled, *columns, *TRANSFORMS}
        found |= {name: scope[name] for name in constants if name in scope}
    return found
