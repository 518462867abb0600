import warnings

import joblib
import pandas as pd
import pytest

import explirt as ei
from explirt.errors import ModelError


def generate(rng, n, shift):
    if n < 0:
        raise RuntimeError("no data")
    return rng.normal(shift, size=n)


def picky(x):
    if x[0] > 1:
        raise ValueError("too large")
    if x[0] < 0:
        warnings.warn(f"{x[0]}", UserWarning, stacklevel=1)
    return {"first": x[0]}


def study(replications=40, **options):
    analyses = {"picky": picky, "plain": lambda x: pd.Series({"first": x[0]})}
    table = ei.run_study(generate, analyses, {"n": [3, 5], "shift": [0, 1]}, replications, seed=1, **options)
    return table.drop(columns="seconds")


def test_failures_and_warnings_stay_with_their_own_analysis():
    show, table = warnings.showwarning, study(n_jobs=4)
    fussy, plain = (table[table["analysis"] == name].reset_index(drop=True) for name in ("picky", "plain"))
    assert len(table) == 4 * 40 * 2 and plain["first"].is_unique and plain[["error", "warnings"]].isna().all(axis=None)
    assert (fussy["error"] == "ValueError: too large").tolist() == (plain["first"] > 1).tolist()
    assert fussy["warnings"].dropna().tolist() == [f"UserWarning: {x}" for x in plain["first"] if x < 0]
    assert warnings.showwarning is show


def test_values_depend_on_the_seed_alone():
    table = study(n_jobs=1)
    pd.testing.assert_frame_equal(table, study(n_jobs=3))
    pd.testing.assert_frame_equal(table[table["replication"] <= 20].reset_index(drop=True), study(20))
    with joblib.parallel_config("sequential"):
        pd.testing.assert_frame_equal(table, study())


def test_frames_in_and_out():
    conditions = pd.DataFrame({"n": [2, -1], "shift": [0.5, 0.5]})
    table = ei.run_study(generate, lambda x: pd.DataFrame({"x": x}, pd.Index(["a", "b"], name="item")), conditions, 1)
    assert list(table.columns) == ["n", "shift", "replication", "item", "x", "error", "warnings", "seconds"]
    assert table["item"].tolist()[:2] == ["a", "b"] and table["error"][2] == "In generate: RuntimeError: no data"


@pytest.mark.parametrize("options", [{"replications": 0}, {"conditions": {"n": []}}, {"conditions": {"error": [1]}}])
def test_refusals(options):
    with pytest.raises(ModelError):
        ei.run_study(generate, picky, **options)
