"""The methods of a fit that check its assumptions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from explirt.errors import ModelError, require_choice
from explirt.inference.comparison import ChiSquareTest
from explirt.numerics.progress import progress_bar
from explirt.numerics.threads import Threads
from explirt.rasch import homogeneity, term_tests
from explirt.rasch.fitted import Fitted
from explirt.rasch.item_fit import item_fit
from explirt.rasch.parameters import Parameters, item_params
from explirt.rasch.search import Search, search, term_table
from explirt.rasch.tables import require_adjustment, with_adjusted
from explirt.rasch.terms import Terms


class Checks:
    """Tests of a conditional Rasch model, and the search for a better one."""

    _parameters: Parameters

    @property
    def _fitted(self) -> Fitted:
        raise NotImplementedError

    def _fit_terms(self, terms: Terms, n_jobs: int | None) -> Any:
        raise NotImplementedError

    def andersen_test(self, by: Any = None, *, cut: Any = None, n_jobs: int | None = None) -> homogeneity.AndersenTest:
        """Test that the parameters are the same in groups of persons.

        Parameters
        ----------
        by : str or Series, optional
            A person column, or values indexed by person. Without it the groups are made from the total score.
        cut : {"median", "balanced"}, int or list of int, optional
            The highest total score of each group but the last. ``"median"``, the default, is the median of all
            scores; ``"balanced"`` halves the persons whose scores are not extreme. With booklets these two take each
            score as a share of its booklet's highest.
        n_jobs : int, optional

        Returns
        -------
        AndersenTest
            ``statistic``, ``df``, ``pvalue``, the ``groups``, their ``thresholds``, and ``plot()``.
        """
        if by is not None and cut is not None:
            raise ModelError("Give by= for a covariate or cut= for a score split, not both.")
        answers = self._fitted.answers
        if by is None:
            groups = homogeneity.score_groups(answers, "median" if cut is None else cut)
        else:
            groups = term_tests.two_or_more_groups(answers, by)
        with Threads(n_jobs) as threads:
            return homogeneity.andersen_test(self._fitted, *groups, self._parameters.thresholds, threads)

    def martin_loef_test(self, sets: Any, *, n_jobs: int | None = None) -> ChiSquareTest:
        """Test that sets of items measure the same latent variable.

        Parameters
        ----------
        sets : str, Series, dict or list of lists
            An item column, a Series indexed by item, or lists of items. Every item is in exactly one set.
        n_jobs : int, optional

        Returns
        -------
        ChiSquareTest
        """
        with Threads(n_jobs) as threads:
            return homogeneity.martin_loef_test(self._fitted, self._fitted.answers.item_sets(sets, "sets="), threads)

    def item_fit(self, adjust: str = "fdr_bh") -> pd.DataFrame:
        """Return each item's conditional infit and outfit, and its gamma with the rest score.

        Parameters
        ----------
        adjust : {"fdr_bh", "fdr_by", "holm", "bonferroni"}
            How to adjust the p-values. All tests in the frame are one family.

        Returns
        -------
        DataFrame
            ``infit``, ``outfit`` and ``gamma``, each with ``_se``, ``_pvalue`` and ``_pvalue_adj``. The model
            expects 1, 1 and ``gamma_expected``.
        """
        require_adjustment(adjust)
        return with_adjusted(item_fit(self._fitted), adjust)

    def dif(
        self,
        by: Any,
        method: str = "kelderman",
        *,
        adjust: str = "fdr_bh",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Test each item for uniform DIF.

        Parameters
        ----------
        by : str or Series
            A person column, or values indexed by person.
        method : {"kelderman", "mantel_haenszel", "gamma"}
            Kelderman's likelihood ratio adds the term to this model, or drops it if ``in_model``. The other two
            stratify by total score, so they test the plain Rasch model whatever terms this fit has. Partial gamma
            needs ordered levels or two; it and the odds ratio are high when later levels do better.
        adjust : {"fdr_bh", "fdr_by", "holm", "bonferroni"}
        n_jobs : int, optional
        progress : bool, optional

        Returns
        -------
        DataFrame
            ``statistic`` and ``df``, or ``gamma`` and ``se``; then ``pvalue`` and ``pvalue_adj``. For binary items
            in two groups Mantel-Haenszel adds the continuity-``corrected`` statistic and the ``odds_ratio``.
        """
        require_choice("method", method, term_tests.METHODS)
        require_adjustment(adjust)
        with Threads(n_jobs) as threads:
            return with_adjusted(term_tests.dif_tests(self._fitted, by, method, threads, progress), adjust)

    def local_dependence(
        self,
        method: str = "kelderman",
        *,
        within: Any = None,
        adjust: str = "fdr_bh",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Test each pair of items for uniform local dependence.

        Parameters
        ----------
        method : {"kelderman", "mantel_haenszel", "gamma"}
            As in `dif`. The last two stratify by the total score without the second item, so each pair has two rows.
        within : str, Series, dict or list of lists, optional
            Sets of items, such as reading units. Only pairs within a set are tested.
        adjust : {"fdr_bh", "fdr_by", "holm", "bonferroni"}
        n_jobs : int, optional
        progress : bool, optional

        Returns
        -------
        DataFrame
            Indexed by ``item_1`` and ``item_2``, with the columns of `dif`.
        """
        require_choice("method", method, term_tests.METHODS)
        require_adjustment(adjust)
        with Threads(n_jobs) as threads:
            return with_adjusted(term_tests.dependence_tests(self._fitted, within, method, threads, progress), adjust)

    def item_table(self, by: Any = None, *, adjust: str = "fdr_bh", n_jobs: int | None = None) -> pd.DataFrame:
        """Gather each item's thresholds, fit statistics and DIF tests.

        Parameters
        ----------
        by : str or Series, optional
            The covariate of the DIF tests: Mantel-Haenszel (``mh``), Kelderman (``clr``) and, if its levels have an
            order, ``partial_gamma``.
        adjust : {"fdr_bh", "fdr_by", "holm", "bonferroni"}
            Each ``_p`` column holds p-values adjusted in this way over the whole table.
        n_jobs : int, optional

        Returns
        -------
        DataFrame
        """
        require_adjustment(adjust)
        fitted, fit = self._fitted, item_fit(self._fitted)
        parts = [
            item_params(fitted.terms, self._parameters).filter(regex=r"^threshold.*\]$"),
            fit.loc[:, ~fit.columns.str.endswith("_se")],
        ]
        if by is not None:
            names = {"mantel_haenszel": "mh", "kelderman": "clr"}
            if term_tests.has_order(fitted.answers.person_column(by, "by=")):
                names["gamma"] = "partial_gamma"
            for method, name in names.items():
                labels = {"statistic": name, "gamma": name, "df": f"{name}_df", "pvalue": f"{name}_pvalue"}
                parts.append(self.dif(by, method, n_jobs=n_jobs).filter(list(labels)).rename(columns=labels))
        table = with_adjusted(pd.concat(parts, axis=1), adjust)
        table = table.loc[:, ~np.array(table.columns.str.endswith("_pvalue"))]
        return table.rename(columns=lambda name: name.replace("_pvalue_adj", "_p"))

    def stepwise(
        self,
        dif: str | Sequence[str] | None = None,
        dependence: bool = True,
        *,
        within: Any = None,
        screen: bool = True,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Search:
        """Add the DIF term that lowers BIC most until none does, and then do the same with dependence terms.

        Parameters
        ----------
        dif : str or list of str, optional
            The person columns to try DIF terms for.
        dependence : bool
            Whether to try dependence terms.
        within : str, Series, dict or list of lists, optional
            Sets of items, such as reading units. Only pairs within a set are tried.
        screen : bool
            Whether to skip fitting the terms whose score statistic is far behind the best term's likelihood ratio.
        n_jobs : int, optional
        progress : bool, optional

        Returns
        -------
        Search
            The ``path``, the ``table`` of terms by item, and the fits ``after_dif`` and ``final``.
        """
        columns = [] if dif is None else list(dif) if isinstance(dif, list | tuple) else [dif]
        if not isinstance(dependence, bool | np.bool_):
            raise ModelError("dependence= is True or False. Give the sets of items to search in as within=.")
        if not dependence and (within is not None or not columns):
            raise ModelError("With dependence=False, give dif= and leave out within=.")
        pairs = term_tests.candidate_pairs(self._fitted.answers, within) if dependence else []
        with Threads(n_jobs) as threads, progress_bar("Adding terms", progress, unit="term") as bar:
            path, with_dif, final = search(self._fitted, columns, pairs, screen, threads, bar)
        after_dif = self._fit_terms(with_dif, n_jobs)
        return Search(
            path, term_table(final), after_dif, after_dif if final is with_dif else self._fit_terms(final, n_jobs)
        )
