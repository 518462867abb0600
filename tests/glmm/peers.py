"""A fit restated in the outside programs' terms, and its largest differences from their values."""

from operator import itemgetter

import numpy as np
import scipy.stats
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

import explirt as ei
from tests.shared import read_case, read_data

PISA_COUNTRIES = {"pisa2006_full_multigroup": None, "pisa2006_survey_errors": ["AUT", "DNK"]}


def make_model(name):
    """Give a case and its model, without the call to fit that some cases spell out."""
    case = read_case("glmm", name)
    if name in PISA_COUNTRIES:
        wide = read_data("pisa2006_full.csv.gz")
        wide = wide[wide.country.isin(PISA_COUNTRIES[name] or wide.country)]
        data = ei.to_long(wide, person="person", items=wide.columns[5:])
    else:
        data = read_data(case["data"])
    return case, eval(case["explirt"].partition(".fit(")[0], {"ei": ei, "scipy": scipy, "data": data})


def _item_values(result, params, order):
    """Give mirt's parameters for each item, and the latent means and covariances by group."""
    model, named = result.model, dict(zip(result.model.param_names, params, strict=True))
    w = model.chart.working_at(params, "params")
    fitted = result.on().at(model.parameters.coefficients(w))
    design, values = fitted.design, {}
    codes, items = design.items
    cell = np.empty(len(items), int)
    cell[codes[design.cells.first[::-1]]] = np.arange(len(design.offset))[::-1]  # The first group's cell.
    for item, c in zip(items, cell, strict=True):
        item = ":".join(item) if isinstance(item, tuple) else item
        values |= {(item, f"a{k + 1}"): slope for k, slope in enumerate(fitted.slopes[c, order])}
        own = w[slice(*model.parameters.own_start[design.sets[c] :][:2])]
        if model.family.name == "binomial":
            values[item, "d"] = fitted.intercepts[c]
            values[item, "logit(g)"] = special.logit(named.get(f"guess[{item}]", 0.5))
        elif model.family.name == "nominal":
            k = (len(own) + 1) // 2
            values |= {(item, f"d{j + 1}"): value for j, value in enumerate(own[:k])}
            values |= {(item, f"ak{j}"): value for j, value in enumerate([0, *own[k:], k])}
        else:
            steps = fitted.intercepts[c] - own
            steps = steps if model.family.name == "graded" else np.cumsum(steps)
            values |= {(item, f"d{j + 1}"): value for j, value in enumerate(steps)}
    for g, root in enumerate(fitted.roots[0]):
        covariance = (root @ root.T)[np.ix_(order, order)]
        values |= {(g, f"COV_{i + 1}{j + 1}"): covariance[i, j] for i, j in np.ndindex(covariance.shape)}
        values[g, "MEAN_1"] = sum(named.get(name, 0) for name in ("country[T.JPN]", "mean[theta,country[T.JPN]]")) * g
    return values


def _compare_items(result, values, add):
    groups = list(values.get("latent_by_group", {0: values.get("latent")}).values())
    factors = result.on().factors
    order = [
        next(k for k, factor in enumerate(factors) if name in factor or name == "general")
        for name in groups[0].get("dimensions", ["general"])
    ]
    params = result.params.to_numpy()
    ours = _item_values(result, params, order)
    estimates = {(item, key): value for item, entry in values["items"].items() for key, value in entry["est"].items()}
    errors = {
        (item, key): value for item, entry in values["items"].items() for key, value in entry.get("se", {}).items()
    }
    for g, latent in enumerate(groups):
        estimates |= {(g, f"COV_{i + 1}{j + 1}"): latent["cov"][i][j] for i, j in np.ndindex(len(order), len(order))}
        estimates[g, "MEAN_1"] = latent["mean"][0]
        errors |= {(g, key): value for key, value in latent.get("se", {}).items()}
    add("estimate", [ours[key] for key in estimates], list(estimates.values()))
    if errors:
        with_errors = itemgetter(*errors)
        slopes = approx_fprime(params, lambda moved: np.array(with_errors(_item_values(result, moved, order))), 1e-6)
        variances = np.sum(slopes @ np.nan_to_num(result.cov_params().to_numpy()) * slopes, axis=1)
        add("se", np.sqrt(variances) / list(errors.values()), 1)
    for key, prefix in {"latent_regression": "mean", "loading_effects": "load"}.items():
        _compare_named(result, {f"{prefix}[theta,{name}]": entry for name, entry in values.get(key, {}).items()}, add)
    if "persons" in values:
        ids, design = values["persons"]["id"], result.model.design
        effects = result.ranef(method="mean").loc[ids].to_numpy()
        rows = design.units.first[design.unit_labels.get_indexer(ids)]
        means = result.on().means[design.profiles.codes[rows]]
        if "country[T.JPN]" in result.params:
            means += result.params["country[T.JPN]"] * (design.table.frame[["country"]].to_numpy()[rows] == "JPN")
        expected = values["persons"]["EAP"]
        add("person", (effects[:, : len(factors)] + means)[:, order].ravel(), np.ravel(expected["est"]))
        add("person", effects[:, len(factors) :][:, order].ravel(), np.ravel(expected["sd"]))


def _key(name):
    return frozenset(name.replace("[T.", "[").split(":"))


def _compare_named(result, entries, add, errors=True):
    names = {_key(name): name for name in result.params.index}
    for name, entry in entries.items():
        add("estimate", result.params[names[_key(name)]], entry["est"])
        if errors and "se" in entry:
            add("se", result.bse[names[_key(name)]] / entry["se"], 1)


def _compare_mixed(result, values, add, errors):
    entries = {f"threshold[{name.replace('|', '/')}]": entry for name, entry in values.get("thresholds", {}).items()}
    entries |= values["fixed"]
    for name, se in values.get("fixed_se_full_information", {}).items():
        entries[name] = {"est": entries[name]["est"], "se": se}
    _compare_named(result, entries, add, errors)
    spread = result.params.get("scale", 1.0)
    for group, block in values["random"].items():
        group, terms = group.partition(".")[0], block["terms"]
        expected = np.array(block.get("cov", np.diag(block["variance"])))
        ours = result.cov_re[group].loc[terms, terms].to_numpy()
        if "scale" in result.params:
            add("variance", np.diag(ours) / np.diag(expected), 1)
            add("estimate", ours / spread, expected / spread)
        else:
            add("estimate", np.sqrt(np.diag(ours)), np.sqrt(np.diag(expected)))
            add("estimate", ours - np.diag(np.diag(ours)), expected - np.diag(np.diag(expected)))
        if "sd_se" in block and errors:
            add("se", result.bse[f"sd[{group},Intercept]"] / block["sd_se"], 1)
    if "residual_variance" in values:
        add("variance", spread / values["residual_variance"], 1)
    if "size" in values:
        add("estimate", 1 / result.params["alpha"], values["size"])
    modes = values["conditional_modes"]
    for group, block in ({None: modes} if "id" in modes else modes).items():
        effects = result.ranef(group).rename(index=str).loc[list(map(str, block["id"]))].to_numpy()
        add("person", effects[:, : effects.shape[1] // 2].ravel(), np.ravel(block["mode"]))
        if "sd" in block and result.model.family.link == "logit":  # Otherwise lme4 takes the expected curvature.
            add("person", effects[:, 1], block["sd"])


def _compare_survey(result, values, add):
    if "country_mean" in values:
        countries = values["country_mean"]
        add("estimate", [result.params.get(f"country[T.{name}]", 0) for name in countries], list(countries.values()))
        for name, sd in values["country_sd"].items():
            add("estimate", result.params[f"sd[person,Intercept,{name}]"], sd)
    else:
        add(
            "estimate",
            result.params[["country[T.DNK]", "sd[person,Intercept]"]],
            [values["estimate"], values["person_sd"]],
        )


def differences(result, values, errors=True):
    """Give the largest absolute difference of each kind; for standard errors and Gaussian variances, relative."""
    found = {}

    def add(kind, ours, theirs):
        found[kind] = np.maximum(found.get(kind, 0), np.abs(np.asarray(ours, float) - np.asarray(theirs)).max())

    add("loglik", result.llf, values["loglik"])
    criteria = {"AIC": result.aic, "BIC": result.bic, "SABIC": result.sabic, "HQ": result.hqic}
    for name, ours in (criteria | {"BIC_n_obs": result.info_criteria(result.nobs)["bic"]}).items():
        if name in values:
            add("loglik", ours / 2, values[name] / 2)
    if "log_prior" in values:
        add("loglik", result.llf + result.log_prior, values["log_posterior"])
    if "items" in values:
        _compare_items(result, values, add)
    elif "fixed" in values:
        _compare_mixed(result, values, add, errors)
    else:
        _compare_survey(result, values, add)
    return found
