"""Coordinates in which the covariates of the latent regression are centred.

A factor's mean ``gamma . x`` is far from 0 if x is, as with calendar years, and each item's intercept then makes up
for its ``loading * gamma . mean(x)``. The likelihood has a narrow, curved valley along that product. So the optimiser
moves the intercepts at the mean covariates, v, and the model's own are ``w = v - mimics @ (loadings * means)``.
Only intercepts and thresholds differ between v and w, so the product is the same at either point.
"""

import numpy as np
from scipy import sparse

from explirt.design.matrices import scatter
from explirt.design.parameters import Parameters


class Centring:
    """The map from v to w, for the factors whose means the intercepts can absorb exactly.

    Attributes
    ----------
    origins : sparse array
        For each such factor, its idle intercept among the coefficients.
    """

    def __init__(self, parameters: Parameters) -> None:
        recipe, centre = parameters.recipe, parameters.recipe.scales.centre
        means: list[tuple[int, np.ndarray, np.ndarray]] = []
        loadings, factors, origins, n_columns = [], [], [], 0
        for term, at, mimics in zip(recipe.terms, parameters.terms, recipe.scales.mimics, strict=True):
            columns, is_absorbed = n_columns + np.arange(len(term.columns)), abs(mimics).sum(axis=0) > 0
            loadings += [(columns, at.loadings, 1.0)] if term.has_loadings else []
            for f, coefs in enumerate(at.mean_coefs[0]):
                own = term.factor_of == f
                if coefs[-1] in parameters.idle and is_absorbed[own].all():
                    factors.append((columns[own], len(means), 1.0))
                    origins.append((len(means), coefs[-1], 1.0))
                    means.append((len(means), coefs[:-1], centre))
            n_columns += len(columns)
        self.parameters, self._mimics = parameters, parameters.shifts @ sparse.hstack(recipe.scales.mimics, "csr")
        self._loadings = scatter((n_columns, len(parameters.start)), loadings)
        self._unit_loadings = np.diff(self._loadings.indptr) == 0
        self._means, self.origins = (scatter((len(means), parameters.n_coefs), parts) for parts in (means, origins))
        self._means_by_column = scatter((n_columns, len(means)), factors) @ self._means

    def _factors(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._loadings @ w + self._unit_loadings, self._means_by_column @ self.parameters.coefficients(w)

    def shift(self, w: np.ndarray) -> np.ndarray:
        """Give w - v."""
        loadings, means = self._factors(w)
        return np.asarray(-(self._mimics @ (loadings * means)))

    def jacobian(self, w: np.ndarray) -> sparse.csr_array:
        """Differentiate `shift`."""
        loadings, means = map(sparse.diags_array, self._factors(w))
        of_means = self._means_by_column @ self.parameters.coefficient_jacobian(w)
        return sparse.csr_array(-self._mimics @ (means @ self._loadings + loadings @ of_means))

    def through_origins(self, w: np.ndarray) -> sparse.csr_array:
        """Map a change in the coefficients at v to one at w, in which a factor's origin makes up for its mean.

        That has the same effect as moving the items' intercepts, and needs no second derivative. This matters
        because the engine's information is not exactly the derivative of its gradient, and the centre would magnify
        the difference.
        """
        linear, means = self.parameters.linear, sparse.diags_array(self._factors(w)[1])
        by_loadings = linear @ self._mimics @ means @ self._loadings @ linear.T
        return sparse.csr_array(sparse.eye_array(linear.shape[0]) - by_loadings - self.origins.T @ self._means)
