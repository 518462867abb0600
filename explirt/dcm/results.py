"""A diagnostic model fitted by maximum likelihood."""

from dataclasses import asdict
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PerfectSeparationWarning

from explirt.data.cells import responses_by_row
from explirt.dcm import assessment
from explirt.dcm.classification import Classifier
from explirt.dcm.covariance import Uncertainty, item_estimates, measure_uncertainty
from explirt.dcm.em import Point
from explirt.dcm.estimation import Estimate, estimate, is_confirmed
from explirt.dcm.model import DCM
from explirt.dcm.replication import simulate
from explirt.errors import DataWarning, IdentificationWarning, ModelError, listing, warn
from explirt.inference.comparison import Nesting
from explirt.inference.results import LikelihoodResults, ResultsWrapper
from explirt.inference.summary import Summary
from explirt.measurement.m2 import M2Test
from explirt.numerics.threads import Threads

MOST_CLASSES_SHOWN = 32
_COVARIANCES = {
    "nonrobust": "the observed information",
    "opg": "the outer product of the persons' scores",
    "HC0": "the sandwich over persons",
}


def fit_maximum_likelihood(
    model: DCM, n_starts: int | None, cov_type: str, maxiter: int, seed: Any, n_jobs: int | None, progress: bool | None
) -> ResultsWrapper:
    """Fit a model and warn of whatever makes the fit doubtful."""
    with Threads(n_jobs) as threads:
        found = estimate(model.structure, model.patterns, n_starts, maxiter, seed, threads, progress)
        uncertainty = measure_uncertainty(model.structure, model.patterns, found.point, cov_type)
        results = DCMResults(model, found, uncertainty, cov_type)
    for message, category in results._concerns():
        warn(message, category)
    return ResultsWrapper(results)


class DCMResults(Classifier, LikelihoodResults):
    """A diagnostic model fitted by maximum likelihood.

    Attributes
    ----------
    params : Series
        The item parameters: ``guess[i]`` and ``slip[i]``, logit coefficients ``coef[i,term]``, or G-DINA's
        ``delta[i,term]`` on the probability scale. `class_sizes` has the rest.
    df_modelwc : int
        Item parameters, plus allowed classes, less 1.
    start_llfs : ndarray
        The log-likelihood that each start reached. Only the most promising are taken to convergence.
    """

    kind = "dcm"
    likelihood = "marginal"

    def __init__(self, model: DCM, found: Estimate, uncertainty: Uncertainty, cov_type: str) -> None:
        structure = model.structure
        super().__init__(
            model,
            *item_estimates(structure, found.point, uncertainty),
            llf=found.llf,
            df_modelwc=structure.n_params + len(structure.profiles) - 1,
            nobs=model.nobs,
            n_units=model.n_units,
            converged=found.converged,
            sample=model.sample,
        )
        self._point, self._uncertainty, self.start_llfs = found.point, uncertainty, found.start_llfs
        self.cov_type, self.cov_kwds = cov_type, {"description": f"Standard errors use {_COVARIANCES[cov_type]}."}

    def _probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        return self._point.p[None], self.model.structure.split(self._point.v)[None]

    def class_sizes(self) -> pd.DataFrame:
        """Return each class's share of the population.

        Returns
        -------
        DataFrame
            ``estimate``, ``se`` and ``group``. Classes that no item tells apart have one group number, share its size
            equally and have no standard error.
        """
        structure = self.model.structure
        se = np.where(structure.group_sizes > 1, np.nan, self._uncertainty.se[structure.n_cells :])[structure.group]
        sizes = structure.split(np.where(self._uncertainty.at_bound[structure.n_cells :], 0, self._point.v))
        columns = {"estimate": sizes / sizes.sum(), "se": se, "group": structure.group}
        return pd.DataFrame(columns, structure.class_labels)

    def prevalence(self) -> pd.DataFrame:
        """Return the share of the population that has mastered each attribute, as ``estimate`` and ``se``."""
        structure = self.model.structure
        masters = (
            np.array([np.bincount(structure.group, held) for held in structure.profiles.T]) / structure.group_sizes
        )
        se = np.sqrt(np.diag(self._uncertainty.covariance(masters, structure.n_cells)))
        columns = {"estimate": masters @ self._point.v, "se": np.where(structure.identified, se, np.nan)}
        return pd.DataFrame(columns, structure.attributes.rename("attribute"))

    def item_params(self) -> pd.DataFrame:
        """Return each item's probabilities of a right answer, as ``estimate`` and ``se``.

        The index has the item and what is mastered of its attributes: their names, or for DINA ``all`` and ``not all``
        and for DINO ``any`` and ``none``.
        """
        structure, cells = self.model.structure, slice(self.model.structure.n_cells)
        p = np.where(self._uncertainty.at_bound[cells], self._point.p.round(), self._point.p)
        return pd.DataFrame({"estimate": p, "se": self._uncertainty.se[cells]}, structure.cell_labels)

    def discrimination(self) -> pd.DataFrame:
        """Return how well each item separates the classes.

        Returns
        -------
        DataFrame
            The probability of a right answer with ``none`` and with ``all`` of the item's attributes, their
            ``difference`` and its ``se``, and ``gdi``, the variance of the probability over the population.
        """
        structure, (p, _, v) = self.model.structure, self._point
        low, high = structure.extremes
        contrasts = 1.0 * (high[:, None] == np.arange(len(p))) - (low[:, None] == np.arange(len(p)))
        se, table = np.sqrt(np.diag(self._uncertainty.covariance(contrasts))), p[structure.cell]
        columns = {"none": p[low], "all": p[high], "difference": contrasts @ p, "se": np.where(se > 1e-10, se, np.nan)}
        return pd.DataFrame({**columns, "gdi": (table - (table @ v)[:, None]) ** 2 @ v}, structure.item_labels)

    def m2(self, alpha: float = 0.1) -> M2Test:
        """Test the model against the items' means and pairwise products.

        Parameters
        ----------
        alpha : float
            One minus the level of the RMSEA's interval.

        Returns
        -------
        M2Test
            ``statistic``, ``df``, ``pvalue``, ``rmsea`` with its interval, ``srmsr``, ``cfi`` and ``tli``.
        """
        return assessment.limited_information(
            self.model.structure, self.model.patterns, self._point.p, self._point.v, alpha
        )

    def validate_q(self, threshold: float = 0.95) -> pd.DataFrame:
        """Suggest for each item the fewest attributes that account for its variance between classes.

        Parameters
        ----------
        threshold : float
            The proportion of variance (PVAF) to account for.

        Returns
        -------
        DataFrame
            The item's row ``q`` and its ``pvaf``, the ``suggested`` row and its ``suggested_pvaf``, and ``changed``.
        """
        p, v = self._probabilities()
        return assessment.validate_q(self.model.structure, self.model.patterns, p[0], v[0], threshold)

    def simulate(self, seed: Any = None) -> pd.Series:
        """Draw a new class for each person, and new responses to the same items.

        Parameters
        ----------
        seed : int or Generator, optional

        Returns
        -------
        Series
            In the response's own codes, on the index of the rows used in the fit.
        """
        model = self.model
        seen = model.patterns.responses[model.patterns.of_person] >= 0
        right = simulate(self._point.p[model.structure.cell.T], self._point.v, seen, np.random.default_rng(seed))
        return responses_by_row(right, model._cells, model._facts["categories"])

    def _concerns(self) -> list[tuple[str, type[Warning]]]:
        structure, found = self.model.structure, []
        if not self.converged:
            found.append(("The fit did not converge. Raise maxiter, or simplify the model.", ConvergenceWarning))
        elif not is_confirmed(self.start_llfs):
            gaps = self.llf - np.sort(self.start_llfs)[::-1][1:3]
            message = (
                f"The likelihood has several maxima. The best of {len(self.start_llfs)} starts is reported, and the "
                f"next ended {' and '.join(f'{gap:.3f}' for gap in gaps)} below it in log-likelihood, so there may be "
                "a higher one. Raise n_starts, or simplify the model."
            )
            found.append((message, IdentificationWarning))
        finite = np.isfinite(self.params)
        if infinite := [
            label for label, i in zip(structure.item_labels, structure.items, strict=True) if not finite[i.params].all()
        ]:
            message = (
                f"The items {listing(infinite)} have a probability of 0 or 1, so some logit coefficients are infinite."
            )
            found.append((f"{message} Read item_params(), or use fit_bayes().", PerfectSeparationWarning))
        if (loose := self._uncertainty.undetermined).any():
            items = structure.item_labels[np.unique(structure.owner[loose[: structure.n_cells]])]
            parts = [f"the items {listing(items)}"] * bool(len(items)) + ["the class sizes"] * bool(
                loose[structure.n_cells :].any()
            )
            message = (
                f"The data do not determine some parameters of {' and '.join(parts)}, which have no standard errors."
            )
            found.append((f"{message} Simplify the model, or use fit_bayes().", IdentificationWarning))
        with_none, with_all = self._point.p[structure.extremes]
        if len(useless := structure.item_labels[with_all - with_none < 1e-6]):
            message = f"Masters do no better than others on the items {listing(useless)}."
            found.append((f"{message} Check their scoring and their rows of the Q-matrix.", DataWarning))
        return found

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the fit as tables, with intervals of level ``1 - alpha``."""
        title, facts, notes = self.model._heading()
        sizes, heading = self.class_sizes()[["estimate", "se"]], "Class sizes"
        if len(sizes) > MOST_CLASSES_SHOWN:
            sizes, heading = sizes.nlargest(MOST_CLASSES_SHOWN, "estimate"), "Largest classes"
        frames = {"Items": self._coefficient_table(slice(None), alpha), "Mastery": self.prevalence(), heading: sizes}
        notes.append(self.cov_kwds["description"])
        if np.isnan(self.bse).any() or self._uncertainty.at_bound.any():
            notes.append(
                "Estimates on a constraint have no standard error, and are held fixed for those of the others."
            )
        return Summary(title, facts | self._fit_facts(), frames, notes + [message for message, _ in self._concerns()])

    def remove_data(self) -> None:
        """Forget the persons and their responses, here and in the model."""
        self.model._remove_data()

    def predict(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available: persons are scored by `attribute_probabilities`, and items by `probabilities_by_class`."""
        raise ModelError("A diagnostic model has no predict. Use attribute_probabilities or probabilities_by_class.")

    def _term_columns(self) -> NoReturn:
        raise ModelError("A diagnostic model has no formula terms. Use wald_test or compare_lr_test.")

    def _nesting(self, restricted: Any) -> Nesting:
        if not isinstance(restricted.model, DCM):
            return Nesting("none", "only one of the models is a diagnostic model")
        return assessment.nesting(self.model.structure, restricted.model.structure)

    def _state(self, remove_data: bool) -> dict[str, Any]:
        found = (tuple(self._point), self.llf, self.converged, self.start_llfs)
        state = {"model": self.model._state(remove_data), "estimate": found, "cov_type": self.cov_type}
        return state | {"uncertainty": asdict(self._uncertainty)}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> ResultsWrapper:
        point, *rest = state["estimate"]
        found, uncertainty = Estimate(Point(*point), *rest), Uncertainty(**state["uncertainty"])
        return ResultsWrapper(cls(DCM._from_state(state["model"]), found, uncertainty, state["cov_type"]))
