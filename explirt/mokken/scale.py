"""The user's entry to Mokken scale analysis."""

import copy
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import DataWarning, ModelError, listing, require_choice, warn
from explirt.inference.summary import Summary
from explirt.mokken import groups, intersection, report, selection
from explirt.mokken.association import ConditionalAssociation, check_association
from explirt.mokken.monotonicity import check_monotonicity
from explirt.mokken.ordering import ItemOrdering, check_ordering
from explirt.mokken.reading import read_scores, require_two_items, reversed_items
from explirt.mokken.reliability import reliability
from explirt.mokken.scalability import guttman_errors, scalability, scalability_by_group
from explirt.mokken.violations import MIN_VIOLATION, Check, require_violation_size, warn_unchecked
from explirt.plots import mokken as plots


class Mokken:
    """Nonparametric item response analysis of binary or ordinal items.

    Parameters
    ----------
    data : DataFrame
        A row per response. Scores are whole or evenly spaced numbers, or an ordered categorical; higher means more
        of the trait.
    person, item, response : str
        The names of those columns.
    items : list, optional
        The items to analyse; all by default.
    missing : {"raise", "drop"}
        Whether to refuse persons who lack a response to some item, or to leave them out.

    Attributes
    ----------
    n_dropped : int
        The persons left out for missing responses.

    Examples
    --------
    >>> scale = ei.Mokken(ei.datasets.load("verbagg"), response="resp")
    >>> first = scale.subscale(scale.select_items(lower_bound=0.3))
    >>> print(first.summary())
    """

    def __init__(
        self,
        data: Any,
        person: str = "person",
        item: str = "item",
        response: str = "y",
        *,
        items: Any = None,
        missing: str = "raise",
    ) -> None:
        self._responses, self._scores, self.n_dropped = read_scores(data, person, item, response, items, missing)
        if len(against := reversed_items(self._scores)):
            warn(
                f"The items {listing(against)} correlate negatively with the others and look reverse-keyed. If they "
                "are, reverse their scores first.",
                DataWarning,
            )

    @property
    def items(self) -> pd.Index:
        """The items' labels."""
        return self._scores.items

    @property
    def n_units(self) -> int:
        """The number of persons analysed."""
        return self._scores.n_persons

    def __repr__(self) -> str:
        return f"<Mokken: {self.n_units} persons, {len(self.items)} items, {self._scores.n_steps + 1} categories>"

    def scalability(self, by: str | None = None) -> Any:
        """Estimate Loevinger's H for the scale, its items and their pairs, with standard errors and Z tests.

        Parameters
        ----------
        by : str, optional
            A column that puts the persons in groups.

        Returns
        -------
        Scalability, or with ``by`` a GroupScalability: a dict from group to Scalability
        """
        if by is None:
            return scalability(self._scores)
        return scalability_by_group(self._scores, self._responses.by_person(by, "by=").loc[self._scores.persons])

    def select_items(
        self, lower_bound: Any = 0.3, search: str = "stepwise", *, alpha: float = 0.05, seed: Any = 0
    ) -> pd.Series | pd.DataFrame:
        """Partition the items into scales whose items each have an H of at least ``lower_bound``.

        Parameters
        ----------
        lower_bound : float or list of float
        search : {"stepwise", "genetic"}
            Mokken's search, which numbers the scales as it forms them; or the search for the largest first scale,
            then the largest second, and so on. That is exact when at most 24 items have a pair that reaches the bound.
        alpha : float
            The level at which an item's H must be positive; the stepwise search adds a Bonferroni correction.
        seed : int or Generator
            For the genetic search where it is not exact. Nothing else is random.

        Returns
        -------
        Series or DataFrame
            Each item's scale number, 0 for none; a column per bound if there is a list of them.
        """
        table = selection.select_items(self._scores, lower_bound, search, alpha, seed)
        selection.warn_below_bound(self._scores, table)
        return table if pd.api.types.is_list_like(lower_bound) else table.iloc[:, 0].rename("scale")

    def subscale(self, items: Any, number: int | None = None) -> "Mokken":
        """Carry on with some of the items and the same persons.

        Parameters
        ----------
        items : list or Series
            Item labels; or a Series indexed by item, of booleans or of scale numbers from `select_items`.
        number : int, optional
            Which of those scales to take; the first by default.
        """
        positions = np.sort(self._scores.positions(selection.chosen_items(self.items, items, number)))
        require_two_items(self.items[positions])
        scale = copy.copy(self)
        scale._scores = self._scores.select(positions)
        return scale

    def drop(self, items: Any) -> "Mokken":
        """Carry on without one item, a list of items, or those that a Series marks as in `subscale`."""
        unwanted = self._scores.positions(selection.chosen_items(self.items, items, None))
        return self.subscale(self.items.delete(unwanted))

    def monotonicity(self, *, min_size: int | None = None, min_violation: float = MIN_VIOLATION) -> Check:
        """Check that each step is passed more often as the total on the other items rises.

        Parameters
        ----------
        min_size : int, optional
            The smallest rest-score group: N/10 from 500 persons, N/5 above 250, N/3 from 150, and else 50.
        min_violation : float
            A fall in the pass rate counts if it is larger than this.
        """
        size = groups.group_size(self._scores, min_size)
        check = check_monotonicity(self._scores, size, require_violation_size(min_violation))
        warn_unchecked(check)
        return check

    def conditional_association(self, *, progress: bool | None = None) -> ConditionalAssociation:
        """Check local independence, removing the most flagged item until no flag is left.

        The flags mark outliers and are no test: a long scale or a large sample loses items even if the model holds.
        """
        return check_association(self._scores, progress)

    def non_intersection(
        self, method: str = "pmatrix", *, min_size: int | None = None, min_violation: float = MIN_VIOLATION
    ) -> Check:
        """Check that the steps of different items keep their order at all levels of the trait.

        Parameters
        ----------
        method : {"pmatrix", "restscore"}
            Whether to condition on each step of a third item, or on the total of all other items.
        min_size, min_violation
            As in `monotonicity`. Only the rest-score method has groups.
        """
        require_choice("method", method, ["pmatrix", "restscore"])
        least = require_violation_size(min_violation)
        if method == "restscore":
            check = intersection.check_rest_scores(self._scores, groups.group_size(self._scores, min_size), least)
            warn_unchecked(check)
            return check
        if min_size is not None:
            raise ModelError("P matrices use no rest-score groups. Leave out min_size, or use method='restscore'.")
        return intersection.check_p_matrices(self._scores, least)

    def item_ordering(self, *, min_size: int | None = None, min_violation: float | None = None) -> ItemOrdering:
        """Check that the items' mean scores keep their order in all rest-score groups, and compute HT.

        Parameters
        ----------
        min_size : int, optional
            As in `monotonicity`.
        min_violation : float, optional
            A reversal of two means counts if it is larger than this; by default 0.03 times the range of the scores.
        """
        least = None if min_violation is None else require_violation_size(min_violation)
        check = check_ordering(self._scores, groups.group_size(self._scores, min_size), least)
        warn_unchecked(check)
        return check

    def reliability(self) -> pd.Series:
        """Estimate the total score's reliability as ``MS`` (Molenaar and Sijtsma), ``alpha`` and ``lambda2``."""
        return reliability(self._scores)

    def guttman_errors(self) -> pd.DataFrame:
        """Count each person's Guttman ``errors``; an ``outlier`` is above ``attrs["fence"]``, Q3 + 1.5 IQR."""
        return guttman_errors(self._scores)

    def step_functions(self, item: Hashable, *, min_size: int | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the share of each rest-score group that passes each step (``curve``), with Wilson intervals.

        Rest scores count the lowest category as 0.
        """
        size = groups.group_size(self._scores, min_size)
        return groups.step_functions(self._scores, self._scores.positions([item])[0], size, alpha)

    def summary(self, lower_bound: float = 0.3, *, min_size: int | None = None) -> Summary:
        """Run the usual checks on all items, and say which items fail which assumption.

        Parameters
        ----------
        lower_bound : float
            The H that an item must reach.
        min_size : int, optional
            As in `monotonicity`.
        """
        return report.summarize(self._scores, self.n_dropped, lower_bound, min_size)

    def plot_steps(self, item: Hashable, *, min_size: int | None = None, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot an item's `step_functions` with their intervals, and return the axes."""
        return plots.plot_steps(self.step_functions(item, min_size=min_size, alpha=alpha), item, ax)

    def plot_pair(
        self, first: Hashable, second: Hashable, *, min_size: int | None = None, alpha: float = 0.05, ax: Any = None
    ) -> Any:
        """Plot two items' mean scores by rest-score group, with intervals, and return the axes."""
        intersection.require_rest_score(self._scores)
        pair, size = self._scores.positions([first, second]), groups.group_size(self._scores, min_size)
        curves = groups.pair_functions(self._scores, pair, size, alpha)
        return plots.plot_pair(curves, self._scores.categories, ax)

    def plot_selection(self, table: Any = None, *, ax: Any = None) -> Any:
        """Plot each item's scale across lower bounds, and return the axes.

        Parameters
        ----------
        table : DataFrame or list of float, optional
            A result of `select_items`, or the bounds for a stepwise search; by default 0.05, 0.1, ..., 0.6.
        ax : matplotlib Axes, optional
        """
        if not isinstance(table, pd.DataFrame | pd.Series):
            table = self.select_items(np.arange(1, 13) / 20 if table is None else np.ravel(table).tolist())
        return plots.plot_selection(table, ax)
