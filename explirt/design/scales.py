"""Starting values, and units for the optimiser that do not depend on the covariates' scale or origin."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from explirt.design.rank import Basis
from explirt.design.response import Observed, Response, Tally
from explirt.errors import DataError


@dataclass(frozen=True)
class Scales:
    """The origin and units of the optimiser's coordinates.

    Attributes
    ----------
    spread : float
        The size of an effect: the residual SD of a Gaussian response, and otherwise 1.
    fixed_units : sparse array
        Over a shift of each set of thresholds, then the fixed effects.
    regression_units : sparse array
        Over an intercept, then the columns of the latent regression.
    centre : ndarray
        The means of those columns if any lies far from 0, and otherwise empty.
    mimics : tuple of sparse array
        Empty with ``centre``. For each term, the shifts and fixed effects that equal each of its columns, or 0
        if none do.
    """

    spread: float
    fixed_start: np.ndarray
    own_start: list[np.ndarray]
    fixed_units: sparse.csr_array
    regression_units: sparse.csr_array
    centre: np.ndarray
    mimics: tuple[sparse.csr_array, ...]


def start_fixed(
    response: Response, observed: Observed, tally: Tally, matrix: sparse.csr_array, basis: Basis, offset: np.ndarray
) -> tuple[np.ndarray, float]:
    """Give least-squares coefficients of the kept columns on the link's scale, and `Scales.spread`."""
    (cell, outcome, rows), family = tally, response.family
    y, counts = observed.y[outcome], np.bincount(cell, rows)
    trials = counts if (observed.trials == 1).all() else np.bincount(cell, rows * observed.trials[outcome])
    target = family.start_predictor(np.bincount(cell, rows * y), trials) - offset
    start = basis.solve((matrix.T @ (counts * target))[basis.kept])
    if family.support != "reals":
        return start, 1.0
    residuals = y - (matrix[:, basis.kept] @ start + offset)[cell]
    spread = float(np.sqrt(np.average(residuals**2, weights=rows)))
    if spread <= 1e-14 * np.abs(y).max():
        raise DataError(f"The fixed part gives {response.name!r} exactly, so no variance is left to estimate.")
    return start, spread


def start_own(response: Response, observed: Observed, tally: Tally, spread: float) -> list[np.ndarray]:
    """Give starting values for each set of the family's own coefficients, from its category counts."""
    frequency = np.bincount(tally.outcome, tally.rows, len(observed.y))
    counts = np.zeros((len(response.sets), max(len(response.categories), 2)))
    if response.family.support == "categories":
        np.add.at(counts, (observed.sets, observed.y.astype(int)), frequency)
    else:
        np.add.at(counts, observed.sets, frequency[:, None] * np.c_[observed.trials - observed.y, observed.y])
    sizes = response.present.sum(axis=1)
    return [response.family.own_start(row[: size or 2], spread) for row, size in zip(counts, sizes, strict=True)]


def far_centre(covariates: sparse.csr_array, counts: np.ndarray) -> np.ndarray:
    """Give `Scales.centre`. Within a few SDs of 0 the optimiser needs no help."""
    mean, square = (matrix.T @ counts / counts.sum() for matrix in (covariates, covariates * covariates))
    return np.asarray(mean) if (mean**2 > 0.97 * square).any() else np.zeros(0)


def mimic(columns: sparse.csr_array, matrix: sparse.csr_array, basis: Basis, counts: np.ndarray) -> sparse.csr_array:
    """Write some columns as combinations of the kept columns of a matrix whose rows occur ``counts`` times."""
    kept, weighted = matrix[:, basis.kept], sparse.diags_array(counts) @ columns
    products = (kept.T @ weighted).toarray()
    coefficients, squares = basis.solve(products), (weighted * columns).sum(axis=0)
    is_exact = np.sum(coefficients * products, axis=0) > (1 - 1e-7) * squares
    matters = np.abs(coefficients) * np.linalg.norm(basis.root, axis=1)[:, None] > 1e-7 * np.sqrt(squares)
    return sparse.csr_array(np.where(is_exact & matters, coefficients, 0.0))
