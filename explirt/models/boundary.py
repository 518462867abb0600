"""Estimates at the edge of their range, and estimates that the data hardly determine."""

import numpy as np
from scipy import sparse

from explirt.design.chart import Chart
from explirt.design.parameters import OWN
from explirt.engine.search import RUNAWAY
from explirt.numerics.identification import Inverse

# In units of an ordinary effect on the link's scale.
_NO_SPREAD, _HUGE_ERROR = 2e-3, 15.0


def find_boundary(chart: Chart, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the parameters with those at an edge put exactly on it, mark these, and mark undefined correlations."""
    parameters, w = chart.parameters, chart.working(x)
    natural = parameters.natural(w)
    on_edge, undefined = np.zeros((2, len(w)), bool)
    if parameters.family.support != "reals":  # An asymptote or an overdispersion that runs to 0.
        on_edge |= (parameters.section == OWN) & (natural < 1e-5)
    for term, at in zip(parameters.recipe.terms, parameters.terms, strict=True):
        n_sds, pairs = at.structure.n_sds, at.structure.correlation.labels(term.factors)
        for spreads in at.spreads:
            sds, links, root = spreads[:n_sds], spreads[n_sds:], at.structure.root(w[spreads])
            on_edge[sds] = vanished = (natural[sds] < _NO_SPREAD * np.diag(at.whitening)[:n_sds]) & ~chart.is_fixed[sds]
            gone = {name for name, flag in zip(term.factors, np.resize(vanished, len(root)), strict=True) if flag}
            undefined[links] = [bool(gone & set(pair)) or vanished.all() for pair in pairs]
            left = np.linalg.solve(at.whitening, root)[~np.resize(vanished, len(root))]
            left = left / np.maximum(np.linalg.norm(left, axis=1, keepdims=True), 1e-300)
            if len(links) and len(left) > 1 and np.linalg.svd(left, compute_uv=False)[-1] < _NO_SPREAD:
                perfect = np.abs(natural[links]) > 1 - 1e-4
                on_edge[links] = (perfect if perfect.any() else True) & ~undefined[links]
                if np.array_equal(at.whitening, np.diag(np.diag(at.whitening))):
                    natural[links] = np.where(perfect & ~chart.is_fixed[links], np.sign(natural[links]), natural[links])
            natural[sds[vanished]] = 0.0
    on_edge, undefined = on_edge & ~chart.is_fixed, undefined & ~chart.is_fixed
    natural[undefined] = 0.0
    # A fixed value as it was given, not its image under two maps, which differs in the last bits.
    natural = np.where(chart.is_fixed, chart.constraints.given, natural)
    return natural[parameters.shown], on_edge[parameters.shown], undefined[parameters.shown]


def find_weak(chart: Chart, x: np.ndarray, params: np.ndarray, variances: np.ndarray, inverse: Inverse) -> np.ndarray:
    """Mark the parameters on a ridge, with a huge standard error, or run off to a huge slope."""
    parameters, shown = chart.parameters, chart.parameters.shown
    moves = sparse.hstack([parameters.units, chart.working_jacobian(x) - chart.directions])
    units, reach = np.sqrt((moves * moves).sum(axis=1)), np.zeros(len(chart.origin))
    for at in parameters.terms:
        units[at.spreads], units[at.spreads[:, : at.structure.n_sds]] = 1.0, at.sd_units
    units[parameters.section == OWN] = np.inf if parameters.family.support == "reals" else 1.0
    reach[chart.leaders] = np.abs(x) / chart.limits
    errors = np.sqrt(np.abs(variances))
    could_be_zero, errors = np.abs(params) < 2 * errors, errors / units[shown]
    runaway = (reach[shown] > RUNAWAY) | ((reach[shown] > RUNAWAY / 2) & could_be_zero)
    inflated = (errors > _HUGE_ERROR) | ((inverse.inflation > 1000) & (errors > 1))
    # Where no loading is told apart from 0, a factor may attach itself to any one item.
    is_loading = np.isin(shown, [position for at in parameters.terms for position in at.loadings])
    idle = is_loading & (is_loading.sum() > 1) & could_be_zero[is_loading].all()
    return np.asarray(inverse.on_ridge | runaway | inflated | idle)
