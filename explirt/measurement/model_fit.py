"""M2 for a mixed model.

The expected moments and their derivatives are summed over the persons, each with their own covariates and items. The
covariance matrix is summed over clusters of like persons, which is exact unless covariates have many values.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from explirt.design.assemble import make_problem
from explirt.design.fitted import FittedDesign
from explirt.engine.problem import Problem
from explirt.families.calling import D1, D2, own
from explirt.measurement import m2
from explirt.measurement.moments import MomentList, item_functions, moment_covariance
from explirt.measurement.nodes import place_nodes
from explirt.measurement.pairs import Series, expand
from explirt.measurement.sheet import Sheet, Stratum
from explirt.numerics.threads import Threads

_WIDE = 0.25  # The centre of so wide a cluster is a biased stand-in, so one of its persons is drawn instead.


@dataclass(frozen=True)
class Derivatives:
    """How predictors depend on the coefficients: any crossed effects, which count as estimated, and then beta.

    Attributes
    ----------
    to_free : sparse array
        The derivatives of those coefficients in the effects and the free coordinates.
    """

    fitted: FittedDesign
    problem: Problem
    to_free: sparse.csr_array

    @classmethod
    def of(cls, fitted: FittedDesign, jacobian: sparse.csr_array) -> "Derivatives":
        """Take the Jacobian of beta in the free coordinates."""
        problem = make_problem(fitted.design, fitted.parameters, np.full(len(fitted.beta), np.nan))
        return cls(
            fitted, problem, sparse.csr_array(sparse.block_diag([sparse.eye_array(problem.n_effects), jacobian]))
        )

    def predictor(self, cells: np.ndarray, profiles: np.ndarray, dims: np.ndarray) -> sparse.csr_array:
        """Differentiate, for each triple, the predictor's mean (dimension 0) or its loading on a dimension of u."""
        fitted, problem, (roots, which) = self.fitted, self.problem, self.fitted.roots
        on_factors = np.where(dims[:, None] == 0, fitted.means[profiles], roots[which[profiles], :, dims - 1])
        on_factors, (factor, dim) = np.column_stack([dims == 0, on_factors]), problem.slots.T
        on_slots = fitted.slopes[cells][:, factor - 1] * (dims[:, None] == dim)
        (i, k), (j, s), shape = np.nonzero(on_factors), np.nonzero(on_slots), len(cells)
        terms = sparse.csr_array(
            (on_factors[i, k], (i, k * problem.n_cells + cells[i])), (shape, problem.terms.shape[0])
        )
        slots = sparse.csr_array(
            (on_slots[j, s], (j, profiles[j] * len(dim) + s)), (shape, problem.slot_terms.shape[0])
        )
        return (terms @ problem.terms + slots @ problem.slot_terms)[:, :-1]


def _add_series(sums: m2.MomentSums, moments: MomentList, stratum: Stratum, series: Series, chain: Derivatives) -> None:
    """Add expected moments and their derivatives.

    By Price's theorem, E[f g] has the derivative E[f' g] in the first predictor's mean, and in its loadings a the
    derivative ``E[f'' g] a + E[f' g'] b``, where b is the loadings of the second.
    """
    curves, items, loadings, values = stratum.curves, stratum.items, stratum.loadings, series.values
    (n_kinds, n_items, size), n_dims = values.shape[:3], loadings.shape[1]
    p, d1, d2 = values[:, :, :, 0], values[:, :, :, 1 + D1], values[:, :, :, 1 + D2]
    columns = curves.own_index[curves.lines(stratum.sets)]
    lowest = columns.min(axis=(1, 2), initial=len(chain.fitted.beta))
    offsets = columns - lowest[:, None, None]
    placed = 1.0 * (offsets[..., None] == np.arange(offsets.max(initial=-1) + 1))
    in_own = placed.mT @ (p[:, :, :, None] * values[:, :, :, 1 + own(0, 0, 0) :])
    # On the axis after the categories: P, P', P'', and the derivatives of P in its set's own coefficients.
    table = np.concatenate([np.stack([p, p * d1, p * (d2 + d1 * d1)], axis=3), in_own], axis=3)
    functions = item_functions(size)
    expectations = series.each(table.reshape(n_kinds, n_items, -1, p.shape[-1])).reshape(table.shape[:4])
    singles = np.einsum("fjkl,ka->jfal", expectations, functions)
    score = np.einsum("fjklq,k->fjlq", table, functions[:, 0])
    terms = series.coefficients(score)
    with_score = series.pairs(terms, terms[..., :1])[..., 0]
    both_slopes = series.pairs(terms[..., 1:2], terms[..., 1:2])[:, 0, :, 0]
    by_kind = series.pairs_by_kind(terms[..., 1], terms[..., 0])

    squares = np.einsum("fjkq,k->fjq", p, functions[:, 0] ** 2)
    block = np.ix_(np.arange(1, 4), items, items)
    sums.pair_sums[block] += [series.beside(score[:, :, 0]), series.beside(squares), with_score[:, 0]]
    upper = np.triu_indices(n_items, 1)
    sums.totals[moments.position[items[upper[0]], items[upper[1]]]] += with_score[:, 0][upper]

    cells = np.where(series.cells < 0, stratum.typical, series.cells).T.ravel()
    in_means = chain.predictor(cells, np.tile(series.profiles, n_items), np.zeros(len(cells), int))
    cells, dims = np.repeat(stratum.typical, n_dims), np.tile(np.arange(1, n_dims + 1), n_items)
    in_loadings = chain.predictor(cells, np.full(len(cells), series.profiles[0]), dims)
    for j, item in enumerate(items):
        others, alone = np.arange(n_items) != j, moments.within(np.arange(len(moments.position)) == item)
        rows, single = np.r_[alone, moments.position[item, items[others]]], singles[j, :, : len(alone)]
        summed = np.vstack([single.sum(axis=0), with_score[j].T[others]])
        sums.totals[alone] += summed[: len(alone), 0]
        by_loading = np.outer(summed[:, 2], loadings[j])
        by_loading[len(alone) :] += both_slopes[j, others, None] * loadings[others]
        change = np.hstack([single[..., 1], by_kind[j][:, others]]).T @ in_means[j * n_kinds : (j + 1) * n_kinds]
        change += by_loading @ in_loadings[j * n_dims : (j + 1) * n_dims]
        first, n_own = chain.problem.n_effects + lowest[j], offsets[j].max(initial=-1) + 1
        change[:, first : first + n_own] += summed[:, 3 : 3 + n_own]
        sums.jacobian[rows] += change


def _add_covariance(covariance: np.ndarray, moments: MomentList, stratum: Stratum) -> None:
    """Add the covariance of the weighted totals, booklet by booklet where that is the cheaper way."""
    booklets, rng = stratum.booklets(), np.random.default_rng(0)
    lengths = np.array([np.count_nonzero(stratum.cells[kinds[0]] >= 0) for kinds in booklets], float)
    apart = np.sum(lengths**4 + 30.0**4) < len(stratum.items) ** 4
    for kinds in booklets if apart else [np.arange(len(stratum.kinds))]:
        clusters, spread = stratum.clusters(kinds)
        for members, items in clusters:
            shares = stratum.squares[members] / stratum.squares[members].sum()
            standing = members if spread < _WIDE else rng.choice(members, 1, p=shares)
            sizes, inside = stratum.curves.sizes[stratum.sets[items]], np.zeros(len(moments.position), bool)
            inside[stratum.items[items]] = True
            at = moments.within(inside)
            at = at[moments.category[at] < sizes[np.cumsum(inside)[moments.first[at]] - 1]]
            part = moment_covariance(place_nodes(stratum.centre(standing, items), False).support)
            part *= m2.joint_counts(MomentList(sizes), stratum.cells[np.ix_(members, items)], stratum.squares[members])
            covariance[np.ix_(at, at) if len(at) < len(moments) else ...] += part


def expected_sums(sheet: Sheet, group: int, chain: Derivatives) -> m2.MomentSums:
    """Give what the model expects of one group's moments. The Jacobian is in the free coordinates."""
    moments, n_items = MomentList(sheet.n_categories), len(sheet.labels)
    m, n_coefs = len(moments), chain.problem.n_coefs
    sums = m2.MomentSums(np.zeros(m), np.zeros((4, n_items, n_items)), np.zeros((m, n_coefs)), np.zeros((m, m)))
    for stratum in sheet.strata:
        if stratum.group == group:
            _add_covariance(sums.covariance, moments, stratum)
            for series in expand(stratum, 1):
                _add_series(sums, moments, stratum, series, chain)
    return sums._replace(jacobian=sums.jacobian @ chain.to_free)


def limited_information(sheet: Sheet, chain: Derivatives, alpha: float) -> m2.M2Test:
    """Test each group on its own moments."""
    moments, parts = MomentList(sheet.n_categories), []
    with Threads(1):  # On a busy machine, the threads of BLAS make this several times slower.
        for group in range(sheet.group.max() + 1):
            mine = sheet.group == group if sheet.group.any() else slice(None)
            persons = sheet.responses[mine], sheet.counts[mine], sheet.weights[mine]
            parts.append(m2.compare_sums(moments, expected_sums(sheet, group, chain), *persons))
        return m2.m2_test(parts, alpha)
