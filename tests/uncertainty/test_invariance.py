"""The sequence of invariance tests, against fits that are written out by hand."""

import numpy as np
import pytest
from scipy import stats

import explirt as ei
from explirt.errors import ExplirtError
from tests.uncertainty.builders import TWO_PL, clustered, survey

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def groups():
    """Three countries; in the last, one item is much harder."""
    data = survey(5, schools=120, school_sd=0)
    data["country"] = np.array(["a", "b", "c"])[data["school"] % 3]
    harder = (data["country"] == "c") & (data["item"] == "i5") & (data["person"] % 2 == 0)
    return data.assign(y=data["y"].where(~harder, 0), half=np.where(data["item"] < "i3", "first", "second"))


@pytest.mark.parametrize(
    ("formula", "options", "df"),
    [
        (TWO_PL, {}, [10, 10]),
        ("y ~ 0 + item + (1 | person)", {}, [10]),
        ("rating ~ (load(item) | person)", {"family": "graded", "thresholds": "item"}, [10, 22]),
        ("score ~ C(item) + (load(C(item)):half || person)", {"family": "gaussian"}, [8, 8]),
    ],
)
def test_the_ends_are_separate_fits_and_one_multigroup_fit(groups, formula, options, df):
    before = groups.copy()
    result = ei.invariance(formula, groups, "country", **options)
    assert groups.equals(before) and list(result.table["df_diff"][1:]) == df
    if options.get("family") != "gaussian":  # The residual variance is shared.
        separate = sum(ei.glmm(formula, rows, **options).fit().llf for _, rows in groups.groupby("country"))
        assert result.fits["configural"].llf == pytest.approx(separate, abs=0.02)
    joint = ei.glmm(formula.replace("person", "gr(person, by=country)"), groups, latent_regression="country", **options)
    assert result.fits["scalar"].llf == pytest.approx(joint.fit().llf, abs=1e-3)
    statistic = -2 * result.table["llf"].diff().iloc[-1]
    assert result.table.loc["scalar", "pvalue"] == pytest.approx(stats.chi2.sf(statistic, df[-1]))


def test_anchors_free_the_item_that_differs(groups):
    assert ei.invariance(TWO_PL, groups, "country").table.loc["scalar", "pvalue"] < 1e-4
    partial = ei.invariance(TWO_PL, groups, "country", anchors=["i0", "i1", "i2", "i3", "i4"])
    assert list(partial.table["df_diff"][1:]) == [8, 8] and (partial.table["pvalue"][1:] > 0.01).all()
    assert partial.fits["scalar"].t_test("item_or_country[i5:c] = item_or_country[i5:a]").tvalue < -4


def test_a_group_without_complete_rows_is_left_out(groups):
    result = ei.invariance(TWO_PL, groups.assign(y=groups["y"].where(groups["country"] != "a")), "country")
    assert list(result.table["df_diff"][1:]) == [5, 5]


def test_tests_allow_for_the_design(groups):
    result = ei.invariance(TWO_PL, groups, "country", weights="weight", **clustered())
    naive = -2 * result.table["llf"].diff()
    assert (naive / result.table["statistic"])[1:].between(1.2, 1.7).all()  # Kish's effect is exp(0.36).


def test_refusals(groups):
    for formula, options, match in [
        (TWO_PL, {"by": "contry"}, "Did you mean"),
        (TWO_PL, {"anchors": ["i0", "q"]}, "'q' are not items"),
        (TWO_PL, {"anchors": ["i0"]}, "two or more"),
        (TWO_PL, {"fixed": {"item[i0]": 0}}, "fixed="),
        (TWO_PL, {"latent_regression": "country"}, "already uses"),
        ("y ~ 0 + item + (load(item):half | person)", {"anchors": ["i0", "i1"]}, r"half\[second\]"),
        ("y ~ half + (1 | person)", {}, "no intercepts"),
        ("y ~ item + (load(half) | person)", {}, "no loadings"),
        ("y ~ item + (1 | school/person)", {}, "person alone"),
    ]:
        with pytest.raises(ExplirtError, match=match):
            ei.invariance(formula, groups, **{"by": "country"} | options)


@pytest.mark.parametrize("anchors", [None, ["i0", "i1", "i2"]])
def test_rows_without_a_group_are_reported_once(groups, anchors):
    data = groups.assign(country=groups["country"].where(groups["person"] > 0))
    with pytest.warns(ei.errors.DataWarning, match=r"missing values: 'country' in 6\.$") as caught:
        result = ei.invariance(TWO_PL, data, "country", anchors=anchors)
    assert len(caught) == 1
    complete = ei.invariance(TWO_PL, data.dropna(subset="country"), "country", anchors=anchors)
    assert result.table["llf"].to_numpy() == pytest.approx(complete.table["llf"].to_numpy(), abs=1e-6)
