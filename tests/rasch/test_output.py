"""Summaries, plots and saved fits."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import explirt as ei
from explirt.errors import DataError, ModelError
from tests.rasch.builders import simulated

DATA = simulated(120, 4, top=2, spread=0.4)
TERMS = {"dif": [("i1", "group")], "dependence": [("i0", "i2")]}


def test_a_saved_fit_is_unchanged(tmp_path):
    fit = ei.ConditionalRasch(DATA, **TERMS).fit()
    fit.save(tmp_path / "fit")
    loaded = ei.load(tmp_path / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    for call in lambda f: f.scores(), lambda f: f.item_table("group"), lambda f: f.stepwise("group").path:
        pd.testing.assert_frame_equal(call(loaded), call(fit))
    assert loaded.compare_lr_test(ei.ConditionalRasch(DATA).fit()).df == 6
    assert loaded.stepwise().final.sample == fit.sample
    with pytest.raises(DataError, match="'w' is not one"):
        loaded.latent_distribution(weights="w")


def test_a_file_in_the_first_format_opens():
    fit = ei.load(Path(__file__).parent / "saved" / "loglinear.explirt")
    assert (fit.df_modelwc, fit.n_units, fit.model.dif) == (13, 120, TERMS["dif"])
    assert fit.stepwise().path["llf"].iloc[0] == pytest.approx(fit.llf)


def test_a_fit_without_its_data_still_scores_new_persons(tmp_path):
    fit = ei.ConditionalRasch(DATA, **TERMS).fit()
    scores, text = fit.scores(), str(fit.summary())
    fit.save(tmp_path / "fit", remove_data=True)
    fit.remove_data()
    for bare in fit, ei.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        pd.testing.assert_frame_equal(bare.scores(data=DATA), scores)
        assert str(bare.summary()) == text
        with pytest.raises(ModelError, match="removed"):
            bare.item_fit()
    assert DATA["w"].to_numpy()[:4].tobytes() not in pickle.dumps(fit)


def test_a_pickle_needs_nothing_of_the_caller():
    def root(x):
        return np.sqrt(x)

    fit = ei.ConditionalRasch(DATA, "center(root(length)) + C(half)").fit()
    code = "import pickle, sys; fit = pickle.load(sys.stdin.buffer); print(fit.summary(), fit.scores().sum())"
    run = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(fit), capture_output=True, check=True)
    assert run.stdout.decode().split() == f"{fit.summary()} {fit.scores().sum()}".split()


def test_summaries_say_which_way_parameters_point_and_keep_labels_as_text():
    summary = ei.ConditionalRasch(DATA.replace({"item": {"i3": "<b>_$"}}), **TERMS).fit().summary()
    assert [len(frame) for frame in summary.frames.values()] == [8, 4, 2]
    assert "positive is harder" in str(summary)
    assert "&lt;b&gt;" in summary.as_html()
    assert r"\_\$" in summary.as_latex()


def test_plots_show_the_numbers_and_keep_labels_as_text():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes = figure.subplots(4)
    data = simulated(600, 5, groups=[r"$\bad$", "_b", "c"]).replace({"item": {"i0": r"$\oops$"}})
    fit = ei.ConditionalRasch(data).fit()
    test, ranking = fit.andersen_test(), fit.ranking("group")
    drawn = np.vstack([points.get_offsets() for points in test.plot(axes[0]).collections[-2:]])
    np.testing.assert_allclose(np.sort(drawn[:, 1]), np.sort(test.thresholds.loc["high", "estimate"]))
    assert sum(len(points.get_offsets()) for points in fit.andersen_test("group").plot(axes[1]).collections) == 15
    assert len(ranking.random_subsets(3, 5, seed=1).plot(ranking.extremes(), axes[2]).patches) == 6
    other = ranking.on_subsets("half")[0]
    assert ranking.plot_against(other[::-1], axes[3]).collections[0].get_offsets()[:, 1].tolist() == other.tolist()
    figure.savefig(io.BytesIO(), dpi=30)


def test_item_parameters_have_the_errors_of_their_contrasts():
    fit = ei.ConditionalRasch(simulated(400, 4, top=2)).fit()
    row, own = fit.item_params().loc["i2"], fit.params.index.str.startswith("threshold[i2")
    mean = fit.t_test(own / 2)
    np.testing.assert_allclose(row, [mean.effect.item(), *fit.params[own], mean.sd.item(), *fit.bse[own]])
