"""Simulated data, and the loglinear Rasch model written out over all response patterns."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, special


def simulated(n=300, n_items=6, top=1, seed=0, missing=0.0, spread=1.0, groups="ab"):
    """Partial credit answers from groups whose means are 0.5 apart."""
    rng = np.random.default_rng(seed)
    group = rng.integers(len(groups), size=n)
    steps = spread * (np.linspace(-1, 1, n_items)[:, None] + rng.normal(0, 0.4, (n_items, top)))
    theta = rng.normal(0.5 * group - 0.25, 1.1)
    logits = np.pad(np.cumsum(theta[:, None, None] - steps, axis=2), [(0, 0), (0, 0), (1, 0)])
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=2)
    person, item = np.nonzero(rng.random(y.shape) >= missing)
    columns = {"person": person, "item": [f"i{at}" for at in item], "y": y[person, item]}
    columns |= {"group": np.array(list(groups))[group[person]], "w": rng.uniform(0.5, 3, n)[person]}
    return pd.DataFrame(columns | {"half": item % 2, "length": item**1.5})


def from_rows(*rows):
    """A long frame from a text for each person, in which a dot is no answer."""
    cells = [(p, f"i{i}", int(y)) for p, row in enumerate(rows) for i, y in enumerate(row) if y != "."]
    return pd.DataFrame(cells, columns=["person", "item", "y"])


def pattern_weights(fit, patterns, group=None):
    """Each pattern's log weight at theta = 0, read from the names and values of a partial credit fit's parameters."""
    weights = np.zeros(len(patterns))
    for name, value in fit.params.items():
        kind, _, rest = name[:-1].partition("[")
        parts = rest.split(",")
        if kind == "threshold":
            weights -= value * (patterns[parts[0]] > int(parts[1][0]))
        elif kind == "dependence":
            weights += value * ((patterns[parts[0]] == int(parts[2])) & (patterns[parts[1]] == int(parts[3])))
        elif parts[2] == f"group[{group}]":
            weights += value * (patterns[parts[0]] == int(parts[1]))
    return np.asarray(weights)


def all_patterns(data):
    tops = data.groupby("item")["y"].max()
    return pd.DataFrame(product(*(range(top + 1) for top in tops)), columns=tops.index)


class Enumerated:
    """For each person, the features of every pattern with their total score less those of their own pattern."""

    def __init__(self, data, kind="partial_credit", dif=(), dependence=()):
        wide = data.pivot(index="person", columns="item", values="y")
        group, items = data.groupby("person")["group"].first(), list(wide.columns)
        tops = wide.max().clip(lower=1).to_numpy(int, copy=True)
        if kind == "rating_scale":
            tops[:] = tops.max()
        scores = {item: range(1, top + 1) for item, top in zip(items, tops, strict=True)}

        def features(x, level):
            at = dict(zip(items, x.T, strict=True))
            columns = [at[i] == a for i in items for a in scores[i]]
            if kind == "rating_scale":
                columns = [*x.T, *((x == a).sum(axis=1) for a in range(1, tops[0] + 1))]
            columns += [(at[i] == a) * (level == g) for i, _ in dif for a in scores[i] for g in sorted(set(group))[1:]]
            columns += [(at[i] == a) & (at[j] == b) for i, j in dependence for a in scores[i] for b in scores[j]]
            return np.array(columns, float).T

        self.rivals = []
        for row, level in zip(wide.to_numpy(float), group, strict=True):
            x = np.array(list(product(*(range(top + 1 if y >= 0 else 1) for y, top in zip(row, tops, strict=True)))))
            own = np.nan_to_num(row)
            self.rivals.append(features(x[x.sum(axis=1) == own.sum()], level) - features(own[None], level))
        self.stacked = np.unique(np.vstack(self.rivals), axis=0)
        self.rank = np.linalg.matrix_rank(self.stacked)

    def attained(self):
        """Whether no direction makes every person's own pattern at least as likely, and someone's more so."""
        rows = self.stacked
        return optimize.linprog(rows.sum(axis=0), rows, np.zeros(len(rows)), bounds=(-1, 1)).fun > -1e-7

    def supremum(self):
        rows, sizes = np.vstack(self.rivals), [len(part) for part in self.rivals]
        starts = np.cumsum(sizes) - sizes

        def negative(beta):
            logs = rows @ beta
            totals = np.logaddexp.reduceat(logs, starts)
            return totals.sum(), np.exp(logs - np.repeat(totals, sizes)) @ rows

        return -optimize.minimize(negative, np.zeros(rows.shape[1]), jac=True, options={"gtol": 1e-9}).fun


def score_likelihood(log_gamma, theta):
    """P(r | theta) by theta and score."""
    return special.softmax(log_gamma + np.outer(theta, np.arange(len(log_gamma))), axis=1)
