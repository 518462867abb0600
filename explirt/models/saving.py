"""Saving a GLMM's results, and removing the persons' data from them."""

import warnings
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from explirt.design.design import Design
from explirt.design.fitted import Effects
from explirt.design.learn import learn
from explirt.design.stored import restore_recipe, restore_specification, store_recipe, store_specification
from explirt.design.table import meet
from explirt.errors import ExplirtError, ModelError
from explirt.inference.results import ResultsWrapper
from explirt.inference.sample import Sample
from explirt.inference.sampling import Sampling
from explirt.inference.stored_estimates import congruent, inverse_jacobian, restore_estimate, store_estimate
from explirt.measurement.scale import LatentScale
from explirt.models.estimates import GLMMEstimates
from explirt.models.reporting import DIGESTS


def _used_columns(design: Design) -> list[str]:
    spec, roles, columns = design.recipe.spec, design.recipe.roles, design.table.frame.columns
    used = {*spec.predictor_roles(columns), *spec.response_roles(columns), *spec.group_roles()}
    used |= {*roles.person, *roles.item, spec.weights, spec.freq_weights, "person"}  # type: ignore[arg-type]
    return [name for name in columns if name in used]


def _require_no_persons_in_model(design: Design) -> None:
    recipe, table = design.recipe, design.table
    person = recipe.roles.person[-1] if recipe.roles.person else "person"
    if person in recipe.spec.predictor_roles(table.frame.columns):
        raise ModelError(f"The data cannot be removed: the model has parameters for the levels of {person!r}.")
    for name, value in recipe.spec.context.items():
        if hasattr(value, "__len__") and len(value) in (len(table), len(table.frame)):
            raise ModelError(f"The data cannot be removed: {name!r} has a value for each row. Make it a column.")


class GLMMSaving(GLMMEstimates):
    """What `save`, `explirt.load` and `remove_data` need."""

    def _impersonal(self) -> tuple[dict[int, Effects], dict[str, Any], Any]:
        """Give what outlives the data: effects of items and groups of persons, `DIGESTS`, and the latent scale."""
        fit: Any = self
        if fit._digests:
            return self.crossed_effects, fit._digests, fit.latent_scale
        design, effects, digests = self.model.design, {}, {}
        _require_no_persons_in_model(design)
        persons = design.table.classes(design.recipe.roles.person)
        for t, found in self.crossed_effects.items():
            levels = design.table.classes(design.recipe.terms[t].bar.grouping)
            if len(meet([levels, persons]).first) == len(levels.first):  # Each level lies within one person.
                found = Effects(pd.Index([], object), *(a[:0].copy() for a in found[1:]))
            effects[t] = found
        for name, compute in DIGESTS.items():
            try:
                digests[name] = compute(self)
            except ExplirtError as error:
                digests[name] = str(error)
        return effects, digests, fit.latent_scale

    def _reported(self) -> dict[str, Any]:
        """Give the numbers that the fit reports, which a later release must not compute anew."""
        return {
            "names": self.model.param_names,
            "params": self.params,
            "covariance": self.cov_params_default,
            "cov_type": self.cov_type,
            "cov_description": self.cov_kwds["description"],
            "t_df": self.df_resid_inference if self.use_t else None,
            "llf": self.llf,
            "likelihood": self.likelihood,
            "nobs": self.nobs,
            "n_units": self.n_units,
            "boundary": self.boundary,
            "weakly_identified": self.weakly_identified,
            "sample": asdict(self.sample),
        }

    def _adopt(self, reported: dict[str, Any], cov_x: np.ndarray, effects: dict[int, Effects]) -> None:
        self.params, self._llf, self.likelihood = reported["params"], reported["llf"], reported["likelihood"]
        self.boundary, self.weakly_identified = reported["boundary"], reported["weakly_identified"]
        self._without_se, self._sample = np.isnan(np.diag(reported["covariance"])), Sample(**reported["sample"])
        self.use_covariance(cov_x, reported["covariance"])
        self.cov_type, self.cov_kwds = reported["cov_type"], {"description": reported["cov_description"]}
        if reported["t_df"] is not None:
            self.use_t, self.df_resid_inference = True, reported["t_df"]
        self.crossed_effects = effects

    def remove_data(self) -> None:
        """Drop everything about single persons from this object, their ids and effects included.

        The fit still summarises, gives item parameters, scores new persons and predicts. The model that it came
        from, and other fits of that, keep their data.
        """
        (effects, digests, scale), reported = self._impersonal(), self._reported()
        model = type(self.model)(self.model.recipe, None)
        estimate = replace(self.estimate, effects=[found[1:] for found in effects.values()])
        bare = type(self)(model, estimate, (self.nobs, self.n_units))
        bare._adopt(reported, self.cov_x, effects)
        self.__dict__ = vars(bare) | {"_digests": digests, "latent_scale": scale}

    def _state(self, remove_data: bool) -> dict[str, Any]:
        fit: Any = self
        recipe, effects, data, kept = self.model.recipe, self.crossed_effects, None, None
        specification = store_specification(recipe.spec)
        if remove_data or fit._digests:
            effects, digests, scale = self._impersonal()
            shifts = [recipe.fixed.names[column] for column in scale.columns]
            kept = {"tables": digests, "latent_scale": scale._asdict() | {"columns": shifts}}
        else:
            design = self.model.design
            data = {"frame": design.table.frame[_used_columns(design)], "sampling": asdict(fit.sampling)}
        # Replicates and missing standard errors make the reported matrix differ from the one that is propagated.
        propagated = congruent(self.jacobian, self.cov_x)
        return {
            "specification": specification,
            "coding": store_recipe(recipe),
            "reported": self._reported(),
            "estimate": store_estimate(self.model.chart, self.estimate, self.boundary),
            "propagated_covariance": None if np.array_equal(propagated, self.cov_params_default) else propagated,
            "effects": {t: found._asdict() for t, found in effects.items()},
            "data": data,
            "without_data": kept,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> ResultsWrapper:
        from explirt.models.glmm import GLMM

        spec, reported, data = restore_specification(state["specification"]), state["reported"], state["data"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user had these when the model was made.
            design = None if data is None else learn(spec, data["frame"])
        model = GLMM(design.recipe if design else restore_recipe(state["coding"], spec), design)
        if model.param_names != reported["names"]:
            raise ModelError("The saved parameters are not those of the saved formula. Refit the model and save it.")
        effects = {t: Effects(**found) for t, found in state["effects"].items()}
        estimate = restore_estimate(model.chart, state["estimate"], [found[1:] for found in effects.values()])
        fit: Any = cls(model, estimate, (reported["nobs"], reported["n_units"]))
        propagated = state["propagated_covariance"]
        from_params = inverse_jacobian(model.chart, estimate.x, reported["boundary"])
        covariance = reported["covariance"] if propagated is None else propagated
        fit._adopt(reported, congruent(from_params, covariance), effects)
        if data is None:
            scale, fit._digests = state["without_data"]["latent_scale"], state["without_data"]["tables"]
            columns = tuple(map(model.recipe.fixed.names.index, scale["columns"]))
            fit.latent_scale = LatentScale(**scale | {"columns": columns})
        else:
            fit.sampling = Sampling(**data["sampling"])
        return ResultsWrapper(fit)
