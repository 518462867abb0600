"""A specification and a recipe as plain values, and back.

The keys written here are the file format: later releases must go on reading them. They hold names, levels and the
state of transforms, and nothing of the optimiser's or the engine's layout.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.parser.types import Factor
from scipy import sparse, stats

from explirt.design.design import Recipe, Roles
from explirt.design.encoding import Encoder, factors_of, variables_of
from explirt.design.response import Response
from explirt.design.scales import Scales
from explirt.design.specification import Specification
from explirt.design.terms import Part, RandomTerm
from explirt.design.trusted import FUNCTIONS, refusal, require_trusted
from explirt.errors import ModelError
from explirt.families import get_family
from explirt.formula import BarTerm

_ARGUMENTS = "formula person item thresholds latent_regression guessing offset trials weights freq_weights fixed equal"


def _store_prior(name: str, prior: Any) -> dict[str, Any]:
    family = prior.dist if hasattr(prior, "dist") else prior
    if family is prior or not isinstance(getattr(stats, str(family.name), None), type(family)):
        raise ModelError(
            f"priors[{name!r}] cannot be saved. Use one of scipy's named distributions, such as scipy.stats.norm(0, 1)."
        )
    return {"distribution": family.name, "args": list(prior.args), "kwds": dict(prior.kwds)}


def _restore_prior(stored: dict[str, Any]) -> Any:
    if not isinstance(family := getattr(stats, stored["distribution"], None), stats.rv_continuous):
        raise ModelError(f"The saved prior {stored['distribution']!r} is not one of scipy's distributions.")
    return family(*stored["args"], **stored["kwds"])


def _require_trusted(spec: Specification) -> Specification:
    for text in spec.predictor_texts + spec.response_texts:
        require_trusted(text, spec.context)
    return spec


def store_specification(spec: Specification) -> dict[str, Any]:
    """Give the model's arguments, refusing any that only code could restore."""
    functions, constants = {}, {}
    for name, value in spec.context.items():
        if known := [key for key, function in FUNCTIONS.items() if function is value]:
            functions[name] = known[0]
        elif np.isscalar(value) or value is None or isinstance(value, list | tuple | dict | np.ndarray):
            constants[name] = value
        else:
            raise refusal(name)
    _require_trusted(spec)
    return {name: getattr(spec, name) for name in _ARGUMENTS.split()} | {
        "family": spec.family.name,
        "link": spec.family.link,
        "priors": {name: _store_prior(name, prior) for name, prior in spec.priors.items()},
        "functions": functions,
        "constants": constants,
    }


def restore_specification(stored: dict[str, Any]) -> Specification:
    """Invert `store_specification`. The formulas are checked before any is evaluated."""
    spec = Specification(
        family=get_family(stored["family"], stored["link"], stored["guessing"] is not None),
        priors={name: _restore_prior(prior) for name, prior in stored["priors"].items()},
        context=stored["constants"] | {name: FUNCTIONS[key] for name, key in stored["functions"].items()},
        **{name: stored[name] for name in _ARGUMENTS.split()},
    )
    return _require_trusted(spec)


def _store_encoder(encoder: Encoder | None) -> dict[str, Any] | None:
    if encoder is None:
        return None
    transforms, categories = encoder.states
    return {
        "formula": encoder.text,
        "variables": list(encoder.variables),
        "levels": encoder.levels,
        "transforms": transforms,
        "categories": categories,
        "columns": encoder.names,
    }


def _restore_encoder(stored: dict[str, Any], context: Mapping[str, Any]) -> Encoder:
    """Let formulaic lay out the columns again, on a frame with no rows."""
    text, levels = stored["formula"], stored["levels"]
    require_trusted(text, context)
    variables, columns = tuple(variables_of(text, stored["variables"], context)), dict[str, Any]()
    for name in variables:
        as_number = any(name in factor.names and factor.labelled != name for factor in factors_of(text))
        is_number = name not in levels or (
            as_number and levels[name].dtype.kind in "iufb" and name not in stored["categories"]
        )
        columns[name] = np.zeros(0) if is_number else pd.Categorical([], levels[name], ordered=True)
    states = {code: (Factor.Kind.CATEGORICAL, {"categories": found}) for code, found in stored["categories"].items()}
    formula: Any = Formula(text)
    blank = ModelSpec(formula, transform_state=stored["transforms"], encoder_state=states)
    made = blank.get_model_matrix(pd.DataFrame(columns), context=context, output="sparse", na_action="ignore")
    spec: Any = made.model_spec
    return Encoder(
        text, variables, levels, spec, np.array([spec.column_indices[name] for name in stored["columns"]], int)
    )


def _store_term(term: RandomTerm, shifted: tuple[int, ...], anchored: tuple[int, ...]) -> dict[str, Any]:
    parts = []
    for part in term.parts:
        names = (part.multiplier.names if part.multiplier else []), part.encoder.names
        pairs = [] if part.pairs is None else zip(*np.divmod(part.pairs, len(names[1])), strict=True)
        encoders = {"coding": _store_encoder(part.encoder), "multiplier": _store_encoder(part.multiplier)}
        parts.append(encoders | {"products": [[names[0][outer], names[1][inner]] for outer, inner in pairs]})
    return {
        "parts": parts,
        "factors": list(term.factors),
        "columns": list(term.columns),
        "factor_of_column": [term.factors[k] for k in term.factor_of],
        "by_levels": term.by_levels,
        "regressed": [term.factors[k] for k in shifted],
        "free_mean": [term.factors[k] for k in anchored],
    }


def _restore_term(stored: dict[str, Any], bar: BarTerm, context: Mapping[str, Any]) -> RandomTerm:
    parts, factors, n = [], tuple(stored["factors"]), len(stored["columns"])
    for part in stored["parts"]:
        encoder = _restore_encoder(part["coding"], context)
        if part["multiplier"] is None:
            parts.append(Part(encoder))
            continue
        multiplier, names = _restore_encoder(part["multiplier"], context), encoder.names
        pairs = [multiplier.names.index(outer) * len(names) + names.index(inner) for outer, inner in part["products"]]
        parts.append(Part(encoder, multiplier, np.array(pairs)))
    return RandomTerm(
        bar=bar,
        parts=tuple(parts),
        factors=factors,
        columns=tuple(stored["columns"]),
        factor_of=np.array([factors.index(name) for name in stored["factor_of_column"]]),
        units=_identity(n),
        flat=np.ones(n),
        totals=np.ones(n),
        by_levels=stored["by_levels"],
    )


def _identity(n: int) -> sparse.csr_array:
    return sparse.csr_array(sparse.eye_array(n))


def store_recipe(recipe: Recipe) -> dict[str, Any]:
    """Give what was learnt from the data, by which new data are coded."""
    response = recipe.response
    return {
        "roles": asdict(recipe.roles),
        "response": {
            "categories": response.categories,
            "sets": response.sets,
            "present": response.present,
            "codings": [_store_encoder(encoder) for encoder in response.encoders],
        },
        "fixed": _store_encoder(recipe.fixed),
        "offsets": [_store_encoder(encoder) for encoder in recipe.offsets],
        "latent_regression": _store_encoder(recipe.regression),
        "terms": list(map(_store_term, recipe.terms, recipe.shifted, recipe.anchored)),
        "typical_effect": recipe.scales.spread,
    }


def restore_recipe(stored: dict[str, Any], spec: Specification) -> Recipe:
    """Invert `store_recipe`. The optimiser's scales are left neutral, since without data nothing is refitted."""

    def encoder(part: dict[str, Any] | None) -> Any:
        return None if part is None else _restore_encoder(part, spec.context)

    family, own, spread = spec.family, stored["response"], stored["typical_effect"]
    encoders = tuple(map(encoder, own["codings"]))
    response = Response(family, spec.parsed.response, own["categories"], own["sets"], own["present"], encoders)
    fixed, regression = encoder(stored["fixed"]), encoder(stored["latent_regression"])
    n_sets = len(response.sets) if family.support == "categories" else 0
    n_covariates = len(regression.kept) if regression else 0
    scales = Scales(
        spread=spread,
        fixed_start=np.zeros(len(fixed.kept)),
        own_start=[family.own_start(np.ones(size or 2), spread) for size in response.present.sum(axis=1)],
        fixed_units=_identity(n_sets + len(fixed.kept)),
        regression_units=_identity(1 + n_covariates),
        centre=np.zeros(0),
        mimics=(),
    )
    terms = stored["terms"]
    return Recipe(
        spec=spec,
        roles=Roles(**stored["roles"]),
        response=response,
        fixed=fixed,
        offsets=tuple(map(encoder, stored["offsets"])),
        terms=tuple(_restore_term(term, bar, spec.context) for term, bar in zip(terms, spec.parsed.bars, strict=True)),
        regression=regression,
        shifted=tuple(tuple(map(term["factors"].index, term["regressed"])) for term in terms),
        anchored=tuple(tuple(map(term["factors"].index, term["free_mean"])) for term in terms),
        scales=scales,
    )
