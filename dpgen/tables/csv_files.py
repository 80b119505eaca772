"""A CSV file as a source."""

import csv
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpgen.common.errors import InputError
from dpgen.tables.header import SEARCHED_LINES, SEPARATORS, Header
from dpgen.tables.source import MAX_CELL_LENGTH, Chunk, Dialect, Source, check_size, check_width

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


log = logging.getLogger(__name__)

BLOCK_CHARACTERS = 4_000_000


class Records:
    """Empty rows are skipped, but in a table `nullable_width` wide a row of empty cells is kept."""

    def __init__(
        self, header: Header, positions: Sequence[int], nullable_width: int, origin: str
    ) -> None:
        self._header, self._positions, self._origin = header, positions, origin
        self._width = max(at for at, name in enumerate(header.names, start=1) if name.strip())
        self._keeps_blanks = self._width == nullable_width
        self._line, self._blank_rows = header.line + 1, 0

    def chunks(self, lines: Iterator[str]) -> Iterator[Chunk]:
        """A row's label is its first line."""
        while block := _block(lines):
            chunk = self._plain(block) or self._general(block, lines)
            if chunk.labels:
                yield chunk
        if self._blank_rows:
            log.warning(
                f"{self._origin}: every column is nullable, so {self._blank_rows:,} row(s) of "
                "empty cells were kept as records. Remove them if they are not."
            )

    def _plain(self, block: list[str]) -> Chunk | None:
        """Each line is a full row with a letter or digit, and has no stray quote or first space."""
        separator = re.escape(self._header.separator)
        cell = rf'(?:"(?:[^"\r\n]|"")*"|(?:[^"\r\n{separator} \x{{feff}}][^"\r\n{separator}]*)?)'
        lines = pa.array(block, pa.string())
        plain = pc.and_(
            pc.match_substring_regex(lines, rf"^{cell}(?:{separator}{cell})*\r?\n?$"),
            pc.match_substring_regex(lines, "[0-9A-Za-z]"),
        )
        text = "".join(block).encode()
        if plain.false_count or b"\0" in text or max(map(len, block)) > MAX_CELL_LENGTH:
            return None
        names = list(map(str, range(self._width)))
        wanted = [names[at] for at in self._positions]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(text), column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self._header.separator),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
        except pa.ArrowInvalid:
            return None
        self._line += len(block)
        labels = range(self._line - len(block), self._line)
        return Chunk(labels, [column.combine_chunks() for column in table.columns])

    def _general(self, block: list[str], rest: Iterator[str]) -> Chunk:
        """A quoted cell may run on from the block into the rest."""
        reader = csv.reader(
            chain(block, rest), delimiter=self._header.separator, skipinitialspace=True, strict=True
        )
        first, width = self._line, self._width
        labels: list[int] = []
        flat: list[str] = []
        try:
            for cells in reader:
                filled = "".join(cells).strip()
                if filled and len(cells) != width:
                    self._check_cells(cells)
                if filled or (self._keeps_blanks and len(cells) >= width):
                    self._blank_rows += not filled
                    labels.append(self._line)
                    flat += cells if len(cells) == width else cells[:width]
                self._line = first + reader.line_num
                if reader.line_num >= len(block):
                    break
        except csv.Error as error:
            long = f"a cell has over {MAX_CELL_LENGTH:,} characters"
            problem = long if "limit" in str(error) else error
            raise self._fault(f"{problem}. Check the quotation marks.") from None
        return Chunk(labels, [pa.array(flat[at::width], pa.string()) for at in self._positions])

    def _check_cells(self, cells: Sequence[str]) -> None:
        if len(cells) < self._width or "".join(cells[self._width :]).strip():
            raise self._fault(
                f"{len(cells)} cell(s), but the header has {self._width}. Remove notes from the "
                f"table, and quote cells that hold {self._header.separator!r}."
            )

    def _fault(self, problem: str) -> InputError:
        return InputError(f"{self._origin}, line {self._line}: {problem}")


def _block(lines: Iterator[str]) -> list[str]:
    block, characters = [], 0
    for line in lines:
        block.append(line)
        if (characters := characters + len(line)) >= BLOCK_CHARACTERS:
            break
    return block
