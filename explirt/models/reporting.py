"""What a GLMM's results report: the summary, item parameters, shares of variance and standardised effects."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas
from explirt.errors import DataError, ExplirtError, ModelError, listing, require_choice
from explirt.inference import items, new_items, report, shares
from explirt.inference.comparison import Nesting
from explirt.inference.derived import Derived
from explirt.inference.intervals import critical_value
from explirt.inference.nesting import find_nesting
from explirt.inference.summary import Summary
from explirt.models.estimates import GLMMEstimates

_FORMS = {"both": (), "slope_intercept": ("discrimination", "difficulty"), "difficulty": ("slope", "intercept")}


def _coefficients(fit: Any) -> shares.Coefficients:
    model, x = fit.model, fit.estimate.x
    beta = Derived(model.parameters.coefficients(model.chart.working(x)), model.chart.jacobian(x))
    padded = Derived.stack([beta, beta.constant(np.zeros(1))])
    return shares.Coefficients(model.design, model.parameters, padded, fit._coordinate_covariance())


def _standardized(fit: Any) -> dict[str, pd.DataFrame]:
    scale = fit.latent_scale
    nested = {t: scale.carriers(fit.on(), t) for t, _, _ in scale.nested}
    return shares.standardized_effects(_coefficients(fit), scale.columns, scale.direction, nested)


# What needs the fitted data, yet says nothing of any one person, and so is kept when the data are removed.
DIGESTS: dict[str, Callable[[Any], Any]] = {
    "data": lambda fit: report.describe_data(fit.model.design),
    "item_params": lambda fit: items.item_parameters(
        fit.on(), items.find_items(fit.model.design), fit.params, fit.cov_params_default
    ),
    "items": lambda fit: new_items.describe_items(fit.model.design),
    "explained_item_variance": lambda fit: shares.explained_item_variance(
        _coefficients(fit), items.find_items(fit.model.design)
    ),
    "variance_shares": lambda fit: shares.variance_shares(_coefficients(fit)),
    "standardized_effects": _standardized,
    "item_view": lambda fit: fit._describe_items(),
    "latent_population": lambda fit: fit._describe_population(),
}


class GLMMReports(GLMMEstimates):
    """Tables for readers."""

    _digests: Mapping[str, Any] = {}  # Filled when the data are removed; a refusal is kept as its message.

    def _from_data(self, name: str, required: bool = True) -> Any:
        """Give one of `DIGESTS`. If the model has no such thing, raise, or give None where it is not required."""
        try:
            found = self._digests[name] if name in self._digests else DIGESTS[name](self)
            if isinstance(found, str):
                raise ModelError(found)
        except ExplirtError:
            if required:
                raise
            return None
        return found.copy()

    def _coordinate_covariance(self) -> np.ndarray:
        """Give ``cov_x``, with NaN for the variance of what moves a parameter that has no standard error."""
        lacking = np.isnan(self.bse) & ~np.isin(self.model.param_names, self.boundary)
        lacking &= ~np.char.startswith(self.model.param_names, "corr[") | (not self.boundary)  # Beside an SD of 0.
        own = np.isin(self.model.chart.leaders, self.model.parameters.shown[lacking])
        return np.asarray(self.cov_x + np.diag(np.where(own, np.nan, 0.0)))

    @property
    def is_density(self) -> bool:
        """Whether the likelihood is a density, which cannot be compared with a probability."""
        return bool(self.model.family.support == "reals")

    def _nesting(self, restricted: Any) -> Nesting:
        if restricted.kind != self.kind:
            return Nesting("none", "only one of the models is a GLMM")
        if self._digests or restricted._digests:
            return Nesting("refused", "Whether the models are nested depends on the fitted data, which were removed.")
        nesting = find_nesting(self, restricted)
        if nesting.kind == "none":
            return nesting
        if self.model.chart.priors or restricted.model.chart.priors:
            reason = "estimates under priors do not maximise the likelihood, so there is no chi-square reference"
            return Nesting("irregular", reason)
        try:
            return replace(nesting, scaling=self._lr_scaling(restricted))  # type: ignore[attr-defined]
        except ModelError as error:
            return Nesting("refused", str(error))

    def summary(self, alpha: float = 0.05, full: bool = False) -> Summary:
        """Summarise the fit.

        Parameters
        ----------
        alpha : float
            One minus the level of the intervals.
        full : bool
            List every parameter by name. By default those of single items appear only in the item table, and a
            table stops after 120 rows.

        Returns
        -------
        Summary
            Print it, or call ``as_text``, ``as_html`` or ``as_latex``. ``frames`` holds its tables.
        """
        return report.summarize(self, alpha, full)

    def item_params(self, form: str = "both") -> pd.DataFrame:
        """Return each item's parameters, with standard errors by the delta method.

        The item's predictor is ``slope * theta + intercept = discrimination * (theta - difficulty)``, so the
        intercept is an easiness. It sums the terms that describe items, a random item effect included; covariates
        that vary within an item count as 0. No constant such as 1.7 is applied.

        Parameters
        ----------
        form : {"both", "slope_intercept", "difficulty"}

        Returns
        -------
        DataFrame
            Indexed by item, and by any factor that changes an item's parameters. The estimates come first, then
            columns that end in ``_se``.

            - Several factors each have a ``slope[factor]``. The discrimination is then the length of the vector
              of loadings (Reckase, 2009); without ``load()`` it is the slope on the item's first factor.
            - An ordinal item has ``intercept[1/2]`` and ``difficulty[1/2]`` for each step, NaN where it lacks one.
            - A nominal item has all four for each category, against its first.
            - ``guess`` is the lower asymptote.
        """
        require_choice("form", form, _FORMS)
        table = self._from_data("item_params")
        return table.loc[:, [not name.startswith(_FORMS[form]) for name in table.columns]]

    def explained_item_variance(self) -> pd.DataFrame:
        """Return how much of the variance of the items' easiness their covariates explain.

        The model needs random item effects, such as ``(1 | item)``. The items' covariates are taken as fixed.

        Returns
        -------
        DataFrame
            ``estimate`` and ``se`` of ``explained``, the variance over items of their fixed part; ``residual``, that
            of their random effects; ``total``; and ``share_explained``.
        """
        return self._from_data("explained_item_variance")

    def variance_shares(self) -> pd.DataFrame:
        """Return each grouping factor's share of the variance that the fixed part leaves on the link's scale.

        Returns
        -------
        DataFrame
            A row for each grouping factor, with standard errors in columns that end in ``_se``. ``variance`` is
            what it adds to the predictor of an average row. ``share`` is its part of the latent variance: that of
            persons, of groups of persons and of groups within persons. It is NaN for a factor that crosses
            persons, such as items. ``share_of_all`` counts those too. Neither counts the response's own noise.
        """
        return self._from_data("variance_shares")

    def predict_difficulty(self, data: Any, alpha: float = 0.05) -> pd.DataFrame:
        """Predict the difficulty of new items from their covariates, in a model with random item effects.

        Parameters
        ----------
        data : DataFrame
            A row for each item, with the item covariates. An item or a group of items that the fit has seen keeps
            its estimated effect; give a new item a new id, or leave the column out.
        alpha : float
            One minus the level of the intervals.

        Returns
        -------
        DataFrame
            ``difficulty``, as in `item_params`, ``se``, ``lower`` and ``upper``, indexed like ``data`` and for
            ordinal items by the step too. The interval allows for the item's own effect and for the error of the
            coefficients. As in a regression on the items, it is a t interval with a corrected residual variance.
        """
        known, frame = self._from_data("items"), as_pandas(data)
        fitted = self.on(frame.assign(**known["fillers"]), responses=False)
        if len(fitted.design.table) < len(frame):
            raise DataError(f"Some items lack {listing(fitted.design.table.missing)}. Fill these in, or drop them.")
        new = items.Items(np.arange(len(frame)), frame.index, known["variables"])
        table = items.item_parameters(fitted, new, self.params, self.cov_params_default)
        return new_items.new_item_difficulties(table, known["count"], known["df"], alpha)

    def standardized_effects(self, sd: str = "total", alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects of person covariates in standard deviations of the latent factor.

        These are the coefficients of ``latent_regression`` and, without ``load()``, the fixed effects that are
        constant within person. The covariates keep their own units.

        Parameters
        ----------
        sd : {"total", "residual"}
            The factor's SD over all persons, with their weights, or what the covariates leave of it. Groups' own
            variances are averaged, and effects of groups of persons count where they are on the latent scale.
        alpha : float
            One minus the level of the intervals.

        Returns
        -------
        DataFrame
            By factor and covariate: the raw ``effect``, the ``sd``, and their ratio as ``estimate``, with ``se``,
            ``lower`` and ``upper``. These allow for the error of the SD, and take the covariates as fixed.
        """
        require_choice("sd", sd, ["total", "residual"])
        table = self._from_data("standardized_effects")[sd]
        margin = critical_value(alpha, self._df) * table["se"]  # type: ignore[attr-defined]
        return table.assign(lower=table["estimate"] - margin, upper=table["estimate"] + margin)
