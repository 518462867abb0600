"""Tests of each DIF or dependence term: Kelderman's (1984), and the two that need no model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PerfectSeparationWarning

from explirt.errors import DataError, ModelError, listing, warn
from explirt.numerics.progress import progress_bar
from explirt.numerics.threads import Threads
from explirt.rasch import tables
from explirt.rasch.answers import Answers, number_rows, require_groups
from explirt.rasch.fitted import Fitted
from explirt.rasch.likelihood import Estimate, Likelihood, estimate
from explirt.rasch.tally import Tally
from explirt.rasch.terms import Terms, require_few_terms
from explirt.rasch.trellis import Pair

METHODS = ["kelderman", "mantel_haenszel", "gamma"]


def toggled(current: Likelihood, x: np.ndarray, kind: str, pair: Pair) -> tuple[Likelihood, np.ndarray]:
    """Return the likelihood with one term added or dropped, and the current point in its coordinates."""
    terms = current.terms.toggle(kind, pair)
    return Likelihood(terms, current.tally, current.threads), terms.carry(current.terms, x)


def with_covariate(terms: Terms, levels: list[np.ndarray], codes: np.ndarray, labels: pd.Index) -> tuple[Terms, int]:
    """Make a covariate ready for DIF terms, adding its codes to ``levels`` if it is new; also return its position."""
    for position, known in enumerate(levels):
        # The same groups under another name are the same covariate.
        if len(terms.covariates[position]) == len(labels) == len(number_rows(known, codes)[1]):
            return terms, position
    levels.append(codes)
    return replace(terms, covariates=(*terms.covariates, labels)), len(levels) - 1


def two_or_more_groups(answers: Answers, by: Any, role: str = "by=") -> tuple[np.ndarray, pd.Index]:
    """Code a covariate that is to be tested."""
    codes, labels = answers.groups(by, role)
    require_groups(labels, len(codes), role)
    return codes, labels


def candidate_pairs(answers: Answers, within: Any) -> list[Pair]:
    """List all pairs of items, or those within some sets."""
    sets: Iterable[Any] = [np.arange(len(answers.items))]
    if within is not None:
        sets = answers.item_sets(within, "within=").values()
    pairs = sorted({pair for members in sets for pair in combinations(members.tolist(), 2)})
    if not pairs:
        raise ModelError("No set in within= has two items, so there is no pair to test.")
    return pairs


def _kelderman(
    current: Likelihood, found: Estimate, kind: str, pairs: Sequence[Pair], index: pd.Index, progress: bool | None
) -> pd.DataFrame:
    """Add each term to the model, or drop it if the model has it."""
    rows, infinite, unfinished = [], [], []
    with progress_bar("Testing terms", progress, len(pairs), "term") as bar:
        for pair in pairs:
            other = estimate(*toggled(current, found.x, kind, pair))
            present = pair in getattr(current.terms, kind)
            full, restricted = (found, other) if present else (other, found)
            df = full.rank - restricted.rank
            statistic = max(2 * (full.llf - restricted.llf), 0.0) if df > 0 else np.nan
            rows.append({"statistic": statistic, "df": df, "in_model": present})
            infinite.append(df > 0 and full.n_infinite > restricted.n_infinite)
            unfinished.append(not other.converged)
            bar.update()
    if any(infinite):
        warn(
            f"The {kind} terms of {listing(index[infinite])} have infinite estimates, as when their table has an empty "
            "cell. Their statistics are suprema, and the chi-square reference is doubtful.",
            PerfectSeparationWarning,
        )
    if any(unfinished):
        warn(f"The fits for the terms of {listing(index[unfinished])} did not converge.", ConvergenceWarning)
    return tables.chi_square_tests(rows, index)


def _table_tests(method: str, stratified: Iterable[np.ndarray], index: pd.Index) -> pd.DataFrame:
    if method == "gamma":
        return tables.gamma_tests([tables.gamma(table) for table in stratified], index)
    return tables.chi_square_tests([tables.mantel_haenszel(table) for table in stratified], index)


def has_order(column: pd.Series) -> bool:
    """Whether the order of a covariate's levels means something."""
    ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    return bool(ordered or pd.api.types.is_numeric_dtype(column) or column.nunique() == 2)


def dif_tests(fitted: Fitted, by: Any, method: str, threads: Threads, progress: bool | None) -> pd.DataFrame:
    """Test each item for DIF."""
    answers = fitted.answers
    codes, labels = two_or_more_groups(answers, by)
    if method == "gamma" and not has_order(answers.person_column(by, "by=")):
        raise DataError(
            f"The levels of {labels.name!r} have no order, which partial gamma needs. Make it an ordered categorical, "
            "or use another method."
        )
    require_few_terms(len(labels) * (answers.maxima.max() + 1))
    if method != "kelderman":
        stratum = number_rows(answers.form, answers.score)[0]
        return _table_tests(method, (tables.cross_tabulate(stratum, codes, x) for x in answers.matrix.T), answers.items)
    levels = list(fitted.levels)
    terms, covariate = with_covariate(fitted.terms, levels, codes, labels)
    rows = np.flatnonzero(answers.informative & (codes >= 0))
    if len(rows) == 0:
        raise DataError(f"All persons with a value of {labels.name!r} have extreme scores, so DIF cannot be tested.")
    current = Likelihood(terms, Tally(answers, levels, rows), threads)
    pairs = [(item, covariate) for item in range(len(answers.items))]
    return _kelderman(current, estimate(current, fitted.found.x), "dif", pairs, answers.items, progress)


def _pair_tables(answers: Answers, pairs: Sequence[Pair]) -> Iterator[np.ndarray]:
    """Cross-tabulate each pair, stratified by the answered items and the total score without the second item."""
    strata: dict[int, np.ndarray] = {}
    for first, second in pairs:
        if second not in strata:
            strata[second] = number_rows(answers.form, answers.score - answers.matrix[:, second])[0].astype(np.int32)
        yield tables.cross_tabulate(strata[second], answers.matrix[:, first], answers.matrix[:, second])


def dependence_tests(fitted: Fitted, within: Any, method: str, threads: Threads, progress: bool | None) -> pd.DataFrame:
    """Test each pair of items for local dependence."""
    answers, pairs = fitted.answers, candidate_pairs(fitted.answers, within)
    if method != "kelderman":
        pairs = sorted([*pairs, *((second, first) for first, second in pairs)])
    index = pd.MultiIndex.from_arrays([answers.items[side] for side in np.array(pairs).T], names=["item_1", "item_2"])
    if method != "kelderman":
        return _table_tests(method, _pair_tables(answers, pairs), index)
    current = Likelihood(fitted.terms, Tally(answers, fitted.levels), threads)
    return _kelderman(current, estimate(current, fitted.found.x), "dependence", pairs, index, progress)
