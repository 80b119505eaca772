"""A table of any format as names and chunks of text, the flags for reading it, and limits."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

import pyarrow as pa
import pydantic

from dpgen.common.errors import InputError, quote, suggest
from dpgen.common.settings import Settings
from dpgen.tables.columns import fold

# For a table that is held whole, and for one that is streamed in blocks.
MAX_READ_ROWS, MAX_STREAMED_ROWS = 10_000_000, 200_000_000
MAX_READ_CELLS, MAX_STREAMED_CELLS = 250_000_000, 8_000_000_000
MAX_FILE_BYTES, MAX_STREAMED_BYTES = 2_000_000_000, 200_000_000_000
MAX_FILE_COLUMNS = 10_000
MAX_CELL_LENGTH = 131_072  # the csv module's own
CHUNK_CELLS = 500_000
BLOCK_CELLS = 2**25  # of a long table, are read or drawn at once
STREAMING = "Only `train` takes more, of one table with no unit, history or clusters."


@dataclass(frozen=True)
class Chunk:
    labels: Sequence[object]  # each row's line or label, for messages
    # Text, or a dictionary of text, with no nulls. A schema's number may also come as numbers.
    columns: list[pa.Array]


@dataclass(frozen=True)
class Hint:
    """What a file says of a column, beyond the text of its cells."""

    values: Sequence[str] = ()  # in their order, where the column is a category
    missing: Sequence[str] = ()  # what a draft must list, for a run to read its blanks alike
    notes: Sequence[str] = ()

    def ordered(self, values: Sequence[str]) -> list[str]:
        """Those that the file does not know come last."""
        places = {fold(value): at for at, value in enumerate(self.values)}
        return sorted(values, key=lambda value: places.get(fold(value), len(places)))


@dataclass(frozen=True)
class Source:
    origin: str
    names: list[str]
    # Of the columns at these positions, under the limits for streaming or not.
    chunks: Callable[[Sequence[int], bool], Iterator[Chunk]]
    row_word: str = "row"
    comma_separated: bool = True
    header_sought: bool = False  # among the rows, where the format does not keep it apart
    descriptions: Mapping[str, str] = field(default_factory=dict)  # where the format has them
    hints: Mapping[str, Hint] = field(default_factory=dict)  # whole once the chunks have been read


def check_size(
    origin: str, rows: int, columns: int, row_word: str = "row", streamed: bool = False
) -> None:
    """`rows` may be only those counted so far."""
    most_rows = MAX_STREAMED_ROWS if streamed else MAX_READ_ROWS
    most_cells = MAX_STREAMED_CELLS if streamed else MAX_READ_CELLS
    larger = "" if streamed else f" {STREAMING}"
    if rows > most_rows:
        raise InputError(f"{origin} has more {row_word}s than the limit of {most_rows:,}.{larger}")
    if rows * columns > most_cells:
        raise InputError(
            f"{origin} has more cells in its {columns} columns than the limit of "
            f"{most_cells:,}. List fewer columns.{larger}"
        )


def check_width(origin: str, columns: int) -> None:
    if columns > MAX_FILE_COLUMNS:
        raise InputError(f"{origin} has {columns:,} columns; the limit is {MAX_FILE_COLUMNS:,}.")


@contextmanager
def reading(path: Path, any_size: bool = False) -> Iterator[None]:
    """Around a library's reader, as those raise errors of many kinds on a damaged file."""
    try:
        if not any_size and path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"not a sound {path.suffix} file"
        raise InputError(f"cannot read {path}: {cause} ({quote(error, 100)}).") from None


class Dialect(Settings):
    """The flags that say how a file was saved."""

    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    multiline: pydantic.StrictBool = False

    remedy: ClassVar[str] = ", or name its encoding with --encoding, such as cp1252 or utf-16."
    is_of_release: ClassVar[bool] = False

    @pydantic.field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            "text".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {quote(encoding)}.") from None
        return encoding

    def decimal_in(self, comma_separated: bool) -> str | None:
        return self.decimal

    def for_release(self) -> "Dialect":
        """For synthetic rows beside real ones, which are what the flags describe."""
        return _ReleaseDialect(decimal=self.decimal, multiline=self.multiline)


class _ReleaseDialect(Dialect):
    remedy: ClassVar[str] = ": --encoding is for the real rows."
    is_of_release: ClassVar[bool] = True

    def decimal_in(self, comma_separated: bool) -> str | None:
        """A release has commas and points. With another separator, the user has saved it again."""
        return None if comma_separated else self.decimal


def locate_columns(names: Sequence[str], wanted: Sequence[str], origin: str) -> list[int]:
    """Where each wanted column stands among `names`."""
    folded, sought = [fold(name) for name in names], set(map(fold, wanted))
    for name in wanted:
        if folded.count(fold(name)) > 1:
            raise InputError(f"{origin} has more than one column {quote(name)}.")
        if fold(name) not in folded:
            hint = suggest(name, (other for other in names if fold(other) not in sought))
            if sought.isdisjoint(folded):
                hint += " No header with any of the schema's columns was found."
            raise InputError(f"{origin} has no column {quote(name)}.{hint}")
    return [folded.index(fold(name)) for name in wanted]
