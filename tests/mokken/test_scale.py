import re
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import explirt as ei
from explirt.errors import DataError, DataWarning, ExplirtWarning, LimitError, ModelError
from explirt.mokken import partitions

quietly = pytest.mark.filterwarnings("ignore::explirt.errors.ExplirtWarning")


def simulate(n=400, n_items=6, cuts=(-1, 0.5), seed=0, traits=1):
    rng = np.random.default_rng(seed)
    theta = (rng.normal(size=(n, traits)) + 0.5 * rng.normal(size=(n, 1)))[:, np.arange(n_items) % traits]
    latent = theta * rng.uniform(1, 2, n_items) + np.linspace(-1, 1, n_items) + rng.logistic(size=theta.shape)
    return pd.DataFrame(np.digitize(latent, cuts)).add_prefix("i")


def to_long(wide):
    return ei.to_long(wide, items=wide.columns)


def mokken(wide, **options):
    return ei.Mokken(to_long(wide), **options)


def h_by_definition(table):
    observed, largest = np.cov(table.T), np.cov(np.sort(table, axis=0).T)
    return (observed.sum() - observed.trace()) / (largest.sum() - largest.trace())


def tables(scale):
    checks = [scale.monotonicity(), scale.non_intersection(), scale.non_intersection("restscore")]
    frames = [check.summary_frame() for check in [*checks, scale.item_ordering(), scale.conditional_association()]]
    frames += [scale.select_items([0.3, 0.45, 0.6], search) for search in ("stepwise", "genetic")]
    frames += [scale.scalability().summary_frame(), scale.guttman_errors(), scale.reliability().to_frame()]
    return [frame.sort_index() for frame in frames]


@quietly
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(0, 3), min_size=4, max_size=4), min_size=4, max_size=14))
def test_any_small_table_follows_the_definitions(rows):
    table = np.array(rows)
    assume(np.ptp(table, axis=0).all() and np.ptp(table, axis=1).astype(bool).sum() > 1)
    assume(np.diff(np.unique(table)).max() < 3)
    scale = mokken(pd.DataFrame(table))
    h = scale.scalability()
    assert h.total == pytest.approx(h_by_definition(table))
    assert h.pairs.loc[0, 2] == pytest.approx(h_by_definition(table[:, [0, 2]]))
    assert scale.item_ordering(min_size=2).ht_all_items == pytest.approx(h_by_definition(table.T))
    steps = [(item, table[:, item] >= k) for item in range(4) for k in (1, 2, 3)]
    errors = sum(
        (np.sign(easy.sum() - hard.sum()) + 1) / 2 * (~easy & hard) for i, easy in steps for j, hard in steps if i != j
    )
    assert_allclose(scale.guttman_errors()["errors"], errors)
    assert "Monotonicity" in str(scale.summary(min_size=2))


def test_standard_errors_match_the_spread_over_samples():
    table = simulate(320_000, 4)
    data = to_long(table).assign(sample=lambda frame: frame["person"] // 400)
    estimates = ei.Mokken(data).scalability(by="sample").summary_frame()
    assert estimates["se"].mean() == pytest.approx(estimates["H"].std(), rel=0.08)


def test_intervals():
    h = mokken(simulate()).scalability()
    wald, preserving = (h.summary_frame("total", 0.1, preserve).iloc[0] for preserve in (False, True))
    assert_allclose(wald[["lower", "upper"]], stats.norm.interval(0.9, h.total, h.total_se))
    on_log_scale = stats.norm.interval(0.9, np.log(1 - h.total), h.total_se / (1 - h.total))
    assert_allclose(np.log(1 - preserving[["upper", "lower"]]), on_log_scale)
    perfect = mokken(pd.DataFrame(np.tri(5, 4, -1))).scalability().summary_frame("pairs")
    assert_allclose(perfect[["H", "se", "lower", "upper"]], [[1, 0, 1, 1]] * 6, atol=1e-12)


def test_groups_equal_separate_analyses():
    data = to_long(simulate()).assign(half=lambda frame: np.where(frame["person"] < 150, "a", "b"))
    groups, alone = ei.Mokken(data).scalability(by="half"), ei.Mokken(data[data["half"] == "b"]).scalability()
    assert_frame_equal(groups["b"].items, alone.items)
    difference = (groups["a"].total - alone.total) / np.hypot(groups["a"].total_se, alone.total_se)
    assert (groups.df, groups.pvalue) == (1, pytest.approx(2 * stats.norm.sf(abs(difference))))
    data.loc[(data["half"] == "a") & (data["item"] == "i0"), "y"] = 0
    with pytest.warns(DataWarning, match="'i0' are constant in group 'a'"):
        items = ei.Mokken(data).scalability(by="half")["a"].items
    assert items["se"].isna().tolist() == [True] + [False] * 5


@quietly
def test_row_order_item_order_and_coding_do_not_matter():
    table = simulate(200, 7)
    table["twin"], table["same_shares"] = table["i2"], np.roll(table["i3"], 1)
    data = to_long(table)
    shuffled = data.sample(frac=1, random_state=1)
    words = pd.Categorical.from_codes(data["y"], ["no", "maybe", "yes"], ordered=True)
    expected = tables(ei.Mokken(data))
    for other in [
        shuffled.assign(item=shuffled["item"].cat.reorder_categories(table.columns[::-1]), y=shuffled["y"] - 1.0),
        data.assign(y=words),
        data.assign(y=data["y"] * 12.5),
        data.assign(y=data["y"].astype("UInt8"), item=data["item"].astype("string")).set_axis([0] * len(data)),
        pl.from_pandas(data.astype({"item": str})),
    ]:
        for found, wanted in zip(tables(ei.Mokken(other)), expected, strict=True):
            assert_frame_equal(found, wanted, atol=1e-10)


def test_a_declared_order_of_booleans_is_followed():
    data = to_long(simulate(cuts=[0]))
    backwards = data.assign(y=pd.Categorical(data["y"] == 0, [True, False], ordered=True))
    assert_frame_equal(ei.Mokken(backwards).guttman_errors(), ei.Mokken(data).guttman_errors())


@quietly
@pytest.mark.parametrize("labels", [["Q2", "Q10", "Q11"], ["S1", "N2", "S3"], ["A2", "A10", "B2"], ["a", "b", "c"]])
def test_ties_fall_in_questionnaire_order(labels):
    column = simulate()["i0"]
    table = pd.DataFrame({label: np.roll(column, shift) for shift, label in enumerate(labels)})
    assert list(mokken(table.iloc[:, ::-1]).item_ordering().summary_frame().index) == labels[::-1]


def test_association_given_the_rest_score_on_a_wide_range():
    table = simulate(300, 5, np.linspace(-4, 4, 60))
    groups, evidence = [table[:0]], 0.0
    for _, members in table.groupby(table[["i2", "i3", "i4"]].sum(axis=1)):
        groups.append(members if len(groups[-1]) >= 4 else pd.concat([groups.pop(), members]))
    if len(groups[-1]) < 4:
        groups[-2:] = [pd.concat(groups[-2:])]
    for group in groups:
        if group[["i0", "i1"]].nunique().min() > 1:
            evidence += stats.norm.sf(np.arctanh(group["i0"].corr(group["i1"])) * np.sqrt(len(group) - 3))
    assert mokken(table).conditional_association().rounds[0].w3.loc["i0", "i1"] == pytest.approx(evidence)


def test_an_unused_category_keeps_its_place():
    table = simulate(cuts=(-1, 0, 1)).replace(1, 0)
    with pytest.warns(DataWarning, match="jumps from 0 to 2"):
        assert mokken(table).scalability().total == pytest.approx(h_by_definition(table.to_numpy()))
    declared = mokken(table.astype(pd.CategoricalDtype(range(4), ordered=True)))
    assert declared.scalability().total == pytest.approx(h_by_definition(table.to_numpy()))


def is_scale(table, bound):
    observed, largest = np.cov(table.T), np.cov(np.sort(table, axis=0).T)
    variances = observed.diagonal()
    sums = observed.sum(axis=1) - variances
    z = np.sqrt(len(table) - 1) * sums / np.sqrt(variances * (variances.sum() - variances))
    return (observed >= 0).all() and (sums / (largest.sum(axis=1) - variances) >= bound).all() and (z > 1.64485).all()


def best_sizes(scales, taken=frozenset()):
    options = ([len(s), *best_sizes(scales, taken | s)] for s in scales if not s & taken)
    return max((sorted(sizes, reverse=True) for sizes in options), default=[])


@quietly
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("enumerated", [24, 0])
def test_both_optimal_searches_match_brute_force(seed, enumerated, monkeypatch):
    monkeypatch.setattr(partitions, "MAX_ENUMERATED", enumerated)
    table = simulate(120, 8, [0], seed, traits=3)
    for bound, numbers in mokken(table).select_items([0.15, 0.3, 0.45], "genetic").items():
        subsets = (s for size in range(2, 9) for s in combinations(range(8), size))
        scales = [frozenset(s) for s in subsets if is_scale(table.to_numpy()[:, s], bound)]
        assert np.bincount(numbers)[1:].tolist() == best_sizes(scales)
        assert all(frozenset(np.flatnonzero(numbers == k)) in scales for k in range(1, numbers.max() + 1))


@quietly
def test_the_genetic_search_is_seeded_and_no_worse_than_stepwise():
    table = simulate(500, 36, [0], traits=3)
    scale = mokken(table)
    numbers = scale.select_items(0.35, "genetic", seed=5)
    assert numbers.equals(mokken(table.iloc[:, ::-1]).select_items(0.35, "genetic", seed=5)[numbers.index])
    assert (numbers == 1).sum() >= np.bincount(scale.select_items(0.35))[1:].max()
    assert all(is_scale(table.loc[:, numbers == k].to_numpy(), 0.35) for k in range(1, numbers.max() + 1))
    assert not scale.select_items([0.99], "genetic").any(axis=None)


def test_the_stepwise_search_reports_items_that_end_below_the_bound():
    scale = ei.Mokken(ei.datasets.load("verbagg"), response="resp")
    with pytest.warns(ExplirtWarning, match="ended below the bound"):
        table = scale.select_items(np.arange(0.3, 0.6, 0.05))
    assert any(scale.subscale(numbers).scalability().items["H"].min() < bound for bound, numbers in table.items())


def test_a_subscale_equals_a_fresh_analysis():
    table = simulate(800, 8, traits=2)
    scale = mokken(table)
    second = scale.subscale(scale.select_items(0.35), 2)
    assert set(second.items) in ({"i0", "i2", "i4", "i6"}, {"i1", "i3", "i5", "i7"})
    assert_frame_equal(second.scalability().items, mokken(table, items=second.items).scalability().items)
    numbers = scale.select_items(0.35)
    for same in [
        scale.drop(scale.items.difference(second.items)),
        scale.drop(numbers != 2),
        scale.subscale(numbers.to_dict(), 2),
        scale.subscale(numbers.astype(float).rename_axis(None), 2),
    ]:
        assert list(same.items) == list(second.items)
    assert list(mokken(table.set_axis(range(8), axis=1)).subscale(pd.Series([1, 2, 4])).items) == [1, 2, 4]


def test_missing_responses():
    table = simulate().astype(float)
    table.iloc[0, 1] = table.iloc[1, 3] = table.iloc[2, :] = np.nan
    data = ei.to_long(table, dropna=False)
    with pytest.raises(DataError, match=r"3 of 400 persons.*missing='drop'"):
        ei.Mokken(data)
    scale = ei.Mokken(data, missing="drop")
    assert (scale.n_units, scale.n_dropped) == (397, 3)
    assert_frame_equal(scale.scalability().items, mokken(table.dropna()).scalability().items)
    assert ei.Mokken(data, items=["i0", "i2"], missing="drop").n_dropped == 1


@pytest.mark.parametrize("flipped", [["i4"], ["i0", "i3", "i5"]])
def test_reverse_keyed_items_are_named(flipped):
    table = simulate(n_items=7)
    table[flipped] = 2 - table[flipped]
    with pytest.warns(DataWarning, match=f"The items {', '.join(map(repr, flipped))} correlate.*reverse-keyed"):
        mokken(table)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda t: mokken(t.assign(i2=1)), DataError, "'i2' are constant"),
        (lambda t: mokken(t.assign(i2=t["i2"].replace(2, 9))), DataError, "jumps from 2 to 9"),
        (lambda t: mokken(t**0.5), DataError, "evenly spaced scores"),
        (lambda t: mokken(t, items=["i0"]), DataError, "two items"),
        (lambda t: mokken(t, items=["i0", "x"]), DataError, "'x' are not among"),
        (lambda t: ei.Mokken(ei.to_long(t.assign(i1=np.nan), dropna=False)), DataError, "'i1' have only missing"),
        (lambda t: mokken(t.assign(i0=range(400))), LimitError, "100 points"),
        (lambda t: mokken(t.head(80)).monotonicity(), DataError, "80 persons is too small.*min_size to 40"),
        (lambda t: mokken(t).non_intersection(min_size=50), ModelError, "no rest-score groups"),
        (lambda t: mokken(t).select_items(30), ModelError, "lower_bound"),
        (lambda t: mokken(t).select_items(seed="x"), ModelError, "seed='x'"),
        (lambda t: mokken(t).summary([0.3, 0.4]), ModelError, "one number"),
        (lambda t: mokken(t).step_functions(["i0", "i1"]), DataError, "one label"),
        (lambda t: mokken(t**2 * 1e30), DataError, "jumps from"),
        (lambda t: mokken(simulate(200, 41, np.linspace(-5, 5, 100))), LimitError, "4100 steps"),
        (lambda t: mokken(simulate(200, 11, np.linspace(-5, 5, 100))).non_intersection(), LimitError, "restscore"),
        (lambda t: mokken(simulate(100, 301, [0])).conditional_association(), LimitError, "300 items"),
        (lambda t: mokken(t).select_items(search="ga"), ModelError, "'genetic'"),
        (lambda t: mokken(t).subscale(mokken(t).select_items(), 4), DataError, "No item is in scale 4"),
        (lambda t: mokken(t.iloc[:, :3]).conditional_association(), DataError, "at least 4"),
    ],
)
def test_errors_name_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call(simulate())


@quietly
def test_the_checks_find_a_planted_fault():
    table = simulate(2000, 7)
    total = table.sum(axis=1)
    table["<hill>"] = 2 * total.between(4, 9)
    scale = mokken(table)
    check = scale.monotonicity()
    assert check.summary_frame()["crit"].idxmax() == "<hill>"
    worst = check.violations.nlargest(1, "size").iloc[0]
    low = total.between(worst["lower_rest_low"], worst["lower_rest_high"])
    high = total.between(worst["higher_rest_low"], worst["higher_rest_high"])
    passed = table[worst["item"]] >= worst["step"]
    assert worst["size"] == pytest.approx(passed[low].mean() - passed[high].mean())
    summary = scale.summary()
    assert "Monotonicity: seriously violated by '<hill>';" in " ".join(summary.notes)
    assert "<hill>" not in summary.as_html()
    assert "<hill>" in scale.item_ordering().removed
    association = scale.conditional_association()
    assert len(association.violations) >= len(association.removed)


def test_items_without_comparisons_do_not_pass_quietly():
    scale = mokken(simulate(101))
    for check in (scale.monotonicity, scale.item_ordering, lambda: scale.non_intersection("restscore")):
        with pytest.warns(DataWarning, match="were not checked: the sample is too small.*at least 50"):
            check()


@pytest.mark.parametrize(("sign", "word"), [(1, "positive"), (-1, "negative")])
def test_the_summary_points_to_a_dependent_pair(sign, word):
    rng = np.random.default_rng(0)
    latent = np.outer(rng.normal(size=3000), rng.uniform(0.9, 2.4, 12)) + rng.logistic(size=(3000, 12))
    latent[:, :2] += np.outer(rng.normal(size=3000), [3, 3 * sign])
    notes = " ".join(mokken(pd.DataFrame(np.digitize(latent, [-2, -1, 0, 1]))).summary().notes)
    assert re.search(f"{word} dependence is most marked for (0 with 1|1 with 0)[;.]", notes)


def test_the_summary_does_not_fail_a_sound_scale_that_the_removals_take_apart():
    scale = mokken(simulate(3000, 20, (-2, -1, 0, 1)))
    assert len(scale.conditional_association().removed) > 10
    note = next(note for note in scale.summary().notes if note.startswith("Local"))
    assert "fails" not in note
    assert note.count("'i") < 10


def test_the_summary_says_what_it_could_not_check():
    notes = " ".join(mokken(simulate(60, 3)).summary().notes)
    assert "Monotonicity: not checked. The sample of 60" in notes
    assert "Local independence: not checked" in notes


@quietly
def test_plots_draw_the_tabulated_values():
    table = simulate()
    scale = mokken(table)
    steps = scale.step_functions("i1")
    first = steps.iloc[0]
    interval = stats.binomtest(round(first["estimate"] * first["n"]), int(first["n"])).proportion_ci(method="wilson")
    assert_allclose(first[["lower", "upper"]].astype(float), interval)
    ax = scale.plot_steps("i1", ax=Figure().subplots())
    assert_allclose(np.concatenate([line.get_ydata() for line in ax.lines]), steps["estimate"])
    hard, easy = scale.plot_pair("i0", "i5", ax=Figure().subplots()).lines
    assert (hard.get_ydata() < easy.get_ydata()).all()
    selection = scale.select_items([0.3, 0.5])
    assert len(scale.plot_selection(selection, ax=Figure().subplots()).texts) == np.count_nonzero(selection)
    assert len(scale.plot_selection([0.3, 0.5], ax=Figure().subplots()).texts) == np.count_nonzero(selection)


@quietly
def test_labels_stay_text_and_leave_room_for_the_plot():
    odd, long = r"$\nothing$ <b>", "I often feel that " * 10
    scale = mokken(simulate(cuts=np.linspace(-3, 3, 15)).rename(columns={"i0": odd, "i1": long}))
    for draw in (partial(scale.plot_steps, odd), partial(scale.plot_pair, odd, long), scale.plot_selection):
        ax = draw(ax=Figure(layout="constrained").subplots())
        ax.figure.draw_without_rendering()
        assert ax.get_position().width > 0.5
