import pytest

from tests.glmm.builders import responses


@pytest.fixture(scope="session")
def data():
    return responses()
