import pytest

from explirt.numerics.threads import Threads


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """The matrices here are small, and idle threads of BLAS spin."""
    with Threads(1):
        yield
