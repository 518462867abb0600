"""Scores and their precision."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from explirt.engine.rules import LAPLACE
from explirt.errors import require_choice
from explirt.measurement.items import Items, view_items
from explirt.measurement.scale import LatentScale, learn_scale, require_person_factors
from explirt.models.estimates import GLMMEstimates


class Scoring(GLMMEstimates):
    """Persons' scores, and how precise they are."""

    @cached_property
    def latent_scale(self) -> LatentScale:
        """What a score includes besides the person's own random effects."""
        return learn_scale(self.on())

    @cached_property
    def item_view(self) -> Items:
        """Each item's intercept, slopes, probabilities and information along the latent scale."""
        require_person_factors(self.on(), "An item's curve")
        return view_items(self.on(), self.latent_scale)

    def scores(self, method: str = "eap", data: Any = None) -> pd.DataFrame:
        """Estimate each person's place on the latent scale."""
        require_choice("method", method, ["eap", "map"])
        fitted = self.on(data)
        require_person_factors(fitted, "scores()")
        mean, covariance = fitted.moments(self.posterior_rule(fitted) if method == "eap" else LAPLACE)
        values = np.hstack([mean + self.latent_scale.shift(fitted), np.sqrt(np.einsum("pkk->pk", covariance))])
        columns = fitted.factors + [f"{name}_se" for name in fitted.factors]
        return pd.DataFrame(values, fitted.design.unit_labels, columns)
