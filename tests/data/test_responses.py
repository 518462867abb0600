import numpy as np
import pandas as pd
import pytest

from explirt.data.responses import read_responses
from explirt.errors import DataError, ModelError


@pytest.fixture
def data():
    columns = {"person": ["b", "a", "b", None, "c"], "item": [2, 1, 1, 1, 3], "y": [5, 1, 3, 9, np.nan]}
    return pd.DataFrame({**columns, "age": [30, 20, 30, 40, 50]}, index=[0, 0, 1, 1, 2])


def test_incomplete_rows_leave_with_their_labels(data):
    responses = read_responses(data)
    assert responses.n_dropped == 2
    assert responses.matrix().tolist() == [[0, -1], [1, 2]]
    assert (list(responses.persons), list(responses.items)) == (["a", "b"], [1, 2])
    assert list(responses.categories) == [1, 3, 5]


def test_covariates_are_reduced_by_position(data):
    responses = read_responses(data)
    assert responses.by_person("age", "by=").to_dict() == {"a": 20, "b": 30}
    with pytest.raises(DataError, match="'age' must be constant within item"):
        responses.by_item("age", "by=")


def test_errors(data):
    with pytest.raises(DataError, match=r"items 2 have more than one row.*'b'"):
        read_responses(pd.concat([data, data.head(1)]))
    with pytest.raises(DataError, match="No row has all"):
        read_responses(data.assign(y=np.nan))
    with pytest.raises(ModelError, match="three columns"):
        read_responses(data, item="person")
