"""Units, real or synthetic, in each of the forms in which statistics read them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dpgen.common.types import Ints
from dpgen.statistics.marginal import CodedRows
from dpgen.statistics.traits import CodedUnits
from dpgen.tables.coding import Coding
from dpgen.tables.columns import Category
from dpgen.tables.linked import Linked
from dpgen.tables.modelling import Modelling
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Units:
    """A unit is a row, with any rows below it. Each form treats every unit alone.

    A run learns the modelling and the coding in turn, so at first they are None.
    """

    rows: Table  # one for each unit, as written, and joined to a random row of each child table
    modelling: Modelling | None = None
    coding: Coding | None = None
    linked: Linked | None = None
    groups: Ints | None = None  # of a real survey: each unit's cluster and stratum

    @classmethod
    def of_codes(cls, codes: Ints, sizes: Sequence[int]) -> Self:
        """Rows that have no values but their codes."""
        levels = (tuple(map(str, range(size))) for size in sizes)
        schema = Schema(
            {str(at): Category(type="category", values=v) for at, v in enumerate(levels)}
        )
        return cls(Table(schema, codes.astype(float)), Modelling(schema), Coding(schema, {}))

    @classmethod
    def of_linked(cls, linked: Linked) -> Self:
        """Its own draws pick the rows. Synthetic units that have none get fixed ones."""
        linked = linked if linked.draws else linked.shuffled(np.random.default_rng(0))
        return cls(linked.paths(), linked=linked)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def schema(self) -> Schema:
        return self.rows.schema

    def blocks(self, reads: Collection[int] | None = None) -> Iterator["Units"]:
        """These are held whole. Only the rows of a long private table come in several blocks."""
        yield self

    def groups_at(self, level: int) -> Ints:
        """Each unit's cluster or stratum. Units that were read without them each stand alone."""
        return np.arange(len(self)) if self.groups is None else self.groups[:, level]

    @cached_property
    def modelled(self) -> Table:
        """With gaps in place of ordered columns, and without the computed ones."""
        assert self.modelling is not None
        return self.modelling.modelled(self.rows)

    @cached_property
    def coded(self) -> CodedRows:
        if self.coding is None:  # a count of all units needs no column
            return CodedRows(np.zeros((len(self), 0), dtype=int))
        return CodedRows(self.coding.encode(self.modelled))

    @property
    def codes(self) -> Ints:
        return self.coded.codes

    @property
    def sizes(self) -> tuple[int, ...]:
        assert self.coding is not None
        return self.coding.sizes

    @cached_property
    def whole(self) -> CodedUnits:
        assert self.linked is not None and self.modelling is not None and self.coding is not None
        return CodedUnits(self.linked, self.modelling, self.coding)
