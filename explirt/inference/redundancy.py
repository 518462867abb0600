"""Parameters that can change together and leave the model as it is, whatever the responses.

The information should be singular there, but the error of a quadrature rule or of the Laplace approximation can
give such a ridge a little curvature. The moments of `probes` have no such error.
"""

import numpy as np

from explirt.design.chart import Chart
from explirt.design.design import Design
from explirt.design.parameters import LOADING, SPREAD
from explirt.design.table import classes_of
from explirt.inference.probed_rows import Side, choose_pairs, generic_point
from explirt.inference.probes import moments

_STEP = 1e-4
_INFLATED = 15.0  # Sound models are mostly below 6, and redundant ones above 100.


def may_be_redundant(chart: Chart, inflation: np.ndarray, doubtful: np.ndarray) -> bool:
    """Whether a fit is worth the check: it has several sources of variance, and some of them are ill determined."""
    parameters = chart.parameters
    sources = sum(len(term.factors) for term in parameters.recipe.terms) + (parameters.family.support == "reals")
    of_variance = np.isin(parameters.section[parameters.shown], [LOADING, SPREAD])
    return bool(sources > 1 and (of_variance & (doubtful | (inflation > _INFLATED))).any())


def find_redundant(design: Design, chart: Chart) -> np.ndarray:
    """Mark the parameters that move along a ridge on which no prior acts."""
    side, rng = Side(design, chart, np.arange(len(design.table))), np.random.default_rng(0)
    sets, unit = classes_of(side.sets, len(design.recipe.response.sets)), design.recipe.scales.spread
    x = generic_point(chart, np.zeros(len(chart)), 1)
    slopes = moments(design, chart, x, side.probes(choose_pairs([side], sets, rng)), unit).jacobian
    under_priors = chart.working_jacobian(x)[chart.priors.covers]
    values, vectors = np.linalg.eigh((slopes.T @ slopes + under_priors.T @ under_priors).toarray())
    flat = vectors[:, values < 1e-14 * values[-1]]
    if flat.size:  # The probes may have missed the few rows that tell some parameter, so all rows check.
        step, vector = _STEP * flat @ rng.standard_normal(flat.shape[1]), rng.standard_normal(len(side.order))
        change = side.everywhere(x + step, sets, vector, unit) - side.everywhere(x - step, sets, vector, unit)
        flat = flat if np.abs(change).max() < 1e-5 * _STEP else flat[:, :0]
    jacobian = chart.params_jacobian(x)
    return np.asarray(np.sum((jacobian @ flat) ** 2, axis=1) > 1e-8 * (jacobian * jacobian).sum(axis=1))
