"""Access to the outside programs' answers, which are kept beside the repository and may be absent."""

import json
from pathlib import Path

import pandas as pd
import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"

needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason="the reference values are absent")


def case_names(folder, pattern="*"):
    return sorted(path.stem for path in (REFERENCE / folder).glob(f"{pattern}.json"))


def read_case(folder, name):
    return json.loads((REFERENCE / folder / f"{name}.json").read_text())


def read_data(name):
    return pd.read_csv(REFERENCE / "data" / name)
