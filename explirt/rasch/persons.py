"""What a person's total score says about their place on the latent scale."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from explirt.errors import ModelError, listing
from explirt.rasch.answers import as_words, number_rows
from explirt.rasch.fitted import Fitted
from explirt.rasch.theta_kernels import solve_theta

_FARTHEST_THRESHOLD = 6.0  # Tells finite thresholds from infinite ones, which the optimiser leaves near 20.


class ScoreModel(NamedTuple):
    """Log gamma by stratum and score on the users' scale, each stratum's range of scores, and each person's cell."""

    log_gamma: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    stratum: np.ndarray
    score: np.ndarray


def score_model(fitted: Fitted, items: np.ndarray | None = None) -> ScoreModel:
    """Describe the total score on all items, or on some that split no dependent pair."""
    strata, stratum, score = fitted.everyone.tally.strata, fitted.stratum, fitted.answers.score
    if items is not None:
        chosen = np.zeros(len(fitted.answers.items), bool)
        chosen[items] = True
        answered = strata.answered & chosen
        merged, example = number_rows(strata.group, *as_words(answered))  # Many now have the same items.
        strata = replace(strata, answered=answered[example], group=strata.group[example])
        stratum, score = merged[stratum], fitted.answers.subscore(items)
    log_gamma = fitted.everyone.log_gamma_table(fitted.found.x, strata)
    scores = np.arange(log_gamma.shape[1])
    log_gamma += fitted.origin * scores
    lowest, highest = np.zeros(len(log_gamma), np.int64), strata.answered @ fitted.answers.maxima
    if not fitted.found.finite:
        # An infinite parameter puts some answer out of a group's reach, yet persons with an extreme score may have
        # given it. They count as having the most extreme score that the model allows.
        log_gamma[np.isnan(log_gamma)] = -np.inf
        reach = _FARTHEST_THRESHOLD + np.log(len(scores))
        lowest, highest = ((log_gamma + theta * scores).argmax(axis=1) for theta in (-reach, reach))
        log_gamma[(scores < lowest[:, None]) | (scores > highest[:, None])] = -np.inf
        score = np.clip(score, lowest[stratum], highest[stratum])
    return ScoreModel(log_gamma, lowest, highest, stratum, score)


def unanchored_levels(fitted: Fitted) -> list[tuple[object, object]]:
    """List the (covariate, level) whose persons cannot be placed on the common scale, for want of an anchor item."""
    terms, found, loose = fitted.terms, fitted.found, []
    if found.free.all():
        return []
    answered = fitted.answers.forms[fitted.answers.form] & fitted.answers.informative[:, None]
    for covariate, (labels, codes) in enumerate(zip(terms.covariates, fitted.levels, strict=True)):
        anchors = [item for item in range(answered.shape[1]) if (item, covariate) not in terms.dif]
        tied = np.bincount(codes, answered[:, anchors].any(axis=1), len(labels)) > 0
        loose += [(labels.name, label) for label in labels[~tied].to_list()]
    return loose


def require_common_scale(unanchored: list[tuple[object, object]]) -> None:
    """Refuse to place persons on a scale whose origin differs between groups."""
    if unanchored:
        raise ModelError(
            f"The groups {listing(unanchored)} have no informative answer to an item without DIF, so their persons "
            "cannot be put on the common scale. Keep at least one such item for each covariate, or drop these groups."
        )


def _estimates(model: ScoreModel, stratum: np.ndarray, score: np.ndarray, method: str) -> dict[str, np.ndarray]:
    lowest, highest = model.lowest[stratum], model.highest[stratum]
    finite = (lowest < highest) if method == "wle" else (lowest < score) & (score < highest)
    theta = np.where(lowest == highest, np.nan, np.where(score <= lowest, -np.inf, np.inf))
    se, solved = np.full(len(score), np.nan), np.empty((2, finite.sum()))
    solve_theta(model.log_gamma, stratum[finite], score[finite], method == "wle", *solved)
    theta[finite], se[finite] = solved
    return {"theta": theta, "theta_se": se}


def person_estimates(fitted: Fitted, method: str) -> pd.DataFrame:
    """Return each person's ML or weighted likelihood estimate."""
    model = score_model(fitted)
    cell, example = number_rows(fitted.stratum, model.score)
    columns = _estimates(model, fitted.stratum[example], model.score[example], method)
    return pd.DataFrame({name: values[cell] for name, values in columns.items()}, fitted.answers.persons)


def score_table(fitted: Fitted, method: str) -> pd.DataFrame:
    """Return the estimate for each total score on the whole test, in each DIF group."""
    everyone = fitted.answers.with_matrix(np.zeros_like(fitted.answers.matrix))
    complete = replace(fitted, answers=everyone)
    model, levels = score_model(complete), complete.everyone.tally.levels
    stratum, score = np.indices(model.log_gamma.shape).reshape(2, -1)
    columns = _estimates(model, stratum, np.clip(score, model.lowest[stratum], model.highest[stratum]), method)
    keys = [labels[codes[stratum]] for labels, codes in zip(fitted.terms.covariates, levels.T, strict=True)]
    scores = pd.Index(score, name="score")
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays([*keys, scores]) if keys else scores)
