import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import sqrt  # noqa: F401  A formula below names it.
from scipy import stats

import explirt as ei
from explirt.errors import DataError, ModelError
from tests.reporting.fits import fit, named, verbagg

SAVED = Path(__file__).parent / "saved"
KNOTS = [18, 24]


def reloaded(results, tmp_path, remove_data):
    results.save(tmp_path / "fit.explirt", remove_data=remove_data)
    return ei.load(tmp_path / "fit.explirt")


def newcomers(data=None):
    data = verbagg() if data is None else data
    return data[data["person"].isin(data["person"].unique()[:5])].assign(
        person=lambda d: "new" + d["person"].astype(str)
    )


def assert_same(loaded, results, new):
    assert str(loaded.summary(full=True)) == str(results.summary(full=True))
    pd.testing.assert_frame_equal(loaded.summary_frame(), results.summary_frame(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.item_params(), results.item_params(), atol=1e-7)
    for effects in ("zero", "average"):
        np.testing.assert_allclose(
            loaded.predict(new, effects=effects), results.predict(new, effects=effects), atol=1e-7
        )
    if results.model.recipe.terms:
        pd.testing.assert_frame_equal(loaded.scores(data=new), results.scores(data=new), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "remove_data"),
    [(name, True) for name in ("glm", "threepl", "second_order", "crossed", "groups", "nominal", "gaussian")]
    + [(name, False) for name in ("regression", "crossed", "grm", "negative_binomial")],
)
def test_a_loaded_fit_reports_scores_and_predicts(name, remove_data, tmp_path):
    assert_same(reloaded(named(name), tmp_path, remove_data), named(name), newcomers())


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ C(btype, Sum) * scale(anger) + C(mode, Treatment('want')) + C(anger > 20) + (1 + mode | person)",
        "y ~ bs(anger, knots=KNOTS) + C(btype, contr.helmert) + offset(0.01 * anger) + (1 | person)",
        "I(resp == 2) ~ poly(anger, 2) + sqrt(anger):situ + np.log(`a year`) + (load(btype + situ) | person)",
        "cbind(resp, 2 - resp) ~ cr(anger, df=3, constraints='center') + C(number) + (0 + mode || person)",
    ],
)
def test_transforms_and_contrasts_are_restored(formula, tmp_path):
    data = verbagg().assign(**{"a year": verbagg()["count"] + 2000, "number": verbagg()["person"] % 3})
    results = ei.glmm(formula, data.iloc[:2400]).fit()
    loaded, new = reloaded(results, tmp_path, True), newcomers(data)
    assert_same(loaded, results, new)
    one, other = (each.get_prediction(new, effects="zero").summary_frame() for each in (loaded, results))
    pd.testing.assert_frame_equal(one, other, rtol=1e-4)


@pytest.mark.parametrize("remove_data", [False, True])
def test_robust_covariances_survive(remove_data, tmp_path):
    data = verbagg().assign(school=verbagg()["person"] % 20, w=verbagg()["anger"] / 20)
    fitting = {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}
    results = fit("y ~ btype + gender + (1 | person)", data, fitting, weights="w")
    loaded = reloaded(results, tmp_path, remove_data)
    assert_same(loaded, results, newcomers(data))
    assert (loaded.cov_type, loaded.df_resid_inference) == ("cluster", 19)
    pd.testing.assert_frame_equal(loaded.standardized_effects(), results.standardized_effects())
    smaller = fit("y ~ btype + (1 | person)", data, fitting, weights="w")
    if remove_data:
        with pytest.raises(ModelError, match="removed"):
            loaded.compare_lr_test(smaller)
        assert ei.compare(smaller=smaller, loaded=loaded).loc["loaded", "bic"] == results.bic
    else:
        assert loaded.compare_lr_test(smaller) == pytest.approx(results.compare_lr_test(smaller))


def test_data_keep_their_gaps_types_and_index(tmp_path):
    data = verbagg().iloc[:2400].astype({"anger": "Int64", "btype": "string", "y": "boolean"})
    data = data.assign(person=data["person"] + 2**53, unused=object()).set_axis(np.arange(2400) % 700)
    data.iloc[[3, 50], data.columns.get_loc("anger")] = pd.NA
    data.iloc[7, data.columns.get_loc("y")] = pd.NA
    results = fit("y ~ btype + anger + (1 | person)", data)
    loaded = reloaded(results, tmp_path, False)
    assert_same(loaded, results, newcomers(data))
    pd.testing.assert_series_equal(loaded.fittedvalues, results.fittedvalues)
    pd.testing.assert_frame_equal(loaded.ranef(), results.ranef())


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ btype + (1 | person) + (0 + situ || person)", {}),
        ("y ~ btype + (1 + noise | person)", {}),
        (
            "y ~ 0 + item + (load(item) | person)",
            {"fixed": {"load[theta,item[S1DoCurse]]": -1.0, "item[S1DoCurse]": 1}},
        ),
        ("y ~ 0 + item + cs(0 + btype | person)", {"equal": [["item[S1Do*]"]]}),
        ("y ~ 0 + item + (load(item) | person)", {"latent_regression": "year"}),
    ],
)
def test_boundaries_and_constraints_survive(formula, options, tmp_path):
    data = verbagg().assign(noise=np.random.default_rng(0).normal(size=7584), year=verbagg()["anger"] + 2000)
    results = fit(formula, data.iloc[:2400], **options)
    loaded = reloaded(results, tmp_path, False)
    assert_same(loaded, results, newcomers(data))
    pd.testing.assert_frame_equal(loaded.variance_shares(), results.variance_shares(), atol=1e-5)


@pytest.mark.parametrize("bars", ["(1 | person) + (1 | item)", "(1 | person) + (1 | person:mode) + (1 | item)"])
def test_removing_the_data_leaves_no_person(bars, tmp_path):
    data = verbagg().iloc[:1440].assign(person=lambda d: "secret" + d["person"].astype(str))
    model = ei.glmm(f"y ~ btype + center(anger) + {bars}", data.set_axis(data["person"].to_numpy()))
    results = model.fit()
    results.save(tmp_path / "fit.explirt", remove_data=True)
    with zipfile.ZipFile(tmp_path / "fit.explirt") as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
        assert max(np.load(archive.open(name)).size for name in archive.namelist() if name != "fit.json") < 60
    before, item = str(results.summary()), pd.DataFrame({"btype": ["curse"]})
    difficulty, _ = results.predict_difficulty(item), results.predict()
    results.remove_data()
    assert b"secret" not in pickle.dumps(results) and len(model.design.table) == 1440
    for each in (results, reloaded(results, tmp_path, False)):
        assert str(each.summary()) == before
        pd.testing.assert_frame_equal(each.predict_difficulty(item), difficulty)
        assert len(each.ranef("item")) == 24
        with pytest.raises(ModelError, match="removed"):
            each.ranef("person")


def test_persons_in_the_fixed_part_cannot_be_removed(tmp_path):
    results = fit("anger2 ~ C(person)", verbagg().iloc[:96].assign(anger2=np.arange(96.0) % 7), family="gaussian")
    with pytest.raises(ModelError, match="levels of 'person'"):
        results.save(tmp_path / "fit.explirt", remove_data=True)


def test_own_functions_and_priors_cannot_be_saved(tmp_path):
    def log(values):
        return values / 10

    class Own(type(stats.norm)):
        pass

    with pytest.raises(ModelError, match=r"uses 'log'.*Make it a column"):
        ei.glmm("y ~ log(anger)", verbagg()).fit().save(tmp_path / "fit.explirt")
    with pytest.raises(ModelError, match=r"anger\.rank"):
        fit("y ~ I(anger.rank())").save(tmp_path / "fit.explirt")
    with pytest.raises(ModelError, match="named distributions"):
        fit("y ~ anger", priors={"anger": Own(name="norm")(0, 1)}).save(tmp_path / "fit.explirt")
    assert not list(tmp_path.iterdir())


def edited(source, target, old, new):
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(target, "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, archive.read(name).replace(old.encode(), json.dumps(new)[1:-1].encode()))
    return target


@pytest.mark.parametrize(
    "code",
    [
        "open('mark', 'w')",
        "np.save('mark', anger)",
        "I(anger.to_csv('mark'))",
        "I(anger.__class__)",
        "I([open for x in anger])",
        "I((lambda: anger)())",
        "center(anger, _state=anger)",
        "center(anger + ('a\"b' == 1))",
        "I(np)",
    ],
)
def test_a_file_with_other_code_is_refused(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The first is in the formula as written, and the second only in the coding that was learnt from it.
    for name, old in [("crossed", "bs(anger, df=4)"), ("graded_without_data", "scale(anger) + 1")]:
        with pytest.raises(ModelError, match="must run no code"):
            ei.load(edited(SAVED / f"{name}.explirt", "edited.explirt", old, code))
    assert not list(tmp_path.glob("mark*"))


def test_a_truncated_file_is_named(tmp_path):
    named("rasch").save(path := tmp_path / "fit.explirt")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(DataError, match="truncated"):
        ei.load(path)


@pytest.mark.parametrize("name", ["crossed", "graded_without_data"])
def test_files_of_format_one_stay_readable(name):
    """The files stand for those that users hold, so they must never be written again."""
    loaded, new = ei.load(SAVED / f"{name}.explirt"), newcomers()
    expected = json.loads((SAVED / "expected.json").read_text())[name]
    assert loaded.llf == expected["llf"] and "Generalized linear mixed model" in str(loaded.summary())
    np.testing.assert_allclose(loaded.scores(data=new), expected["scores"], atol=1e-4)
    np.testing.assert_allclose(loaded.predict(new[:24], effects="zero"), expected["predicted"], atol=1e-8)
    np.testing.assert_allclose(loaded.item_params().iloc[0], expected["first_item"], atol=1e-6)


def test_a_pickle_opens_in_a_fresh_process(tmp_path):
    def inside():
        knots = [20]  # noqa: F841
        return ei.glmm("y ~ C(btype, Sum) + bs(anger, knots=knots) + center(count) + (1 | person)", verbagg()).fit()

    results, new = inside(), newcomers()
    expected = str(results.summary()), results.predict(new), results.scores()
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps((results, new, expected)))
    script = """
import pickle, sys
results, new, (summary, predicted, scores) = pickle.load(open(sys.argv[1], "rb"))
assert str(results.summary()) == summary and results.predict(new).equals(predicted) and results.scores().equals(scores)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "fit.pickle"], check=True)
