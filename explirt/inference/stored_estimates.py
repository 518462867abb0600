"""An estimate on the scale that users see, and back in whatever coordinates this release's optimiser has."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from explirt.design.chart import Chart
from explirt.design.matrices import scatter
from explirt.engine.fit import Estimate
from explirt.engine.rules import Rule

_PLAIN = {
    "objective": "value",
    "converged": "converged",
    "iterations": "iterations",
    "last_refinement": "change",
    "integration_error": "error",
    "accurate": "accurate",
    "rival_maxima": "rivals",
}


def congruent(matrix: sparse.csr_array, square: np.ndarray) -> np.ndarray:
    """Give ``matrix @ square @ matrix.T``."""
    return np.asarray(matrix @ (matrix @ square).T)


def inverse_jacobian(chart: Chart, x: np.ndarray, boundary: list[str]) -> sparse.csr_array:
    """Differentiate x in the parameters. A correlation on the boundary has no derivative, and counts as fixed."""
    parameters = chart.parameters
    rows = np.argsort(parameters.shown)[np.searchsorted(np.sort(parameters.shown), chart.leaders)]
    square, pieces = chart.params_jacobian(x)[rows], []
    moves = np.array([name.startswith("sd[") or name not in boundary for name in parameters.names])[rows]
    block = connected_components(square != 0, directed=False)[1]
    dense, order, lengths = square.toarray() * moves[:, None], np.argsort(block, kind="stable"), np.bincount(block)
    for length in np.unique(lengths):  # Blocks of one size are inverted together.
        at = order[lengths[block[order]] == length].reshape(-1, 1, length)
        part = dense[at.mT, at]
        sizes = np.abs(part).max(axis=2, keepdims=True).clip(1e-300)
        pieces.append((at.mT, rows[at], np.linalg.pinv(part / sizes, 1e-13) / sizes.mT * moves[at]))
    return scatter((len(chart), len(parameters.names)), pieces)


def store_estimate(chart: Chart, estimate: Estimate, boundary: list[str]) -> dict[str, Any]:
    """Give where the fit ended. The ``optimum`` differs from the reported values by their rounding to a boundary."""
    return {key: getattr(estimate, name) for key, name in _PLAIN.items()} | {
        "optimum": chart.params(estimate.x),
        "information": congruent(inverse_jacobian(chart, estimate.x, boundary).T, estimate.information),
        "rule": asdict(estimate.rule),
        "working_rule": asdict(estimate.working_rule),
    }


def restore_estimate(chart: Chart, stored: dict[str, Any], effects: list[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """Invert `store_estimate`."""
    x = chart.locate(stored["optimum"], "The saved fit")
    return Estimate(
        x=x,
        information=congruent(chart.params_jacobian(x).T, stored["information"]),
        rule=Rule(**stored["rule"]),
        working_rule=Rule(**stored["working_rule"]),
        effects=effects,
        **{name: stored[key] for key, name in _PLAIN.items()},
    )
