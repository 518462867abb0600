"""The conditional Rasch model as users set it up."""

import inspect
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from explirt.data.frames import code_labels, get_column
from explirt.data.responses import ItemResponses, read_responses
from explirt.errors import DataError, ModelError, listing, require_choice, require_count, warn
from explirt.inference.results import NamedModel
from explirt.numerics.progress import progress_bar
from explirt.numerics.threads import Threads
from explirt.rasch import existence
from explirt.rasch.answers import Answers, locate, require_even_steps, require_groups
from explirt.rasch.likelihood import Likelihood, estimate
from explirt.rasch.results import ConditionalRaschResults
from explirt.rasch.tally import Tally
from explirt.rasch.terms import Terms, Thresholds, additive_thresholds, free_thresholds, require_few_terms


class ConditionalRasch(NamedModel):
    """Rasch models fitted by conditional maximum likelihood, which assumes nothing about the persons.

    Parameters
    ----------
    data : DataFrame
        pandas or polars, with a row for each answer. Rows that lack the person, the item, the response or a DIF
        covariate are left out.
    formula : str, optional
        Item covariates, as in ``"mode + situ"``: the linear logistic test model. A positive coefficient makes an item
        easier, as in `explirt.glmm`. Formulas run Python, so never take one from an untrusted source.
    kind : {"partial_credit", "rating_scale"}, optional
        Whether each item has its own thresholds, or all share their steps. Both are the Rasch model for binary items.
        The default is the first without a formula, and the second with one.
    dif : list of (item, column)
        Uniform DIF terms: the item's parameters differ between the levels of a person column.
    dependence : list of (item, item)
        Uniform local dependence terms. Each acts on the persons who answered both items.
    person, item, response : str
        The names of these columns.

    Examples
    --------
    >>> fit = ConditionalRasch(data, dif=[("i3", "country")], dependence=[("i1", "i2")]).fit()  # doctest: +SKIP
    >>> fit.andersen_test(by="country")  # doctest: +SKIP
    """

    def __init__(
        self,
        data: Any,
        formula: str | None = None,
        *,
        kind: str | None = None,
        dif: Iterable[tuple[Any, str]] | None = None,
        dependence: Iterable[tuple[Any, Any]] | None = None,
        person: str = "person",
        item: str = "item",
        response: str = "y",
    ) -> None:
        dif, dependence = _pairs(dif, "dif", "('i3', 'country')"), _pairs(dependence, "dependence", "('i1', 'i2')")
        columns = list(dict.fromkeys(column for _, column in dif))
        responses = _with_covariates(read_responses(data, person, item, response), columns)
        if len(responses.items) < 2:
            raise DataError(f"There is one item, {listing(responses.items)}, and a conditional model needs two.")
        require_even_steps(responses)
        matrix, thresholds = _scored(responses, kind, formula, sys._getframe(1))
        answers = Answers(matrix, thresholds.maxima, responses.persons, responses.items, responses)
        levels = tuple(code_labels(answers.person_column(column, "dif="))[1] for column in columns)
        for labels in levels:
            require_groups(labels, len(matrix), "dif=")
        pairs = [(min(at), max(at)) for at in (locate(answers.items, pair, "dependence=") for pair in dependence)]
        if doubled := [first for first, second in dependence if first == second]:
            raise ModelError(f"dependence= pairs the items {listing(doubled)} with themselves. Name two items.")
        cells = [(locate(answers.items, [label], "dif=")[0], columns.index(column)) for label, column in dif]
        self._set_up(Terms(thresholds, levels, tuple(dict.fromkeys(cells)), tuple(dict.fromkeys(pairs))), answers)

    def _set_up(self, terms: Terms, answers: Answers | None) -> None:
        names = terms.names()
        super().__init__(np.empty(0), terms.thresholds.categories.name, names)
        self.terms, self._answers = terms, answers
        self._trellis = terms.trellis  # Built now, so that a component that is too large is refused at once.

    @classmethod
    def _of(cls, terms: Terms, answers: Answers | None) -> "ConditionalRasch":
        model = cls.__new__(cls)
        model._set_up(terms, answers)
        return model

    @property
    def answers(self) -> Answers:
        """The scored answers."""
        if self._answers is None:
            raise ModelError("This needs the persons' data, which were removed from the fit. Fit the model again.")
        return self._answers

    @property
    def dif(self) -> list[tuple[Any, Any]]:
        """The DIF terms, as (item, column)."""
        return [self.terms.label("dif", pair) for pair in self.terms.dif]

    @property
    def dependence(self) -> list[tuple[Any, Any]]:
        """The dependence terms, as (item, item)."""
        return [self.terms.label("dependence", pair) for pair in self.terms.dependence]

    def fit(self, *, maxiter: int = 200, n_jobs: int | None = None, progress: bool | None = None) -> Any:
        """Maximise the conditional likelihood by Newton's method.

        Parameters
        ----------
        maxiter : int
            The most steps to take.
        n_jobs : int, optional
            Threads for designs with many sets of answered items; all cores by default.
        progress : bool, optional
            Whether to show a progress bar; by default only once the fit has taken a few seconds.

        Returns
        -------
        ConditionalRaschResults

        Raises
        ------
        ModelError
            If the design is not linked or the thresholds have no finite estimate.
        """
        require_count("maxiter", maxiter, 0)
        tally = Tally(self.answers, self.answers.levels(self.terms.covariates))
        existence.check_counts(self.terms.thresholds, tally)
        with Threads(n_jobs) as threads, progress_bar("Fitting", progress) as bar:
            likelihood = Likelihood(self.terms, tally, threads)
            found = estimate(likelihood, likelihood.start(), maxiter, on_step=lambda _: bar.update())
            existence.check_thresholds(self.terms, tally, found)
            if not found.converged:
                warn(f"The fit did not converge within maxiter={maxiter} steps. Raise it.", ConvergenceWarning)
            return ConditionalRaschResults.of(self, found)


def _pairs(terms: Any, argument: str, example: str) -> list[tuple[Any, Any]]:
    listed = [] if terms is None else list(terms) if pd.api.types.is_list_like(terms) else [terms]
    if not all(isinstance(term, tuple | list | np.ndarray) and len(term) == 2 for term in listed):
        raise ModelError(f"{argument}= takes a list of pairs, as in {argument}=[{example}].")
    if not all(pd.api.types.is_hashable(label) for term in listed for label in term):
        raise ModelError(f"Each pair in {argument}= holds two single names, as in {example}.")
    return [(first, second) for first, second in listed]


def _with_covariates(responses: ItemResponses, columns: list[str]) -> ItemResponses:
    """Leave out the rows that lack one of these columns."""
    known = np.ones(len(responses.data), bool)
    for column in columns:
        known &= get_column(responses.data, column, "dif=").notna().to_numpy()
    if known[responses.rows].all():
        return responses
    if not known[responses.rows].any():
        raise DataError(f"No answer has a value in all of the DIF covariates {listing(columns)}.")
    names = responses.persons.name, responses.items.name, responses.categories.name
    kept = read_responses(responses.data[known], *names)
    return replace(kept, data=responses.data, rows=np.flatnonzero(known)[kept.rows])


def _scored(responses: ItemResponses, kind: str | None, formula: Any, caller: Any) -> tuple[np.ndarray, Thresholds]:
    """Return the table of scores and the structure of its thresholds."""
    kind = kind if kind is not None else "partial_credit" if formula is None else "rating_scale"
    require_choice("kind", kind, ["partial_credit", "rating_scale"])
    items, categories = responses.items, responses.categories
    require_few_terms(max(len(items), len(categories)))
    matrix = responses.matrix()
    maxima = np.maximum(matrix.max(axis=0), 1).astype(np.int64)
    require_few_terms(maxima.sum() if kind == "partial_credit" else len(items) * (len(categories) - 1))
    if formula is not None:
        from explirt.rasch.formula import formula_thresholds, right_side

        if kind == "partial_credit" and len(categories) > 2:
            raise ModelError("Each item's own thresholds would absorb the formula. Use kind='rating_scale' with it.")
        context: Mapping[str, Any] = {**caller.f_globals, **caller.f_locals}
        functions = {name: value for name, value in context.items() if callable(value) or inspect.ismodule(value)}
        return matrix, formula_thresholds(right_side(formula, str(categories.name)), responses, functions)
    if kind == "partial_credit":
        return matrix, free_thresholds(items, categories, maxima)
    locations = pd.DataFrame(np.eye(len(items)), columns=[f"location[{item}]" for item in items])
    return matrix, additive_thresholds(items, categories, locations)
