"""Agreement with psychotools, eRm, iarm and R's glm and mantelhaen.test."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import explirt as ei
from tests.shared import case_names, needs_reference, read_case, read_data

pytestmark = [needs_reference, pytest.mark.filterwarnings("ignore:Some estimates are infinite|The table of subscores")]


@cache
def data_of(name):
    return read_data(f"{name}.csv")


@cache
def fit_of(name, response="y", kind=None):
    return ei.ConditionalRasch(data_of(name), response=response, kind=kind).fit()


def close(ours, theirs, tolerance):
    np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=0, atol=tolerance)


def same_columns(frame, theirs, columns, tolerance):
    theirs = pd.DataFrame(theirs).T
    for own, other in columns.items():
        close(frame.loc[theirs.index, own], theirs[other], tolerance)


@pytest.mark.parametrize(
    "name", [n for n in case_names("rasch", "*m") if n not in ("pisa2006_full_rm", "verbagg_lltm")]
)
def test_thresholds(name):
    case = read_case("rasch", name)
    values, tolerance = case["values"], case["tolerance"]
    response = "resp" if name in ("verbagg_pcm", "verbagg_rsm") else "y"
    fit = fit_of(case["data"], response, "rating_scale" if name.endswith("rsm") else None)
    assert (fit.df_modelwc, fit.n_units, fit.converged) == (values["n_params"], values["n"], True)
    close(fit.llf, values["llf"], tolerance["llf_abs"])
    table = fit.thresholds()
    for item in values["items"]:
        close(table.loc[item, "estimate"], values["thresholds"][item], tolerance["param_abs"])
        close(table.loc[item, "se"], values["thresholds_se"][item], tolerance["se_abs"])
    if "tau" in values:
        names = [f"location[{item}]" for item in values["items"]] + list(fit.params.index[-len(values["tau"]) :])
        close(fit.params[names], [*values["location"].values(), *values["tau"]], tolerance["param_abs"])
        close(fit.bse[names], [*values["location_se"].values(), *values["tau_se"]], tolerance["se_abs"])


def test_all_of_pisa():
    case, wide = read_case("rasch", "pisa2006_full_rm"), ei.datasets.load("pisa2006_full")
    values = case["values"]
    fit = ei.ConditionalRasch(ei.to_long(wide[["person", *values["items"]]])).fit()
    assert (fit.df_modelwc, fit.n_units) == (values["n_params"], values["n"])
    close(fit.llf, values["llf"], case["tolerance"]["llf_abs"])
    close(fit.params, values["thresholds"], case["tolerance"]["param_abs"])


def test_item_covariates():
    case = read_case("rasch", "verbagg_lltm")
    values, tolerance = case["values"], case["tolerance"]
    fit = ei.ConditionalRasch(data_of("verbagg"), "C(mode, Treatment('want')) + situ + btype").fit()
    close(fit.llf, values["llf"], tolerance["llf_abs"])
    close(-fit.params, list(values["params"].values()), tolerance["param_abs"])
    close(fit.bse, list(values["se"].values()), tolerance["se_abs"])
    test, theirs = fit_of("verbagg").compare_lr_test(fit), values["lr_against_rasch"]
    close(test.statistic, theirs["statistic"], 2 * tolerance["llf_abs"])
    assert (test.df, test.pvalue) == (theirs["df"], pytest.approx(theirs["pvalue"], rel=1e-4, abs=0))


@pytest.mark.parametrize("name", case_names("rasch", "*_lr_tests"))
def test_andersen_and_martin_loef(name):
    case = read_case("rasch", name)
    fit, tolerance = fit_of(case["data"]), case["tolerance"]["statistic_abs"]
    for split, theirs in case["values"]["andersen"].items():
        if "low_is_score_at_most" in theirs:
            test = fit.andersen_test(cut=split if split in ("median", "balanced") else theirs["low_is_score_at_most"])
            assert test.groups.loc["low", "highest_score"] == theirs["low_is_score_at_most"]
        else:
            test = fit.andersen_test(by=split)
        complete = theirs["smallest_informative_category_count"] > 0
        close(test.statistic, theirs["statistic"], tolerance if complete else 1e-2)
        assert test.groups["n"].rename(index=str).to_dict() == theirs["n_groups"]
        assert test.empty.empty == complete
        assert test.df == (theirs["df"] if complete else fit.df_modelwc)
    theirs = case["values"]["martin_loef"]
    test = fit.martin_loef_test(theirs["subsets"])
    close([test.statistic, test.df, test.pvalue], [theirs["statistic"], theirs["df"], theirs["pvalue"]], tolerance)


@pytest.mark.parametrize("name", case_names("rasch", "*_item_fit"))
def test_item_statistics(name):
    case = read_case("rasch", name)
    fit, values, tolerance = fit_of(case["data"]), case["values"], case["tolerance"]
    table = fit.item_fit()
    names = {
        kind + own: kind + other
        for kind in ("infit", "outfit")
        for own, other in [("", ""), ("_se", "_se"), ("_pvalue", "_p")]
    }
    same_columns(table, values["conditional_fit"], names, tolerance["fit_abs"])
    same_columns(table, values["item_restscore"], {"gamma": "observed", "gamma_se": "se"}, tolerance["gamma_abs"])
    names = {"gamma_expected": "expected", "gamma_pvalue": "p"}
    same_columns(table, values["item_restscore"], names, tolerance["expected_gamma_abs"])
    for by, theirs in values.get("partial_gamma_dif", {}).items():
        column = data_of(case["data"]).groupby("person")[by].first().astype(pd.CategoricalDtype(ordered=True))
        names = {"gamma": "gamma", "se": "se", "pvalue": "p"}
        same_columns(fit.dif(column, "gamma"), theirs["items"], names, tolerance["gamma_abs"])
    pairs, theirs = fit.local_dependence("gamma"), values["partial_gamma_ld"]
    for column in "gamma", "se":
        close(pairs[column].unstack().loc[theirs["items"], theirs["items"]], theirs[column], tolerance["gamma_abs"])
    theirs = values["mantel_haenszel"]
    table, names = fit.dif(theirs["by"], "mantel_haenszel"), {"statistic": "statistic", "df": "df", "pvalue": "p"}
    if "odds_ratio" in next(iter(theirs["items"].values())):
        names |= {"corrected": "statistic_corrected", "odds_ratio": "odds_ratio", "log_odds_ratio_se": "log_or_se"}
    same_columns(table, theirs["items"], names, tolerance["mh_abs"])


@pytest.mark.parametrize("name", case_names("rasch", "*_persons"))
@pytest.mark.parametrize("method", ["ml", "wle"])
def test_person_estimates(name, method):
    case = read_case("rasch", name)
    table = fit_of(case["data"]).score_table(method)
    close(table["theta"].replace([-np.inf, np.inf], np.nan), case["values"][method], case["tolerance"]["abs"])
    close(table["theta_se"], case["values"][f"{method}_se"], case["tolerance"]["abs"])


def contrast(key, fit, values):
    """Write one of glm's coefficients, whose first item has psi = 0 in category 1, in our parameters."""
    kind, *parts = key.split("|")
    row = pd.Series(0.0, fit.params.index)
    if kind == "item":
        for step in range(int(parts[1])):
            row[f"threshold[{parts[0]},{step}/{step + 1}]"] -= 1
            row[f"threshold[{values['items'][0]},0/1]"] += 1
    elif kind == "dif":
        row[f"dif[{parts[0]},{parts[1]},{values['group']}[{parts[2]}]]"] += 1
    else:
        row[f"dependence[{','.join(parts)}]"] += 1
    assert len(row) == len(fit.params)
    return row


@pytest.mark.parametrize("name", case_names("rasch", "*_loglinear"))
def test_loglinear_models(name):
    case = read_case("rasch", name)
    values, tolerance, fits = case["values"], case["tolerance"], {}
    for label, theirs in values["models"].items():
        dif = [(item, values["group"]) for item in theirs["dif"]]
        fit = fits[label] = ei.ConditionalRasch(data_of(case["data"]), dif=dif, dependence=theirs["dependence"]).fit()
        assert fit.df_modelwc == theirs["n_params"]
        close([fit.llf, fit.bic / 2], [theirs["llf"], theirs["bic"] / 2], tolerance["llf_abs"])
        test = fit.t_test(np.array([contrast(key, fit, values) for key in theirs["params"]]))
        close(test.effect, list(theirs["params"].values()), tolerance["param_abs"])
        close(test.sd, list(theirs["se"].values()), tolerance["se_abs"])
    names, each = {name: name for name in ("statistic", "df", "pvalue")}, values["clr_each_term_against_rasch"]
    same_columns(fits["rasch"].dif(values["group"]), each["dif"], names, tolerance["statistic_abs"])
    pairs = fits["rasch"].local_dependence(within=[key.split("|") for key in each["ld"]])
    same_columns(pairs.set_axis(pairs.index.map("|".join)), each["ld"], names, tolerance["statistic_abs"])
    nested = {
        "dif_given_ld": ("dif_ld", "ld"),
        "ld_given_dif": ("dif_ld", "dif"),
        "chain_against_rasch": ("chain", "rasch"),
    }
    for label, (full, restricted) in nested.items():
        test, theirs = fits[full].compare_lr_test(fits[restricted]), values["clr"][label]
        close([test.statistic, test.df, test.pvalue], [theirs[key] for key in names], tolerance["statistic_abs"])
