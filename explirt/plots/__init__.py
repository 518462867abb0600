"""Plots. Each takes matplotlib axes, or makes them, and returns them."""
