"""Dividing synthetic rows into zones: across a band that two numbers lie on, and in the outskirts.

Both rest on a row's *residual*: how far one number lies from what is usual beside another column.
This sees no real row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np
from scipy.ndimage import gaussian_filter1d

from dpgen.common.types import Floats, Ints
from dpgen.statistics.zones import Zones, groups_of
from dpgen.tables.columns import Category, Column, Date
from dpgen.tables.table import Table

END = 0.002  # a number's groups lie between the values that leave so much at each end
ONE_SD, LEAST_SD = np.array([0.16, 0.5, 0.84]), 0.5  # as quantiles, and in groups
MOST_CELLS = 30_000  # in a pair's table

BAND_GROUPS, BAND_SMOOTHING = 160, 1.2  # the second is in groups
BAND_INFORMATION = 0.4  # in nats, as of a correlation of 0.75
LANES = np.array([-1.6, -1, -0.5, 0, 0.5, 1, 1.6])  # the residuals at which a band's lanes part
STRETCH_ZONES, MOST_STRETCHES = 20, 16  # a stretch of a band holds the rows of so many least zones

GROUPS, SMOOTHING = 56, 0.7
# A spot has the cells of a pair's table that lie so many sds out, and that hold under such a part
# of the rows that chance would give them.
DEPTHS, SPARSE = np.array([8, 6, 4.5, 3.5, 2.9, 2.4, 2]), 0.6
SIDES = 3  # below the other rows, above them, and blank
MOST_PAIRS, MOST_ORDERS = 80, 30
GROWTH = 0.5  # a zone is at least this part of those further out on its side
ORDER_CHANCE, MOST_DISORDER = 0.6, 0.4  # the rows out of order: beside chance, and of all
ORDER_ROWS, ORDER_NUMBERS = 20_000, 60
ORDER_DEPTH = 0  # rows out of order are as often impossible as those that lie furthest out
NO_PAIRS = np.zeros((0, 2), dtype=int)


class _Grouped:
    """Weighted rows, with each number cut into at most so many groups."""

    def __init__(self, rows: Table, weights: Floats, groups: int, smoothing: float) -> None:
        columns = rows.schema.columns.values()
        self._rows, self._weights, self._smoothing = rows, weights, smoothing
        self.is_number = [not isinstance(column, Category) for column in columns]
        self.cuts = tuple(_cuts(*each, groups) for each in zip(rows.values.T, columns, strict=True))
        self._groups = list(map(groups_of, rows.values.T, self.cuts))

    def pairs(self, named: Sequence[tuple[int, ...]]) -> Iterator["_Pair"]:
        """Those that have a number, which comes second."""
        for a, b in (sorted(pair, key=self.is_number.__getitem__) for pair in named):
            shape = len(self.cuts[a]) + 2, len(self.cuts[b]) + 2
            if self.is_number[b] and np.prod(shape) <= MOST_CELLS:
                cells = self._groups[a] * shape[1] + self._groups[b]
                table = np.bincount(cells, self._weights, np.prod(shape)).reshape(shape) + 1e-15
                for way in (0, 1) if self.is_number[a] else (1,):
                    known = np.moveaxis(table, way, 0)[:-1]  # neighbouring values speak for another
                    known[:] = gaussian_filter1d(known, self._smoothing, axis=0, mode="reflect")
                yield _Pair((a, b), table, self.is_number[a])


@dataclass(frozen=True)
class _Pair:
    columns: tuple[int, int]
    table: Floats  # at [group, group], with blanks last
    are_numbers: bool

    @property
    def turned(self) -> "_Pair":
        return replace(self, columns=self.columns[::-1], table=self.table.T)

    @cached_property
    def information(self) -> float:
        """The mutual information where neither is blank, times the proportion of such rows."""
        known = self.table[:-1, :-1]
        return float((known * np.log(_over_chance(known))).sum())

    @cached_property
    def _quantiles(self) -> Floats:
        """Of each line of the table. Rows that do not belong there hardly move them."""
        below = np.pad(self.table[:, :-1].cumsum(axis=1), ((0, 0), (1, 0)))
        edges = np.arange(self.table.shape[1])
        return np.array([np.interp(ONE_SD * own[-1], own, edges) for own in below]).T[..., None]

    @property
    def width(self) -> float:
        return float(self.table.sum(axis=1) @ np.ptp(self._quantiles, axis=0)[:, 0])

    @property
    def residuals(self) -> Floats:
        """Each cell's distance from its line's median, in the sd on that side. A blank has 0."""
        lows, medians, highs = self._quantiles
        distances = np.arange(self.table.shape[1] - 1) + 0.5 - medians
        sds = np.where(distances > 0, highs - medians, medians - lows).clip(LEAST_SD)
        return np.pad(distances / sds, ((0, 0), (0, 1)))

    @cached_property
    def depths(self) -> Ints:
        """Each cell's place among the DEPTHS, or else their number."""
        distances = np.abs(self.residuals)
        if self.are_numbers:
            distances = np.maximum(distances, np.abs(self.turned.residuals.T))
        return np.searchsorted(-DEPTHS, -distances * (_over_chance(self.table) < SPARSE))

    @property
    def sides(self) -> Ints:
        return np.c_[self.residuals[:, :-1] > 0, np.full(len(self.table), 2)]


def _over_chance(table: Floats) -> Floats:
    return table * table.sum() / np.outer(table.sum(axis=1), table.sum(axis=0))


def _cuts(values: Floats, column: Column, groups: int) -> Floats:
    """A number's go evenly by the mean of rank and distance, so that a long tail gets several."""
    if isinstance(column, Category):
        return np.arange(len(column.values) - 1.0)
    known = np.sort(values[~np.isnan(values)])
    known = known[int(END * len(known)) : len(known) - int(END * len(known))]
    if not len(known) or known[0] == known[-1]:
        return known[:0]
    places = np.linspace(0, 1, len(known)) + (known - known[0]) / np.ptp(known)
    return np.unique(known[places.searchsorted(np.linspace(0, 2, groups, endpoint=False))])


def banded(rows: Table, weights: Floats, pairs: Sequence[tuple[int, ...]]) -> list[tuple[int, int]]:
    """The pairs of numbers that lie on a band, the closest first."""
    grouped = _Grouped(rows, weights, GROUPS, SMOOTHING)
    numbers = [pair for pair in pairs if all(grouped.is_number[at] for at in pair)]
    ranked = sorted(grouped.pairs(numbers), key=lambda pair: -pair.information)
    return [pair.columns for pair in ranked if pair.information > BAND_INFORMATION]


def across_band(rows: Table, weights: Floats, columns: tuple[int, int], least: float) -> Zones:
    """Stretches along it, each cut into lanes. `least` is a weight that stands clear of noise."""
    grouped = _Grouped(rows, weights, BAND_GROUPS, BAND_SMOOTHING)
    (pair,) = grouped.pairs([columns])
    pair = min(pair, pair.turned, key=lambda each: each.width)
    masses = pair.table[:-1, :-1].sum(axis=1)
    count = int(np.clip(masses.sum() / (STRETCH_ZONES * least), 1, MOST_STRETCHES))
    stretches = (
        (count * (masses.cumsum() - masses / 2) / masses.sum()).astype(int).clip(max=count - 1)
    )
    lanes = len(LANES) + 1
    spots = stretches[:, None] * lanes + LANES.searchsorted(pair.residuals[:-1, :-1])
    spots = np.pad(spots, (0, 1), constant_values=count * lanes).astype(np.int32)
    zones = np.arange(count * lanes)
    return Zones(
        NO_PAIRS, grouped.cuts, np.array([pair.columns]), (spots,), zones, 1.0 * zones % lanes
    )


def outskirts(
    rows: Table, weights: Floats, pairs: Sequence[tuple[int, ...]], least: float
) -> Zones | None:
    """Where rows are out of order or lie far out, in zones of that weight. None with no pair."""
    grouped, orders = _Grouped(rows, weights, GROUPS, SMOOTHING), _orders(rows, weights, least)
    found = sorted(grouped.pairs(pairs), key=lambda p: -p.table[p.depths < len(DEPTHS)].sum())
    if not (found := found[:MOST_PAIRS]):
        return None

    # Spots are numbered from the furthest out, as a row belongs to its first.
    shape = len(DEPTHS), len(found), SIDES
    count = len(orders) + int(np.prod(shape))
    numbers = (
        (pair.depths * len(found) + at) * SIDES + pair.sides for at, pair in enumerate(found)
    )
    spots = tuple(np.minimum(len(orders) + own, count).astype(np.int32) for own in numbers)
    named = np.array([pair.columns for pair in found], dtype=int).reshape(-1, 2)
    depths = np.r_[np.full(len(orders), ORDER_DEPTH), np.indices(shape)[0].ravel()]
    by_spot = Zones(orders, grouped.cuts, named, spots, np.arange(count), depths)
    masses = np.bincount(by_spot.first_spots(rows.values), weights, count + 1)[:-1] + 1e-15
    zones = len(orders) + _merged(masses[len(orders) :].reshape(shape), least).ravel()
    zones = np.r_[np.arange(len(orders)), zones]
    depths = np.bincount(zones, masses * depths) / np.bincount(zones, masses)
    return replace(by_spot, zones=zones, depths=depths)


def _orders(rows: Table, weights: Floats, least: float) -> Ints:
    """Pairs of numbers of which the first exceeds the second much less often than by chance."""
    columns, step = list(rows.schema.columns.values()), -(-len(rows) // ORDER_ROWS)
    numbers = [at for at, column in enumerate(columns) if not isinstance(column, Category)]
    values, shares = np.asfortranarray(rows.values[::step]), weights[::step] / weights[::step].sum()
    rising = {at: np.sort(values[~np.isnan(values[:, at]), at]) for at in numbers}
    found = []
    for a, b in permutations([at for at in numbers if len(rising[at])][:ORDER_NUMBERS], 2):
        mass = shares @ (values[:, a] > values[:, b])
        if mass >= least / 2 and isinstance(columns[a], Date) == isinstance(columns[b], Date):
            part = mass / (shares @ ~np.isnan(values[:, a] + values[:, b]))
            chance = rising[b].searchsorted(rising[a]).mean() / len(rising[b])
            if part < min(ORDER_CHANCE * chance, MOST_DISORDER):
                found.append((part / chance, a, b))
    return np.array([pair for _, *pair in sorted(found)[:MOST_ORDERS]], dtype=int).reshape(-1, 2)


def _merged(masses: Floats, least: float) -> Ints:
    """The zones of spots at [depth, pair, side]. Sides that are too light for one share theirs."""
    by_side = masses.reshape(len(masses), -1)
    zones, is_light = np.zeros(by_side.shape, dtype=int), by_side.sum(axis=0) < least
    sides = [is_light, *(np.arange(len(is_light)) == at for at in np.flatnonzero(~is_light))]
    count = 0
    for members in (each for each in sides if each.any()):
        own = np.array([*_runs(by_side[:, members].sum(axis=1), least)])
        zones[:, members], count = count + own[:, None], count + own[-1] + 1
    return zones


def _runs(masses: Floats, least: float) -> Iterator[int]:
    """Each depth's zone, from the outside in."""
    zone, held, done = 0, 0.0, 0.0
    for mass in masses:
        if held >= max(least, GROWTH * done) and masses.sum() - done - held >= least:
            zone, held, done = zone + 1, 0.0, done + held
        held += mass
        yield zone
