"""Marginals: the count of rows in each combination of a few columns' codes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dpgen.common.types import Floats, Ints
from dpgen.tables.coding import CODE


def interaction_fraction(shape: tuple[int, ...]) -> float:
    """The fraction of a table's degrees of freedom that its columns' own counts leave open."""
    return 1 - (1 + sum(shape) - len(shape)) / math.prod(shape)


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


@dataclass(frozen=True)
class Marginal:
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

    def cells_within(self, coarser: "Marginal") -> Ints:
        """The cell that holds each of these cells, where `coarser` only merges their groups."""
        if self.shape == coarser.shape:
            return np.arange(self.size)
        holders = []
        for fine, coarse in zip(self.axes, coarser.axes, strict=True):
            holders.append(np.empty(fine.size, dtype=int))
            holders[-1][fine.groups] = coarse.groups
        cells = np.ravel_multi_index(np.ix_(*holders), coarser.shape).ravel()
        return cells.astype(np.min_scalar_type(coarser.size))


@dataclass(frozen=True)
class Measurement:
    """A marginal's noisy counts, flattened, and their noise.

    Each count's noise has standard deviation `sd`. With a strategy weight of 1 they are
    independent. Otherwise, with P the projection of a table onto its interactions, their covariance
    is interaction_sd² · P + main_effect_sd² · (I − P).
    """

    marginal: Marginal
    counts: Floats
    sd: float
    strategy_weight: float = 1

    @property
    def interaction_sd(self) -> float:
        fraction = interaction_fraction(self.marginal.shape)
        return self.sd / math.sqrt(fraction + (1 - fraction) * self.strategy_weight**2)

    @property
    def main_effect_sd(self) -> float:
        return self.strategy_weight * self.interaction_sd


@dataclass(frozen=True)
class Histogram:
    """A number's noisy counts between `edges`, in ticks, and then of its missing values if any.

    The noise on the counts is independent, with standard deviation `sd`.
    """

    column: int
    edges: Ints
    counts: Floats
    sd: float


@dataclass(frozen=True)
class RangeCounts:
    """An unbounded number's noisy counts between `edges`, in its own unit, or in days for a date.

    A number on an edge goes towards zero, and a missing one is not counted. The noise on the counts
    is independent, with standard deviation `sd`.
    """

    column: int
    edges: Floats
    counts: Floats
    sd: float


@dataclass(frozen=True)
class CommonValues:
    """The noisy counts of those spellings of a category that reached `threshold`.

    Each had independent noise with standard deviation `sd`. Nothing is known of the others.
    """

    column: int
    counts: Mapping[str, float]
    sd: float
    threshold: int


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
