"""Predictions, residuals, simulation and marginal effects of a GLMM."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from explirt.design.fitted import FittedDesign
from explirt.design.parameters import SPREAD
from explirt.errors import DataWarning, ModelError, require_choice, warn
from explirt.inference.expectation import Expectation
from explirt.inference.margins import Changes, estimate_margins
from explirt.inference.margins_table import Margins
from explirt.inference.moving_modes import Moves, crossed_moves, moving_modes
from explirt.inference.paths import averaged_paths
from explirt.inference.prediction import by_row, predicted, require_row_by_row, require_seen_cells, residuals, simulated
from explirt.inference.prediction_error import PredictionResults, with_errors
from explirt.inference.predictor import Estimates, Predictor, estimated_effects
from explirt.inference.variables import default_variables
from explirt.models.intervals import GLMMIntervals
from explirt.numerics.threads import Threads


class GLMMPrediction(GLMMIntervals):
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

    def _on_rows(self, data: Any, responses: bool = False) -> FittedDesign:
        """Give `on`, having checked that the fit can speak for these rows."""
        if data is None or not self._has_data():
            return self.on(data, responses)
        if "row_by_row" not in self._cache:
            require_row_by_row(self.on())
            self._cache["row_by_row"] = True
        fitted = self.on(data, responses)
        require_seen_cells(self.model.design, fitted.design)
        return fitted

    def _predictor(self, data: Any, effects: str) -> Predictor:
        require_choice("effects", effects, ["conditional", "zero", "average"])
        fitted = self._on_rows(data)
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

    def _averaged_paths(self, nodes: pd.DataFrame, branches: np.ndarray) -> np.ndarray:
        """Serve `ItemTree.probabilities`; see `averaged_paths`."""
        return averaged_paths(self._predictor(nodes, "average"), branches)

    def _directions(self) -> np.ndarray:
        """Give a root of ``cov_x``, whose columns are independent errors of the free coordinates."""
        if not np.isfinite(self.cov_x).all():
            raise ModelError("The fit has no covariance matrix, so nothing derived from it has a standard error.")
        variances, axes = np.linalg.eigh(self.cov_x)
        return np.asarray(axes[:, variances > 0] * np.sqrt(variances[variances > 0]))

    def _root(self, directions: np.ndarray) -> np.ndarray:
        """Carry the directions to the coefficients, with NaN for those that a robust covariance cannot judge."""
        model, x = self.model, self.estimate.x
        root, parameters = model.chart.jacobian(x) @ directions, model.parameters
        unjudged = np.isnan(self.bse) & ~np.isin(model.param_names, self.boundary + self.weakly_identified)
        at = parameters.shown[unjudged & (parameters.section[parameters.shown] != SPREAD)]
        if self.cov_type != "nonrobust" and len(at):
            root[parameters.coefficient_jacobian(model.chart.working(x))[:, at].nonzero()[0]] = np.nan
        return np.asarray(root)

    def _moves(self, predictor: Predictor, directions: np.ndarray, root: np.ndarray) -> Moves:
        """Say how the estimated effects that a predictor uses follow the parameters, which needs the fitted data."""
        if not self._has_data() or all(levels.max() < 0 for levels in predictor.levels.values()):
            return Moves({}, {})
        crossed, fitted = [], self.on()
        if fitted.crossed:
            with Threads() as threads:
                crossed = crossed_moves(self.model.likelihood(threads), self.model.chart, self.estimate, directions)
        persons = np.unique(predictor.levels[tuple(fitted.integrated)])
        return moving_modes(Predictor(fitted, self._modes()), persons[persons >= 0], root, crossed)

    def get_prediction(self, data: Any = None, which: str = "mean", effects: str = "conditional") -> PredictionResults:
        """Predict as `predict` does, with standard errors and intervals for the mean.

        The errors follow the fit's ``cov_type``. A conditional prediction also counts what is unknown about its
        random effects, which for a new level is their whole variance. Given the parameters, a person's effects
        follow those of their groups, and the effects of all other factors are taken as independent.

        Returns
        -------
        PredictionResults
            With ``predicted_mean``, ``se_mean``, ``conf_int()`` and ``summary_frame()``.
        """
        predictor, directions = self._predictor(data, effects), self._directions()
        expectation, root = Expectation(predictor.fitted, which), self._root(directions)
        moves = self._moves(predictor, directions, root) if effects == "conditional" else None
        return with_errors(predictor, expectation, root, moves, self._df, data is not None)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Mapping[str, Any] | None = None,
        dummy: bool = False,
        count: bool = False,
        *,
        variables: str | Sequence[str] | None = None,
        which: str = "mean",
        effects: str = "average",
        data: Any = None,
    ) -> Margins:
        """Estimate each variable's marginal effect on the mean response, averaged over rows and random effects.

        A variable is changed wherever it occurs: in interactions, transforms, random slopes, loadings, the latent
        regression and ``gr(by=)``. A factor or a boolean gives contrasts with its reference level. Rows count by
        their person's weight.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero"}
            The numeric variables keep their values, or are all set to this one. Factors are always averaged over.
        method : {"dydx", "eyex", "dyex", "eydx"}
            A slope, an elasticity or a semi-elasticity. A contrast is a difference, of logarithms under ``"ey"``.
        atexog : mapping, optional
            Column names, and the value that every row gets in each.
        dummy : bool
            Take the change from 0 to 1 for numeric variables that have no other values.
        count : bool
            Take half the change from x - 1 to x + 1 for other whole numbers, as statsmodels does.
        variables : str or list of str, optional
            By default those of the fixed part and the latent regression, but the item only if there is no other.
        which : {"mean", "linear", "prob"}
            As in `predict`.
        effects : {"average", "zero"}
        data : DataFrame, optional
            The rows to average over; by default those of the fit.

        Returns
        -------
        Margins
            With ``margeff``, ``margeff_se``, ``margeff_cov``, ``tvalues``, ``pvalues``, ``conf_int()``,
            ``summary_frame()`` and ``summary()``. The errors follow the fit's ``cov_type`` and take the covariates
            as given.
        """
        require_choice("effects", effects, ["average", "zero"])
        fitted = self._on_rows(data)
        changes = Changes(
            fitted.design, lambda rows: self._predictor(rows, effects), Expectation(fitted, which), method
        )
        changes.hold(at, atexog or {})
        changes.condense()
        names = default_variables(self.model.recipe) if variables is None else variables
        root = self._root(self._directions())
        found = estimate_margins(changes, [names] if isinstance(names, str) else names, dummy, count, root)
        options = {"at": at, "method": method, "which": which, "effects": effects}
        notes = [f"{name} is held at {value}." for name, value in (atexog or {}).items()]
        return Margins(*found, options, self._df, [*notes, self.cov_kwds["description"]])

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
        return simulated(self._on_rows(data), np.random.default_rng(seed), data is not None)
