import pytest
from formulaic import Formula
from hypothesis import given, settings
from hypothesis import strategies as st

from explirt.errors import FormulaError
from explirt.formula import BarTerm, Loading, ParsedFormula, parse_formula, parse_terms


def only_bar(term):
    (bar,) = parse_formula(f"y ~ {term}").bars
    return bar


def marked(error):
    *_, line, carets = str(error).split("\n")
    return line[carets.index("^") : len(carets)]


def test_a_whole_formula():
    text = "cbind(incidence, size - incidence) ~ period + offset(np.log(t)) + (1 | herd) - 1"
    herd = BarTerm("(1 | herd)", ("herd",), None, "us", "1", ())
    expected = ParsedFormula(text, "incidence", "size - incidence", "period - 1", ("np.log(t)",), (herd,))
    assert parse_formula(text) == expected


@pytest.mark.parametrize("response", ["y", "`my y`", "np.log(y)", "I(y > 1)", "Q('a ~ b')", "{y + 1}", "score.1"])
def test_the_response_is_kept_as_written(response):
    assert parse_formula(f" {response}~x").response == response


@pytest.mark.parametrize(
    ("right", "fixed"),
    [
        ("(1 | p)", "1"),
        ("0 + item + (1|p)", "0 + item"),
        ("-1+item+(1|p)", "- 1 + item"),
        ("(1|p) + -1 + a", "- 1 + a"),
        ("(a + b)**2 + (1|p) - a:b", "(a + b)**2 - a:b"),
        ("I(a | b) + `a|b` + C(g, Treatment('x|y')) + (1|p)", "I(a | b) + `a|b` + C(g, Treatment('x|y'))"),
        ("np.where(a | b, 1, 0) + Q('load(kg)') + load", "np.where(a | b, 1, 0) + Q('load(kg)') + load"),
        ("a %in% b\n + offset(z % 2) + {x - 1}", "a %in% b + {x - 1}"),
    ],
)
def test_the_fixed_part(right, fixed):
    assert parse_formula(f"y ~{right}").fixed == fixed


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("item:country", [("item", "country")]),
        ("school/person", [("school",), ("school", "person")]),
        ("a/b/c", [("a",), ("a", "b"), ("a", "b", "c")]),
        ("a/(b/c)", [("a",), ("a", "b"), ("a", "b", "c")]),
        ("a:b/c:d", [("a", "b"), ("a", "b", "c", "d")]),
        ("`school id`/Q('a/b')", [("school id",), ("school id", "a/b")]),
    ],
)
def test_groupings(groups, expected):
    bars = parse_formula(f"y ~ (x | {groups})").bars
    assert [bar.grouping for bar in bars] == expected
    assert [only_bar(bar.text) for bar in bars] == list(bars)


def test_by():
    assert only_bar("(1 | gr(person, by = `home land`))").by == "home land"
    assert only_bar("(1 | gr(person))").by is None
    bars = parse_formula("y ~ (1 | gr(a/b, by=c))").bars
    assert [(bar.grouping, bar.by) for bar in bars] == [(("a",), "c"), (("a", "b"), "c")]


@pytest.mark.parametrize(
    ("term", "structure"),
    [
        ("(0 + t | p)", "us"),
        ("((0 + t | p))", "us"),
        ("us(0 + t | p)", "us"),
        ("(0 + t || p)", "diag"),
        ("diag(0 + t | p)", "diag"),
        ("diag(0 + t || p)", "diag"),
        ("cs((0 + t | p))", "cs"),
        ("(ar1(0 + t | p))", "ar1"),
        ("second_order(0 + t | p)", "second_order"),
    ],
)
def test_structures(term, structure):
    assert only_bar(term) == BarTerm(term, ("p",), None, structure, "0 + t", ())


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ("load(btype + situ)", [("btype + situ", None)]),
        ("0 + load(item)", [("item", None)]),
        ("load(1) - 1", [("1", None)]),
        ("domain:load(item)", [("item", "domain")]),
        ("a:load(C(i)):I(x - 1)", [("C(i)", "a:I(x - 1)")]),
        ("load(item):f1 + load(item):`f 2`", [("item", "f1"), ("item", "`f 2`")]),
    ],
)
def test_loadings(left, expected):
    bar = only_bar(f"({left} | person)")
    assert bar.effects is None
    assert bar.loadings == tuple(Loading(*pair) for pair in expected)


def test_bifactor():
    general, specific = parse_formula("y ~ 0 + item + (load(item) | person) + (load(item):domain || person)").bars
    assert (general.structure, specific.structure, specific.loadings[0].multiplier) == ("us", "diag", "domain")


@pytest.mark.parametrize(
    ("text", "token", "words"),
    [
        ("x + (1|p)", "x + (1|p)", "no ~"),
        ("~ x", "~", "response is missing"),
        ("y ~ x ~ z", "~", "only one"),
        ("y ~", "", "missing"),
        ("y ~ x +", "+", "missing"),
        ("a + b ~ x", "a + b", "one column"),
        ("cbind(a) ~ x", "cbind(a)", "two counts"),
        ("cbind(a, b +) ~ x", "b +", "not a valid"),
        ("y ~ . + (1|p)", ".", "Name the columns"),
        ("y ~ x + 1 | p", "|", "own parentheses"),
        ("y ~ x:(1|p)", "|", "added"),
        ("y ~ (1|p)*x", "|", "added"),
        ("y ~ x*cs(t|p)", "cs", "added"),
        ("y ~ x - (1|p)", "(1|p)", "subtracted"),
        ("y ~ ((1|a) | b)", "|", "one bar"),
        ("y ~ (1|a|b)", "|", "one bar"),
        ("y ~ (1|)", "|", "grouping column"),
        ("y ~ (0|p)", "0", "no effects"),
        ("y ~ (1|a + b)", "a + b", "column names"),
        ("y ~ (1|C(p))", "C(p)", "labels"),
        ("y ~ (1|a/a)", "a", "twice"),
        ("y ~ (1|p) + (1 || p)", "(1 || p)", "repeats"),
        ("y ~ (x|a/b) + (1 + x|b:a)", "(1 + x|b:a)", "repeats"),
        ("y ~ us(a || g)", "||", "contradicts"),
        ("y ~ cs(a)", "cs(a)", "around a bar term"),
        ("y ~ toep(0 + t | p)", "toep(0 + t | p)", "not a covariance structure"),
        ("y ~ (1 | gr(p, cor=c))", "cor=c", "by"),
        ("y ~ load(item) + (1|p)", "load", "left of a bar"),
        ("y ~ (1 + load(item) | p)", "1", "separate bar terms"),
        ("y ~ (load(item) + x | p)", "x", "separate bar terms"),
        ("y ~ (load(item)*d | p)", "load", "times a column"),
        ("y ~ (load(a):load(b) | p)", "load(a):load(b)", "only one"),
        ("y ~ (load(i):(a + b) | p)", "a + b", "single columns"),
        ("y ~ (load() | p)", "load()", "needs"),
        ("y ~ (load(i) + load( i ) | p)", "load( i )", "repeated"),
        ("y ~ x:offset(z)", "offset", "of its own"),
        ("y ~ offset(a, b)", "a, b", "one column"),
        ("y ~ x + (1|p", "(", "never closed"),
        ("y ~ x + 1|p)", ")", "closes nothing"),
        ("y ~ (1|p) + a + 2", "2", "literals"),
        ("y ~ (1|p) + a $ b", "$", "operator"),
        ("y ~ I(a +)", "I(a +)", "cannot be read"),
    ],
)
def test_errors_point_at_the_token(text, token, words):
    with pytest.raises(FormulaError, match=words) as caught:
        parse_formula(text)
    assert marked(caught.value) == token


def test_parse_terms():
    assert parse_terms(" ~ gender + ses ", "latent_regression") == "gender + ses"
    for text in ["", "theta ~ ses", "ses + (1 | school)", "offset(x)", ["ses"]]:
        with pytest.raises(FormulaError, match="latent_regression"):
            parse_terms(text, "latent_regression")


PIECES = [*"yxp01~++--:/*||(())[]{}`'%,.=\\", "||", "load(", "gr(", "by=", "cs(", "offset(", "cbind(", "I("]
JUMBLES = st.lists(st.sampled_from([*PIECES, " ", "\n", "(1|p)", "load(i)"]), max_size=12).map("".join)
FRAMES = st.sampled_from(["@", "y ~ @", "@ ~ x", "y ~ (@ | p)", "y ~ (1 | @)", "y ~ (load(i)@ | p)", "y ~ offset(@)"])


@settings(max_examples=600, deadline=None, derandomize=True)
@given(FRAMES, JUMBLES | st.text(max_size=8))
def test_any_text_gives_terms_or_a_formula_error(frame, filling):
    try:
        parsed = parse_formula(frame.replace("@", filling))
    except FormulaError as error:
        assert str(error).endswith("^")
    else:
        assert len(Formula(f"{parsed.response} ~ {parsed.fixed}").lhs) == 1
        assert all(bar.grouping and (bar.effects is None) == bool(bar.loadings) for bar in parsed.bars)
