"""How the estimated random effects follow the parameters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from explirt.design.chart import Chart
from explirt.design.design import Design
from explirt.design.fitted import FittedDesign
from explirt.engine.fit import Estimate
from explirt.engine.likelihood import Likelihood
from explirt.inference.predictor import estimated_effects

_STEP = 0.01  # Of a direction, or of a free coordinate if that is less.


def _only_persons(fitted: FittedDesign, persons: np.ndarray) -> FittedDesign:
    design = fitted.design
    rows = design.table.rows[np.isin(design.units.codes, persons)]
    fitted = replace(fitted, design=Design.replay(design.recipe, design.table.frame.take(rows), True), arranged=None)
    return replace(fitted, arranged=fitted.patterns)


def moving_modes(
    fitted: FittedDesign,
    likelihood: Likelihood,
    chart: Chart,
    estimate: Estimate,
    directions: np.ndarray,
    levels: Mapping[tuple[int, ...], np.ndarray],
) -> dict[tuple[int, ...], np.ndarray]:
    """Differentiate the modes along directions of the free coordinates, by finding them anew.

    Returns
    -------
    dict
        For each key of ``levels``, an array of levels by effects by directions, of which those levels are filled in.
    """
    wanted = {key: np.unique(used[used >= 0]) for key, used in levels.items() if used.max() >= 0}
    found_at, steps = dict(wanted), _STEP / np.maximum(np.abs(directions).max(axis=0, initial=0), 1)
    persons = wanted.get(tuple(fitted.integrated))
    if not fitted.crossed and persons is not None and 2 * len(persons) < len(fitted.design.units.first):
        fitted, found_at = _only_persons(fitted, persons), {tuple(fitted.integrated): np.arange(len(persons))}

    def modes_at(x: np.ndarray) -> dict[tuple[int, ...], np.ndarray]:
        beta = chart.coefficients(x)
        moved = zip(fitted.crossed.items(), likelihood.effects(beta, estimate.rule), strict=True)
        crossed = {t: effects._replace(modes=modes) for (t, effects), (modes, _) in moved}
        there = estimated_effects(replace(fitted, beta=beta[chart.n_effects :], crossed=crossed))
        return {key: there[key].modes[at] for key, at in found_at.items()}

    start = modes_at(estimate.x)
    moves = {key: np.zeros((at[-1] + 1, start[key].shape[1], len(steps))) for key, at in wanted.items()}
    for j, step in enumerate(steps):
        for key, modes in modes_at(estimate.x + step * directions[:, j]).items():
            moves[key][wanted[key], :, j] = (modes - start[key]) / step
    return moves
