"""Groups in which synthetic rows take values that the real ones never, or hardly ever, do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpgen.common.types import Floats, Ints
from dpgen.tables.columns import Category, Date
from dpgen.tables.table import Table, as_text

COLUMNS = ["group", "column", "real_values", "real_rows", "synthetic_rows", "synthetic_outside"]
TAIL = 0.01  # of a group's real numbers, at each end
LEAST_REAL_ROWS, LEAST_OUTSIDE, TIMES_CHANCE = 10, 5, 4
MOST_COLUMNS, MOST_LINES, MOST_NAMED, MOST_CELLS = 60, 1_000, 4, 10_000_000
# The quantiles at which a number is cut. A group has the rows on one side of a cut.
CUTS = np.r_[0.01, 0.025, np.arange(1, 20) / 20, 0.975, 0.99]
# A number is impossible if it passes the real ones by so much of the span of their last few.
LAST_FEW, MARGIN, LEAST_RANGED_ROWS = 10, 0.5, 50
# The best of many cuts is reported, which gives chance more tries.
TIMES_CHANCE_IN_RANGES = 10
LEAST_OVERLAP = 0.05  # of two numbers in an order: how often chance alone would break it
BLANK = 0  # as a kind


class _Line(NamedTuple):
    is_possible: bool  # whether real rows have such values too, if more rarely
    order: float
    cells: tuple[object, ...]


def _line(words: Sequence[str], counts: Sequence[Any], expected: Any, is_possible: bool) -> _Line:
    """`counts` are of the group's real rows, its synthetic rows, and those of them outside."""
    surprise = counts[-1] * np.log(counts[-1] / expected)
    return _Line(is_possible, -surprise, (*words, *map(int, counts)))


def unlikely_rows(synthetic: Table, real: Table) -> pd.DataFrame:
    """A line for each group and column. Values that the real rows lack come first.

    A group is a category's value, a column's being blank or not, or a range of a number. A line
    may also be for an order between two numbers.
    """
    names = list(real.schema.columns)[:MOST_COLUMNS]
    columns = [_Column(name, _Side(real, name), _Side(synthetic, name)) for name in names]
    finders = _new_kinds, _far_numbers, _new_kinds_in_range, _far_numbers_in_range, _out_of_order
    lines = [line for pair in permutations(columns, 2) for find in finders for line in find(*pair)]
    return pd.DataFrame([line.cells for line in sorted(lines)[:MOST_LINES]], columns=COLUMNS)


class _Side:
    """One column's real or synthetic cells."""

    def __init__(self, table: Table, name: str) -> None:
        self.values, self.column = table.column(name).copy(), table.schema.columns[name]
        is_category = isinstance(self.column, Category)
        # BLANK, or else 1 for any number and from 1 up for the categories.
        self.kinds: Ints = np.nan_to_num(self.values * is_category + 1).astype(np.int16)

    @cached_property
    def order(self) -> Ints:
        """The rows that have a number, from the lowest."""
        return np.argsort(self.values)[: np.count_nonzero(self.kinds)]

    @cached_property
    def rising(self) -> Floats:
        return self.values[self.order]

    def in_groups(self, groups: Ints, count: int) -> list[Floats]:
        """Each group's numbers, from the lowest."""
        own = groups[self.order]
        stops = np.bincount(own, minlength=count).cumsum()
        return np.split(self.rising[np.argsort(own, kind="stable")], stops[:-1])


@dataclass(frozen=True)
class _Column:
    name: str
    real: _Side
    synthetic: _Side

    @property
    def is_number(self) -> bool:
        return not isinstance(self.real.column, Category)

    @property
    def has_kinds(self) -> bool:
        return not self.is_number or self.real.column.nullable

    @cached_property
    def labels(self) -> list[str]:
        column = self.real.column
        return ["blank", *(column.values if isinstance(column, Category) else ["a number"])]

    def words(self, kinds: Ints) -> str:
        words = [self.labels[kind] for kind in kinds[:MOST_NAMED]]
        more = len(kinds) - len(words)
        return ", ".join(words) + f" and {more} more" * (more > 0)

    def span(self, low: float, high: float) -> str:
        words = " to ".join(dict.fromkeys(as_text(np.array([low, high]), self.real.column)))
        # A spreadsheet would take a first minus sign for a formula's.
        return f"{'from' if low < high else 'only'} {words}" if words[0] == "-" else words

    @cached_property
    def cuts(self) -> Floats:
        if not (self.is_number and len(rising := self.real.rising)):
            return np.empty(0)
        return np.setdiff1d(rising[(CUTS * len(rising)).astype(int)], rising[-1:])

    @cached_property
    def ranges(self) -> list[Ints]:
        """On each side, a row's place among the cuts. A blank comes after all."""
        sides = self.real, self.synthetic
        places = (self.cuts.searchsorted(side.values) + (side.kinds == BLANK) for side in sides)
        return [each.astype(np.int16) for each in places]

    def spans(self) -> Iterator[list[tuple[slice, str]]]:
        """The ranges up to each cut, and then those past each, with their names."""
        cuts, stop = list(enumerate(as_text(self.cuts, self.real.column), 1)), len(self.cuts) + 1
        yield [(slice(at), f"{self.name}: up to {cut}") for at, cut in cuts]
        yield [(slice(at, stop), f"{self.name}: over {cut}") for at, cut in cuts]


def _tables(groups: Sequence[Ints], count: int, of: _Column) -> Iterator[Ints]:
    """The real and the synthetic counts, at [group, kind]."""
    for own, side in zip(groups, (of.real, of.synthetic), strict=True):
        cells = own.astype(int) * len(of.labels) + side.kinds
        yield np.bincount(cells, minlength=count * len(of.labels)).reshape(count, -1)


def _unseen(group: str, of: _Column, real: Ints, made: Ints, times: float) -> Iterator[_Line]:
    outside, rows = made[real == 0].sum(), real.sum()
    if outside >= LEAST_OUTSIDE and rows >= LEAST_REAL_ROWS:
        # Another real row is new to its group about as often as a row was the only one (Good 1953).
        expected = ((real == 1).sum() + 1) / rows * made.sum()
        if outside >= times * expected:
            usual = of.words(np.argsort(-real, kind="stable")[: np.count_nonzero(real)])
            yield _line((group, of.name, usual), (rows, made.sum(), outside), expected, False)


def _new_kinds(by: _Column, of: _Column) -> Iterator[_Line]:
    if by.has_kinds and of.has_kinds and len(by.labels) * len(of.labels) <= MOST_CELLS:
        real, made = _tables((by.real.kinds, by.synthetic.kinds), len(by.labels), of)
        for at in np.flatnonzero((made * (real == 0)).sum(axis=1) >= LEAST_OUTSIDE):
            yield from _unseen(f"{by.name}: {by.labels[at]}", of, real[at], made[at], TIMES_CHANCE)


def _new_kinds_in_range(by: _Column, of: _Column) -> Iterator[_Line]:
    if len(by.cuts) and of.has_kinds:
        real, made = _tables(by.ranges, len(by.cuts) + 2, of)
        for spans in by.spans():
            counts = ((name, of, real[at].sum(0), made[at].sum(0)) for at, name in spans)
            lines = (line for each in counts for line in _unseen(*each, TIMES_CHANCE_IN_RANGES))
            yield from sorted(lines)[:1]


def _far_numbers(by: _Column, of: _Column) -> Iterator[_Line]:
    if not (by.has_kinds and of.is_number):
        return
    reals = of.real.in_groups(by.real.kinds, len(by.labels))
    mades = of.synthetic.in_groups(by.synthetic.kinds, len(by.labels))
    for label, real, made in zip(by.labels, reals, mades, strict=True):
        if len(real) >= LEAST_REAL_ROWS and len(made) >= LEAST_OUTSIDE:
            group, tail = f"{by.name}: {label}", int(TAIL * (len(real) - 1))
            low, high = real[tail], real[-1 - tail]
            outside, expected = _outside([made], low, high), 2 * (TAIL + 1 / len(real)) * len(made)
            if outside >= max(LEAST_OUTSIDE, TIMES_CHANCE * expected):
                words = group, of.name, of.span(low, high)
                is_possible = _outside([made], real[0], real[-1]) < outside / 2
                yield _line(words, (len(real), len(made), outside), expected, is_possible)
            else:
                yield from _beyond(group, of, [real], [made])


def _far_numbers_in_range(by: _Column, of: _Column) -> Iterator[_Line]:
    if len(by.cuts) and of.is_number:
        reals = of.real.in_groups(by.ranges[0], len(by.cuts) + 2)
        mades = of.synthetic.in_groups(by.ranges[1], len(by.cuts) + 2)
        for spans in by.spans():
            lines = (line for at, name in spans for line in _beyond(name, of, reals[at], mades[at]))
            yield from sorted(lines)[:1]


def _outside(parts: Sequence[Floats], low: float, high: float) -> int:
    return int(sum(p.searchsorted(low) + len(p) - p.searchsorted(high, "right") for p in parts))


def _beyond(
    group: str, of: _Column, reals: Sequence[Floats], mades: Sequence[Floats]
) -> Iterator[_Line]:
    """The synthetic numbers that lie well past all real ones. Each of the parts is in order."""
    rows, made = sum(map(len, reals)), sum(map(len, mades))
    if rows < LEAST_RANGED_ROWS or made < LEAST_OUTSIDE:
        return
    lows = np.sort(np.concatenate([own[:LAST_FEW] for own in reals]))[:LAST_FEW]
    highs = np.sort(np.concatenate([own[-LAST_FEW:] for own in reals]))[-LAST_FEW:]
    limits = lows[0] - MARGIN * np.ptp(lows), highs[-1] + MARGIN * np.ptp(highs)
    if (outside := _outside(mades, *limits)) >= max(LEAST_OUTSIDE, 2 * TIMES_CHANCE * made / rows):
        words = group, of.name, of.span(lows[0], highs[-1])
        yield _line(words, (rows, made, outside), made / rows, False)


def _out_of_order(by: _Column, of: _Column) -> Iterator[_Line]:
    are_alike = isinstance(by.real.column, Date) == isinstance(of.real.column, Date)
    if not (len(by.cuts) and len(of.cuts) and are_alike):
        return
    sides = (by.real, of.real), (by.synthetic, of.synthetic)
    real, outside = (np.count_nonzero(b.values > a.values) for a, b in sides)
    rows, made = (np.count_nonzero(a.kinds * b.kinds) for a, b in sides)
    if rows < LEAST_RANGED_ROWS or real > TAIL * rows:
        return
    expected = (real + 1) * made / rows
    if outside >= max(LEAST_OUTSIDE, TIMES_CHANCE_IN_RANGES * expected):
        chance = by.real.rising.searchsorted(of.real.rising).mean() / len(by.real.rising)
        if chance > LEAST_OVERLAP:
            words = f"{by.name}: a number", of.name, f"at most {by.name}"
            yield _line(words, (rows, made, outside), expected, False)
