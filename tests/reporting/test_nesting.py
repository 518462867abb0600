import numpy as np
import pandas as pd
import pytest
from scipy import stats

import explirt as ei
from explirt.errors import ExplirtWarning, ModelError
from tests.reporting.fits import LOADED, fit, named, verbagg

RASCH = "y ~ 0 + item + (1 | person)"
LLTM = "y ~ btype + "


def kind(full, restricted):
    return full._nesting(restricted).kind


@pytest.mark.parametrize(
    ("restricted", "full", "expected"),
    [
        ("lltm", "rasch", "interior"),
        ("rasch", "twopl", "interior"),
        ("rasch_gender", "regression", "interior"),
        ("twopl", "groups", "interior"),
        ("second_order", "bifactor", "interior"),
        ("testlet", "bifactor", "interior"),
        ("rating", "pcm", "interior"),
        ("gpcm", "nominal", "interior"),
        ("glm", "rasch", "mixture"),
        ("twopl", "correlated", "boundary"),
        ("poisson", "negative_binomial", "boundary"),
        ("twopl", "bifactor", "irregular"),
        ("rasch_gender", "twopl", "none"),
        ("crossed", "rasch", "none"),
        ("correlated", "second_order", "none"),
    ],
)
def test_the_usual_models(restricted, full, expected):
    assert kind(named(full), named(restricted)) == expected


@pytest.mark.parametrize(
    ("restricted", "full", "expected"),
    [
        ("(1 | person)", "(1 | person) + (1 | item)", "mixture"),
        ("(1 | person)", "(0 + mode | person)", "mixture"),
        ("(0 + male + I(1 - male) || person)", "anger + (1 | gr(person, by=gender))", "interior"),
        ("(1 | person)", "anger + (1 | person) + (1 | item)", "boundary"),
        ("(1 | person)", "(0 + btype | person)", "boundary"),
        ("(0 + mode || person)", "(0 + mode | person)", "interior"),
        ("(1 | person) + (1 | person:btype)", "cs(0 + btype | person)", "interior"),
        ("ar1(0 + btype | person)", "cs(0 + btype | person)", "none"),
        ("(1 | person)", "(0 + mode || person)", "none"),
        ("anger + (1 | person)", "bs(anger, df=4) + (1 | person)", "interior"),
        ("anger + (1 | person)", "np.minimum(anger, 38) + male + (1 | person)", "none"),
        ("offset(0.05 * anger) + (1 | person)", "anger + (1 | person)", "interior"),
        ("offset(0.05 * anger) + (1 | person)", "male + (1 | person)", "none"),
    ],
)
def test_structure_decides_and_names_do_not(restricted, full, expected):
    data = verbagg()[verbagg()["person"] > verbagg().loc[verbagg()["anger"].idxmax(), "person"] - 60].iloc[:2400]
    larger, smaller = (fit(LLTM + terms, data, {"maxiter": 3}, person="person") for terms in (full, restricted))
    assert kind(larger, smaller) == expected


def test_a_column_that_changed_under_one_name_is_not_nested():
    other = verbagg().assign(anger=np.sqrt(verbagg()["anger"]))
    assert kind(fit("y ~ anger + male"), fit("y ~ anger", other)) == "none"


def test_other_row_orders_names_and_units():
    data = verbagg().sample(frac=1, random_state=0).assign(kind=lambda d: d["btype"], big=lambda d: 1e6 * d["anger"])
    restricted = fit("y ~ kind + big + (1 | person)", data)
    assert kind(fit("y ~ item + I(anger + 2000) + (1 | person)"), restricted) == "interior"


def test_constraints():
    equal = fit(f"y ~ {LOADED}", equal=[["load[*]"]])
    assert named("twopl").compare_lr_test(equal) == pytest.approx(named("twopl").compare_lr_test(named("rasch")), 1e-2)
    one, zero = (fit(RASCH, fixed={"sd[person,Intercept]": value}) for value in (1.0, 0.0))
    assert (kind(named("rasch"), one), kind(named("rasch"), zero)) == ("interior", "mixture")
    assert kind(fit(f"y ~ {LOADED}", fixed={"load[theta,item[S1Do*]]": 2.0}, equal=[["item[S2Do*]"]]), one) == "none"


def test_reference_distributions():
    test = named("twopl").compare_lr_test(named("rasch"))
    assert test == (2 * (named("twopl").llf - named("rasch").llf), stats.chi2.sf(test.statistic, 23), 23)
    test = fit(LLTM + "(0 + situ | person)").compare_lr_test(fit(LLTM + "(1 | person)"))
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, [1, 2]).mean(), abs=0)
    assert "conservative" in named("correlated").compare_lr_test(named("twopl")).reference


@pytest.mark.parametrize(
    ("full", "restricted", "reason"),
    [("twopl", "glm", "bootstrap"), ("grm", "pcm", "family or link")],
)
def test_no_pvalue_without_a_reference(full, restricted, reason):
    with pytest.warns(ExplirtWarning, match=reason):
        test = named(full).compare_lr_test(named(restricted))
    assert np.isnan(test.pvalue) and test.statistic > 0


def test_no_pvalue_under_priors():
    with pytest.warns(ExplirtWarning, match="priors"):
        assert np.isnan(fit(RASCH, priors={"item[*]": stats.norm(0, 3)}).compare_lr_test(named("lltm")).pvalue)


def test_links():
    assert kind(fit(RASCH, link="probit"), named("lltm")) == "none"
    assert kind(fit("y ~ (1 | person)", family="graded", thresholds="item"), named("lltm")) == "interior"


def test_one_variance_on_its_boundary():
    def pairs(counts):
        y = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], counts, axis=0)
        data = pd.DataFrame({"y": y.ravel(), "person": np.repeat(np.arange(100), 2)})
        return fit("y ~ 1 + (1 | person)", data).compare_lr_test(fit("y ~ 1", data))

    inside, edge = pairs([26, 24, 24, 26]), pairs([24, 26, 26, 24])
    assert inside.statistic == pytest.approx(0.16, abs=1e-3) and "mixture of chi2(0) and chi2(1)" in inside.reference
    assert inside.pvalue == pytest.approx(stats.chi2.sf(inside.statistic, 1) / 2)
    assert edge.pvalue == 1 and edge.statistic == pytest.approx(0, abs=1e-6)


def test_compare_tests_each_model_against_the_largest_within_it():
    table = ei.compare(**{name: named(name) for name in ("twopl", "lltm", "rasch_gender", "rasch")})
    assert table["against"].tolist() == ["rasch", "", "rasch", "lltm"]
    assert table["bic"].tolist() == [named(name).bic for name in table.index]


def test_incomparable_fits_are_refused():
    data = verbagg().assign(w=verbagg()["anger"], two=2, three=3, pair=verbagg()["person"] // 2)
    zeros = np.flatnonzero(data["y"] == 0)
    data["x1"], data["x2"] = (data["anger"].mask(data.index.isin(at)) for at in (zeros[:5], zeros[5:10]))
    base = fit(LLTM + "(1 | person)", data)
    cases = [
        (base, fit(LLTM + "x1 + (1 | person)", data), "rows differ"),
        (fit("y ~ x2", data), fit(LLTM + "x1", data), "rows differ"),
        (base, fit("I(1 - y) ~ item + (1 | person)", data), "rows differ"),
        (fit("y ~ 1", data, trials="two"), fit("y ~ btype", data, trials="three"), "rows differ"),
        (base, fit(RASCH, data, weights="w"), "weights"),
        (base, fit(RASCH, data, {"n_quad": 1}), "Laplace"),
        (base, fit("y ~ item + (1 | pair)", data), "persons"),
        (base, fit(RASCH, data, family="gaussian"), "density"),
        (base, ei.ConditionalRasch(data).fit(), "conditional"),
    ]
    for restricted, full, reason in cases:
        with pytest.raises(ModelError, match=reason):
            full.compare_lr_test(restricted)
        with pytest.raises(ModelError, match=reason):
            ei.compare(restricted=restricted, full=full)


def test_the_trees_of_speed_and_accuracy():
    rng, n, k = np.random.default_rng(0), 200, 6
    cells = pd.MultiIndex.from_product([range(n), list("abcdef")], names=["person", "item"]).to_frame(index=False)
    fast = rng.random(n * k) < stats.logistic.cdf(rng.normal(size=n).repeat(k))
    right = rng.random(n * k) < stats.logistic.cdf(rng.normal(size=n).repeat(k))
    tree = ei.ItemTree({"speed": {0: 0, 1: 0, 2: 1, 3: 1}, "slow": {0: 0, 1: 1}, "fast": {2: 0, 3: 1}})
    nodes = tree.recode(cells.assign(y=2 * fast + right), response="y")
    nodes["kind"] = np.where(nodes["node"] == "speed", "speed", "accuracy")
    fits = {
        (i, p): fit(f"y ~ 0 + item:{i} + (0 + {p} | person)", nodes, {"maxiter": 0})
        for i in ("node", "kind")
        for p in ("node", "kind")
    }
    assert kind(fits["node", "node"], fits["kind", "node"]) == "interior"
    assert kind(fits["node", "node"], fits["node", "kind"]) == "mixture"
    assert kind(fits["node", "node"], fits["kind", "kind"]) == "boundary"
    assert kind(fits["node", "kind"], fits["kind", "node"]) == "none"
