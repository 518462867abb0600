"""Two spellings of one model, other programs' models, and likelihoods integrated by brute force."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import linalg, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import explirt as ei
from explirt.errors import DataWarning
from tests.glmm.builders import RASCH, TWO_PL, assert_equivalent, by_item, dense_loglike, fit

pytestmark = pytest.mark.filterwarnings("error")

ITEMS = "y ~ 0 + item + "
DOMAINS, LOADED = ITEMS + "(0 + domain | person)", ITEMS + "(load(item):domain | person)"
PATTERN = "(load(item):a + load(item):b + load(item):c | person)"


@pytest.fixture(scope="module")
def wider(data):
    dummies = pd.get_dummies(data.domain, dtype=int)
    return data.join(dummies).assign(three=3, log_exposure=data.z / 3, half=np.where(data.k < 6, "p", "q"))


@pytest.mark.parametrize(
    ("first", "first_options", "second", "second_options"),
    [
        (RASCH, {}, "y ~ item + (load(1) | person)", {}),
        (RASCH, {}, TWO_PL, {"equal": [["load[*]"]]}),
        (RASCH, {}, TWO_PL, {"fixed": {"load[*]": 1}}),
        (RASCH, {}, RASCH, {"guessing": "item", "fixed": {"guess[*]": 0}}),
        (RASCH, {}, "y ~ C(item, Sum) + (1 | person)", {"family": sm.families.Binomial()}),
        (RASCH + " + x", {}, RASCH, {"latent_regression": "x"}),
        (TWO_PL, {}, ITEMS + "(0 + load(C(k)) | person)", {}),
        (TWO_PL, {}, TWO_PL, {"fixed": {"load[theta,item[i03]]": -40, "item[i05]": 2}}),
        *[
            (TWO_PL, {}, "y ~ (load(item) | person)", {"family": family, "thresholds": "item"})
            for family in ("graded", "partial_credit", "sequential", "nominal")
        ],
        (ITEMS + "(load(domain) | person)", {}, DOMAINS, {"fixed": {"corr[*]": 1}}),
        (DOMAINS, {}, ITEMS + "us(1 + domain | person)", {}),
        (DOMAINS, {}, ITEMS + "(load(1):domain | person)", {}),
        (DOMAINS, {}, ITEMS + "second_order(0 + domain | person)", {}),
        (DOMAINS + " + domain:x", {}, DOMAINS, {"latent_regression": "x"}),
        (LOADED, {}, ITEMS + PATTERN, {}),
        (LOADED, {}, ITEMS + "second_order(load(item):domain | person)", {}),
        (ITEMS + "cs(0 + domain | person)", {}, DOMAINS, {"equal": ["corr[*]"]}),
        (ITEMS + "diag(0 + domain | person)", {}, DOMAINS, {"fixed": {"corr[*]": 0}}),
        (ITEMS + "(0 + domain || person)", {}, ITEMS + "(0 + a | person) + (0 + b | person) + (0 + c | person)", {}),
        (ITEMS + "ar1(0 + half | person)", {}, ITEMS + "(0 + half | person)", {"equal": ["sd[*]"]}),
        (
            RASCH + " + (0 + domain || person)",
            {"equal": ["sd[person,domain*]"]},
            ITEMS + "cs(0 + domain | person)",
            {"equal": ["sd[*]"]},
        ),
        (RASCH + " + (1 | school)", {}, ITEMS + "(1 | school/person)", {}),
        (RASCH + " + group", {}, ITEMS + "group + (1 | gr(person, by=group))", {"equal": ["sd[*]"]}),
        (ITEMS + "group + (1 | gr(person, by=group))", {}, ITEMS + "group + (0 + group || person)", {}),
        ("cbind(rating, 3 - rating) ~ x + (1 | person)", {}, "rating ~ x + (1 | person)", {"trials": "three"}),
        (
            "count ~ offset(z / 3) + (1 | person)",
            {"family": "poisson"},
            "count ~ (1 | person)",
            {"family": "poisson", "offset": "log_exposure"},
        ),
        ("y ~ offset(2 * z) + (1 | person) + (1 | item)", {}, "y ~ z + (1 | person) + (1 | item)", {"fixed": {"z": 2}}),
        ("y ~ x + (1 | person) + (1 | item)", {}, "y ~ x + (1 | person) + (1 | item)", {"family": "graded"}),
        (
            "rating ~ 0 + item + (1 | person)",
            {"family": "partial_credit"},
            "rating ~ item + (1 | person)",
            {"family": "partial_credit"},
        ),
    ],
)
def test_two_spellings_agree(wider, first, first_options, second, second_options):
    assert_equivalent(fit(first, wider, **first_options), fit(second, wider, **second_options), 0.02)


def test_free_groups_equal_separate_fits(data):
    joint = fit("y ~ 0 + item:group + (0 + domain | gr(person, by=group))", data)
    parts = {group: fit(DOMAINS, rows) for group, rows in data.groupby("group")}
    assert joint.llf == pytest.approx(sum(part.llf for part in parts.values()), abs=0.02)
    np.testing.assert_allclose(joint.cov_re["person"].loc["h"], parts["h"].cov_re["person"], atol=0.02)


@pytest.fixture(scope="module")
def few(data):
    return data[(data.person < 30) & (data.k < 9)]


def given(formula, data, **options):
    """Make a model, and choose values for all its parameters."""
    model, rng = ei.glmm(formula, data, **options), np.random.default_rng(0)
    return model, pd.Series(rng.uniform(0.3, 0.7, len(model.param_names)), model.param_names)


@pytest.mark.parametrize("structure", ["us", "diag", "cs", "ar1", "second_order"])
def test_each_structure_matches_a_dense_grid(few, structure):
    model, params = given(ITEMS + f"{structure}(load(item):domain | person)", few, latent_regression="x")
    top, lag = structure == "second_order", abs(np.arange(3)[:, None] - np.arange(3))
    links = params.filter(like="load[theta" if top else "corr[").to_numpy()
    correlation = {
        "us": lambda: np.array([[1, links[0], links[1]], [links[0], 1, links[2]], [links[1], links[2], 1]]),
        "diag": lambda: np.eye(3),
        "cs": lambda: links[0] ** (lag > 0),
        "ar1": lambda: links[0] ** lag,
        "second_order": lambda: np.where(lag > 0, np.outer(links, links), 1),
    }[structure]()
    shifts = links * params["mean[theta,x]"] if top else params.filter(like="mean[").to_numpy()
    slopes = by_item(params, "load[domain[{domain}],item[{item}]]", few)[:, None] * np.eye(3)[few.k % 3]
    expected = dense_loglike(few, by_item(params, "item[{item}]", few) + slopes @ shifts * few.x, slopes, correlation)
    assert model.loglike(params) == pytest.approx(expected, abs=1e-4)


def test_an_item_without_a_domain_keeps_its_rows_in_a_bifactor_model(few):
    lacking = few.assign(domain=few.domain.where(few.domain != "c"))
    model, params = given(TWO_PL + " + (load(item):domain || person)", lacking)
    specific = np.nan_to_num(by_item(params, "load[domain[{domain}],item[{item}]]", few))
    slopes = np.c_[by_item(params, "load[theta,item[{item}]]", few), specific[:, None] * np.eye(3)[few.k % 3, :2]]
    expected = dense_loglike(few, by_item(params, "item[{item}]", few), slopes, np.eye(3))
    assert model.loglike(params) == pytest.approx(expected, abs=1e-4)
    model, params = given(RASCH + " + (0 + domain || person)", lacking)
    slopes, variances = np.c_[np.ones(len(few)), np.eye(3)[few.k % 3, :2]], params.filter(like="sd[") ** 2
    expected = dense_loglike(few, by_item(params, "item[{item}]", few), slopes, np.diag(variances))
    assert model.loglike(params) == pytest.approx(expected, abs=1e-4)


def test_groups_under_load_match_a_dense_grid_and_fixed_terms_are_not_loaded(few):
    formula = ITEMS + "x + (load(item) | gr(person, by=group))"
    model, params = given(formula, few, latent_regression="group")
    assert model.param_names[-2:] == ["mean[theta,group[T.h]]", "sd[person,theta,h]"]
    expected = 0
    for (_, rows), mean, sd in zip(few.groupby("group"), [0, params.iloc[-2]], [1, params.iloc[-1]], strict=True):
        slopes = by_item(params, "load[theta,item[{item}]]", rows)
        intercepts = by_item(params, "item[{item}]", rows) + params["x"] * rows.x + slopes * mean
        expected += dense_loglike(rows, intercepts, slopes[:, None], [[sd**2]], 31)
    assert model.loglike(params) == pytest.approx(expected, abs=1e-6)


def test_priors_act_on_the_documented_scales(data):
    priors = {"sd[*]": stats.norm(0, 0.1), "guess[*]": stats.norm(-2, 0.3), "item[*]": stats.t(4)}
    model = ei.glmm(RASCH, data[data.k < 5], guessing="item", priors=priors)
    result = model.fit()

    def objective(params):
        penalty = priors["item[*]"].logpdf(params[:5]).sum() + priors["sd[*]"].logpdf(np.log(params[5]))
        return model.loglike(params) + penalty + priors["guess[*]"].logpdf(np.log(params[6:] / (1 - params[6:]))).sum()

    params = result.params.to_numpy()
    assert objective(params) == pytest.approx(result.llf + result.log_prior, abs=1e-4)
    slopes = [objective(params + step) - objective(params - step) for step in np.diag(1e-3 * result.bse)]
    assert np.abs(slopes).max() / 2e-3 < 0.01


def test_anchors_link_two_scales(data):
    free = fit(TWO_PL, data)
    slopes = free.params.filter(like="load[") / 1.5
    intercepts = free.fe_params - 0.8 * slopes.to_numpy()
    linked = fit(TWO_PL, data, fixed=dict(slopes[:3]) | dict(intercepts[:3]))
    assert linked.df_modelwc == free.df_modelwc - 4
    np.testing.assert_allclose(linked.params, [*intercepts, *slopes, 0.8, 1.5], atol=2e-3)
    assert (linked.bse[:3] == 0).all()


def test_anchored_thresholds_link_two_scales(data):
    options = {"family": "partial_credit", "thresholds": "item"}
    free = fit("rating ~ (1 | person)", data, **options)
    linked = fit("rating ~ (1 | person)", data, fixed=dict(free.params[:4] + 3), **options)
    np.testing.assert_allclose(linked.params, [*free.params[:-1] + 3, 3, free.params.iloc[-1]], atol=1e-3)


def test_an_anchor_on_a_reversed_item_turns_the_factor(data):
    keyed = data.assign(score=1000 * data.score.where(data.k > 0, -data.score))
    formula = "score ~ 0 + item + (load(item) | person)"
    anchored = fit(formula, keyed, "gaussian", fixed={"load[theta,item[i00]]": 1})
    assert_equivalent(anchored, fit(formula, keyed, "gaussian"))
    assert (anchored.params.filter(like="load[")[1:] < 0).all()


def test_free_correlations_start_where_the_fixed_ones_allow(data):
    result = fit(DOMAINS, data, fixed={"corr[person,domain[a],*]": 0.9})
    assert result.converged
    assert linalg.eigvalsh(result.cov_re["person"])[0] > -1e-9


def test_means_that_cannot_be_told_apart_are_reported(data):
    with pytest.warns(DataWarning, match=r"does not shift 'domain\[c\]'"):
        ei.glmm(RASCH + " + (0 + domain || person)", data, latent_regression="x")
    with pytest.warns(DataWarning, match="means equal"):
        ei.glmm(ITEMS + "(1 | gr(person, by=group))", data)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_sequential_family_is_the_linear_tree(data, link):
    tree = ei.ItemTree({f"n{k}": {c: int(c > k) for c in range(k, 4)} for k in range(3)})
    nodes = fit("rating ~ 0 + item:node + x + (1 | person)", tree.recode(data, response="rating"), link=link)
    result = fit("rating ~ x + (1 | person)", data, "sequential", thresholds="item", link=link)
    assert (result.llf, result.bic) == pytest.approx((nodes.llf, nodes.bic), abs=5e-3)
    assert result.params["threshold[i03,1/2]"] == pytest.approx(-nodes.params["item[i03]:node[n1]"], abs=1e-3)


def test_the_gaussian_family_is_statsmodels_mixed_model(data):
    few = data[data.person < 60].assign(score=lambda rows: rows.score + rows.z * np.sin(rows.person))
    theirs = smf.mixedlm("score ~ x + z", few, groups="person", re_formula="1 + z").fit(reml=False, gtol=1e-8)
    ours = fit("score ~ x + z + (1 + z | person)", few, "gaussian")
    assert (ours.llf, ours.params["scale"]) == pytest.approx((theirs.llf, theirs.scale), abs=1e-5)
    np.testing.assert_allclose(ours.fe_params, theirs.fe_params, atol=1e-5)
    np.testing.assert_allclose(ours.cov_re["person"], theirs.cov_re, atol=1e-4)
    np.testing.assert_allclose(ours.ranef().loc[3][:2], theirs.random_effects[3], atol=1e-4)


def test_crossed_and_nested_gaussian_effects_match_the_closed_form(data):
    few = data[data.person < 50]
    result = fit("score ~ x + (1 | school/person) + (1 + x | item)", few, "gaussian")
    covariance, x = result.params["scale"] * np.eye(len(few)), np.c_[np.ones(len(few)), few.x]
    for group, matrix in result.cov_re.items():
        ids, columns = few[group.split(":")[-1]].to_numpy(), x[:, : len(matrix)]
        covariance += (ids[:, None] == ids) * (columns @ matrix.to_numpy() @ columns.T)
    assert result.llf == pytest.approx(
        stats.multivariate_normal.logpdf(few.score, x @ result.fe_params, covariance), abs=1e-4
    )
    assert result.integration_error == 0


def test_without_random_effects_the_families_are_statsmodels(data):
    few = data[:900]
    ordered = OrderedModel(few.rating, few[["x", "z"]], distr="probit").fit(method="newton", disp=False)
    ours = fit("rating ~ x + z", few, "graded", link="probit")
    np.testing.assert_allclose(ours.params[:3], ordered.params[:3], atol=1e-4)
    counts = smf.negativebinomial("count ~ x + z", few).fit(method="newton", disp=False)
    ours = fit("count ~ x + z", few, "negative_binomial")
    np.testing.assert_allclose([ours.params, ours.bse], [counts.params, counts.bse], atol=1e-5)
    assert ours.llf == pytest.approx(counts.llf)


def test_random_items_at_the_defaults_are_near_the_true_integral():
    model = ei.glmm("y ~ 1 + (1 | person) + (1 | item)", ei.datasets.load("verbagg"))
    result = model.fit()
    assert result.llf == pytest.approx(-4097.971, abs=0.05)  # By importance sampling.
    assert np.isnan(result.integration_error)
    assert model.fit(n_quad=1).llf == pytest.approx(-4101.549, abs=1e-3)
