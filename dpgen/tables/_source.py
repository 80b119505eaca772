"""A table of any format as names and chunks of text, and the limits on its size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from dpgen._errors import InputError

MAX_READ_ROWS = 10_000_000
MAX_READ_CELLS = 250_000_000
MAX_FILE_COLUMNS = 10_000
MAX_CELL_LENGTH = 131_072  # the csv module's own
CHUNK_CELLS = 500_000


@dataclass(frozen=True)
class Chunk:
    labels: Sequence[object]  # each row's line or label, for messages
    columns: list[pa.Array]  # text, or a dictionary of text, with no nulls


@dataclass(frozen=True)
class Source:
    origin: str
    names: list[str]
    chunks: Callable[[Sequence[int]], Iterator[Chunk]]  # of the columns at these positions
    row_word: str = "row"
    comma_separated: bool = True


def check_size(origin: str, rows: int, columns: int, row_word: str = "row") -> None:
    """`rows` may be only those counted so far."""
    if rows > MAX_READ_ROWS:
        raise InputError(f"{origin} has more {row_word}s than the limit of {MAX_READ_ROWS:,}.")
    if rows * columns > MAX_READ_CELLS:
        raise InputError(
            f"{origin} has more cells in its {columns} columns than the limit of "
            f"{MAX_READ_CELLS:,}. List fewer columns."
        )


def check_width(origin: str, columns: int) -> None:
    if columns > MAX_FILE_COLUMNS:
        raise InputError(f"{origin} has {columns:,} columns; the limit is {MAX_FILE_COLUMNS:,}.")
