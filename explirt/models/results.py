"""The results of a GLMM, put together from one class for each subject."""

from explirt.models.covariance import GLMMCovariance
from explirt.models.dif import GroupComparison
from explirt.models.fit_statistics import FitStatistics
from explirt.models.plausible import PlausibleValues
from explirt.models.reporting import GLMMReports
from explirt.models.resampling import GLMMResampling
from explirt.models.saving import GLMMSaving


class GLMMResults(
    FitStatistics,
    GroupComparison,
    GLMMResampling,
    PlausibleValues,
    GLMMCovariance,
    GLMMReports,
    GLMMSaving,
):
    """A fitted generalized linear mixed model, as `GLMM.fit` returns it."""
