"""The part of a GLMM's results that tests for differential item functioning."""

from typing import Any

import pandas as pd

from explirt.engine.rules import ladder
from explirt.errors import ModelError, require_choice
from explirt.inference.refits import refined_itself
from explirt.inference.sampling import Sampling, read_sampling
from explirt.measurement import dif
from explirt.measurement.dif_model import Widened
from explirt.measurement.dif_tests import Tester
from explirt.measurement.groups import compared_groups
from explirt.models.scoring import Scoring
from explirt.numerics.threads import Threads


class GroupComparison(Scoring):
    """Tests and effect sizes of differential item functioning."""

    def dif(
        self,
        by: str | pd.Series,
        method: str = "score",
        *,
        items: Any = None,
        anchors: Any = None,
        purify: bool = False,
        alpha: float | None = None,
        reference: Any = None,
        adjust: str = "holm",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Test whether each item works alike in all groups, for persons of equal ability.

        Each group gets its own means and covariances of the factors, whether or not the fit has them. Sampling
        weights, and the clusters or replicates of the fit's ``cov_type``, are allowed for.

        Parameters
        ----------
        by : str or Series
            A column of the fitted data that holds each person's group, or the groups indexed by person as `scores`
            is. The model need not use them.
        method : {"score", "lr"}
            Score tests need one fit for all items; likelihood-ratio tests refit for each.
        items : list, optional
            The items to test. By default all, or with ``anchors`` all the others.
        anchors : list, optional
            Items trusted to have no DIF; the others are free in each group. By default all but the tested item.
        purify : bool
            Take the anchor with the clearest DIF out of the anchors, until none is significant.
        alpha : float, optional
            The level at which ``purify`` judges the adjusted p-values; 0.05 by default.
        reference : optional
            The group that the others are measured against; the first by default.
        adjust : {"holm", "bonferroni", "fdr_bh", "fdr_by"}
            How p-values are adjusted over the items, as in statsmodels' ``multipletests``.
        n_jobs : int, optional
        progress : bool, optional

        Returns
        -------
        DataFrame
            By item. ``statistic``, ``df``, ``pvalue`` and ``pvalue_adj`` test for DIF of either kind. With the prefix
            ``uniform_`` they test a shift of the predictor, and with ``nonuniform_`` a change in slope given a shift.
            Then come the ``group`` whose curve lies farthest from the reference's, and its effects as in
            `dif_effects`; the ``method`` used, which is ``"lr"`` where DIF is too large for a score test; and whether
            the item was an ``anchor`` for the others.
        """
        return self._screen(by, method, items, anchors, purify, alpha, reference, adjust, n_jobs, progress)[0]

    def dif_effects(
        self,
        by: str | pd.Series,
        method: str = "score",
        *,
        items: Any = None,
        anchors: Any = None,
        purify: bool = False,
        alpha: float | None = None,
        reference: Any = None,
        adjust: str = "holm",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Estimate the size of DIF for each item and group; the arguments are those of `dif`.

        Under ``method="score"`` the estimates are one or two Newton steps from no DIF.

        Returns
        -------
        DataFrame
            By item and group. ``uniform`` is the shift of the predictor if the slope is shared, so positive where
            the item is easier than for the reference group, and ``nonuniform`` the change in the slope's size; each
            has an ``_se``. ``signed`` and ``unsigned`` are the mean, and the mean absolute, difference in expected
            score over the group's abilities. ``intercept`` and ``slope`` give the group's own curve, and ``mean`` and
            ``sd`` its abilities, along the direction that the item measures.
        """
        if adjust != "holm" and not purify:
            raise ModelError("The effects have no p-values, so adjust= is used only with purify=True.")
        return self._screen(by, method, items, anchors, purify, alpha, reference, adjust, n_jobs, progress)[1]

    def _screen(
        self,
        by: str | pd.Series,
        method: str,
        items: Any,
        anchors: Any,
        purify: bool,
        alpha: float | None,
        reference: Any,
        adjust: str,
        n_jobs: int | None,
        progress: bool | None,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        require_choice("method", method, ["score", "lr"])
        require_choice("adjust", adjust, dif.ADJUSTMENTS)
        require_choice("purify", purify, [False, True])
        if alpha is not None and not (purify and isinstance(alpha, float) and 0 < alpha < 1):
            raise ModelError(f"alpha={alpha!r} must lie between 0 and 1, and is used only with purify=True.")
        fitted = self._with_persons("dif()")
        design, view = fitted.design, self.item_view
        if len(view) < 2:
            raise ModelError("dif() matches persons on the other items, so it needs at least two.")
        dif.require_separable_effects(design)
        group, labels = compared_groups(design, by, reference)
        survey = dif.read_survey(design, self._dif_sampling(), group, labels)
        anchored, chosen = (
            range(len(view)) if given is None else view.labels.get_indexer(view.take(given).labels).tolist()
            for given in (anchors, items)
        )
        freed = sorted(set(range(len(view))) - set(anchored))
        tested = freed if freed and items is None and not purify else list(chosen)
        request = dif.Request(method, tested, freed, (alpha or 0.05) if purify else None, adjust, progress)
        rule = self.estimate.working_rule
        if not refined_itself(self.estimate):  # The tests need an accurate rule, whichever one the fit was given.
            rule = ladder(fitted.patterns)[1 + (fitted.patterns.depth <= 2)]
        with Threads(n_jobs) as threads:
            tester = Tester(Widened(fitted, self.model.chart, group), self.estimate.x, rule, threads, survey)
            return dif.screen(tester, view, labels, self.latent_scale.shift(fitted), request)

    def _dif_sampling(self) -> Sampling:
        sampling = getattr(self, "sampling", None)
        if sampling is None and self.cov_type in ("cluster", "replicate"):
            raise ModelError(f"dif() needs the design behind cov_type={self.cov_type!r}, which is not saved. Refit.")
        return sampling or read_sampling(self.model.design, self.cov_type, None)
