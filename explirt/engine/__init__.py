"""The marginal likelihood, its derivatives and its maximum. The engine knows arrays, and no model by name."""
