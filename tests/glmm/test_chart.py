"""The maps from the free coordinates, against differences."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime

import explirt as ei
from explirt.engine.kernels.records import GRADIENT, INFORMATION
from explirt.engine.rules import Rule
from explirt.numerics.newton import Evaluation
from explirt.numerics.threads import Threads
from tests.glmm.builders import TWO_PL

ITEMS, YEARS = "y ~ 0 + item + ", {"latent_regression": "year + z0"}
MODELS = [
    (ITEMS + "(1 + z | person)", {}),
    (ITEMS + "(0 + domain | person)", {"fixed": {"sd[person,domain[a]]": 1}, "priors": {"corr[*]": stats.norm()}}),
    (ITEMS + "group + cs(0 + domain | gr(person, by=group))", {"priors": {"sd[*]": stats.t(3)}}),
    (ITEMS + "ar1(load(item):domain | person)", {"equal": [["load[domain[a],*]"], ["item[i01]", "item[i02]"]]}),
    (ITEMS + "(load(item):domain | person)", YEARS),
    (ITEMS + "second_order(load(item):domain | person)", YEARS),
    (ITEMS + "second_order(load(item):domain | gr(person, by=group))", {"latent_regression": "year + group"}),
    (TWO_PL, {"guessing": "domain", "priors": {"guess[*]": stats.norm(-2, 1)}, **YEARS}),
    (TWO_PL, {"fixed": {"item[i00]": 1, "load[theta,item[i01]]": 2}, **YEARS}),
    ("y ~ domain + (load(item) | person)", YEARS),
    ("rating ~ year + (load(item) | person)", {"family": "partial_credit", "thresholds": "item", **YEARS}),
    ("rating ~ (1 | person)", {"family": "sequential", "thresholds": "item", **YEARS}),
    ("count ~ z + (1 | person)", {"family": "negative_binomial", "priors": {"alpha": stats.gamma(2)}}),
]


def differences(function, x):
    return approx_fprime(x, function, 1e-5, centered=True)


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_derivatives_match_differences_and_parameters_map_back(data, formula, options):
    few = data[(data.person < 60) & (data.k < 6)].assign(year=lambda rows: 15 + rows.x, z0=lambda rows: rows.person % 3)
    model = ei.glmm(formula, few, **options)
    chart, x = model.chart, np.random.default_rng(0).uniform(-0.03, 0.03, len(model.chart))
    np.testing.assert_allclose(chart.locate(chart.params(x), "params"), x, atol=1e-8)
    np.testing.assert_allclose(chart.params_jacobian(x).toarray(), differences(chart.params, x), atol=1e-6)
    np.testing.assert_allclose(chart.jacobian(x).toarray(), differences(chart.coefficients, x), atol=1e-6)
    with Threads(1) as threads:
        likelihood = model.likelihood(threads)
        rule = Rule(9, 9) if likelihood.patterns.depth > 2 else Rule(21, 21)

        def objective(x, want=GRADIENT):
            sums = likelihood.evaluate(chart.coefficients(x), rule, want)
            return chart.pull_back(x, Evaluation(sums.value, sums.gradient, sums.information))

        here, direction = objective(x, INFORMATION), np.random.default_rng(1).normal(size=len(x))
        above, below = objective(x + 1e-4 * direction), objective(x - 1e-4 * direction)
    assert (above.value - below.value) / 2e-4 == pytest.approx(here.gradient @ direction, abs=1e-3)
    np.testing.assert_allclose(
        (below.gradient - above.gradient) / 2e-4, here.information @ direction, rtol=2e-3, atol=0.02
    )
