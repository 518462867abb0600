"""What the summaries of all model classes share: labels stay text, and a level outside (0, 1) is refused."""

import re
from html.parser import HTMLParser

import pytest

import explirt as ei
from explirt.errors import ModelError
from tests.product import fits

pytestmark = pytest.mark.filterwarnings("ignore")  # The chains are too short to converge.

MARKUP = "<i>R&D $5_a%#{b}^~\\ 数学ש"
IN_LATEX = r"\textless{}i\textgreater{}R\&D \$5\_a\%\#\{b\}\textasciicircum{}\textasciitilde{}\textbackslash{} 数学ש"
OWN_LATEX = (
    r"\\(begin|end)\{(center|tabular)\}(\{lr*\})?|\\(top|mid|bottom)rule|\\textbf|\\par| \\\\$| & |\\text\w+\{\}"
)


def mixed(data):
    return ei.glmm("y ~ mode + (1 | person)", data).fit()


BUILDERS = {
    "mixed": lambda data: ei.glmm("y ~ mode + (0 + mode | person)", data).fit(),
    "loadings": lambda data: ei.glmm("y ~ 0 + item + (load(item) | person)", data).fit(),
    "margins": lambda data: mixed(data).get_margeff(),
    "conditional": lambda data: ei.ConditionalRasch(data).fit(),
    "diagnostic": lambda data: ei.DCM(data, fits.q_matrix(data), "dina").fit(),
    "posterior": lambda data: ei.DCM(data, fits.q_matrix(data), "dina").fit_bayes(draws=30, tune=30, chains=2, seed=1),
    "mokken": ei.Mokken,
}


@pytest.fixture(scope="module", params=BUILDERS)
def result(request):
    if request.param == "posterior":
        pytest.importorskip("nutpie")
    data = fits.verbagg().query("btype == 'scold'")
    return BUILDERS[request.param](data.assign(item=MARKUP + data["item"], mode=MARKUP + data["mode"]))


class Page(HTMLParser):
    """The tags and the text that a browser would find."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_labels_are_text_in_html(result):
    summary = result.summary()
    for html in (summary.as_html(), summary._repr_html_()):
        page = Page(html)
        assert page.tags <= {"table", "caption", "tr", "th", "td", "p"}
        assert page.text.count(MARKUP) == page.text.count("数学") > 0


def test_labels_are_text_in_latex(result):
    summary = result.summary()
    for latex in (summary.as_latex(), summary._repr_latex_()):
        assert latex.count(IN_LATEX) == latex.count("数学") > 0
        rest = re.sub(rf"{OWN_LATEX}|\\[&%$#_{{}}]", "", latex, flags=re.MULTILINE)
        assert not set(rest) & set("&%$#_^~<>\\")


@pytest.mark.parametrize("alpha", [0, 2, float("nan"), "5%"])
def test_alpha_must_be_a_probability(result, alpha):
    if isinstance(result, ei.Mokken):
        calls = [result.scalability().summary_frame]
    else:
        calls = [getattr(result, name) for name in ("summary", "summary_frame", "conf_int") if hasattr(result, name)]
    for call in calls:
        with pytest.raises(ModelError, match="alpha"):
            call(alpha=alpha)
