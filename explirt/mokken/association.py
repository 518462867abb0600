"""Conditional association, a check of local independence (Straat, van der Ark and Sijtsma, 2016)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from explirt.errors import DataError, LimitError
from explirt.inference.summary import Summary
from explirt.mokken.kernels import rest_score_moments
from explirt.mokken.scores import Scores, ratio
from explirt.numerics.progress import progress_bar
from explirt.numerics.threads import Threads

MAX_ITEMS = 300
_FEWEST_ITEMS = 4
_FEWEST_PERSONS = 4


@dataclass(frozen=True)
class AssociationRound:
    """The indices of one set of items.

    Attributes
    ----------
    w1 : DataFrame
        High where the row's item and the column's, which is conditioned on, are positively dependent.
    w2 : Series
        High for an item that is dependent on some other.
    w3 : DataFrame
        High where two items are negatively dependent.
    fences : dict
        The value above which each index is flagged: Q3 + 3 (Q3 - median).
    flags : DataFrame
        How many flagged values of each index involve each item.
    """

    w1: pd.DataFrame
    w2: pd.Series
    w3: pd.DataFrame
    fences: dict[str, float]
    flags: pd.DataFrame

    def flagged(self) -> pd.DataFrame:
        """List the values above their fences."""
        items, rows = self.w2.index, []
        for name, square in [("W1", self.w1.to_numpy()), ("W3", np.triu(self.w3))]:
            cells = np.argwhere(square > self.fences[name])
            rows += [(name, items[a], items[b], square[a, b], self.fences[name]) for a, b in cells]
        rows += [("W2", item, None, w, self.fences["W2"]) for item, w in self.w2.items() if w > self.fences["W2"]]
        return pd.DataFrame(rows, columns=["index", "item", "other_item", "value", "fence"])


@dataclass(frozen=True, repr=False)
class ConditionalAssociation:
    """The items that remain after removing, one at a time, the one with most flags.

    Attributes
    ----------
    rounds : list of AssociationRound
        The indices of all items, and again after each removal.
    removed, kept : list
    passed : bool
        False if the last four items still had flags, so that no locally independent set was found.
    """

    rounds: list[AssociationRound]
    removed: list
    kept: list
    passed: bool

    @property
    def violations(self) -> pd.DataFrame:
        """The flagged values of each round."""
        tables = [step.flagged().assign(round=number) for number, step in enumerate(self.rounds, 1)]
        return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)

    def summary_frame(self) -> pd.DataFrame:
        """Give each item's flags in the first round, and the round that removed it (0 if none did)."""
        flags = self.rounds[0].flags
        removal = pd.Index(self.removed).get_indexer(flags.index) + 1
        return flags.add_suffix("_flags").assign(flags=flags.sum(axis=1), removed_in_round=removal)

    def __repr__(self) -> str:
        facts = {"Items removed": len(self.removed), "Free of flags at the end": "yes" if self.passed else "no"}
        return Summary("Conditional association", facts, {"Items": self.summary_frame()}).as_text()


def first_round(scores: Scores) -> AssociationRound:
    """Compute the indices of all the items, removing none."""
    _require_size(scores)
    with Threads(1):
        return _round(scores, _evidence_given_items(scores).sum(axis=2).T)


def check_association(scores: Scores, progress: bool | None) -> ConditionalAssociation:
    """Remove the item with most flags, or of several the least scalable, until nothing is flagged."""
    _require_size(scores)
    left, rounds, removed = np.arange(scores.n_items), [], []
    with Threads(1), progress_bar("Conditional association", progress, unit="round") as bar:
        given_item = _evidence_given_items(scores)
        while True:
            rounds.append(_round(scores.select(left), given_item[np.ix_(left, left, left)].sum(axis=2).T))
            bar.update()
            flags = rounds[-1].flags.to_numpy().sum(axis=1)
            if not flags.any() or len(left) == _FEWEST_ITEMS:
                break
            worst = np.lexsort((scores.rank[left], scores.covariances.select(left).h(1), -flags))[0]
            removed.append(left[worst])
            left = np.delete(left, worst)
    return ConditionalAssociation(
        rounds, scores.items[removed].to_list(), scores.items[left].to_list(), not flags.any()
    )


def _require_size(scores: Scores) -> None:
    if scores.n_items < _FEWEST_ITEMS:
        raise DataError(f"Conditional association needs at least {_FEWEST_ITEMS} items, not {scores.n_items}.")
    if scores.n_persons < _FEWEST_PERSONS:
        raise DataError(f"Conditional association needs at least {_FEWEST_PERSONS} persons, not {scores.n_persons}.")
    if scores.n_items > MAX_ITEMS:
        raise LimitError(f"Conditional association is limited to {MAX_ITEMS} items. Check one scale at a time.")


def _evidence(n: Any, covariance: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The probability that a correlation is negative, by Fisher's z; 0 where it cannot be estimated."""
    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.arctanh(ratio(covariance, np.sqrt(variances)).clip(-1, 1)) * np.sqrt(n - 3)
    return np.where((n >= _FEWEST_PERSONS) & (variances > 0), special.ndtr(-z), 0)


def _evidence_given_items(scores: Scores) -> np.ndarray:
    """Return [c, a, j]: the evidence for items a and j, summed over the scores on c. No removal changes it."""
    evidence, by_person = np.zeros((scores.n_items,) * 3), np.ascontiguousarray(scores.values.T)
    # Single precision is twice as fast, and exact while the sums stay below 2**24.
    precision = np.float32 if scores.n_persons * scores.n_steps**2 < 2**24 else np.float64
    for given, own in enumerate(scores.values):
        for score in np.flatnonzero(np.bincount(own) >= _FEWEST_PERSONS):
            members = by_person[own == score].astype(precision)
            sums = members.sum(axis=0).astype(float)
            covariance = len(members) * (members.T @ members).astype(float) - np.outer(sums, sums)
            variances = covariance.diagonal()
            evidence[given] += _evidence(len(members), covariance, np.outer(variances, variances))
    return evidence


def _evidence_given_rest(scores: Scores) -> np.ndarray:
    evidence, n_totals = np.zeros((scores.n_items, scores.n_items)), int(scores.total.max()) + 1
    for item, own in enumerate(scores.values[:-1]):
        partners, (n, x, y, xx, yy, xy) = rest_score_moments(
            own, scores.values[item + 1 :], scores.total, n_totals, _FEWEST_PERSONS
        )
        by_group = _evidence(n, n * xy - x * y, (n * xx - x**2) * (n * yy - y**2))
        evidence[item, item + 1 :] = np.bincount(partners, by_group)
    return evidence + evidence.T


def _round(scores: Scores, w1: np.ndarray) -> AssociationRound:
    w3, items = _evidence_given_rest(scores), scores.items
    w2 = w3.sum(axis=1)
    np.fill_diagonal(w1, np.nan)
    np.fill_diagonal(w3, np.nan)
    fences = {}
    for name, values in [("W1", w1), ("W2", w2), ("W3", w3)]:
        median, third = np.nanquantile(values, [0.5, 0.75])
        fences[name] = float(third + 3 * (third - median))
    high = w1 > fences["W1"]
    flags = {"W1": high.sum(axis=0) + high.sum(axis=1), "W2": w2 > fences["W2"], "W3": (w3 > fences["W3"]).sum(axis=1)}
    first, third = pd.DataFrame(w1, items, items), pd.DataFrame(w3, items, items)
    return AssociationRound(first, pd.Series(w2, items), third, fences, pd.DataFrame(flags, items).astype(np.int64))
