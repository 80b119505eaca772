"""The outskirts of a model: zones in which it has few rows, and the real table may have none.

Few rows lie there, and each is counted in one zone only. So one measurement counts the outskirts of
all pairs of columns at once, with far less noise than their marginals would have.
"""

from dataclasses import dataclass

import numpy as np

from dpgen.common.kernels import counts_up_to, kernel
from dpgen.common.storing import storable
from dpgen.common.types import Floats, Ints
from dpgen.statistics.statistic import UNCOUNTED, Partition
from dpgen.statistics.units import Units


def groups_of(values: Floats, cuts: Floats) -> Ints:
    """The number of `cuts` below each value. A blank has the last group."""
    groups = counts_up_to(np.nextafter(cuts.astype(float), np.inf), values)
    groups[np.isnan(values)] = len(cuts) + 1
    return groups


@kernel
def _lower_to(least: Floats, table: Floats, firsts: Ints, seconds: Ints) -> None:
    for row in range(len(least)):
        least[row] = min(least[row], table[np.uint32(firsts[row]), np.uint32(seconds[row])])


@storable
@dataclass(frozen=True, eq=False)
class Zones(Partition):
    """A row lies in some *spots*, and belongs to the zone of the first of them.

    Attributes:
        orders: Pairs of modelled columns. Spot i has the rows where the first exceeds the second.
        cuts: For each modelled column, the values at which its groups part.
        pairs: Other pairs of them.
        spots: For each of those, the spot at [group, group], or else the number of spots.
        zones: Each spot's zone.
        depths: How far in each zone lies. Those that lie alike are expected to err alike.
    """

    orders: Ints
    cuts: tuple[Floats, ...]
    pairs: Ints
    spots: tuple[Ints, ...]
    zones: Ints
    depths: Floats

    @property
    def size(self) -> int:
        return int(self.zones.max()) + 1

    def cells(self, units: Units) -> Ints:
        return self.zones_of(units.modelled.values)

    def zones_of(self, values: Floats) -> Ints:
        return np.append(self.zones, UNCOUNTED)[self.first_spots(values)]

    def first_spots(self, values: Floats) -> Ints:
        return self.least(values, np.arange(len(self.zones) + 1.0)).astype(int)

    def least(self, values: Floats, by_spot: Floats) -> Floats:
        """For each row, the least value among its spots'. The last value is for being in none."""
        least = np.full(len(values), by_spot[-1])
        for own, (larger, smaller) in zip(by_spot, self.orders, strict=False):
            np.minimum(least, own, out=least, where=values[:, larger] > values[:, smaller])
        groups = {at: groups_of(values[:, at], self.cuts[at]) for at in np.unique(self.pairs)}
        for (a, b), table in zip(self.pairs, self.spots, strict=True):
            if table.shape != (len(self.cuts[a]) + 2, len(self.cuts[b]) + 2):
                raise ValueError("a table of spots does not fit its columns' cuts")
            _lower_to(least, by_spot.take(table), groups[a], groups[b])
        return least

    def fits(self, columns: int) -> bool:
        """Whether every possible row has a place in its tables."""
        whole = all(a.dtype.kind == "i" for a in (self.orders, self.pairs, self.zones, *self.spots))
        if not whole or self.zones.ndim != 1 or len(self.cuts) != columns or self.zones.min() < 0:
            return False
        if not all(cuts.ndim == 1 and cuts.dtype.kind == "f" for cuts in self.cuts):
            return False
        named = self.orders, self.pairs
        return (
            all(bool((np.diff(cuts) > 0).all() and np.isfinite(cuts).all()) for cuts in self.cuts)
            and all(n.shape[1:] == (2,) and bool(np.isin(n, range(columns)).all()) for n in named)
            and len(self.orders) <= len(self.zones)
            and [table.shape for table in self.spots]
            == [tuple(len(self.cuts[at]) + 2 for at in pair) for pair in self.pairs]
            and all(table.min() >= 0 and table.max() <= len(self.zones) for table in self.spots)
        )
