"""What every analysis after the fit starts from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from explirt.rasch import kernels
from explirt.rasch.answers import Answers
from explirt.rasch.likelihood import Estimate, Likelihood
from explirt.rasch.tally import Tally
from explirt.rasch.terms import Terms


@dataclass(frozen=True)
class Fitted:
    """A model at its estimates, with the answers that it is applied to.

    Attributes
    ----------
    origin : float
        The zero of the users' latent scale, on the scale of the coordinates.
    """

    terms: Terms
    answers: Answers
    found: Estimate
    origin: float

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """Every person's level of each DIF covariate."""
        return self.answers.levels(self.terms.covariates)

    @cached_property
    def everyone(self) -> Likelihood:
        """The likelihood with a cell for every person, those with extreme scores included."""
        return Likelihood(self.terms, Tally(self.answers, self.levels, np.arange(len(self.answers.matrix))))

    @cached_property
    def stratum(self) -> np.ndarray:
        """Each person's stratum in `everyone`."""
        tally = self.everyone.tally
        return np.asarray(tally.strata.stratum[tally.cell])

    def category_probabilities(self) -> list[np.ndarray]:
        """Return for each item P(X = x | total score), by cell of `everyone` and score x."""
        means = self.everyone.moments(self.found.x, kernels.COVARIANCES, with_means=True).means
        thresholds = self.terms.thresholds
        above_zero = (
            means[:, first : first + top] for first, top in zip(thresholds.first, thresholds.maxima, strict=True)
        )
        return [np.column_stack([np.maximum(1 - part.sum(axis=1), 0), part]) for part in above_zero]
