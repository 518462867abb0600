"""Other starting values, for fits whose likelihood may have several maxima."""

import numpy as np
from scipy import sparse

from explirt.design.chart import Chart
from explirt.design.parameters import OWN, Parameters
from explirt.numerics.identification import invert_information

_STARTS = 8
_LOST = -4.0  # In logits from the start.
_LIKELY, _CLEAR = 2.0, 3.0  # A loading's distance from 0, in standard errors.


def _loadings_by_factor(parameters: Parameters) -> list[np.ndarray]:
    """List the positions of each factor's loadings."""
    terms = zip(parameters.recipe.terms, parameters.terms, strict=True)
    loaded = [(term.factor_of, at.loadings) for term, at in terms if term.has_loadings]
    return [loadings[factor_of == k] for factor_of, loadings in loaded for k in np.unique(factor_of)]


def other_starts(chart: Chart, x: np.ndarray, information: np.ndarray) -> list[np.ndarray]:
    """Propose starts where the fit at x gives reason to expect other maxima."""
    return [*_for_lost_asymptotes(chart, x), *_for_weak_factors(chart, x, information)]


def _for_lost_asymptotes(chart: Chart, x: np.ndarray) -> list[np.ndarray]:
    """Bring back the asymptotes that ran to 0 on the way. Their logits have no slope there to return by."""
    lost = (chart.parameters.section[chart.leaders] == OWN) & (x < _LOST)
    return [np.where(lost, 0.0, x)] if chart.parameters.recipe.spec.guessing and lost.any() else []


def _for_weak_factors(chart: Chart, x: np.ndarray, information: np.ndarray) -> list[np.ndarray]:
    """Propose starts if some factor leaves many of its items unexplained, since it might then turn to those."""
    if not any(term.has_loadings for term in chart.parameters.recipe.terms):
        return []
    inverse = invert_information(information, sparse.eye_array(len(x), format="csr"))
    errors = np.where(inverse.on_ridge, np.inf, np.sqrt(np.abs(np.diag(inverse.covariance))))
    parameters, rng = chart.parameters, np.random.default_rng(0)
    # In these units the default start of a loading is about 1, at x = 0.
    at_zero = -(chart.origin / parameters.units.diagonal())[chart.leaders]
    unlikely, unclear = (~(np.abs(x - at_zero) > distance * errors) for distance in (_LIKELY, _CLEAR))
    factors = [np.flatnonzero(np.isin(chart.leaders, loadings)) for loadings in _loadings_by_factor(parameters)]
    factors = [own for own in factors if len(own) > 1]
    doubtful = [own for own in factors if unlikely[own].mean() >= 0.25 or unclear[own].mean() >= 0.75]
    if not doubtful:
        return []
    loadings, size = np.concatenate(factors), parameters.family.typical_effect
    starts = np.zeros((_STARTS, len(x)))
    starts[:, loadings] = at_zero[loadings] + size * rng.normal(0.2, 0.7, (_STARTS, len(loadings)))
    starts[0, loadings] = at_zero[loadings] + size * np.where(unclear[loadings], 1.0, 0.1)
    # A weak factor often has a maximum for each item that it can attach itself to.
    alone = [(own, item) for own in doubtful for item in own if unclear[item]][:_STARTS]
    attached = np.tile(x, (len(alone), 1))
    for start, (own, item) in zip(attached, alone, strict=True):
        start[own] = at_zero[own] + size * np.where(own == item, 2.0, 0.05)
    return [*starts, *attached]
