"""A run's histories: their part of the budget, the bound on a person's rows, and their file."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpgen.common.errors import OptionError
from dpgen.estimation.histories.model import HistoryModel
from dpgen.estimation.histories.terms import Term
from dpgen.estimation.mixture import Mixture
from dpgen.marginals.panel import HistoryMeasurement, Query
from dpgen.marginals.states import Calendar, Schedule, States
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.people import PrivatePeople
from dpgen.release.analyses import MOMENTS
from dpgen.release.config import MAX_ROWS
from dpgen.release.measurements import json_array
from dpgen.synthesizers.registry import DEFAULT
from dpgen.tables.coding import Bins
from dpgen.tables.grids import Grid
from dpgen.tables.history import MOST_ROWS, as_ticks
from dpgen.tables.rules import Condition
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table

STAGE, BOUND = "histories", "most_rows"
UNSUPPORTED = (
    f"{{}} cannot release histories. Use {DEFAULT}, or take 'history' out of the schema to keep "
    "one row a person."
)
FULL_FRACTION = 0.8  # beside the method's own, which sum to about 1, if no column is a constant
BOUND_PART = 0.04  # of the stage's budget, where most_rows is estimated
# Noise lifts an empty cell this far once in a thousand times. Beside a full cell, less will do.
FULL_SDS, NEIGHBOUR_SDS = 3.1, 1.0
LENGTH_EDGES = np.unique(np.rint(np.geomspace(1, MOST_ROWS, 18)).astype(int))

_BIN_ARRAYS = ("edges", "mass", "starts")


def check(has_public: bool, non_private: bool) -> None:
    if has_public:
        raise OptionError("public", "does not go with a schema that has a 'history'.")
    if non_private:
        raise OptionError("non_private", "does not go with a schema that has a 'history'.")


def with_stage(fractions: Mapping[str, float], schema: Schema) -> dict[str, float]:
    """The default fractions, with this stage's. The moments keep their part of the whole."""
    roles = schema.roles()
    varying = schema.columns.keys() - {*roles.constants, *roles.rates, *schema.formulas}
    own = round(max(FULL_FRACTION * len(varying) / len(schema.columns), 0.05), 3)
    kept = {MOMENTS: round(fractions[MOMENTS] * (1 + own), 3)} if MOMENTS in fractions else {}
    return {**fractions, **kept, STAGE: own}


def with_most_rows(people: PrivatePeople, allowance: Allowance) -> Schema:
    """The schema, with a bound one step past the longest histories that stand out from noise."""
    counts, sd = people.lengths(LENGTH_EDGES, allowance)
    last = int(np.flatnonzero(counts >= min(FULL_SDS * sd, counts.max()))[-1])
    while last + 1 < len(counts) and counts[last + 1] >= NEIGHBOUR_SDS * sd:
        last += 1
    schema = people.schema
    assert schema.history is not None
    most_rows = int(LENGTH_EDGES[min(last + 1, len(counts) - 1)])
    if order := schema.roles().order:
        times = as_ticks(schema.columns[order])
        most_rows = min(most_rows, times.last_tick - times.first_tick + 1)
    return replace(schema, history=schema.history.model_copy(update={"most_rows": most_rows}))


def sample(
    model: HistoryModel, rows: int | None, rng: np.random.Generator, where: Sequence[Condition] = ()
) -> Table:
    """Whole people: by default, the noisy count of them."""
    if rows is None and model.noisy_people * model.mean_length < MAX_ROWS:
        return model.people(model.noisy_people, rng, where)
    return model.rows(rows or MAX_ROWS, rng, where)


def to_arrays(model: HistoryModel) -> dict[str, Any]:
    states = model.states
    arrays: dict[str, Any] = {"turns": np.array(model.turns, dtype=int), "repeats": model.repeats}
    arrays |= {f"groups.{at}": groups for at, groups in enumerate(states.groups)}
    if schedule := states.schedule:
        calendar = schedule.calendar
        arrays["calendar"] = np.array([calendar.first, calendar.size, calendar.grid.period])
        arrays["calendar.residues"] = calendar.grid.residues
        arrays["typical_gap"] = np.array([schedule.typical_gap])
        for key, bins in {"starts": schedule.starts, "gaps": schedule.gaps}.items():
            arrays |= {f"{key}.{part}": getattr(bins, part) for part in _BIN_ARRAYS}
    for at, term in enumerate(model.terms):
        parts = _query_arrays(term.query) | {"target": term.target, "slack": np.array([term.slack])}
        parts |= {} if term.theta is None else {"theta": term.theta}
        arrays |= {f"terms.{at}.{part}": array for part, array in parts.items()}
    for at, measured in enumerate(model.measured):
        parts = _query_arrays(measured.query)
        parts |= {"counts": measured.counts, "sd": np.array([measured.sd])}
        arrays |= {f"measured.{at}.{part}": array for part, array in parts.items()}
    return arrays


def from_arrays(
    arrays: Mapping[str, Any], schema: Schema, mixture: Mixture, noisy_people: int
) -> HistoryModel:
    schedule = None
    if "calendar" in arrays:
        first, size, period = arrays["calendar"].tolist()
        calendar = Calendar(Grid(period, arrays["calendar.residues"]), first, size)
        starts, gaps = (
            Bins(*(arrays[f"{key}.{part}"] for part in _BIN_ARRAYS)) for key in ("starts", "gaps")
        )
        schedule = Schedule(calendar, starts, gaps, arrays["typical_gap"].item())
    groups = [arrays[f"groups.{at}"] for at in range(len(mixture.coding.sizes))]
    states = States(mixture.modelling, mixture.coding, groups, schedule)

    def listed(kind: str) -> list[tuple[str, Query]]:
        keys = (f"{kind}.{at}" for at in range(len(arrays)))
        return [(key, _query(arrays, key)) for key in keys if f"{key}.query" in arrays]

    terms = [
        Term(
            query,
            arrays[f"{key}.target"],
            arrays[f"{key}.slack"].item(),
            arrays.get(f"{key}.theta"),
        )
        for key, query in listed("terms")
    ]
    measured = [
        HistoryMeasurement(query, arrays[f"{key}.counts"], arrays[f"{key}.sd"].item())
        for key, query in listed("measured")
    ]
    fitted = arrays["turns"].tolist(), terms, arrays["repeats"]
    return HistoryModel(schema, mixture, states, *fitted, noisy_people, measured)


def _query_arrays(query: Query) -> dict[str, Any]:
    clip = query.clip if query.clip < math.inf else None
    described = {"rows": query.rows, "parents": query.parents, "column": query.column, "clip": clip}
    return {"query": json_array(described), "cells": query.cells}


def _query(arrays: Mapping[str, Any], key: str) -> Query:
    own = json.loads(arrays[f"{key}.query"].tobytes())
    parents, clip = tuple(map(tuple, own["parents"])), own["clip"] or math.inf
    return Query(own["rows"], parents, own["column"], arrays[f"{key}.cells"], clip)
