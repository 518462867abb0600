"""A person's place on the latent scale: theta, plus the other parts of the predictor that belong to the person."""

from typing import NamedTuple

import numpy as np

from explirt.design.design import Design
from explirt.design.encoding import terms_of
from explirt.design.fitted import FittedDesign
from explirt.design.naming import latent_name
from explirt.errors import DataError, ModelError, listing


class LatentScale(NamedTuple):
    """What a score includes besides theta. It is learnt from the fitted data, so new persons are placed alike.

    Attributes
    ----------
    direction : tuple of int
        The factors that together add 1 to every row: the person intercept, or dimensions that partition the rows.
    columns : tuple of int
        The fixed effects that are constant within person, the intercept aside.
    nested : tuple of (int, int, int)
        Effects of groups of persons: the term, its factor, and the person's factor that it adds to. That is -1 for
        an effect which is constant within person, and so follows ``direction``.
    """

    direction: tuple[int, ...] = ()
    columns: tuple[int, ...] = ()
    nested: tuple[tuple[int, int, int], ...] = ()

    def by_cell(self, fitted: FittedDesign) -> np.ndarray:
        """Give the shift as cells by theta. Times the slopes, it is the person's share of the intercepts."""
        design, columns = fitted.design, list(self.columns)
        shift = np.zeros(fitted.slopes.shape)
        if columns:
            shift[:, list(self.direction)] += (design.fixed[:, columns] @ fitted.beta[columns])[:, None]
        for t in sorted({t for t, _, _ in self.nested}):
            modes = np.pad(fitted.crossed[t].modes, [(0, 1), (0, 0)])[level_of_cells(fitted, t)]
            shift += (self.carriers(fitted, t) @ modes[..., None])[..., 0]
        return shift

    def carriers(self, fitted: FittedDesign, t: int) -> np.ndarray:
        """Give the shift for a unit of each effect of a nested term, as cells by theta by effects."""
        slopes = fitted.term_slopes(t)
        carriers = np.zeros((*fitted.slopes.shape, slopes.shape[1]))
        for term, k, factor in self.nested:
            if term == t and factor < 0:
                carriers[:, list(self.direction), k] = slopes[:, k, None]
            elif term == t:
                carriers[:, factor, k] = 1.0
        return carriers

    def shift(self, fitted: FittedDesign) -> np.ndarray:
        """Give what to add to theta, as persons by theta, in the order of `Design.unit_labels`."""
        design = fitted.design
        if not (self.columns or self.nested):
            return np.zeros((len(design.units.first), len(fitted.factors)))
        by_cell = self.by_cell(fitted)
        if len(varying := _varying(design, by_cell.sum(axis=1))):
            raise DataError(
                "A covariate or group that was constant within person in the fit varies for "
                f"{listing(design.unit_labels[varying])}. Give each person one value."
            )
        return np.asarray(by_cell[design.cells.codes[design.units.first]])

    def intercepts(self, fitted: FittedDesign) -> np.ndarray:
        """Give each cell's predictor for a person at 0 on the latent scale."""
        return np.asarray(fitted.intercepts - np.sum(fitted.slopes * self.by_cell(fitted), axis=1))

    def prior_means(self, fitted: FittedDesign) -> np.ndarray:
        """Give each person's expected place, before any response."""
        design = fitted.design
        return np.asarray(fitted.means[design.profiles.codes[design.units.first]] + self.shift(fitted))


def level_of_cells(fitted: FittedDesign, t: int) -> np.ndarray:
    """Find each cell's level of a crossed term among those of the fit; -1 if it is new."""
    design, recipe = fitted.design, fitted.design.recipe
    return np.asarray(design.levels(recipe.grouping_of(recipe.terms[t]), fitted.crossed[t].labels)[design.cells.first])


def require_person_factors(fitted: FittedDesign, what: str) -> None:
    """Refuse a model whose integrated factors are not the person's own."""
    roles = fitted.design.recipe.roles
    if not fitted.integrated:
        raise ModelError(f"{what} needs a random effect for the person. Add one, such as (1 | person).")
    if set(roles.unit) != set(roles.person):
        person, unit = ":".join(roles.person), ":".join(roles.unit)
        raise ModelError(
            f"{what} needs the effects of {person} to be the innermost ones, but here those are of {unit}. Write "
            f"effects within a person as slopes, as in (0 + testlet || {person}), or use ranef({person!r})."
        )


def _varying(design: Design, by_cell: np.ndarray) -> np.ndarray:
    """List the persons within whom a quantity varies."""
    by_row, units = by_cell[design.cells.codes], design.units
    gap = np.abs(by_row - by_row[units.first][units.codes])
    return np.unique(units.codes[gap > 1e-10 * np.abs(by_cell).max()])


def _direction(fitted: FittedDesign) -> tuple[int, ...]:
    slopes = fitted.slopes
    ends = np.cumsum([0, *(len(fitted.design.recipe.terms[t].factors) for t in fitted.integrated)])
    singles, terms = [range(k, k + 1) for k in range(ends[-1])], map(range, ends[:-1], ends[1:])
    candidates = [*singles, *terms, range(ends[-1])]
    return next((tuple(factors) for factors in candidates if np.allclose(slopes[:, factors].sum(axis=1), 1)), ())


def learn_scale(fitted: FittedDesign) -> LatentScale:
    """Find, in the fitted data, what belongs to a person's place."""
    design, recipe = fitted.design, fitted.design.recipe
    if not fitted.integrated or any(term.has_loadings for term in recipe.terms):
        return LatentScale()
    direction, columns, nested, rng = _direction(fitted), [], [], np.random.default_rng(0)
    for term, at in recipe.fixed.term_columns.items():
        names = {name for factor in terms_of(recipe.fixed.text)[term] for name in factor.names}
        # A random combination of columns is constant only if each of them is.
        about_persons = direction and names and not names & set(recipe.roles.item)
        if about_persons and not len(_varying(design, design.fixed[:, at] @ rng.uniform(1, 2, len(at)))):
            columns += at
    for t in fitted.crossed:
        grouping = recipe.grouping_of(recipe.terms[t])
        if set(grouping) & set(recipe.roles.item) or len(_varying(design, level_of_cells(fitted, t) + 1.0)):
            continue
        for k, (name, slope) in enumerate(zip(recipe.terms[t].factors, fitted.term_slopes(t).T, strict=True)):
            if direction and not len(_varying(design, slope)):
                nested.append((t, k, -1))
            elif latent_name(name) in fitted.factors:
                nested.append((t, k, fitted.factors.index(latent_name(name))))
    return LatentScale(direction, tuple(columns), tuple(nested))
