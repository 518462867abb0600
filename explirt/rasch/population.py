"""Each group's normal latent distribution, with the item parameters held fixed (Andersen and Madsen, 1977)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from explirt.data.frames import code_labels
from explirt.errors import DataError, IdentificationWarning, ModelError, listing, warn
from explirt.rasch import theta_kernels
from explirt.rasch.answers import number_rows
from explirt.rasch.fitted import Fitted
from explirt.rasch.kernels import draw_answers
from explirt.rasch.persons import score_model

_NO_SPREAD = 1e-3  # An SD below this is on the boundary.


class Normals(NamedTuple):
    """Each group's mean and signed SD and their information per unit of weight, and each counted person's gradient."""

    estimates: np.ndarray
    information: np.ndarray
    slopes: np.ndarray
    cell: np.ndarray


def ranks(values: np.ndarray) -> np.ndarray:
    """Rank along the last axis from the highest; ties share the better rank, and NaN has none."""
    return np.asarray(stats.rankdata(-np.round(values, 9), "min", axis=-1, nan_policy="omit"), float)


@dataclass(frozen=True)
class Population:
    """Persons in groups, with weights. A ``group`` of -1 is left out."""

    fitted: Fitted
    group: np.ndarray
    labels: pd.Index
    weights: np.ndarray

    @classmethod
    def of(cls, fitted: Fitted, by: Any, weights: Any) -> "Population":
        """Look up the groups and the sampling weights."""
        return cls(fitted, *fitted.answers.groups(by), fitted.answers.weights(weights))

    @cached_property
    def rows(self) -> np.ndarray:
        """The persons who count."""
        return np.flatnonzero((self.group >= 0) & (self.weights > 0))

    @cached_property
    def _shares(self) -> np.ndarray:
        group, weights = self.group[self.rows], self.weights[self.rows]
        return np.asarray(weights / np.bincount(group, weights)[group])

    def fit(self, items: np.ndarray | None = None, start: np.ndarray | None = None) -> Normals:
        """Maximise each group's likelihood of its scores on all items or on some."""
        model, size = score_model(self.fitted, items), len(self.labels)
        n_strata, n_scores = model.log_gamma.shape
        cell, example = number_rows(((self.group * n_strata + model.stratum) * n_scores + model.score)[self.rows])
        person = self.rows[example]
        group, stratum, score = self.group[person], model.stratum[person], model.score[person]
        above, below = score > model.lowest[stratum], score < model.highest[stratum]
        some_above, some_below, between = (
            np.bincount(group, flags, size) > 0 for flags in (above, below, above & below)
        )
        estimates = np.tile([0.0, 1.0], (size, 1))
        if start is not None:
            estimates = np.where(np.isfinite(start), np.maximum(start, [-np.inf, 0.5]), estimates)
        # A maximum exists if and only if someone's score is not extreme.
        estimates[~between] = np.nan
        estimates[some_above & ~some_below, 0], estimates[some_below & ~some_above, 0] = np.inf, -np.inf
        normals = Normals(estimates, np.full((size, 2, 2), np.nan), np.zeros((len(score), 2)), cell)
        cells = np.searchsorted(group, np.arange(size + 1)), stratum, score, np.bincount(cell, self._shares)
        theta_kernels.fit_normals(
            model.log_gamma, theta_kernels.peak_information(model.log_gamma), *cells, *normals[:3]
        )
        return normals

    @cached_property
    def _normals(self) -> Normals:
        return self.fit()

    @cached_property
    def estimates(self) -> np.ndarray:
        """Each group's mean and SD on the whole test."""
        mean, sd = self._normals.estimates.T
        return np.column_stack([mean, np.where(np.abs(sd) < _NO_SPREAD, 0.0, np.abs(sd))])

    def _lacking(self) -> str:
        lacking = self.labels[np.isnan(self.estimates[:, 1])]
        cause = "have no finite mean and variance, since none of their persons has both weight and a score that is not"
        return f"The groups {listing(lacking)} {cause} extreme. Merge them with others." if len(lacking) else ""

    def _variances(self, robust: bool, cluster: Any) -> np.ndarray:
        """Return the sampling variances of each group's mean and SD."""
        normals, group, size = self._normals, self.group[self.rows], len(self.labels)
        information, spread = normals.information.copy(), self.estimates[:, 1] > 0
        information[~spread, 0, 1] = information[~spread, 1, 0] = 0.0  # An SD on the boundary is held fixed.
        information[~spread, 1, 1] = 1.0
        inverse, fitted = np.full_like(information, np.nan), np.isfinite(self.estimates[:, 1])
        inverse[fitted] = np.linalg.pinv(information[fitted])
        if not robust:
            return np.asarray(inverse[:, [0, 1], [0, 1]] / np.bincount(group, minlength=size)[:, None])
        influence = np.einsum("nab,nb->na", inverse[group], normals.slopes[normals.cell]) * self._shares[:, None]
        if cluster is not None:
            codes, labels = code_labels(self.fitted.answers.person_column(cluster, "cluster="))
            if (codes[self.rows] < 0).any():
                raise DataError(f"Column {labels.name!r}, named in cluster=, is missing for some persons. Fill it in.")
            unit, example = number_rows(group, codes[self.rows])
            influence, group = np.column_stack([np.bincount(unit, part) for part in influence.T]), group[example]
        units = np.bincount(group, minlength=size).astype(float)
        units[units < 2] = np.nan
        correction = units / (units - (cluster is not None))
        return np.column_stack([correction * np.bincount(group, part**2, size) for part in influence.T])

    def table(self, weighted: bool, cluster: Any) -> pd.DataFrame:
        """Return each group's mean and variance with their standard errors."""
        if message := self._lacking():
            warn(message, IdentificationWarning)
        mean, sd = self.estimates.T
        mean_se, sd_se = np.sqrt(self._variances(weighted or cluster is not None, cluster)).T
        columns = {"n": np.bincount(self.group[self.rows], minlength=len(mean)), "mean": mean, "mean_se": mean_se}
        columns |= {"variance": sd**2, "variance_se": np.where(sd > 0, 2 * sd * sd_se, np.nan), "sd": sd}
        return pd.DataFrame(columns | {"rank": ranks(mean)}, self.labels)

    def _require_estimates(self) -> None:
        if message := self._lacking():
            raise ModelError(message)

    def plausible_values(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from each person's posterior; a person without a group gets NaN."""
        self._require_estimates()
        model, stratum = score_model(self.fitted), self.fitted.stratum
        order = np.lexsort((model.score, stratum, self.group))[(self.group < 0).sum() :]
        draws = rng.random((len(stratum), n))[order]
        persons = self.group[order], stratum[order], model.score[order]
        peaks = theta_kernels.peak_information(model.log_gamma)
        theta_kernels.draw_theta(model.log_gamma, peaks, self.estimates, *persons, draws)
        values = np.full((len(stratum), n), np.nan)
        values[order] = draws
        return values

    def simulate(self, rng: np.random.Generator) -> "Population":
        """Give each person a new theta from their group, and new answers; a person without a group keeps theirs."""
        self._require_estimates()
        fitted, rows = self.fitted, np.flatnonzero(self.group >= 0)
        theta = rng.normal(*self.estimates[self.group[rows]].T) + fitted.origin
        matrix = fitted.answers.matrix.copy()
        drawn, dif_group = matrix[rows], fitted.everyone.tally.strata.group[fitted.stratum[rows]]
        psi = fitted.everyone.feature_weights(fitted.found.x)
        draw_answers(*fitted.terms.trellis, psi, dif_group, theta, rng.random(drawn.shape), drawn)
        matrix[rows] = drawn
        return replace(self, fitted=replace(fitted, answers=fitted.answers.with_matrix(matrix)))
