"""Score and likelihood-ratio tests of one item's parameters across groups."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from explirt.engine.rules import Rule
from explirt.inference.identification import invert_information
from explirt.measurement.dif_likelihood import Point, Slice, Survey
from explirt.measurement.dif_model import SHIFT, SLOPE, Widened
from explirt.numerics.threads import Threads

_ALIASED = 1e-8  # The share of a score's sum of squares that the earlier ones leave.
_FAR = 2.0  # A step this long is outside the range in which the likelihood is near a quadratic.
_BENT = 1.5  # Uniform DIF whose z value times size is larger would bias the linear allowance for it.


class Test(NamedTuple):
    """A test of some coordinates, and their estimates: ``z`` is the whole point, and ``se`` is theirs."""

    statistic: float
    df: int
    pvalue: float
    z: np.ndarray
    tested: np.ndarray
    se: np.ndarray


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
    """The likelihood near a point as a quadratic, with the point's free coordinates profiled out."""

    def __init__(self, tester: "Tester", point: Point, others: np.ndarray) -> None:
        self.point, self.survey, self.at = point, tester.survey, np.union1d(point.free, others)
        self.slice = tester.slice(self.at)
        here, self.nuisance = self.slice.evaluate(point.z, True), np.searchsorted(self.at, point.free)
        self.gradient, self.information = here.gradient, here.information
        own = self.information[np.ix_(self.nuisance, self.nuisance)]
        self.inverse = invert_information(own, sparse.csr_array((0, len(own)))).covariance

    @cached_property
    def _meat(self) -> np.ndarray:
        """The covariance of the gradient, from the spread of the persons' own scores."""
        if self.survey is None:
            return self.slice.products(self.point.z, self.slice.model.weights)
        return self.slice.design_variance(self.point.z, self.survey)

    def efficient(self, tested: np.ndarray, given: np.ndarray, blend: bool = False) -> Efficient:
        """Allow for the free coordinates and the ``given`` ones, as in Neyman's C(alpha) test.

        The observed information about a slope is correlated with its score, which makes a test reject too often in
        groups of a few hundred. The scores' outer product errs the other way, so ``blend`` takes the mean of the two.
        """
        own, k = np.searchsorted(self.at, np.concatenate([given, tested])), len(given)
        at = np.r_[self.nuisance, own]
        # Each row of `residual` is a combination of scores that is uncorrelated with those of the free coordinates.
        residual = np.hstack([-self.information[np.ix_(own, self.nuisance)] @ self.inverse, np.eye(len(own))])
        score, information = residual @ self.gradient[at], residual @ self.information[np.ix_(at, own)]
        z = self.point.z.copy()
        z[self.at[at]] += residual.T @ np.linalg.solve(information, score)
        z[self.point.free] += self.inverse @ self.gradient[self.nuisance]
        rest = np.hstack([-np.linalg.solve(information[:k, :k], information[:k, k:]).T, np.eye(len(tested))])
        score, information = rest @ score, rest @ information[:, k:]
        if self.survey is None and not blend:
            return Efficient(score, information, information, z)
        weights = np.zeros((len(tested), len(self.at)))
        weights[:, at] = rest @ residual
        variance = weights @ self._meat @ weights.T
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
    squares = np.diag(np.linalg.solve(information, np.linalg.solve(information, variance).T))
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
        free, columns = wanted[kept], {}
        for item in (item for item in range(len(model.of_item)) if item not in freed):
            at = self._order(item)
            spanned = linalg.solve_triangular(root, self.products[np.ix_(free, at)], lower=True, check_finite=False)
            new = at[_independent(self.products[np.ix_(at, at)] - spanned.T @ spanned, sizes[at])[0]]
            columns[item] = [part[np.isin(part, new)] for part in np.split(at, [1, len(model.groups)])]
        start = self.start if start is None else start
        return self.slice(np.sort(free)).maximum(start), columns

    def _order(self, item: int) -> np.ndarray:
        own = self.model.of_item[item]
        return np.r_[own[SLOPE, 0], own[SHIFT, 1:], own[SLOPE, 1:]]

    def by_scores(self, null: Expansion, common: np.ndarray, shifts: np.ndarray, slopes: np.ndarray) -> ItemTests:
        """Test one item from the null fit, or by refitting where the quadratic cannot be trusted."""
        try:
            near, uniform = null, null.score_test(shifts, shifts[:0])
            size = np.abs(uniform.z[shifts]).max(initial=0)
            if size > _FAR and uniform.pvalue < 0.1:
                return self.by_refits(null, common, shifts, slopes)
            if np.sqrt(uniform.statistic / max(len(shifts), 1)) * size > _BENT and size <= _FAR:
                near = Expansion(self, Point(uniform.z, null.point.free), np.r_[common, shifts, slopes])
                better = near.score_test(shifts, shifts[:0])
                uniform = uniform._replace(z=better.z, se=better.se)
            nonuniform = near.score_test(slopes, np.r_[common, shifts], blend=True)
            if np.abs(nonuniform.z[slopes]).max(initial=0) > _FAR and nonuniform.pvalue < 0.1:
                return self.by_refits(null, common, shifts, slopes)
            if self.survey is not None or len(shifts) + len(slopes) == 0:
                return ItemTests(null.score_test(np.r_[shifts, slopes], common), uniform, nonuniform, "score")
            # The two statistics are independent, so their sum tests both kinds.
            first = null.score_test(shifts, common) if len(common) else uniform
            statistic, df = np.nansum([first.statistic, nonuniform.statistic]), first.df + nonuniform.df
            joint = nonuniform._replace(statistic=statistic, df=df, pvalue=_tail(statistic, df))
            return ItemTests(joint, uniform, nonuniform, "score")
        except np.linalg.LinAlgError:
            return self.by_refits(null, common, shifts, slopes)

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

        uniform, nonuniform = test(shifts, shifts[:0]), test(slopes, np.r_[common, shifts])
        joint = test(np.r_[shifts, slopes], common)
        return ItemTests(joint, uniform, nonuniform, "lr" if all(p.converged for p in fits.values()) else "failed")
