"""How small groups fare: their size, and their rate of the outcome, in each table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dpgen._types import Floats, Ints
from dpgen.queries._workload import some_sets
from dpgen.tables._coding import Coding
from dpgen.tables._features import labels
from dpgen.tables._table import Table

SMALL_SHARE = 0.05
LEAST_ROWS = {1: 1, 2: 10}  # by the number of columns: any rare value, but no accident of a pair
MOST_PAIRS = 200


def subgroup_errors(tables: Mapping[str, Table], coding: Coding) -> pd.DataFrame:
    """A line for each small group of the table named "real", by one column or by two.

    Every table's count is scaled to the real table's size.
    """
    schema, words, real_rows = coding.schema, coding.labels, len(tables["real"])
    names = list(schema.columns)
    codes = {role: coding.encode(table) for role, table in tables.items()}
    outcomes = {role: _outcomes(table) for role, table in tables.items()}
    # A group by the outcome would have a rate of 0 or 1.
    usable = [at for at, name in enumerate(names) if name != schema.target or not schema.positive]
    sets = [(at,) for at in usable] + some_sets(usable, 2, MOST_PAIRS, np.random.default_rng(0))

    found = []
    for chosen in sets:
        shape = [coding.sizes[at] for at in chosen]
        cells = {r: np.ravel_multi_index(list(c.T[list(chosen)]), shape) for r, c in codes.items()}
        filled, sizes = np.unique(cells["real"], return_counts=True)
        small = filled[(sizes >= LEAST_ROWS[len(chosen)]) & (sizes <= SMALL_SHARE * real_rows)]
        groups = [
            "; ".join(f"{names[at]}={words[at][code]}" for at, code in zip(chosen, c, strict=True))
            for c in zip(*np.unravel_index(small, shape), strict=True)
        ]
        counts, rates = {}, {}
        for role, table in tables.items():
            rows, rates[f"{role}_rate"] = _within(small, cells[role], outcomes[role])
            counts[f"{role}_rows"] = rows if role == "real" else rows * real_rows / len(table)
        found.append(pd.DataFrame({"ways": len(chosen), "group": groups} | counts | rates))
    empty = ["ways", "group", *(f"{role}_{part}" for part in ("rows", "rate") for role in tables)]
    found = [frame for frame in found if len(frame)]
    return pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=empty)


def _outcomes(table: Table) -> Floats:
    """1 or 0, and NaN where it is missing or the schema names no outcome."""
    if table.schema.positive is None:
        return np.full(len(table), np.nan)
    target, _ = table.schema.outcome()
    return np.where(np.isnan(table.column(target)), np.nan, labels(table))


def _within(groups: Ints, cells: Ints, outcomes: Floats) -> tuple[Ints, Floats]:
    """Each group's rows, and their mean outcome."""
    places = pd.Index(groups).get_indexer(pd.Index(cells)) + 1  # 0 is for all the other rows
    known = ~np.isnan(outcomes)
    rows, seen, positives = (
        np.bincount(places, weights, len(groups) + 1)[1:]
        for weights in (None, known, np.where(known, outcomes, 0))
    )
    return rows, positives / np.where(seen, seen, np.nan)
