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
from explirt.engine.likelihood import ACCURATE, ROUGH, Likelihood, Sums
from explirt.engine.patterns import Patterns, arrange
from explirt.engine.problem import Problem
from explirt.engine.rules import Rule, ladder
from explirt.errors import ModelError
from explirt.numerics.threads import Threads

_DIFFERENCE = 1e-4  # On the scale of b, whose prior SD is 1.
_CLOSE = 3e-4  # The distance of b from its maximum, in conditional SDs, that a first-order correction covers.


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


def _shape_of(problem: Problem) -> Shape:
    """Link the effects that share a person or a level."""
    n, level, grouping = problem.n_effects, np.empty(problem.n_effects, np.intp), np.empty(problem.n_effects, np.intp)
    for term in problem.crossed:
        level[term.effects], grouping[term.effects] = term.effects[:, :1], term.grouping
    in_unit = sparse.csr_array((np.ones(len(problem.unit), np.float32), (problem.unit, problem.cell)))
    touched = in_unit @ abs(problem.terms[: in_unit.shape[1], :n])
    return Shape(sparse.vstack([touched, sparse.csr_array((np.ones(n), (level, np.arange(n))))], "csr"), grouping)


def arrange_crossed(problem: Problem) -> tuple[Patterns, Crossing]:
    """Order the crossed effects so that their matrix has small blocks, and arrange the problem in that order."""
    shape = _shape_of(problem)
    position = np.argsort(shape.order)
    effects, entries = [position[term.effects] for term in problem.crossed], []
    for term, at in zip(problem.crossed, effects, strict=True):
        levels, a, c = np.nonzero(term.root >= 0)
        entries.append((at[levels, a], at[levels, c], term.root[levels, a, c]))
    return arrange(problem, position), Crossing(shape, effects, *np.hstack(entries))


@dataclass(frozen=True)
class _Mode:
    """The inner maximum; ``rest`` is the Newton step to it that was not taken."""

    beta: np.ndarray
    rule: Rule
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
        # With few rows the determinant matters more, and its gradient is not corrected for that distance.
        self._close = _CLOSE if len(patterns.rows.cell) > 100_000 else _CLOSE / 10
        self._mode: _Mode | None = None
        self._sums: Sums | None = None  # F at that mode, unless it was found roughly.
        self._columns = np.zeros((patterns.n_coefs, patterns.n_coefs - self.n))  # Of the information of l.

    def _pass(self, beta: np.ndarray, rule: Rule, want: int, n_active: int = 0, final: bool = True) -> Sums:
        """Evaluate l. Gradients get differenced, so a final pass needs exact modes."""
        layout, care = self.crossing.shape.layout(n_active) if want == INFORMATION else None, self.care
        if care != ROUGH:
            care = care._replace(tolerance=1e-7 if final else 1e-2)
        return self.total(self.passes(beta, rule, want, layout, at_mode=rule.nodes == 1, care=care))

    def _predict(self, last: _Mode, beta: np.ndarray, root: sparse.csr_array) -> tuple[np.ndarray, Factor, float]:
        """Maximise over b under the last quadratic model of l, and say how far that moves it, in SDs."""
        n, change = self.n, (beta - last.beta)[self.n :]
        factor, shift = Factor(last.information.between(root.T.tocsr())), self._columns @ change
        b = factor.solve(root.T @ (last.information @ last.beta[:n] + last.sums.gradient[:n] - shift[:n]))
        move = root @ b - last.beta[:n]
        return b, factor, float(np.sqrt(abs(move @ (last.information @ move + 2 * shift[:n]) + change @ shift[n:])))

    def _maximise(self, beta: np.ndarray, rule: Rule, with_columns: bool = False) -> _Mode:
        """Find b by Newton's method, which keeps the last W until the steps are small or shrink slowly."""
        n, last, shape = self.n, self._mode, self.crossing.shape
        root = sparse.csr_array((beta[self.crossing.root], (self.crossing.i, self.crossing.j)), shape=(n, n))
        b, size, rate, n_active = np.zeros(n), 0.0, 0.02, len(beta) if with_columns else n
        if last is not None:
            b, factor, size = self._predict(last, beta, root)
        best, best_b, tolerance = -np.inf, np.zeros(n), np.sqrt(n) if self.care == ROUGH else self._close
        for _ in range(60):
            beta, refresh = np.r_[root @ b, beta[n:]], size * rate < tolerance or rate > 0.3
            sums = self._pass(beta, rule, INFORMATION if refresh else GRADIENT, n_active, refresh)
            if not sums.value - b @ b / 2 > best - 3 * self.care.noise:
                b, rate = (b + best_b) / 2, 1.0
                continue
            if refresh:
                information, columns = shape.read(sums.information, n_active)  # type: ignore[arg-type]
                factor = Factor(information.between(root.T.tocsr()))
            residual = root.T @ sums.gradient[:n] - b
            step, last_size = factor.solve(residual), size
            size = np.sqrt(abs(residual @ step))
            if refresh and (size < tolerance or (rate > 0.3 and 0.5 * last_size < size < 0.05)):
                self._columns = columns if with_columns else self._columns
                return _Mode(beta, rule, root, b, sums, information, factor, step)
            rate = size / last_size if np.isfinite(best) else 0.02 if last is not None else 1.0
            best, best_b, b = float(sums.value - b @ b / 2), b, b + step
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

    def _sketch(self, mode: _Mode) -> Sums:
        """Give F and its gradient as if W did not change, which needs no further pass."""
        n, i, j, b = self.n, self.crossing.i, self.crossing.j, mode.b + mode.rest
        move = mode.root @ mode.rest
        g = mode.sums.gradient[:n] - mode.information @ move
        on_root = g[i] * b[j] - mode.information.product_at(mode.root, mode.factor.inverse(), i, j)
        gradient = (mode.sums.gradient + np.bincount(self.crossing.root, on_root, len(mode.beta)))[n:]
        value = mode.sums.value + move @ (mode.sums.gradient[:n] + g) / 2 - b @ b / 2 - mode.factor.log_det / 2
        return Sums(value, mode.sums.by_pattern, gradient - move @ self._columns[:n], None, mode.sums.drift)

    def _complete(self, mode: _Mode) -> Sums:
        direct, gradient, on_root, still_to_gain = self._derivatives(mode, mode.rule, False)
        gradient = gradient + np.bincount(self.crossing.root, on_root, len(mode.beta))
        value = direct.value - mode.b @ mode.b / 2 - mode.factor.log_det / 2 + still_to_gain
        return Sums(value, direct.by_pattern, gradient[self.n :], None, direct.drift)

    def evaluate(self, beta: np.ndarray, rule: Rule, want: int) -> Sums:
        """Return F and its gradient."""
        n, mode, sums, rough = self.n, self._mode, self._sums, self.care == ROUGH
        if self.care == ACCURATE:  # No pattern may switch between two formulas for its gradient.
            self.care = ACCURATE._replace(slack=np.inf)
        if mode is None or sums is None or mode.rule != rule or not np.array_equal(mode.beta[n:], beta[n:]):
            try:
                mode = self._maximise(beta, rule, rough)
            except np.linalg.LinAlgError:
                return Sums(-np.inf, np.zeros(len(self.patterns)), np.zeros(len(beta) - n), np.eye(len(beta) - n), 0.0)
            sums = self._sketch(mode) if rough else self._complete(mode)
            self._mode, self._sums = mode, None if rough else sums
        if want == INFORMATION and not rough:
            guide = self._pass(mode.beta, ladder(self.patterns)[0] if rule.nodes < 4 else rule, INFORMATION, len(beta))
            self._columns = self.crossing.shape.read(guide.information, len(beta))[1]  # type: ignore[arg-type]
        return replace(sums, information=self._information(mode, sums.gradient)) if want == INFORMATION else sums

    def _information(self, mode: _Mode, gradient: np.ndarray) -> np.ndarray:
        """Profile b out of Louis's information, and use the average information (Gilmour et al., 1995) for Lambda."""
        n, crossing, root, columns = self.n, self.crossing, mode.root, self._columns
        projected = root.T @ columns[:n]
        information = columns[n:] - projected.T @ mode.factor.solve(projected)
        coefs, column = np.unique(crossing.root, return_inverse=True)
        on_effect, on_b = np.zeros((2, n, len(coefs)))
        g = mode.sums.gradient[:n] - mode.information @ (root @ mode.rest)
        on_effect[crossing.i, column], on_b[crossing.j, column] = (mode.b + mode.rest)[crossing.j], g[crossing.i]
        directions = on_effect + root @ on_b
        images = mode.information @ directions
        average = (directions.T @ images - (root.T @ images).T @ mode.factor.solve(root.T @ images)) / 2
        # Where a variance is heading for 0 the average information vanishes, and the slope in the variance remains.
        on_diagonal = np.isin(coefs, crossing.root[crossing.i == crossing.j]) & (mode.beta[coefs] != 0)
        slope = np.divide(-gradient[coefs - n], mode.beta[coefs], out=np.zeros(len(coefs)), where=on_diagonal)
        information[np.ix_(coefs - n, coefs - n)] = average + np.diag(np.maximum(slope, 0))
        return np.asarray(information)

    def effects(self, beta: np.ndarray, rule: Rule) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give each term's modes, as levels by K, and their conditional covariances."""
        try:
            mode = self._maximise(beta, rule)
        except np.linalg.LinAlgError:
            raise ModelError(
                "The crossed effects have no clear mode, so the Laplace approximation fails. Give other "
                "start_params, or simplify the model."
            ) from None
        gamma, covariance = mode.root @ (mode.b + mode.rest), mode.factor.inverse().between(mode.root)
        return [(gamma[at], covariance.at(at[:, :, None], at[:, None, :])) for at in self.crossing.effects]

    def draw_effects(self, beta: np.ndarray, rule: Rule, n: int, rng: np.random.Generator) -> list[list[np.ndarray]]:
        """Draw all terms' effects jointly, ``n`` times, from the normal approximation at their mode."""
        mode = self._maximise(beta, rule)
        gamma = mode.root @ ((mode.b + mode.rest)[:, None] + mode.factor.draw(rng.standard_normal((self.n, n))))
        return [[draw[at] for at in self.crossing.effects] for draw in gamma.T]

    def shares(self, beta: np.ndarray, rule: Rule) -> tuple[np.ndarray, list[np.ndarray]]:
        """Split the gradient into a row for each pattern, unweighted, and for each term a row for each level."""
        _, by_pattern, on_root, _ = self._derivatives(self._maximise(beta, rule), rule, True)
        by_effect = sparse.csr_array(
            (on_root, (self.crossing.i, self.crossing.root - self.n)), (self.n, len(beta) - self.n)
        )
        return by_pattern, [
            np.sum([by_effect[column].toarray() for column in at.T], axis=0) for at in self.crossing.effects
        ]
