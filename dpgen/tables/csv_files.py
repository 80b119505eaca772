"""Reading a CSV file: finding its header, and cutting the lines below it into records.

No row may change how another is read, yet a stray quotation mark swallows the lines after it. So a
record may span lines only if its later lines have too few separators to be a row, or the keeper has
said that cells span lines.
"""

import csv
import gzip
import io
import logging
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from dpgen.common.errors import InputError, quote
from dpgen.tables.columns import MISSING_WORDS, Category, fold
from dpgen.tables.plain_lines import plain_columns
from dpgen.tables.schema import Schema
from dpgen.tables.source import (
    CHUNK_CELLS,
    MAX_CELL_LENGTH,
    MAX_FILE_BYTES,
    MAX_FILE_COLUMNS,
    MAX_STREAMED_BYTES,
    Chunk,
    Dialect,
    Source,
    check_size,
    check_width,
)

log = logging.getLogger(__name__)

MAX_LINE_LENGTH = 1_000_000
CHUNK_CHARACTERS = 4_000_000
SEPARATORS = ",;\t|"
SEARCHED_LINES = 50


@dataclass(frozen=True)
class Header:
    line: int  # its last, as a quoted name may wrap
    separator: str
    names: list[str]


@contextmanager
def open_csv(
    path: Path, dialect: Dialect, find_header: Callable[[list[str]], Header], schema: Schema | None
) -> Iterator[Source]:
    """`find_header` gets the file's first lines. A file that is being drafted has no schema."""
    origin = str(path)
    try:
        with _opened(path, dialect.encoding) as file:
            lines = _lines(file, origin)
            top = [line.removeprefix("\N{BYTE ORDER MARK}") for line in islice(lines, 1)]
            top += islice(lines, SEARCHED_LINES - 1)
            if not top:
                raise InputError(f"{origin} is empty.")
            check_width(origin, 1 + max(map(top[0].count, SEPARATORS)))
            header = find_header(top)
            check_width(origin, len(header.names))

            def chunks(positions: Sequence[int], streamed: bool) -> Iterator[Chunk]:
                lines_below = _count_lines(path, dialect.encoding, streamed) - header.line
                check_size(origin, lines_below, len(positions), "line", streamed)
                records = _Records(header, dialect.multiline, schema, origin)
                return records.chunks(chain(top, lines), positions)

            commas = header.separator == ","
            yield Source(origin, header.names, chunks, "line", commas, header_sought=True)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"not a sound {path.suffix} file"
        raise InputError(f"cannot read {path}: {cause}.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {dialect.encoding} text. Save it as CSV in UTF-8{dialect.remedy}"
        ) from None


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    """The file's text, unpacked if its suffix says so."""
    with ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = [
                m for m in archive.infolist() if m.file_size and "__MACOSX" not in m.filename
            ]
            kinds = [Path(member.filename).suffix.lower() for member in members]
            if kinds not in ([".csv"], [".tsv"], [".txt"], [""]) or members[0].flag_bits & 1:
                raise InputError(f"{path} should hold one CSV file, with no password. Unpack it.")
            packed: Any = archive.open(members[0])
        else:
            packed = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
        yield stack.enter_context(
            io.TextIOWrapper(stack.enter_context(packed), encoding, newline="")
        )


def _count_lines(path: Path, encoding: str, streamed: bool) -> int:
    """A quick first pass, so that a file past a limit is refused before any of it is held."""
    origin, most = str(path), MAX_STREAMED_BYTES if streamed else MAX_FILE_BYTES
    feeds = returns = characters = 0
    if not path.is_file():  # a pipe can be read only once
        return 0
    with _opened(path, encoding) as file:
        size = path.stat().st_size
        while block := file.read(MAX_LINE_LENGTH + 1):
            if max(size, characters := characters + len(block)) > most:
                raise InputError(f"{origin} is larger than the limit of {most:,} bytes.")
            if len(block) > MAX_LINE_LENGTH and "\n" not in block and "\r" not in block:
                raise _long_line(origin)
            feeds += block.count("\n")
            returns += 0 if feeds else block.count("\r")
            check_size(origin, max(feeds, returns) - SEARCHED_LINES, 1, "line", streamed)
    return max(feeds, returns)


def _long_line(origin: str) -> InputError:
    return InputError(f"{origin} has a line of over {MAX_LINE_LENGTH:,} characters.")


def _lines(file: TextIO, origin: str) -> Iterator[str]:
    while line := file.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise _long_line(origin)
        yield line


class _Records:
    """The records below a header. Empty rows are skipped, unless every column is nullable."""

    def __init__(self, header: Header, multiline: bool, schema: Schema | None, origin: str) -> None:
        self._header, self._multiline, self._origin = header, multiline, origin
        self._width = max(at for at, name in enumerate(header.names, start=1) if name.strip())
        columns = list(schema.columns.values()) if schema else []
        self._keeps_blanks = len(columns) == self._width and all(c.nullable for c in columns)
        self._declared = {v for c in columns if isinstance(c, Category) for v in c.values}
        self._last_line, self._returns_end_lines = "", False
        self._done, self._blank_rows = header.line, 0  # the first is the lines that were read
        self._longest_span = 1, 1

    def chunks(self, lines: Iterator[str], positions: Sequence[int]) -> Iterator[Chunk]:
        """The columns at `positions`, from all of the file's lines. A row's label is its line."""
        header, width = self._header, self._width
        self._check_header()
        *_, header_text = islice(lines, header.line)
        self._returns_end_lines = header_text.endswith("\r")
        while batch := list(_batch(lines, CHUNK_CELLS // width)):
            first = self._done + 1
            if (columns := plain_columns(batch, header.separator, width, positions)) is not None:
                self._done += len(batch)
                yield Chunk(range(first, self._done + 1), columns)
            elif rows := list(self._rows(chain(batch, lines), len(batch))):
                cells = pa.array([cell for _, own in rows for cell in own], pa.string())
                columns = [cells.take(np.arange(at, len(cells), width)) for at in positions]
                yield Chunk([line for line, _ in rows], columns)
        self._warn(self._blank_rows)

    def _rows(self, lines: Iterator[str], count: int) -> Iterator[tuple[int, list[str]]]:
        """The first line and the cells of each record that begins in the next so many lines."""
        header, width, before = self._header, self._width, self._done
        reader = csv.reader(
            self._noted(lines), delimiter=header.separator, skipinitialspace=True, strict=True
        )
        last = before
        try:
            while reader.line_num < count:
                cells = next(reader)
                first, last = last + 1, before + reader.line_num
                text = "".join(cells)
                filled = bool(text.strip()) or header.separator in text
                if last > first and self._could_hide_a_row(cells):
                    self._check_span(cells, first, last)
                if not (filled or (self._keeps_blanks and len(cells) >= width)):
                    continue
                if self._last_line[-1] == "\r" and not self._returns_end_lines:
                    raise self._fault(
                        last, "a lone carriage return would split this line in two. Remove it."
                    )
                if len(cells) != width:
                    cells = self._trimmed(cells, first)
                self._blank_rows += not filled
                yield first, cells
        except csv.Error as error:
            long = f"a cell has over {MAX_CELL_LENGTH:,} characters"
            problem = long if "limit" in str(error) else str(error)
            if (reached := before + reader.line_num) > last + 1:
                problem += f", in a quoted cell that runs on to line {reached}"
            raise self._fault(last + 1, f"{problem}. Check the quotation marks.") from None
        self._done = last

    def _noted(self, lines: Iterator[str]) -> Iterator[str]:
        """The parser drops a line's end, which `_rows` needs to see."""
        for line in lines:
            self._last_line = line
            yield line

    def _check_header(self) -> None:
        """A name may wrap, but one that holds a row's worth of separators has swallowed rows."""
        header = self._header
        for name in header.names:
            wrapped = name.splitlines()[1:]
            if sum(part.count(header.separator) for part in wrapped) >= max(1, self._width - 1):
                self._check_span([name], header.line - len(wrapped), header.line)

    def _could_hide_a_row(self, cells: Sequence[str]) -> bool:
        """Whether a record has a row's worth of separators after its first line."""
        separator = self._header.separator
        later_lines = re.split("[\r\n]", separator.join(cells), maxsplit=1)[-1]
        return later_lines.count(separator) >= self._width - 1

    def _check_span(self, cells: Sequence[str], first: int, last: int) -> None:
        """Refuse a record that could hide a row, unless the flag or the schema expects it."""
        broken = {cell.replace("\r\n", "\n") for cell in cells if "\n" in cell or "\r" in cell}
        if broken <= self._declared:
            return
        if not self._multiline:
            raise self._fault(
                first,
                f"a quoted cell runs on to line {last}, and may have swallowed other rows. "
                "Remove a stray quotation mark; or, if cells do span lines, add --multiline.",
            )
        self._longest_span = max(self._longest_span, (first, last), key=lambda s: s[1] - s[0])

    def _trimmed(self, cells: list[str], line: int) -> list[str]:
        """Without the empty cells that trailing separators leave."""
        if len(cells) < self._width or "".join(cells[self._width :]).strip():
            raise self._fault(
                line,
                f"{len(cells)} cell(s), but the header has {self._width}. Remove notes from the "
                f"table, and quote cells that hold {self._header.separator!r}.",
            )
        return cells[: self._width]

    def _warn(self, blank_rows: int) -> None:
        if blank_rows:
            log.warning(
                f"{self._origin}: every column is nullable, so {blank_rows:,} row(s) of empty "
                "cells were kept as records. Remove them if they are not."
            )
        first, last = self._longest_span
        if last > first:
            log.warning(
                f"{self._origin}: the longest record spans lines {first} to {last}. Check that it "
                "is one row, and that no stray quotation mark has joined several."
            )

    def _fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self._origin}, line {line}: {problem}")


def _batch(lines: Iterator[str], most: int) -> Iterator[str]:
    characters = 0
    for line in islice(lines, most):
        yield line
        if (characters := characters + len(line)) >= CHUNK_CHARACTERS:
            return


def find_header(lines: Sequence[str], wanted: Sequence[str]) -> Header:
    """The first line that names all the wanted columns, or else the one that names most."""
    folded = set(map(fold, wanted))
    best, most = Header(1, ",", []), -1
    for header in _possible_headers(lines):
        if len(header.names) > MAX_FILE_COLUMNS:
            return header
        # Of equal candidates the first stays: no later row can take the header's place.
        if (found := len(folded.intersection(map(fold, header.names)))) > most:
            best, most = header, found
        if most == len(folded):
            break
    return best


def _possible_headers(lines: Sequence[str], separators: str = SEPARATORS) -> Iterator[Header]:
    for start in range(len(lines)):
        for separator in separators:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                names = next(reader)
                yield Header(start + reader.line_num, separator, names)


def likely_header(lines: Sequence[str]) -> Header:
    """With no names to seek: the first line that fills the width that most lines have."""
    best, most = Header(1, ",", []), (False, 0)
    for separator in SEPARATORS:
        records = [r for r in _possible_headers(lines, separator) if "".join(r.names).strip()]
        widths = Counter(len(record.names) for record in records)
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        alike = [record for record in records if len(record.names) == width]
        # Of equals the later wins, as decimal commas can make a comma look like the separator.
        if alike and (width > 1, len(alike)) >= max(most, (separator != ",", 0)):
            filled = [sum(map(bool, map(str.strip, record.names))) for record in records]
            enough = max(filled[at] for at, r in enumerate(records) if len(r.names) == width) * 0.6
            wide = [r for r, cells in zip(records, filled, strict=True) if cells >= enough]
            best, most = _past_notes(wide), (width > 1, len(alike))
    _check_one_line(best, lines)
    return best


def _check_one_line(header: Header, lines: Sequence[str]) -> None:
    """Refuse a header whose gaps are filled by words just below it, over a column of numbers."""
    records = islice(_possible_headers(lines[header.line :], header.separator), 2)
    below = [[cell.strip() for cell in record.names] for record in records]
    if len(below) < 2 or any(map(is_number, below[0])):
        return
    for at, (name, word, cell) in enumerate(zip(header.names, *below, strict=False)):
        if at and not name.strip() and fold(word) not in ("", *MISSING_WORDS) and is_number(cell):
            raise InputError(
                f"the header seems to span two rows, with {quote(word)} in the second. Give each "
                "column its name in one row."
            )


def _past_notes(wide: Sequence[Header]) -> Header:
    """Notes, or titles over groups of columns, may be nearly as wide as the table.

    Where the first line has a gap, or an empty line follows, the header is the last line before
    the first number, if it is all words. A row of data seldom is, and would be published.
    """
    numeric = [any(map(is_number, line.names)) for line in wide]
    if sum(numeric) <= len(wide) / 2 or (start := numeric.index(True)) < 2:
        return wide[0]
    first, last = wide[0], wide[start - 1]
    set_apart = last.line - first.line >= start or not all(map(str.strip, first.names))
    words = {fold(name) for name in last.names} - {"", *MISSING_WORDS}
    return last if set_apart and len(words) == len(last.names) else first


def is_number(text: str) -> bool:
    """Or a date, or a time."""
    return not text.strip("0123456789+-.,/: ") and any(map(str.isdigit, text))
