import pytest

import explirt as ei
from tests.uncertainty.builders import RASCH, survey


@pytest.fixture(scope="package")
def data():
    return survey()


@pytest.fixture(scope="package")
def rasch(data):
    return ei.glmm(RASCH, data).fit()


@pytest.fixture(scope="package")
def weighted(data):
    return ei.glmm(RASCH, data, weights="weight")
