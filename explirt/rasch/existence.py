"""Checks that the estimates exist, with messages that name the items at fault."""

import numpy as np
from scipy.sparse import csgraph, csr_array
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from explirt.errors import IdentificationWarning, ModelError, listing, warn
from explirt.rasch.likelihood import Estimate, Likelihood, estimate, invert
from explirt.rasch.parameters import centred_thresholds
from explirt.rasch.tally import Tally
from explirt.rasch.terms import Terms, Thresholds

_WHO = "among the persons with two or more answers and a total score that is not extreme"


def empty_categories(thresholds: Thresholds, tally: Tally) -> list[tuple[object, object]]:
    """List the unused categories of the items that someone in the tally answered."""
    counts = tally.counts.sum(axis=0)
    possible = (np.arange(counts.shape[1]) <= thresholds.maxima[:, None]) & counts.any(axis=1, keepdims=True)
    item, category = np.nonzero(possible & (counts == 0))
    return list(zip(thresholds.items[item].to_list(), thresholds.categories[category].to_list(), strict=True))


def check_counts(thresholds: Thresholds, tally: Tally) -> None:
    """Refuse, before fitting, the data whose counts or design show that some threshold has no estimate."""
    items = thresholds.items
    if len(tally.rows) == 0:
        raise ModelError(
            f"No estimates exist for the items {listing(items)}: every person has an extreme score or a single "
            "answer, and says nothing about them."
        )
    if thresholds.formula is not None:  # Covariates can link what the persons do not.
        return
    answered = csr_array(tally.strata.answered.astype(np.float32))
    count, part = csgraph.connected_components(answered.T @ answered)
    if count > 1:
        apart = part != np.bincount(part).argmax()
        raise ModelError(
            f"The design is not linked: {_WHO}, nobody connects the items {listing(items[apart], 20)} to "
            f"{listing(items[~apart])}. Add linking persons, or analyse the sets apart."
        )
    if thresholds.kind == "partial_credit" and (empty := empty_categories(thresholds, tally)):
        raise ModelError(
            f"Some estimates are infinite: {_WHO}, nobody gave these (item, category) answers: {listing(empty, 20)}. "
            "Start every item's codes at the same number, or else drop those items or merge their categories; with "
            "three or more, kind='rating_scale' may also do."
        )


def check_thresholds(terms: Terms, tally: Tally, found: Estimate) -> None:
    """Refuse a fit in which the thresholds have no finite, unique estimate even without DIF and dependence."""
    if found.free[: terms.n_basis].all() and found.finite:
        return
    thresholds = terms.thresholds
    if terms.blocks:
        plain = Likelihood(Terms(thresholds, terms.covariates), tally)
        found = estimate(plain, plain.start())
    flat = invert(found.information)[1]
    if not flat.size:
        return
    loose = ~centred_thresholds(thresholds.basis, flat)[0]
    culprits = f"the items {listing(thresholds.items[np.unique(thresholds.item[loose])], 20)}"
    if thresholds.kind == "rating_scale":
        moves = np.linalg.norm(thresholds.report @ flat, axis=1) / np.linalg.norm(thresholds.report, axis=1)
        culprits += f" (see {listing(np.array(thresholds.names)[moves > 0.5 * moves.max()].tolist())})"
    if found.free.all():
        raise ModelError(
            f"No finite estimates exist for {culprits}: {_WHO}, these items or categories are never seen to be both "
            "easier and harder than the others. Drop them, merge categories, or add persons."
        )
    raise ModelError(
        f"The data do not identify {culprits}: the design is not linked, or too few different total scores occur. "
        "Add persons who link them to the other items, or simplify the model."
    )


def warn_of_terms(terms: Terms, found: Estimate, values: np.ndarray) -> list[str]:
    """Warn of redundant and infinite DIF and dependence parameters, and return the messages."""
    names, notes = np.array(terms.names()), []
    redundant = names[len(terms.thresholds.names) :][~found.free[terms.n_basis :]].tolist()
    if redundant:
        notes.append(
            f"The parameters {listing(redundant)} are redundant, so they are held at 0 and not counted. A group "
            "did not answer those items, or has no item free of DIF."
        )
        warn(notes[-1], IdentificationWarning)
    if infinite := names[~np.isfinite(values)].tolist():
        notes.append(
            f"The parameters {listing(infinite)} have no finite estimate, as when an item-by-group or item-by-item "
            "table has an empty cell. llf is the supremum, and chi-square references are doubtful."
        )
        warn(notes[-1], PerfectSeparationWarning)
    return notes
