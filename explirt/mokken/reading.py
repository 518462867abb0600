"""From a long frame to a complete table of scores, with the checks that the method needs."""

from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas, code_labels, get_column
from explirt.data.responses import ItemResponses, read_responses
from explirt.errors import DataError, DataWarning, LimitError, listing, require_choice, warn
from explirt.mokken.scores import Scores, locate, ratio
from explirt.numerics.threads import Threads

MAX_SCORE = 100
MAX_STEPS = 4000


def read_scores(
    data: Any, person: str, item: str, response: str, items: Any, missing: str
) -> tuple[ItemResponses, Scores, int]:
    """Return the coded responses, the scores of the persons who answered every item, and how many did not."""
    require_choice("missing", missing, ["raise", "drop"])
    frame = as_pandas(data)
    if items is not None:
        codes, labels = code_labels(get_column(frame, item, "item="))
        chosen = locate(labels, items)
        require_two_items(labels[chosen])
        frame = frame[np.isin(codes, chosen)]
    responses = read_responses(frame, person, item, response)
    require_two_items(responses.items)
    complete, n_incomplete = _complete_persons(responses, missing)
    score, categories = _score_categories(responses.categories, frame[response].dtype)
    if (n_steps := len(responses.items) * (len(categories) - 1)) > MAX_STEPS:
        raise LimitError(f"The items have {n_steps} steps in all; the limit is {MAX_STEPS}. Choose some with items=.")
    values = score[responses.matrix()[complete].T]
    scores = Scores(values, responses.items, responses.persons[complete], categories).select()
    if len(constant := scores.items[np.ptp(scores.values, axis=1) == 0]):
        raise DataError(
            f"The items {listing(constant)} are constant: every person has the same score, so their scalability is "
            "undefined. Leave them out with items=."
        )
    return responses, scores, n_incomplete


def require_two_items(items: pd.Index) -> None:
    if len(items) < 2:
        raise DataError(f"A scale needs at least two items, but has {listing(items) or 'none'}. Choose more.")


def _complete_persons(responses: ItemResponses, missing: str) -> tuple[np.ndarray, int]:
    complete = np.bincount(responses.person) == len(responses.items)
    n_persons = len(complete)
    if responses.n_dropped:
        persons, items = (responses.data[labels.name] for labels in (responses.persons, responses.items))
        n_persons = persons.nunique()
        if len(unanswered := code_labels(items)[1].difference(responses.items)):
            raise DataError(f"The items {listing(unanswered)} have only missing responses. Leave them out with items=.")
        if missing == "raise" and (unlabelled := (persons.isna() | items.isna()).sum()):
            raise DataError(f"{unlabelled} rows have a missing person or item. Label them, or pass missing='drop'.")
    n_incomplete = n_persons - int(complete.sum())
    if complete.sum() < 2 and n_incomplete:
        raise DataError(
            f"{n_incomplete} of {n_persons} persons have missing responses, so missing='drop' would leave no sample. "
            "Analyse one booklet at a time, choosing its items with items=."
        )
    if n_incomplete and missing == "raise":
        raise DataError(
            f"{n_incomplete} of {n_persons} persons have missing responses, and Mokken scale analysis needs complete "
            "data. Pass missing='drop' to leave these persons out."
        )
    return complete, n_incomplete


def _score_categories(used: pd.Index, dtype: Any) -> tuple[np.ndarray, pd.Index]:
    """Score the categories that occur, leaving room for those between them that nobody chose."""
    if getattr(dtype, "ordered", False):
        labels = dtype.categories.astype(np.int64) if dtype.categories.dtype.kind == "b" else dtype.categories
        score = labels.get_indexer(used)
    elif len(used) > 1 and np.allclose(steps := np.diff(used.to_numpy(float)), steps[0], atol=0):
        labels, score = used.rename(None), np.arange(len(used))
    else:
        if len(fractions := used[used % 1 != 0]):
            raise DataError(
                f"The response {used.name!r} must hold whole or evenly spaced scores, not {listing(fractions, 3)}. "
                "Rescale it, or rank its values with pd.Categorical(..., ordered=True)."
            )
        _check_gaps(used)
        score = used.to_numpy(np.int64) - int(used[0])
        labels = pd.RangeIndex(int(used[0]), int(used[-1]) + 1)
    if score[-1] - score[0] > MAX_SCORE:
        raise LimitError(f"The scores span more than {MAX_SCORE} points, which is the limit. Merge categories.")
    return (score - score[0]).astype(np.int8), labels[np.arange(score[0], score[-1] + 1)]


def _check_gaps(used: pd.Index) -> None:
    gaps = np.diff(used.to_numpy(float))
    if (gaps > 1).any():
        at = gaps.argmax()
        message = (
            f"The response {used.name!r} jumps from {used[at]} to {used[at + 1]}. Set any code for no answer to "
            "missing; if all are scores, declare the full range with pd.Categorical(..., ordered=True)."
        )
        if gaps[at] > 2:
            raise DataError(message)
        warn(message, DataWarning)


def reversed_items(scores: Scores) -> pd.Index:
    """Find the items that run against the majority.

    A negative item H would miss them when many are reversed, since their covariances then cancel. The first
    principal component tells the two camps apart.
    """
    covariances = scores.covariances
    deviations = np.sqrt(covariances.variances)
    with Threads(1):
        component = np.linalg.eigh(covariances.observed / np.outer(deviations, deviations))[1][:, -1]
    votes = np.sign(component).sum() or component[scores.rank.argmin()]
    majority = component * votes > 0
    spread = np.sqrt(covariances.variances * covariances.variances[majority].sum() / (scores.n_persons - 1))
    z = ratio(covariances.observed[:, majority].sum(axis=1), spread)
    return scores.items[~majority & (z < -3)]
