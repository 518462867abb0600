import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import explirt as ei
from explirt.errors import DataError, DataWarning, ModelError
from explirt.plots.trees import plot_tree
from tests.shared import needs_reference, read_data

LINEAR = {"any": {0: 0, 1: 1, 2: 1}, "strong": {1: 0, 2: 1}}


class FixedChances:
    """Stands for a fit in which each node has given branch probabilities."""

    def __init__(self, chances):
        self.chances = pd.DataFrame({node: pd.Series(row) for node, row in chances.items()}).T.fillna(0.0)

    def predict(self, frame, which, **options):
        self.seen = (frame, which, options)
        return self.chances.loc[frame["node"]].set_axis(frame.index)


def test_recode_keeps_covariates_and_order():
    data = pd.DataFrame({"person": list("abcd"), "y": [2, 0, None, 1], "x": [0.1, 0.2, 0.3, 0.4]}, index=[5, 5, 1, 0])
    before = data.copy()
    nodes = ei.ItemTree(dict(reversed(LINEAR.items()))).recode(data)
    assert nodes.to_dict("list") == {
        "person": list("aabdd"),
        "node": ["any", "strong", "any", "any", "strong"],
        "y": [1, 1, 0, 1, 0],
        "x": [0.1, 0.1, 0.2, 0.4, 0.4],
    }
    assert list(nodes["node"].cat.categories) == ["any", "strong"]
    pd.testing.assert_frame_equal(data, before)
    pd.testing.assert_frame_equal(ei.ItemTree(LINEAR).recode(data.set_index("person")), nodes)
    assert ei.ItemTree(LINEAR).recode(pl.from_pandas(data))["y"].equals(nodes["y"])


@needs_reference
def test_verbal_aggression_matches_the_stored_recoding():
    nodes = ei.ItemTree.sequential(3).recode(ei.datasets.load("verbagg"), response="resp")
    ours = nodes.assign(node=nodes["node"].map({"step1": "n1", "step2": "n2"}).astype(str))
    both = read_data("verbagg_tree.csv").merge(ours, on=["person", "item", "node"], how="outer")
    assert (both["y_x"] == both["resp"]).all()


def test_a_matrix_is_the_same_tree():
    tree = ei.ItemTree(LINEAR)
    pd.testing.assert_frame_equal(ei.ItemTree(tree.matrix).matrix, tree.matrix)
    from_r = ei.ItemTree([[0, None], [1, 0], [1, 1]], categories=[1, 2, 3])
    assert (from_r.nodes, from_r.categories) == (["node1", "node2"], [1, 2, 3])
    np.testing.assert_array_equal(from_r.matrix, ei.ItemTree.sequential(3).matrix)
    assert str(tree) == "[any]\n |-0-> 0\n `-1-> [strong]\n        |-0-> 1\n        `-1-> 2"


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ({"a": {0: 0, 1: 1, 2: 1}}, "1, 2 take the same path"),
        ({"a": {0: 0, 1: 1}, "b": {1: 0, 2: 1}}, "no next node in common"),
        ({"a": {0: 0, 1: 1, 2: 1}, "b": {0: 0, 1: 0, 2: 1}}, "node 'b' but do not use all"),
        ({"a": {0: 1, 1: 2}}, "numbered 0, 1"),
        ({"a": {0: 0, 1: 0}}, "two or more"),
        ({"a": [0, 1]}, "mapping from category"),
        ({}, "at least one node"),
        ([0, 1], "row per category"),
    ],
)
def test_what_is_not_a_tree(nodes, words):
    with pytest.raises(ModelError, match=words):
        ei.ItemTree(nodes)


def test_data_that_do_not_fit_the_tree():
    tree = ei.ItemTree(LINEAR)
    with pytest.raises(DataError, match="values 3, but"):
        tree.recode(pd.DataFrame({"y": [1, 2, 3]}))
    with pytest.raises(DataError, match="already have a column 'node'"):
        tree.recode(tree.recode(pd.DataFrame({"y": [1, 2]})))


def test_likert():
    nan = np.nan
    tree = ei.ItemTree.likert(["SD", "D", "N", "A", "SA"])
    assert tree.nodes == ["midpoint", "direction", "extremity"]
    np.testing.assert_array_equal(tree.matrix, [[0, 0, 1], [0, 0, 0], [1, nan, nan], [0, 1, 0], [0, 1, 1]])
    assert ei.ItemTree.likert(6).matrix.to_dict("list") == {
        "direction": [0, 0, 0, 1, 1, 1],
        "extremity": [2, 1, 0, 0, 1, 2],
    }


@pytest.mark.parametrize("categories", [[2, 0, 1], {"low", "mid", "high"}, 5.0, "abc"])
def test_ready_trees_need_categories_in_order(categories):
    for ready in (ei.ItemTree.likert, ei.ItemTree.sequential):
        with pytest.raises(ModelError, match=r"out of order|lowest to highest"):
            ready(categories)


def test_omissions():
    by_missing = ei.ItemTree.omissions().recode(pd.DataFrame({"y": pd.array([True, None, False])}))
    by_code = ei.ItemTree.omissions(9).recode(pd.DataFrame({"y": [1, 9, None, 0]}))
    pd.testing.assert_frame_equal(by_missing, by_code)
    by_word = ei.ItemTree.omissions("skip").recode(pd.DataFrame({"y": [1, "skip", 0]}))
    pd.testing.assert_frame_equal(by_word, by_code)
    assert by_code["y"].tolist() == [1, 1, 0, 1, 0]
    with pytest.raises(DataError, match="dropna=False"):
        ei.ItemTree.omissions().recode(pd.DataFrame({"y": [0, 1]}))


def test_median_splits():
    data = pd.DataFrame({"person": [1, 1, 2, 2], "item": list("abab"), "y": [1, 0, 0, 1], "rt": [1.0, 2, 9, 8]})
    for within, fast in [("person", [1, 0, 0, 1]), ("item", [1, 1, 0, 0])]:
        nodes = ei.ItemTree.slow_fast("rt", within).recode(data)
        assert nodes["y"][::2].tolist() == fast
        assert nodes["node"][1::2].tolist() == ["fast" if quick else "slow" for quick in fast]
        assert nodes["y"][1::2].tolist() == data["y"].tolist()
    for times in ([1, 2, 3, None], pd.to_timedelta([1, 2, 3, None], "s")):
        with pytest.warns(DataWarning, match="1 responses lack 'rt'"):
            assert len(ei.ItemTree.slow_fast("rt", "item").recode(data.assign(rt=times))) == 6
    with pytest.raises(DataError, match="no response is fast"):
        ei.ItemTree.slow_fast("rt", "item").recode(data.assign(rt=1))


def test_probabilities_multiply_along_paths():
    fit = FixedChances({"any": [0.2, 0.8], "strong": [0.75, 0.25]})
    data = pd.DataFrame({"item": ["a", "b"]}, index=[7, 7])
    found = ei.ItemTree(LINEAR).probabilities(fit, data, prepare=lambda frame: frame.assign(z=1), effects="zero")
    pd.testing.assert_frame_equal(found, pd.DataFrame([[0.2, 0.6, 0.2]] * 2, index=[7, 7], columns=[0, 1, 2]))
    assert (list(fit.seen[0]), *fit.seen[1:]) == (["item", "node", "z"], "prob", {"effects": "zero"})


def test_a_binary_node_with_a_third_branch_is_refused():
    fit = FixedChances({"direction": [0.2, 0.3, 0.5], "extremity": [0.2, 0.3, 0.5]})
    with pytest.raises(ModelError, match="'direction' more than its 2"):
        ei.ItemTree.likert(6).probabilities(fit, pd.DataFrame({"item": ["a"]}))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.sampled_from([0, 1, None])] * 3), min_size=2, max_size=5, unique=True), st.data())
def test_any_matrix_is_refused_or_has_probabilities_that_sum_to_one(rows, data):
    ready = data.draw(st.sampled_from([ei.ItemTree.likert, ei.ItemTree.sequential]))
    try:
        tree = ei.ItemTree(rows)
    except ModelError:
        tree = ready(len(rows) + 2)
    rng = np.random.default_rng(0)
    fit = FixedChances({node: rng.dirichlet(np.ones(int(k) + 1)) for node, k in tree.matrix.max().items()})
    assert tree.probabilities(fit, pd.DataFrame({"item": [1]})).sum(axis=1).item() == pytest.approx(1)


def test_the_diagram_shows_every_node_and_category():
    ax = plot_tree(ei.ItemTree.likert(["$a$", "b", "c", "d", "e"]), Figure().subplots())
    labels = [text.get_text() for text in ax.texts]
    assert labels.count("extremity") == 2
    assert {r"\$a\$", "c", "midpoint"} <= set(labels)
