"""The optimiser on functions whose maxima are known."""

import numpy as np
import pytest
from scipy import optimize

from explirt.numerics.newton import Evaluation, maximize, shift_in_errors


def valley(x, with_information):
    return Evaluation(-optimize.rosen(x), -optimize.rosen_der(x), optimize.rosen_hess(x) if with_information else None)


@pytest.mark.parametrize("reuse", [0, 6])
def test_a_curved_valley(reuse):
    optimum = maximize(valley, np.array([-1.2, 1.0, 0.5]), reuse=reuse, tolerance=1e-14)
    assert optimum.converged
    np.testing.assert_allclose(optimum.x, 1, atol=1e-5)


def test_a_saddle_is_left_although_its_gradient_is_zero():
    def wells(x, _):
        value = x[0] ** 2 - x[0] ** 4 / 2 - x[1] ** 2
        return Evaluation(value, np.array([2 * x[0] - 2 * x[0] ** 3, -2 * x[1]]), np.diag([6 * x[0] ** 2 - 2, 2]))

    np.testing.assert_allclose(np.abs(maximize(wells, np.zeros(2)).x), [1, 0], atol=1e-4)


def test_upward_curvature_that_is_only_an_error_does_not_prevent_convergence():
    def ridge(x, _):
        return Evaluation(-(x.sum() ** 2) / 2, np.full(2, -x.sum()), np.array([[1, 1.01], [1.01, 1]]))

    optimum = maximize(ridge, np.array([3.0, 1.0]), tolerance=1e-6, stall=1e-2)
    assert optimum.converged
    assert optimum.x.sum() == pytest.approx(0, abs=1e-2)


def test_points_that_are_not_allowed_are_stepped_back_from():
    def positive(x, _):
        value = np.log(x[0]) - x[0] if x[0] > 0 else -np.inf
        return Evaluation(value, 1 / x - 1, np.diag(1 / x**2))

    assert maximize(positive, np.array([30.0])).x[0] == pytest.approx(1, abs=1e-4)


def test_running_out_of_steps_is_not_convergence():
    assert not maximize(valley, np.array([-1.2, 1.0]), maxiter=2).converged


def test_a_shift_is_measured_in_standard_errors():
    assert shift_in_errors(np.array([1.0, 0.0]), np.diag([100.0, 4.0])) == pytest.approx(0.1)
