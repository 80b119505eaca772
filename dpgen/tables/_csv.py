"""A CSV file as a source."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from dpgen._errors import InputError
from dpgen.tables._dialect import Dialect
from dpgen.tables._header import SEARCHED_LINES, SEPARATORS, Header
from dpgen.tables._records import Records
from dpgen.tables._source import Chunk, Source, check_size, check_width

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_LENGTH = 1_000_000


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
                return Records(header, positions, nullable_width, origin).chunks(rest)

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
