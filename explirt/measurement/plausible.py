"""Plausible values (Mislevy, 1991): draws of each person's place on the latent scale from its posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from explirt.design.design import Design
from explirt.design.fitted import Effects, FittedDesign
from explirt.design.table import Table
from explirt.engine.draws import posterior_draws
from explirt.engine.likelihood import Likelihood
from explirt.errors import AccuracyWarning, DataError, DataWarning, LimitError, listing, warn
from explirt.inference.variables import factor_levels
from explirt.measurement.scale import LatentScale
from explirt.numerics.threads import Threads

_UNRELIABLE_SHARE = 0.1

MAX_VALUES = 200_000_000


def require_few_values(n: int, values_a_draw: int) -> None:
    """Refuse more plausible values than one call should hold in memory."""
    if n * values_a_draw > MAX_VALUES:
        raise LimitError(f"n={n} would make more than {MAX_VALUES:,} values. Take fewer at a time.")


def with_silent_persons(design: Design) -> pd.DataFrame | None:
    """Give a frame that also holds the persons whom a design left out, or None if there are none to add.

    A row that tells nothing about its person keeps their covariates, and borrows the rest from a complete row.
    """
    recipe, table, frame, unit = design.recipe, design.table, design.table.frame, list(design.recipe.roles.unit)
    left_out = np.ones(len(frame), bool)
    left_out[table.rows] = False
    if not left_out.any():
        return None
    everyone, rest = Table.read(frame, dict.fromkeys(unit, "person="), unit).classes(unit), np.flatnonzero(left_out)
    is_present = np.zeros(len(everyone.first), bool)
    is_present[everyone.codes[table.rows]] = True
    rest = rest[~is_present[everyone.codes[rest]] & frame[unit].take(rest).notna().all(axis=1).to_numpy()]
    if not len(rest):
        return None
    responses = list(recipe.spec.response_roles(frame.columns))
    names = list(recipe.spec.predictor_roles(frame.columns) | recipe.spec.group_roles())
    personal = [name for name in names if table.is_constant(name, design.units) and name not in recipe.roles.item]
    rows, levels = frame[names + [name for name in responses if name not in names]].take(rest), factor_levels(recipe)
    placed = rows[personal].notna().all(axis=1).to_numpy()
    for name in levels.keys() & personal:
        placed = placed & rows[name].isin(levels[name]).to_numpy()
    if lost := len(np.setdiff1d(everyone.codes[rest], everyone.codes[rest[placed]])):
        warn(f"{lost} persons get no values: they lack a covariate, or the fit did not see its level.", DataWarning)
    tells = rows.drop(columns=list(recipe.roles.optional)).notna().all(axis=1).to_numpy()[placed]
    own = np.r_[table.rows, rest[placed]]
    borrowed, answered = (
        np.r_[table.rows, np.where(tells, rest[placed], table.rows[0])],
        np.r_[[True] * len(table), tells],
    )
    columns = {name: frame[name].array.take(own if name in personal else borrowed) for name in rows}
    columns |= {name: frame[name].array.take(np.where(answered, own, -1), allow_fill=True) for name in responses}
    return pd.DataFrame(columns)


def _given_groups(
    fitted: FittedDesign, scale: LatentScale, drawn: Mapping[int, np.ndarray], rng: np.random.Generator
) -> FittedDesign:
    """Set the crossed effects to a draw. A new group in which nobody answered gets a draw from the population."""
    design, crossed = fitted.design, {t: found._replace(modes=drawn[t]) for t, found in fitted.crossed.items()}
    assert design.observed is not None
    for t in sorted({t for t, _, _ in scale.nested}):
        term = design.recipe.terms[t]
        grouping = design.recipe.grouping_of(term)
        level, groups = design.levels(grouping, crossed[t].labels), design.table.classes(grouping)
        labels = design.table.labels(grouping)
        if len(new := np.unique(groups.codes[(level < 0) & (design.observed.codes >= 0)])):
            raise DataError(
                f"The fit has no effect for {listing(labels[new])} in {':'.join(grouping)}, so their persons' "
                "posteriors depend on each other. Refit with those rows."
            )
        root = fitted.term_roots(t)[design.by_codes(term, groups.first)]
        modes, level = (root @ rng.standard_normal((*root.shape[:2], 1)))[..., 0], level[groups.first]
        modes[level >= 0] = drawn[t][level[level >= 0]]
        crossed[t] = Effects(labels, modes, np.zeros_like(root))
    return replace(fitted, crossed=crossed)


def plausible_values(
    fitted: FittedDesign,
    scale: LatentScale,
    n: int,
    rng: np.random.Generator,
    threads: Threads,
    crossed_draws: Sequence[Mapping[int, np.ndarray]] = (),
) -> pd.DataFrame:
    """Draw ``n`` places for each person; given ``crossed_draws``, one under each of those."""
    designs = (_given_groups(fitted, scale, drawn, rng) for drawn in crossed_draws) if crossed_draws else [fitted]
    parts, labels = [], fitted.design.unit_labels
    unreliable = np.zeros(len(labels), bool)
    for given in designs:
        draws, share = posterior_draws(Likelihood(given.patterns, threads), given.beta, 1 if crossed_draws else n, rng)
        parts.append(draws + scale.shift(given)[:, None])
        unreliable |= ~(share < _UNRELIABLE_SHARE) | np.isnan(draws[:, -1, 0])
    if unreliable.any():
        message = f"The posteriors of {listing(labels[unreliable])} are so far from normal that their draws may be off."
        warn(f"{message} Look for very large loadings or SDs, or use fewer dimensions.", AccuracyWarning)
    values = np.concatenate(parts, axis=1).swapaxes(1, 2).reshape(len(labels), -1)
    return pd.DataFrame(values, labels, [f"{name}_{draw + 1}" for name in fitted.factors for draw in range(n)])
