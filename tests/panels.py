"""Simulated histories that the tests share."""

import numpy as np
import pandas as pd

YES_NO = {"type": "category", "values": ["no", "yes"]}
PANEL = {
    "target": "ill",
    "positive": "yes",
    "unit": "id",
    "history": {"order": "year", "most_rows": 6, "constant": ["sex", "age - year"]},
    "columns": {
        "id": {"type": "id"},
        "year": {"type": "integer", "min": 2000, "max": 2007},
        "age": {"type": "integer", "min": 20, "max": 70},
        "sex": {"type": "category", "values": ["f", "m"]},
        "pay": {"type": "float", "min": 0, "max": 100, "decimals": 1, "nullable": True},
        "ill": YES_NO,
    },
}
WAVES = np.array([2000, 2001, 2002, 2004, 2006, 2007])


def with_history(schema, **entries):
    return schema | {"history": schema["history"] | entries}


def panel(people, seed=0):
    """The frail attend more waves, and are more often ill. Pay wanders about a person's own."""
    rng, shape = np.random.default_rng(seed), (people, len(WAVES))
    frail, age = rng.normal(size=(people, 1)), rng.integers(20, 64, (people, 1)) + WAVES - 2000
    pay = rng.normal(40, 10, (people, 1)) + rng.normal(0, 3, shape).cumsum(axis=1)
    ill = rng.logistic(size=shape) < 2 * frail + (age - 45) / 15 - 1
    attends = rng.logistic(size=shape) < frail + 0.5
    attends[np.arange(people), rng.integers(len(WAVES), size=people)] = True
    cells = {
        "id": np.arange(people)[:, None],
        "year": WAVES,
        "age": age,
        "sex": rng.choice(["f", "m"], (people, 1)),
        "pay": np.where(rng.random(shape) < 0.1, np.nan, pay.clip(0, 100).round(1)),
        "ill": np.where(ill, "yes", "no"),
    }
    return pd.DataFrame({name: np.broadcast_to(c, shape)[attends] for name, c in cells.items()})


STAYS = {
    "unit": "id",
    "history": {"order": "came", "constant": ["born"]},
    "columns": {
        "id": {"type": "id"},
        "stay": {"type": "id"},
        "born": {"type": "date", "min": "1930-01-01", "max": "2024-12-31"},
        "came": {"type": "date", "min": "2010-01-01", "max": "2029-12-31"},
        "went": {"type": "date", "min": "2010-01-01", "max": "2029-12-31"},
        "days": {"type": "integer", "min": 0, "max": 400, "formula": "went - came"},
        "ward": {"type": "category"},
        "bed": {"type": "integer", "min": 1, "max": 40, "nullable": True},
    },
    "rules": [
        {"order": ["born", "came", "went"]},
        {"blank": "bed", "exactly_when": {"ward": "day"}},
    ],
}


def stays(people, seed=0):
    """Hospital stays of a few days, at uneven gaps of about a month, from 2018 to 2021."""
    rng = np.random.default_rng(seed)
    person = np.arange(people).repeat(rng.geometric(0.3, people))
    gaps = pd.Series(np.ceil(rng.lognormal(3.4, 0.8, len(person))))
    came = rng.integers(0, 1461, people)[person] + gaps.groupby(person).cumsum() - 30
    ward = rng.choice(["day", "north", "south"], people)[person]
    ward = np.where(rng.random(len(person)) < 0.2, rng.permutation(ward), ward)

    def dated(days):
        return (pd.Timestamp("2018-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")

    rows = {
        "id": person,
        "stay": np.arange(len(person)),
        "born": dated(-rng.integers(100, 30_000, people)[person]),
        "came": dated(came.to_numpy()),
        "went": dated(came.to_numpy() + rng.poisson(3, len(person))),
        "ward": ward,
        "bed": pd.array(np.where(ward == "day", None, rng.integers(1, 41, len(person))), "Int64"),
    }
    return pd.DataFrame(rows)[came.between(0, 1460)]
