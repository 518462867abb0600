"""Sandwich, cluster and replicate errors against outside numbers, closed forms and explicit refits."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import explirt as ei
from explirt.errors import DataError, DataWarning, ExplirtError, IdentificationWarning, ModelError
from tests.shared import needs_reference, read_case, read_data
from tests.uncertainty.builders import RASCH, SD, TWO_PL, clustered, jackknife, replicated, survey


@needs_reference
def test_pisa_errors_of_all_four_kinds():
    case, wide = read_case("glmm", "pisa2006_survey_errors"), ei.datasets.load("pisa2006_full")
    long = ei.to_long(wide[wide["country"].isin(["AUT", "DNK"])], items=wide.columns[5:])
    model = ei.glmm("y ~ 0 + item + country + (1 | person)", long, weights="weight")
    fay = replicated(ei.datasets.load("pisa2006_replicates"), "fay", rho=0.5)
    for options in ({"cov_type": "nonrobust"}, {}, clustered(), fay):
        fit = model.fit(**options, progress=False)
        assert fit.bse["country[T.DNK]"] == pytest.approx(case["values"]["se"][fit.cov_type], rel=5e-4)
        assert fit.params["country[T.DNK]"] == pytest.approx(case["values"]["estimate"], abs=5e-4)


@needs_reference
@pytest.mark.parametrize("name", ["lsat6_2pl", "lsat7_2pl", "lsat6_rasch", "lsat7_rasch"])
def test_sandwich_matches_mirt(name):
    case = read_case("glmm", name)
    formula = TWO_PL if "2pl" in name else "y ~ 0 + item + (1 | person)"
    fit = ei.glmm(formula, read_data(case["data"])).fit(cov_type="HC0")
    for item, errors in case["values"]["sandwich_se"].items():
        for kind, expected in errors.items():
            if kind == "COV_11":
                ours = fit.delta_method(lambda p: p[SD] ** 2)["se"].item()
            else:
                ours = fit.bse[f"item[{item}]" if kind == "d" else f"load[theta,item[{item}]]"]
            assert ours == pytest.approx(expected, rel=case["tolerance"]["se_rel"])


def test_without_random_effects_the_errors_are_statsmodels(data):
    ours, theirs = ei.glmm("y ~ treated + x", data), smf.logit("y ~ treated + x", data)
    assert_allclose(ours.fit(cov_type="HC0").bse, theirs.fit(cov_type="HC0", disp=0).bse, rtol=1e-5)
    plain = theirs.fit(cov_type="cluster", cov_kwds={"groups": data["school"], "use_correction": False}, disp=0)
    assert_allclose(ours.fit(**clustered()).bse, plain.bse * np.sqrt(24 / 23), rtol=1e-5)


def test_nested_sandwich_matches_the_normal_density(data):
    model = ei.glmm("score ~ treated + x + (1 | school) + (1 | person)", data, "gaussian")
    plain, robust = model.fit(), model.fit(cov_type="HC0")
    assert plain.converged

    def by_school(p):
        values = []
        for _, rows in data.groupby("school"):
            same = np.equal.outer(*[rows["person"].to_numpy()] * 2)
            covariance = p["sd[school,Intercept]"] ** 2 + p[SD] ** 2 * same + p["scale"] * np.eye(len(rows))
            residuals = (
                rows["score"] - p["Intercept"] - p["treated"] * rows["treated"] - p["x"] * rows["x"]
            ).to_numpy()
            values.append(-(np.linalg.slogdet(covariance)[1] + residuals @ np.linalg.solve(covariance, residuals)) / 2)
        return np.array(values)

    scores = np.array([by_school(plain.params + h) - by_school(plain.params - h) for h in 1e-5 * np.eye(6)]) / 2e-5
    influence = plain.cov_params().to_numpy() @ scores
    assert_allclose(robust.bse, np.linalg.norm(influence, axis=1), rtol=1e-3)
    assert "over school" in robust.cov_kwds["description"]
    larger = influence.reshape(6, -1, 4).sum(axis=2)
    assert_allclose(model.fit(**clustered("stratum")).bse, np.sqrt(6 / 5 * (larger**2).sum(axis=1)), rtol=1e-3)


@pytest.mark.parametrize("n_quad", ["auto", 1])
def test_school_shares_are_each_schools_own_gradient(data, n_quad):
    """Two halves of the schools are independent, so each half's total is the slope of its own likelihood."""
    formula, halves = "y ~ treated + (1 | school) + (1 | person)", data.assign(half=data["school"] // 12)
    model = ei.glmm(formula, halves)
    plain, half = model.fit(n_quad), ei.glmm(formula, halves.query("half == 0"))
    ends = [[half.loglike(plain.params + s * h, n_quad) for s in (1, -1)] for h in 1e-3 * np.eye(4)]
    influence = plain.cov_params() @ (np.subtract(*np.transpose(ends)) / 2e-3)
    assert_allclose(model.fit(n_quad, **clustered("half")).bse, 2 * np.abs(influence), rtol=0.01, atol=3e-4)


def test_strata_and_t_tests(data, weighted):
    fit, bread = weighted.fit(**clustered(strata="stratum")), weighted.fit(cov_type="nonrobust").cov_x
    persons = data.groupby("person").first()
    scores = pd.DataFrame(fit.person_scores()).mul(persons["weight"] / persons["weight"].mean(), axis=0)
    totals = scores.groupby([persons["stratum"], persons["school"]]).sum()
    meat = sum(4 * block.cov().to_numpy() for _, block in totals.groupby("stratum"))
    assert_allclose(fit.cov_x, bread @ meat @ bread, atol=1e-8)
    t = fit.tvalues["treated"]
    assert fit.pvalues["treated"] == pytest.approx(2 * stats.t.sf(abs(t), 24 - 6))
    assert np.ptp(fit.conf_int().loc["treated"]) == pytest.approx(2 * stats.t.ppf(0.975, 18) * fit.bse["treated"])
    assert fit.wald_test("treated = 0").pvalue == pytest.approx(fit.pvalues["treated"])


@pytest.mark.parametrize(
    ("formula", "options", "n_quad"),
    [
        (RASCH, {}, 1),
        (TWO_PL, {"latent_regression": "treated"}, "auto"),
        ("rating ~ treated + (1 | gr(person, by=treated))", {"family": "graded", "thresholds": "item"}, "auto"),
        ("score ~ x + (1 | person)", {"family": "gaussian"}, "auto"),
    ],
)
def test_replicates_match_explicit_refits(formula, options, n_quad):
    data = survey(3, schools=6, pupils=60)
    weights = jackknife(data)
    fit = ei.glmm(formula, data, weights="weight", **options).fit(n_quad, **replicated(weights[::-1]))
    refits = [
        ei.glmm(formula, data.assign(w=data["person"].map(weights[name])), weights="w", **options).fit(n_quad).params
        for name in weights
    ]
    assert_allclose(fit.bse, np.sqrt(5 / 6 * ((pd.DataFrame(refits) - fit.params) ** 2).sum()), rtol=3e-3)


def test_replicates_of_a_large_sample_may_take_a_coarser_rule(data, weighted, monkeypatch):
    fine = weighted.fit(**replicated(jackknife(data))).bse
    monkeypatch.setattr("explirt.inference.refits._DEAR", 0)
    coarse = weighted.fit(**replicated(jackknife(data))).bse
    assert not coarse.equals(fine)
    assert_allclose(coarse, fine, rtol=2e-3)


def test_replicate_methods_differ_by_their_factors(data, weighted):
    weights = jackknife(data)
    variance = weighted.fit(**replicated(weights, "jk2")).bse ** 2
    as_polars = pl.from_pandas((1000 * weights).reset_index())
    assert_allclose(weighted.fit(**replicated(as_polars), n_jobs=1).bse ** 2, 23 / 24 * variance, rtol=1e-6)
    for method, more, factor in [("bootstrap", {}, 1 / 23), ("brr", {}, 1 / 24), ("fay", {"rho": 0.5}, 1 / 6)]:
        with pytest.warns(DataWarning, match="Check 'method'"):  # These are a jackknife's weights.
            assert_allclose(weighted.fit(**replicated(weights, method, **more)).bse ** 2, factor * variance)


def test_a_joint_test_needs_enough_clusters(data, weighted):
    schools = ei.glmm(f"{RASCH} + (1 | stratum)", data).fit(cov_type="HC0")
    for fit in (weighted.fit(**clustered("stratum")), schools):
        assert fit.wald_test("item[*] = item[i0]").pvalue < 1
        with pytest.warns(IdentificationWarning, match="6 constraints .* only 5"):
            assert list(fit.wald_test_terms().table["pvalue"].isna()) == [True, False]


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "cluster", "replicate"])
@pytest.mark.parametrize("weights", [None, "weight"])
def test_frequencies_equal_the_expanded_data(data, kind, weights):
    table = data.query("school < 8").assign(n=lambda rows: 1 + rows["person"] % 3)
    whole = pd.concat(
        [table[table["n"] > k].assign(person=lambda rows, k=k: rows["person"] + 1000 * k) for k in range(3)]
    )
    fits = []
    for frame, frequency in ((table, "n"), (whole, None)):
        options = {"cluster": clustered(), "replicate": replicated(jackknife(frame, weights))}.get(kind)
        model = ei.glmm(RASCH, frame, freq_weights=frequency, weights=weights)
        fits.append(model.fit(21, **options or {"cov_type": kind}))
    for name in ("params", "bse", "llf", "bic"):
        assert_allclose(*(getattr(fit, name) for fit in fits), rtol=1e-4, atol=1e-5)


def test_the_scale_of_sampling_weights_changes_nothing(data, weighted):
    larger = ei.glmm(RASCH, data.assign(weight=1000 * data["weight"]), weights="weight")
    for options in ({}, clustered()):
        one, other = weighted.fit(**options), larger.fit(**options)
        assert_allclose(one.summary_frame(), other.summary_frame(), atol=1e-7)
    assert weighted.fit().cov_type == "HC0"
    assert "weights, but not for clusters" in weighted.fit().cov_kwds["description"]


@pytest.mark.parametrize(("column", "match"), [("x", "positive"), ("count", "constant within person")])
def test_bad_sampling_weights_are_refused(data, column, match):
    with pytest.raises(DataError, match=match):
        ei.glmm(RASCH, data, weights=column)


def test_clusters_follow_the_rows_by_position(data):
    holed = data.sample(frac=1, random_state=0).assign(y=lambda rows: rows["y"].where(rows["person"] % 7 > 0))
    holed.index = np.zeros(len(holed), int)
    expected, model = ei.glmm(RASCH, holed.dropna()).fit(**clustered()).bse, ei.glmm(RASCH, holed)
    labels = "s" + holed["school"].astype(str)
    for groups in ("school", labels, list(labels), pl.Series(list(labels)), holed.dropna()["school"].to_numpy()):
        assert_allclose(model.fit(**clustered(groups)).bse, expected, rtol=1e-8)


def test_a_prior_keeps_its_uncertainty():
    data = survey(schools=100, school_sd=0)
    model = ei.glmm(RASCH, data, priors={"treated": stats.norm(1, 0.01)})
    for options in ({"cov_type": "HC0"}, clustered("person"), replicated(jackknife(data, None))):
        assert model.fit(**options).bse["treated"] == pytest.approx(model.fit().bse["treated"], rel=0.02)


@pytest.mark.parametrize("kind", ["cluster", "replicate"])
def test_an_effect_of_one_cluster_has_no_error(data, kind):
    model = ei.glmm("y ~ item + x + first + (1 | person)", data.assign(first=(data["school"] == 0) * 1.0))
    with pytest.warns(IdentificationWarning, match="'first'.*single cluster"):
        fit = model.fit(**clustered() if kind == "cluster" else replicated(jackknife(data, None)))
    assert list(fit.bse.index[fit.bse.isna()]) == ["first"]


def test_refusals_name_their_cause(data, weighted):
    weights, nested = jackknife(data), ei.glmm("y ~ 1 + (1 | school) + (1 | person)", data)
    crossed = ei.glmm("y ~ 1 + (1 | item) + (1 | person)", data)
    cases = [
        (weighted, {"cov_type": "HC3"}, "HC3"),
        (weighted, {"cov_kwds": {"groups": "school"}}, "Set cov_type='cluster'"),
        (weighted, {"cov_type": "cluster", "cov_kwds": "school"}, "must be a dict"),
        (weighted, {"cov_type": "cluster"}, "needs the clusters"),
        (weighted, clustered(use_correction=False), "use_correction"),
        (weighted, clustered("schol"), "Did you mean 'school'"),
        (weighted, clustered("item"), "split person 0"),
        (weighted, clustered(["school", "stratum"]), "two ways"),
        (weighted, clustered(np.zeros(len(data))), "only one cluster"),
        (weighted, clustered(data["school"].where(data["school"] > 0)), "missing in 72 rows"),
        (weighted, clustered(strata="school"), "single cluster"),
        (weighted, clustered("stratum", strata="treated"), "several strata"),
        (weighted, {"cov_type": "replicate", "cov_kwds": {"weights": weights}}, "'method'"),
        (weighted, replicated(weights, "jk3"), "jk3"),
        (weighted, replicated(weights, "fay"), "needs 'rho'"),
        (weighted, replicated(weights, "fay", rho=1), "needs 'rho'"),
        (weighted, replicated(weights, "brr", rho=0.5), "does not use 'rho'"),
        (weighted, replicated(weights.to_numpy()), "frame"),
        (weighted, replicated(weights.iloc[1:]), "lack the persons 0"),
        (ei.glmm("y ~ 1 + (1 | school)", data), replicated(jackknife(data, None)), "Set person='person'"),
        (weighted, replicated(pd.concat([weights, weights])), "several rows"),
        (weighted, replicated(weights.assign(r3=-1.0)), "'r3'"),
        (weighted, replicated(weights.assign(r3=np.nan)), "'r3'"),
        (weighted, replicated(weights[["r0"]]), "two columns"),
        (weighted, replicated(jackknife(data, None)), "multiply them by 'weight'"),
        (ei.glmm(RASCH, data), replicated(weights), "weights="),
        (nested, clustered("person"), "split school"),
        (nested, replicated(weights), "'school'"),
        (crossed, {"cov_type": "HC0"}, "'person' is crossed with 'item'"),
        (crossed, clustered(), "split item"),
    ]
    for model, options, match in cases:
        with pytest.raises(ExplirtError, match=match):
            model.fit(**options)
    with pytest.raises(ModelError, match="no scores of their own"):
        nested.fit().person_scores()


def test_person_scores_are_the_slopes_of_each_persons_likelihood(data, rasch):
    step = rasch.jacobian @ np.linspace(1e-4, 2e-4, 8)
    later = data["person"] >= 100
    part = ei.glmm(RASCH, data[later])
    slope = (part.loglike(rasch.params + step) - part.loglike(rasch.params - step)) / 2
    assert rasch.person_scores()[100:].sum(axis=0) @ np.linspace(1e-4, 2e-4, 8) == pytest.approx(slope, rel=1e-3)


def test_one_true_constraint_is_scaled_by_its_design_effect(data):
    weighted, null = ei.glmm(f"{RASCH} + x", data, weights="weight"), ei.glmm(RASCH, data[::-1], weights="weight")
    plain, restricted = weighted.fit(cov_type="nonrobust"), null.fit()
    for options in ({}, clustered(), replicated(jackknife(data))):
        full = weighted.fit(**options)
        expected = 2 * (full.llf - restricted.llf) * (plain.bse["x"] / full.bse["x"]) ** 2
        assert full.compare_lr_test(restricted).statistic == pytest.approx(expected, rel=0.002)
        tail = 2 * (stats.t(23) if options else stats.norm).sf(np.sqrt(expected))
        assert full.compare_lr_test(restricted).pvalue == pytest.approx(tail, rel=0.003)
    assert plain._lr_scaling(restricted) == pytest.approx(weighted.fit()._lr_scaling(restricted))
    with pytest.raises(ModelError, match="Only the restricted fit"):
        plain.compare_lr_test(null.fit(**clustered()))


def test_scaling_is_kishs_effect_where_weights_say_nothing_of_the_responses():
    data = survey(schools=300, school_sd=0)
    full, null = (ei.glmm(f, data, weights="weight").fit() for f in (TWO_PL, "y ~ 0 + item + (1 | person)"))
    kish = (data["weight"] ** 2).mean() / data["weight"].mean() ** 2
    assert full._lr_scaling(null) == pytest.approx(kish, rel=0.08)


def test_tests_without_weights_or_clusters_are_not_scaled(data, rasch):
    assert rasch.model.fit(cov_type="HC0")._lr_scaling(ei.glmm("y ~ 0 + item + (1 | person)", data).fit()) == 1
