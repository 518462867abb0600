"""Each family's kernel against scipy's distributions, and its derivatives against differences."""

import numpy as np
import pytest
from scipy import special, stats

from explirt.families import get_family
from explirt.families.calling import D1, D2, D3, own, pair

ETA = np.array([[-7.0, -2.5, -0.9, -0.1, 0.0, 0.3, 1.1, 1.9, 2.6]])
CDF = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda x: -np.expm1(-np.exp(x))}
CUTS = np.array([-0.8, 0.1, 0.5, 0.9, 1.3])


def softmax(multiples, intercepts, y):
    return special.softmax(np.outer(multiples, ETA) + np.array(intercepts)[:, None], axis=0)[y]


def cases():
    for link, cdf in CDF.items():
        for y, trials in [(0, 1), (1, 1), (3, 7)]:
            yield get_family("binomial", link), y, trials, [], stats.binom.pmf(y, trials, cdf(ETA))
            guessed = stats.binom.pmf(y, trials, 0.2 + 0.8 * cdf(ETA))
            yield get_family("binomial", link, guessing=True), y, trials, [special.logit(0.2)], guessed
        yield get_family("graded", link), 0, 1, CUTS[:1], cdf(CUTS[0] - ETA)
        yield get_family("graded", link), 1, 1, CUTS[:2], cdf(CUTS[1] - ETA) - cdf(CUTS[0] - ETA)
        yield get_family("graded", link), 2, 1, CUTS[1:2], 1 - cdf(CUTS[1] - ETA)
        passed = cdf(ETA - CUTS[:, None])
        yield get_family("sequential", link), 1, 1, CUTS[:2], passed[0] * (1 - passed[1])
        yield get_family("sequential", link), 5, 1, CUTS, passed.prod(axis=0)
    for y in range(4):
        yield get_family("partial_credit"), y, 1, CUTS[:3], softmax(range(4), [0, *CUTS[:3]], y)
        yield get_family("nominal"), y, 1, CUTS, softmax([0, *CUTS[3:], 3], [0, *CUTS[:3]], y)
    for y in (0, 4):
        yield get_family("poisson"), y, 1, [], stats.poisson.pmf(y, np.exp(ETA))
        yield get_family("negative_binomial"), y, 1, [np.log(0.5)], stats.nbinom.pmf(y, 2, 2 / (2 + np.exp(ETA)))
    yield get_family("gaussian"), 0.7, 1, [np.log(1.5)], stats.norm.pdf(0.7, ETA, 1.5)


def evaluate(family, y, trials, tau, eta=ETA, order=2):
    table = family.table(np.array([y]), np.array([trials]), np.array([len(tau)]), np.reshape(tau, (1, -1)))
    return family.evaluate(table, np.zeros(1, int), eta, order)[0]


@pytest.mark.parametrize(("family", "y", "trials", "tau", "probability"), list(cases()))
def test_value_and_derivatives(family, y, trials, tau, probability):
    value, *out = evaluate(family, y, trials, tau)
    np.testing.assert_allclose(np.exp(value), probability.ravel(), rtol=1e-11, atol=1e-15)
    np.testing.assert_allclose(evaluate(family, y, trials, tau, order=0)[0], value, rtol=1e-14)
    h, t, close = 1e-5, len(tau), {"rtol": 1e-5, "atol": 1e-6}
    first = evaluate(family, y, trials, tau, order=1)[1:]
    for line in [D1, D2, *(own(t, j, 0) for j in range(t))]:
        np.testing.assert_allclose(first[line], out[line], rtol=1e-13)
    slope, *slopes = (evaluate(family, y, trials, tau, ETA + h) - evaluate(family, y, trials, tau, ETA - h)) / (2 * h)
    np.testing.assert_allclose([slope, slopes[D1], slopes[D2]], [out[D1], out[D2], out[D3]], **close)
    for i, step in enumerate(h * np.eye(t)):
        slope, *slopes = (evaluate(family, y, trials, tau + step) - evaluate(family, y, trials, tau - step)) / (2 * h)
        np.testing.assert_allclose([slope, slopes[D1], slopes[D2]], [out[own(t, i, k)] for k in range(3)], **close)
        for j in range(i + 1):
            np.testing.assert_allclose(slopes[own(t, j, 0)], out[pair(t, i, j)], **close)


def test_far_tails_keep_their_digits():
    eta = np.array([[-300.0, -40.0, -9.0, 9.0, 40.0]])
    for link, expected in [("logit", special.log_expit), ("probit", special.log_ndtr)]:
        np.testing.assert_allclose(
            evaluate(get_family("binomial", link), 1, 1, [], eta)[0], expected(eta[0]), 1e-13, 1e-15
        )
    middle = evaluate(get_family("graded", "probit"), 1, 1, [0.0, 1.0], np.array([[-30.0, 31.0]]))[0]
    np.testing.assert_allclose(middle, special.log_ndtr(-30.0), rtol=1e-12)


def test_negative_binomial_with_huge_counts_and_tiny_dispersion():
    family, eta = get_family("negative_binomial"), np.array([[11.0]])
    value, *out = evaluate(family, 70_000, 1, [np.log(0.5)], eta)
    assert value[0] == pytest.approx(stats.nbinom.logpmf(70_000, 2, 2 / (2 + np.exp(11))), abs=1e-8)
    shifted = [evaluate(family, 70_000, 1, [np.log(0.5) + h], eta)[:, 0] for h in (1e-3, -1e-3)]
    slopes = (shifted[0] - shifted[1]) / 2e-3
    np.testing.assert_allclose(slopes[[0, 1 + own(1, 0, 0)]], [out[own(1, 0, 0)][0], out[pair(1, 0, 0)][0]], atol=1e-5)
    np.testing.assert_allclose(evaluate(family, 4, 1, [-35.0])[0], stats.poisson.logpmf(4, np.exp(ETA[0])), atol=1e-10)
