"""Fits against lme4, glmmTMB, GLMMadaptive, ordinal, mirt and TAM."""

import numpy as np
import pytest

from tests.glmm.peers import differences, make_model
from tests.shared import case_names, needs_reference, read_case

pytestmark = [needs_reference, pytest.mark.filterwarnings("error")]

CASES = case_names("glmm")
LAPLACE_ONLY = [name for name in CASES if "n_quad=1" in read_case("glmm", name)["explirt"]]
WITH_LAPLACE = [name for name in CASES if "laplace" in read_case("glmm", name)["values"]]


def ample_nodes(name, model):
    if name in LAPLACE_ONLY:
        return 1
    return {"toenail": 100, "pisa2006_full_multigroup": 21}.get(name, {1: 61, 2: 21, 3: 11}[model.arranged[0].depth])


def assert_within(found, tolerance):
    for kind, difference in found.items():
        assert difference <= tolerance.get(f"{kind}_abs", tolerance.get(f"{kind}_rel")), kind


@pytest.mark.parametrize("name", CASES)
def test_ample_nodes_match_the_peer_and_the_default_is_within_the_accuracy_rule(name):
    case, model = make_model(name)
    values, result = case["values"], model.fit(n_quad=ample_nodes(name, model))
    assert result.converged
    assert result.df_modelwc == values.get("n_params", result.df_modelwc)
    assert (result.nobs, result.n_units) == (values.get("n_obs", result.nobs), values.get("n_persons", result.n_units))
    assert_within(differences(result, values), case["tolerance"])
    if name not in LAPLACE_ONLY:
        default = model.fit()
        assert abs(default.llf - result.llf) < np.clip(1e-5 * result.n_units, 0.02, 0.1)
        inside = ~result.params.index.isin(result.boundary)
        assert (abs(default.params - result.params) / result.bse)[inside].max() < 0.02


@pytest.mark.parametrize("name", WITH_LAPLACE)
def test_one_node_is_the_laplace_approximation(name):
    case, model = make_model(name)
    values, tolerance, result = case["values"]["laplace"], case["tolerance"], model.fit(n_quad=1)
    assert result.df_modelwc == values["n_params"]
    # ordinal's Laplace errors for this case lie a fifth below its own by quadrature, with equal estimates.
    found = differences(result, values, errors=name != "verbagg_graded_common_thresholds")
    own = {key.removeprefix("laplace_"): value for key, value in tolerance.items() if key.startswith("laplace_")}
    assert_within(found, tolerance | own)


def test_each_small_rule_matches_lme4s():
    case, model = make_model("toenail")
    for rule in case["values"]["by_nodes"]:
        result = model.fit(n_quad=rule["n_quad"])
        assert result.llf == pytest.approx(rule["loglik"], abs=1e-3)
        assert result.params["sd[person,Intercept]"] == pytest.approx(rule["sd"], abs=2e-3)
