"""One small analysis for each model class, importable by a child process."""

import numpy as np
import pandas as pd

import explirt as ei


def verbagg():
    data = ei.datasets.load("verbagg")
    return data[data["person"] <= 150]


def q_matrix(data):
    return pd.crosstab(data["item"], data["mode"]).clip(upper=1)


def mixed(data):
    return ei.glmm("y ~ btype + (0 + mode | person)", data).fit(n_jobs=2).summary_frame()


def crossed(data):
    return ei.glmm("y ~ btype + (1 | person) + (1 | item)", data).fit(n_jobs=2).summary_frame()[["estimate", "se"]]


def conditional(data):
    return ei.ConditionalRasch(data).fit().summary_frame()


def diagnostic(data):
    return ei.DCM(data, q_matrix(data), "dina").fit(n_jobs=2).summary_frame()


def mokken(data):
    return ei.Mokken(data).scalability().items


ANALYSES = [mixed, crossed, conditional, diagnostic, mokken]


def all_numbers():
    """Run every analysis and return its numbers in one list."""
    data = verbagg()
    return np.concatenate([np.nan_to_num(run(data).to_numpy(float)).ravel() for run in ANALYSES]).tolist()
