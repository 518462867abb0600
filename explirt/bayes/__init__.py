"""Sampling, its diagnostics, predictive checks and cross-validation, for any model."""
