"""Simulation studies: test designs, responses from chosen parameters, and a runner."""
