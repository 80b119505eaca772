"""Patterns that a table may follow. One more row adds 0 or 1 to the exceptions of each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import add
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from dpgen.common.storing import storable
from dpgen.common.types import Bools, Floats, Ints
from dpgen.statistics.statistic import Statistic
from dpgen.statistics.units import Units
from dpgen.tables.columns import Category, Number
from dpgen.tables.grids import EVERY_TICK, Grid
from dpgen.tables.rules import Condition, all_met
from dpgen.tables.table import Table

Pair: TypeAlias = tuple[Condition, Condition]


@storable
@dataclass(frozen=True)
class Exclusion:
    """No row meets both conditions of any of these pairs."""

    pairs: tuple[Pair, ...]

    def broken(self, table: Table) -> Bools:
        return np.any([all_met(pair, table.values) for pair in self.pairs], axis=0)


@storable
@dataclass(frozen=True, eq=False)
class OnGrid:
    """Every number of a column is on the grid, or is one of the `spikes`, in ticks.

    Numbers that are off the grid `within` break an earlier pattern, and do not count again.
    """

    name: str
    grid: Grid
    spikes: Ints
    within: Grid = EVERY_TICK

    def holds(self, ticks: Ints) -> Bools:
        return self.grid.holds(ticks) | np.isin(ticks, self.spikes) | ~self.within.holds(ticks)

    def broken(self, table: Table) -> Bools:
        column, cells = table.schema.columns[self.name], table.column(self.name)
        assert isinstance(column, Number)
        broken = ~np.isnan(cells)
        broken[broken] = ~self.holds(column.to_ticks(cells[broken]))
        return broken


@dataclass(frozen=True)
class Nesting:
    """Each value of one category goes with one value of another. Which one is left open."""

    fine: str
    coarse: str


Pattern: TypeAlias = Exclusion | OnGrid | Nesting
Guess: TypeAlias = Exclusion | OnGrid  # a pattern that each row keeps or breaks by itself


@storable
@dataclass(frozen=True, eq=False)
class Exceptions(Statistic):
    """For each guess, the rows that break it. Few break several, so one budget serves them all."""

    guesses: tuple[Guess, ...]

    clip = 1.0

    @property
    def size(self) -> int:
        return len(self.guesses)

    @property
    def is_fitted(self) -> bool:
        """It decides which guesses become exact, and the others are given up."""
        return False

    def unclipped(self, units: Units) -> Iterator[Floats]:
        for span in self.spans(len(units)):
            rows = units.modelled.take(span)
            yield 1.0 * np.column_stack([guess.broken(rows) for guess in self.guesses])


def exceptions(patterns: Sequence[Pattern], blocks: Iterable[Table]) -> Iterator[int]:
    """For each pattern, the fewest rows of all the blocks that would have to go for it to hold."""
    totals: list[Any] = [0] * len(patterns)
    for block in blocks:
        totals = [*map(add, totals, _tallies(patterns, block))]
    for total in totals:
        yield int(total.sum() - total.max(axis=1).sum() if sparse.issparse(total) else total)


def _tallies(patterns: Sequence[Pattern], table: Table) -> Iterator[int | sparse.csr_array]:
    """A guess's exceptions, or a nesting's counts at [fine, coarse]."""

    @lru_cache(1024)
    def bits(condition: Condition) -> Ints:
        return np.packbits(condition.met(table.values))

    @lru_cache(1)
    def tally(name: str) -> tuple[Ints, Ints]:
        column, cells = table.schema.columns[name], table.column(name)
        assert isinstance(column, Number)
        return np.unique(column.to_ticks(cells[~np.isnan(cells)]), return_counts=True)

    @lru_cache(64)
    def codes(name: str) -> Ints:
        return np.nan_to_num(table.column(name) + 1).astype(np.int32)

    def size(name: str) -> int:
        column = table.schema.columns[name]
        assert isinstance(column, Category)
        return len(column.values) + 1

    for pattern in patterns:
        if isinstance(pattern, Exclusion):
            broken = np.bitwise_or.reduce([bits(a) & bits(b) for a, b in pattern.pairs])
            yield int(np.bitwise_count(broken).sum())
        elif isinstance(pattern, OnGrid):
            ticks, counts = tally(pattern.name)
            yield int(counts[~pattern.holds(ticks)].sum())
        else:
            fine, coarse = codes(pattern.fine), codes(pattern.coarse)
            height, width = map(size, (pattern.fine, pattern.coarse))
            counts = np.bincount(fine * width + coarse, minlength=height * width)
            yield sparse.csr_array(counts.reshape(height, width))
