import numpy as np
import pandas as pd
import polars as pl
import pytest

from explirt.data.frames import as_pandas, code_categories, code_labels, get_column, numeric_values, per_level
from explirt.errors import DataError


@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]", "category"])
def test_text_is_coded_alike_however_it_is_stored(dtype):
    codes, labels = code_labels(pd.Series(["b", None, "a", "b"], dtype=dtype))
    assert (codes.tolist(), labels.tolist()) == ([1, -1, 0, 1], ["a", "b"])


@pytest.mark.parametrize("dtype", [object, float, "Int64", "Float64", "category"])
def test_numbers_are_coded_alike_however_they_are_stored(dtype):
    column = pd.Series([10, None, 2, -1], dtype=dtype)
    codes, labels = code_categories(column)
    assert (codes.tolist(), labels.tolist(), labels.dtype) == ([2, -1, 1, 0], [-1, 2, 10], np.int64)
    np.testing.assert_array_equal(numeric_values(column, "offset"), [10, np.nan, 2, -1])


def test_unused_levels_vanish_and_a_declared_order_stays():
    column = pd.Series(pd.Categorical(["high", "mid"], ["low", "mid", "high"], ordered=True))
    codes, labels = code_categories(column)
    assert (codes.tolist(), labels.tolist()) == ([1, 0], ["mid", "high"])


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_booleans_are_zero_and_one(dtype):
    codes, labels = code_categories(pd.Series([True, False], dtype=dtype))
    assert (codes.tolist(), labels.tolist(), labels.dtype) == ([1, 0], [0, 1], np.int64)


def test_polars_keeps_large_ids_nulls_and_order():
    level = pl.Series(["high", None, "low"], dtype=pl.Enum(["low", "high"]))
    frame = as_pandas(pl.DataFrame({"id": [2**53 + 1, 2**53, None], "level": level, "text": ["b", "a", None]}))
    assert code_labels(frame["id"])[1].tolist() == [2**53, 2**53 + 1]
    assert code_categories(frame["level"])[0].tolist() == [1, -1, 0]
    assert code_labels(frame["text"])[0].tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: as_pandas(np.eye(2)), "pandas or polars"),
        (lambda: as_pandas(pd.DataFrame({"y": []})), "no rows"),
        (lambda: get_column(pd.DataFrame({"person": [1]}), "persons", "person="), "Did you mean 'person'"),
        (lambda: get_column(pd.DataFrame({"p": [1], "y": 1}).set_index("p"), "p", "person="), "reset_index"),
        (lambda: get_column(pd.DataFrame([[1, 2]], columns=["y", "y"]), "y", "response="), "more than one"),
        (lambda: code_labels(pd.Series([1, "1"], name="id")), "'id' mixes"),
        (lambda: code_categories(pd.Series(["low", "high"], name="y")), "no declared order"),
        (lambda: code_categories(pd.Series([0, np.inf], name="y")), "infinite"),
        (lambda: numeric_values(pd.Series(["1", "2"], name="w"), "weights"), "'w'.*must hold numbers"),
        (lambda: per_level(np.array([1, 2]), np.array([0, 0]), pd.Index(["ann"], name="person"), "w"), "'ann'"),
    ],
)
def test_errors_name_the_cause(call, words):
    with pytest.raises(DataError, match=words):
        call()


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_empty_text_is_missing(dtype):
    codes, labels = code_labels(pd.Series(["b", "", "a", None], dtype=dtype))
    assert (codes.tolist(), labels.tolist()) == ([1, -1, 0, -1], ["a", "b"])


def test_nested_polars_columns_do_no_harm():
    frame = pl.DataFrame({"y": [0, 1]}).with_columns(pair=pl.concat_arr("y", "y"), record=pl.struct("y"))
    assert as_pandas(frame)["y"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("columns", "hint"), [(["person;item;y"], "sep=';'"), (["PERSON", "y"], "'PERSON'"), (["q1", "q2"], "to_long")]
)
def test_an_absent_column_gets_its_likely_cause(columns, hint):
    with pytest.raises(DataError, match=hint):
        get_column(pd.DataFrame(1, [0], columns), "person", "person=")
