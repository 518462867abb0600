"""Whether the model fits: as a whole, item by item, person by person and pair by pair."""

import numpy as np
import pandas as pd

from explirt.design.fitted import FittedDesign
from explirt.engine.rules import LAPLACE
from explirt.errors import AccuracyWarning, DataWarning, LimitError, ModelError, require_choice, warn
from explirt.inference.intervals import require_alpha
from explirt.measurement.dependence import dependence_frame, q3
from explirt.measurement.groups import person_groups
from explirt.measurement.item_fit import residual_fit
from explirt.measurement.likelihood_scores import likelihood_scores
from explirt.measurement.m2 import M2Test, require_size
from explirt.measurement.model_fit import Derivatives, limited_information
from explirt.measurement.person_fit import person_fit
from explirt.measurement.rows import person_weights
from explirt.measurement.s_x2 import s_x2
from explirt.measurement.sheet import Sheet, why_not_scored
from explirt.models.scoring import METHODS, Scoring
from explirt.numerics.threads import Threads


class FitStatistics(Scoring):
    """Checks of a measurement model against the fitted responses. None fills in a missing response."""

    def _sheet(self, group: np.ndarray, what: str) -> Sheet:
        sheet = Sheet(self.on(), self.latent_scale, group, what)
        if self.cov_type in ("cluster", "replicate"):
            warn(
                f"{what} takes persons as independent, so under clustering its p-values are too small.", AccuracyWarning
            )
        return sheet

    def _derivatives(self) -> Derivatives:
        return Derivatives.of(self.on(), self.model.chart.jacobian(self.estimate.x))

    def _theta(self, fitted: FittedDesign, method: str) -> np.ndarray:
        if method in ("ml", "wle"):
            return likelihood_scores(fitted, method == "wle")[0]
        return fitted.moments(self.posterior_rule(fitted) if method == "eap" else LAPLACE)[0]

    def m2(self, alpha: float = 0.1, by: str | pd.Series | None = None) -> M2Test:
        """Test the model against the moments of single items and pairs: M2 for binary items, and C2 for others.

        Each moment is taken over the persons who saw its items, with their weights and covariates. Responses must be
        missing by design or completely at random, so the test does not suit adaptive tests.

        Parameters
        ----------
        alpha : float
            One minus the level of the RMSEA's interval.
        by : str or Series, optional
            Persons' groups, as for `dif`, each tested on its own moments. By default these are the groups of
            ``gr(by=)``, and without that term all persons are pooled.

        Returns
        -------
        M2Test
            ``statistic``, ``df`` and ``pvalue``, with the RMSEA and its interval, SRMSR, CFI and TLI.
        """
        require_alpha(alpha)
        design, recipe = self._with_persons("M2").design, self.model.recipe
        require_size(len(design.items[1]))
        groups = [term.bar.by for term in recipe.terms if term.bar.by and recipe.is_integrated(term)]
        group = person_groups(design, groups[0] if by is None and groups else by)[0]
        return limited_information(self._sheet(group, "M2"), self._derivatives(), alpha)

    def item_fit(self, by: str | pd.Series | None = None, min_expected: float = 1.0) -> pd.DataFrame:
        """Judge each item by S-X2, infit, outfit and the RMSD.

        A statistic that does not suit the model is left out, with a warning that says why.

        Parameters
        ----------
        by : str or Series, optional
            Persons' groups, as for `dif`, such as countries, in each of which the items are judged.
        min_expected : float
            S-X2 merges score groups and categories until each cell expects this many persons.

        Returns
        -------
        DataFrame
            Indexed by item, or by group and item. ``n`` counts responses. ``s_x2``, ``df`` and ``pvalue`` compare the
            responses with those expected at each sum score, within booklets of at least 20 persons. ``infit`` and
            ``outfit`` are mean squares, near 1 for an item that fits. ``rmsd`` is the root mean square gap between
            the observed and the model's category curves, and ``mean_deviation`` that of the score, with its sign.
        """
        if not (pd.api.types.is_number(min_expected) and 0 < min_expected < np.inf):
            raise ModelError(f"min_expected={min_expected!r} must be a positive number.")
        fitted, items = self._with_persons("item_fit()"), self.item_view
        design, (group, labels) = fitted.design, person_groups(fitted.design, by)
        line = design.items[0] if by is None else group[design.units.codes] * len(items) + design.items[0]
        counts = None if design.counts is None else person_weights(design)[1][design.units.codes]
        parts = [pd.DataFrame({"n": np.bincount(line, counts, len(labels) * len(items)).astype(int)})]
        with Threads(1):
            try:
                parts.append(s_x2(self._sheet(group, "S-X2"), self._derivatives(), min_expected))
            except (ModelError, LimitError) as reason:
                also = " and the RMSD" * bool(why_not_scored(design))
                warn(f"item_fit() leaves out S-X2{also}. {reason}", DataWarning)
            parts.append(residual_fit(fitted, self.latent_scale, items, self.posterior_rule(fitted), group))
        frame = pd.concat(parts, axis=1)
        tables = [frame[g * len(items) : (g + 1) * len(items)].set_axis(items.labels) for g in range(len(labels))]
        frame = tables[0] if by is None else pd.concat(tables, keys=labels)
        return frame[frame["n"] > 0]

    def person_fit(self, method: str = "map", data: object = None) -> pd.DataFrame:
        """Judge whether each person's responses are as likely as the model expects.

        Parameters
        ----------
        method : {"map", "eap", "ml", "wle"}
            The estimate of the person's place at which the responses are judged.
        data : DataFrame, optional
            Responses of other persons.

        Returns
        -------
        DataFrame
            Indexed by person: ``n`` responses, ``infit``, ``outfit``, the standardised log-likelihood ``lz``, and
            ``lz_star``, which has Snijders' correction for the estimated place and is about standard normal. Its
            ``pvalue`` is small for unlikely responses. Counts and reals get only the mean squares, with a warning.
        """
        require_choice("method", method, METHODS)
        fitted = self._with_persons("person_fit()", data)
        if reason := why_not_scored(fitted.design):
            warn(f"person_fit() leaves out lz, which {reason}.", DataWarning)
        return person_fit(fitted, self._theta(fitted, method))

    def local_dependence(self) -> pd.DataFrame:
        """Look for pairs of items that have more in common than the factors explain.

        Returns
        -------
        DataFrame
            Indexed by the pairs that at least ten persons saw, whom ``n`` counts. ``q3`` correlates the residuals at
            the EAP scores; it is slightly negative under a true model, and ``q3_adjusted`` is less its mean. ``chi2``,
            ``df`` and ``pvalue`` test the pair's two-way table, conservatively, and ``sign`` is 1 where the items
            covary more than expected. Where that test does not suit the model it is left out, with a warning.
        """
        fitted = self._with_persons("local_dependence()")
        labels = fitted.design.items[1]
        found = q3(fitted, self._theta(fitted, "eap"))
        with Threads(1):
            try:
                return dependence_frame(labels, *found, self._sheet(person_groups(fitted.design, None)[0], "The test"))
            except (ModelError, LimitError) as reason:
                warn(f"local_dependence() leaves out the chi-square. {reason}", DataWarning)
        return dependence_frame(labels, *found, None)
