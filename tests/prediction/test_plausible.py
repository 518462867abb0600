import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.iolib.summary2 import summary_col

import explirt as ei
from explirt.errors import DataError, DataWarning, ModelError

GRID = np.linspace(-14, 14, 5601)


def clones(responses, count=5000):
    """Copy one person; a covariate of no weight keeps the copies apart, so that each has its own pilot sample."""
    person, item = np.divmod(np.arange(count * len(responses)), len(responses))
    return pd.DataFrame(
        {"person": person, "item": item.astype(str), "y": np.array(responses)[item], "x": person * 1e-12}
    )


def given_model(formula, size, fixed, **options):
    rng = np.random.default_rng(0)
    data = clones([0] * size, 60).assign(y=rng.integers(2, size=60 * size), x=rng.normal(size=60 * size))
    return ei.glmm(formula, data, fixed=fixed, **options).fit(n_quad=3)


def distance(draws, log_density):
    cdf = np.cumsum(density := np.exp(log_density - log_density.max())) - density / 2
    return stats.ks_1samp(np.ravel(draws), lambda x: np.interp(x, GRID, cdf / density.sum()), method="asymp").pvalue


def test_a_skewed_posterior():
    fit = given_model("y ~ 0 + x + (1 | person)", 6, {"x": 1, "sd[*]": 3})
    draws = fit.plausible_values(10, data=clones([1] * 6), seed=0)
    assert distance(draws, 6 * special.log_expit(GRID) - GRID**2 / 18) > 0.01
    assert len(np.unique(draws)) == draws.size
    assert np.abs(draws.corr().to_numpy() - np.eye(10)).max() < 3.5 / np.sqrt(len(draws))


def test_a_posterior_with_two_modes():
    fixed = {"Intercept": -9, "x": 1, "sd[*]": 3, "guess[*]": 0.3}
    fit = given_model("y ~ x + (1 | person)", 4, fixed, guessing="item")
    log_density = 4 * np.log(0.3 + 0.7 * special.expit(GRID - 9)) - GRID**2 / 18
    grid_mass = special.softmax(log_density)[GRID > 5].sum()
    draws = fit.plausible_values(10, data=clones([1] * 4), seed=0)
    assert 0.1 < grid_mass < 0.5
    assert distance(draws.where(draws < 14).stack().dropna(), log_density) > 0.01


def test_twelve_skewed_dimensions():
    fit = given_model("y ~ 0 + x + (0 + item || person)", 12, {"x": 1, "sd[*]": 2.5})
    draws = fit.plausible_values(10, data=clones([1] * 12, 1000), seed=0)
    assert distance(draws, special.log_expit(GRID) - GRID**2 / 12.5) > 0.01


def test_draws_have_the_moments_of_the_scores(fit):
    if not fit.model.recipe.terms:
        with pytest.raises(ModelError, match="needs a random effect for the person"):
            fit.plausible_values()
        return
    draws, scores = fit.plausible_values(200, seed=1), fit.scores()
    assert draws.index.equals(scores.index)
    for name in scores.columns[: scores.shape[1] // 2]:
        z = (draws[[f"{name}_{k + 1}" for k in range(200)]].T - scores[name]) / scores[f"{name}_se"]
        assert z.mean().abs().max() < 4.7 / np.sqrt(200)
        assert abs(z.mean().mean()) < 0.016
        assert z.var().mean() == pytest.approx(1, abs=0.025)


def test_the_seed_alone_decides(fit_of, verbagg):
    fit = fit_of("graded")
    first = fit.plausible_values(3, seed=5, n_jobs=1)
    pd.testing.assert_frame_equal(first, fit.plausible_values(3, seed=5, n_jobs=2))
    assert not np.allclose(first, fit.plausible_values(3, seed=6))
    with pytest.raises(ModelError, match="n=0"):
        fit.plausible_values(0)


@pytest.mark.filterwarnings("ignore:.*rows were dropped")
@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ btype + sex + (1 | person)"},
        {"formula": "y ~ btype + (1 | person)", "latent_regression": "sex"},
    ],
)
def test_persons_without_responses(verbagg, options):
    silent = pd.DataFrame({"person": ["a", "b", "c"], "sex": ["m", "f", None], "btype": ["curse", None, None]})
    data = pd.concat([verbagg.astype({"person": str}), silent])
    fit = ei.glmm(data=data, **options).fit()
    for rows in (None, data.iloc[-51:]):
        with pytest.warns(DataWarning, match="1 persons get no values"):
            draws = fit.plausible_values(4000 if rows is not None else 1000, data=rows, seed=1)
        sd, shift = fit.params["sd[person,Intercept]"], fit.params.filter(like="sex").item()
        assert "c" not in draws.index
        assert stats.kstest(draws.loc["a"], stats.norm(shift, sd).cdf).pvalue > 0.01
        assert stats.kstest(draws.loc["b"], stats.norm(0, sd).cdf).pvalue > 0.01
    assert fit.plausible_values(2, data=silent[:1].assign(y=np.nan)).notna().all().all()


@pytest.mark.filterwarnings("ignore:.*rows were dropped")
def test_effects_of_classes_and_schools_are_drawn_too(tmp_path):
    rng, person = np.random.default_rng(2), np.arange(96) // 2
    data = pd.DataFrame({"person": person, "room": person // 2, "school": person // 6})
    data["y"] = np.where(data["school"] == 7, np.nan, rng.normal(0, 2, 96))
    formula = "y ~ 0 + (1 | person) + (1 | room) + (1 | school)"
    fit = ei.glmm(formula, data, "gaussian", fixed={"sd[*]": 1, "scale": 4}).fit()
    persons = data.drop_duplicates("person")
    prior = sum(np.equal.outer(*[persons[name].to_numpy()] * 2) * 1.0 for name in ("person", "room", "school"))
    exact = np.linalg.inv(np.linalg.inv(prior) + np.diag((persons["school"] < 7) * 2 / 4))
    draws, totals = fit.plausible_values(300, seed=0), data.groupby("person")["y"].sum()
    z = np.linalg.solve(np.linalg.cholesky(exact), draws.sub(exact @ totals / 4, axis=0))
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.cov(z) - np.eye(48)).max() < 0.3
    assert np.var(draws.groupby(draws.index // 6).mean()[:7], axis=1).mean() == pytest.approx(exact[:6, :6].mean(), 0.1)
    with pytest.raises(DataError, match="no effect for 7 in school"):
        fit.plausible_values(data=data.fillna(0).assign(room=0))
    fit.save(tmp_path / "fit.zip", remove_data=True)
    with pytest.raises(ModelError, match="Keep them when saving"):
        ei.load(tmp_path / "fit.zip").plausible_values(data=data.head(6))


@pytest.mark.filterwarnings("error")
def test_a_row_without_an_id_is_no_person(fit_of, verbagg):
    rows = verbagg.head(48).assign(person=[1] * 24 + [None] * 24)
    assert list(fit_of("groups").plausible_values(2, data=rows).index) == [1]


@pytest.fixture(scope="module")
def analyses(fit_of, verbagg):
    persons = verbagg.groupby("person")[["sex", "anger"]].first().join(fit_of("graded").plausible_values(20, seed=0))
    return [smf.ols(f"theta_{k} ~ sex + np.log(anger)", persons).fit() for k in range(1, 21)]


def test_a_pooled_regression_recovers_the_latent_one(fit_of, analyses):
    pooled, fit = ei.pool(iter(analyses)), fit_of("graded")
    for name in ("sex[T.m]", "np.log(anger)"):
        assert abs(pooled.params[name] - fit.params[f"mean[theta,{name}]"]) < 0.3 * pooled.bse[name]
        assert pooled.bse[name] == pytest.approx(fit.bse[f"mean[theta,{name}]"], rel=0.15)
    test = pooled.t_test("sex[T.m] = 0")
    assert_allclose([test.pvalue, test.df[0]], [pooled.pvalues["sex[T.m]"], pooled.df["sex[T.m]"]])
    assert "sex[T.m]" in str(summary_col([pooled]))
    assert "FMI" in pooled.summary().as_text()


def test_pooled_results_go_into_tables(analyses):
    pooled = pickle.loads(pickle.dumps(ei.pool(analyses)))
    estimate, error = (f"{values['sex[T.m]']:.3f}" for values in (pooled.params, pooled.bse))
    tables = [
        str(summary_col([pooled], float_format="%.3f")),
        pytest.importorskip("stargazer.stargazer").Stargazer([pooled]).render_html(),
        pytest.importorskip("maketables").ETable([pooled]).df.to_string(),
    ]
    for table in tables:
        assert estimate in table and error in table and "theta" in table and "theta_1" not in table
    assert "FMI" in repr(pooled)
    with pytest.raises(ModelError, match="no file format"):
        pooled.save("pooled.explirt")


def test_pooling_counts_clusters_even_under_z_tests(analyses):
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(316) % 12}}
    with_z, with_t = (ei.pool(fit.model.fit(use_t=use_t, **clustered) for fit in analyses) for use_t in (False, True))
    assert (with_z.df < 11).all()
    assert_allclose(with_z.pvalues, with_t.pvalues)


def test_values_that_leave_out_the_schools_say_so(verbagg):
    data = verbagg.assign(school=verbagg["person"] % 20)
    fit = ei.glmm("y ~ btype + (load(btype) | person) + (1 | school) + (1 | item)", data).fit()
    with pytest.warns(DataWarning, match="effects of 'school' are no part"):
        fit.plausible_values(2, seed=0)


def test_rubins_rules_written_out(analyses):
    pooled = ei.pool(analyses[:5])
    estimates, within = np.array([fit.params for fit in analyses[:5]]), np.mean([fit.bse**2 for fit in analyses[:5]], 0)
    r = 1.2 * estimates.var(axis=0, ddof=1) / within
    large, observed = 4 * (1 + 1 / r) ** 2, 314 / 316 * 313 / (1 + r)
    df = large * observed / (large + observed)
    assert_allclose(pooled.bse**2, within * (1 + r))
    assert_allclose(pooled.df, df)
    assert_allclose(pooled.frac_miss_info, (r + 2 / (df + 3)) / (r + 1))
    assert_allclose(pooled.conf_int(0.1)[1], estimates.mean(axis=0) + stats.t.ppf(0.95, df) * pooled.bse)


def test_the_pooled_joint_test(analyses):
    pooled = ei.pool(analyses[:5])
    one = pooled.wald_test("sex[*] = 0.1")
    alone = pooled.t_test("sex[T.m] = 0.1")
    assert_allclose([one.fvalue, one.pvalue], [alone.tvalue.item() ** 2, alone.pvalue.item()])
    joint = "sex[T.m] = 0, np.log(anger) = 0"
    assert ei.pool([analyses[0]] * 3).wald_test(joint).fvalue == pytest.approx(analyses[0].f_test(np.eye(3)[1:]).fvalue)
    with pytest.raises(ModelError, match="redundant"):
        pooled.wald_test("sex[T.m] = 0, 2 * sex[T.m] = 0")


def test_other_kinds_of_results_pool(fit_of, verbagg):
    arrays = sm.Logit(verbagg["y"].to_numpy(), verbagg[["anger"]].to_numpy()).fit(disp=0)
    for fit in (fit_of("graded"), arrays, smf.mnlogit("resp ~ anger", verbagg).fit(disp=0)):
        pooled = ei.pool([fit, fit])
        assert_allclose(pooled.bse, np.ravel(fit.bse, "F"))
        assert_allclose(pooled.pvalues, np.ravel(fit.pvalues, "F"), atol=1e-12)
    for results, words in [([arrays], "two or more"), ([arrays, fit], "Only some"), ([1, 2], "not a int")]:
        with pytest.raises(ModelError, match=words):
            ei.pool(results)
