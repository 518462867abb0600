"""Arithmetic on vectors of estimates that carries their sparse Jacobian, for the delta method."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True)
class Derived:
    """A vector that is a function of some parameters, with its derivatives in them."""

    value: np.ndarray
    jacobian: sparse.csr_array

    @classmethod
    def of(cls, parameters: np.ndarray) -> "Derived":
        """Start from the parameters themselves."""
        return cls(np.asarray(parameters, float), sparse.eye_array(len(parameters), format="csr"))

    @classmethod
    def stack(cls, parts: Iterable["Derived"]) -> "Derived":
        """Join vectors end to end."""
        values, jacobians = zip(*((part.value, part.jacobian) for part in parts), strict=True)
        return cls(np.concatenate(values), sparse.vstack(jacobians, "csr"))

    def constant(self, value: np.ndarray) -> "Derived":
        """Make a vector that does not depend on the same parameters."""
        return Derived(np.asarray(value, float), sparse.csr_array((len(value), self.jacobian.shape[1])))

    def __getitem__(self, at: Any) -> "Derived":
        at = np.asarray(at, np.intp).ravel()
        return Derived(self.value[at], self.jacobian[at])

    def mapped(self, matrix: Any) -> "Derived":
        """Give ``matrix @ self``."""
        matrix = sparse.csr_array(matrix)
        return Derived(matrix @ self.value, matrix @ self.jacobian)

    def summed(self, into: np.ndarray, size: int) -> "Derived":
        """Add each element to the position that ``into`` gives it."""
        return self.mapped(sparse.csr_array((np.ones(len(into)), (into, np.arange(len(into)))), (size, len(into))))

    def total(self) -> "Derived":
        """Add up the elements."""
        return self.summed(np.zeros(len(self.value), int), 1)

    def _chain(self, value: np.ndarray, slope: Any) -> "Derived":
        matrix = self.jacobian
        by_entry = np.repeat(np.broadcast_to(slope, len(value)), np.diff(matrix.indptr))
        return Derived(value, sparse.csr_array((matrix.data * by_entry, matrix.indices, matrix.indptr), matrix.shape))

    def __add__(self, other: Any) -> "Derived":
        if isinstance(other, Derived):
            return Derived(self.value + other.value, self.jacobian + other.jacobian)
        return Derived(self.value + other, self.jacobian)

    def __sub__(self, other: Any) -> "Derived":
        return self + other * -1.0

    def __mul__(self, other: Any) -> "Derived":
        if not isinstance(other, Derived):
            return self._chain(self.value * other, other)
        product = self.value * other.value
        return Derived(product, self._chain(product, other.value).jacobian + other._chain(product, self.value).jacobian)

    def __pow__(self, power: float) -> "Derived":
        base = np.where(self.value == 0, np.nan, self.value)  # Only roots and reciprocals are taken.
        return self._chain(base**power, power * base ** (power - 1))

    def __truediv__(self, other: "Derived") -> "Derived":
        return self * other**-1

    def variance(self, covariance: np.ndarray) -> np.ndarray:
        """Give each element's variance. It is NaN if the element depends on a parameter whose variance is."""
        unknown = abs(self.jacobian) @ np.isnan(np.diag(covariance)).astype(float) != 0
        variance = self.jacobian.multiply(self.jacobian @ np.nan_to_num(covariance)).sum(axis=1)
        return np.asarray(np.where(unknown | np.isnan(self.value), np.nan, np.maximum(variance, 0)))


def with_errors(columns: dict[str, Derived], covariance: np.ndarray, index: Any) -> pd.DataFrame:
    """Tabulate estimates, followed by their standard errors in columns that end in ``_se``."""
    errors = {f"{name}_se": np.sqrt(column.variance(covariance)) for name, column in columns.items()}
    return pd.DataFrame({name: column.value + 0.0 for name, column in columns.items()} | errors, index)
