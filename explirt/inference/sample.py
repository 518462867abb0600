"""A record of what a model was fitted to, by which two fits are known to be comparable."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from explirt.data.responses import ItemResponses

Coded = tuple[np.ndarray, pd.Index]

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Sample:
    """Digests of the rows of a fit. They hold no one's data and do not depend on the order of the rows.

    Attributes
    ----------
    person : str or None
        The column of independent units; ``None`` where each row is its own.
    digests : dict
        The responses hashed alone (key ``""``) and with the labels of id columns (keys name the columns).
    weights : str
        The responses hashed with their weights; empty without weights.
    source, kept : str
        The responses of the whole frame in their order, and the positions that were used.
    """

    person: str | None
    digests: dict[str, str]
    weights: str
    source: str
    kept: str

    def same_rows(self, other: "Sample") -> bool:
        """Whether both fits used the same rows, as far as the id columns that both know can tell."""
        if self.source == other.source and self.kept != other.kept:
            return False
        return all(other.digests.get(key, digest) == digest for key, digest in self.digests.items())


def _mix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(pd.util.hash_array(first * _ODD + second))


def _hash_numbers(values: np.ndarray) -> np.ndarray:
    return np.asarray(pd.util.hash_array(np.asarray(values, float) + 0.0))


def _total(hashes: np.ndarray) -> str:
    return f"{len(hashes)}:{int(hashes.sum()):x}"


def describe_sample(
    response: np.ndarray,
    ids: Mapping[str, Coded],
    person: str | None,
    source: pd.Series,
    rows: np.ndarray,
    weights: np.ndarray | None = None,
) -> Sample:
    """Digest the rows of a fit.

    Parameters
    ----------
    response : ndarray, shape (n,)
        The response of each row used, with categories counted from 0.
    ids : mapping
        For each column that identifies rows, such as the person and the item, its codes and labels.
    person : str or None
    source : Series
        The response column of the whole frame.
    rows : ndarray, shape (n,)
        The positions used in that frame.
    weights : ndarray, shape (n,), optional
    """
    base = joint = _hash_numbers(response)
    digests = {"": _total(base)}
    for name, (codes, labels) in sorted(ids.items()):
        labelled = pd.util.hash_array(labels.astype(str).to_numpy(object), categorize=False)[codes]
        digests[name] = _total(_mix(base, labelled))
        joint = _mix(joint, labelled)
    digests["|".join(sorted(ids))] = _total(joint)
    whole = pd.util.hash_pandas_object(source.reset_index(drop=True)).to_numpy()
    kept = _total(_hash_numbers(np.asarray(rows)))
    # Single precision, because rescaled weights differ in their last bits with the order of the rows.
    weighted = "" if weights is None else _total(_mix(base, _hash_numbers(weights.astype(np.float32))))
    return Sample(person, digests, weighted, _total(whole), kept)


def describe_responses(responses: ItemResponses, weights: np.ndarray | None = None) -> Sample:
    """Digest checked item responses; ``weights`` has one value for each person."""
    person, item = str(responses.persons.name), str(responses.items.name)
    ids = {person: (responses.person, responses.persons), item: (responses.item, responses.items)}
    source = responses.data[responses.categories.name]
    by_row = None if weights is None else weights[responses.person]
    return describe_sample(responses.category, ids, person, source, responses.rows, by_row)
