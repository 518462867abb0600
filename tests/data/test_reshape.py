import numpy as np
import pandas as pd
import polars as pl
import pytest

import explirt as ei
from explirt.errors import DataError


@pytest.fixture
def wide():
    return pd.DataFrame({"person": [7, 2**53 + 1, 3], "i2": [1, 0, np.nan], "i10": [0, 1, 1], "i1": [2, np.nan, 0]})


def test_rows_are_read_person_by_person_without_missing_cells(wide):
    before = wide.copy()
    long = ei.to_long(wide)
    assert long.to_dict("list") == {
        "person": [7, 7, 7, 2**53 + 1, 2**53 + 1, 3, 3],
        "item": ["i2", "i10", "i1", "i2", "i10", "i10", "i1"],
        "y": [1, 0, 2, 0, 1, 1, 0],
    }
    assert long["y"].dtype == np.int64
    assert list(long["item"].cat.categories) == ["i2", "i10", "i1"]
    pd.testing.assert_frame_equal(wide, before)


def test_other_ways_to_hold_the_table(wide):
    renamed = wide.rename(columns={"person": "pupil"})
    for long in [
        ei.to_long(wide.set_index("person")),
        ei.to_long(renamed.set_index("pupil")),
        ei.to_long(renamed, person="pupil"),
        ei.to_long(wide.set_axis([0, 0, 1])),
        ei.to_long(wide.astype({"i2": "boolean", "i10": "category", "i1": object})),
        ei.to_long(pl.from_pandas(wide)),
    ]:
        pd.testing.assert_frame_equal(long, ei.to_long(wide))


def test_missing_cells_can_be_kept(wide):
    long = ei.to_long(wide, dropna=False, response="score")
    np.testing.assert_array_equal(long["score"], wide.iloc[:, 1:].to_numpy().ravel())


def test_verbal_aggression_is_rebuilt_from_three_tables():
    data = ei.datasets.load("verbagg")
    table = data.pivot(index="person", columns="item", values="y")[data["item"].unique()]
    persons = data.groupby("person")[["anger", "male"]].first().iloc[::-1]
    items = data.groupby("item", as_index=False)[["btype", "mode"]].first()
    long = ei.to_long(table, person_data=persons, item_data=items)
    pd.testing.assert_frame_equal(long.astype({"item": data["item"].dtype}), data[long.columns])
    assert long.shape[1] == 7


def test_other_columns_and_index_levels_become_covariates(wide):
    table = wide.assign(school=list("aab"), z=[0.5, 1, 2]).set_index(["school", "person"])
    long = ei.to_long(table, items=["i10"])
    assert long[["school", "z", "y"]].to_numpy().tolist() == [["a", 0.5, 0], ["a", 1, 1], ["b", 2, 1]]


def test_ordered_categories_are_kept():
    order = ["low", "mid", "high"]
    first = pd.Categorical(["high", None, "low"], ["low", "high"], ordered=True)
    table = pd.DataFrame({"a": first, "b": pd.Categorical(["mid", "low", "mid"], order, ordered=True)})
    y = ei.to_long(table)["y"]
    assert y.dtype == pd.CategoricalDtype(order, ordered=True)
    assert list(y) == ["high", "mid", "low", "low", "mid"]
    with pytest.raises(DataError, match="'a' do not share"):
        ei.to_long(table.assign(a=first.reorder_categories(["high", "low"])))


@pytest.mark.parametrize(
    ("name", "values"),
    [("ID", [0, 1] * 20), ("urban", [0, 1] * 20), ("v1", range(40)), ("v2", ["a", "b"] * 20), ("w1", [0.5, 1.5] * 20)],
)
def test_a_covariate_is_not_taken_for_an_item(name, values):
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(40, 4))).add_prefix("q").assign(**{name: values})
    with pytest.raises(DataError, match=f"'{name}' may be ids or covariates"):
        ei.to_long(table)
    assert name in ei.to_long(table, items=table.columns[:4])


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"person": [1, 1, 2]}, {}, "ids 1 stand on more"),
        ({"person": [1, None, 2]}, {}, "no person id"),
        ({}, {"person": "persn"}, "Did you mean 'person'"),
        ({}, {"items": ["i1", "i3"]}, "'i3'"),
        ({}, {"items": ["i1", "i1"]}, "more than once"),
        ({"i1": ["1", ".", "0"]}, {"items": ["i1", "i2"]}, "'i1' hold text"),
        ({"y": 1}, {"items": ["i1"]}, "two columns named 'y'"),
        ({}, {"person_data": pd.DataFrame({"person": ["7", "3"], "x": 1})}, "no row for 7"),
        ({}, {"person_data": pd.DataFrame({"person": [7, 7], "x": 1})}, "more than one row for 7"),
        ({}, {"item_data": pd.DataFrame({"x": 1}, index=["i1", "i2"])}, "no row for 'i10'"),
    ],
)
def test_errors(wide, change, options, words):
    with pytest.raises(DataError, match=words):
        ei.to_long(wide.assign(**change), **options)


def test_pisa():
    pisa = ei.datasets.load("pisa2006_full")
    with pytest.raises(DataError, match="'country', 'school', 'booklet', 'weight' may be"):
        ei.to_long(pisa)
    long = ei.to_long(pisa, items=pisa.columns[5:])
    np.testing.assert_allclose(long.groupby("item", observed=True)["y"].mean(), pisa.iloc[:, 5:].mean())
