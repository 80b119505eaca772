"""A private table that is too long to hold as floats, kept in compact blocks.

How a block is packed depends on its rows, but what is unpacked is exactly what was read.
"""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np

from dpgen.common.kernels import kernel, threaded
from dpgen.common.types import Bools, Floats
from dpgen.tables.columns import Number
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table

BLOCK_ROWS = 2**18
MOST_HELD_BYTES = 2**30


class _Shelf:
    """Arrays in memory, and past MOST_HELD_BYTES in a temporary file.

    The file has no name, and only its owner could open it. So it goes when the process does, even
    if that is killed.
    """

    def __init__(self) -> None:
        self._held = 0
        self._file: IO[bytes] | None = None

    def put(self, array: Any) -> Callable[[], Any]:
        """It gives the function that gets the array back."""
        if self._held + array.nbytes <= MOST_HELD_BYTES:
            self._held += array.nbytes
            return lambda: array
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        file, kind, size = self._file, array.dtype, array.nbytes
        start = file.seek(0, os.SEEK_END)
        file.write(array.data)

        def get() -> Any:
            file.seek(start)
            return np.frombuffer(file.read(size), kind)

        return get


@dataclass(frozen=True)
class _Column:
    """A block's cells: as they are, or as ticks after `first`, where 0 stands for a blank."""

    get: Callable[[], Any]
    scale: float
    first: float

    def unpack(self, values: Floats) -> None:
        if (stored := self.get()).dtype.kind == "f":
            values[:] = stored
        else:
            _from_ticks(stored, self.scale, self.first, values)


@kernel
def _from_ticks(stored: Any, scale: float, first: float, values: Floats) -> None:
    for row in range(len(values)):
        values[row] = (stored[row] + first) / scale if stored[row] else np.nan


def _packed(values: Floats, scale: float) -> tuple[Any, float]:
    """The narrowest array that holds them exactly, and its `first`."""
    with np.errstate(all="ignore"):
        ticks, is_blank = np.rint(values * scale), np.isnan(values)
        low, high = np.fmin.reduce(ticks, initial=np.inf), np.fmax.reduce(ticks, initial=-np.inf)
        are_ticks = (is_blank | (ticks / scale == values)).all() and max(-low, high) < 2**52
    if not (are_ticks and high - low < 2**32 - 1):
        return values + 0.0, 0  # with no sign on a zero, as ticks have none
    first = 0 if is_blank.all() else float(low) - 1
    kind = np.min_scalar_type(int(max(high - first, 0)))
    return np.where(is_blank, 0, ticks - first).astype(kind), first


class PackedTable:
    """It has no `values`, so nothing can take a part of the rows for all of them."""

    groups = None

    def __init__(self, schema: Schema) -> None:
        self.schema, self._shelf, self._digest = schema, _Shelf(), hashlib.sha256()
        self.spellings: Mapping[str, Sequence[str]] = {}
        self._blocks: list[tuple[int, list[_Column]]] = []

    def __len__(self) -> int:
        return sum(rows for rows, _ in self._blocks)

    def add(self, table: Table) -> None:
        """Its spellings must go on from those of the rows so far."""
        self.spellings = table.spellings
        columns = self.schema.columns.values()
        scales = [float(each.scale) if isinstance(each, Number) else 1.0 for each in columns]
        for start in range(0, len(table), BLOCK_ROWS):
            block = table.values[start : start + BLOCK_ROWS]
            packed = threaded(
                lambda own: _packed(*own), zip(block.T, scales, strict=True), block.size
            )
            own = []
            for (stored, first), scale in zip(packed, scales, strict=True):
                self._digest.update(f"{stored.dtype} {first}".encode() + stored.tobytes())
                own.append(_Column(self._shelf.put(stored), scale, first))
            self._blocks.append((len(block), own))

    @property
    def digest(self) -> bytes:
        return self._digest.digest()

    def blocks(self, only: Collection[str] | None = None) -> Iterator[Table]:
        """Columns that are not among `only` are all zeros."""
        start = 0
        for rows, columns in self._blocks:
            values = np.zeros((len(columns), rows))
            for name, column, own in zip(self.schema.columns, columns, values, strict=True):
                if only is None or name in only:
                    column.unpack(own)
            yield Table(self.schema, values.T, self.spellings, start=start)
            start += rows

    def mapped(self, schema: Schema, change: Callable[[Table], Table]) -> Self:
        changed = type(self)(schema)
        for block in self.blocks():
            changed.add(change(block))
        return changed

    def take(self, kept: Bools) -> Self:
        return self.mapped(self.schema, lambda own: own.take(kept[own.start :][: len(own)]))

    def whole(self) -> Table:
        parts = [np.empty((0, len(self.schema.columns))), *(each.values for each in self.blocks())]
        return Table(self.schema, np.concatenate(parts), self.spellings)
