"""Other forms of the same data give the same fit, and bad input gets an error that names its cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PerfectSeparationWarning

import explirt as ei
from explirt.errors import DataError, DataWarning, FormulaError, IdentificationWarning, LimitError, ModelError
from tests.rasch.builders import from_rows, simulated

BINARY, RATINGS = simulated(), simulated(600, 4, top=4, spread=0.5)
DIF = {"dif": [("i1", "group")]}


def fitted(data, *formula, **options):
    return ei.ConditionalRasch(data, *formula, **options).fit()


def assert_same(first, second):
    assert (first.llf, first.df_modelwc) == (pytest.approx(second.llf, abs=1e-8), second.df_modelwc)
    np.testing.assert_allclose([first.params, first.bse], [second.params, second.bse], atol=1e-7)


def test_category_codes():
    base, words = fitted(RATINGS), ["never", "rarely", "sometimes", "often", "always"]
    for y, step in [
        (RATINGS["y"] + 1, "1/2"),
        (RATINGS["y"] - 2, "-2/-1"),
        (pd.Categorical.from_codes(RATINGS["y"], words, ordered=True), "never/rarely"),
    ]:
        fit = fitted(RATINGS.assign(y=y))
        assert_same(fit, base)
        assert fit.params.index[0] == f"threshold[i0,{step}]"
        assert fit.scores(data=RATINGS.assign(y=fit.simulate(seed=1))).shape == (600, 2)
    with pytest.raises(DataError, match="no declared order"):
        fitted(RATINGS.assign(y=np.array(words)[RATINGS["y"]]))


@pytest.mark.parametrize("code", [9, -99])
def test_a_code_for_no_answer(code):
    with pytest.raises(DataError, match=f"{code}.*'i3'"):
        fitted(BINARY.assign(y=BINARY["y"].mask(BINARY.index == 3, code)))


@pytest.mark.parametrize(("category", "other"), [(1, 2), (0, 1)])
def test_an_empty_category(category, other):
    data = RATINGS.assign(y=RATINGS["y"].mask((RATINGS["item"] == "i2") & (RATINGS["y"] == category), other))
    with pytest.raises(ModelError, match=rf"\('i2', {category}\)"):
        fitted(data)
    assert fitted(data, kind="rating_scale").df_modelwc == 3 + 3


def test_an_item_without_the_top_category_is_reported():
    fit = fitted(RATINGS.assign(y=RATINGS["y"].mask((RATINGS["item"] == "i2") & (RATINGS["y"] == 4), 3)))
    assert fit.df_modelwc == 14
    assert "'i2' have fewer thresholds" in str(fit.summary())


@pytest.mark.parametrize(
    "dtypes",
    [
        {"y": bool, "item": object, "group": object},
        {"y": "boolean", "item": "string", "group": "string"},
        {"y": "Int64", "person": "Int64", "item": "category"},
        {"y": "Float64", "person": str, "group": pd.CategoricalDtype(["unused", "a", "b"])},
    ],
)
def test_column_types_and_row_order(dtypes):
    data = BINARY.astype(dtypes).sample(frac=1, random_state=1)
    before, fit, base = data.copy(), fitted(data, **DIF), fitted(BINARY, **DIF)
    assert_same(fit, base)
    pd.testing.assert_frame_equal(fit.item_table("group"), base.item_table("group"), atol=1e-6)
    pd.testing.assert_frame_equal(fit.latent_distribution("group"), base.latent_distribution("group"), atol=1e-6)
    pd.testing.assert_frame_equal(data, before)


def test_polars_and_other_column_names():
    polars = pytest.importorskip("polars")
    names = {"person": "id", "item": "question", "y": "right"}
    data = polars.DataFrame(BINARY.rename(columns=names).to_dict("list"))
    fit = fitted(data, person="id", item="question", response="right", **DIF)
    assert_same(fit, fitted(BINARY, **DIF))
    assert fit.simulate(seed=1).name == "right"


def test_simulated_responses_follow_the_rows(tmp_path):
    data = BINARY.assign(group=BINARY["group"].where(BINARY["person"] != BINARY["person"].iloc[0]))
    shuffled = data.sample(frac=1, random_state=0)
    with warnings.catch_warnings(record=True):
        fit = fitted(shuffled, **DIF)
        drawn, in_order = fit.simulate(seed=1), fitted(data, **DIF).simulate(seed=1)
        grouped = fitted(shuffled).simulate(seed=1, by="group")
    assert drawn.index.equals(shuffled.dropna().index) and grouped.index.equals(drawn.index)
    pd.testing.assert_series_equal(drawn[in_order.index], in_order)
    fit.save(tmp_path / "fit")
    pd.testing.assert_series_equal(ei.load(tmp_path / "fit").simulate(seed=1), drawn)


def test_large_integer_ids_and_integer_items():
    ids = np.array([7, 1003, 2**53, 2**53 + 1, *range(2000, 2296)])
    data = BINARY.assign(person=ids[BINARY["person"]], item=BINARY["item"].str[1].astype(int) * 10)
    fit = fitted(data, dif=[(10, "group")], dependence=[(20, 0)])
    assert_same(fit, fitted(BINARY, dependence=[("i0", "i2")], **DIF))
    assert set(fit.scores().index) == set(ids.tolist())
    assert fit.local_dependence(within=[[0, 20]])["in_model"].to_dict() == {(0, 20): True}


def test_missing_cells_with_repeated_index_labels():
    data = BINARY.astype({"y": "Int64", "person": "Int64"})
    for row, column in enumerate(["y", "person", "item", "group"]):
        data.loc[7 * row, column] = None
    data.index = np.arange(len(data)) % 100
    fit = fitted(data, **DIF)
    assert_same(fit, fitted(data.dropna(), **DIF))
    assert (fit.nobs, fit.summary().facts["Rows left out"]) == (len(data) - 4, "4")


def test_persons_without_the_tested_covariate_are_left_out_of_both_fits():
    data = BINARY.assign(group=BINARY["group"].mask(BINARY["person"] < 40))
    fit, rest = fitted(data), fitted(data.dropna())
    with pytest.warns(DataWarning, match="40 persons"):
        assert fit.andersen_test("group").statistic == pytest.approx(rest.andersen_test("group").statistic)
        pd.testing.assert_frame_equal(fit.dif("group"), rest.dif("group"), atol=1e-6)
        assert fit.plausible_values(1, by="group")["theta_1"].isna().sum() == 40
    with pytest.raises(DataError, match=r"40 persons .* 'group'"):
        fit.stepwise("group")


def test_fits_of_other_rows_are_not_compared():
    first, second = fitted(BINARY.drop(index=range(5))), fitted(BINARY.drop(index=range(10, 15)), **DIF)
    with pytest.raises(ModelError, match="rows differ"):
        second.compare_lr_test(first)
    with pytest.raises(ModelError, match="rows differ"):
        ei.compare(first=first, second=second)


def test_units_of_a_covariate():
    base = fitted(BINARY, "length + half")
    for length, factor in (BINARY["length"] * 1e6, 1e6), (BINARY["length"] + 2015, 1):
        fit = fitted(BINARY.assign(length=length), "y ~ length + half")
        np.testing.assert_allclose([fit.llf, *fit.tvalues], [base.llf, *base.tvalues], rtol=1e-7)
        assert fit.params["length"] * factor == pytest.approx(base.params["length"])
    assert base.params["length"] < 0  # Later items are harder.


def test_a_fit_that_is_cut_off_says_so():
    with pytest.warns(ConvergenceWarning, match="maxiter=2"):
        assert not ei.ConditionalRasch(RATINGS).fit(maxiter=2).converged


def test_extreme_scores_and_single_answers_are_ordinary_data():
    extra = from_rows("111111", "000000", "..1...").assign(person=lambda frame: frame["person"] + 1000)
    fit = fitted(pd.concat([BINARY, extra]))
    assert_same(fit, fitted(BINARY))
    assert fit.n_units == 303
    assert np.isfinite(fit.scores()).all(axis=None)
    assert fit.scores("ml")["theta"].tail(3).tolist() == [np.inf, -np.inf, np.inf]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["10..", "01..", "..10", "..01"], r"not linked.*'i2', 'i3'"),
        (["101", "011", "001"], r"infinite.*\('i2', 0\)"),
        (["1000", "0100", "1110", "1101"], r"No finite estimates exist for the items 'i\d', 'i\d'"),
        (["11", "00", "1."], r"'i0', 'i1': every person has an extreme score"),
    ],
)
def test_estimates_that_do_not_exist(rows, message):
    with pytest.raises(ModelError, match=message):
        fitted(from_rows(*rows))


def test_an_infinite_dif_term_leaves_the_rest_usable():
    total = BINARY.groupby("person")["y"].transform("sum")
    data = BINARY.assign(y=BINARY["y"].mask((BINARY["item"] == "i1") & (BINARY["group"] == "b") & (total < 6), 0))
    with pytest.warns(PerfectSeparationWarning, match=r"dif\[i1,1,group\[b\]\]"):
        fit = fitted(data, **DIF)
    assert fit.params.iloc[-1] == -np.inf
    without = fitted(data[(data["item"] != "i1") | (data["group"] == "a")])
    np.testing.assert_allclose(fit.scores(), without.scores(), atol=1e-5)
    np.testing.assert_allclose(fit.latent_distribution("group"), without.latent_distribution("group"), atol=1e-5)


def test_dif_on_every_item_is_andersens_alternative():
    with pytest.warns(IdentificationWarning, match="redundant"):
        fit = fitted(BINARY, dif=[(f"i{at}", "group") for at in range(6)])
    test, andersen = fit.compare_lr_test(fitted(BINARY)), fitted(BINARY).andersen_test("group")
    assert (test.statistic, test.df) == (pytest.approx(andersen.statistic), andersen.df)
    with pytest.raises(ModelError, match="common scale"):
        fit.latent_distribution("group")


def test_a_component_that_is_too_large():
    pairs = [(f"i{i}", f"i{j}") for i in range(12) for j in range(i)]
    with pytest.raises(LimitError, match=r"'i0', 'i1'.*too large"):
        ei.ConditionalRasch(simulated(100, 12, top=4), dependence=pairs)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"data": pd.concat([BINARY, BINARY.iloc[[2]]])}, DataError, "'i2' have more than one row"),
        ({"dif": [("i9", "group")]}, DataError, "'i9'"),
        ({"dif": [("i1", "grup")]}, DataError, "Did you mean 'group'"),
        ({"dif": [("i1", "half")]}, DataError, "constant within person"),
        ({"dif": [("i1", "w")]}, DataError, "'w'.*Bin it"),
        ({"dif": ("i1", "group")}, ModelError, "list of pairs"),
        ({"dependence": [("i1", "i1")]}, ModelError, "themselves"),
        ({"kind": "graded"}, ModelError, "rating_scale"),
        ({"formula": "w"}, DataError, "constant within item"),
        ({"formula": "half + (1 | person)"}, FormulaError, "no random effects"),
        ({"formula": "half + I(2 * half)"}, ModelError, r"I\(2 \* half\)"),
        ({"formula": "hlf"}, FormulaError, "hlf"),
    ],
)
def test_bad_models(options, error, message):
    with pytest.raises(error, match=message):
        ei.ConditionalRasch(**({"data": BINARY} | options))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.andersen_test("group", cut=2), "not both"),
        (lambda fit: fit.andersen_test("w"), "'w'.*Bin it"),
        (lambda fit: fit.andersen_test(cut=6), "only 'low'"),
        (lambda fit: fit.andersen_test(cut="mean"), "balanced"),
        (lambda fit: fit.martin_loef_test([["i0", "i1"], ["i1", "i2", "i3", "i4"]]), "'i1', 'i5'"),
        (lambda fit: fit.martin_loef_test("half"), "separate the dependent items"),
        (lambda fit: fit.dif("third", "gamma"), "no order"),
        (lambda fit: fit.dif(BINARY["group"]), "a value for each row"),
        (lambda fit: fit.dif("group", adjust="none"), "fdr_bh"),
        (lambda fit: fit.stepwise(dependence="half"), "within="),
        (lambda fit: fit.scores("eap"), "wle"),
        (lambda fit: fit.plausible_values(0), "n=0"),
        (lambda fit: fit.latent_distribution(weights="negative"), "negative"),
        (lambda fit: fit.latent_distribution(weights="length"), "constant within person"),
        (lambda fit: fit.ranking("group").random_subsets(6), "from 2 to 5"),
        (lambda fit: fit.ranking("group").random_subsets(3), "separate the dependent items"),
        (lambda fit: fit.ranking("group").under_models(other=fitted(RATINGS)), "rows differ"),
    ],
)
def test_bad_requests(call, message):
    data = BINARY.assign(third=np.array(list("xyz"))[BINARY["person"] % 3], negative=BINARY["w"] - 1)
    with pytest.raises(ei.errors.ExplirtError, match=message):
        call(fitted(data, dependence=[("i0", "i1")]))
