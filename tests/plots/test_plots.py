import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import explirt as ei
from explirt import plots
from explirt.errors import DataError, ModelError

LABELS = ["_cost $5 or $\\bad{$", "a<b & c_d", "Ελληνικά", "Привет", "the long wording of an item, " * 4]
GRADED = {"family": "graded", "thresholds": "item"}
ONE, BIFACTOR = "y ~ (load(item) | person)", "y ~ (load(item) | person) + (load(item):domain || person)"


def make(formula, n_persons, n_items):
    number = np.arange(n_items)
    items = pd.DataFrame({"item": [*LABELS, *map("i{}".format, number[5:])], "k": 2 + number % 2})
    persons = pd.DataFrame({"person": range(n_persons), "$g$": np.resize(["_a", "$\\b$"], n_persons)})
    design = ei.booklet_design(persons, items.assign(domain=np.resize(["$1", "$2", "_3"], n_items)))
    params = {"*": stats.uniform(-1.2, 1), "threshold[*,1/2]": 0.8, "load[*]": stats.uniform(0.8, 0.8)}
    return ei.simulate(formula, design, params, categories="k", seed=1, **GRADED).data


@pytest.fixture(scope="module")
def data():
    return make(ONE, 20_000, 5)


@pytest.fixture(scope="module")
def fit(data):
    return ei.glmm(ONE, data, **GRADED).fit()


@pytest.fixture(scope="module")
def bifactor():
    return ei.glmm(BIFACTOR, make(BIFACTOR, 500, 18), **GRADED).fit()


@pytest.fixture
def ax():
    return Figure().subplots()


DRAWINGS = [
    lambda fit, ax: plots.plot_item_curves(fit, observed=True, ax=ax),
    lambda fit, ax: plots.plot_category_curves(fit, LABELS[0], ax=ax),
    lambda fit, ax: plots.plot_information(fit, ax=ax),
    lambda fit, ax: plots.plot_information(fit, LABELS[:2], by_item=True, ax=ax),
    lambda fit, ax: plots.plot_dif(fit, "$g$", LABELS[0], method="score", ax=ax),
    lambda fit, ax: plots.plot_wright_map(fit, ax=ax),
    lambda fit, ax: plots.plot_loadings(fit, ax=ax),
    lambda fit, ax: plots.plot_ranef(fit, ax=ax),
    lambda fit, ax: plots.plot_scores(fit.scores()["theta"], fit.scores("map")["theta"], LABELS[:2], ax=ax),
]


@pytest.mark.parametrize("draw", DRAWINGS)
@pytest.mark.parametrize("name", ["fit", "bifactor"])
def test_each_plot_draws_on_the_axes_given_and_keeps_labels_as_text(draw, name, ax, request):
    assert draw(request.getfixturevalue(name), ax) is ax and ax.has_data()
    ax.figure.savefig(io.BytesIO(), dpi=30)  # The labels are not valid maths, so parsing them would raise.


def test_curves_are_the_model_and_observed_points_lie_on_them(fit, ax):
    item = LABELS[1]
    lines = plots.plot_category_curves(fit, item, ax=ax).lines
    x, lowest = lines[0].get_data()
    eta = fit.params[f"load[theta,item[{item}]]"] * x
    assert lowest == pytest.approx(special.expit(fit.params[f"threshold[{item},0/1]"] - eta))
    for curve, points in zip(lines[:3], lines[3:], strict=True):
        assert points.get_ydata() == pytest.approx(np.interp(points.get_xdata(), *curve.get_data()), abs=0.025)


def test_every_item_is_in_the_legend(fit, ax):
    assert len(plots.plot_item_curves(fit, ax=ax).get_legend().get_texts()) == 5


def test_the_wright_map_shows_thresholds_over_slopes(fit, ax):
    items = LABELS[1:4]
    steps = [fit.params[f"threshold[{item},0/1]"] / fit.params[f"load[theta,item[{item}]]"] for item in items]
    (first,) = (line for line in plots.plot_wright_map(fit, items, ax=ax).lines if line.get_label() == "1")
    drawn = dict(zip((label.get_text() for label in ax.get_xticklabels()), first.get_ydata(), strict=True))
    assert [drawn[item] for item in items] == pytest.approx(steps, abs=0.001)


def test_loadings_are_beside_their_items(bifactor, ax):
    grid = plots.plot_loadings(bifactor, ax=ax).images[0].get_array().filled(0.0)
    row = [label.get_text() for label in ax.get_yticklabels()].index("i7")
    assert grid[row] == pytest.approx(bifactor.standardized_loadings().loc["i7"].iloc[:-1].to_numpy())


def test_scores_are_paired_by_person(ax):
    first = pd.Series([1.0, 2.0, 4.0, np.inf], list("abcd"))
    assert plots.plot_scores(first, first[::-1], ax=ax).get_title() == "r = 1.000, 3 persons"
    with pytest.raises(DataError, match="Fewer than two"):
        plots.plot_scores(first, first.reset_index(drop=True))


def test_counts_have_curves_but_no_categories(data, ax):
    counts = ei.glmm("y ~ 0 + item + (1 | person)", data.head(1500), "poisson").fit()
    assert plots.plot_item_curves(counts, LABELS[1], ax=ax).get_ylabel() == "Expected y"
    with pytest.raises(ModelError, match="ordered categories"):
        plots.plot_wright_map(counts)
    with pytest.raises(ModelError, match="no categories"):
        plots.plot_category_curves(counts, LABELS[1])
    with pytest.raises(ModelError, match=r"ei\.glmm"):
        plots.plot_ranef(counts.model)


def test_importing_the_plots_does_not_import_matplotlib():
    code = "import sys; sys.modules['matplotlib'] = None; from explirt.plots import *"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
