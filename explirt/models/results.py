"""The results of a GLMM, put together from one class for each subject."""

from explirt.models.covariance import GLMMCovariance
from explirt.models.dif import GroupComparison
from explirt.models.intervals import GLMMIntervals
from explirt.models.prediction import GLMMPrediction
from explirt.models.reporting import GLMMReports
from explirt.models.resampling import GLMMResampling
from explirt.models.scoring import Scoring


class GLMMResults(GroupComparison, GLMMResampling, GLMMIntervals, GLMMPrediction, GLMMCovariance, Scoring, GLMMReports):
    """A fitted generalized linear mixed model, as `GLMM.fit` returns it."""
