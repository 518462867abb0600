"""A job past a limit is refused before it takes the memory that it would need."""

import json
import sys

import pytest

from tests.product import past_limits
from tests.product.processes import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    # Each thread reserves address space of its own, which would make the cap depend on the machine.
    one_thread = dict.fromkeys(["LOKY_MAX_CPU_COUNT", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1")
    folder = tmp_path_factory.mktemp("limits")
    return json.loads(run_python("-m", "tests.product.past_limits", cwd=folder, **one_thread).stdout)


@pytest.mark.parametrize("job", past_limits.JOBS)
def test_refusal_fits_under_a_memory_cap(endings, job):
    assert endings[job].startswith("LimitError: ")
