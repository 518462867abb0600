"""Jobs past each limit. Run as a script, it tries them under a memory cap and prints how each one ended."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import explirt as ei

HEADROOM = 2**30


def noise(persons, items, categories=2):
    rng = np.random.default_rng(0)
    person, item = np.divmod(np.arange(persons * items), items)
    y = (person + item) % categories if categories > 2 else rng.integers(2, size=len(person))
    return pd.DataFrame({"person": person, "item": pd.Categorical(item), "y": y})


def dimensions(count):
    data = noise(200, 4 * count)
    return ei.glmm("y ~ (0 + domain | person)", data.assign(domain=pd.Categorical(data["item"].cat.codes % count)))


def diagnostic(q):
    return ei.DCM(noise(30, len(q)), pd.DataFrame(q, dtype=int).add_prefix("a"))


def linked_effects():
    rng = np.random.default_rng(0)
    groups = {name: rng.integers(30_000, size=200_000) for name in ("person", "rater")}
    return ei.glmm("y ~ (1 | person) + (1 | rater)", noise(100_000, 2).assign(**groups)).fit()


def dense_dependence():
    pairs = [(first, second) for first in range(40) for second in range(first)]
    return ei.ConditionalRasch(noise(200, 40), dependence=pairs).fit()


def rasch(items):
    return ei.glmm("y ~ (1 | person)", noise(20, items)).fit()


JOBS = {
    "fixed effects": lambda: ei.glmm("y ~ C(person)", noise(60_000, 2)),
    "an interaction": lambda: ei.glmm("y ~ C(person):item", noise(400, 400)),
    "loadings": lambda: ei.glmm("y ~ (load(item) | person)", noise(10, 30_000)),
    "random effects": lambda: ei.glmm("y ~ (0 + item | person)", noise(20, 3000)),
    "categories": lambda: ei.glmm("y ~ (1 | person)", noise(30_000, 4, 30_000), "graded"),
    "nodes": lambda: dimensions(2).fit(n_quad=10**6),
    "grid": lambda: dimensions(8).fit(n_quad=30),
    "linked effects": linked_effects,
    "M2": lambda: rasch(1500).m2(),
    "local dependence": lambda: rasch(20_000).local_dependence(),
    "conditional thresholds": lambda: ei.ConditionalRasch(noise(30, 20_000)).fit(),
    "conditional plausible values": lambda: ei.ConditionalRasch(noise(500, 5)).fit().plausible_values(10**6),
    "dependence component": dense_dependence,
    "classes": lambda: diagnostic(np.eye(40)),
    "attributes": lambda: diagnostic(np.eye(100)),
    "attributes of one item": lambda: diagnostic(np.vstack([np.eye(12), np.ones(12)])),
    "item probabilities": lambda: diagnostic(np.ones((200, 8))),
    "Mokken scores": lambda: ei.Mokken(noise(20_000, 4, 20_000)),
    "Mokken steps": lambda: ei.Mokken(noise(200, 500, 100)),
    "P matrices": lambda: ei.Mokken(noise(200, 30, 100)).non_intersection("pmatrix"),
    "conditional association": lambda: ei.Mokken(noise(50, 1500)).conditional_association(),
    "booklet design": lambda: ei.booklet_design(10**10, 100),
}


def cap_memory():
    """Allow `HEADROOM` more bytes than the process holds once its libraries and thread pools are loaded."""
    import resource

    rasch(5)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + HEADROOM,) * 2)


def ending(job):
    try:
        job()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "It ran."


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cap_memory()
    print(json.dumps({name: ending(job) for name, job in JOBS.items()}))
