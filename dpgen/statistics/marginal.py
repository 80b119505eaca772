"""Marginals: the count of rows in each combination of a few columns' codes."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from dpgen.common.storing import storable
from dpgen.common.types import Floats, Ints
from dpgen.statistics.statistic import Partition
from dpgen.tables.coding import CODE

if TYPE_CHECKING:
    from dpgen.statistics.units import Units


def interaction_fraction(shape: tuple[int, ...]) -> float:
    """The fraction of a table's degrees of freedom that its columns' own counts leave open."""
    return 1 - (1 + sum(shape) - len(shape)) / math.prod(shape)


@storable
@dataclass(frozen=True, eq=False)
class Axis:
    """A column at some resolution: code c counts towards the group `groups[c]`."""

    column: int
    groups: Ints

    @classmethod
    def whole(cls, column: int, size: int) -> Self:
        return cls(column, np.arange(size))

    @cached_property
    def size(self) -> int:
        return int(self.groups.max()) + 1

    @cached_property
    def _key(self) -> bytes:
        return np.int64(self.column).tobytes() + self.groups.astype(np.int64).tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@storable
@dataclass(frozen=True)
class Marginal(Partition):
    """With no axis, it is the count of all units."""

    axes: tuple[Axis, ...]
    parity: bool = False  # only two cells: for an even and an odd sum of the groups

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(axis.column for axis in self.axes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @cached_property
    def size(self) -> int:
        return 2 if self.parity else math.prod(self.shape)

    @property
    def role(self) -> str:
        groups = zlib.crc32(b"".join(axis._key for axis in self.axes))
        return f"{'parity' if self.parity else 'marginal'} of {self.columns} in groups {groups}"

    @property
    def reads(self) -> tuple[int, ...]:
        return ()

    def cells(self, units: "Units") -> Ints:
        return units.coded.cells(self)

    def cells_within(self, coarser: "Marginal") -> Ints:
        """The cell that holds each of these cells, where `coarser` only merges their groups."""
        if self.shape == coarser.shape:
            return np.arange(self.size)
        holders = []
        for fine, coarse in zip(self.axes, coarser.axes, strict=True):
            holders.append(np.zeros(fine.size, dtype=int))
            holders[-1][fine.groups] = coarse.groups
        cells = np.ravel_multi_index(np.ix_(*holders), coarser.shape).ravel()
        return cells.astype(np.min_scalar_type(coarser.size))


class CodedRows:
    """Rows of codes, ready to be counted. Every row falls in exactly one cell of a marginal."""

    def __init__(self, codes: Ints) -> None:
        self.codes = codes
        self._grouped: dict[Axis, Ints] = {}

    def __len__(self) -> int:
        return len(self.codes)

    def set_column(self, column: int, codes: Ints) -> None:
        self.codes[:, column] = codes
        self._grouped = {axis: at for axis, at in self._grouped.items() if axis.column != column}

    def groups(self, axis: Axis) -> Ints:
        if axis not in self._grouped:
            self._grouped[axis] = axis.groups.astype(CODE).take(self.codes[:, axis.column])
        return self._grouped[axis]

    def cells(self, marginal: Marginal) -> Ints:
        # Narrow integers multiply several times as fast.
        cells: Ints = np.zeros(len(self), dtype=np.int16 if marginal.size < 2**15 else np.int64)
        for axis in marginal.axes:
            cells *= 1 if marginal.parity else axis.size
            cells += self.groups(axis)
        return cells % 2 if marginal.parity else cells

    def counts(self, marginal: Marginal, weights: Floats | None = None) -> Floats:
        return np.bincount(self.cells(marginal), weights, marginal.size).astype(float)
