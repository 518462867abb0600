"""The shared results class, on a model that is only numbers."""

import datetime
import json
import uuid
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import explirt as ei
from explirt.errors import DataError, ExplirtWarning, ModelError
from explirt.inference import storage
from explirt.inference.comparison import Nesting
from explirt.inference.derived import Derived
from explirt.inference.results import LikelihoodResults, NamedModel, ResultsWrapper
from explirt.inference.sample import describe_sample
from explirt.inference.summary import Summary

Y, PERSON = np.array([0, 1, 1, 0, 1, 0]), np.array([0, 0, 1, 1, 2, 2])


def sample(y=Y, person=PERSON, **options):
    ids = {"person": (person, pd.Index(list("abc")))}
    return describe_sample(y, ids, "person", pd.Series(y), np.arange(len(y)), **options)


class Toy(LikelihoodResults):
    def _nesting(self, restricted):
        return self.nesting

    @classmethod
    def _from_state(cls, state):
        return state


def toy(llf=-100.0, df=3, nesting="interior", scaling=1.0, converged=True):
    model = NamedModel(Y, "y", ["a:b", "sd[g,x]", "c"])
    counts = {"df_modelwc": df, "nobs": 600, "n_units": 50}
    covariance = np.diag([0.25, 1.0, np.nan])
    fit = Toy(model, np.array([1.0, 3.0, 0.0]), covariance, llf=llf, converged=converged, sample=sample(), **counts)
    fit.nesting = Nesting(nesting, "a reason", scaling)
    return ResultsWrapper(fit)


def test_information_criteria():
    fit = toy()
    expected = 200 + 3 * np.array([2, np.log(50), np.log(52 / 24), 2 * np.log(np.log(50))])
    assert [fit.aic, fit.bic, fit.sabic, fit.hqic] == pytest.approx(expected)
    assert fit.info_criteria(nobs=600)["bic"] == pytest.approx(200 + 3 * np.log(600))


def test_wald_tests_read_any_name_and_pass_over_missing_errors():
    assert toy().t_test("a:b = 0").tvalue.item() == 2
    test = toy().wald_test("a:b = 0, sd[g,x] = 1")
    assert (test.statistic, test.df, test.pvalue) == pytest.approx((8, 2, np.exp(-4)))
    with pytest.raises(ModelError, match="'c' have no standard error"):
        toy().t_test("c = 0")
    with pytest.raises(ModelError, match="The parameters are"):
        toy().t_test("d = 0")


@pytest.mark.parametrize(
    ("nesting", "df", "scaling", "pvalue"),
    [
        ("mixture", 1, 1, 0.05),
        ("interior", 1, 1, 0.1),
        ("boundary", 2, 1, np.exp(-1.353)),
        ("mixture", 2, 1, (0.1 + np.exp(-1.353)) / 2),
        ("interior", 1, 2, stats.chi2.sf(1.353, 1)),
    ],
)
def test_reference_distributions(nesting, df, scaling, pvalue):
    test = toy(-100 + 1.353, 3 + df, nesting, scaling).compare_lr_test(toy())
    assert test == pytest.approx((2.706 / scaling, pvalue, df), abs=1e-4)


@pytest.mark.parametrize(
    ("full", "reason"),
    [
        (toy(-90, 4, "none"), "a reason"),
        (toy(-90, 4, "irregular"), "a reason"),
        (toy(-90, 3), "neither model"),
        (toy(-101, 4), "fits worse"),
        (toy(-90, 4, converged=False), "did not converge"),
    ],
)
def test_no_pvalue(full, reason):
    with pytest.warns(ExplirtWarning, match=reason):
        assert np.isnan(full.compare_lr_test(toy()).pvalue)


def test_refusals():
    refused = toy(-90, 4, "refused")
    with pytest.raises(ModelError, match="a reason"):
        refused.compare_lr_test(toy())
    assert ei.compare(small=toy(), large=refused).loc["large", "reference"] == "none: a reason"
    with pytest.raises(ModelError, match="more parameters"):
        toy().compare_lr_test(refused)
    with pytest.raises(ModelError, match="not an explirt fit"):
        ei.compare(first=toy(), second=toy().model)


def test_a_sample_ignores_order_and_nothing_else():
    assert sample().same_rows(sample(Y[::-1], PERSON[::-1]))
    assert not sample().same_rows(sample(np.array([1, 1, 0, 0, 1, 0])))
    assert sample(weights=PERSON + 1.0).weights != sample(weights=np.array([1.0, 1, 1, 1, 2, 2])).weights


def test_wide_tables_are_split_and_small_numbers_kept():
    frame = pd.DataFrame([np.arange(30) * 1e-7], ["row"], [f"column {k}" for k in range(30)])
    text = Summary("Title", {}, {"Wide": frame}).as_text()
    assert max(map(len, text.splitlines())) < 120 and "2.90e-06" in text


def test_derivatives_follow_the_arithmetic():
    def function(x):
        return (x[[0, 1]] * x[[2, 2]] + 1.0) ** 0.5 / x[[1, 0]] - x[[0, 0]] * 3.0

    x = np.array([1.0, 2.0, 3.0])
    numeric = np.transpose([function(x + 1e-20j * step).imag / 1e-20 for step in np.eye(3)])
    np.testing.assert_allclose(function(Derived.of(x)).jacobian.toarray(), numeric)
    np.testing.assert_array_equal(Derived.of(x)[[0, 2]].variance(np.diag([4, 1, np.nan])), [4, np.nan])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "import_module", lambda name: type("Module", (), {"GLMMResults": Toy}))
    return tmp_path / "fit.explirt"


def test_values_survive_storage(path):
    columns = {"id": [2**53 + 1, 7], "text": ["a", None], "level": pd.Categorical(["x", "w"], ["x", "w"], True)}
    frame = pd.DataFrame(
        columns | {"time": pd.to_datetime(["2020-01-01", None])}, pd.MultiIndex.from_tuples([(1, "a")] * 2)
    )
    plain = {(1, "a"): [None, True, np.inf], 2: datetime.date(2020, 1, 2)}
    storage.save("glmm", {"frame": frame, "plain": plain}, path)
    found = ei.load(path)
    assert found["plain"] == plain
    pd.testing.assert_frame_equal(found["frame"].convert_dtypes(), frame.convert_dtypes())


def test_a_failed_save_leaves_the_old_file(path):
    storage.save("glmm", {"version": 1}, path)
    with pytest.raises(ModelError, match="complex"):
        storage.save("glmm", {"version": 2j}, path)
    assert ei.load(path) == {"version": 1} and list(path.parent.iterdir()) == [path]


def test_newer_and_foreign_files(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("fit.json", json.dumps({"format": 99, "explirt": "9.0"}))
    with pytest.raises(ModelError, match="Upgrade explirt"):
        ei.load(path)
    path.write_text("person,y")
    with pytest.raises(DataError, match="not a saved explirt fit"):
        ei.load(path)


def test_labelled_contrasts_are_read_by_name():
    fit = toy()
    assert fit.t_test(pd.Series({"sd[g,x]": 1, "a:b": -1})).effect == pytest.approx([2])
    assert fit.wald_test(pd.DataFrame({"sd[g,x]": [1], "c": [0], "a:b": [0]})).statistic == pytest.approx(9)
    with pytest.raises(ModelError, match="'d' is not a parameter"):
        fit.t_test(pd.Series({"d": 1}))


def test_only_fits_are_tested_against():
    with pytest.raises(ModelError, match="not an explirt fit"):
        toy().compare_lr_test(toy().model)


def test_labels_from_databases_are_saved(tmp_path, monkeypatch):
    monkeypatch.setitem(storage._CLASSES, "toy", (__name__, "Toy"))
    labels = [uuid.UUID(int=7), Decimal("1.50"), b"\xff", pd.Period("2020-02"), pd.Timedelta(36, "h")]
    storage.save("toy", {"labels": labels}, tmp_path / "fit")
    assert ei.load(tmp_path / "fit")["labels"] == labels
