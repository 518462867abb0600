"""What a Q-matrix, a hierarchy and the items' kinds imply: classes, cells and parameters.

A *class* is a profile of attributes. An item sorts the classes into *cells*, each with one probability of a right
answer. Classes that share a cell on every item form a *group*, and the likelihood knows only groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, special

from explirt.errors import LimitError, listing

MAX_CLASSES = 2**14
MAX_ATTRIBUTES = 62
MAX_ITEM_CELLS = 256
MAX_CELLS = 2**13  # The information matrix is dense.


@dataclass(frozen=True)
class Item:
    """One item's cells and parameters.

    Attributes
    ----------
    cells, params : slice
        Its places among all cells and all item parameters.
    held : ndarray of bool, shape (cells, attributes)
        What each cell holds of the item's attributes, fewest first. DINA and DINO have none and all.
    design : ndarray, shape (cells, params)
        For G-DINA from parameters to probabilities, for the LCDM and C-RUM to logits.
    terms : list of str
    roles : list of str
        For each term: intercept, main_effect, interaction, guess or slip.
    """

    kind: str
    monotone: bool
    cells: slice
    params: slice
    held: np.ndarray
    design: np.ndarray
    terms: list[str]
    roles: list[str]

    @cached_property
    def edges(self) -> np.ndarray:
        """The pairs (lower, upper) of cells with no other between them, sorted by the upper."""
        below = _subsets(self.held) - np.eye(len(self.held))
        return np.argwhere((below > 0) & (below @ below == 0))[:, ::-1] + self.cells.start

    @cached_property
    def contrasts(self) -> np.ndarray:
        """The inverse of the design, whose entries are whole numbers unless the item is additive."""
        return np.linalg.pinv(self.design) if self.additive else np.linalg.inv(self.design).round()

    @property
    def additive(self) -> bool:
        """Whether it has fewer parameters than cells."""
        return self.design.shape[1] < self.design.shape[0]


class Structure:
    """A diagnostic model without data or estimates.

    Attributes
    ----------
    profiles : ndarray of bool, shape (classes, attributes)
    group : ndarray of int, shape (classes,)
    cell : ndarray of int, shape (items, groups)
    edges : ndarray of int, shape (n, 2)
        Monotonicity as (lower, upper) cells, for the items that are not additive.
    additive : ndarray of bool, shape (cells,)
    design : ndarray, shape (additive cells, coefficients)
        The logits of the additive cells, from coefficients of which ``positive`` marks those that are at least 0.
    """

    def __init__(
        self, q_matrix: pd.DataFrame, kinds: Sequence[str], hierarchy: Sequence[tuple[str, str]], monotone: bool | None
    ) -> None:
        self.q_matrix, self.kinds, self.hierarchy, self.monotone = q_matrix, list(kinds), list(hierarchy), monotone
        self.item_labels, self.attributes = q_matrix.index, q_matrix.columns
        self.profiles = _allowed_profiles(self.attributes, hierarchy)
        self.items: list[Item] = []
        self.n_cells = self.n_params = 0
        by_class = np.array([self._add_item(row) for row in q_matrix.to_numpy(bool)])
        self.group, keys = pd.factorize(pd.Series([column.tobytes() for column in by_class.T], dtype=object))
        self.n_groups, self.group_sizes = len(keys), np.bincount(self.group)
        self.cell = np.ascontiguousarray(by_class[:, np.unique(self.group, return_index=True)[1]])
        self.owner = np.repeat(np.arange(len(self.items)), [len(item.held) for item in self.items])
        additive = [item for item in self.items if item.additive]
        self.additive = np.array([item.additive for item in self.items])[self.owner]
        self.design = linalg.block_diag(np.zeros((0, 0)), *(item.design for item in additive))
        self.positive = np.array([i.monotone and role != "intercept" for i in additive for role in i.roles], bool)
        edges = [item.edges for item in self.items if item.monotone and not item.additive]
        self.edges = np.vstack([np.zeros((0, 2), np.intp), *edges])

    def _add_item(self, needed: np.ndarray) -> np.ndarray:
        """Append the next item, and return each class's cell."""
        kind, held = self.kinds[len(self.items)], self.profiles & needed
        if kind in ("dina", "dino"):
            cell = ((held == needed).all(axis=1) if kind == "dina" else held.any(axis=1)).astype(np.intp)
            held, design = np.array([needed & False, needed]), np.eye(2)
            terms = roles = ["guess", "slip"]
        else:
            _, example, cell = np.unique(-(held @ 2 ** np.arange(len(needed))[::-1]), True, True)
            if len(example) > MAX_ITEM_CELLS:
                raise LimitError(
                    f"Item {listing([self.item_labels[len(self.items)]])} has {len(example)} patterns of "
                    f"attributes, and the limit is {MAX_ITEM_CELLS}. Give it fewer attributes, or the kind "
                    '"dina" or "dino".'
                )
            order = np.argsort(held[example].sum(axis=1), kind="stable")
            held, cell = held[example[order]], np.argsort(order)[cell]
            products = held
            if kind == "crum" and len(held) > needed.sum() + 1:
                products = np.vstack([held[0], np.diag(needed)[needed]])
            design = _subsets(held, products)
            terms = [":".join(self.attributes[product]) or "Intercept" for product in products]
            roles = [("intercept", "main_effect", "interaction")[min(int(n) - 1, 2)] for n in _subsets(products).sum(1)]
        cells, params = slice(self.n_cells, self.n_cells + len(held)), slice(self.n_params, self.n_params + len(terms))
        monotone = kind != "gdina" if self.monotone is None else self.monotone
        self.items.append(Item(kind, monotone, cells, params, held, design, terms, roles))
        self.n_cells, self.n_params = cells.stop, params.stop
        if self.n_cells > MAX_CELLS:
            raise LimitError(
                f"The items have more than {MAX_CELLS} probabilities to estimate, which is the limit. Use fewer "
                'items, or the kind "dina" or "dino" for those with many attributes.'
            )
        return cells.start + cell

    @cached_property
    def param_names(self) -> list[str]:
        """``guess[i]`` and ``slip[i]``; ``coef[i,term]`` on the logit scale; ``delta[i,term]`` on the probability's."""
        forms = {"lcdm": "coef[{0},{1}]", "crum": "coef[{0},{1}]", "gdina": "delta[{0},{1}]"}
        labelled = zip(self.item_labels, self.items, strict=True)
        return [forms.get(item.kind, "{1}[{0}]").format(label, term) for label, item in labelled for term in item.terms]

    @cached_property
    def class_labels(self) -> pd.Index:
        """Each class as digits, in the order of the Q-matrix's columns."""
        return pd.Index([digits(profile) for profile in self.profiles], name="class")

    @cached_property
    def cell_labels(self) -> pd.MultiIndex:
        """Each cell's item, and what it has mastered of that item's attributes."""
        rules = {"dina": ["not all", "all"], "dino": ["none", "any"]}
        mastered = [
            rules.get(item.kind) or [" + ".join(self.attributes[held]) or "none" for held in item.held]
            for item in self.items
        ]
        levels = [self.item_labels[self.owner], np.concatenate(mastered)]
        return pd.MultiIndex.from_arrays(levels, names=[self.item_labels.name, "mastered"])

    @cached_property
    def extremes(self) -> np.ndarray:
        """Two rows: each item's cell with none of its attributes, and its cell with all of them."""
        return np.array([(item.cells.start, item.cells.stop - 1) for item in self.items]).T

    @cached_property
    def identified(self) -> np.ndarray:
        """For each attribute, whether the classes of every group agree on it."""
        example = np.unique(self.group, return_index=True)[1]
        return np.asarray((self.profiles == self.profiles[example[self.group]]).all(axis=0))

    def split(self, by_group: np.ndarray) -> np.ndarray:
        """Share each group's probability, on the last axis, equally among its classes."""
        return np.asarray((by_group / self.group_sizes)[..., self.group])

    def parameters(self, p: np.ndarray) -> np.ndarray:
        """Turn cell probabilities strictly between 0 and 1, on the last axis, into item parameters."""
        columns = []
        for item in self.items:
            own = p[..., item.cells]
            if item.kind in ("dina", "dino"):
                columns.append(np.abs([0, 1] - own))
            else:
                columns.append((own if item.kind == "gdina" else special.logit(own)) @ item.contrasts.T)
        return np.concatenate(columns, axis=-1)


def digits(profile: np.ndarray) -> str:
    """Write a profile as in ``011``."""
    return (profile.astype(np.uint8) + ord("0")).tobytes().decode()


def _subsets(held: np.ndarray, products: np.ndarray | None = None) -> np.ndarray:
    """Mark, for each row of ``held``, the products whose attributes it has."""
    return np.asarray(~(~held @ (held if products is None else products).T), float)


def _allowed_profiles(attributes: pd.Index, hierarchy: Sequence[tuple[str, str]]) -> np.ndarray:
    """List the profiles that respect the prerequisites, in binary order, without ever making the others."""
    if len(attributes) > MAX_ATTRIBUTES:
        raise LimitError(f"The Q-matrix has {len(attributes)} attributes, and the limit is {MAX_ATTRIBUTES}.")
    needs = np.eye(len(attributes), dtype=bool)
    for prerequisite, attribute in hierarchy:
        needs[attributes.get_loc(attribute), attributes.get_loc(prerequisite)] = True
    needs = np.linalg.matrix_power(needs, len(attributes))
    profiles = np.zeros((1, len(attributes)), bool)
    for attribute in np.argsort(needs.sum(axis=1), kind="stable"):
        gained = profiles | (np.arange(len(attributes)) == attribute)
        profiles = np.vstack([profiles, gained[gained[:, needs[attribute]].all(axis=1)]])
        if len(profiles) > MAX_CLASSES:
            raise LimitError(
                f"The {len(attributes)} attributes make more than {MAX_CLASSES} classes, which is the limit. "
                "Merge attributes, or rule classes out with hierarchy=."
            )
    return profiles[np.lexsort(profiles.T[::-1])]
