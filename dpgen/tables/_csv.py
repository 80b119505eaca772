"""A CSV file as a source."""

import csv
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from dpgen._errors import InputError
from dpgen.tables._dialect import Dialect
from dpgen.tables._header import SEARCHED_LINES, SEPARATORS, Header
from dpgen.tables._source import (
    CHUNK_CELLS,
    MAX_CELL_LENGTH,
    Chunk,
    Source,
    check_size,
    check_width,
)

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_LENGTH = 1_000_000
CHUNK_CHARACTERS = 20_000_000


@contextmanager
def open_csv(
    path: Path,
    dialect: Dialect,
    find_header: Callable[[list[str]], Header],
    nullable_width: int = 0,
) -> Iterator[Source]:
    """In a table `nullable_width` wide, a row of empty cells is a record."""
    origin = str(path)
    try:
        with path.open(encoding=dialect.encoding, newline="") as file:
            line_count = _count_lines(file, origin) if file.seekable() else 0
            lines = _lines(file, origin)
            top = [line.removeprefix("\N{BYTE ORDER MARK}") for line in islice(lines, 1)]
            top += islice(lines, SEARCHED_LINES - 1)
            if not top:
                raise InputError(f"{origin} is empty.")
            check_width(origin, 1 + max(map(top[0].count, SEPARATORS)))
            header = find_header(top)
            check_width(origin, len(header.names))

            def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
                check_size(origin, line_count - header.line, len(positions), "line")
                rest = chain(top[header.line :], lines)
                return _chunks(rest, header, positions, nullable_width, origin)

            yield Source(origin, header.names, chunks, "line", header.separator == ",")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {dialect.encoding} text. Save it as CSV in UTF-8{dialect.remedy}"
        ) from None


def _count_lines(file: TextIO, origin: str) -> int:
    """A quick first pass, so that a file past a limit is refused before any of it is held."""
    if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
        raise InputError(f"{origin} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    feeds = returns = 0
    while block := file.read(MAX_LINE_LENGTH + 1):
        if len(block) > MAX_LINE_LENGTH and "\n" not in block and "\r" not in block:
            raise _long_line(origin)
        feeds += block.count("\n")
        returns += 0 if feeds else block.count("\r")
        check_size(origin, max(feeds, returns) - SEARCHED_LINES, 1, "line")
    file.seek(0)
    return max(feeds, returns)


def _long_line(origin: str) -> InputError:
    return InputError(f"{origin} has a line of over {MAX_LINE_LENGTH:,} characters.")


def _lines(file: TextIO, origin: str) -> Iterator[str]:
    while line := file.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise _long_line(origin)
        yield line


def _chunks(
    lines: Iterable[str], header: Header, positions: Sequence[int], nullable_width: int, origin: str
) -> Iterator[Chunk]:
    """Empty rows are skipped. A row's label is its first line."""
    width = max(at for at, name in enumerate(header.names, start=1) if name.strip())
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    line, blank_rows, characters = header.line + 1, 0, 0
    labels: list[int] = []
    flat: list[str] = []

    def chunk() -> Chunk:
        return Chunk(labels, [pa.array(flat[at::width], pa.string()) for at in positions])

    try:
        for cells in reader:
            filled = len("".join(cells).strip())
            if filled and len(cells) != width:
                _check_cells(cells, width, header.separator, f"{origin}, line {line}")
            if filled or len(cells) >= width == nullable_width:
                blank_rows += not filled
                characters += filled
                labels.append(line)
                flat += cells if len(cells) == width else cells[:width]
                if len(flat) >= CHUNK_CELLS or characters >= CHUNK_CHARACTERS:
                    yield chunk()
                    labels, flat, characters = [], [], 0
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        problem = f"a cell has over {MAX_CELL_LENGTH:,} characters" if "limit" in str(error) else ""
        raise InputError(
            f"{origin}, line {line}: {problem or error}. Check the quotation marks."
        ) from None
    if labels:
        yield chunk()
    if blank_rows:
        log.warning(
            f"{origin}: every column is nullable, so {blank_rows:,} row(s) of empty cells were "
            "kept as records. Remove them if they are not."
        )


def _check_cells(cells: Sequence[str], width: int, separator: str, where: str) -> None:
    if len(cells) < width or "".join(cells[width:]).strip():
        raise InputError(
            f"{where}: {len(cells)} cell(s), but the header has {width}. "
            f"Remove notes from the table, and quote cells that hold {separator!r}."
        )
