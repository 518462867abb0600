"""The sufficient statistics: persons counted by stratum and total score, and answers counted by group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from explirt.rasch.answers import Answers, number_rows
from explirt.rasch.kernels import count_scores


@dataclass(frozen=True)
class Strata:
    """Persons who share their gammas: the same answered items and DIF group. A cell is one total score of a stratum.

    Attributes
    ----------
    answered : ndarray of bool, shape (strata, items)
    group : ndarray, shape (strata,)
    first_cell : ndarray, shape (strata + 1,)
    score, count : ndarray, shape (cells,)
    """

    answered: np.ndarray
    group: np.ndarray
    first_cell: np.ndarray
    score: np.ndarray
    count: np.ndarray

    @property
    def stratum(self) -> np.ndarray:
        """Each cell's stratum."""
        return np.repeat(np.arange(len(self.group)), np.diff(self.first_cell))

    def with_all_scores(self, maxima: np.ndarray) -> "Strata":
        """Return these strata with one person at every possible score."""
        sizes = self.answered @ maxima + 1
        first_cell = np.append(0, np.cumsum(sizes))
        score = np.arange(first_cell[-1]) - np.repeat(first_cell[:-1], sizes)
        return replace(self, first_cell=first_cell, score=score, count=np.ones(len(score)))

    def sample(self, eligible: np.ndarray, size: int) -> "Strata":
        """Draw systematically from the eligible strata, by their persons, and weigh the draws to stand for all."""
        persons = np.bincount(self.stratum, self.count) * eligible
        if eligible.sum() <= size:
            weight = eligible.astype(float)
        else:
            step = persons.sum() / size
            weight = np.diff(np.round(np.cumsum(persons) / step), prepend=0) * step / np.maximum(persons, 1)
        kept, cells = weight > 0, weight[self.stratum] > 0
        first_cell = np.append(0, np.cumsum(np.diff(self.first_cell)[kept]))
        count = self.count * weight[self.stratum]
        return Strata(self.answered[kept], self.group[kept], first_cell, self.score[cells], count[cells])


class Tally:
    """Counts for some of the persons.

    Parameters
    ----------
    answers : Answers
    covariates : sequence of ndarray
        Every person's level of each DIF covariate. A group is a combination of levels.
    rows : ndarray, optional
        The persons to count; by default the informative ones, who alone add to the conditional likelihood.

    Attributes
    ----------
    strata : Strata
    cell : ndarray, shape (rows,)
    levels : ndarray, shape (groups, covariates)
    counts : ndarray, shape (groups, items, categories)
    """

    def __init__(self, answers: Answers, covariates: Sequence[np.ndarray], rows: np.ndarray | None = None) -> None:
        self.answers = answers
        self.rows = rows = np.flatnonzero(answers.informative) if rows is None else rows
        group, self.levels = np.zeros(len(rows), np.int64), np.zeros((1, 0), np.int64)
        if covariates:
            group, example = number_rows(*(codes[rows] for codes in covariates))
            self.levels = np.column_stack([codes[rows[example]] for codes in covariates])
        form, score = answers.form[rows], answers.score[rows]
        stratum = group * len(answers.forms) + form
        self.cell, example = number_rows(stratum * (answers.maxima.sum() + 1) + score)
        first = np.flatnonzero(np.diff(stratum[example], prepend=-1))
        self.strata = Strata(
            answers.forms[form[example[first]]],
            group[example[first]],
            np.append(first, len(example)),
            score[example],
            np.bincount(self.cell).astype(float),
        )
        counts = np.zeros((len(self.levels), len(answers.items), answers.maxima.max() + 2))
        count_scores(answers.matrix, rows, group, counts)
        self.counts = counts[:, :, :-1]
        self._pair_counts: dict[tuple[int, int], np.ndarray] = {}

    def pair_counts(self, pair: tuple[int, int]) -> np.ndarray:
        """Cross-tabulate two items over the persons who answered both."""
        if pair not in self._pair_counts:
            first, second = (self.answers.matrix[self.rows, item].astype(np.int64) + 1 for item in pair)
            height, width = self.answers.maxima[list(pair)] + 2
            table = np.bincount(first * width + second, minlength=height * width).reshape(height, width)
            self._pair_counts[pair] = table[1:, 1:].astype(float)
        return self._pair_counts[pair]
