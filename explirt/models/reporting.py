"""What a GLMM's results report: the summary, item parameters, shares of variance and standardised effects."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from explirt.errors import ExplirtError, ModelError, require_choice
from explirt.inference import items, report
from explirt.inference.comparison import Nesting
from explirt.inference.nesting import find_nesting
from explirt.inference.summary import Summary
from explirt.models.estimates import GLMMEstimates

_FORMS = {"both": (), "slope_intercept": ("discrimination", "difficulty"), "difficulty": ("slope", "intercept")}

# What needs the fitted data, yet says nothing of any one person, and so is kept when the data are removed.
DIGESTS: dict[str, Callable[[Any], Any]] = {
    "data": lambda fit: report.describe_data(fit.model.design),
    "item_params": lambda fit: items.item_parameters(
        fit.on(), items.find_items(fit.model.design), fit.params, fit.cov_params_default
    ),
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
