"""The contents of a GLMM's summary."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.design.design import Design, Recipe
from explirt.design.parameters import FIXED, LOADING, MEAN, OWN, SPREAD, THRESHOLD, Parameters
from explirt.errors import listing
from explirt.inference.items import variables_by_term
from explirt.inference.summary import Summary, format_number

_MOST_ROWS = 120
_FEW_ROWS = 20  # In a typical level. With fewer, the Laplace approximation biases a variance on discrete data.
_HEADINGS = {
    FIXED: "Fixed effects",
    THRESHOLD: "Thresholds",
    LOADING: "Loadings",
    MEAN: "Latent regression",
    SPREAD: "Random effects: standard deviations and correlations",
    OWN: "Parameters of the family",
}
_MEANINGS = {
    "graded": "P(Y <= k) = F(threshold - eta).",
    "partial_credit": "log P(k) / P(k - 1) = eta - threshold.",
    "sequential": "P(Y >= k | Y >= k - 1) = F(eta - threshold).",
    "nominal": "log P(k) / P(first category) = intercept + multiple * eta.",
    "negative_binomial": "Var(Y) = mu + alpha mu^2.",
    "gaussian": "scale is the residual variance.",
}


def describe_data(design: Design) -> dict[str, Any]:
    """Count the rows that were dropped, and each grouping factor's levels and the rows in a typical one."""
    table, recipe, groups = design.table, design.recipe, {}
    for name, positions in recipe.groupings.items():
        sizes = np.bincount(table.classes(recipe.terms[positions[0]].bar.grouping).codes)
        groups[name] = {"levels": len(sizes), "median_rows": float(np.median(sizes))}
    missing = {name: int(mask.sum()) for name, mask in table.missing.items()}
    incomplete = int(np.any(list(table.missing.values()), axis=0).sum())
    weightless = len(table.frame) - len(table) - incomplete
    return {"groups": groups, "missing": missing, "incomplete_rows": incomplete, "weightless_rows": weightless}


def _is_laplace(results: Any, group: str) -> bool:
    recipe = results.model.recipe
    return results.likelihood == "Laplace" or not recipe.is_integrated(recipe.terms[recipe.groupings[group][0]])


def _facts(results: Any, data: dict[str, Any]) -> dict[str, Any]:
    recipe = results.model.recipe
    spec, response, family = recipe.spec, recipe.response, recipe.spec.family
    facts = {"Formula": spec.formula} | ({"Latent regression": spec.latent_regression} if recipe.regression else {})
    facts["Family"] = f"{family.name.replace('_', ' ')}, {family.link} link"
    if family.support == "categories":
        facts["Categories"] = (", " if family.name == "nominal" else " < ").join(map(str, response.categories))
    elif family.support == "trials":
        counted = spec.trials or spec.parsed.failures
        facts["Success"] = f"counted by {response.name}" if counted else f"{response.name} = {response.categories[1]}"
    facts["Person column"] = ":".join(recipe.roles.person) or "none (each row)"
    optional = {"Item column": ":".join(recipe.roles.item), "Offset": spec.offset, "Trials": spec.trials}
    optional |= {"Sampling weights": spec.weights, "Frequency weights": spec.freq_weights}
    facts |= {name: value for name, value in optional.items() if value}
    for group, size in data["groups"].items():
        method = "Laplace approximation" if _is_laplace(results, group) else str(results.estimate.rule)
        facts[f"Integration over {group}"] = (
            f"{'exact' if results.likelihood == 'exact' else method} ({size['levels']} levels)"
        )
    if results.likelihood != "exact":
        error = results.integration_error
        facts["Integration error"] = "not measured" if np.isnan(error) else f"{error:.1e}"
    facts |= {"Covariance type": results.cov_type} | results._fit_facts()
    return facts | ({"Log prior": results.log_prior} if spec.priors else {})


def _prior_text(prior: Any) -> str:
    if not hasattr(prior, "dist"):
        return type(prior).__name__
    arguments = [*map(str, prior.args), *(f"{name}={value}" for name, value in prior.kwds.items())]
    return f"{prior.dist.name}({', '.join(arguments)})"


def _notes(results: Any, data: dict[str, Any]) -> list[str]:
    spec, notes = results.model.recipe.spec, [f"Warning: {message}" for message, _ in results.problems()]
    if results.boundary:
        notes.append(
            f"Boundary fit: {listing(results.boundary)} at the edge of the range. That is a valid maximum, but "
            "standard errors and Wald tests do not apply there."
        )
    for group, size in data["groups"].items() if results.likelihood != "exact" else ():
        if _is_laplace(results, group) and size["median_rows"] < _FEW_ROWS:
            notes.append(
                f"A typical level of {group} has only {size['median_rows']:g} rows, so the Laplace approximation "
                "may bias its variance, usually downwards."
            )
    if data["incomplete_rows"]:
        counts = ", ".join(f"{name} in {count}" for name, count in data["missing"].items())
        notes.append(f"{data['incomplete_rows']} rows were dropped for missing values: {counts}.")
    if data["weightless_rows"]:
        notes.append(f"{data['weightless_rows']} rows were dropped for a weight of 0.")
    if spec.fixed:
        notes.append(f"Held fixed: {listing(spec.fixed)}.")
    notes += [f"Held equal: {listing(names)}." for names in spec.equal[:8]]
    if len(spec.equal) > 8:
        notes.append(f"{len(spec.equal) - 8} more sets of parameters are held equal.")
    if spec.priors:
        priors = listing(f"{name} ~ {_prior_text(prior)}" for name, prior in spec.priors.items())
        notes.append(
            f"Priors: {priors}, on the logit of a probability, the log of an SD, or else the parameter. The estimates "
            "are posterior modes; the log-likelihood leaves the priors out."
        )
    if spec.weights:
        notes.append("Sampling weights are rescaled to average 1; the log-likelihood is a pseudo-likelihood.")
    notes.append(results.cov_kwds["description"])
    if any(term.has_loadings for term in results.model.recipe.terms):
        kind = "residual variance" if spec.latent_regression else "variance"
        notes.append(f"A load() factor has {kind} 1 unless its standard deviation is listed.")
    meaning = "A larger linear predictor (eta) means a higher response, so an item's effect or intercept is an easiness"
    meaning += (
        ", and a threshold is a difficulty." if spec.family.name in ("graded", "partial_credit", "sequential") else "."
    )
    return [*notes, f"{meaning} {_MEANINGS.get(spec.family.name, '')}".strip()]


def _by_item(recipe: Recipe, parameters: Parameters) -> np.ndarray:
    """Mark the parameters that belong to single items, and so go to the item table."""
    marked, item = np.zeros(len(parameters.all_names), bool), set(recipe.roles.item)
    positions = recipe.fixed.term_columns
    for name, variables in variables_by_term(recipe.fixed).items():
        marked[positions[name]] = bool(variables & set(recipe.roles.item[:1])) and variables <= item
    marked[parameters.own] = bool(set(recipe.roles.item[:1]) & set(recipe.spec.set_columns))
    for term, at in zip(recipe.terms, parameters.terms, strict=True):
        marked[at.loadings] = all(set(recipe.roles.item[:1]) & set(part.encoder.levels) for part in term.parts)
    return marked[parameters.shown]


def _item_table(items: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """Write each estimate beside its standard error, and each item's few slopes in few columns."""

    def cells(name: str, sign: float = 1.0) -> np.ndarray:
        pairs = zip(sign * items[name], items[f"{name}_se"], strict=True)
        texts = [format_number(value) + (f" ({format_number(se)})" if se > 0 else "") for value, se in pairs]
        return np.array(texts, object)

    def names(kind: str) -> list[str]:
        return [name for name in items.columns[: items.shape[1] // 2] if name.partition("[")[0] == kind]

    family, columns = recipe.spec.family, dict[str, np.ndarray]()
    slopes = names("slope") if family.name == "nominal" or any(term.has_loadings for term in recipe.terms) else []
    used = ((items[slopes] != 0) | (items[[f"{name}_se" for name in slopes]] > 0).to_numpy()).to_numpy(bool)
    if len(slopes) <= max(2, used.sum(axis=1).max()) or family.name == "nominal":
        columns |= {name: np.where(has, cells(name), "") for name, has in zip(slopes, used.T, strict=True)}
    else:
        texts, factors = np.transpose([cells(name) for name in slopes]), np.array([name[6:-1] for name in slopes])
        for rank, at in enumerate(np.argsort(~used, axis=1, kind="stable").T[: used.sum(axis=1).max()], 1):
            has = used[np.arange(len(at)), at]
            columns[f"factor {rank}"] = np.where(has, factors[at], "")
            columns[f"slope {rank}"] = np.where(has, texts[np.arange(len(at)), at], "")
    if family.support != "categories":
        columns |= {"intercept (easiness)": cells("intercept")}
        columns |= {name: cells(name) for name in ["difficulty", *names("guess")] if family.support == "trials"}
    elif family.name == "nominal":
        columns |= {name: cells(name) for name in names("intercept")}
    else:
        columns |= {name.replace("intercept", "threshold", 1): cells(name, -1.0) for name in names("intercept")}
    return pd.DataFrame(columns, items.index)


def summarize(results: Any, alpha: float, full: bool) -> Summary:
    """Put together the summary of `GLMMResults`."""
    recipe, parameters, data = results.model.recipe, results.model.parameters, results._from_data("data")
    table, notes = results._coefficient_table(slice(None), alpha), _notes(results, data)
    section, by_item = parameters.section[parameters.shown], _by_item(recipe, parameters)
    no_inference = table.index.isin(results.boundary) | results.model.chart.is_fixed[parameters.shown]
    table.iloc[no_inference, 1:] = np.nan
    items = results._from_data("item_params", required=False) if by_item.any() else None
    listed = np.ones(len(table), bool) if full or items is None else ~by_item
    frames = {}
    for kind, heading in _HEADINGS.items():
        frame = table[listed & (section == kind)]
        if kind in (SPREAD, OWN):  # Zero is the edge of their range, or of no interest.
            frame = frame.drop(columns=frame.columns[2:4])
        if kind == SPREAD:
            frame = frame.assign(variance=frame["coef"].where(frame.index.str.startswith("sd[")) ** 2)
        frames[heading] = frame
    if items is not None:
        frames["Items (standard errors in parentheses)"] = _item_table(items, recipe)
        notes.append(
            "The item table sums the terms that describe items, with other covariates at 0. item_params() has "
            "discriminations and difficulties too" + ("." if full else ", and summary(full=True) every parameter.")
        )
    for heading, frame in frames.items():
        if len(frame) > _MOST_ROWS and not full:
            frames[heading] = frame.iloc[:_MOST_ROWS]
            notes.append(f"{heading}: the first {_MOST_ROWS} of {len(frame)} rows; summary(full=True) has them all.")
    return Summary("Generalized linear mixed model", _facts(results, data), frames, notes)
