import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import explirt as ei
from explirt.errors import DataError, ExplirtError, ModelError

TWOPL = "y ~ 0 + item + (load(item) | person)"
VALUES = {"item[*]": stats.norm(0, 0.7), "load[*]": stats.uniform(0.8, 0.8)}
STEPS = {"threshold[*,0/1]": stats.uniform(-1.2, 1), "threshold[*,1/2]": stats.uniform(0.2, 1), "load[*]": 1.1}


def design(n_persons=1500, n_items=6):
    rng, number = np.random.default_rng(0), np.arange(n_persons)
    persons = pd.DataFrame({"person": number, "g": np.array(["a", "b"])[number % 2], "ses": rng.normal(size=n_persons)})
    items = pd.DataFrame({"item": [f"i{k}" for k in range(n_items)], "domain": [f"d{k % 3}" for k in range(n_items)]})
    return ei.booklet_design(persons.assign(school=number // 25), items.assign(k=2 + items.index % 2, n=4))


def test_responses_follow_the_curves_at_the_true_latent_values():
    made = ei.simulate(TWOPL, design(20_000, 3), VALUES, seed=1)
    data = made.data
    easiness, slope = (
        made.params[[name.format(i) for i in data["item"]]] for name in ("item[{}]", "load[theta,item[{}]]")
    )
    theta = made.latent["theta"][data["person"]].to_numpy()
    p = special.expit(easiness.to_numpy() + slope.to_numpy() * theta)
    sums = (
        pd.DataFrame({"residual": data["y"] - p, "variance": p * (1 - p)}).groupby([data["item"], theta.round()]).sum()
    )
    assert stats.chi2.sf((sums["residual"] ** 2 / sums["variance"]).sum(), len(sums)) > 0.001
    assert stats.kstest(made.latent["theta"], "norm").pvalue > 0.001


@pytest.mark.parametrize(
    ("formula", "params", "options"),
    [
        (TWOPL, VALUES | {"mean[*]": 0.5}, {"latent_regression": "ses"}),
        (TWOPL, VALUES, {"trials": "n", "link": "probit"}),
        ("y ~ (load(item) | person)", STEPS, {"family": "graded", "thresholds": "item", "categories": "k"}),
        ("y ~ (load(item) | person)", STEPS, {"family": "partial_credit", "thresholds": "item", "categories": 3}),
        ("y ~ g + (1 | gr(person, by=g))", {"*": 0.5, "sd[*,b]": 1.0}, {"family": "poisson"}),
        ("y ~ ses + (1 | person)", {"*": 0.7, "scale": 2.0}, {"family": "gaussian"}),
        ("y ~ ses + (1 | person) + (1 | school)", {"*": 0.7}, {"trials": "n"}),
        ("y ~ (0 + domain | person)", {"*": 0.3, "sd[*]": 1.5}, {"trials": "n"}),
    ],
)
def test_a_fit_recovers_the_chosen_values(formula, params, options):
    made = ei.simulate(formula, design(), params, seed=2, **options)
    fit = ei.glmm(formula, made.data, **{name: value for name, value in options.items() if name != "categories"}).fit()
    assert list(made.params.index) == list(fit.params.index)
    assert ((fit.params - made.params) / fit.bse).abs().max() < 3.6
    scores = fit.scores()[made.latent.columns]
    assert (made.latent - scores).mean().abs().max() < 0.2 and scores.corrwith(made.latent).min() > 0.6
    for group, effects in made.effects.items():
        assert fit.ranef(group)[effects.columns].corrwith(effects).min() > 0.6


def test_seed_codes_and_frames():
    frame = design(30).set_axis([0] * 180)
    before, values = frame.copy(), {"threshold[low/mid]": -1, "threshold[mid/high]": 1, "sd[*]": 1}
    options = {"family": "graded", "categories": ["low", "mid", "high"], "seed": 3}
    y = ei.simulate("y ~ (1 | person)", frame, values, **options).data["y"]
    assert y.cat.ordered and list(y.cat.categories) == options["categories"] and frame.equals(before)
    assert list(ei.simulate("y ~ (1 | person)", pl.from_pandas(frame), values, **options).data["y"]) == list(y)
    values = {"threshold[1/2]": -1, "threshold[2/3]": 1, "sd[*]": 1}
    numbers = ei.simulate("y ~ (1 | person)", frame, values, "graded", categories=[1, 2, 3], seed=3).data["y"]
    assert list(numbers) == list(y.cat.codes + 1)


def test_values_by_label_and_rows_without_a_covariate():
    frame = design(30, 12).assign(ses=lambda d: d["ses"].where(d["person"] != 4))
    by_item = pd.Series(np.arange(12.0), [f"i{k}" for k in range(12)])
    with pytest.warns(ei.errors.DataWarning, match="ses"):
        made = ei.simulate("y ~ 0 + item + ses + (1 | person)", frame, {"item[i3]": -1, "*": 1, "item[*]": by_item})
    assert made.params[["item[i2]", "item[i3]", "item[i10]", "ses"]].tolist() == [2, -1, 10, 1]
    assert made.data["y"].isna().equals(frame["person"] == 4)


@pytest.mark.parametrize(
    ("formula", "params", "options", "message"),
    [
        (TWOPL, {"item[*]": 0}, {}, r"no finite value for 'load"),
        (TWOPL, VALUES | {"item[i9]": 0}, {}, "matches no parameter"),
        (TWOPL, VALUES | {"item[*]": [0] * 6}, {}, "pd.Series"),
        (TWOPL, VALUES, {"categories": 3}, "takes no categories"),
        (TWOPL, VALUES, {"weights": "n"}, "no use for 'weights'"),
        ("y ~ (1 | person)", {"*": -1}, {}, "out of range"),
        ("y ~ (1 | person)", {"*": 1}, {"family": "graded"}, "needs categories"),
        ("y ~ (1 | person)", {"*": 1}, {"family": "graded", "categories": 3}, "must increase"),
        ("y ~ (1 | person)", {"*": 1}, {"family": "graded", "categories": "k"}, "one number for each level"),
        ("y ~ (1 | person)", {"*": 99}, {"family": "poisson"}, "log scale"),
        ("ses ~ (1 | person)", {"*": 1}, {}, "already has a column"),
        ("cbind(y, z) ~ (1 | person)", {"*": 1}, {}, "trials="),
    ],
)
def test_refusals(formula, params, options, message):
    with pytest.raises(ExplirtError, match=message):
        ei.simulate(formula, design(30), params, **options)


def test_a_ring_of_booklets_is_balanced_and_linked():
    frame = ei.booklet_design(600, 60, 6, seed=1)
    assert set(frame.groupby("person").size()) == {20} and set(frame.groupby("item").size()) == {200}
    holds = (pd.crosstab(frame["booklet"], frame["item"]) > 0).to_numpy(int)
    assert (holds @ holds.T)[0].tolist() == [20, 10, 0, 0, 0, 10]
    assert frame["position"].tolist() == list(range(1, 21)) * 600


def test_listed_booklets():
    items = pd.DataFrame({"item": list("abcd"), "block": list("xyxz")})
    frame = ei.booklet_design(["p", "q"], items, {"A": ["y", "x"], "B": ["z"]})
    assert frame[["person", "booklet", "item"]].sum(axis=1).tolist() == ["pAb", "pAa", "pAc", "qBd"]
    with pytest.raises(ModelError, match="'z' have no items or are in no booklet"):
        ei.booklet_design(5, items, [["x", "y"]])
    with pytest.raises(DataError, match="repeated"):
        ei.booklet_design(5, ["a", "a"])
