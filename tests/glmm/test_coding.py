"""The shortcuts by which a frame is coded, against formulaic and numpy."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from explirt.design.encoding import Encoder
from explirt.design.main_effects import MainEffects
from explirt.design.table import Table, classes_of

FRAME = pd.DataFrame(
    {
        "item": list("cabcabba"),
        "wave": [3, 1, 10, 1, 3, 10, 1, 1],
        "x": [0.5, 0.0, -2.0, 0.5, 1.0, 0.0, 3.0, 0.5],
        "flag": [True, False] * 4,
        "only": "one",
        "my level": pd.Categorical(list("lhlhhlmm"), list("lmh"), ordered=True),
        "dose": pd.Categorical([2.5, 1.0] * 4),
    }
)


@pytest.mark.parametrize("intercept", ["1", "0"])
@pytest.mark.parametrize(
    "terms",
    ["x", "item", "x + item + C(wave)", "flag + `my level` + dose + wave", "C(flag) + C(x)", "only + item", "x - x"],
)
def test_main_effects_are_formulaics(intercept, terms):
    text, table = f"{intercept} + {terms}", Table.read(FRAME, dict.fromkeys(FRAME, "the formula"))
    (encoder, (matrix, classes)), expected = Encoder.learn(text, table, {}), model_matrix(text, FRAME)
    assert isinstance(encoder.spec, MainEffects)
    assert encoder.names == list(expected.columns)
    assert encoder.spec_columns == {str(term): at for term, at in expected.model_spec.term_indices.items()}
    np.testing.assert_array_equal(matrix.toarray()[classes.codes], expected.to_numpy(float))


@pytest.mark.parametrize("count", [50, 10**6, 2**61])
def test_rows_are_partitioned_in_the_order_of_their_codes(count):
    rng = np.random.default_rng(0)
    codes = rng.choice(rng.integers(count, size=30), 200)
    classes, (values, expected) = classes_of(codes, count), np.unique(codes, return_inverse=True)
    np.testing.assert_array_equal(classes.codes, expected)
    np.testing.assert_array_equal(codes[classes.first], values)
