"""Predictions, residuals, simulation and marginal effects of a GLMM."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import DataWarning, ModelError, require_choice, warn
from explirt.inference.expectation import Expectation
from explirt.inference.prediction import by_row, predicted, residuals, simulated
from explirt.inference.predictor import Estimates, Predictor, estimated_effects
from explirt.models.estimates import GLMMEstimates


class GLMMPrediction(GLMMEstimates):
    """What a fit says about responses."""

    def _has_data(self) -> bool:
        try:
            return self.model.design is not None
        except ModelError:
            return False

    def _modes(self) -> Estimates:
        """Give the estimated effects that the fit still has."""
        if not self._has_data():
            return {(t,): effects for t, effects in self.crossed_effects.items()}
        if "modes" not in self._cache:
            self._cache["modes"] = estimated_effects(self.on())
        return self._cache["modes"]  # type: ignore[no-any-return]

    def _predictor(self, data: Any, effects: str) -> Predictor:
        require_choice("effects", effects, ["conditional", "zero", "average"])
        fitted = self.on(data, responses=False)
        if effects != "conditional":
            return Predictor(fitted, {}, averaged=effects == "average")
        modes, recipe, given = self._modes(), self.model.recipe, fitted.design.table.columns
        known = {t for key, found in modes.items() if len(found.labels) for t in key}
        for group, positions in recipe.groupings.items():
            if positions[0] not in known and set(recipe.terms[positions[0]].bar.grouping) <= set(given):
                warn(
                    f"The effects of {group!r} were removed with the data, so all its levels count as new. Drop that "
                    'column, or choose effects="zero" or "average".',
                    DataWarning,
                )
        return Predictor(fitted, {key: found for key, found in modes.items() if len(found.labels)})

    def predict(self, data: Any = None, which: str = "mean", effects: str = "conditional") -> Any:
        """Predict the response of each row.

        Parameters
        ----------
        data : DataFrame, optional
            New rows, which need no response. By default the rows used in the fit.
        which : {"mean", "linear", "prob"}
            The mean, the linear predictor, or the probability of each category. The mean is the probability of a
            success in one trial, or the expected score in the response's own codes; labels count as 0, 1 and so on.
            A nominal response has no score, so its mean is the probabilities.
        effects : {"conditional", "zero", "average"}
            ``"conditional"`` uses the modes that `ranef` reports, and 0 for a level that the fit did not see, that is
            missing, or whose column is absent. ``"zero"`` sets every effect to 0, which describes a median person.
            ``"average"`` integrates over all of them, which describes the population. A latent regression counts
            under all three.

        Returns
        -------
        Series or DataFrame
            On the index of ``data``, with NaN where a covariate is missing. Probabilities have a column for each code.
        """
        predictor = self._predictor(data, effects)
        expectation = Expectation(predictor.fitted, which)
        return by_row(predicted(predictor, expectation), predictor.fitted.design, expectation.columns, data is not None)

    @property
    def fittedvalues(self) -> Any:
        """The mean of each row used in the fit, at the conditional modes."""
        return self.predict()

    @property
    def resid_response(self) -> Any:
        """Each response, or share of successes, less `fittedvalues`."""
        return residuals(self._predictor(None, "conditional"), pearson=False)

    resid = resid_response

    @property
    def resid_pearson(self) -> Any:
        """`resid_response` over the response's SD at the conditional modes."""
        return residuals(self._predictor(None, "conditional"), pearson=True)

    def simulate(self, seed: Any = None, *, data: Any = None) -> pd.Series:
        """Draw new random effects for every term, and new responses.

        Parameters
        ----------
        seed : int or Generator, optional
        data : DataFrame, optional
            Other rows, with their grouping columns. By default the rows used in the fit; under ``freq_weights`` each
            record gets one draw, so expand the records first to simulate every person.

        Returns
        -------
        Series
            In the response's own codes, on the rows' index. A binomial response is the number of successes.
        """
        return simulated(self.on(data, responses=False), np.random.default_rng(seed), data is not None)
