"""The engine's derivatives against differences, under every kind of rule, and the crossed effects' algebra."""

import numpy as np
import pytest
from scipy import sparse

import explirt as ei
from explirt.engine.arrow import Arrow, Factor, Shape
from explirt.engine.kernels.records import GRADIENT, VALUE
from explirt.engine.rules import Rule
from explirt.engine.search import Search
from explirt.engine.tree import depth_of, eliminate
from explirt.numerics.threads import Threads
from tests.glmm.builders import responses

DATA = responses(60, 6)
BIFACTOR = "(load(item) | person) + (load(item):domain || person)"
MODELS = [
    ("y ~ 0 + item + (1 + z | person)", {"link": "cloglog"}),
    (f"rating ~ {BIFACTOR}", {"family": "graded", "thresholds": "item", "latent_regression": "x"}),
    ("rating ~ (load(item):domain | person)", {"family": "nominal", "thresholds": "item"}),
    ("y ~ 0 + item + (load(domain) | gr(person, by=group))", {"guessing": "domain", "latent_regression": "group"}),
    ("y ~ x + (1 | person) + (1 + x | item)", {"link": "probit"}),
    ("rating ~ (load(item) | person) + (1 | school)", {"family": "partial_credit", "thresholds": "item"}),
    ("count ~ z + (0 + domain | person) + (1 | item) + (1 | school)", {"family": "negative_binomial"}),
]


def objective(model, threads, x, rule, want):
    return Search(model.likelihood(threads), model.chart).at(x, rule, want)


@pytest.mark.parametrize("nodes", [1, 2, 5])
@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_the_gradient_is_that_of_the_rule_however_coarse(formula, options, nodes):
    model, rule = ei.glmm(formula, DATA, **options), Rule(nodes, nodes)
    x, direction = np.random.default_rng(0).normal(0, 0.1, (2, len(model.chart)))
    with Threads(1) as threads:
        slope = objective(model, threads, x, rule, GRADIENT).gradient @ direction
        above, below = (objective(model, threads, x + h * direction, rule, GRADIENT).value for h in (1e-2, -1e-2))
    assert slope == pytest.approx((above - below) / 2e-2, abs=2e-3)


def test_more_nodes_along_steep_items_change_only_the_accuracy():
    model = ei.glmm(f"y ~ 0 + item + {BIFACTOR}", DATA)
    x = model.chart.locate({"load[domain[a],item[i00]]": 9.0}, "params")
    with Threads(1) as threads:
        plain, boosted, fine = (
            objective(model, threads, x, rule, VALUE).value
            for rule in (Rule(6, 16), Rule(6, 16, boost=(1, 16, 16, 16)), Rule(200, 64))
        )
    assert abs(boosted - fine) < 5e-3 < abs(plain - fine)


def test_quasi_random_points_agree_with_the_product_rule():
    model = ei.glmm("y ~ 0 + item + (0 + domain | person)", DATA)
    x = np.random.default_rng(0).normal(0, 0.2, len(model.chart))
    with Threads(1) as threads:
        points, product = (objective(model, threads, x, rule, VALUE).value for rule in (Rule(9, 9, 2048), Rule(15, 15)))
    assert points == pytest.approx(product, abs=0.01)


@pytest.mark.parametrize(
    ("sets", "depth"),
    [
        ([[0, k] for k in range(1, 21)], 2),  # Bifactor.
        ([[0, 1, k] for k in range(2, 9)], 3),  # Two-tier.
        ([[k] for k in range(5)], 1),
        ([[0, 1, 2, 3]], 4),
    ],
)
def test_the_tree_is_no_deeper_than_the_design_needs(sets, depth):
    touches = np.zeros((len(sets), np.max(sets) + 1))
    np.put_along_axis(touches, np.array(sets), 1.0, axis=1)
    assert depth_of(eliminate(sparse.csr_array(touches))[1]) == depth


def test_blocks_with_a_tail_factorise_as_the_dense_matrix_does():
    rng = np.random.default_rng(0)
    room, rater = np.arange(600) // 3, rng.integers(4, size=600)
    columns = np.c_[room, 200 + np.minimum(room // 2, 90), 291 + rater]  # Rooms in schools, crossed with raters.
    links = sparse.csr_array((rng.normal(size=1800), columns.ravel(), np.arange(0, 1801, 3)))
    shape = Shape(abs(links), np.repeat([0, 1, 2], [200, 91, 4]))
    assert shape.n_lead == 291

    dense = (links.T @ links).toarray()[np.ix_(shape.order, shape.order)]
    factor = Factor(Arrow(shape, sparse.csr_array(dense[:291, :291]), dense[:, 291:]))
    inverse, right = np.linalg.inv(np.eye(295) + dense), rng.normal(size=295)
    assert factor.log_det == pytest.approx(-np.linalg.slogdet(inverse)[1])
    np.testing.assert_allclose(factor.solve(right), inverse @ right, atol=1e-10)
    np.testing.assert_allclose(factor.inverse().at(*np.nonzero(dense)), inverse[np.nonzero(dense)], atol=1e-10)
    root = factor.draw(np.eye(295))
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-10)
