"""Grids that a number or a date may lie on: steps, endings, weekdays and days of the month."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from dpgen.common.storing import storable
from dpgen.common.types import Bools, Ints
from dpgen.tables.columns import Date, DateTime, Number, Ticks

CALENDAR_DAYS = 146_097  # in 400 years, after which the calendar repeats
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
ROUND_STEPS = [
    step * 10**power // 10
    for power in range(15)
    for step in (10, 20, 25, 50)
    if step * 10**power % 10 == 0
]
TIME_STEPS = (3, 6, 7, 12, 15, 30, 60, 300, 600, 900, 1_440, 1_800, 3_600, 86_400)
# A measure that was taken in one unit and is written in another has steps of such a factor, or of
# its inverse, times a power of ten: inches, feet, miles, pounds and ounces, and then the molar
# units of cholesterol, triglycerides, glucose, creatinine and bilirubin.
UNIT_FACTORS = (2.54, 3.048, 1.609344, 4.5359237, 2.83495, 2.586, 1.129, 5.551, 8.84, 1.71)
CONVERTED_STEPS, CONVERTED_POINTS = (1.5, 150), (30, 20_000)  # in ticks, and in a column


@storable
@dataclass(frozen=True, eq=False)
class Grid:
    """The ticks whose remainder by `period` is among the rising `residues`.

    A column may keep to it loosely, with a proportion of `exceptions`.
    """

    period: int
    residues: Ints
    exceptions: float = 0.0

    @property
    def density(self) -> float:
        return len(self.residues) / self.period

    def rank(self, ticks: Ints) -> Ints:
        """The number of its points below each tick, counted from zero."""
        periods, rest = np.divmod(ticks, self.period)
        return periods * len(self.residues) + self.residues.searchsorted(rest)

    def point(self, ranks: Ints) -> Ints:
        periods, rest = np.divmod(ranks, len(self.residues))
        return periods * self.period + self.residues[rest]

    def holds(self, ticks: Ints) -> Bools:
        return self.rank(ticks + 1) > self.rank(ticks)


EVERY_TICK = Grid(1, np.arange(1))


def roundest(first: int, stop: int) -> int:
    """The tick with the largest round step, from `first` up to `stop`."""
    return next(tick for step in ROUND_STEPS[::-1] if (tick := -(-first // step) * step) < stop)


def usual_grids(column: Number, largest: int) -> Iterator[tuple[Grid, str]]:
    """Each with its name, for a column whose rows reach `largest` ticks from zero."""
    if isinstance(column, Date):
        yield from () if isinstance(column, DateTime) else _calendar_grids()
        return
    scale = column.unit if isinstance(column, Ticks) else column.scale
    for step in sorted({*ROUND_STEPS, *TIME_STEPS} - {1}):
        if step <= largest:
            yield Grid(step, np.arange(1)), f"steps of {step / scale:.10g}"
            if str(step).rstrip("0") == "1":
                for end in sorted({step // 2, step - step // 10, step - 5, step - 1}):
                    name = f"steps of {step / scale:.10g}, from {end / scale:.10g}"
                    yield Grid(step, np.array([end])), name
    if column.first_tick >= 0 and not isinstance(column, Ticks):
        yield from _converted_grids(column, largest)


def _converted_grids(column: Number, largest: int) -> Iterator[tuple[Grid, str]]:
    """Their steps are not whole ticks, so one period spans the column."""
    period, factors = column.last_tick + 1, np.array(UNIT_FACTORS)
    least = max(CONVERTED_STEPS[0], period / CONVERTED_POINTS[1])
    for step in np.outer(np.r_[factors, 10 / factors], (1, 10, 100)).ravel().tolist():
        if least <= step <= min(CONVERTED_STEPS[1], largest / CONVERTED_POINTS[0]):
            points = np.rint(np.arange(0, period - 0.5, step)).astype(np.int64)
            yield Grid(period, points), f"steps of {step / column.scale:.5g}"


@cache
def _calendar_grids() -> list[tuple[Grid, str]]:
    def week(first: int, days: int) -> Grid:
        return Grid(7, np.sort((first + np.arange(days) + 4) % 7))  # day 0 was a Thursday

    grids = [(week(day, 1), f"{name}s") for day, name in enumerate(WEEKDAYS)]
    for first, days in (0, 5), (0, 6), (6, 5), (5, 2):
        grids.append(
            (week(first, days), f"{WEEKDAYS[first]} to {WEEKDAYS[(first + days - 1) % 7]}")
        )
    firsts = np.arange(4_800).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    for name, points in {
        "the first of a month": firsts,
        "the 15th of a month": firsts + 14,
        "the last of a month": firsts - 1,
        "the first of a quarter": firsts[::3],
        "1 January": firsts[::12],
        "30 June": firsts[6::12] - 1,
        "1 July": firsts[6::12],
        "31 December": firsts[::12] - 1,
    }.items():
        grids.append((Grid(CALENDAR_DAYS, np.sort(points % CALENDAR_DAYS)), name))
    return grids
