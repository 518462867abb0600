"""Mistakes that mixed-model and item response software has made before."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.tools.numdiff import approx_hess
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import explirt as ei
from explirt.errors import DataError, DataWarning, ExplirtError, IdentificationWarning
from tests.glmm.builders import RASCH, TWO_PL, assert_same, fit, grid

pytestmark = pytest.mark.filterwarnings("error")


def test_a_poisson_likelihood_has_all_its_constants():
    data = pd.DataFrame({"y": [3, 5, 4], "person": 1})
    model = ei.glmm("y ~ 1 + (1 | person)", data, "poisson", fixed={"Intercept": 1, "sd[*]": 0.5})
    errors = [abs(model.fit(n_quad=nodes).llf + 5.99849) for nodes in (1, 3, 11, 41)]
    assert errors[0] < 0.01
    assert max(errors[2:]) < 1e-5 < errors[1]


@pytest.mark.parametrize("n_quad", [1, 3, 11, 41])
def test_a_variance_of_zero_gives_the_glm(data, n_quad):
    held = {"fixed": {"sd[*]": 0}, "n_quad": n_quad}
    poisson = smf.glm("count ~ x + z", data, family=sm.families.Poisson()).fit()
    assert fit("count ~ x + z + (1 | person)", data, "poisson", **held).llf == pytest.approx(poisson.llf, abs=1e-6)
    assert fit("count ~ x + z", data, "poisson", n_quad=n_quad).llf == pytest.approx(poisson.llf, abs=1e-6)
    binomial = smf.glm("rating + I(3 - rating) ~ x", data, family=sm.families.Binomial()).fit()
    assert fit("cbind(rating, 3 - rating) ~ x + (1 | person)", data, **held).llf == pytest.approx(
        binomial.llf, abs=1e-6
    )


def test_fits_on_different_rows_are_not_compared(data):
    with pytest.warns(DataWarning, match="5 of 4800 rows"):
        full = fit("y ~ x + z + (1 | person)", data.assign(z=data.z.where(data.index >= 5)))
    with pytest.warns(DataWarning):
        as_many = fit("y ~ x + (1 | person)", data.assign(x=data.x.where(data.index < len(data) - 5)))
    for restricted in (fit("y ~ x + (1 | person)", data), as_many):
        with pytest.raises(ExplirtError, match="rows"):
            full.compare_lr_test(restricted)
        with pytest.raises(ExplirtError, match="rows"):
            ei.compare(full=full, restricted=restricted)


def pairs(counts):
    y = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], counts, axis=0)
    return pd.DataFrame({"y": y.ravel(), "person": np.repeat(range(100), 2), "x": np.repeat(np.arange(100) % 7, 2)})


@pytest.mark.parametrize("start", [None, [0, 0]])
def test_a_small_variance_is_found(start):
    result = ei.glmm("y ~ 1 + (1 | person)", pairs([26, 24, 24, 26])).fit(start_params=start)
    assert result.params["sd[person,Intercept]"] == pytest.approx(0.41646, abs=1e-4)
    assert result.llf == pytest.approx(-138.5494, abs=1e-4)


def test_a_variance_of_zero_is_a_boundary_fit():
    data = pairs([24, 26, 26, 24])
    result = fit("y ~ 1 + (1 | person)", data)
    assert result.llf == pytest.approx(-138.6294, abs=1e-4)
    assert (result.converged, result.boundary, result.params.iloc[-1]) == (True, ["sd[person,Intercept]"], 0)
    result, plain = fit("y ~ x + (1 | person)", data), smf.glm("y ~ x", data, family=sm.families.Binomial()).fit()
    np.testing.assert_allclose([result.fe_params, result.bse_fe], [plain.params, plain.bse], atol=1e-5)


def test_one_variance_is_tested_against_a_mixture():
    data = pairs([30, 20, 20, 30])
    statistic, pvalue, _ = fit("y ~ 1 + (1 | person)", data).compare_lr_test(fit("y ~ 1", data, person="person"))
    assert pvalue == pytest.approx(stats.chi2.sf(statistic, 1) / 2)


@pytest.mark.parametrize(("scale", "origin"), [(1e6, 0), (1, 2020)])
@pytest.mark.parametrize(
    ("formula", "options", "slope"),
    [
        ("y ~ t + z + (1 | person)", {}, "t"),
        ("y ~ t + (1 + t | school)", {}, "t"),
        ("score ~ t + (1 + t | school) + (1 | person)", {"family": "gaussian"}, "t"),
        ("rating ~ t + (1 | person)", {"family": "graded"}, "t"),
        ("rating ~ t + (load(item) | person)", {"family": "partial_credit", "thresholds": "item"}, "t"),
        (RASCH + " + t", {"equal": ["item[i00]", "item[i01]"]}, "t"),
        (RASCH + " + t", {"fixed": {"item[i00]": -1}}, "t"),
        ("rating ~ t + (1 | person)", {"family": "graded", "fixed": {"threshold[0/1]": 0}}, "t"),
        (RASCH, {"latent_regression": "t"}, "mean[theta,t]"),
        (TWO_PL, {"latent_regression": "t + group"}, "mean[theta,t]"),
        (TWO_PL, {"latent_regression": "t", "fixed": {"item[i00]": -1}}, "mean[theta,t]"),
        (TWO_PL + " + (1 | school)", {"latent_regression": "t"}, "mean[theta,t]"),
        (
            "rating ~ (load(item) | person)",
            {"latent_regression": "t", "family": "graded", "thresholds": "item"},
            "mean[theta,t]",
        ),
    ],
)
def test_units_and_origin_change_nothing(data, formula, options, slope, scale, origin):
    years = np.clip(np.round(2.5 * data.x), -5, 5)
    plain, moved = (fit(formula, data.assign(t=t), **options) for t in (years, years * scale + origin))
    assert moved.llf == pytest.approx(plain.llf, abs=1e-3)
    assert moved.tvalues[slope] == pytest.approx(plain.tvalues[slope], rel=2e-3)
    assert moved.params[slope] * scale == pytest.approx(plain.params[slope], rel=2e-3)


def test_half_a_million_rows_converge_without_a_warning():
    rng = np.random.default_rng(1)
    data = grid(50_000, 10, rng)
    eta = 0.5 * data.x + rng.normal(size=50_000)[data.person]
    result = fit("y ~ x + (1 | person)", data.assign(y=eta + rng.logistic(size=len(data)) > 0))
    assert result.converged
    assert (abs(result.params - [0, 0.5, 1]) < 3.5 * result.bse).all()


def test_a_fit_that_is_cut_off_says_so(data):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not ei.glmm(TWO_PL, data).fit(maxiter=2).converged


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_separation_names_the_item_or_level(data):
    with pytest.raises(DataError, match="item = i03"):
        ei.glmm(RASCH, data.assign(y=data.y.where(data.item != "i03", 1)))
    with pytest.raises(DataError, match="domain = a"):
        ei.glmm("count ~ domain + (1 | person)", data.assign(count=data["count"] * (data.domain != "a")), "poisson")
    with pytest.raises(DataError, match="i03"):
        ei.glmm("y ~ (1 | person)", data.assign(y=data.y.where(data.item != "i03", 1)), "graded", thresholds="item")
    with pytest.warns(IdentificationWarning, match="'t'"):
        fit("y ~ t + (1 | person)", data.assign(t=(2 * data.y - 1) * (1 + abs(data.z)) * (data.k < 3)))


def test_a_prior_cures_separation_and_a_perfect_person_is_ordinary(data):
    perfect = data.assign(y=data.y.where((data.item != "i03") & (data.person != 0), 1))
    result = fit(RASCH, perfect, priors={"item[*]": stats.norm(0, 3)})
    assert result.n_units == 400
    assert 4 < result.params["item[i03]"] < 12
    assert 1 < result.ranef(method="mean").loc[0, "Intercept"] < 6


def test_category_codes_do_not_matter(data):
    five, words = np.digitize(data.score, [-1.5, -0.5, 0.5, 1.5]), np.array(["no", "low", "mid", "high", "all"])

    def graded(y):
        return fit("y ~ (1 | person)", data.assign(y=y), "graded", thresholds="item")

    plain = graded(five)
    for y, last in [
        (five + 1, "4/5"),
        (five - 2, "1/2"),
        (five + 8, "11/12"),
        (pd.Categorical(words[five], words, True), "high/all"),
    ]:
        result = graded(y)
        assert_same(result, plain)
        assert (result.params.index[3], len(result.params)) == (f"threshold[i00,{last}]", 49)
    with pytest.raises(DataError, match="no declared order"):
        graded(words[five])


@pytest.mark.parametrize("code", [9, -99])
@pytest.mark.parametrize(("response", "family"), [("y", "binomial"), ("rating", "graded")])
def test_a_missing_code_is_not_a_response(data, code, response, family):
    with pytest.raises(DataError, match=str(code)):
        ei.glmm("y ~ (1 | person)", data.assign(y=data[response].where(data.index > 0, code)), family)


def test_an_empty_category_is_never_renumbered(data):
    no_one = data.assign(rating=data.rating.mask((data.item == "i02") & (data.rating == 1), 2))
    no_zero = data.assign(rating=data.rating.mask((data.item == "i05") & (data.rating == 0), 1))
    both = no_one.assign(rating=np.maximum(no_one.rating, no_zero.rating))
    shared = fit("rating ~ item", both, "partial_credit")
    steps = shared.params.reindex("item[T." + both.item + "]").fillna(0).to_numpy()[:, None] - shared.params[-3:].values
    log_p = special.log_softmax(np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0)]), axis=1)
    assert shared.llf == pytest.approx(log_p[np.arange(len(both)), both.rating].sum())
    with pytest.raises(DataError, match="category 1 of i02"):
        ei.glmm("rating ~ (1 | person)", no_one, "partial_credit", thresholds="item")
    with pytest.warns(DataWarning, match="category 1 of i02', 'category 0 of i05"):
        names = ei.glmm("rating ~ (1 | person)", both, "graded", thresholds="item").param_names
    expected = ["threshold[i02,0/2]", "threshold[i02,2/3]", "threshold[i05,1/2]", "threshold[i05,2/3]"]
    assert [name for name in names if "i02" in name or "i05" in name] == expected


def test_one_mask_drops_incomplete_rows_by_position(data):
    stacked = data.assign(w=1.0 + data.person % 3).astype({"y": float, "person": float}).set_axis(data.index % 2400)
    for row, name in enumerate(["y", "x", "z", "person", "w"]):
        stacked.iloc[17 * row + 2400 * (row % 2), stacked.columns.get_loc(name)] = np.nan
    before, formula = stacked.copy(), "y ~ x + (1 + z | person)"
    with pytest.warns(DataWarning, match="5 of 4800 rows"):
        result = fit(formula, stacked, weights="w")
    clean = fit(formula, stacked.dropna().reset_index(drop=True), weights="w")
    assert_same(result, clean)
    assert (result.nobs, result.n_units) == (4795, 400)
    assert result.fittedvalues.index.equals(stacked.dropna().index)
    np.testing.assert_allclose(result.fittedvalues, clean.fittedvalues)
    pd.testing.assert_frame_equal(stacked, before)


def test_integer_ids_are_labels(data):
    ids = np.r_[7, 1003, 2**53, 2**53 + 1, 2000:2396]
    numbered = data.assign(person=ids[data.person], school=1 + data.person % 12, room=1 + data.person // 12 % 12)
    unique = numbered.assign(
        room=numbered.school.astype(str) + "-" + numbered.room.astype(str), person="p" + data.person.astype(str)
    )
    result = fit("y ~ x + (1 | school/room) + (1 | person)", numbered)
    assert_same(result, fit("y ~ x + (1 | school) + (1 | room) + (1 | person)", unique), 1e-3)
    assert result.ranef("person").index.tolist() == sorted(ids.tolist())
    assert {(1, 11), (11, 1)} < set(result.ranef("room").index)
    assert len(fit("y ~ (1 | school/room)", numbered[numbered.school != numbered.room]).ranef("room")) == 132


def test_unused_levels_vanish_and_empty_cells_are_reported(data):
    formula, rest = "y ~ domain + (0 + domain | person)", data.domain != "a"
    declared = data.astype({"domain": "category", "person": "category"})
    assert_same(fit(formula, declared[rest & (data.person > 0)]), fit(formula, data[rest & (data.person > 0)]))
    with pytest.warns(DataWarning, match=r"domain\[T.c\]:group\[T.h\]"):
        result = fit("y ~ domain * group + (1 | person)", data[(data.domain != "c") | (data.group != "h")])
    assert result.df_modelwc == 6


def test_frequencies_equal_the_expanded_data(data):
    short = data[data.k < 5]
    patterns = short.pivot(index="person", columns="item", values="y").value_counts().rename("n").reset_index()
    table = patterns.rename_axis("person").reset_index().melt(["person", "n"], var_name="item", value_name="y")
    result, expanded = fit(TWO_PL, table, freq_weights="n"), fit(TWO_PL, short)
    assert_same(result, expanded)
    assert (result.bic, result.nobs) == pytest.approx((expanded.bic, expanded.nobs))


def test_sampling_weights_have_no_scale_and_bad_ones_are_refused(data):
    w = 1 + data.person % 4
    assert_same(fit(RASCH, data.assign(w=w), weights="w"), fit(RASCH, data.assign(w=1000 * w), weights="w"))
    for bad, message in [(w - 2, "positive"), (w + data.k, "constant within person")]:
        for argument in ("weights", "freq_weights"):
            with pytest.raises(DataError, match=message):
                ei.glmm(RASCH, data.assign(w=bad), **{argument: "w"})


def test_success_is_one_or_true(data):
    plain = fit(RASCH, data)
    assert plain.params["item[i11]"] > 0 > plain.params["item[i00]"]
    for dtype in (bool, "boolean"):
        assert_same(fit(RASCH, data.astype({"y": dtype})), plain)
    text = data.assign(y=np.where(data.y, "right", "wrong"))
    with pytest.raises(DataError, match="which is success"):
        ei.glmm(RASCH, text)
    assert_same(fit("I(y == 'right') ~ 0 + item + (1 | person)", text), plain)


@pytest.mark.parametrize(
    "terms", ["(load(item):domain | person)", "(load(item) | person) + (load(item):domain || person)"]
)
def test_each_factor_has_one_direction(data, terms):
    keyed, formula = data.assign(y=data.y.where(data.item != "i04", 1 - data.y)), f"y ~ 0 + item + {terms}"
    options = {"latent_regression": "x"} if "||" not in terms else {}
    result = fit(formula, keyed, **options)
    loadings = result.params.filter(like="load[")
    assert {name[-5:-2] for name in loadings.index[loadings < 0]} == {"i04"}
    model = ei.glmm(formula, keyed.sample(frac=1, random_state=1), **options)
    for start in ({"load[*]": -1.0}, {"load[domain[b],*]": -0.5}):
        turned = model.fit(start_params=start)
        np.testing.assert_allclose(turned.params, result.params, atol=0.01)
    scores = turned.ranef(method="mean").iloc[:, 0]
    np.testing.assert_allclose(scores, result.ranef(method="mean").iloc[:, 0], atol=0.01)
    assert scores.corr(keyed.groupby("person").y.sum()) > 0.5


def test_a_long_test_is_integrated_accurately():
    data = pd.DataFrame({"person": 1, "y": np.arange(1500) < 900})
    result = fit("y ~ 0 + (1 | person)", data, fixed={"sd[*]": 1})
    assert result.llf == pytest.approx(-1012.5438, abs=1e-4)
    np.testing.assert_allclose(result.ranef(method="mean").iloc[0], [0.40462, 0.05264], atol=1e-5)


@pytest.mark.parametrize(
    ("text", "whole", "real"),
    [(object, "Int64", "Float64"), ("string", object, object), ("category", "Float64", float)],
)
def test_column_types_do_not_matter(data, text, whole, real):
    formula, lacking = "y ~ domain + k + z + (1 | person)", data.index % 500
    typed = data.astype({"domain": text, "k": whole, "y": whole, "person": whole, "z": real})
    for row, name in enumerate(["domain", "k", "z", "y"]):
        typed[name] = typed[name].mask(lacking == row, pd.NA)
    with pytest.warns(DataWarning, match="40 of"):
        assert_same(fit(formula, typed), fit(formula, data[lacking > 3]))


def test_errors_come_from_the_whole_information(data):
    short = data[data.k < 4]
    result = fit("rating ~ group + (1 | person)", short, "partial_credit", thresholds="item")
    patterns = (
        short.pivot(index=["person", "group"], columns="item", values="rating").reset_index("group").value_counts()
    )
    group, y = patterns.index.get_level_values(0) == "h", patterns.index.to_frame().iloc[:, 1:].to_numpy(int)
    z, weights = special.roots_hermitenorm(61)

    def loglike(params):
        eta = np.array([0, params[0]])[:, None] + params[-1] * z
        steps = np.pad(eta[..., None, None] - params[1:-1].reshape(4, 3), [(0, 0)] * 3 + [(1, 0)])
        log_p = special.log_softmax(np.cumsum(steps, axis=-1), axis=-1)
        joint = log_p[group[:, None].astype(int), :, np.arange(4), y].sum(axis=1)
        return patterns.to_numpy() @ special.logsumexp(joint, axis=1, b=weights / weights.sum())

    covariance = np.linalg.inv(-approx_hess(result.params.to_numpy(), loglike))
    np.testing.assert_allclose(result.bse, np.sqrt(np.diag(covariance)), rtol=1e-3)
