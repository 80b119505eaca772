"""Bounds and categories that the schema leaves out, found from noisy counts alone."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np

from dpgen._errors import InputError, quote
from dpgen._progress import Report
from dpgen._types import Floats
from dpgen.privacy._ledger import Allowance
from dpgen.privacy._table import PrivateTable
from dpgen.tables._columns import Category, Date, Number, fold, natural_order
from dpgen.tables._dates import to_days
from dpgen.tables._schema import MAX_CATEGORIES, Schema, load_schema

STAGE = "domains"
# Noise lifts an empty cell this far once in a million times. Beside a full cell, less will do.
FULL_SDS, NEIGHBOUR_SDS = 4.75, 2.0
# Where noise could hide a tail of more than this share of the rows, a bound moves out one cell.
HIDDEN_SHARE = 0.01
YEARS_A_CELL = 5
FINEST_POWER = -9


class DeadEndError(InputError):
    """The answers that were paid for leave the run no way on, so resuming cannot help."""


def default_share(schema: Schema) -> float:
    return round(max(0.05, 0.25 * len(schema.undeclared) / len(schema.columns)), 3)


def paid_schema(
    table: PrivateTable, noisy_rows: int, allowance: Allowance, report: Report
) -> Schema:
    schema, entries = table.schema, table.schema.entries()
    each = allowance.part(1 / len(schema.undeclared))
    categories = [c for c in schema.columns.values() if isinstance(c, Category)]
    room = (MAX_CATEGORIES - sum(len(c.values) for c in categories)) // (schema.unlisted or 1)
    for done, (name, lacking) in enumerate(schema.undeclared.items()):
        report(done, len(schema.undeclared))
        column = schema.columns[name]
        least: float
        if isinstance(column, Category):
            common, least = table.common_values(name, each)
            found = _listed(common, column, room)
        else:
            edges = _round_edges(column)
            counts, sd = table.counts_between(name, edges, each)
            found, least = _bounds(counts / sd, noisy_rows / sd, edges, column), FULL_SDS * sd
        if not found:
            what, keys = ("value", ["values"]) if "values" in lacking else ("range", lacking)
            raise DeadEndError(
                f"no {what} of {quote(name)} stood out from the noise, which takes about "
                f"{least:,.0f} rows. Declare its {' and '.join(map(quote, keys))}, or leave it out."
            )
        entries["columns"][name] |= {key: found[key] for key in lacking}
    report(1, 1)
    try:
        return load_schema(entries)
    except InputError as error:
        raise DeadEndError(f"with what was found under privacy, {error}") from None


def _listed(common: Mapping[str, float], column: Category, room: int) -> dict[str, Any]:
    """Of spellings that differ in case, the schema's or else the commonest. The order is fixed."""
    if not common:
        return {}
    spellings = {fold(value): value for value in column.values}
    for value in sorted(common, key=lambda value: (-common[value], value))[:room]:
        spellings.setdefault(fold(value), value)
    values = sorted(set(spellings.values()) - {column.other}, key=natural_order)
    return {"values": [*values, column.other], "other": column.other}


def _round_edges(column: Number) -> Floats:
    """Every fifth year, or 1, 2, 5, 10, ... on both sides of zero; and the column's own ends."""
    if isinstance(column, Date):
        years = range(1600, 2200, YEARS_A_CELL)
        edges = np.array([to_days(date(year, 1, 1)) for year in years], dtype=float)
    else:
        whole = column.type == "integer" or column.decimals is not None
        powers = range(-column.places if whole else FINEST_POWER, 16)
        steps = np.array([float(f"{digit}e{power}") for power in powers for digit in (1, 2, 5)])
        edges = np.r_[-steps, 0, steps]
    inner = edges[(column.min < edges) & (edges < column.max)]
    return np.r_[column.min, np.sort(inner), column.max]


def _bounds(signals: Floats, all_rows: float, edges: Floats, column: Number) -> dict[str, Any]:
    """`signals` has each cell's count, and `all_rows` the table's, in sds of the noise."""
    full = np.flatnonzero(signals >= FULL_SDS)
    if not len(full):
        return {}
    first, last = full[0], full[-1]
    while first > 0 and signals[first - 1] >= NEIGHBOUR_SDS:
        first -= 1
    while last + 1 < len(signals) and signals[last + 1] >= NEIGHBOUR_SDS:
        last += 1
    margin = int(HIDDEN_SHARE * all_rows < NEIGHBOUR_SDS)
    low, high = edges[max(first - margin, 0)], edges[min(last + 1 + margin, len(signals))]
    if isinstance(column, Date):
        return {"min": column.shown(low), "max": column.shown(high)}
    # The cells near zero are too narrow to show a tail, and few columns cross it.
    if edges[first] >= 0 and low < high / 10:
        low = max(0.0, column.min)
    return {"min": float(low), "max": float(high)}
