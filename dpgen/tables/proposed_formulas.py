"""For a draft: the columns that follow from others, and the integers that are codes."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dpgen.common.types import Floats
from dpgen.tables.columns import Category, Date, Number
from dpgen.tables.expressions import MOST_DEPTH, ExpressionParser
from dpgen.tables.grids import roundest
from dpgen.tables.table import Table, as_text

Entries: TypeAlias = dict[str, Any]
Forms: TypeAlias = dict[str, Callable[[Floats, Floats], Floats]]

LEAST_ROWS = 20  # that chance would set against a proposal
MOST_NUMBERS, TRIAL_ROWS, MOST_BANDS, MOST_CODES = 40, 200, 20, 1_000
AGREEING = 0.99  # of the rows, as a real file has a few slips
# In the order of preference. Each has the operation too, with which all pairs are tried at once.
EXACT_FORMS: Forms = {"{} + {}": np.add, "{} - {}": np.subtract}
ROUNDED_FORMS: Forms = {
    "{} * {}": np.multiply,
    "{} / {}": np.divide,
    "100 * {} / {}": lambda a, b: 100 * a / b,
    "{} / ({} / 100) ** 2": lambda a, b: a / (b / 100) ** 2,
    "{} / {} ** 2": lambda a, b: a / b**2,
    "703 * {} / {} ** 2": lambda a, b: 703 * a / b**2,
}
DATE_FORMS: Forms = {
    "{} - {}": np.subtract,
    "{} - {} + 1": lambda a, b: a - b + 1,
    "({} - {}) * 24": lambda a, b: (a - b) * 24,
    "({} - {}) * 1440": lambda a, b: (a - b) * 1440,
    "({} - {}) / 365.25": lambda a, b: (a - b) / 365.25,
    "floor(({} - {}) / 365.25)": lambda a, b: np.floor((a - b) / 365.25),
}


def proposed_formulas(table: Table) -> dict[str, Entries]:
    """For each column that follows from others, the entries that say so."""
    found: dict[str, Entries] = {}
    inputs: set[str] = set()
    for name, used, entries in (*_arithmetic(table), *_totals(table), *_bands_and_maps(table)):
        is_cut = "map" in entries or "values" in entries
        if name not in found and name not in inputs and (is_cut or not found.keys() & used):
            found[name] = entries
            inputs |= set(used)
    return found


def _numbers(table: Table, dates: bool = False) -> dict[str, Number]:
    columns = table.schema.columns.items()
    kept = [(n, c) for n, c in columns if isinstance(c, Number) and isinstance(c, Date) == dates]
    return dict(kept[:MOST_NUMBERS])


def _word(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"


def _arithmetic(table: Table) -> Iterator[tuple[str, Sequence[str], Entries]]:
    """Of two columns. A product of rounded inputs may be off by what their rounding allows."""
    numbers, dates = _numbers(table), _numbers(table, dates=True)
    trial = table.take(np.argsort(np.isnan(table.values).sum(axis=1), kind="stable")[:TRIAL_ROWS])
    for forms, columns in (DATE_FORMS, dates), (EXACT_FORMS | ROUNDED_FORMS, numbers):
        if not (pairs := list(permutations(columns, 2))):
            continue
        firsts, seconds = (np.array([trial.column(pair[at]) for pair in pairs]) for at in (0, 1))
        for form, operation in forms.items():
            with np.errstate(all="ignore"):
                results = operation(firsts, seconds)
            for name in reversed(numbers):
                cells = trial.column(name)
                near = np.abs(results - cells) <= 0.05 * np.abs(cells) + 1 / numbers[name].scale
                known = np.isfinite(results + cells).sum(axis=1)
                for at in np.flatnonzero(near.sum(axis=1) > 0.9 * known):
                    formula = form.format(*map(_word, pairs[at]))
                    if _holds(table, name, formula, pairs[at], form in ROUNDED_FORMS):
                        yield name, pairs[at], {"formula": formula}


def _totals(table: Table) -> Iterator[tuple[str, Sequence[str], Entries]]:
    """Of three parts or more, by least squares on the rows that have every number."""
    names = [name for name in _numbers(table) if np.isnan(table.column(name)).mean() < 0.2]
    values = np.array([table.column(name)[: 50 * TRIAL_ROWS] for name in names]).T
    if len(names) < 4 or len(values := values[~np.isnan(values).any(axis=1)]) < 2 * len(names):
        return
    for at, name in enumerate(names):
        others = names[:at] + names[at + 1 :]
        weights = np.linalg.lstsq(np.delete(values, at, axis=1), values[:, at])[0]
        parts = [other for other, weight in zip(others, weights, strict=True) if weight > 0.5]
        formula = " + ".join(map(_word, parts))
        if 2 < len(parts) < MOST_DEPTH - 1 and _holds(table, name, formula, parts, False):
            yield name, parts, {"formula": formula}


def _holds(table: Table, name: str, formula: str, used: Sequence[str], rounded: bool) -> bool:
    columns = table.schema.columns
    if name in used or any("`" in each for each in used):
        return False
    variable, cells = ExpressionParser(formula, columns).expression(), table.column(name)
    computed = variable.values(table)
    slack: Floats = np.full(len(table), _half_tick(columns, name))
    for each in used if rounded else ():
        moved = Table(table.schema, table.values.copy())
        moved.column(each)[:] += _half_tick(columns, each)
        slack += np.abs(variable.values(moved) - computed)
    both = ~np.isnan(cells + computed)
    agree = np.abs(cells - computed) <= slack
    if both.sum() < LEAST_ROWS or agree.sum() < AGREEING * (~np.isnan(cells) | both).sum():
        return False
    if np.mean(np.isnan(cells) & ~np.isnan(computed)) > 1 - AGREEING:
        return False
    # Each input must matter: with its cells shuffled, many rows disagree.
    for each in used:
        shuffled = Table(table.schema, table.values[both][: 50 * TRIAL_ROWS])
        shuffled.column(each)[:] = np.random.default_rng(0).permutation(shuffled.column(each))
        off = np.abs(variable.values(shuffled) - shuffled.column(name))
        if np.sum(off > slack[both][: len(off)]) < max(LEAST_ROWS, 0.1 * len(off)):
            return False
    return True


def _half_tick(columns: Mapping[str, Any], name: str) -> float:
    return 0.501 / columns[name].scale


def _bands_and_maps(table: Table) -> Iterator[tuple[str, Sequence[str], Entries]]:
    """Columns of which each value of another has just one. The other has more values."""
    columns = table.schema.columns
    coded = {name: pd.factorize(table.column(name), True, False) for name in columns}
    for name in sorted(columns, key=lambda name: len(coded[name][1])):
        own, values = coded[name]
        if len(own) - np.bincount(own).max() < LEAST_ROWS or len(values) > MOST_CODES:
            continue
        for finer, (codes, fine_values) in coded.items():
            is_later = list(columns).index(name) > list(columns).index(finer)
            if len(fine_values) + is_later <= len(values):
                continue
            groups = np.zeros(len(fine_values), dtype=int)
            groups[codes] = own
            if (groups[codes[:TRIAL_ROWS]] != own[:TRIAL_ROWS]).any() or (
                groups[codes] != own
            ).any():
                continue
            known, results = ~np.isnan(fine_values), values[groups]
            if not np.isnan(results[~known]).all():
                continue
            source = columns[finer]
            if isinstance(source, Category):
                if known.sum() == len(source.values) and len(own) - len(fine_values) > LEAST_ROWS:
                    texts = as_text(results[known], columns[name])
                    lookup = dict(zip(source.values, texts, strict=True))
                    yield name, [finer], {"formula": _word(finer), "map": lookup}
            elif entries := _bands(
                finer, source, fine_values[known], results[known], columns[name]
            ):
                yield name, [finer], entries


def _bands(
    finer: str, source: Number, rising: Floats, results: Floats, column: Category | Number
) -> Entries | None:
    """Each cut is the roundest number that parts its two bands."""
    starts = np.flatnonzero(np.diff(results)) + 1
    bands = results[np.r_[0, starts]]
    is_banded = len(set(bands)) == len(bands) <= min(MOST_BANDS, len(rising) / 2)
    if isinstance(source, Date) or np.isnan(results).any() or not is_banded or "`" in finer:
        return None
    ticks = source.to_ticks(rising)
    cuts = [roundest(int(ticks[at - 1]) + 1, int(ticks[at]) + 1) / source.scale for at in starts]
    formula = f"cut({_word(finer)}, {', '.join(f'{cut:.15g}' for cut in cuts)})"
    if isinstance(column, Category) and column.type == "boolean":
        formula = f"{_word(finer)} {'<' if bands[0] else '>='} {cuts[0]:.15g}"
        return {"formula": formula, "values": list(column.values)}
    if isinstance(column, Category) and len(bands) < len(column.values):
        return None
    return {"type": "category", "values": as_text(bands, column), "formula": formula}


def proposed_codes(table: Table, least: int) -> dict[str, list[str]]:
    """Integers with a few values, each of many rows, that lie scattered and go with no amount."""
    found, numbers = {}, _numbers(table)
    sample = pd.DataFrame({name: table.column(name)[: 50 * TRIAL_ROWS] for name in numbers})
    for name, column in numbers.items():
        cells = table.column(name)
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        if column.type != "integer" or not MOST_BANDS < len(values) <= MOST_CODES:
            continue
        gaps = np.diff(values).astype(int)
        scattered = np.median(gaps) > 2 * math.gcd(*gaps.tolist()) and values[0] > 0
        if scattered and counts[counts >= least].sum() > 0.95 * counts.sum():
            trends = sample.drop(columns=name).corrwith(sample[name], method="spearman")
            if not (trends.abs() > 0.5).any():
                found[name] = as_text(values[counts >= least], column)
    return found
