import numpy as np
import pandas as pd
import pytest
from statsmodels.iolib.summary2 import summary_col

import explirt as ei
from tests.reporting.fits import MODELS, fit, named, verbagg


def text(results, **options):
    return " ".join(str(results.summary(**options)).split())


@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_short_and_can_list_every_parameter(name):
    results = named(name)
    assert len(str(results.summary()).splitlines()) < 90
    full = text(results, full=True)
    assert all(parameter in full for parameter in results.params.index)
    assert all(message in full for message, _ in results.problems()) and "easiness" in full


def test_what_was_fitted_is_stated():
    summary = text(named("crossed"))
    for fact in ("binomial, logit link", "Success: y = 1", "Person column: person", "observed information"):
        assert fact in summary
    assert "over person: adaptive quadrature" in summary and "over item: Laplace approximation (24 levels)" in summary
    assert "Integration error: not measured" in summary and "may bias" not in summary
    assert "guess[*] ~ norm(-3, scale=0.5)" in text(named("threepl"))
    assert "0 < 1 < 2" in text(named("grm")) and "a threshold is a difficulty" in text(named("grm"))
    assert "level of person has only 3 rows" in text(fit("y ~ (1 | person)", verbagg().iloc[::8], {"n_quad": 1}))


def test_labels_dropped_rows_and_weights():
    data = verbagg().assign(w=verbagg()["person"] % 158, anger=verbagg()["anger"].mask(verbagg().index < 5))
    data["y"] = pd.Categorical.from_codes(data["y"], ["yes", "no"], ordered=True)
    summary = text(fit("y ~ anger + (1 | person)", data, weights="w"))
    assert "Success: y = no" in summary and "5 rows were dropped for missing values: anger in 5" in summary
    assert "48 rows were dropped for a weight of 0" in summary and "but not for clusters" in summary


def test_a_boundary_fit_shows_no_standard_error():
    y = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [24, 26, 26, 24], axis=0).ravel()
    summary = fit("y ~ (1 | person)", pd.DataFrame({"y": y, "person": np.arange(200) // 2})).summary()
    assert "Boundary fit: 'sd[person,Intercept]'" in str(summary)
    assert list(summary.frames.values())[-1]["std err"].isna().all()


def test_the_item_table_holds_the_estimates():
    results = named("grm")
    row = list(results.summary().frames.values())[-1].loc["S1DoCurse"]
    name = "threshold[S1DoCurse,1/2]"
    assert row["threshold[1/2]"] == f"{results.params[name]:.3f} ({results.bse[name]:.3f})"


def test_labels_stay_text():
    data = verbagg().iloc[:960].assign(item=lambda d: "<b>&_$\\" + d["item"].astype(str))
    summary = fit("y ~ 0 + item + (1 | person)", data).summary(full=True)
    assert "<b>" not in summary.as_html() + summary._repr_html_() and "&lt;b&gt;&amp;" in summary.as_html()
    assert r"\textless{}b\textgreater{}\&\_\$\textbackslash{}S1DoCurse" in summary.as_latex()


def test_regression_tables():
    fits, name = [named("lltm"), named("crossed")], "mode[T.want]"
    estimate, error = f"{fits[1].params[name]:.3f}", f"({fits[1].bse[name]:.3f})"
    table = str(summary_col(fits, float_format="%.3f", stars=True, info_dict={"Persons": lambda fit: fit.n_units}))
    assert estimate + "***" in table and error in table and "sd[item,Intercept]" in table and "316" in table
    html = pytest.importorskip("stargazer.stargazer").Stargazer(fits).render_html()
    assert estimate in html and error in html and "7584" in html
    table = pytest.importorskip("maketables").ETable(fits, model_stats=["N", "ll", "bic"]).df.to_string()
    assert estimate in table and error in table and f"{fits[1].bic:,.1f}"[:-2] in table


def test_terms_are_tested_over_their_free_columns():
    held = {"anger": 0.05, "btype[T.scold]": -1.0}
    result = ei.glmm("y ~ btype + anger + (1 | person)", ei.datasets.load("verbagg"), fixed=held).fit()
    table = result.wald_test_terms().table
    assert table.index.tolist() == ["Intercept", "btype"]
    assert table.loc["btype", "statistic"] == pytest.approx(result.tvalues["btype[T.shout]"] ** 2)


def test_terms_of_the_latent_regression_are_tested_over_their_levels():
    data = ei.datasets.load("verbagg").assign(band=lambda rows: (rows["anger"] // 8).clip(1, 3).astype(str))
    result = ei.glmm("y ~ 0 + item + (load(item) | person)", data, latent_regression="band + male").fit()
    table = result.wald_test_terms().table
    assert table["df_constraint"].to_dict() == {"item": 24, "mean[band]": 2, "mean[male]": 1}
    joint = result.wald_test("mean[theta,band*] = 0")
    assert table.loc["mean[band]", "statistic"] == pytest.approx(joint.statistic)
