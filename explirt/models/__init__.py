"""The GLMM and its results: thin, and shaped as in statsmodels."""
