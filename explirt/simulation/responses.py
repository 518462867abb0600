"""Responses from a formula, a design and chosen parameters."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas
from explirt.design.chart import Chart
from explirt.design.fitted import Effects, FittedDesign
from explirt.design.learn import learn
from explirt.design.parameters import Parameters
from explirt.design.response import MAX_CATEGORIES
from explirt.design.specification import Specification
from explirt.design.table import Table, short_labels
from explirt.errors import DataError, LimitError, ModelError, listing, require_count
from explirt.measurement.items import Curves
from explirt.measurement.scale import learn_scale
from explirt.models.arguments import specify
from explirt.simulation.values import choose_values

_OPTIONS = ("link", "person", "item", "thresholds", "latent_regression", "guessing", "offset", "trials")
_LARGEST_LOG_MEAN = 30.0


@dataclass(frozen=True)
class Simulated:
    """One simulated data set, and the truth behind it.

    Attributes
    ----------
    data : DataFrame
        The design with the response added.
    params : Series
        The value of every parameter, named and ordered as in a fit of the same model.
    latent : DataFrame
        Each person's true place on the latent scale: what ``scores()`` estimates.
    effects : dict of DataFrame
        Each grouping factor's true random effects: what ``ranef()`` estimates.
    """

    data: pd.DataFrame
    params: pd.Series
    latent: pd.DataFrame
    effects: dict[str, pd.DataFrame]


class Simulator:
    """A model on a design, from which any number of data sets can be drawn. Nothing is fitted.

    Parameters
    ----------
    formula : str
        As for `glmm`. Its left side names the column to make.
    design : DataFrame
        A row for each response to draw, as from `booklet_design`. It is not changed.
    family : str or statsmodels family
    categories : int, list or str, optional
        For an ordinal or nominal family: a number of categories, which are coded from 0; the codes in order; or a
        column that holds the number for each level of ``thresholds``.
    **options
        `glmm`'s ``link``, ``person``, ``item``, ``thresholds``, ``latent_regression``, ``guessing``, ``offset``
        and ``trials``.

    Attributes
    ----------
    param_names : list of str
        What `draw` needs values for.
    """

    def __init__(
        self, formula: str, design: Any, family: Any = "binomial", *, categories: Any = None, **options: Any
    ) -> None:
        if unused := [name for name in options if name not in _OPTIONS]:
            raise ModelError(f"A simulation has no use for {listing(unused)}. Its options are {listing(_OPTIONS)}.")
        self._frame = as_pandas(design, "design").copy()
        spec = specify(formula, self._frame.columns, family, **options)
        if spec.response_column is None or spec.parsed.failures:
            raise ModelError("The formula's left side must be one column name. In place of cbind(), use trials=.")
        self._name = spec.response_column
        if self._name in self._frame.columns:
            raise DataError(f"The design already has a column {self._name!r}. Drop it, or name another response.")
        stand_in, self._codes = _stand_in(spec, self._frame, categories)
        self._design = learn(spec, self._frame.assign(**{self._name: stand_in}))
        self._parameters = Parameters(self._design.recipe)
        self._chart, self.param_names = Chart(self._parameters), self._parameters.names

    def draw(self, params: Any, seed: Any = None) -> Simulated:
        """Draw random effects, and then responses.

        Parameters
        ----------
        params : mapping or Series
            A value for each of `param_names`, on the scale of a fit's ``params``. In a name ``*`` matches any text,
            and the value is then one number for all, a scipy distribution from which each is drawn, or a Series
            indexed by what the ``*`` stands for.
        seed : int or Generator, optional

        Returns
        -------
        Simulated
        """
        design, rng, observed = self._design, np.random.default_rng(seed), self._design.observed
        assert observed is not None
        values = choose_values(params, self.param_names, rng)
        beta = self._parameters.coefficients(self._chart.working_at(values.to_numpy(), "params"))
        model = FittedDesign(design, self._parameters, beta, {})
        _require_ordered(model)
        theta, crossed = model.draw_effects(rng)
        eta = model.predictor(theta, crossed)
        if design.recipe.spec.family.support == "counts" and eta.max() > _LARGEST_LOG_MEAN:
            raise LimitError(f"params give a mean count of exp({eta.max():.0f}). They are on the log scale.")
        drawn = model.draw_responses(rng, eta, observed.trials[observed.codes])
        y = drawn.y[drawn.codes]
        y = y if design.recipe.spec.family.support == "reals" else y.astype(np.int64)
        y = y if self._codes is None else self._codes[y]
        response = pd.Series(y, design.table.rows).reindex(pd.RangeIndex(len(self._frame)))
        return Simulated(self._frame.assign(**{self._name: response.array}), values, *_truth(model, theta, crossed))


def simulate(
    formula: str,
    design: Any,
    params: Any,
    family: Any = "binomial",
    *,
    categories: Any = None,
    seed: Any = None,
    **options: Any,
) -> Simulated:
    """Draw one data set from a model with chosen parameters; `Simulator` and its `draw` explain the arguments.

    Returns
    -------
    Simulated
        Its ``data`` hold the responses, and its ``latent`` the persons' true values.
    """
    return Simulator(formula, design, family, categories=categories, **options).draw(params, seed)


def _stand_in(spec: Specification, frame: pd.DataFrame, categories: Any) -> tuple[Any, Any]:
    """Make a response that has every category, from which the parameters get their names; and give the codes."""
    if (spec.family.support == "categories") != (categories is not None):
        need = "needs categories=, such as 3 or [1, 2, 3, 4, 5]" if categories is None else "takes no categories="
        raise ModelError(f"The {spec.family.name} family {need}.")
    if categories is None:
        reals = spec.family.support == "reals"
        return np.random.default_rng(0).normal(size=len(frame)) if reals else np.zeros(len(frame), int), None
    by_column = {categories: "categories="} if isinstance(categories, str) else {}
    needed = spec.predictor_roles(frame.columns) | spec.group_roles() | by_column
    table = Table.read(frame, needed, [name for name in needed if name not in (*spec.thresholds, *by_column)])
    sets = table.classes(spec.thresholds)
    if by_column:
        if not table.is_constant(categories, sets) or table.missing.get(categories) is not None:
            raise DataError(f"Column {categories!r} must hold one number for each level of thresholds=.")
        counts = table[categories].labels.to_numpy()
        for count in counts.tolist():
            require_count(categories, count, 2)
        sizes, codes = counts[table[categories].codes], pd.RangeIndex(counts.max())
    else:
        if not pd.api.types.is_list_like(categories):
            require_count("categories", categories, 2)
            categories = range(categories)
        codes = pd.Index(categories)
        sizes = np.full(len(table), len(codes))
    if len(codes) > MAX_CATEGORIES:
        raise LimitError(f"categories= gives {len(codes)} categories, and the limit is {MAX_CATEGORIES}.")
    if len(codes) < 2 or not codes.is_unique or codes.hasnans:
        raise ModelError("categories= must list two or more codes, each once.")
    if (np.bincount(sets.codes) < sizes[sets.first]).any():
        raise DataError("Each set of thresholds needs at least as many rows as it has categories. Add persons.")
    place = np.full(len(frame), -1)
    place[table.rows] = pd.Series(sets.codes).groupby(sets.codes).cumcount() % sizes
    dtype = pd.CategoricalDtype(codes, ordered=True)
    plain = codes.dtype.kind in "iuf" and codes.is_monotonic_increasing and len(set(np.diff(codes))) == 1
    written = codes.to_numpy() if plain else pd.Categorical(codes, dtype=dtype)
    return pd.Categorical.from_codes(place, dtype=dtype), written


def _require_ordered(model: FittedDesign) -> None:
    curves, response = Curves.of(model), model.design.recipe.response
    if (bad := np.isnan(curves.table).any(axis=1)).any():
        sets = np.unique(np.repeat(np.arange(len(curves.sizes)), curves.sizes)[bad])
        names = listing(name for s in sets for name in response.own_names[s])
        raise ModelError(f"Graded thresholds must increase, and these do not: {names}. Sort them.")


def _truth(
    model: FittedDesign, theta: np.ndarray, crossed: dict[int, np.ndarray]
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    design, recipe = model.design, model.design.recipe
    labels = [design.table.labels(recipe.grouping_of(term)) for term in recipe.terms]
    known = {t: Effects(labels[t], values, np.zeros(0)) for t, values in crossed.items()}
    model, effects = replace(model, crossed=known), {}
    for group, positions in recipe.groupings.items():
        names = [name for t in positions for name in recipe.terms[t].factors]
        if positions[0] in crossed:
            values = np.hstack([crossed[t] for t in positions])
            effects[group] = pd.DataFrame(values, short_labels(labels[positions[0]]), names)
        else:
            residuals = theta - model.means[design.profiles.codes[design.units.first]]
            effects[group] = pd.DataFrame(residuals, design.unit_labels, names)
    return pd.DataFrame(theta + learn_scale(model).shift(model), design.unit_labels, model.factors), effects
