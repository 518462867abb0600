"""The model that users build: responses, a Q-matrix and the items' rules."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from explirt.data.cells import cells_of_rows
from explirt.data.responses import ItemResponses, read_responses
from explirt.dcm import inputs
from explirt.dcm.patterns import Patterns
from explirt.dcm.structure import Structure
from explirt.errors import DataWarning, IdentificationWarning, ModelError, listing, require_choice, require_count, warn
from explirt.inference.results import NamedModel
from explirt.inference.sample import Sample, describe_responses

if TYPE_CHECKING:
    from explirt.dcm.posterior import DCMPosterior


class DCM(NamedModel):
    """A diagnostic classification model for binary responses.

    Parameters
    ----------
    data : DataFrame
        A row for each response. An item that a person did not see has no row, or a missing response.
    q_matrix : DataFrame
        Indexed by item, or with a column of items, and with a 0/1 column for each attribute.
    kind : str or mapping
        ``"lcdm"``, ``"dina"``, ``"dino"``, ``"crum"`` or ``"gdina"``; or one of them for each item.
    hierarchy : list of tuple, optional
        Chains of attributes with prerequisites first, such as ``[("add", "multiply")]``.
    monotone : bool, optional
        Whether gaining an attribute can never lower the chance of a right answer. By default that holds for all
        kinds but G-DINA.
    person, item, response : str
        The columns of ``data``.

    Examples
    --------
    >>> fit = ei.DCM(ei.datasets.load("ecpe"), ei.datasets.load("ecpe_q"), kind="dina").fit()
    >>> fit.attribute_probabilities()
    """

    def __init__(
        self,
        data: Any,
        q_matrix: Any,
        kind: str | Mapping[Any, str] = "lcdm",
        *,
        hierarchy: Sequence[Sequence[str]] | None = None,
        monotone: bool | None = None,
        person: str = "person",
        item: str = "item",
        response: str = "y",
    ) -> None:
        require_choice("monotone", monotone, [None, True, False])
        responses = read_responses(data, person, item, response)
        q = inputs.read_q_matrix(q_matrix, responses)
        matrix = inputs.binary_matrix(responses, q.index)
        structure = Structure(
            q, inputs.read_kinds(kind, q.index), inputs.read_hierarchy(hierarchy, q.columns), monotone
        )
        facts = {"columns": (person, item, response), "categories": responses.categories, "nobs": len(responses.rows)}
        facts |= {"n_units": len(matrix), "n_dropped": responses.n_dropped}
        self._assemble(structure, facts, responses.persons, matrix, describe_responses(responses))
        self._cells: pd.Series | None = cells_of_rows(responses, q.index)
        for message, category in self._concerns(responses):
            warn(message, category)

    def _assemble(
        self, structure: Structure, facts: dict[str, Any], persons: Any, matrix: np.ndarray | None, sample: Sample
    ) -> None:
        super().__init__(np.zeros(0), facts["columns"][2], structure.param_names)
        self.structure, self.sample, self._facts, self._persons, self._matrix = (
            structure,
            sample,
            facts,
            persons,
            matrix,
        )
        self.nobs, self.n_units = facts["nobs"], facts["n_units"]

    def _concerns(self, responses: ItemResponses) -> list[tuple[str, type[Warning]]]:
        found: list[tuple[str, type[Warning]]] = [(note, IdentificationWarning) for note in self._design_notes()]
        right = np.bincount(responses.item, responses.category) / np.bincount(responses.item)
        if len(constant := responses.items[(right == 0) | (right == 1)]):
            message = (
                f"Everyone gave the same answer to the items {listing(constant)}, so they measure nothing. Drop them."
            )
            found.append((message, DataWarning))
        return found

    def _design_notes(self) -> list[str]:
        """Say what the Q-matrix leaves undetermined, whatever the responses."""
        structure, notes = self.structure, []
        if not structure.identified.all():
            example = structure.class_labels[structure.group == np.argmax(structure.group_sizes > 1)]
            notes.append(
                f"The items cannot tell some classes apart, such as {listing(example, 4)}: the {len(structure.group)} "
                f"classes fall into {structure.n_groups} groups. Only the groups' sizes are estimated, so mastery of "
                f"{listing(structure.attributes[~structure.identified])} is partly a convention. Add items that "
                "measure these alone, or set hierarchy=."
            )
        linked = structure.attributes.isin([name for pair in structure.hierarchy for name in pair])
        if len(twins := structure.attributes[~linked][structure.q_matrix.T[~linked].duplicated(keep=False)]):
            notes.append(
                f"The attributes {listing(twins)} have equal columns in the Q-matrix, so their names can be swapped."
            )
        return notes

    @cached_property
    def patterns(self) -> Patterns:
        """The distinct response patterns."""
        if self._matrix is None:
            raise ModelError("This fit was saved without its data. Pass data= where a method takes it, or refit.")
        return Patterns.of(self._matrix, self.structure.n_groups)

    def _persons_and_patterns(self, data: Any = None) -> tuple[pd.Index, Patterns]:
        if data is None:
            return self._persons, self.patterns
        responses = read_responses(data, *self._facts["columns"])
        matrix = inputs.binary_matrix(responses, self.structure.item_labels, self._facts["categories"])
        return responses.persons, Patterns.of(matrix, self.structure.n_groups)

    def fit(
        self,
        n_starts: int | str = "auto",
        cov_type: str = "nonrobust",
        maxiter: int = 500,
        seed: Any = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Estimate the model by maximum likelihood.

        Parameters
        ----------
        n_starts : int or "auto"
            Starting points to try. ``"auto"`` takes 8, and up to 32 until three come close to the best.
            A warning says so if the best three end at different maxima.
        cov_type : {"nonrobust", "opg", "HC0"}
            The observed information, the outer product of the persons' scores, or the sandwich of the two.
        maxiter : int
            The most Newton steps.
        seed : int
            For the starting points. It is fixed by default, so that a fit can be repeated.
        n_jobs : int, optional
            Threads; all cores by default.
        progress : bool, optional
            By default a bar appears after a few seconds.

        Returns
        -------
        DCMResults
        """
        from explirt.dcm.results import fit_maximum_likelihood

        if n_starts != "auto":
            require_count("n_starts", n_starts)
        require_count("maxiter", maxiter)
        require_choice("cov_type", cov_type, ["nonrobust", "opg", "HC0"])
        starts = None if isinstance(n_starts, str) else n_starts
        return fit_maximum_likelihood(self, starts, cov_type, maxiter, seed, n_jobs, progress)

    def fit_bayes(
        self,
        priors: str | Mapping[str, Any] | None = None,
        draws: int = 1000,
        tune: int = 500,
        chains: int = 4,
        target_accept: float = 0.85,
        seed: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "DCMPosterior":
        """Sample the posterior with NUTS. This needs the extra ``bayes``.

        Parameters
        ----------
        priors : mapping or "measr", optional
            Frozen scipy distributions under ``"intercept"``, ``"main_effect"`` and ``"interaction"`` (logit scale,
            G-DINA's too), ``"guess"`` and ``"slip"``, or under parameter names, in which ``*`` matches any text.
            ``"class_probs"`` takes the concentration of a Dirichlet prior. ``"measr"`` gives that package's priors.
        draws, tune : int
            Draws kept, and draws of warm-up, in each chain.
        chains : int
        target_accept : float
            A higher value takes shorter steps, which cures divergences.
        seed : int, optional
        n_jobs : int, optional
            Chains run at once; by default one on each core.
        progress : bool, optional
            By default a bar appears after a few seconds.

        Returns
        -------
        DCMPosterior
        """
        from explirt.dcm.posterior import sample_posterior

        options = {"draws": draws, "tune": tune, "chains": chains, "target_accept": target_accept}
        return sample_posterior(self, priors, seed, n_jobs=n_jobs, progress=progress, **options)

    def _heading(self) -> tuple[str, dict[str, Any], list[str]]:
        """Return the title, facts and notes that both kinds of summary have."""
        structure, (wrong, right) = self.structure, self._facts["categories"]
        title = " and ".join(inputs.KINDS[kind] for kind in dict.fromkeys(structure.kinds))
        facts = {"Attributes": ", ".join(structure.attributes), "Items": len(structure.items)}
        notes = [f"A right answer is {self._facts['columns'][2]} = {right}, and a wrong one {wrong}."]
        if self._facts["n_dropped"]:
            notes.append(f"{self._facts['n_dropped']} rows with a missing person, item or response were left out.")
        if structure.hierarchy:
            facts["Hierarchy"] = ", ".join(f"{first} before {then}" for first, then in structure.hierarchy)
        facts["Classes"] = len(structure.profiles)
        return f"Diagnostic classification model: {title}", facts, notes + self._design_notes()

    def _state(self, remove_data: bool) -> dict[str, Any]:
        s = self.structure
        state = {"structure": (s.q_matrix, s.kinds, s.hierarchy, s.monotone), "facts": self._facts}
        persons, matrix, cells = (None, None, None) if remove_data else (self._persons, self._matrix, self._cells)
        return state | {"sample": asdict(self.sample), "persons": persons, "matrix": matrix, "cells": cells}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "DCM":
        model, structure = cls.__new__(cls), Structure(*state["structure"])
        model._assemble(structure, state["facts"], state["persons"], state["matrix"], Sample(**state["sample"]))
        model._cells = state["cells"]
        return model

    def _remove_data(self) -> None:
        self._persons = self._matrix = self._cells = None
        self.__dict__.pop("patterns", None)
