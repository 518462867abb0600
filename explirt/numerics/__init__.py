"""Numerical tools that know no model: compilation, threads, the optimiser."""
