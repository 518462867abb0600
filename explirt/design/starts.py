"""Other starting values, for fits whose likelihood may have several maxima."""

import numpy as np
from scipy import sparse

from explirt.design.chart import Chart
from explirt.numerics.identification import invert_information

_STARTS = 8
_CLEAR = 3.0  # In standard errors.


def other_starts(chart: Chart, x: np.ndarray, information: np.ndarray) -> list[np.ndarray]:
    """Propose starts if some factor leaves many of its items unexplained, since it might then turn to those."""
    if not any(term.has_loadings for term in chart.parameters.recipe.terms):
        return []
    inverse = invert_information(information, sparse.eye_array(len(x), format="csr"))
    errors = np.where(inverse.on_ridge, np.inf, np.sqrt(np.abs(np.diag(inverse.covariance))))
    parameters, rng = chart.parameters, np.random.default_rng(0)
    # In these units the default start of a loading is about 1, at x = 0.
    at_zero = -(chart.origin / parameters.units.diagonal())[chart.leaders]
    unclear, factors = ~(np.abs(x - at_zero) > _CLEAR * errors), []
    for term, at in zip(parameters.recipe.terms, parameters.terms, strict=True):
        for k in np.unique(term.factor_of) if term.has_loadings else []:
            factors.append(np.flatnonzero(np.isin(chart.leaders, at.loadings[term.factor_of == k])))
    factors = [own for own in factors if len(own) > 1]
    if not any(unclear[own].mean() >= 0.25 for own in factors):
        return []
    loadings, size = np.concatenate(factors), parameters.family.typical_effect
    starts = np.zeros((_STARTS, len(x)))
    starts[:, loadings] = at_zero[loadings] + size * rng.normal(0.2, 0.7, (_STARTS, len(loadings)))
    starts[0, loadings] = at_zero[loadings] + size * np.where(unclear[loadings], 1.0, 0.1)
    return list(starts)
