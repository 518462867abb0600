"""Scores, precision and fit of a measurement model."""
