"""Small simulated data sets, and a likelihood written without the package."""

import warnings

import numpy as np
import pandas as pd
from scipy import special

import explirt as ei

KINDS = ["lcdm", "dina", "dino", "crum", "gdina"]


def long_frame(y):
    person, item = np.nonzero(y >= 0)
    return pd.DataFrame({"person": person, "item": [f"i{j}" for j in item], "y": y[person, item]})


def q_frame(q):
    return pd.DataFrame(q, [f"i{j}" for j in range(len(q))], [chr(97 + k) for k in range(q.shape[1])]).astype(int)


def simulate(seed=0, n=600, n_attributes=2, n_items=10, missing=0.0):
    """Responses from a well-behaved C-RUM with a main effect of 3 in all."""
    rng = np.random.default_rng(seed)
    q = np.eye(n_attributes, dtype=bool)[np.arange(n_items) % n_attributes]
    q[np.arange(3 * n_attributes, n_items), rng.integers(n_attributes, size=max(0, n_items - 3 * n_attributes))] = True
    mastery = rng.normal(size=(n, 1)) * 0.5 + rng.normal(size=(n, n_attributes)) > 0
    y = 1 * (rng.random((n, n_items)) < special.expit(-1.5 + 3 * (1.0 * mastery @ q.T) / q.sum(axis=1)))
    return long_frame(np.where(rng.random(y.shape) < missing, -1, y)), q_frame(q)


def awkward(seed):
    """A small data set with some of: noise, perfect items, reversed items, twins, gaps, a hierarchy, mixed kinds."""
    rng = np.random.default_rng(seed)
    n, n_attributes = rng.choice([3, 15, 40, 150, 500]), rng.integers(1, 5)
    n_items = rng.integers(1, 16)
    q = rng.random((n_items, n_attributes)) < rng.choice([0.1, 0.4, 0.8])
    q[np.arange(n_items), rng.integers(n_attributes, size=n_items)] = True
    q = q[:, q.any(axis=0)]
    mastery = rng.normal(size=(n, 1)) * rng.choice([0, 1, 5]) + rng.normal(size=(n, q.shape[1])) > rng.normal()
    slopes = rng.choice([0, 2, 5, 40]) * rng.choice([1, -1, 0], n_items, p=[0.86, 0.07, 0.07])
    logits = rng.normal(size=n_items) * rng.choice([0.5, 3]) + slopes * ((1.0 * mastery @ q.T) / q.sum(axis=1) - 0.5)
    y = 1 * (rng.random(logits.shape) < special.expit(logits))
    y[:, -1] = y[:, 0] if rng.random() < 0.1 else y[:, -1]
    y[1:][rng.random(y[1:].shape) < rng.choice([0, 0, 0.2, 0.6])] = -1
    q = q_frame(q)
    kind = rng.choice(KINDS) if rng.random() < 0.8 else dict(zip(q.index, rng.choice(KINDS, n_items), strict=True))
    hierarchy = [("a", "b")] if q.shape[1] > 1 and rng.random() < 0.25 else None
    return long_frame(y), q, {"kind": kind, "hierarchy": hierarchy, "monotone": rng.choice([None, None, True, False])}


def quiet_fit(data, q, *args, fit=None, **options):
    with warnings.catch_warnings(record=True):
        return ei.DCM(data, q, *args, **options).fit(**(fit or {}))


def log_likelihoods(data, table, sizes):
    """Each person's log-likelihood, from a frame of items by classes and the class sizes."""
    p = table.loc[data["item"]].to_numpy()
    by_class = pd.DataFrame(np.log(np.where(data[["y"]] == 1, p, 1 - p))).groupby(data["person"].to_numpy()).sum()
    return special.logsumexp(by_class, axis=1, b=np.asarray(sizes))
