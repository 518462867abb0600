"""Score and likelihood-ratio tests of one item's parameters across groups."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from explirt.engine.rules import Rule
from explirt.measurement.dif_likelihood import Point, Slice, Survey
from explirt.measurement.dif_model import SHIFT, SLOPE, Widened
from explirt.numerics.identification import invert_information
from explirt.numerics.threads import Threads

_ALIASED = 1e-8  # The share of a score's sum of squares that the earlier ones leave.
_FAR = 2.0  # A step this long is outside the range in which the likelihood is near a quadratic.
_WORTH_A_REFIT = 0.01  # A p-value.
_BENT = 1.5  # Uniform DIF whose z value times size is larger would bias the linear allowance for it.


class Test(NamedTuple):
    """A test of some coordinates, and their estimates: ``z`` is the whole point, and ``se`` is theirs."""

    statistic: float
    df: int
    pvalue: float
    z: np.ndarray
    tested: np.ndarray
    se: np.ndarray

    @property
    def size(self) -> float:
        """The largest of the estimates."""
        return float(np.abs(self.z[self.tested]).max(initial=0))


class ItemTests(NamedTuple):
    """The tests of one item; ``method`` is "failed" if a refit did not converge."""

    joint: Test
    uniform: Test
    nonuniform: Test
    method: str


class Efficient(NamedTuple):
    """An efficient score, its information and its variance, and the point after one Newton step."""

    score: np.ndarray
    information: np.ndarray
    variance: np.ndarray
    z: np.ndarray


class Expansion:
    """The likelihood near a point as a quadratic, with the point's free coordinates profiled out.

    Its curvature is the observed information, or with ``outer`` the outer product of the persons' scores.
    """

    def __init__(self, tester: "Tester", point: Point, others: np.ndarray, outer: bool = False) -> None:
        self.tester, self.point, self.survey, self.at = tester, point, tester.survey, np.union1d(point.free, others)
        self.slice, self.free = tester.slice(self.at), np.searchsorted(self.at, point.free)
        here = self.slice.evaluate(point.z, not outer)
        self.information = self._products() if outer else here.information
        self._with_free = self.information[:, self.free]
        inverse = invert_information(self._with_free[self.free], sparse.csr_array((0, len(self.free)))).covariance
        # Less its regression on the free coordinates' scores, a score is uncorrelated with them.
        self._regression = self._with_free @ inverse
        self._scores = here.gradient - self._regression @ here.gradient[self.free]
        self._polished = point.z.copy()
        self._polished[point.free] += inverse @ here.gradient[self.free]

    def _products(self) -> np.ndarray:
        return self.slice.products(self.point.z, self.slice.model.weights)

    @cached_property
    def by_products(self) -> "Expansion":
        """The same expansion with the outer product, which is concave however few the responses."""
        return Expansion(self.tester, self.point, self.at, outer=True)

    @cached_property
    def _meat(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient's covariance M, and the H for which M - RH' - HR' is that of the residuals of regression R."""
        meat = self._products() if self.survey is None else self.slice.design_variance(self.point.z, self.survey)
        return meat, meat[:, self.free] - self._regression @ meat[np.ix_(self.free, self.free)] / 2

    def efficient(self, tested: np.ndarray, given: np.ndarray, blend: bool = False) -> Efficient:
        """Allow for the free coordinates and the ``given`` ones, as in Neyman's C(alpha) test.

        The observed information about a slope is correlated with its score, which makes a test reject too often in
        groups of a few hundred. The scores' outer product errs the other way, so ``blend`` takes the mean of the two.
        """
        own, k = np.searchsorted(self.at, np.concatenate([given, tested])), len(given)
        score, regression = self._scores[own], self._regression[own]
        information = self.information[own[:, None], own] - regression @ self._with_free[own].T
        step, z = np.linalg.solve(information, score), self._polished.copy()
        z[self.at[own]] += step
        z[self.point.free] -= step @ regression
        rest = np.eye(len(own))[k:]
        if k:
            rest[:, :k] = -np.linalg.solve(information[:k, :k], information[:k, k:]).T
        score, information = rest @ score, rest @ information[:, k:]
        if self.survey is None and not blend:
            return Efficient(score, information, information, z)
        meat, half = self._meat
        shared = regression @ half[own].T
        variance = rest @ (meat[own[:, None], own] - shared - shared.T) @ rest.T
        return Efficient(score, information, variance if self.survey else (variance + information) / 2, z)

    def score_test(self, tested: np.ndarray, given: np.ndarray, blend: bool = False) -> Test:
        """Test that some coordinates are 0. LinAlgError means that the likelihood is not concave in them."""
        q, df = len(tested), None if self.survey is None else self.survey.sampling.df
        if q == 0:
            return Test(np.nan, 0, np.nan, self.point.z, tested, np.zeros(0))
        score, information, variance, z = self.efficient(tested, given, blend)
        np.linalg.cholesky(information)
        se = _standard_errors(information, variance if self.survey else information)
        if df and df < q:  # The design cannot estimate so large a covariance matrix, so only its size is used.
            plain = score @ np.linalg.solve(information, score)
            return Test(*_rao_scott(plain, information, variance, df), z, tested, se)
        statistic = float(score @ np.linalg.solve(variance, score))
        pvalue = _tail(statistic * (df - q + 1) / df, q, df - q + 1) if df else _tail(statistic, q)
        return Test(statistic, q, pvalue, z, tested, se)


def _standard_errors(information: np.ndarray, variance: np.ndarray) -> np.ndarray:
    inverse = np.linalg.inv(information)
    squares = np.diag(inverse @ variance @ inverse)
    return np.sqrt(np.where(squares > 0, squares, np.nan))


def _rao_scott(
    statistic: float, information: np.ndarray, variance: np.ndarray, df: int | None
) -> tuple[float, int, float]:
    """Divide a model-based statistic by the mean design effect, and match two moments (Rao and Scott, 1984)."""
    effects = np.linalg.solve(information, variance)
    total, q = np.trace(effects), len(effects)
    effective = total**2 / np.trace(effects @ effects)
    return statistic * q / total, q, _tail(statistic * effective / total, effective, df and df * effective)


def _tail(statistic: float, df: float, denominator: float | None = None) -> float:
    """Give the p-value under the chi-square, or under ``df`` times an F."""
    statistic = max(statistic, 0.0)
    return float(special.fdtrc(df, denominator, statistic / df) if denominator else special.chdtrc(df, statistic))


def _independent(products: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose, in order, the scores that the earlier ones do not span; give them and their Cholesky root."""
    root = np.zeros((len(sizes), len(sizes)), order="F")
    kept: list[int] = []
    for j in range(len(products)):
        column = products[j:, j] - root[j:, : len(kept)] @ root[j, : len(kept)]
        if column[0] > _ALIASED * sizes[j] + 1e-14:
            root[j:, len(kept)] = column / np.sqrt(column[0])
            kept.append(j)
    return np.array(kept, int), root[kept, : len(kept)]


def _pairs(common: np.ndarray, shifts: np.ndarray, slopes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Give the coordinates that are tested and those allowed for, in the uniform, non-uniform and joint test."""
    return [(shifts, shifts[:0]), (slopes, np.append(common, shifts)), (np.append(shifts, slopes), common)]


class Tester:
    """Fits a widened model with some items free across groups, and tests the others."""

    def __init__(self, model: Widened, x: np.ndarray, rule: Rule, threads: Threads, survey: Survey | None) -> None:
        self.model, self.rule, self.threads, self.survey = model, rule, threads, survey
        self.start, rng = np.r_[x, np.zeros(model.size - len(x))], np.random.default_rng(0)
        # A coordinate that adds nothing to the model has a score that is exactly a combination of the others'.
        problems = [model.reshuffled(g, rng) for g in range(len(model.groups))]
        self.products = Slice(model, np.arange(model.size), rule, threads, problems).products(self.start)

    def slice(self, at: np.ndarray) -> Slice:
        """Give the likelihood in some coordinates."""
        return Slice(self.model, at, self.rule, self.threads)

    def null(self, freed: list[int], start: np.ndarray | None = None) -> tuple[Point, dict[int, list[np.ndarray]]]:
        """Fit the groups' distributions, and all parameters of the freed items.

        Each item gets a shift common to all groups if the fit has none, since its misfit would else pass for DIF.

        Returns
        -------
        point : Point
        columns : dict
            For each other item its common slope, its shifts and its slopes, as far as they would add to the model.
        """
        model, sizes = self.model, np.diag(self.products)
        wanted = np.r_[: model.n_x, model.of_item[:, SHIFT, 0], model.impact, *map(self._order, freed)]
        kept, root = _independent(self.products[np.ix_(wanted, wanted)], sizes[wanted])
        free, columns, kind = wanted[kept], {}, np.repeat([0, 1, 2], [1, *[len(model.groups) - 1] * 2])
        spanned = linalg.solve_triangular(root, self.products[free], lower=True, check_finite=False).T
        for item in (item for item in range(len(model.of_item)) if item not in freed):
            at = self._order(item)
            new = _independent(self.products[at[:, None], at] - spanned[at] @ spanned[at].T, sizes[at])[0]
            columns[item] = [at[new[kind[new] == k]] for k in range(3)]
        start = self.start if start is None else start
        return self.slice(np.sort(free)).maximum(start), columns

    def _order(self, item: int) -> np.ndarray:
        own = self.model.of_item[item]
        return np.concatenate([own[SLOPE, :1], own[SHIFT, 1:], own[SLOPE, 1:]])

    def by_scores(self, null: Expansion, common: np.ndarray, shifts: np.ndarray, slopes: np.ndarray) -> ItemTests:
        """Test one item from the null fit, or by refitting where the quadratic cannot be trusted."""
        with suppress(np.linalg.LinAlgError):
            if tests := self._near_null(null, common, shifts, slopes):
                return tests
        # Few responses also spoil the observed information, and a refit of such an item is slow and runs off.
        with suppress(np.linalg.LinAlgError):
            uniform, nonuniform, joint = (null.by_products.score_test(*pair) for pair in _pairs(common, shifts, slopes))
            if not any(test.pvalue < _WORTH_A_REFIT for test in (uniform, nonuniform, joint)):
                return ItemTests(joint, uniform, nonuniform, "score")
        return self.by_refits(null, common, shifts, slopes)

    def _near_null(
        self, null: Expansion, common: np.ndarray, shifts: np.ndarray, slopes: np.ndarray
    ) -> ItemTests | None:
        """Give the score tests, or None if an effect is too large for them."""
        of_shifts, of_slopes, of_both = _pairs(common, shifts, slopes)
        near, uniform = null, null.score_test(*of_shifts)
        if uniform.size > _FAR and uniform.pvalue < 0.1:
            return None
        if np.sqrt(uniform.statistic / max(len(shifts), 1)) * uniform.size > _BENT and uniform.size <= _FAR:
            near = Expansion(self, Point(uniform.z, null.point.free), np.concatenate(of_both))
            better = near.score_test(*of_shifts)
            uniform = uniform._replace(z=better.z, se=better.se)
        nonuniform = near.score_test(*of_slopes, blend=True)
        if nonuniform.size > _FAR and nonuniform.pvalue < 0.1:
            return None
        if self.survey is not None or len(shifts) + len(slopes) == 0:
            return ItemTests(null.score_test(*of_both), uniform, nonuniform, "score")
        # The two statistics are independent, so their sum tests both kinds.
        first = null.score_test(shifts, common) if len(common) else uniform
        statistic, df = sum(test.statistic for test in (first, nonuniform) if test.df), first.df + nonuniform.df
        joint = nonuniform._replace(statistic=statistic, df=df, pvalue=_tail(statistic, df))
        return ItemTests(joint, uniform, nonuniform, "score")

    def by_refits(self, null: Expansion, common: np.ndarray, shifts: np.ndarray, slopes: np.ndarray) -> ItemTests:
        """Test one item by likelihood ratios."""
        base = null.point
        fits = {base.free.tobytes(): base}

        def fit(added: np.ndarray, start: Point) -> Point:
            at = np.union1d(base.free, added)
            if at.tobytes() not in fits:
                near = np.searchsorted(null.at, at)
                fits[at.tobytes()] = self.slice(at).maximum(start.z, null.information[np.ix_(near, near)])
            return fits[at.tobytes()]

        def test(tested: np.ndarray, given: np.ndarray) -> Test:
            if len(tested) == 0:
                return null.score_test(tested, given)
            restricted = fit(given, base)
            full = fit(np.r_[given, tested], restricted)
            if not (restricted.converged and full.converged):
                return Test(np.nan, len(tested), np.nan, full.z * np.nan, tested, tested * np.nan)
            there = Expansion(self, Point(full.z, base.free), full.free)
            information, variance = there.efficient(tested, given)[1:3]
            statistic, q = max(2 * (full.value - restricted.value), 0.0), len(tested)
            result = statistic, q, _tail(statistic, q)
            if self.survey is not None:
                result = _rao_scott(statistic, information, variance, self.survey.sampling.df)
            return Test(*result, full.z, tested, _standard_errors(information, variance))

        uniform, nonuniform, joint = (test(*pair) for pair in _pairs(common, shifts, slopes))
        return ItemTests(joint, uniform, nonuniform, "lr" if all(p.converged for p in fits.values()) else "failed")
