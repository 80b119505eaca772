"""Counts of one column's values, before it has bins."""

from dataclasses import dataclass

import numpy as np

from dpgen.common.storing import storable
from dpgen.common.types import Floats, Ints
from dpgen.statistics.statistic import UNCOUNTED, Partition
from dpgen.statistics.units import Units
from dpgen.tables.coding import locate
from dpgen.tables.columns import Number


@storable
@dataclass(frozen=True, eq=False)
class Histogram(Partition):
    """A modelled number between `edges`, in ticks, and then its missing values if `nullable`."""

    column: int
    edges: Ints
    nullable: bool = False

    @property
    def size(self) -> int:
        return len(self.edges) - 1 + self.nullable

    @property
    def reads(self) -> tuple[int, ...]:
        return (self.column,)

    @property
    def role(self) -> str:
        return f"histogram of column {self.column}"

    def cells(self, units: Units) -> Ints:
        column = list(units.modelled.schema.columns.values())[self.column]
        assert isinstance(column, Number)
        return locate(units.modelled.values[:, self.column], column, self.edges)


@storable
@dataclass(frozen=True, eq=False)
class Ranges(Partition):
    """A written number that has no bounds yet, between `edges`, in its own unit or in days.

    A number on an edge goes towards zero, and a missing one is not counted.
    """

    column: int
    edges: Floats

    @property
    def size(self) -> int:
        return len(self.edges) - 1

    @property
    def role(self) -> str:
        return f"ranges of column {self.column}"

    @property
    def is_fitted(self) -> bool:
        """The bounds that it gave have clamped the values since."""
        return False

    def cells(self, units: Units) -> Ints:
        values, inner = units.rows.values[:, self.column], self.edges[1:-1]
        cells = np.where(
            values > 0, inner.searchsorted(values), inner.searchsorted(values, "right")
        )
        return np.where(np.isnan(values), UNCOUNTED, cells)


@storable
@dataclass(frozen=True, eq=False)
class Spellings(Partition):
    """Those spellings of an unlisted category whose noisy counts reached `threshold`.

    They are not known beforehand, so `PrivateTable.common_values` finds and counts them at once.
    """

    column: int
    texts: tuple[str, ...]
    threshold: int

    @property
    def size(self) -> int:
        return len(self.texts)

    @property
    def is_fitted(self) -> bool:
        return False

    def cells(self, units: Units) -> Ints:
        name = list(units.rows.schema.columns)[self.column]
        places = {text: at for at, text in enumerate(self.texts)}
        cells = np.array(
            [*(places.get(t, UNCOUNTED) for t in units.rows.spellings[name]), UNCOUNTED]
        )
        return cells[np.nan_to_num(units.rows.column(name), nan=-1).astype(int)]
