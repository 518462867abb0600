"""Against R's mokken 3.1.2. Where it has a known quirk, the test says which value is followed."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import explirt as ei
from tests.shared import case_names, needs_reference, read_case, read_data

pytestmark = [needs_reference, pytest.mark.filterwarnings("ignore::explirt.errors.ExplirtWarning")]

COLUMNS = {
    "Hi": "H",
    "ac": "comparisons",
    "vi": "violations",
    "vi_per_ac": "violation_rate",
    "maxvi": "max_violation",
    "sum": "sum_violations",
    "sum_per_ac": "sum_per_comparison",
    "zmax": "max_statistic",
    "zsig": "significant",
    "crit": "crit",
}


@cache
def build(name, items, numbered=True):
    """R breaks ties by column and explirt by label, so by default the items are labelled by their columns."""
    data = read_data(f"{name}.csv")
    data = data[data["item"].isin(items)]
    return ei.Mokken(data.assign(item=data["item"].map(items.index)) if numbered else data)


def cases(*keys, file=None):
    """Yield the data, items and values of a check, from the files of all checks and from its own file."""
    for name in case_names("mokken", "*_checks"):
        case = read_case("mokken", name)
        for key in set(keys) & set(case["values"]):
            yield pytest.param(case["data"], tuple(case["values"]["items"]), case["values"][key], id=f"{name}-{key}")
    for name in case_names("mokken", file) if file else []:
        for key, values in read_case("mokken", name)["values"].items():
            yield pytest.param("transreas", tuple(values["items"]), values, id=f"{name}-{key}")


def each(*keys, file=None):
    return pytest.mark.parametrize(("name", "items", "expected"), sorted(cases(*keys, file=file), key=lambda c: c.id))


def close(found, expected):
    expected = list(expected.values()) if isinstance(expected, dict) else expected
    assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=0, atol=1e-8)


def assert_table(check, items, expected):
    """Follow crit from the unrounded H and never below 0, and the rows that correct R's rounding at min_violation."""
    table = check.summary_frame()
    for item, row in (expected["summary"] | expected.get("exact_rows", {})).items():
        row = {**row, "crit": max(0, row.get("crit_unrounded_Hi", row.get("crit")))}
        keys = [key for key in COLUMNS if key in row]
        close(table.loc[items.index(item), [COLUMNS[key] for key in keys]], [row[key] for key in keys])


@each("coefH", file="transreas_coefH")
def test_scalability(name, items, expected):
    h = build(name, items).scalability()
    found = {"H": h.total, "H_se": h.total_se, "Z": h.statistic, "Hij": h.pairs, "Hij_se": h.pairs_se, "Zij": h.pairs_z}
    for key, value in (found | {"Hi": h.items["H"], "Hi_se": h.items["se"], "Zi": h.items["z"]}).items():
        close(value, expected[key])


@each("monotonicity", "monotonicity_minsize_50_minvi_0", file="transreas_monotonicity")
def test_monotonicity(name, items, expected):
    scale, size = build(name, items), expected["minsize"]
    check = scale.monotonicity(min_size=size if size in (40, 50) else None, min_violation=expected["minvi"])
    assert check.min_size == size
    assert_table(check, items, expected)
    for item, groups in expected.get("groups", {}).items():
        steps = scale.step_functions(items.index(item), min_size=size)
        means = steps.groupby(["rest_low", "rest_high", "n"])["estimate"].sum().reset_index()
        close(means.T, [groups[key] for key in ("lo", "hi", "n", "mean")])


@each("pmatrix", file="transreas_pmatrix")
def test_p_matrices(name, items, expected):
    """R's count of comparisons and its maximum over significant statistics are followed, since crit rests on them."""
    assert_table(build(name, items).non_intersection("pmatrix"), items, expected)


@each("restscore")
def test_rest_scores(name, items, expected):
    """R's count of L - 1 comparisons for L groups is followed."""
    assert_table(build(name, items).non_intersection("restscore"), items, expected)


@each("iio")
def test_item_ordering(name, items, expected):
    result = build(name, items).item_ordering()
    assert_table(result, items, expected)
    table = result.summary_frame().rename(index=items.__getitem__)
    assert list(table.index) == expected["items_easiest_first"]
    assert table["conflicts"].to_dict() == expected["significant_partners"]
    assert [items[k] for k in result.removed] == expected["removed"]
    close([result.ht, result.ht_all_items], [expected["HT"], expected["HT_all_items"]])


@each("ca", file="transreas_ca")
def test_conditional_association(name, items, expected):
    """R's fence, Q3 + 3 (Q3 - median), is followed."""
    result = build(name, items).conditional_association()
    assert [items[k] for k in result.kept] == expected["kept"]
    for found, step in zip(result.rounds, expected["steps"], strict=True):
        close(found.flags.sum(axis=1), step["flags"])
        close(list(found.fences.values()), step["fence"])
        for key in {"W1", "W2", "W3"} & set(step):
            close(getattr(found, key.lower()), step[key])


@each("reliability")
def test_reliability(name, items, expected):
    close(build(name, items).reliability(), expected)


@each("guttman_errors")
def test_guttman_errors(name, items, expected):
    """With tied steps the exact half weights are followed, not R's rounded mean over random orders."""
    errors = build(name, items).guttman_errors()
    close(errors["errors"], expected.get("gplus_exact", expected["gplus"]))
    first, third = np.quantile(expected.get("gplus_exact", expected["gplus"]), [0.25, 0.75])
    close(errors.attrs["fence"], third + 1.5 * (third - first) if "gplus_exact" in expected else expected["fence"])


@pytest.mark.parametrize("case", case_names("mokken", "*_checks"))
def test_the_real_labels_break_ties_as_the_columns_do(case):
    """One exception: the communality adjectives have equally popular steps, and labels that hold no order."""
    stored = read_case("mokken", case)
    items = tuple(stored["values"]["items"])

    def results(scale, order):
        checks = [scale.non_intersection("pmatrix"), scale.item_ordering()]
        checks += [scale.non_intersection("restscore")] * (case != "acl_communality_checks")
        tables = [check.summary_frame().loc[order].to_numpy(float).ravel() for check in checks]
        return np.concatenate([*tables, scale.reliability()])

    labelled, numbered = build(stored["data"], items, numbered=False), build(stored["data"], items)
    close(results(labelled, list(items)), results(numbered, list(range(len(items)))))


def as_sets(numbers):
    return {frozenset(numbers.index[numbers == k]) for k in range(1, numbers.max() + 1)}


@pytest.mark.parametrize("name", case_names("mokken", "*_aisp"))
def test_selection(name):
    """The enumerated optimum is followed, not R's genetic runs, which miss it or admit negative pairs."""
    case = read_case("mokken", name)
    scale = build(case["data"], tuple(case["values"]["items"]), numbered=False)
    bounds = {float(bound): values for bound, values in case["values"]["bounds"].items()}
    stepwise, genetic = scale.select_items(list(bounds)), scale.select_items(list(bounds), "genetic")
    for bound, expected in bounds.items():
        assert stepwise[bound].to_dict() == expected["normal"]["scale"]
        assert np.bincount(genetic[bound])[1:].tolist() == expected["optimum"]["sizes"]
        optima = [set(map(frozenset, partition)) for partition in expected["optimum"]["partitions"]]
        assert as_sets(genetic[bound]) in optima or expected["optimum"]["n_partitions"] > len(optima)
        if "chapter_table" in expected:
            printed = as_sets(pd.Series(expected["chapter_table"]["scale"]))
            assert printed == as_sets(genetic[bound]) or (len(optima) > 1 and printed in optima)
