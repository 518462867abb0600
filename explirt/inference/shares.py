"""Parts of the variance on the link's scale, and effects measured against them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from explirt.design.design import Design
from explirt.design.naming import latent_name
from explirt.design.parameters import Parameters
from explirt.design.table import meet
from explirt.errors import ModelError
from explirt.inference.derived import Derived, with_errors
from explirt.inference.items import Items, fixed_columns, item_columns, item_terms
from explirt.inference.margins import row_weights


class Coefficients(NamedTuple):
    """A fit's design, its engine coefficients followed by a 0, and the covariance that their Jacobian refers to."""

    design: Design
    parameters: Parameters
    beta: Derived
    covariance: np.ndarray

    def random_variance(
        self, t: int, columns: sparse.csr_array, rows: np.ndarray, weights: np.ndarray, by_factor: bool = False
    ) -> Derived:
        """Average the variance that a bar term adds to some rows, given their columns or else their slopes."""
        term, at = self.design.recipe.terms[t], self.parameters.terms[t]
        k, by, total = len(term.factors), self.design.by_codes(term, rows), self.beta.constant(np.zeros(1))
        factor = np.arange(k) if by_factor else term.factor_of
        f, other, d = np.nonzero(at.structure.support[:, None] & at.structure.support)
        for level, root in enumerate(at.root_coefs):
            sigma = (self.beta[root[f, d]] * self.beta[root[other, d]]).summed(f * k + other, k * k)
            gram = (columns.T @ (sparse.diags_array(weights * (by == level) / weights.sum()) @ columns)).tocoo()
            parts = sigma[factor[gram.row] * k + factor[gram.col]] * gram.data
            if term.has_loadings and not by_factor:
                parts = parts * self.beta[at.loading_coefs[gram.row]] * self.beta[at.loading_coefs[gram.col]]
            total = total + parts.total()
        return total

    def fixed_variance(self, columns: sparse.csr_array, coefs: np.ndarray, weights: np.ndarray) -> Derived:
        """Give the variance over rows of ``columns @ beta[coefs]``."""
        values, shares = columns @ self.beta.value[coefs], weights / weights.sum()
        deviations = values - shares @ values
        slopes = 2 * columns.T @ (shares * deviations)
        return Derived(np.array([shares @ deviations**2]), self.beta[coefs].mapped(slopes[None]).jacobian)


def explained_item_variance(fit: Coefficients, items: Items) -> pd.DataFrame:
    """Split the variance of the items' easiness into what their covariates explain and what is left."""
    design, each = fit.design, np.ones(len(items.rows))
    if not (positions := [t for t in item_terms(design, items) if item_columns(design, items, t).nnz]):
        raise ModelError(f"This needs random item effects. Add (1 | {design.recipe.roles.item[0]}) to the formula.")
    explained = fit.fixed_variance(fixed_columns(design, items), np.arange(fit.parameters.n_fixed), each)
    left = Derived.stack(fit.random_variance(t, item_columns(design, items, t), items.rows, each) for t in positions)
    total = explained + left.total()
    values = Derived.stack([explained, left.total(), total, explained / total])
    names = ["explained", "residual", "total", "share_explained"]
    return pd.DataFrame({"estimate": values.value, "se": np.sqrt(values.variance(fit.covariance))}, names)


def variance_shares(fit: Coefficients) -> pd.DataFrame:
    """Give each grouping factor's variance, averaged over the rows, and its shares."""
    design, recipe, table = fit.design, fit.design.recipe, fit.design.table
    if not recipe.terms:
        raise ModelError("The model has no random effects. Add one, such as (1 | person).")
    parts, levels, person, by_row = [], [], table.classes(recipe.roles.person), row_weights(design)
    for positions in recipe.groupings.values():
        own = []
        for t in positions:
            by = recipe.terms[t].bar.by
            kinds = meet([design.cells, table.classes([by] if by else [])])
            columns, weights = design.columns[t][design.cells.codes[kinds.first]], np.bincount(kinds.codes, by_row)
            own.append(fit.random_variance(t, columns, kinds.first, weights))
        parts.append(Derived.stack(own).total())
        group = table.classes(recipe.terms[positions[0]].bar.grouping)
        levels.append(len(meet([person, group]).first) in (len(person.first), len(group.first)))
    variances, each = Derived.stack(parts), np.zeros(len(parts), int)
    latent = variances * np.where(levels, 1.0, np.nan) / (variances * np.array(levels)).total()[each]
    columns = {"variance": variances, "share": latent, "share_of_all": variances / variances.total()[each]}
    return with_errors(columns, fit.covariance, pd.Index(list(recipe.groupings), name="group"))


def standardized_effects(
    fit: Coefficients, person_columns: Sequence[int], direction: Sequence[int], nested: Mapping[int, np.ndarray]
) -> dict[str, pd.DataFrame]:
    """Divide the effects of person covariates by their factor's total SD, and by its residual SD.

    Parameters
    ----------
    person_columns, direction : sequence of int
        The fixed effects that describe persons, and the factors that they shift.
    nested : mapping
        For each term of groups of persons, what its effects add to the factors, as cells by factors by effects.
    """
    design, recipe, first = fit.design, fit.design.recipe, fit.design.units.first
    weights, cells = row_weights(design)[first], design.cells.codes[first]
    covariates = recipe.regression.names if recipe.regression else []
    factors = [
        (t, k) for t, term in enumerate(recipe.terms) if recipe.is_integrated(term) for k in range(len(term.factors))
    ]
    labels, effects, residuals, totals = [], [], [], []
    for f, (t, k) in enumerate(factors):
        term, shifted = recipe.terms[t], len(covariates) * (k in recipe.shifted[t])
        fixed = list(person_columns) * (f in direction)
        names = [*covariates[:shifted], *(recipe.fixed.names[column] for column in fixed)]
        if not names:
            continue
        coefs = np.r_[fit.parameters.terms[t].mean_coefs[0, k, :shifted], fixed].astype(int)
        columns = sparse.hstack([design.covariates.at(first)[:, :shifted], design.fixed[cells][:, fixed]], "csr")
        itself = sparse.csr_array(
            (np.ones(len(first)), (np.arange(len(first)), [k] * len(first))), (len(first), len(term.factors))
        )
        residual = fit.random_variance(t, itself, first, weights, by_factor=True)
        for outer, carriers in nested.items():
            slopes = sparse.csr_array(carriers[cells, f])
            residual = residual + fit.random_variance(outer, slopes, first, weights, by_factor=True)
        each = np.zeros(len(names), int)
        labels += [(latent_name(term.factors[k]), name) for name in names]
        effects.append(fit.beta[coefs])
        residuals.append(residual[each])
        totals.append((residual + fit.fixed_variance(columns, coefs, weights))[each])
    if not labels:
        raise ModelError('No person covariate shifts a latent factor. Name some, as in latent_regression="gender".')
    effect, index = Derived.stack(effects), pd.MultiIndex.from_tuples(labels, names=["factor", "covariate"])
    tables = {}
    for name, variances in {"total": totals, "residual": residuals}.items():
        sd = Derived.stack(variances) ** 0.5
        ratio = effect / sd
        values = {"effect": effect.value, "sd": sd.value, "estimate": ratio.value}
        tables[name] = pd.DataFrame(values | {"se": np.sqrt(ratio.variance(fit.covariance))}, index)
    return tables
