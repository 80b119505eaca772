"""Rows that keep the schema's rules and meet a user's conditions. It is all post-processing."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dpgen.common.errors import InputError, OptionError, quote
from dpgen.common.types import Floats, Ints
from dpgen.tables.cells import CellError
from dpgen.tables.coding import Coding
from dpgen.tables.rules import (
    Check,
    Condition,
    all_met,
    any_broken,
    any_values,
    as_list,
    column_named,
    mend,
)
from dpgen.tables.schema import Schema

log = logging.getLogger(__name__)

TRIAL_ROWS = 20_000
BATCH_CELLS = 10_000_000
REDRAWS = 8
LEAST_KEPT = 0.01  # of the rows that keep the rules; under it they are mended instead
LEAST_RATE = 1e-4  # of the rows that meet the conditions
MOST_WASTED_CELLS = 200_000_000


def check_rules(schema: Schema) -> None:
    """Before anything is spent: rows that keep the rules can be had, whatever the model is."""
    if schema.rules:
        rng, columns = np.random.default_rng(0), list(schema.columns.values())
        values = np.column_stack([any_values(c, schema.missing, 1_000, rng) for c in columns])
        mend(values, checks := schema.checks(), columns, schema.missing, rng)
        broken = [check.broken(values).mean() for check in checks]
        if any_broken(checks, values).mean() > 1 - 5 * LEAST_KEPT:
            raise InputError(
                f"hardly any row can keep the schema's rules. Rule {np.argmax(broken) + 1} is "
                "broken most: check it against the others, and against the bounds."
            )


def possible(coding: Coding, codes: Ints, conditions: Sequence[Condition]) -> Floats:
    """1 for each row of codes that has values which meet the conditions, and else 0."""
    met = np.ones(len(codes))
    for condition in conditions:
        met *= condition.can_hold(*coding.ends(condition.name).T)[codes[:, condition.at]]
    return met


def accepted_values(
    coding: Coding,
    draw: Callable[[int], Ints],
    rows: int,
    conditions: Sequence[Condition],
    proportion: float,
    rng: np.random.Generator,
) -> Floats:
    """Rows by rejection, in the order drawn. `draw` covers this `proportion` of the model."""
    schema, checks = coding.schema, coding.schema.checks()
    columns = list(schema.columns.values())

    def batch(size: int, mending: bool) -> Floats:
        values = _decoded(coding, draw(size), checks, rng)
        if mending:
            mend(values, checks, columns, schema.missing, rng)
        return values[~any_broken(checks, values)]

    trial = batch(TRIAL_ROWS, False)
    if mending := not conditions and len(trial) < LEAST_KEPT * TRIAL_ROWS:
        log.warning("The model hardly ever keeps the rules, so cells that break one are random.")
        if not len(trial := batch(TRIAL_ROWS, True)):
            raise InputError("no row could be drawn that keeps the schema's rules.")
    kept = all_met(conditions, trial).sum() / TRIAL_ROWS
    if conditions:
        check_rate(proportion * kept, rows * len(columns) * (1 / max(kept, 1e-9) - 1))

    parts, lacking = [], rows
    while lacking > 0:
        values = batch(
            min(math.ceil(1.1 * lacking / kept) + 10, BATCH_CELLS // len(columns)), mending
        )
        parts.append(values[all_met(conditions, values)])
        lacking -= len(parts[-1])
    values = np.concatenate(parts)
    return np.delete(values, rng.choice(len(values), -lacking, replace=False), axis=0)


def check_rate(rate: float, wasted_cells: float = 0) -> None:
    said = f"about {rate:.2g} of the model's rows meet it" if rate else "it was met at a rate of 0"
    if rate < LEAST_RATE:
        raise OptionError("where", f"{said}, and the least is {LEAST_RATE:g}. Widen it.")
    if wasted_cells > MOST_WASTED_CELLS:
        raise OptionError("where", f"{said}: too low a rate for so many. Ask for fewer rows.")


def _decoded(
    coding: Coding, codes: Ints, checks: Sequence[Check], rng: np.random.Generator
) -> Floats:
    """A broken row first tries other numbers in the same bins, which so keep their proportions."""
    values = coding.decode(codes, rng).values
    broken = np.flatnonzero(any_broken(checks, values))
    for _ in range(REDRAWS):
        if len(broken):
            values[broken] = coding.decode(codes[broken], rng).values
            broken = broken[any_broken(checks, values[broken])]
    return values


Where: TypeAlias = Mapping[str, Any] | str | Iterable[str]


def parse_where(where: Where, schema: Schema) -> list[Condition]:
    """A row must meet every column's condition, by any one of that column's values."""
    try:
        if isinstance(where, Mapping):
            pairs = [(name, v) for name, values in where.items() for v in as_list(values) or [()]]
        else:
            pairs = [_split(str(text), schema) for text in as_list(where)]
        texts: dict[str, list[str]] = {}
        for name, value in pairs:
            text = "" if pd.isna(value) is True else str(value)
            texts.setdefault(column_named(str(name), schema.columns), []).append(text)
        return [Condition.parse(*entry, schema.columns, schema.missing) for entry in texts.items()]
    except CellError as error:
        raise OptionError("where", str(error)) from None


def _split(text: str, schema: Schema) -> tuple[str, str]:
    """A column's name may hold `=` too."""
    for at in (at for at, character in enumerate(text) if character == "="):
        with suppress(CellError):
            return column_named(text[:at], schema.columns), text[at + 1 :]
    name, equals, value = text.partition("=")
    if not equals or name.rstrip().endswith(("<", ">", "!")):
        raise CellError(f"{quote(text)} should be COLUMN=VALUE, or a range such as age=40..60.")
    return name, value
