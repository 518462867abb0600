"""Persons' classes and attributes, and how far they can be relied on, for any kind of fit."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from explirt.dcm.patterns import Patterns
from explirt.dcm.structure import Structure
from explirt.errors import LimitError

if TYPE_CHECKING:
    from explirt.dcm.model import DCM

MAX_TABLE_CELLS = 2**28


def class_weights(
    structure: Structure, patterns: Patterns, p: np.ndarray, v: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield blocks of patterns with their class probabilities, averaged over rows of cell and class probabilities."""
    for block in patterns.blocks(v.shape[1]):
        total = np.zeros((len(patterns.counts[block]), v.shape[1]))
        for cells, classes in zip(p, v, strict=True):
            groups = np.bincount(structure.group, classes) + 1e-300
            weights = patterns.posterior(structure.cell, cells, groups, block)[1]
            merged = structure.n_groups < len(classes)
            total += weights[:, structure.group] * (classes / groups[structure.group]) if merged else weights
        yield block, total / len(p)


def reliability_table(structure: Structure, patterns: Patterns, p: np.ndarray, v: np.ndarray) -> pd.DataFrame:
    """Compute the accuracy and consistency of Johnson and Sinharay (2018)."""
    profiles = structure.profiles.astype(float)
    accuracy, sizes, called_master = np.zeros(profiles.shape[1] + 1), np.full(len(profiles), 1e-300), 0 * profiles
    called_class: dict[int, Any] = defaultdict(float)
    for block, weights in class_weights(structure, patterns, p, v):
        counts, mastery, modal = patterns.counts[block], weights @ profiles, weights.argmax(axis=1)
        accuracy += counts @ np.column_stack([weights.max(axis=1), np.maximum(mastery, 1 - mastery)])
        weights *= counts[:, None]
        sizes += weights.sum(axis=0)
        called_master += weights.T @ (mastery > 0.5)
        for call in np.unique(modal):
            called_class[call] += weights[modal == call].sum(axis=0)
    rates = called_master / sizes[:, None]
    agreement = np.column_stack([sum((n / sizes) ** 2 for n in called_class.values()), rates**2 + (1 - rates) ** 2])
    columns = {"accuracy": accuracy / patterns.counts.sum(), "consistency": v.mean(axis=0) @ agreement}
    table = pd.DataFrame(columns, ["profile", *structure.attributes])
    table.iloc[~np.append(structure.identified.all(), structure.identified)] = np.nan
    return table


class Classifier:
    """What maximum-likelihood and Bayesian fits both say about persons and items."""

    model: "DCM"

    def _probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return cell and class probabilities, with a row for the estimates or for each of some draws."""
        raise NotImplementedError

    def _by_person(self, data: Any, reduce: Any, columns: Any) -> pd.DataFrame:
        persons, patterns = self.model._persons_and_patterns(data)
        if len(persons) * len(columns) > MAX_TABLE_CELLS:
            raise LimitError(
                f"A table of {len(persons)} persons by {len(columns)} classes is over the limit of {MAX_TABLE_CELLS} "
                "cells. Pass some of the persons as data=, or use classify()."
            )
        blocks = [reduce(w) for _, w in class_weights(self.model.structure, patterns, *self._probabilities())]
        return pd.DataFrame(np.vstack(blocks)[patterns.of_person], persons, columns)

    def class_probabilities(self, data: Any = None) -> pd.DataFrame:
        """Return each person's probability of each class.

        Parameters
        ----------
        data : DataFrame, optional
            New persons' responses to any of the items, in long form. By default, the fitted persons.
        """
        return self._by_person(data, lambda weights: weights, self.model.structure.class_labels)

    def attribute_probabilities(self, data: Any = None) -> pd.DataFrame:
        """Return each person's probability of having mastered each attribute; ``data`` may hold new persons."""
        structure = self.model.structure
        return self._by_person(data, lambda weights: weights @ structure.profiles.astype(float), structure.attributes)

    def classify(self, data: Any = None) -> pd.DataFrame:
        """Return each person's most probable ``class`` and its ``probability``; ``data`` may hold new persons."""
        table = self._by_person(data, lambda w: np.column_stack([w.argmax(1), w.max(1)]), ["class", "probability"])
        table["class"] = self.model.structure.class_labels[table["class"].to_numpy(int)]
        return table

    def reliability(self) -> pd.DataFrame:
        """Return the classification accuracy and consistency of the whole profile and of each attribute.

        Returns
        -------
        DataFrame
            ``accuracy`` is the chance that a classification is right, and ``consistency`` the chance that a parallel
            test repeats it. Both are NaN where the Q-matrix cannot tell the classes apart.
        """
        return reliability_table(self.model.structure, self.model.patterns, *self._probabilities())

    def probabilities_by_class(self) -> pd.DataFrame:
        """Return the probability of a right answer, with a row for each item and a column for each class."""
        structure = self.model.structure
        table = self._probabilities()[0].mean(axis=0)[structure.cell[:, structure.group]]
        return pd.DataFrame(table, structure.item_labels, structure.class_labels)

    def plot_profiles(self, persons: Any = None, data: Any = None, ax: Any = None) -> Any:
        """Plot the sizes of the largest classes or, for a list of ``persons``, their probabilities of mastery.

        Parameters
        ----------
        persons : list, optional
        data : DataFrame, optional
            New persons' responses; all of them are drawn unless ``persons`` chooses.
        ax : matplotlib axes, optional
        """
        from explirt.plots import dcm

        structure = self.model.structure
        if persons is None and data is None:
            profiles = pd.DataFrame(structure.profiles, columns=structure.attributes)
            return dcm.plot_class_sizes(profiles, self._probabilities()[1].mean(axis=0), ax)
        return dcm.plot_mastery(self.attribute_probabilities(data), persons, ax)

    def plot_items(self, items: Any = None, ax: Any = None) -> Any:
        """Plot the probability of a right answer by class, for a list of ``items`` or all, on the axes returned."""
        from explirt.plots import dcm

        return dcm.plot_item_probabilities(
            self.probabilities_by_class(), self._probabilities()[1].mean(axis=0), items, ax
        )
