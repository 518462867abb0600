"""Data as users hold them, and bad input."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import explirt as ei
from explirt.errors import DataError, DataWarning, FormulaError, IdentificationWarning, LimitError, ModelError
from tests.glmm.builders import RASCH, TWO_PL, assert_equivalent, assert_same, fit

pytestmark = pytest.mark.filterwarnings("error")

PLAIN = "y ~ domain + x + (1 | person)"


@pytest.fixture(scope="module")
def plain(data):
    return fit(PLAIN, data)


def test_polars_and_arrow_give_the_same_fit(data, plain):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    frame, dictionary = pl.from_pandas(data), pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))
    typed = frame.with_columns(pl.col("domain").cast(pl.Categorical), pl.col("y").cast(pl.Boolean))
    for other in (
        frame,
        typed.lazy(),
        data.convert_dtypes(dtype_backend="pyarrow"),
        data.astype({"domain": dictionary}),
    ):
        assert_same(fit(PLAIN, other), plain)


def test_other_stores_of_numbers_and_ids_give_the_same_fit(data, plain):
    for other in (
        data.astype(object),
        data.assign(x=data.x.map(Decimal), person=data.person.map(Decimal)),
        data.assign(person=pd.to_datetime(data.person, unit="D")).astype({"y": "uint8", "x": "float32"}),
        data.set_index(["school", "k"]).rename(columns={"z": 0}),
    ):
        assert_same(fit(PLAIN, other), plain)


@pytest.mark.parametrize(
    "formula",
    [
        "`is right` ~ class + `größe (cm)` + (1 | `pupil id`)",
        "Q('is right') ~ C(Q('class')) + Q('größe (cm)') + (1 | Q('pupil id'))",
        "{`is right` > 0} ~ class + I(`größe (cm)`) + (1 | `pupil id`)",
    ],
)
def test_odd_column_names(data, plain, formula):
    assert_same(
        fit(
            formula, data.rename(columns={"y": "is right", "domain": "class", "x": "größe (cm)", "person": "pupil id"})
        ),
        plain,
    )


@pytest.mark.parametrize(
    "terms",
    [
        "C(domain, Treatment(reference='c')) + center(x)",
        "C(domain, Sum) + standardize(x)",
        "C(domain, Helmert) + poly(x, 1)",
        "C(domain, Poly) + bs(x, degree=1, df=1)",
        "C(domain, levels=['c', 'a', 'b']) + I(x * factor)",
        "I(domain + '!') + halved(x)",
    ],
)
def test_patsy_spellings_and_the_callers_variables(data, plain, terms):
    factor, halved = 3, lambda x: x / 2  # noqa: F841
    assert_equivalent(ei.glmm(f"y ~ {terms} + (1 | person)", data).fit(), plain)


def test_parameters_have_the_documented_names_and_order(data):
    formula = "rating ~ z + (load(item) | person) + (0 + domain | school)"
    model = ei.glmm(formula, data[data.k < 2], "graded", thresholds="item", latent_regression="x")
    assert model.param_names == [
        "z",
        *[f"threshold[{item},{k}/{k + 1}]" for item in ("i00", "i01") for k in range(3)],
        "load[theta,item[i00]]",
        "load[theta,item[i01]]",
        "mean[theta,x]",
        "sd[school,domain[a]]",
        "sd[school,domain[b]]",
        "corr[school,domain[a],domain[b]]",
    ]


def test_who_counts_as_a_person(data):
    renamed = data.rename(columns={"person": "pupil"})
    assert fit("y ~ (1 | school) + (1 | pupil)", renamed).n_units == 400
    assert fit("y ~ (1 | school)", renamed).n_units == 20
    named = fit("y ~ (1 | school)", renamed, person="pupil")
    assert (named.n_units, len(named.ranef())) == (400, 20)
    assert fit("y ~ x", data).n_units == 4800
    assert fit("y ~ (1 | person) + (1 | item)", data[data.person < 8]).n_units == 8


def test_persons_numbered_within_schools(data):
    formula, local = "y ~ x + (1 | school/person)", data.assign(person=data.person // 20)
    result = fit(formula, local)
    assert_same(result, fit(formula, data), 1e-3)
    assert (result.n_units, result.ranef().index.names) == (400, ["school", "person"])


def test_a_weight_of_zero_removes_the_person(data):
    weighted = data.assign(w=data.person % 3)
    for argument in ("weights", "freq_weights"):
        assert_same(fit(PLAIN, weighted, **{argument: "w"}), fit(PLAIN, weighted[weighted.w > 0], **{argument: "w"}))


def test_empty_text_is_missing(data):
    with pytest.warns(DataWarning, match="'person' in 24"):
        assert fit(PLAIN, data.assign(person=data.person.astype(str).where(data.person > 1, ""))).n_units == 398
    blank = data.assign(domain=data.domain.replace("a", ""))
    assert ei.glmm(RASCH + " + (0 + domain || person)", blank).param_names[-3] == "sd[person,Intercept]"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.assign(x=data.x.round(1).astype(str)), "'x' holds numbers as text"),
        (lambda data: data.assign(domain=data.domain.where(data.person > 9, data.domain + " ")), "only in spaces"),
        (lambda data: data.assign(domain="a"), "Left out of the fixed part: 'domain'"),
        (lambda data: data.assign(x=2.5), "Left out of the fixed part: 'x'"),
    ],
)
def test_doubtful_columns_are_reported(data, change, message):
    with pytest.warns(DataWarning, match=message):
        ei.glmm(PLAIN, change(data[data.person < 40]), priors={"*": stats.norm()})


def test_other_notices(data):
    with pytest.warns(DataWarning, match="alpha is estimated"):
        ei.glmm("count ~ (1 | person)", data, sm.families.NegativeBinomial(alpha=2))
    with pytest.warns(IdentificationWarning, match="one response in each group"):
        ei.glmm("y ~ x + (1 | person)", data[data.k == 0])


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("y ~ item + (1 | person)", "item"),
        ("y ~ school + (1 | school/person)", "school"),
        ("y ~ school + (1 | school:item)", "school"),
        ("y ~ (load(item) | person)", "item"),
        ("y ~ (load(C(item)):domain | person)", "domain"),
        ("y ~ (0 + domain | person)", "domain"),
    ],
)
def test_numbers_that_may_be_labels_are_refused_with_both_cures(data, formula, name):
    numbered = data.assign(item=data.k, domain=data.k % 3)
    with pytest.raises(FormulaError, match=rf"C\({name}\).*I\({name}\)"):
        ei.glmm(formula, numbered)
    for cure in "CI":
        assert ei.glmm(formula.replace(name, f"{cure}({name})", 1), numbered).param_names


def test_numbered_domains_are_refused_without_an_item_column_too(data):
    with pytest.raises(FormulaError, match=r"C\(domain\)"):
        ei.glmm("y ~ (load(task):domain | person)", data.rename(columns={"item": "task"}).assign(domain=data.k % 3))


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("y ~ domian + (1 | person)", {}, DataError, "Did you mean 'domain'"),
        ("y ~ x + (1 | pupil)", {}, DataError, "'pupil'"),
        ("y ~ factor(domain)", {}, FormulaError, r"is C\(x\)"),
        ("y ~ C(domain, levels=['a', 'b'])", {}, DataError, "no level for {'c'}"),
        ("y ~ np.log(x)", {}, DataError, r"np.log\(x\)' is infinite"),
        ("rating ~ x", {}, DataError, "'rating' has values outside"),
        ("score ~ x", {"family": "poisson"}, DataError, "'score' has values outside"),
        ("rating ~ x", {"trials": "y"}, DataError, "no more successes than trials"),
        ("y ~ second_order(load(item):group | person)", {}, ModelError, "needs three"),
        ("y ~ (1 | gr(person, by=domain))", {}, DataError, "constant within person"),
        ("y ~ (load(item) | school/person)", {}, ModelError, "one grouping factor"),
        ("y ~ (1 | person) + (1 + z | person)", {}, ModelError, "both named"),
        ("score ~ (1 | person:item)", {"family": "gaussian"}, ModelError, "told from the residual"),
        (PLAIN, {"person": "pupil"}, DataError, "person="),
        (PLAIN, {"item": "task"}, DataError, "item="),
        (PLAIN, {"family": "gamma"}, ModelError, "not known"),
        (PLAIN, {"family": "poisson", "link": "probit"}, ModelError, "no link"),
        (PLAIN, {"thresholds": "item"}, ModelError, "ordinal or nominal"),
        (PLAIN, {"family": "poisson", "guessing": "item"}, ModelError, "binomial"),
        (PLAIN, {"family": "poisson", "trials": "k"}, ModelError, "binomial"),
        (PLAIN, {"weights": np.ones(3)}, ModelError, "column name"),
        (PLAIN, {"offset": "group"}, DataError, "must hold numbers"),
        (PLAIN + " + (1 | item)", {"weights": "school"}, ModelError, "several factors"),
        (PLAIN, {"latent_regression": "z"}, DataError, "'z'.* constant within person"),
        (PLAIN, {"latent_regression": "x"}, ModelError, "in both"),
        ("y ~ z", {"latent_regression": "x"}, ModelError, "Add a term"),
        (PLAIN, {"fixed": {"sd[person]": 1}}, ModelError, "matches no parameter"),
        (PLAIN, {"fixed": {"sd[*]": -1}}, ModelError, "out of range"),
        (PLAIN, {"fixed": [1]}, ModelError, "names and numbers"),
        ("y ~ (0 + domain | person)", {"fixed": {"corr[*]": -0.9}}, ModelError, "correlation matrix"),
        ("rating ~ x", {"family": "graded", "fixed": {"threshold[*]": 0}}, ModelError, "must increase"),
        (PLAIN, {"equal": [["x"]]}, ModelError, "two or more"),
        (PLAIN, {"equal": ["x", "sd[*]"]}, ModelError, "of one kind"),
        (PLAIN, {"equal": ["x", "Intercept"], "fixed": {"x": 0, "Intercept": 1}}, ModelError, "another value"),
        (PLAIN, {"priors": {"x": stats.lognorm}}, ModelError, "valid parameters"),
        (PLAIN, {"priors": {"x": stats.norm(0, -1)}}, ModelError, "valid parameters"),
        (PLAIN, {"priors": {"sd[*]": stats.halfnorm()}}, ModelError, "log of an SD"),
        (PLAIN, {"guessing": "item", "priors": {"guess[*]": stats.beta(5, 17)}}, ModelError, "logit"),
        ("y ~ C(z):item", {}, LimitError, "5,000 parameters"),
        ("y ~ (0 + C(person) | item)", {}, LimitError, "limit is 100"),
        ("score ~ x", {"family": "graded"}, LimitError, "limit is 101"),
    ],
)
def test_bad_models_are_refused_by_name(data, formula, options, error, message):
    with pytest.raises(error, match=message):
        ei.glmm(formula, data, **options)


def test_bad_data_are_refused_by_name(data):
    for bad, message in [
        (data[:0], "no rows"),
        (data.to_dict(), "pandas or polars"),
        (data.assign(x=np.inf), "'x' has infinite"),
        (data.assign(x=np.nan), "'x' lacks 4800"),
        (data.assign(y=0), "nothing to fit"),
        (data.set_index("person"), "reset_index"),
    ]:
        with pytest.raises(DataError, match=message):
            ei.glmm(PLAIN, bad)
    with pytest.raises(ModelError, match=r"4 free parameters.*at most 3"):
        ei.glmm(TWO_PL, data[data.k < 2])


@pytest.mark.parametrize(
    "options",
    [
        {"n_quad": 0},
        {"n_quad": 2.5},
        {"maxiter": -1},
        {"n_jobs": 0},
        {"progress": "no"},
        {"start_params": [1]},
        {"start_params": {"x": "one"}},
        {"start_params": {"x": np.nan}},
    ],
)
def test_bad_fit_arguments_are_refused(plain, options):
    with pytest.raises(ModelError, match=next(iter(options))):
        plain.model.fit(**options)


def test_too_large_a_grid_is_refused(data):
    with pytest.raises(LimitError, match="12 linked dimensions"):
        ei.glmm("y ~ (0 + item | person)", data).fit(n_quad=15)


def test_loglike_takes_only_whole_and_consistent_parameters(data):
    result = fit(PLAIN, data, fixed={"x": 0.5})
    assert result.model.loglike(result.params.drop("x")) == pytest.approx(result.llf, abs=1e-3)
    with pytest.raises(ModelError, match="no value for 'Intercept'"):
        result.model.loglike(result.params[1:])
    with pytest.raises(ModelError, match="breaks fixed= or equal= in 'x'"):
        result.model.loglike(result.params + 0.1)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("(1 | person) + (1 | copy)", ["sd[person,Intercept]", "sd[copy,Intercept]"]),
        ("(1 | person) + (1 | school/only_class)", ["sd[school,Intercept]", "sd[school:only_class,Intercept]"]),
        ("(load(item):one + load(item):I(one) || person)", ["load[one,item[i00]]", "load[I(one),item[i11]]"]),
    ],
)
def test_a_ridge_is_named_where_the_approximation_curves_it(data, terms, names):
    data = data.assign(copy=data.person + 1, only_class=1, one=1)
    with pytest.warns(IdentificationWarning):
        result = fit(f"y ~ 0 + item + {terms}", data)
    assert set(names) <= {*result.weakly_identified, *result.boundary}
    assert result.bse[result.weakly_identified].isna().all()
    assert result.bse["item[i00]"] > 0


@pytest.mark.parametrize("family", ["graded", "partial_credit", "sequential"])
def test_thresholds_absorb_a_large_offset(data, family):
    formula = "rating ~ x + (1 | person)"
    assert_equivalent(fit(formula, data.assign(o=300 + 5 * data.x), family, offset="o"), fit(formula, data, family))


@pytest.mark.parametrize("family", ["graded", "negative_binomial"])
def test_a_person_without_any_response_keeps_the_prior(data, family):
    result = fit("count ~ (1 | person)", data.assign(count=data["count"].clip(0, 5)), family)
    scores = result.scores(data=data.head(3).assign(count=np.nan))
    np.testing.assert_allclose(scores, [[0, result.params["sd[person,Intercept]"]]], atol=1e-8)


@pytest.mark.parametrize(
    ("terms", "cure"),
    [("day", "holds times"), ("np.exp(x.y)", "backticks"), ("I(x ^ 2)", r"x \*\* 2"), ("sqrt(k)", "np.sqrt")],
)
def test_habits_from_r_get_their_cure(data, terms, cure):
    data = data.rename(columns={"x": "x.y"} if "x.y" in terms else {})
    with pytest.raises((DataError, FormulaError), match=cure):
        ei.glmm(f"y ~ {terms}", data.assign(day=pd.to_datetime(data.k, unit="D").dt.date))
