"""Plausible values of a GLMM."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.design.fitted import FittedDesign
from explirt.errors import DataWarning, ModelError, listing, require_count, warn
from explirt.measurement.plausible import plausible_values, require_few_values, with_silent_persons
from explirt.measurement.scale import level_of_cells, require_person_factors
from explirt.models.prediction import GLMMPrediction
from explirt.models.scoring import Scoring
from explirt.numerics.threads import Threads


def _warn_of_groups_outside_the_factors(fitted: FittedDesign) -> None:
    """A school's effect is not multiplied by the loadings, so it has no place on the scale of a load() factor."""
    design, recipe, outside = fitted.design, fitted.design.recipe, []
    for t in fitted.crossed if any(term.has_loadings for term in recipe.terms) else ():
        grouping, level = recipe.grouping_of(recipe.terms[t]), level_of_cells(fitted, t)[design.cells.codes]
        holds_whole_persons = np.array_equal(level, level[design.units.first][design.units.codes])
        if holds_whole_persons and not set(grouping) & set(recipe.roles.item):
            outside.append(":".join(grouping))
    if outside:
        warn(
            f"The effects of {listing(outside)} are no part of a load() factor, so the values leave out those "
            "differences, and clustered errors from them are far too small. Draw from a model without load(), or "
            'use latent_regression= with cov_type="cluster" in place of those effects.',
            DataWarning,
        )


class PlausibleValues(GLMMPrediction, Scoring):
    """Draws from the persons' posteriors."""

    def plausible_values(
        self, n: int = 10, *, data: Any = None, seed: Any = None, n_jobs: int | None = None
    ) -> pd.DataFrame:
        """Draw each person's place on the latent scale from its posterior, for analyses that `explirt.pool` combines.

        The scale is that of `scores`. The draws are independent and continuous, and do not assume a normal
        posterior. Only differences that the model holds survive in them, so put the covariates of later analyses
        into it. The parameters are taken as known. Without ``load()``, the effects of groups of persons, such as
        schools, are drawn too.

        Parameters
        ----------
        n : int
            Draws for each person.
        data : DataFrame, optional
            Other persons, laid out as the fitted data. In either frame a person whose responses are all missing
            gets draws from the distribution that their covariates give.
        seed : int or Generator, optional
        n_jobs : int, optional
            Threads; all cores by default. The draws do not depend on it.

        Returns
        -------
        DataFrame
            Indexed by person, with the columns ``theta_1``, ``theta_2`` and so on for each factor. Columns that end
            in the same number are one joint draw.
        """
        require_count("n", n)
        fitted, rng, model = self._on_rows(data, responses=True), np.random.default_rng(seed), self.model
        require_person_factors(fitted, "plausible_values()")
        if self.latent_scale.nested and not self._has_data():
            raise ModelError(
                "Plausible values also draw the effects of the persons' groups, which needs the fitted data. Keep "
                "them when saving, or use scores()."
            )
        _warn_of_groups_outside_the_factors(fitted)
        if (everyone := with_silent_persons(fitted.design)) is not None:
            fitted = self._on_rows(everyone, responses=True)
        require_few_values(n, len(fitted.design.units.first) * len(fitted.factors))
        with Threads(n_jobs) as threads:
            crossed_draws = []
            if self.latent_scale.nested:
                beta = model.chart.coefficients(self.estimate.x)
                drawn = model.likelihood(threads).draw_effects(beta, self.estimate.rule, n, rng)
                crossed_draws = [dict(zip(fitted.crossed, effects, strict=True)) for effects in drawn]
            return plausible_values(fitted, self.latent_scale, n, rng, threads, crossed_draws)
