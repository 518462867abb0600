"""The Laplace approximation over crossed and nested effects, around the persons' marginal likelihood l.

With ``gamma = Lambda b``, g and W the gradient and information of l in gamma, and ``H = I + Lambda' W Lambda``::

    F = max_b [l - b'b / 2] - log det H / 2

With one node the persons' effects are maximised over beside b, which is the joint approximation of lme4 and glmmTMB.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from explirt.engine.arrow import Arrow, Factor, Shape
from explirt.engine.kernels.records import GRADIENT, INFORMATION
from explirt.engine.likelihood import Likelihood, Sums
from explirt.engine.patterns import Patterns, arrange
from explirt.engine.problem import Problem
from explirt.engine.rules import Rule, ladder
from explirt.numerics.threads import Threads

_DIFFERENCE = 1e-4  # On the scale of b, whose prior SD is 1.


@dataclass(frozen=True)
class Crossing:
    """The crossed effects of a problem, in the order of `Shape`.

    Attributes
    ----------
    effects : list of ndarray
        For each term, the new positions of its effects, as levels by K.
    i, j, root : ndarray of int
        ``Lambda[i, j] = beta[root]``.
    """

    shape: Shape
    effects: list[np.ndarray]
    i: np.ndarray
    j: np.ndarray
    root: np.ndarray


def arrange_crossed(problem: Problem) -> tuple[Patterns, Crossing]:
    """Order the crossed effects so that their matrix has small blocks, and arrange the problem in that order."""
    n, level, grouping = problem.n_effects, np.empty(problem.n_effects, np.intp), np.empty(problem.n_effects, np.intp)
    for term in problem.crossed:
        level[term.effects], grouping[term.effects] = term.effects[:, :1], term.grouping
    in_unit = sparse.csr_array((np.ones(len(problem.unit), np.float32), (problem.unit, problem.cell)))
    touched = in_unit @ abs(problem.terms[: in_unit.shape[1], :n])
    shape = Shape(sparse.vstack([touched, sparse.csr_array((np.ones(n), (level, np.arange(n))))], "csr"), grouping)
    position = np.argsort(shape.order)
    effects, entries = [position[term.effects] for term in problem.crossed], []
    for term, at in zip(problem.crossed, effects, strict=True):
        levels, a, c = np.nonzero(term.root >= 0)
        entries.append((at[levels, a], at[levels, c], term.root[levels, a, c]))
    terms = problem.terms[:, np.r_[shape.order, n : problem.n_coefs + 1]]
    return arrange(replace(problem, terms=terms)), Crossing(shape, effects, *np.hstack(entries))


@dataclass(frozen=True)
class _Mode:
    """The inner maximum; ``rest`` is the Newton step to it that was not taken."""

    beta: np.ndarray
    root: sparse.csr_array
    b: np.ndarray
    sums: Sums
    information: Arrow
    factor: Factor
    rest: np.ndarray


class CrossedLikelihood(Likelihood):
    """F as a function of the coefficients after the crossed effects. Its information is an approximation."""

    has_exact_information = False

    def __init__(self, patterns: Patterns, crossing: Crossing, threads: Threads) -> None:
        super().__init__(patterns, threads)
        self.crossing, self.n = crossing, crossing.shape.n
        self._mode: _Mode | None = None

    def _pass(self, beta: np.ndarray, rule: Rule, want: int) -> Sums:
        layout = self.crossing.shape.layout(self.n) if want == INFORMATION else None
        return self.total(self.passes(beta, rule, want, layout, at_mode=rule.nodes == 1))

    def _maximise(self, beta: np.ndarray, rule: Rule) -> _Mode:
        """Find b by Newton's method, which keeps the last W until the steps are small or shrink slowly."""
        n, last, shape = self.n, self._mode, self.crossing.shape
        root = sparse.csr_array((beta[self.crossing.root], (self.crossing.i, self.crossing.j)), shape=(n, n))
        transposed, b, refresh = root.T.tocsr(), np.zeros(n), last is None
        if last is not None:
            information, factor = last.information, Factor(last.information.between(transposed))
            b = factor.solve(transposed @ (information @ last.beta[:n] + last.sums.gradient[:n]))
        best, best_b, last_size, tolerance = -np.inf, np.zeros(n), np.inf, max(2e-4, 100 * self.tolerance)
        for _ in range(60):
            beta = np.r_[root @ b, beta[n:]]
            sums = self._pass(beta, rule, INFORMATION if refresh else GRADIENT)
            if not sums.value - b @ b / 2 > best - 0.01:
                b, refresh = (b + best_b) / 2, True
                continue
            if refresh:
                information = shape.read(sums.information, n)[0]  # type: ignore[arg-type]
                factor = Factor(information.between(transposed))
            residual = transposed @ sums.gradient[:n] - b
            step = factor.solve(residual)
            size = np.sqrt(abs(residual @ step))
            if refresh and (size < tolerance or 0.5 * last_size < size < 0.05):
                return _Mode(beta, root, b, sums, information, factor, step)
            rate = size / last_size if np.isfinite(last_size) else 0.02
            best, best_b, last_size = sums.value - b @ b / 2, b, size
            b, refresh = b + step, size * rate < tolerance or rate > 0.3
        raise np.linalg.LinAlgError

    def _derivatives(self, mode: _Mode, rule: Rule, by_pattern: bool) -> tuple[Sums, np.ndarray, np.ndarray, float]:
        """Differentiate F: the patterns' share in the ordinary coefficients, and each element of Lambda's."""
        n, i, j, root = self.n, self.crossing.i, self.crossing.j, mode.root
        inverse, g, at_mode = mode.factor.inverse(), mode.sums.gradient[:n], rule.nodes == 1
        covariance = inverse.between(root).flat()
        direct = self.total(self.passes(mode.beta, rule, GRADIENT, self.crossing.shape.layout(n), inverse=covariance))
        # The determinant also changes because b follows the coefficients; one difference along t gives that for all.
        on_b = root.T @ (direct.gradient[:n] - g)
        t = mode.factor.solve(on_b) + mode.rest
        size = _DIFFERENCE / max(np.abs(t).max(), 1e-100)
        moved = np.r_[mode.beta[:n] + size * (root @ t), mode.beta[n:]]
        gradient = direct.gradient + (self._pass(moved, rule, GRADIENT).gradient - mode.sums.gradient) / size
        on_root = gradient[i] * mode.b[j] + g[i] * t[j] - mode.information.product_at(root, inverse, i, j)
        if by_pattern:
            ends = [self.gradients(beta, rule, n, at_mode=at_mode) for beta in (mode.beta, moved)]
            own = self.gradients(mode.beta, rule, n, layout=self.crossing.shape.layout(n), inverse=covariance)
            gradient = own + (ends[1] - ends[0]) / size
        still_to_gain = mode.rest @ (on_b + (root.T @ g - mode.b) / 2)
        return direct, gradient, on_root, still_to_gain

    def evaluate(self, beta: np.ndarray, rule: Rule, want: int) -> Sums:
        """Return F and its gradient."""
        try:
            mode = self._maximise(beta, rule)
        except np.linalg.LinAlgError:
            n = len(beta) - self.n
            return Sums(-np.inf, np.zeros(len(self.patterns)), np.zeros(n), np.zeros((n, n)), 0.0)
        direct, gradient, on_root, still_to_gain = self._derivatives(mode, rule, False)
        self._mode, gradient = mode, gradient + np.bincount(self.crossing.root, on_root, len(beta))
        value = direct.value - mode.b @ mode.b / 2 - mode.factor.log_det / 2 + still_to_gain
        information = self._information(mode, rule, gradient) if want == INFORMATION else None
        return Sums(value, direct.by_pattern, gradient[self.n :], information, direct.drift)

    def _information(self, mode: _Mode, rule: Rule, gradient: np.ndarray) -> np.ndarray:
        """Profile b out of Louis's information, and use the average information (Gilmour et al., 1995) for Lambda."""
        n, n_coefs, crossing, root = self.n, len(mode.beta), self.crossing, mode.root
        rule = ladder(self.patterns)[0] if rule.nodes == 1 else rule
        sums = self.total(self.passes(mode.beta, rule, INFORMATION, crossing.shape.layout(n_coefs)))
        columns = crossing.shape.read(sums.information, n_coefs)[1]  # type: ignore[arg-type]
        projected = root.T @ columns[:n]
        information = columns[n:] - projected.T @ mode.factor.solve(projected)
        coefs, column = np.unique(crossing.root, return_inverse=True)
        on_effect, on_b = np.zeros((2, n, len(coefs)))
        on_effect[crossing.i, column], on_b[crossing.j, column] = mode.b[crossing.j], mode.sums.gradient[crossing.i]
        directions = on_effect + root @ on_b
        images = mode.information @ directions
        average = (directions.T @ images - (root.T @ images).T @ mode.factor.solve(root.T @ images)) / 2
        # Where a variance is heading for 0 the average information vanishes, and the slope in the variance remains.
        on_diagonal = np.isin(coefs, crossing.root[crossing.i == crossing.j]) & (mode.beta[coefs] != 0)
        slope = np.divide(-gradient[coefs], mode.beta[coefs], out=np.zeros(len(coefs)), where=on_diagonal)
        information[np.ix_(coefs - n, coefs - n)] = average + np.diag(np.maximum(slope, 0))
        return np.asarray(information)

    def effects(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give each term's modes, as levels by K, and their conditional covariances, at the last evaluation."""
        mode = self._mode
        assert mode is not None
        gamma, covariance = mode.root @ (mode.b + mode.rest), mode.factor.inverse().between(mode.root)
        return [(gamma[at], covariance.at(at[:, :, None], at[:, None, :])) for at in self.crossing.effects]

    def shares(self, beta: np.ndarray, rule: Rule) -> tuple[np.ndarray, list[np.ndarray]]:
        """Split the gradient into a row for each pattern, unweighted, and for each term a row for each level."""
        _, by_pattern, on_root, _ = self._derivatives(self._maximise(beta, rule), rule, True)
        by_effect = sparse.csr_array(
            (on_root, (self.crossing.i, self.crossing.root - self.n)), (self.n, len(beta) - self.n)
        )
        return by_pattern, [sum(by_effect[column].toarray() for column in at.T) for at in self.crossing.effects]
