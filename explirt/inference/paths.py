"""The probability of a path through an item tree, averaged over random effects that its nodes share."""

import numpy as np
from scipy import special, stats

from explirt.design.table import cross
from explirt.inference.expectation import Expectation
from explirt.inference.predictor import Predictor, blocks

_POINTS = 2**14  # Their error is about 1e-4 over three nodes.


def averaged_paths(predictor: Predictor, branches: np.ndarray) -> np.ndarray:
    """Integrate the product of the branches' probabilities, by quasi-Monte Carlo over the nodes' predictors.

    Parameters
    ----------
    predictor : Predictor
        Of a frame with a row for each node of each response in turn.
    branches : ndarray of int, shape (categories, nodes)
        -1 where a category does not visit a node.

    Returns
    -------
    ndarray, shape (responses, categories)
        NaN for a response that lacks a covariate.
    """
    table, n_nodes = predictor.fitted.design.table, branches.shape[1]
    position = np.full(len(table.frame), -1)
    position[table.rows] = np.arange(len(table))
    rows = position.reshape(-1, n_nodes)
    complete, found = rows.min(axis=1) >= 0, np.full((len(rows), len(branches)), np.nan)
    if not complete.any():
        return found
    cases = predictor.cases.codes[rows[complete]]
    same, first = cross([(codes, len(predictor.sets)) for codes in cases.T], len(cases))
    cases, means = cases[first], predictor.moments(slice(None))[0]
    variances, axes = np.linalg.eigh(predictor.covariances(rows[complete][first]))
    roots = (axes * np.sqrt(np.maximum(variances, 0))[:, None])[..., ::-1]  # The best points go to the widest axes.
    z = special.ndtri(stats.qmc.Sobol(n_nodes, seed=0).random(_POINTS) + 2.0**-31).T
    expectation, parts = Expectation(predictor.fitted, "prob"), []
    for at in blocks(len(cases), 4):
        eta = means[cases[at], None] + roots[at] @ z
        sets = np.repeat(predictor.sets[cases[at]], _POINTS)
        chances = expectation(sets, eta.ravel(), np.zeros(eta.size)).value.reshape(*eta.shape, -1)
        paths = [chances[:, path >= 0, :, path[path >= 0]].prod(axis=0).mean(axis=1) for path in branches]
        parts.append(np.column_stack(paths))
    found[complete] = np.concatenate(parts)[same]
    return found
