"""The results of a GLMM, put together from one class for each subject."""

from explirt.models.estimates import GLMMEstimates


class GLMMResults(GLMMEstimates):
    """A fitted generalized linear mixed model, as `GLMM.fit` returns it."""
