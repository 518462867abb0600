"""Covariance structures: maps from working parameters w to a root Theta, and to SDs and correlations.

A zero variance and a perfect correlation are ordinary points of w. The maps act on the last axis and accept complex
numbers, so that they can be differentiated by complex steps.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np


def _matrix(values: np.ndarray, at: tuple[np.ndarray, ...], k: int, diagonal: float = 0.0) -> np.ndarray:
    matrix = np.zeros((*values.shape[:-1], k, k), values.dtype) + diagonal * np.eye(k)
    matrix[..., at[0], at[1]] = values
    return matrix


def _pairs(k: int) -> tuple[np.ndarray, ...]:
    """Index the lower triangle column by column, the order in which correlations are listed."""
    return np.nonzero(~np.tri(k, dtype=bool))[::-1]


def _below_diagonal(matrix: np.ndarray) -> np.ndarray:
    rows, columns = _pairs(matrix.shape[-1])
    return np.asarray(matrix[..., rows, columns])


def _cholesky(lower: np.ndarray) -> np.ndarray:
    """Factor a matrix that may be singular; one that is not positive semidefinite gives NaN."""
    root = np.zeros_like(lower)
    for j in range(lower.shape[-1]):
        column = lower[..., j:, j] - np.sum(root[..., j:, :j] * root[..., j : j + 1, :j], axis=-1)
        pivot, size = column[..., :1], np.abs(lower[..., j, j : j + 1])
        positive = pivot.real > 1e-14 * size
        void = np.where(pivot.real >= -1e-8 * size, 0.0, np.nan)
        root[..., j:, j] = np.where(positive, column / np.sqrt(np.where(positive, pivot, 1.0)), void)
    return root


class Correlation:
    """Independent effects; subclasses add parameters. ``support`` marks where the root can be nonzero."""

    def __init__(self, k: int) -> None:
        self.k, self.support = k, np.eye(k, dtype=bool)

    def labels(self, effects: Sequence[str]) -> list[tuple[str, ...]]:
        """Say what each parameter is the correlation of."""
        return []

    def root(self, a: np.ndarray) -> np.ndarray:
        """Give a root of the correlation matrix."""
        return np.eye(self.k) + np.zeros((*a.shape[:-1], 1, 1), a.dtype)

    def natural(self, a: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Give the correlations, where the working SDs have these signs."""
        return np.asarray(np.sin(a))

    def working(self, r: np.ndarray) -> np.ndarray:
        """Invert `natural`."""
        return np.asarray(np.arcsin(r))


class _Triangular(Correlation):
    def __init__(self, k: int) -> None:
        self.k, self.support = k, np.tri(k, dtype=bool)


class Direct(_Triangular):
    """Each correlation has its own working parameter, which constraints and priors need."""

    def labels(self, effects: Sequence[str]) -> list[tuple[str, ...]]:
        return list(combinations(effects, 2))

    def root(self, a: np.ndarray) -> np.ndarray:
        return _cholesky(_matrix(np.sin(a), _pairs(self.k), self.k, 1.0))


class Spherical(Direct):
    """Each row of the root is a point on a sphere, given by its angles."""

    def root(self, a: np.ndarray) -> np.ndarray:
        angles = _matrix(a, _pairs(self.k), self.k, np.pi / 2)
        left = np.cumprod(np.cos(angles), axis=-1)
        return np.asarray(np.sin(angles) * np.concatenate([np.ones_like(left[..., :1]), left[..., :-1]], axis=-1))

    def natural(self, a: np.ndarray, signs: np.ndarray) -> np.ndarray:
        root = self.root(a) * signs[..., None]
        return _below_diagonal(root @ root.mT)

    def working(self, r: np.ndarray) -> np.ndarray:
        root = _cholesky(_matrix(r, _pairs(self.k), self.k, 1.0))
        later = np.sqrt(np.maximum(1 - np.cumsum(root**2, axis=-1), 0))
        return _below_diagonal(np.arctan2(root, later))


class Exchangeable(_Triangular):
    """One correlation, from -1 / (k - 1) to 1, for all pairs. The root is the Cholesky factor in closed form."""

    def labels(self, effects: Sequence[str]) -> list[tuple[str, ...]]:
        return [("cs",)]

    def root(self, a: np.ndarray) -> np.ndarray:
        k, j, rho = self.k, np.arange(self.k), self.natural(a, a)
        # The square roots of 1 + j rho and of 1 - rho, in forms that are smooth at the two ends of the range.
        wide = np.concatenate([np.sqrt(1 + j[:-1] * rho), np.sqrt(k) * np.sin(a)], axis=-1)
        narrow = np.concatenate([np.ones_like(a), np.sqrt(k / (k - 1)) * np.cos(a) / wide[..., :-1]], axis=-1)
        below = rho * narrow / np.where(j < k - 1, wide, 1.0)
        return np.asarray(np.eye(k) * (wide * narrow)[..., None, :] + np.tri(k, k=-1) * below[..., None, :])

    def natural(self, a: np.ndarray, signs: np.ndarray) -> np.ndarray:
        return np.asarray((self.k * np.sin(a) ** 2 - 1) / (self.k - 1))

    def working(self, r: np.ndarray) -> np.ndarray:
        return np.asarray(np.arcsin(np.sqrt((r * (self.k - 1) + 1) / self.k)))


class Autoregressive(_Triangular):
    """The correlation of neighbours, raised to the distance between two effects."""

    def labels(self, effects: Sequence[str]) -> list[tuple[str, ...]]:
        return [("ar1",)]

    def root(self, a: np.ndarray) -> np.ndarray:
        j = np.arange(self.k)
        powers = np.cumprod(np.where(j > 0, np.sin(a), 1.0), axis=-1)[..., np.abs(j[:, None] - j)]
        return np.asarray(self.support * powers * np.where(j > 0, np.cos(a), 1.0)[..., None, :])


class OneFactor(Correlation):
    """Effects that correlate only through one higher-order factor, which is the last of the k."""

    def __init__(self, k: int) -> None:
        super().__init__(k)
        self.support[:, -1] = True

    def labels(self, effects: Sequence[str]) -> list[tuple[str, ...]]:
        return [(effects[-1], effect) for effect in effects[:-1]]

    def root(self, a: np.ndarray) -> np.ndarray:
        lower = np.arange(self.k - 1)
        root = _matrix(np.cos(a), (lower, lower), self.k, 1.0)
        root[..., :-1, -1] = np.sin(a)
        return root


class Scaled:
    """SDs times the root of a correlation matrix.

    Parameters
    ----------
    n_sds : int
        One for each effect, or 1 for all.
    signed : bool
        Whether a working SD may be negative. If that would change the correlations' pattern it is squared.
    """

    def __init__(self, correlation: Correlation, n_sds: int, signed: bool) -> None:
        self.correlation, self.n_sds, self.signed, self.support = correlation, n_sds, signed, correlation.support
        self.is_linear = signed and type(correlation) is Correlation

    def root(self, w: np.ndarray) -> np.ndarray:
        """Give Theta."""
        sds = w[..., : self.n_sds, None]
        return np.asarray((sds if self.signed else sds * sds) * self.correlation.root(w[..., self.n_sds :]))

    def natural(self, w: np.ndarray) -> np.ndarray:
        """Give the SDs, then the correlations."""
        sds = w[..., : self.n_sds]
        signs = np.where(sds.real < 0, -1.0, 1.0) if self.signed else np.ones(sds.shape)
        correlations = self.correlation.natural(w[..., self.n_sds :], signs)
        return np.concatenate([sds * signs if self.signed else sds * sds, correlations], axis=-1)

    def working(self, natural: np.ndarray) -> np.ndarray:
        """Invert `natural`; values out of range give NaN."""
        sds = np.where(natural[..., : self.n_sds] < 0, np.nan, natural[..., : self.n_sds])
        correlations = self.correlation.working(natural[..., self.n_sds :])
        return np.concatenate([sds if self.signed else np.sqrt(sds), correlations], axis=-1)


class Cholesky:
    """Any covariance matrix, by the Cholesky factor that it has once ``units`` has standardised the effects."""

    is_linear = signed = True

    def __init__(self, units: np.ndarray) -> None:
        k = self.n_sds = len(units)
        self.units, self.support, self.correlation = units, np.abs(units) @ np.tri(k) > 0, Direct(k)
        self._rows, self._columns = (np.r_[np.arange(k), index] for index in _pairs(k))

    def root(self, w: np.ndarray) -> np.ndarray:
        """Give Theta."""
        return np.asarray(self.units @ _matrix(w, (self._rows, self._columns), self.n_sds))

    def natural(self, w: np.ndarray) -> np.ndarray:
        """Give the SDs, then the correlations, which count as 0 beside an SD of 0."""
        root = self.root(w)
        sds = np.sqrt(np.sum(root * root, axis=-1))
        root = np.where(sds.real[..., None] > 0, root, 0.0) / np.where(sds.real > 0, sds, 1.0)[..., None]
        return np.concatenate([sds, _below_diagonal(root @ root.mT)], axis=-1)

    def working(self, natural: np.ndarray) -> np.ndarray:
        """Invert `natural`; values out of range give NaN."""
        k, sds = self.n_sds, np.where(natural[..., : self.n_sds] < 0, np.nan, natural[..., : self.n_sds])
        root = np.linalg.inv(self.units) @ (sds[..., None] * _cholesky(_matrix(natural[..., k:], _pairs(k), k, 1.0)))
        return np.asarray(_cholesky(root @ root.mT)[..., self._rows, self._columns])


Structure = Scaled | Cholesky


def make_structure(name: str, units: np.ndarray, sds_held: bool, correlations_held: bool) -> Structure:
    """Choose working parameters in which whatever is fixed, equated or given a prior has its own coordinate."""
    k = len(units)
    if name == "diag" or k == 1:
        return Scaled(Correlation(k), k, True)
    if name == "ar1":
        return Scaled(Autoregressive(k), 1, True)
    if name != "us" or correlations_held:
        return Scaled({"us": Direct, "cs": Exchangeable, "second_order": OneFactor}[name](k), k, False)
    return Scaled(Spherical(k), k, True) if sds_held else Cholesky(units)
