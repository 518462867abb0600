"""Data in the forms that have misled other programs, through every model class, and what the classes share."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import explirt as ei
from explirt.errors import ExplirtError
from tests.product import fits

DATA = fits.verbagg().query("btype != 'shout'")[["person", "item", "y", "mode", "male"]].reset_index(drop=True)
DATA = DATA.astype({"item": object, "mode": object, "y": int, "person": np.int64})
RASCH = "y ~ 0 + item + (1 | person)"

# For each class: how to fit it, and how to get numbers for its items and for its persons.
CLASSES = {
    "mixed": (lambda data: ei.glmm(RASCH, data).fit(), lambda fit: (fit.summary_frame(), fit.scores())),
    "conditional": (lambda data: ei.ConditionalRasch(data).fit(), lambda fit: (fit.summary_frame(), fit.scores())),
    "diagnostic": (
        lambda data: ei.DCM(data, fits.q_matrix(DATA), "dina").fit(),
        lambda fit: (fit.summary_frame(), fit.attribute_probabilities()),
    ),
    "mokken": (
        lambda data: ei.Mokken(data, missing="drop"),
        lambda fit: (fit.scalability().items, fit.guttman_errors()),
    ),
}


def with_unused_levels(data):
    items = pd.CategoricalDtype(["A", *sorted(set(data["item"])), "Z"])
    return data.astype({"item": items, "person": pd.CategoricalDtype(range(-3, 200))})


def with_incomplete_rows(data):
    extra = pd.DataFrame(
        {"person": [None, 900, 901], "item": [data["item"][0], None, data["item"][0]], "y": [1, 0, None]}
    )
    return pd.concat([extra, data])


FORMS = {
    "shuffled, with one index label": lambda data: data.sample(frac=1, random_state=0).set_axis([0] * len(data)),
    "incomplete rows": with_incomplete_rows,
    "ids past 2**53": lambda data: data.assign(person=data["person"] + 2**53),
    "unused levels": with_unused_levels,
    "booleans": lambda data: data.astype({"y": bool}),
    "nullable types": lambda data: data.astype({"y": "boolean", "item": "string", "person": "Int64"}),
    "nullable floats": lambda data: data.astype({"y": "Float64", "item": str}),
    "Arrow types": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "ordered words": lambda data: data.assign(y=pd.Categorical.from_codes(data["y"], ["wrong", "right"], ordered=True)),
}


@pytest.fixture(scope="module", params=CLASSES)
def analysis(request):
    fit, tables = CLASSES[request.param]
    return fit, tables, fit(DATA)


def assert_same(found, expected):
    for table, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(table.to_numpy(float), other.to_numpy(float), atol=1e-6)


@pytest.mark.filterwarnings("ignore::explirt.errors.DataWarning")
@pytest.mark.parametrize("form", FORMS)
def test_other_forms_give_the_same_numbers_under_the_users_ids(analysis, form):
    (fit, tables, base), data = analysis, FORMS[form](DATA)
    found = tables(fit(data))
    assert_same(found, tables(base))
    assert found[1].index.name == "person"
    assert set(found[1].index) == set(data.dropna(subset=["person", "item", "y"])["person"].to_list())
    pd.testing.assert_frame_equal(data, FORMS[form](DATA))


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (DATA["y"].mask(DATA.index == 5, 9), "'y'.*9"),
        (DATA["y"].mask(DATA.index == 5, -99), "'y'.*-99"),
        (DATA["y"].map({0: "no", 1: "yes"}), "'y'.*'no', 'yes'"),
    ],
)
def test_a_missing_code_or_unordered_text_is_refused(analysis, y, words):
    with pytest.raises(ExplirtError, match=words):
        analysis[0](DATA.assign(y=y))


@pytest.mark.filterwarnings("error")
def test_an_item_that_everyone_passes_is_named(analysis):
    with pytest.raises((ExplirtError, Warning), match="S2DoScold"):
        analysis[0](DATA.assign(y=DATA["y"].mask(DATA["item"] == "S2DoScold", 1)))


def test_a_pickle_gives_the_same_numbers(analysis):
    _, tables, base = analysis
    copy = pickle.loads(pickle.dumps(base))
    assert_same(tables(copy), tables(base))
    assert str(copy.summary()) == str(base.summary())


@pytest.mark.filterwarnings("ignore:The groups 1 of .male. have under 30")
def test_mixed_and_conditional_fits_share_their_names():
    mixed, conditional = ei.glmm("y ~ 0 + item + male + (1 | person)", DATA).fit(), ei.ConditionalRasch(DATA).fit()
    draws = [mixed.plausible_values(seed=1), conditional.plausible_values(by="male", seed=1)]
    pd.testing.assert_frame_equal(*(values * 0 for values in draws))
    male = DATA.groupby("person")["male"].first()
    for values in draws:
        pooled = ei.pool(smf.ols(f"{column} ~ male", values.join(male)).fit() for column in values)
        assert pooled.params["male"] == pytest.approx(mixed.params["male"], abs=0.5 * mixed.bse["male"])
    for fit in mixed, conditional:
        assert {"statistic", "df", "pvalue", "pvalue_adj"} <= set(fit.dif("male"))
        assert fit.local_dependence().index.names == ["item_1", "item_2"]
        assert {"difficulty", "difficulty_se"} <= set(fit.item_params())
