"""Real data against the answers of CDM, measr, loo and separate computations."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special

import explirt as ei
from explirt.dcm.posterior import DCMPosterior
from explirt.dcm.structure import digits
from tests.dcm.builders import quiet_fit
from tests.shared import case_names, needs_reference, read_case, read_data

pytestmark = needs_reference

CASES = [name for name in case_names("dcm") if not any(word in name for word in ("bayes", "loo", "thompson"))]


def fit_case(name, **fit):
    source, kind, *variant = name.split("_")
    data, q = read_data(f"{source}.csv"), read_data(f"{source}_q.csv")
    if variant == ["missing"]:
        data = data[(data.person + data.item.str[1:].astype(int)) % 4 != 0]
    hierarchy = [("lexical", "cohesive", "morphosyntactic")] if variant == ["hierarchy"] else None
    return quiet_fit(data, q, kind, hierarchy=hierarchy, fit=fit)


def close(found, expected, tolerance, relative=0.0):
    """Compare where the reference has a value."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    known = ~np.isnan(expected)
    assert (np.abs(found - expected) <= tolerance + relative * np.abs(expected))[known].all(), (found, expected)


def parameter_names(item, entry):
    if "guess" in entry:
        return {f"guess[{item}]": entry["guess"], f"slip[{item}]": entry["slip"]}
    return {f"coef[{item},{term.replace('intercept', 'Intercept')}]": x for term, x in entry.get("coef", entry).items()}


def check_items(fit, items, errors):
    for (item, entry), own in zip(items.items(), fit.model.structure.items, strict=True):
        if own.kind != "gdina":
            expected, se = parameter_names(item, entry), np.array(entry[errors], float)
            floor = 0.001 if "guess" in entry else 0.005
            close(fit.params[list(expected)], list(expected.values()), np.fmax(floor, 0.05 * se))
            close(fit.bse[list(expected)].fillna(0), se, 0, relative=0.05)
        if "prob" in entry and errors == "se_observed":
            cells = fit.item_params().loc[item].set_axis([digits(held[own.held[-1]]) for held in own.held])
            cells, se = cells.loc[list(entry["prob"])], np.array(entry["prob_se_observed"], float)
            close(cells.estimate, list(entry["prob"].values()), np.fmax(0.001, 0.05 * se))
            close(cells.se.fillna(0), se, 0, relative=0.05)


@pytest.mark.parametrize("name", CASES)
def test_maximum_likelihood(name):
    fit, values = fit_case(name), read_case("dcm", name)["values"]
    assert fit.converged
    assert (fit.df_modelwc, fit.nobs, fit.n_units) == (values["n_params"], values["n_obs"], values["n_persons"])
    close([fit.llf, fit.aic / 2, fit.bic / 2], [values["llf"], values["aic"] / 2, values["bic"] / 2], 0.005)
    check_items(fit, values["items"], "se_observed")
    sizes = fit.class_sizes()
    if "class_probs" in values:
        close(sizes.estimate[list(values["class_probs"])], list(values["class_probs"].values()), 0.003)
        close(sizes.se, values["class_probs_se_observed"], 0, relative=0.05)
    for group in values.get("class_group_probs", []):
        close(sizes.estimate[group["classes"].split()].sum(), group["prob"], 0.003)
    close(fit.prevalence().estimate, values["prevalence"], 0.003)
    assert list(fit.prevalence().dropna().index) == values["identified_attributes"]
    close(fit.attribute_probabilities().head(10), values["mastery_first10"], 0.01)
    for index, found in fit.reliability().items():
        expected = values["classification"]
        close(found, [expected.get(f"pattern_{index}"), *expected[f"attribute_{index}"]], 0.003)
    test, expected = fit.m2(), values.get("m2") or values["m2_available_case"]
    assert (test.df, test.n_moments) == (expected["df"], expected["n_moments"])
    close(test.statistic, expected["m2"], 1.0)
    found = [test.rmsea, test.srmsr, test.rmsea_lower, test.rmsea_upper]
    close(found, [expected["rmsea"], expected["srmsr"], *expected["rmsea_ci90"]], 0.0002)


@pytest.mark.parametrize("name", ["ecpe_lcdm", "ecpe_crum_missing", "ecpe_dina_hierarchy", "timss07_dino"])
@pytest.mark.parametrize(("cov_type", "errors"), [("opg", "se_opg"), ("HC0", "se_sandwich")])
def test_other_standard_errors(name, cov_type, errors):
    check_items(fit_case(name, cov_type=cov_type, n_starts=1), read_case("dcm", name)["values"]["items"], errors)


def test_loo_and_waic_of_fixed_draws():
    values, draws = read_case("dcm", "ecpe_loo_fixed_draws")["values"], read_data("ecpe_lcdm_draws.csv.gz")
    model = ei.DCM(read_data("ecpe.csv"), read_data("ecpe_q.csv"))
    p = np.hstack([special.expit(draws.iloc[:, i.params].to_numpy() @ i.design.T) for i in model.structure.items])
    v = draws.filter(like="class|").to_numpy()
    records = {"diverging": np.zeros((1, len(p)), bool)}
    posterior = DCMPosterior(model, p, v / v.sum(axis=1, keepdims=True), records, "", 0)
    loo, waic = posterior.loo(), posterior.waic()
    expected = [values[key] for key in ("elpd_loo", "p_loo", "elpd_waic", "p_waic", "se_elpd_loo")]
    close([loo.elpd, loo.p_eff, waic.elpd, waic.p_eff, loo.se], expected, 0.005)
    close(loo.pointwise.elpd[:10], values["elpd_loo_first10"], 1e-4)
    close(loo.pointwise.pareto_k[:10], values["pareto_k_first10"], 0.02)


def check_posterior(posterior, values):
    expected = {f"class[{label}]": pair for label, pair in values["class_probs"].items()}
    for item, entry in values["items"].items():
        expected |= parameter_names(item, entry)
    mean, sd = pd.DataFrame(expected)[posterior.params.index].to_numpy()
    assert posterior.summary_frame().ess_bulk.min() >= 400
    close(posterior.params, mean, 0.2 * sd)
    close(posterior.bse, sd, 0, relative=0.15)
    waic, check = posterior.waic(), posterior.ppmc()
    close([waic.elpd, waic.p_eff], [values["loo"]["elpd_waic"], values["loo"]["p_waic"]], 1.5)
    close(check.statistic, values["ppmc"]["chi2_obs"], 0, relative=0.12)
    assert check.pvalue < 0.005


@pytest.mark.parametrize(("kind", "draws"), [("dina", 900), ("lcdm", 2000)])
def test_posterior_under_the_priors_of_measr(kind, draws):
    values, model = (
        read_case("dcm", f"ecpe_{kind}_bayes")["values"],
        ei.DCM(*map(ei.datasets.load, ["ecpe", "ecpe_q"]), kind),
    )
    with warnings.catch_warnings(record=True):
        posterior = model.fit_bayes("measr", draws, tune=200, chains=1, seed=1, n_jobs=1, progress=False)
    check_posterior(posterior, values.get("measr_draws", values))
    if kind == "lcdm":
        close(posterior.m2().statistic, values["published"]["m2"]["m2"], 6)
        close(posterior.attribute_probabilities().loc[73], values["published"]["mastery_person73"], 0.02)
