"""For a draft: the orders and skip patterns that every row keeps, where chance would not."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from dpgen.common.types import Bools, Floats, Ints
from dpgen.tables.columns import Category, Date, Number
from dpgen.tables.grids import roundest
from dpgen.tables.proposed_formulas import LEAST_ROWS, MOST_NUMBERS
from dpgen.tables.table import Table, as_text

LEAST_OVERLAP = 0.02  # of the rows that chance would put out of order
FEW_VALUES, MOST_SKIPS, MOST_RULES = 20, 3, 300


def proposed_rules(table: Table, computed: Collection[str], least: int) -> list[dict[str, Any]]:
    """Columns that are `computed` keep every rule that their inputs do, so none names them."""
    names = [name for name in table.schema.columns if name not in computed]
    return [*_orders(table, names), *_skips(table, names, least)][:MOST_RULES]


def _orders(table: Table, names: list[str]) -> Iterator[dict[str, Any]]:
    columns, rng, orders = table.schema.columns, np.random.default_rng(0), {}
    numbers = [name for name in names if isinstance(columns[name], Number)][:MOST_NUMBERS]
    for pair in permutations(numbers, 2):
        first, second = map(table.column, pair)
        alike = isinstance(columns[pair[0]], Date) == isinstance(columns[pair[1]], Date)
        if alike and pair[::-1] not in orders and not (first > second).any():
            both = ~np.isnan(first + second)
            by_chance = first[both] - rng.permutation(second[both])
            is_common = np.sum(by_chance > 0) >= max(LEAST_ROWS, LEAST_OVERLAP * both.sum())
            # A small code lies under many an amount, but not on its scale.
            if is_common and first[both].max() >= np.median(second[both]):
                orders[pair] = not (first == second).any() and np.sum(by_chance == 0) >= LEAST_ROWS
    for (low, high), strict in orders.items():
        if not any((low, name) in orders and (name, high) in orders for name in numbers):
            yield {"order": [low, high]} | ({"strict": True} if strict else {})


@dataclass(frozen=True)
class _Cause:
    """Values of another column at which a cell is always absent, and the rows that have them."""

    name: str
    values: tuple[str, ...]
    rows: Bools

    @property
    def condition(self) -> dict[str, Any]:
        return {self.name: self.values[0] if len(self.values) == 1 else list(self.values)}


def _skips(table: Table, names: list[str], least: int) -> Iterator[dict[str, Any]]:
    """Where a column is blank, a count or an amount is zero, or a boolean is false."""
    equivalent, nevers = DisjointSet(), []
    coded = {name: pd.factorize(table.column(name), True, False) for name in names}
    for name in names:
        cells, column = table.column(name), table.schema.columns[name]
        absences = {"blank": (blank := np.isnan(cells))}
        from_zero = column.min == 0 if isinstance(column, Number) else column.type == "boolean"
        if from_zero and np.mean(cells == 0) > 0.05:
            absences["zero"] = blank | (cells == 0)
        for kind, absent in absences.items():
            if min(absent.sum(), (~absent).sum()) < LEAST_ROWS:
                continue
            causes = [_cause(table, n, *coded[n], absent, least) for n in names if n != name]
            exact = [cause for cause in causes if (cause.rows == absent).all()]
            if kind == "zero" and any(cause.values == ("",) for cause in exact):
                continue  # the other column's `exactly_when` says it
            left = absent & ~blank if kind == "zero" else absent.copy()
            for cause in exact if kind == "blank" else ():
                left[:], ends = False, [(name, ("",)), (cause.name, cause.values)]
                for end in ends:
                    equivalent.add(end)
                if equivalent.merge(*ends):
                    yield {"blank": name, "exactly_when": cause.condition}
            for _ in range(MOST_SKIPS if causes else 0):
                best = max(causes, key=lambda cause: np.sum(cause.rows & left))
                if np.sum(best.rows & left) * np.mean(~absent) < LEAST_ROWS:
                    break
                left &= ~best.rows
                if kind == "blank":
                    yield {"blank": name, "when": best.condition}
                elif (never := best.condition | {name: _not_zero(column)}) not in nevers:
                    nevers.append(never)
                    yield {"never": never}


def _not_zero(column: Category | Number) -> str:
    return f"{1 / column.scale:g}.." if isinstance(column, Number) else column.values[1]


def _cause(
    table: Table, name: str, codes: Ints, values: Floats, absent: Bools, least: int
) -> _Cause:
    """`values` are the column's distinct ones, rising, and `codes` each row's place among them."""
    column = table.schema.columns[name]
    rows, present = (np.bincount(codes, each, len(values)) for each in (None, ~absent))
    chosen = (present == 0) & (rows >= least)
    if isinstance(column, Category) or len(values) <= FEW_VALUES:
        # A rare value proves nothing alone, but it may complete the pattern.
        chosen = present == 0 if rows[present == 0].sum() == absent.sum() else chosen
        return _Cause(name, tuple(as_text(values[chosen], column)), chosen[codes])
    chosen &= np.isnan(values)
    texts = [""] * int(chosen.sum())
    for sign in (1, -1):
        ticks, seen = sign * column.to_ticks(values[~np.isnan(values)]), present[~np.isnan(values)]
        if not seen.any() or not (before := ticks < (edge := ticks[seen > 0].min())).any():
            continue
        # Few rows at the edge make it one person's value, so it moves out to a round one.
        is_sharp = seen[ticks == edge].sum() >= least
        far = ticks[before].max() if is_sharp else max(edge - np.ptp(ticks) // 20, ticks.min())
        start = roundest(int(far) + 1, int(edge) + 1) if far < edge else edge
        if rows[: len(ticks)][ticks < start].sum() >= least:
            chosen[: len(ticks)] |= ticks < start
            (end,) = column.spelt([sign * (start - 1) / column.scale])
            texts.append(f"..{end}" if sign > 0 else f"{end}..")
    return _Cause(name, tuple(texts), chosen[codes])
