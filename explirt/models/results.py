"""The results of a GLMM, put together from one class for each subject."""

from explirt.models.reporting import GLMMReports
from explirt.models.covariance import GLMMCovariance
from explirt.models.prediction import GLMMPrediction
from explirt.models.scoring import Scoring


class GLMMResults(GLMMPrediction, GLMMCovariance, Scoring, GLMMReports):
    """A fitted generalized linear mixed model, as `GLMM.fit` returns it."""
