"""Small, badly behaved data end in a verified maximum or in an error that names items."""

import contextlib
import re
import warnings
from itertools import combinations

import numpy as np
import pytest
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import explirt as ei
from explirt.errors import DataError, ExplirtError, ModelError
from tests.rasch.builders import Enumerated, simulated


def check(seed):
    rng = np.random.default_rng(seed)
    n_items, top = rng.integers(2, 6), rng.choice([1, 1, 2, 3])
    shape = rng.choice([0, 0, 0.3]), rng.choice([0.3, 1, 2.5]), "abc"[: rng.integers(2, 4)]
    data = simulated(rng.choice([6, 15, 40, 80]), min(n_items, 4) if top == 3 else n_items, top, seed, *shape)
    data["y"] -= data["y"].min()
    items, kind = sorted(set(data["item"])), str(rng.choice(["partial_credit", "rating_scale"]))
    dif = [(item, "group") for item in items if rng.random() < 0.25]
    terms = {"dif": dif, "dependence": [pair for pair in combinations(items, 2) if rng.random() < 0.15]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("error", ConvergenceWarning)
        try:
            fit = ei.ConditionalRasch(data, kind=kind, **terms).fit()
        except DataError as error:
            assert re.search("no category between|is always|one level only|one item", str(error))
            return "refused"
        except ModelError as error:
            assert re.search(r"'i\d'", str(error))
            plain, tops = Enumerated(data, kind), data.groupby("item")["y"].max().clip(lower=1)
            wanted = tops.sum() - 1 if kind == "partial_credit" else len(items) + tops.max() - 2
            assert plain.rank < wanted or not plain.attained()
            return "no estimates"
        truth = Enumerated(data, kind, **terms)
        assert fit.llf == pytest.approx(truth.supremum(), abs=1e-6)
        assert fit.df_modelwc == truth.rank
        assert np.isfinite(fit.params).all() == truth.attained()
        use_everything(fit)
    return "finite" if truth.attained() else "supremum"


def use_everything(fit):
    for call in [
        fit.summary,
        fit.item_params,
        fit.score_table,
        lambda: fit.scores("ml"),
        lambda: fit.andersen_test().thresholds,
        lambda: fit.andersen_test("group").thresholds,
        lambda: fit.martin_loef_test("half"),
        lambda: fit.item_table("group"),
        fit.local_dependence,
        lambda: fit.local_dependence("mantel_haenszel"),
        lambda: fit.stepwise("group"),
        lambda: fit.latent_distribution("group", weights="w"),
        lambda: fit.plausible_values(2, by="group", seed=1),
        lambda: fit.ranking("group").extremes(),
        lambda: fit.ranking("group").random_subsets(2, 3, seed=1, n_jobs=1).summary_frame(),
    ]:
        with contextlib.suppress(ExplirtError):
            call()


def test_a_sample_of_hard_fits():
    assert {check(seed) for seed in [*range(30), 860]} >= {"finite", "supremum", "no estimates"}
