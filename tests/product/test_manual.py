"""The manual's code and the examples run. Choose these tests with ``pytest -m slow``."""

import re

import pytest

from tests.product.processes import ROOT, run_python

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    """Keep a page's Python blocks and blank the rest, so that a traceback gives the page's line numbers."""
    parts = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```$)", page.read_text(encoding="utf-8"))
    return "".join(part if number % 2 else "\n" * part.count("\n") for number, part in enumerate(parts))


def name_of(path):
    return path.name


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page).strip()], ids=name_of)
def test_page_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(code_of(page), encoding="utf-8")
    run_python(script, cwd=tmp_path)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=name_of)
def test_example_runs_and_leaves_no_files(example, tmp_path):
    assert run_python(example, "--quick", cwd=tmp_path).stdout
    assert not list(tmp_path.iterdir())


def test_main_example_prints_no_warning(tmp_path):
    done = run_python(ROOT / "examples" / "verbal_aggression.py", cwd=tmp_path)
    assert "Warning" not in done.stderr  # A progress bar may show while the kernels compile.
    assert "-4109.649" in done.stdout
    assert "-3826.9" in done.stdout
