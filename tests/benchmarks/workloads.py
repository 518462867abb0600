"""Seeded data sets for timing mixed models. Each function gives a formula, a long frame with text ids, and options."""

import numpy as np
import pandas as pd

import explirt as ei

GRADED = {"family": "graded", "thresholds": "item"}
STEPS = {"family": "partial_credit", "thresholds": "item"}
ONE_FACTOR = "(load(item) | person)"


def text(prefix, codes):
    return pd.Index([f"{prefix}{code:03d}" for code in range(codes.max() + 1)]).take(codes)


def frame(person, item, y, **columns):
    return pd.DataFrame({"person": text("p", person), "item": text("i", item), "y": y.astype(int), **columns})


def booklets(n_persons, n_items, length, n_booklets=1):
    """Give each row's person and item. Booklets are windows that slide around the pool."""
    person, place = np.divmod(np.arange(n_persons * length), length)
    return person, (place + person % n_booklets * (n_items // n_booklets)) % n_items


def noisy(rng, eta):
    return eta + rng.logistic(size=len(eta))


def by_domain(rng, scale, n_domains, factors):
    """2,000 persons answer 20 of 60 items, two fifths of which have three categories."""
    n = round(2000 * scale)
    person, item = booklets(n, 60, 20, 6)
    domain = (np.arange(60) + np.arange(60) // 10) % n_domains
    latent = noisy(rng, factors(n, person, item, domain[item]))
    three = np.arange(60) % 10 > 5
    first = np.where(three, -rng.uniform(0.2, 1.5, 60), rng.normal(size=60))
    second = np.where(three, rng.uniform(0.2, 1.5, 60), np.inf)
    return frame(
        person, item, np.add(latent > first[item], latent > second[item], dtype=int), domain=text("d", domain[item])
    )


def bifactor(rng, scale):
    def factors(n, person, item, domain):
        general = rng.uniform(0.8, 2.0, 60)[item] * rng.normal(size=n)[person]
        return general + rng.uniform(0.7, 1.4, 60)[item] * rng.normal(size=(n, 5))[person, domain]

    return f"y ~ {ONE_FACTOR} + (load(item):domain || person)", by_domain(rng, scale, 5, factors), GRADED


def correlated(rng, scale, n_domains=5):
    def factors(n, person, item, domain):
        shared = rng.uniform(0.65, 0.9, n_domains)
        theta = shared * rng.normal(size=(n, 1)) + np.sqrt(1 - shared**2) * rng.normal(size=(n, n_domains))
        return rng.uniform(0.8, 2.0, 60)[item] * theta[person, domain]

    return "y ~ (load(item):domain | person)", by_domain(rng, scale, n_domains, factors), GRADED


def ten_factors(rng, scale):
    return correlated(rng, scale, 10)


def unidimensional(rng, n_persons, n_items, cuts):
    person, item = booklets(n_persons, n_items, n_items)
    eta = rng.uniform(0.6, 2.3, n_items)[item] * rng.normal(size=n_persons)[person]
    return frame(person, item, np.digitize(noisy(rng, eta + rng.normal(0, 0.8, n_items)[item]), cuts))


def textbook(rng, scale):
    return f"y ~ 0 + item + {ONE_FACTOR}", unidimensional(rng, round(316 * scale), 24, [0]), {}


def likert(rng, scale):
    return f"y ~ {ONE_FACTOR}", unidimensional(rng, round(3000 * scale), 20, [-2.2, -0.8, 0.6, 2.0]), GRADED


def twopl(rng, scale):
    return f"y ~ 0 + item + {ONE_FACTOR}", unidimensional(rng, round(100_000 * scale), 40, [0]), {}


def survey(rng, scale):
    """398,750 students in 56 countries answer 8 of 28 items; every fifth item gives partial credit."""
    n = round(398_750 * scale)
    (person, item), country = booklets(n, 28, 8, 7), rng.integers(56, size=n)
    theta = (rng.normal(0, 0.5, 56)[country] + 1.2 * rng.normal(size=n))[person]
    one = np.exp(theta - rng.normal(0, 0.9, 28)[item])
    two = one * np.exp(theta - rng.normal(0, 0.9, 28)[item]) * (item % 5 == 0)
    draw = rng.random(len(item)) * (1 + one + two)
    y = np.add(draw > 1, draw > 1 + one, dtype=int)
    return "y ~ country + (1 | person)", frame(person, item, y, country=text("c", country[person])), STEPS


def pisa(rng, scale):
    """The real reading data of PISA 2006, with a mean and a variance for each country."""
    wide = ei.datasets.load("pisa2006_full")
    data = ei.to_long(wide, items=wide.columns[5:])[["person", "item", "y", "country", "weight"]]
    data = data.astype({"person": str, "item": str, "country": str})
    return "y ~ 0 + item + country + (1 | gr(person, by=country))", data, {"weights": "weight"}


def explanatory(rng, scale):
    """A trial of 5,000 persons by 30 items, with covariates of persons, items and rows."""
    n = round(5000 * scale)
    person, item = booklets(n, 30, 30)
    columns = {"treated": person % 2, "taught": item // 15, "ses": rng.normal(size=n)[person]}
    columns["position"] = np.argsort(rng.random((n, 30))).ravel()
    eta = columns["treated"] * (0.2 + 0.3 * columns["taught"]) + 0.4 * columns["ses"] - 0.01 * columns["position"]
    y = noisy(rng, eta + rng.normal(size=30)[item] + 1.3 * rng.normal(size=n)[person]) > 0
    return (
        "y ~ 0 + item + treated + treated:taught + ses + position + (1 | person)",
        frame(person, item, y, **columns),
        {},
    )


def tree(rng, scale):
    """726 persons by 34 items: a node for speed, then one for slow or for fast accuracy."""
    n = round(726 * scale)
    person, item = booklets(n, 34, 34)
    by_person = rng.normal(size=(n, 3)) @ np.array([[1.2, -0.15, 0.1], [0, 1.1, 1.45], [0, 0, 0.8]])
    by_item = rng.normal(size=(34, 3)) @ np.array([[1.0, 0.7, 0.9], [0, 1.05, 1.0], [0, 0, 0.9]])
    person, item, eta = np.tile(person, 2), np.tile(item, 2), by_person[person] + by_item[item] + [0, 0.2, 0.6]
    fast = noisy(rng, eta[:, 0]) > 0
    y = np.r_[fast, noisy(rng, np.where(fast, eta[:, 2], eta[:, 1])) > 0]
    node = np.array(["speed", "slow", "fast"])[np.r_[0 * fast, 1 + fast]]
    return "y ~ 0 + node + (0 + node | person) + (0 + node | item)", frame(person, item, y, node=node), {}


def crossed(rng, scale, n_persons=10_000, n_items=500):
    """Each person answers 30 items, drawn from a bank."""
    n = round(n_persons * scale)
    person = np.repeat(np.arange(n), 30)
    item = np.ravel([rng.choice(n_items, 30, replace=False) for _ in range(n)])
    ses, length = rng.normal(size=n)[person], rng.normal(size=n_items)[item]
    effects = 1.2 * rng.normal(size=n)[person] + 0.8 * rng.normal(size=n_items)[item]
    y = noisy(rng, 0.5 + 0.4 * ses - 0.6 * length + effects) > 0
    return "y ~ ses + length + (1 | person) + (1 | item)", frame(person, item, y, ses=ses, length=length), {}


def item_bank(rng, scale):
    return crossed(rng, scale, 100_000, 2000)


def schools(rng, scale):
    """200,000 students in 8,000 classes in 2,000 schools answer 10 items."""
    n = round(200_000 * scale)
    person, item = booklets(n, 10, 10)
    room, school, ses = person // 25, person // 100, rng.normal(size=n)[person]
    effects = sum(sd * rng.normal(size=n)[level] for sd, level in [(1.0, person), (0.4, room), (0.5, school)])
    y = noisy(rng, rng.normal(size=10)[item] + 0.3 * ses + effects) > 0
    data = frame(person, item, y, ses=ses, room=text("r", room), school=text("s", school))
    return "y ~ 0 + item + ses + (1 | school) + (1 | room) + (1 | person)", data, {}


_ALL = [textbook, likert, twopl, bifactor, correlated, explanatory, survey, pisa, tree, crossed]
WORKLOADS = {make.__name__: make for make in [*_ALL, item_bank, schools, ten_factors]}
