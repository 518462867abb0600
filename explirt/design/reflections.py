"""The changes of sign that leave the likelihood as it is: a factor, with everything that refers to it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from explirt.design.parameters import Parameters, TermParameters
from explirt.design.terms import RandomTerm


class Reflection(NamedTuple):
    """A factor points the right way if ``natural[loadings] @ weights > 0``; ``turning`` changes sign with it."""

    loadings: np.ndarray
    weights: np.ndarray
    turning: np.ndarray


def _of_term(term: RandomTerm, at: TermParameters) -> Iterator[Reflection]:
    links, pairs = at.spreads[:, at.structure.n_sds :], at.structure.correlation.labels(term.factors)

    def turning(factors: list[int], involved: list[bool]) -> np.ndarray:
        means = at.means[factors]
        return np.r_[means[means >= 0], links[:, np.array(involved, bool)].ravel()]

    if term.has_loadings and term.bar.structure in ("cs", "ar1"):  # One factor alone would break the pattern.
        everything = turning(list(range(len(term.factors))), [False] * len(pairs))
        yield Reflection(at.loadings, term.totals, np.r_[at.loadings, everything])
    elif term.has_loadings:
        for f in np.unique(term.factor_of):
            own, others = term.factor_of == f, turning([f], [term.factors[f] in pair for pair in pairs])
            yield Reflection(at.loadings[own], term.totals[own], np.r_[at.loadings[own], others])
    if at.passes_down:
        yield Reflection(links.ravel(), np.ones(links.size), turning([-1], [True] * len(pairs)))


def reflections(parameters: Parameters) -> list[Reflection]:
    """List the factors that can turn, as positions in w. A higher-order factor follows its domains."""
    terms = zip(parameters.recipe.terms, parameters.terms, strict=True)
    return [reflection for term, at in terms for reflection in _of_term(term, at)]
