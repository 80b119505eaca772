"""The units of a packed table. Statistics read them block by block, and their sums add up."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from dpgen.common.types import Ints
from dpgen.privacy.packed import PackedTable
from dpgen.statistics.marginal import CodedRows
from dpgen.statistics.units import Units
from dpgen.tables.coding import CODE, Coding
from dpgen.tables.modelling import Modelling
from dpgen.tables.schema import Schema


@dataclass(frozen=True, eq=False, repr=False)
class StreamedUnits:
    """As `Units`, where each is one row. Only their codes are held all at once."""

    table: PackedTable
    modelling: Modelling | None = None
    coding: Coding | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @property
    def sizes(self) -> tuple[int, ...]:
        assert self.coding is not None
        return self.coding.sizes

    def groups_at(self, level: int) -> Ints:
        return np.arange(len(self))

    @cached_property
    def codes(self) -> Ints:
        if self.coding is None:
            return np.zeros((len(self), 0), dtype=CODE)
        kind = np.int8 if max(self.sizes) <= np.iinfo(np.int8).max else CODE
        codes: Ints = np.empty((len(self), len(self.sizes)), dtype=kind, order="F")
        for block in self.table.blocks():
            codes[block.start :][: len(block)] = Units(block, self.modelling, self.coding).codes
        return codes

    @property
    def coded(self) -> CodedRows:
        return CodedRows(self.codes)

    def blocks(self, reads: Collection[int] | None = None) -> Iterator[Units]:
        """With all their codes, and the values of the modelled columns `reads`, or else of all."""
        only = None
        if reads is not None and self.modelling is not None:
            only = {self.modelling.names[at] for at in reads}
            only = only if only <= {*self.modelling.plain} else None
        for block in self.table.blocks(only):
            yield _Block(block, self.modelling, self.coding, of=self)


@dataclass(frozen=True, eq=False, repr=False)
class _Block(Units):
    of: StreamedUnits = field(kw_only=True)

    @cached_property
    def coded(self) -> CodedRows:
        return CodedRows(self.of.codes[self.rows.start :][: len(self)])


AnyUnits: TypeAlias = Units | StreamedUnits
