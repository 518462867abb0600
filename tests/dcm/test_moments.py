"""M2's parts and the sum-score recursion, against enumeration of all response patterns."""

import itertools

import numpy as np
import pytest
from scipy import special

from explirt.errors import ModelError
from explirt.measurement.m2 import Group, compare_moments, m2_test
from explirt.measurement.moments import ItemDerivatives, MomentList, Support, implied_moments
from explirt.measurement.sum_scores import rest_score_distributions, sum_score_distribution

SIZES = [2, 3, 2, 4, 2, 3]
PATTERNS = np.array(list(itertools.product(*map(range, SIZES))))


def random_support(blocks, shift=0.0):
    rng = np.random.default_rng(0)
    points = (3,) if blocks is None else (3, 2)
    logits = [rng.normal(size=(*points, m)) + shift * rng.normal(size=(*points, m)) for m in SIZES]
    inner = None if blocks is None else np.array([0.3, 0.7])
    return Support(np.array([0.2, 0.5, 0.3]), [special.softmax(x, axis=-1) for x in logits], blocks, inner)


def pattern_probabilities(support):
    factors = np.array([p[..., PATTERNS[:, j]] for j, p in enumerate(support.probabilities)])
    if support.blocks is not None:
        factors = np.array([support.inner_weights @ factors[support.blocks == b].prod(0) for b in set(support.blocks)])
    return support.weights @ factors.prod(0)


def moment_values(patterns):
    moments = MomentList(SIZES)
    first, second = patterns[:, moments.first], patterns[:, moments.second]
    single = np.where(moments.category > 0, first == moments.category, first)
    return np.where(moments.first == moments.second, single, first * second)


def implied(blocks):
    up, down = random_support(blocks, 1e-6), random_support(blocks, -1e-6)
    slopes = [(a - b)[None] / 2e-6 for a, b in zip(up.probabilities, down.probabilities, strict=True)]
    return implied_moments(random_support(blocks), [ItemDerivatives(np.array([0]), s) for s in slopes], 1)


@pytest.mark.parametrize("blocks", [None, np.array([5, 1, 5, 1, 2, 5])])
def test_moments_equal_enumeration(blocks):
    values, chance = moment_values(PATTERNS), pattern_probabilities(random_support(blocks))
    change = pattern_probabilities(random_support(blocks, 1e-6)) - pattern_probabilities(random_support(blocks, -1e-6))
    found = implied(blocks)
    np.testing.assert_allclose(found.mean, chance @ values, atol=1e-12)
    np.testing.assert_allclose(found.covariance, np.cov(values.T, aweights=chance, ddof=0), atol=1e-12)
    np.testing.assert_allclose(found.jacobian[:, 0], change @ values / 2e-6, atol=1e-7)


def draw(rng, n):
    return PATTERNS[rng.choice(len(PATTERNS), n, p=pattern_probabilities(random_support(None)))]


def test_statistic_has_its_mean_on_booklets():
    rng, model, tests = np.random.default_rng(1), implied(None), []
    for _ in range(100):
        responses = draw(rng, 900)
        responses[:300, :2] = responses[300:600, 4:] = responses[600:, 2] = -1
        tests.append(m2_test([compare_moments(SIZES, [Group(responses, model)])]))
    assert np.mean([test.statistic for test in tests]) == pytest.approx(tests[0].df, abs=2)


def test_counts_and_pooled_groups_equal_plain_rows():
    responses, model = draw(np.random.default_rng(2), 500), implied(None)
    responses[:100, 0] = -1
    distinct, counts = np.unique(responses, axis=0, return_counts=True)
    spellings = [[Group(distinct, model, counts)], [Group(responses[:150], model), Group(responses[150:], model)]]
    plain = m2_test([compare_moments(SIZES, [Group(responses, model)])]).summary_frame()
    for groups in spellings:
        np.testing.assert_allclose(m2_test([compare_moments(SIZES, groups)]).summary_frame(), plain)


def independence(responses, sizes):
    shares = [np.bincount(column)[None] / len(column) for column in responses.T]
    starts = np.cumsum([0, *sizes])
    slopes = [ItemDerivatives(starts[j] + np.arange(m), (np.eye(m) - 1 / m)[:, None]) for j, m in enumerate(sizes)]
    model = implied_moments(Support(np.ones(1), shares), slopes, starts[-1])
    return m2_test([compare_moments(sizes, [Group(responses, model)])])


def test_independence_model_is_the_baseline():
    responses = draw(np.random.default_rng(3), 3000)
    test = independence(responses, SIZES)
    assert (test.df, test.cfi, test.tli) == pytest.approx((15, 0, 0), abs=1e-9)
    assert test.rmsea_lower < test.rmsea < test.rmsea_upper
    with pytest.raises(ModelError, match="no degrees of freedom"):
        independence(responses[:, :1], SIZES[:1])


def test_sum_scores_equal_enumeration():
    support = random_support(None)
    chance = pattern_probabilities(support)
    found = support.weights @ sum_score_distribution(support.probabilities)
    np.testing.assert_allclose(found, np.bincount(PATTERNS.sum(1), chance))
    for item, rest in zip(PATTERNS.T, rest_score_distributions(support.probabilities), strict=True):
        np.testing.assert_allclose(support.weights @ rest, np.bincount(PATTERNS.sum(1) - item, chance))
