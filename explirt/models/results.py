"""The results of a GLMM, put together from one class for each subject."""

from explirt.models.scoring import Scoring


class GLMMResults(Scoring):
    """A fitted generalized linear mixed model, as `GLMM.fit` returns it."""
