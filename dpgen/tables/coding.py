"""Codes: each cell as a small whole number, and back. A missing value takes the last code."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpgen.common.kernels import counts_up_to, kernel, threaded
from dpgen.common.storing import storable
from dpgen.common.types import Bools, Floats, Ints
from dpgen.tables.cells import missing_values
from dpgen.tables.grids import EVERY_TICK, Grid
from dpgen.tables.rules import Condition, Never
from dpgen.tables.schema import Category, Number, Schema
from dpgen.tables.table import Table

CODE = np.int16
MOST_KEY_STEPS = 1_024


def locate(numbers: Floats, column: Number, edges: Ints) -> Ints:
    """Each number's interval between `edges`, in ticks. A missing one goes past the last."""
    ticks = np.rint(numbers.clip(column.min, column.max) * column.scale)
    ticks.clip(column.first_tick, column.last_tick, out=ticks)
    intervals = counts_up_to(edges[1:-1], ticks)
    first = counts_up_to(edges[1:-1], [column.first_tick])[0]
    intervals[np.isnan(ticks)] = len(edges) - 1 if column.nullable else first
    return intervals


@storable
@dataclass(frozen=True)
class Bins:
    """A numeric column's estimated histogram, whose cells are gathered into bins.

    Cell i covers the ticks from `edges[i]` up to `edges[i + 1]`, and has a positive `mass[i]`.
    Bin b covers the cells from `starts[b]` up to `starts[b + 1]`. A cell's values are its
    points of the `grid`, but for the grid's exceptions, or all its ticks if it has none.
    """

    edges: Ints
    mass: Floats
    starts: Ints
    grid: Grid = EVERY_TICK

    def __len__(self) -> int:
        return len(self.starts) - 1

    def cover(self, column: Number) -> bool:
        """Whether the cells tile the column's range, and the bins tile the cells."""
        ends = self.edges[0], self.edges[-1], self.starts[0], self.starts[-1], len(self.edges)
        cells = len(self.mass)
        return ends == (column.first_tick, column.last_tick + 1, 0, cells, cells + 1) and all(
            (steps > 0).all() for steps in (np.diff(self.edges), np.diff(self.starts), self.mass)
        )

    def quantiles(self, bins: Ints, levels: Floats) -> Ints:
        """The tick at each level, from 0 to 1, of the histogram within each bin."""
        # Each bin's masses sum to 1 here, so a nearly empty one is not lost to rounding.
        mass = self.mass / np.add.reduceat(self.mass, self.starts[:-1]).repeat(np.diff(self.starts))
        cumulative = np.r_[0, np.cumsum(mass)]
        bins, ends = bins.astype(np.intp), cumulative[self.starts]
        wanted = ends.take(bins) + levels * np.diff(ends).take(bins)
        cells = counts_up_to(cumulative[1:-1], wanted).astype(np.intp)
        cells = np.minimum(cells, self.starts[1:].take(bins) - 1)
        within = (wanted - cumulative.take(cells)) / mass.take(cells)
        ticks = _between(self.edges, cells, within)
        if self.grid.period == 1:
            return ticks
        ranks = self.grid.rank(self.edges)
        # The last digits of a level are as good as a fresh draw. A free tick may hit a point too.
        is_free = levels * 2**30 % 1 * (1 - self.grid.density) < self.grid.exceptions
        is_point = (np.diff(ranks)[cells] > 0) & ~is_free
        return np.where(is_point, self.grid.point(_between(ranks, cells, within)), ticks)


def _between(edges: Ints, cells: Ints, fractions: Floats) -> Ints:
    widths = np.diff(edges).astype(float).take(cells)
    return edges.take(cells) + np.minimum(fractions * widths, widths - 1).astype(np.int64)


@dataclass(frozen=True)
class Coding:
    schema: Schema
    bins: Mapping[str, Bins]
    forbidden: tuple[Never, ...] = ()  # what no row may hold, by a rule or a learnt pattern

    def __post_init__(self) -> None:
        for name, column in self.schema.columns.items():
            if isinstance(column, Number) and not self.bins[name].cover(column):
                raise ValueError(f"the bins of {name!r} do not cover its range")

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of codes in each column."""
        return tuple(
            len(column.values if isinstance(column, Category) else self.bins[name])
            + column.nullable
            for name, column in self.schema.columns.items()
        )

    def ends(self, name: str) -> Floats:
        """Each code's least and greatest value, in a row. A missing value's are NaN."""
        column = self.schema.columns[name]
        if isinstance(column, Category):
            ends: Floats = np.arange(len(column.values), dtype=float)[:, None].repeat(2, axis=1)
        else:
            edges = self.bins[name].edges[self.bins[name].starts]
            ends = column.from_ticks(np.c_[edges[:-1], edges[1:] - 1])
        return np.r_[ends, np.full((int(column.nullable), 2), np.nan)]

    def means(self, name: str) -> Floats:
        """Each code's mean value. A missing value's is NaN."""
        column, means = self.schema.columns[name], self.ends(name)[:, 0]
        if isinstance(column, Number):
            bins = self.bins[name]
            middles, firsts = (bins.edges[:-1] + bins.edges[1:] - 1) / 2, bins.starts[:-1]
            sums, masses = (np.add.reduceat(v, firsts) for v in (bins.mass * middles, bins.mass))
            means[: len(bins)] = sums / masses / column.scale
        return means

    def meets(self, condition: Condition) -> Bools:
        """The codes all of whose values meet a condition."""
        name, column = condition.name, self.schema.columns[condition.name]
        if isinstance(column, Category):
            edges: Ints = np.arange(len(column.values) + 1)
        else:
            edges = self.bins[name].edges[self.bins[name].starts]
        met = np.zeros(len(edges) - 1, dtype=bool)
        for first, stop in condition.covered(column):
            met |= (first <= edges[:-1]) & (edges[1:] <= stop)
        return np.r_[met, [condition.missing] * column.nullable].astype(bool)

    def among(self, name: str, chosen: Bools) -> Condition:
        """That a category has one of the chosen codes."""
        values = self.ends(name)[chosen, 0]
        spans = tuple((value, value) for value in values[~np.isnan(values)].tolist())
        return Condition(
            name, list(self.schema.columns).index(name), spans, len(spans) < len(values)
        )

    @property
    def labels(self) -> list[list[str]]:
        """Each column's codes in words. A bin is its first and last value."""
        labels = []
        for name, column in self.schema.columns.items():
            if isinstance(column, Category):
                words = list(column.values)
            else:
                ends = self.ends(name)[: len(self.bins[name])]
                words = [" to ".join(dict.fromkeys(column.spelt(pair))) for pair in ends]
            labels.append(words + ["(missing)"] * column.nullable)
        return labels

    def encode(self, table: Table) -> Ints:
        codes = np.empty(table.values.shape, dtype=CODE, order="F")

        def fill(at: int) -> None:
            codes[:, at] = self.encode_column(at, table.values[:, at])

        threaded(fill, range(len(self.sizes)), codes.size)
        return codes

    def encode_column(self, at: int, values: Floats) -> Ints:
        name, column = list(self.schema.columns.items())[at]
        if isinstance(column, Category):
            return np.where(np.isnan(values), self.sizes[at] - 1, values).astype(CODE)
        bins = self.bins[name]
        return locate(values, column, bins.edges[bins.starts])

    def decode(
        self,
        codes: Ints,
        rng: np.random.Generator,
        only: Collection[str] | None = None,
        levels: Mapping[int, Floats] | None = None,
    ) -> Table:
        """Columns that are not among `only` stay blank. Some numbers' `levels` may be given."""
        values, levels = np.full(codes.shape, np.nan, order="F"), levels or {}
        for at, name in enumerate(self.schema.columns):
            if only is None or name in only:
                values[:, at] = self.decode_column(at, codes[:, at], rng, levels.get(at))
        return Table(self.schema, values)

    def decode_column(
        self, at: int, codes: Ints, rng: np.random.Generator, levels: Floats | None = None
    ) -> Floats:
        name, column = list(self.schema.columns.items())[at]
        if isinstance(column, Category):
            return self.ends(name)[:, 0].take(codes)
        if levels is None:
            levels = stratified_levels(codes, rng.random(len(codes)), rng)
        bins = self.bins[name]
        ticks = bins.quantiles(codes.clip(0, len(bins) - 1), levels)
        values = column.from_ticks(self._off_missing_words(ticks, column))
        return np.where(codes < len(bins), values, np.nan) if column.nullable else values

    def _off_missing_words(self, ticks: Ints, column: Number) -> Ints:
        """Where 99 stands for a missing value, a drawn 99 would be read back as one."""
        numbers = np.array(missing_values(column, self.schema.missing), dtype=float)
        taken = column.to_ticks(numbers)
        taken = taken[column.from_ticks(taken) == numbers]
        for tick in taken:
            near = np.arange(tick - len(taken), tick + len(taken) + 1)
            free = np.setdiff1d(near.clip(column.first_tick, column.last_tick), taken)
            if len(free):
                ticks = np.where(ticks == tick, free[np.abs(free - tick).argmin()], ticks)
        return ticks


def stratified_levels(bins: Ints, keys: Floats, rng: np.random.Generator) -> Floats:
    """A uniform level for each row, spread evenly within each bin to add no sampling error.

    They rise with the `keys`, which lie from 0 to 1.
    """
    counts = np.bincount(bins)
    # Rows are ranked by their keys' first digits alone, which takes no comparisons.
    steps = int(np.clip(4 * len(bins) // max(len(counts), 1), 1, MOST_KEY_STEPS))
    return _ranked(bins.astype(np.int64), keys.astype(float), counts, steps, rng.random(len(bins)))


@kernel
def _ranked(bins: Ints, keys: Floats, counts: Ints, steps: int, uniforms: Floats) -> Floats:
    """A counting sort. Each row gets its rank in its bin plus its uniform, over the bin's rows."""
    places, ranks = np.empty_like(bins), np.zeros(len(counts) * steps, np.int32)
    for row in range(len(bins)):
        places[row] = bins[row] * steps + min(max(int(keys[row] * steps), 0), steps - 1)
        ranks[places[row]] += 1
    for first in range(0, len(ranks), steps):
        before = 0
        for place in range(first, first + steps):
            ranks[place], before = before, before + ranks[place]
    levels = np.empty_like(uniforms)
    for row in range(len(bins)):
        levels[row] = (ranks[places[row]] + uniforms[row]) / counts[bins[row]]
        ranks[places[row]] += 1
    return levels
