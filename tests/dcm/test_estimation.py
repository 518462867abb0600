"""Identities that the estimates, their derivatives and the tests between models must satisfy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from statsmodels.tools.numdiff import approx_fprime, approx_hess
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import explirt as ei
from explirt.dcm.chart import Chart
from explirt.dcm.em import run_em, starting_point
from explirt.dcm.isotonic import isotonic
from explirt.dcm.structure import Structure
from explirt.errors import DataError, ExplirtWarning, IdentificationWarning
from tests.dcm.builders import KINDS, awkward, log_likelihoods, long_frame, q_frame, quiet_fit, simulate

DATA, Q = simulate(n=1500, n_attributes=3, n_items=15, missing=0.1)
MIXED = dict(zip(Q.index, KINDS * 3, strict=True))


def test_chart_derivatives_equal_differences():
    model = ei.DCM(DATA[DATA.person < 100], Q, MIXED)
    point = starting_point(model.structure, model.patterns, np.random.default_rng(0))
    chart = Chart(model.structure, model.patterns, point, np.ones(8, bool))
    at = chart.evaluate(chart.start, True)
    np.testing.assert_allclose(chart.point(chart.start).p, point.p)
    gradient = approx_fprime(chart.start, lambda x: chart.evaluate(x, False).value, 1e-6, centered=True)
    hessian = approx_fprime(chart.start, lambda x: chart.evaluate(x, False).gradient, 1e-6, centered=True)
    np.testing.assert_allclose(at.gradient, gradient, atol=1e-5)
    np.testing.assert_allclose(at.information, -hessian, atol=1e-4)


def test_standard_errors_equal_a_numerical_hessian():
    data, q = simulate(n=800, n_items=8)
    fit = ei.DCM(data, q, "crum").fit()
    structure, patterns = fit.model.structure, fit.model.patterns

    def llf(x):
        p = special.expit(np.concatenate([item.design @ x[item.params] for item in structure.items]))
        return patterns.expect(structure.cell, p, np.append(x[-3:], 1 - x[-3:].sum())).llf

    sizes = fit.class_sizes()[:3]
    se = np.sqrt(np.diag(np.linalg.inv(-approx_hess(np.append(fit.params, sizes.estimate), llf))))
    np.testing.assert_allclose(np.append(fit.bse, sizes.se), se, rtol=1e-3)
    assert (abs(fit.params.filter(like="Intercept") + 1.5) < 3.5 * fit.bse.filter(like="Intercept")).all()


@pytest.mark.parametrize("seed", range(10))
def test_isotonic_regression_equals_the_dual_solution(seed):
    rng, structure = np.random.default_rng(seed), Structure(q_frame(np.ones((2, 4))), ["lcdm"] * 2, [], None)
    targets, weights = rng.random(32), rng.gamma(0.5, size=32) + 1e-3
    rises = np.eye(32)[structure.edges[:, 1]] - np.eye(32)[structure.edges[:, 0]]
    multipliers = optimize.nnls((rises / np.sqrt(weights)).T, -targets * np.sqrt(weights))[0]
    found = isotonic(targets, weights, structure.edges, structure.owner)
    np.testing.assert_allclose(found, targets + multipliers @ rises / weights, atol=1e-9)


@pytest.mark.parametrize("seed", [*range(18), 28])  # The last one creeps along a ridge.
def test_awkward_data_end_at_a_maximum(seed):
    data, q, options = awkward(seed)
    if data.y.nunique() == 1:
        with pytest.raises(DataError, match="both wrong and right"):
            ei.DCM(data, q, **options)
        return
    fit = quiet_fit(data, q, **options)
    structure, p = fit.model.structure, fit._point.p
    assert fit.converged
    assert log_likelihoods(data, fit.probabilities_by_class(), fit.class_sizes().estimate).sum() == pytest.approx(
        fit.llf, abs=1e-3
    )
    assert run_em(structure, fit.model.patterns, fit._point, 0, 10)[0] < fit.llf + 1e-4
    assert all((np.diff(p[item.edges]) > -1e-9).all() for item in structure.items if item.monotone)


def test_two_spellings_of_one_model():
    free, gdina = quiet_fit(DATA, Q, "lcdm", monotone=False), quiet_fit(DATA, Q, "gdina")
    pd.testing.assert_frame_equal(free.item_params(), gdina.item_params())
    assert gdina.params.filter(like="[i0,").sum() == pytest.approx(gdina.item_params().estimate["i0", "a"])
    dino, dina = ei.DCM(DATA, Q, "dino").fit(), ei.DCM(DATA.assign(y=1 - DATA.y), Q, "dina").fit()
    assert dino.llf == pytest.approx(dina.llf, abs=1e-6)
    np.testing.assert_allclose(dino.params.filter(like="guess"), dina.params.filter(like="slip"), atol=1e-5)


@pytest.mark.parametrize("kind", ["gdina", "crum"])
def test_masters_do_better_whatever_the_start(kind):
    from explirt.dcm.estimation import _face_upwards

    fit = quiet_fit(DATA, Q, kind, monotone=False)
    structure, (p, beta, v) = fit.model.structure, fit._point
    upright = _face_upwards(structure, fit._point._replace(p=1 - p, beta=-beta))
    np.testing.assert_allclose(upright.p[structure.cell], 1 - p[structure.cell][:, ::-1])
    np.testing.assert_allclose(special.expit(structure.design @ upright.beta), upright.p[structure.additive])
    np.testing.assert_allclose(upright.v, v[::-1])


def test_long_tests_do_not_underflow():
    y = np.random.default_rng(0).integers(2, size=(20, 1600))
    model = ei.DCM(long_frame(y), q_frame(np.ones((1600, 1))), "dina")
    cell, p, v = model.structure.cell, np.tile([0.45, 0.55], 1600), np.array([0.3, 0.7])
    joint = np.log(v) + y @ np.log(p[cell]) + (1 - y) @ np.log(1 - p[cell])
    counts = model.patterns.expect(cell, p, v)
    assert counts.llf == pytest.approx(special.logsumexp(joint, axis=1).sum(), abs=1e-6)
    np.testing.assert_allclose(counts.persons, special.softmax(joint, axis=1).sum(axis=0))


def test_twelve_attributes_in_a_hierarchy():
    data, q = simulate(n=300, n_attributes=12, n_items=36)
    fit = quiet_fit(data, q, "dina", hierarchy=[tuple("abcd"), tuple("efgh"), tuple("ijkl")])
    assert fit.converged and fit.df_modelwc == 72 + 5**3 - 1


def test_cut_off_fit_says_so():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fit = ei.DCM(ei.datasets.load("ecpe"), ei.datasets.load("ecpe_q")).fit(maxiter=1, n_starts=1)
    assert not fit.converged and "NO" in str(fit.summary())


def test_maxima_of_nearly_equal_height_are_reported():
    data, q = simulate(5, n=150, n_attributes=7, n_items=21)
    with pytest.warns(ExplirtWarning) as caught:
        fit = ei.DCM(data, q, "dina").fit()
    assert any(w.category is IdentificationWarning and "several maxima" in str(w.message) for w in caught)
    assert fit.converged and fit.llf == fit.start_llfs.max()
    assert 1e-3 < fit.llf - np.sort(fit.start_llfs)[-3] < 0.3


@pytest.mark.parametrize("kind", KINDS)
def test_three_starts_confirm_a_single_maximum(kind):
    fit = quiet_fit(DATA, Q, kind)
    np.testing.assert_allclose(np.sort(fit.start_llfs)[-3:], fit.llf, rtol=0, atol=1e-6)
    assert len(fit.start_llfs) == 8 and "maxima" not in str(fit.summary())


def test_likelihood_ratio_tests():
    fits = {kind: quiet_fit(DATA, Q, kind) for kind in KINDS} | {"chain": quiet_fit(DATA, Q, hierarchy=[("a", "b")])}
    references = {name: fits["lcdm"].compare_lr_test(fits[name]).reference for name in ("crum", "dina", "chain")}
    assert ["boundary" in text for text in references.values()] == [False, True, True]
    assert (
        fits["gdina"].compare_lr_test(fits["dino"]).pvalue < 1e-3 < fits["gdina"].compare_lr_test(fits["crum"]).pvalue
    )
    with pytest.warns(ExplirtWarning, match="cannot reproduce item"):
        assert np.isnan(fits["crum"].compare_lr_test(fits["dina"]).pvalue)
    assert ei.compare(**fits).bic.idxmin() == "crum"


def test_new_persons_are_scored_as_fitted_ones():
    fit = quiet_fit(DATA, Q, MIXED)
    alone = fit.class_probabilities(DATA[DATA.person == 7])
    pd.testing.assert_frame_equal(alone, fit.class_probabilities().loc[[7]])
    weights = fit.class_sizes().estimate * fit.probabilities_by_class().loc["i3"]
    np.testing.assert_allclose(
        fit.class_probabilities(long_frame(np.array([[-1, -1, -1, 1]]))).iloc[0], weights / weights.sum()
    )
    with pytest.raises(DataError, match="'new' were not in the fit"):
        fit.classify(DATA.head(1).assign(item="new"))
    with pytest.raises(DataError, match="holds 9"):
        fit.classify(DATA.head(1).assign(y=9))


def test_simulate_and_recover():
    fit = ei.DCM(DATA, Q, "dina").fit()
    again = ei.DCM(DATA.assign(y=fit.simulate(seed=1)), Q, "dina").fit()
    assert again.nobs == fit.nobs and (abs(again.params - fit.params) < 4 * again.bse).all()
    assert again.m2().pvalue > 0.01
    np.testing.assert_allclose(fit.discrimination().difference, 1 - fit.params.to_numpy().reshape(-1, 2).sum(axis=1))


def test_m2_rejects_a_missing_attribute():
    assert quiet_fit(DATA, Q).m2().pvalue > 0.01 > quiet_fit(DATA, Q.assign(b=Q.b | Q.c)[["a", "b"]]).m2().pvalue


def test_q_validation_finds_planted_faults():
    wrong = Q.copy()
    wrong.loc["i0", "b"], wrong.loc["i1"] = 1, [1, 0, 0]
    table = quiet_fit(DATA, wrong).validate_q(0.85)
    assert table[table.changed].suggested.to_dict() == {"i0": "100", "i1": "010"}
