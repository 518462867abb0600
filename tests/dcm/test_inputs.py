"""Data as users hold it, bad input, saving and plots."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

import explirt as ei
from explirt.errors import DataError, DataWarning, IdentificationWarning, LimitError, ModelError
from tests.dcm.builders import q_frame, quiet_fit, simulate

DATA, Q = simulate()
SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def fit():
    return ei.DCM(DATA, Q).fit()


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.sample(frac=1, random_state=0).set_axis([0] * len(d)),
        lambda d: d.astype({"y": bool, "item": "string"}),
        lambda d: d.astype({"y": "boolean", "item": "category", "person": "Int64"}),
        lambda d: d.assign(y=d.y + 1.0, person=d.person + 2**53),
        lambda d: d.assign(y=pd.Categorical.from_codes(d.y, ["wrong", "right"], ordered=True)),
        lambda d: pd.concat([d, d.head(2).assign(y=np.nan), d.head(1).assign(person=None)]),
        pl.from_pandas,
    ],
)
def test_other_forms_of_the_data_give_the_same_fit(fit, change):
    data = change(DATA)
    other = ei.DCM(data, pl.from_pandas(Q.astype(bool).reset_index(names="item"))).fit()
    pd.testing.assert_series_equal(other.params, fit.params)
    assert data.equals(change(DATA))
    assert len(other.simulate(seed=0)) == fit.nobs and other.simulate(seed=0).nunique() == 2


def test_simulated_responses_follow_the_rows(fit, tmp_path):
    data = DATA.sample(frac=1, random_state=0)
    other = ei.DCM(pd.concat([data.head(1).assign(y=np.nan), data]).astype({"y": "Int64"}), Q).fit()
    drawn = other.simulate(seed=1)
    assert drawn.name == "y" and drawn.index.equals(data.index)
    np.testing.assert_array_equal(drawn[DATA.index], fit.simulate(seed=1))
    other.save(tmp_path / "fit")
    pd.testing.assert_series_equal(ei.load(tmp_path / "fit").simulate(seed=1), drawn, check_dtype=False)


def test_order_of_the_q_matrix_does_not_matter(fit):
    other = ei.DCM(DATA, Q.iloc[::-1, ::-1]).fit()
    assert other.llf == pytest.approx(fit.llf, abs=1e-6)
    assert other.compare_lr_test(ei.DCM(DATA, Q, "crum").fit()).pvalue > 0


@pytest.mark.parametrize(
    ("q", "message"),
    [
        (Q.assign(c=0), "No item measures the attributes 'c'"),
        (Q.mul(Q.index != "i3", axis=0), "items 'i3' measure no attribute"),
        (Q.drop("i2"), "no row for 'i2'"),
        (Q.rename({"i2": "x"}), "no responses to 'x'"),
        (Q.assign(a=Q.a.mask(Q.index == "i4", 2)), "2.0 for the items 'i4' under 'a'"),
        (Q.assign(b=Q.b.mask(Q.index == "i4")), "nan for the items 'i4' under 'b'"),
        (Q.assign(note="x"), "'note'.*must hold numbers"),
        (pd.concat([Q, Q.head(1)]), "more than one row for the items 'i0'"),
        (Q.rename(columns={"a": "Intercept"}), "'Intercept'.*Rename"),
        (Q.to_numpy(), "q_matrix must be a pandas or polars frame"),
    ],
)
def test_bad_q_matrices(q, message):
    with pytest.raises(DataError, match=message):
        ei.DCM(DATA, q)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "rum"}, "kind='rum'"),
        ({"kind": {"i0": "dina"}}, "Check 'i1'"),
        ({"hierarchy": [("a", "z")]}, "names 'z'"),
        ({"hierarchy": [("a", "b", "a")]}, "circle"),
        ({"hierarchy": ("a", "b")}, "list of chains"),
        ({"monotone": "yes"}, "monotone="),
    ],
)
def test_bad_models(options, message):
    with pytest.raises(ModelError, match=message):
        ei.DCM(DATA, Q, **options)


@pytest.mark.parametrize("options", [{"n_starts": 0}, {"n_starts": "many"}, {"cov_type": "cluster"}, {"maxiter": 1.5}])
def test_bad_options(options):
    with pytest.raises(ModelError, match=next(iter(options))):
        ei.DCM(DATA, Q).fit(**options)


@pytest.mark.parametrize(
    "y", [DATA.y.mask(DATA.index == 0, -99), DATA.y * 9, DATA.y + 98, DATA.y.map({0: "no", 1: "yes"})]
)
def test_bad_responses(y):
    with pytest.raises(DataError, match="response 'y'"):
        ei.DCM(DATA.assign(y=y), Q)


@pytest.mark.parametrize(("n_attributes", "message"), [(9, "patterns of attributes"), (40, "classes")])
def test_limits(n_attributes, message):
    with pytest.raises(LimitError, match=message):
        ei.DCM(DATA, q_frame(np.ones((10, n_attributes))))


def test_limit_on_all_the_items_probabilities():
    with pytest.raises(LimitError, match="8192 probabilities"):
        ei.DCM(simulate(n=5, n_items=33)[0], q_frame(np.ones((33, 8))))


def test_classes_that_look_alike_are_reported():
    with pytest.warns(IdentificationWarning, match="'00', '01'.*mastery of 'b'"):
        model = ei.DCM(DATA, Q.assign(a=1), "dina")
    fit = model.fit()
    assert fit.reliability().accuracy.isna().tolist() == [True, False, True]
    assert fit.class_sizes().group.nunique() == 3
    with pytest.warns(IdentificationWarning, match="'a', 'c' have equal columns"):
        ei.DCM(DATA, Q.assign(c=Q.a))


def test_an_item_that_everyone_solves_is_named():
    with pytest.warns(DataWarning, match="'i2'"), pytest.warns(PerfectSeparationWarning, match="'i2'"):
        fit = ei.DCM(DATA.assign(y=DATA.y | (DATA["item"] == "i2")), Q).fit()
    assert fit.params["coef[i2,Intercept]"] == np.inf and fit.bse.filter(like="[i2,").isna().all()
    test = fit.t_test("coef[i0,a] = coef[i1,b]")
    assert 0 < test.pvalue < 1 and fit.m2().pvalue > 0.001
    assert fit.wald_test("coef[i0,a] = coef[i1,b]").statistic == pytest.approx(test.statistic.item() ** 2)
    assert fit.t_test(np.eye(len(fit.params))[:2]).tvalue == pytest.approx(fit.tvalues[:2])
    with pytest.raises(ModelError, match=r"i2,a\]' have no standard error"):
        fit.t_test("coef[i2,a]")


def test_a_reversed_item_is_named():
    with pytest.warns(DataWarning, match="no better than others on the items 'i2'"):
        ei.DCM(DATA.assign(y=DATA.y ^ (DATA["item"] == "i2")), Q, "dina").fit()


def test_too_few_items_get_no_standard_errors():
    with pytest.warns(IdentificationWarning, match="do not determine"):
        fit = ei.DCM(DATA[DATA["item"].isin(["i0", "i2"])], Q.loc[["i0", "i2"], ["a"]], "dina").fit()
    assert fit.bse.isna().all()
    with pytest.raises(ModelError, match="no degrees of freedom"):
        fit.m2()


def test_fits_of_other_rows_are_not_compared():
    with pytest.raises(ModelError, match="rows differ"):
        ei.compare(one=quiet_fit(DATA[5:], Q), other=quiet_fit(DATA[:-5], Q, "dina"))


def test_saving_and_pickling(fit, tmp_path):
    fit.save(tmp_path / "fit")
    for again in (ei.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(again.summary()) == str(fit.summary()) and again.m2() == fit.m2()
        pd.testing.assert_frame_equal(again.classify(), fit.classify())
    fit.save(tmp_path / "fit", remove_data=True)
    bare = ei.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(bare.classify(DATA), fit.classify())
    assert bare.compare_lr_test(ei.DCM(DATA, Q, "dina").fit()).df == fit.df_modelwc - 23
    with pytest.raises(ModelError, match="without its data"):
        bare.m2()


def test_files_of_format_1_still_open():
    fit, posterior = ei.load(SAVED / "dcm_format1.zip"), ei.load(SAVED / "dcm_posterior_format1.zip")
    assert fit.llf == pytest.approx(ei.DCM(DATA, Q).fit().llf, abs=1e-6)
    assert (abs(posterior.attribute_probabilities() - fit.attribute_probabilities()).mean() < 0.02).all()
    assert "R-hat" in str(posterior.summary())


def test_plots_keep_labels_as_text():
    names = {"a": "$\\bad{$", "b": "_b"}
    fit = ei.DCM(DATA, Q.rename(columns=names)).fit()
    for draw in (fit.plot_profiles, fit.plot_items, lambda ax: fit.plot_profiles([0, 1], ax=ax)):
        ax = Figure().subplots()
        assert draw(ax=ax) is ax
        ax.figure.draw_without_rendering()
    np.testing.assert_allclose(ax.images[0].get_array(), fit.attribute_probabilities().head(2))
    with pytest.raises(ModelError, match="'nobody'"):
        fit.plot_profiles(["nobody"])
