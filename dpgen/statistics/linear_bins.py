"""Linear binning: a few sums from which a number's mean follows exactly, however far it reaches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpgen.common.storing import storable
from dpgen.common.types import Floats, Ints
from dpgen.statistics.statistic import Statistic
from dpgen.statistics.units import Units
from dpgen.tables.columns import Number


@storable
@dataclass(frozen=True, eq=False)
class LinearBins(Statistic):
    """A modelled number, shared between the `knots` on either side by its nearness to each.

    The knots are ticks, and each sum times its knot adds up to the column's total. So it does the
    work of a sum clipped at every knot, for the price of one. A missing value adds nothing.
    """

    column: int
    knots: Ints

    clip = 1.0

    @property
    def size(self) -> int:
        return len(self.knots)

    @property
    def role(self) -> str:
        return f"linear bins of column {self.column}"

    @property
    def reads(self) -> tuple[int, ...]:
        return (self.column,)

    def of_ticks(self, ticks: Ints | Floats) -> Floats:
        """At [tick, knot]."""
        places = np.interp(ticks, self.knots, np.arange(self.size))
        return (1 - np.abs(places[:, None] - np.arange(self.size))).clip(min=0)

    def unclipped(self, units: Units) -> Iterator[Floats]:
        column = list(units.modelled.schema.columns.values())[self.column]
        assert isinstance(column, Number)
        for span in self.spans(len(units)):
            values = units.modelled.values[span, self.column]
            yield self.of_ticks(column.to_ticks(values)) * ~np.isnan(values)[:, None]
