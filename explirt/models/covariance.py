"""The part of a GLMM's results that allows for weights and clusters."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import IdentificationWarning, ModelError, listing, warn
from explirt.inference.covariance import Covariance, design_based
from explirt.inference.refits import restricted_directions, unit_scores
from explirt.inference.sampling import Sampling, read_sampling
from explirt.inference.sandwich import mean_design_effect
from explirt.models.estimates import GLMMEstimates
from explirt.numerics.threads import Threads

CLUSTERED = ("cluster", "replicate")


class GLMMCovariance(GLMMEstimates):
    """Sandwich, cluster and replicate covariances, and the correction of likelihood-ratio tests."""

    def _estimate_covariance(self, sampling: Sampling, threads: Threads, progress: bool | None) -> Covariance:
        model = self.model
        parts = model.design, model.likelihood(threads), model.chart, self.estimate
        return design_based(*parts, self.inverse_information, sampling, progress)

    def _use_sampling(self, sampling: Sampling, threads: Threads, progress: bool | None) -> None:
        """Replace the inverse information by the covariance that was asked for."""
        names, description = np.array(self.model.param_names, object), sampling.description
        if sampling.cov_type != "nonrobust" and len(self.model.chart) and np.isfinite(self.llf):
            found = self._estimate_covariance(sampling, threads, progress)
            # On a boundary every score is 0, so the sandwich would be 0 too, and no replicate would move.
            lacking = found.unsupported | np.isin(names, self.boundary)
            found.params[lacking, lacking] = np.nan
            self.use_covariance(found.x, found.params)
            if found.unsupported.any():
                note = (
                    f"{listing(names[found.unsupported], 4)} have no standard error, since each rests on a single "
                    "cluster. Comparing clusters needs several on each side."
                )
                warn(note, IdentificationWarning)
                description += f" {note}"
            if self.model.chart.priors:
                description += " They include the uncertainty of the priors."
        self.cov_type, self.cov_kwds = sampling.cov_type, {"description": description}
        self.sampling = sampling  # Score tests need the clusters and replicates again.
        if sampling.df is not None:
            self.use_t, self.df_resid_inference = True, sampling.df

    def person_scores(self) -> np.ndarray:
        """Differentiate each person's log-likelihood at the estimates.

        Returns
        -------
        ndarray, shape (persons, free parameters)
            Not weighted, and without priors. The rows are in the order of `ranef`. The columns are the free
            coordinates, whose covariance is ``cov_x`` and which ``jacobian`` maps to ``params``.
        """
        return self._by_person(self.estimate.x)[1]

    def _by_person(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model = self.model
        if model.arranged[1] is not None:
            raise ModelError(
                f"Persons have no scores of their own under random effects for {listing(model.recipe.groupings)}, "
                "which make them dependent. Keep the effects of one factor, and make the others fixed."
            )
        with Threads() as threads:
            return unit_scores(model.likelihood(threads), model.chart, x, self.estimate.working_rule)

    def _lr_scaling(self, restricted: Any) -> float:
        """Give what the LR statistic is divided by under sampling weights or clusters, and otherwise 1.

        The design is the one of this fit's covariance. A `ModelError` says why there is no correction.
        """
        if restricted.cov_type in CLUSTERED and self.cov_type not in CLUSTERED:
            raise ModelError(
                f"Only the restricted fit has cov_type={restricted.cov_type!r}. Give it to the full fit too, so that "
                "the test can allow for the clusters."
            )
        if self.cov_type not in CLUSTERED and self.model.recipe.spec.weights is None:
            return 1.0
        if any(len(fit.model.recipe.groupings) > 1 for fit in (self, restricted)):
            raise ModelError(
                "A likelihood-ratio test cannot be corrected for clusters where several factors have random effects. "
                "Use wald_test, or fit both models without cov_type."
            )
        design, x = self.model.design, self.estimate.x
        at = _match_persons(design.unit_labels, restricted.model.design.unit_labels)
        values, scores = restricted._by_person(restricted.estimate.x)
        with Threads() as threads:
            kept = restricted_directions(self._by_person, x, values[at], scores[at])
            covariance, own = self.cov_x, self.person_scores()
            if self.cov_type == "nonrobust":
                covariance = self._estimate_covariance(read_sampling(design, "HC0", None), threads, False).x
            products = own.T @ (own if design.weights is None else design.weights[:, None] * own)
            return mean_design_effect(self.estimate.information, covariance, products, kept)


def _match_persons(persons: pd.Index, others: pd.Index) -> np.ndarray:
    """Find each person of one fit among those of another."""
    if persons.equals(others):
        return np.arange(len(persons))
    alike = others.is_unique and persons.names == others.names and len(persons) == len(others)
    if not alike or ((at := others.get_indexer(persons)) < 0).any():
        raise ModelError("Correcting the test for the design needs the same persons. Give both fits person=.")
    return np.asarray(at)
