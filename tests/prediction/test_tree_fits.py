import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import explirt as ei

TREE = ei.ItemTree.sequential(3)


@pytest.mark.parametrize("effects", ["conditional", "zero", "average"])
def test_a_linear_tree_predicts_as_the_sequential_family(fit_of, verbagg, effects):
    fit = ei.glmm("resp ~ 0 + node + anger + (1 | person)", TREE.recode(verbagg, "resp")).fit()
    rows = verbagg.iloc[::500].astype({"anger": float})
    rows.loc[500, "anger"] = np.nan
    expected = fit_of("sequential").predict(rows, "prob", effects)
    assert_allclose(TREE.probabilities(fit, rows, effects=effects), expected, atol=2e-4)


def test_the_average_follows_the_correlation_between_nodes(verbagg):
    fit = ei.glmm("resp ~ 0 + node + (0 + node | person) + (1 | item:node)", TREE.recode(verbagg, "resp")).fit()
    covariance = fit.cov_re["person"].to_numpy() + fit.cov_re["item:node"].iloc[0, 0] * np.eye(2)
    z, weight = special.roots_hermitenorm(60)
    grid, weight = np.linalg.cholesky(covariance) @ np.reshape(np.meshgrid(z, z), (2, -1)), np.outer(weight, weight)
    first, second = special.expit(fit.fe_params.to_numpy()[:, None] + grid)
    exact = np.array([1 - first, first * (1 - second), first * second]) @ weight.ravel() / weight.sum()
    for row in (verbagg.iloc[:1], verbagg.iloc[:1].drop(columns=["person", "item"])):
        assert_allclose(TREE.probabilities(fit, row, effects="average").iloc[0], exact, atol=1e-4)
