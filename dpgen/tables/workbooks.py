"""Reading a sheet of an Excel workbook. A formula gives the value saved with it."""

import csv
import io
import logging
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dpgen.common.errors import InputError, quote
from dpgen.tables.columns import Category, fold
from dpgen.tables.csv_files import SEARCHED_LINES, Header
from dpgen.tables.frames import frame_source
from dpgen.tables.schema import Schema
from dpgen.tables.source import (
    CHUNK_CELLS,
    MAX_FILE_BYTES,
    Chunk,
    Dialect,
    Source,
    check_width,
    reading,
)

if TYPE_CHECKING:
    from dpgen.tables.sheet_layout import Merge

log = logging.getLogger(__name__)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")


def _book(path: Path) -> tuple[Any, bytes]:
    """The workbook, and the XML of its settings."""
    import openpyxl

    with reading(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"{path} unpacks to over the limit of {MAX_FILE_BYTES:,} bytes.")
            parts = [name for name in archive.namelist() if name.endswith("/workbook.xml")]
            settings = archive.read(parts[0]) if parts else b""
        return openpyxl.load_workbook(path, read_only=True, data_only=True), settings


def sheet_names(path: Path) -> list[str]:
    """Of the visible ones."""
    with closing(_book(path)[0]) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


@contextmanager
def open_workbook(
    path: Path,
    dialect: Dialect,
    find_header: Callable[[list[str]], Header],
    schema: Schema | None,
    title: str | None = None,
) -> Iterator[Source]:
    """The sheet with this title, or else the first that is visible."""
    from dpgen.tables.sheet_layout import scan

    origin = str(path) if title is None else f"{path}, sheet {quote(title)}"
    unescaped = partial(_unescaped, listed=_listed_words(schema))
    book, settings = _book(path)
    with closing(book):
        with reading(path):
            visible = (each for each in book.worksheets if each.sheet_state == "visible")
            sheet, *others = (each for each in visible if title in (None, each.title))
            with sheet._get_source() as xml:
                layout = scan(xml, settings)
            sheet.reset_dimensions()  # some programs state wrong ones, which would drop rows
            rows = ([*map(unescaped, row)] for row in sheet.iter_rows(values_only=True))
            top = list(islice(rows, SEARCHED_LINES))
        if others:
            log.warning(
                f"{path} has several sheets. Only the first, {quote(sheet.title)}, is read."
            )
        if not top:
            raise InputError(f"{origin} is empty.")
        check_width(origin, max(map(len, top)))
        texts = _with_names_lowered(top, layout.merges)
        line = find_header(list(map(_as_line, texts))).line
        names = _names(texts, line, layout.merges)

        def chunks(positions: Sequence[int], streamed: bool) -> Iterator[Chunk]:
            if fault := layout.first_fault(line, {at + 1 for at in positions}):
                raise InputError(f"{origin}: {fault}")
            wanted, step = [names[at] for at in positions], CHUNK_CELLS // len(positions)
            body = enumerate(chain(top[line:], rows), start=line + 1)
            filled = ((at, row) for at, row in body if any(map(_text, row)))
            while True:
                with reading(path):
                    part = dict(islice(filled, step))
                if not part:
                    return
                cells = [
                    [row[at] if at < len(row) else None for at in positions]
                    for row in part.values()
                ]
                frame = pd.DataFrame(cells, list(part), wanted, dtype=object)
                yield from frame_source(frame, origin, dialect, schema).chunks(
                    range(len(wanted)), False
                )

        yield Source(origin, names, chunks, header_sought=True)


def _listed_words(schema: Schema | None) -> set[str]:
    if schema is None:
        return set()
    values = (c.values for c in schema.columns.values() if isinstance(c, Category))
    return set(map(fold, chain(schema.written, schema.missing, *values)))


def _unescaped(cell: object, listed: set[str]) -> object:
    """openpyxl leaves `_x000D_` for a character. In shared text, a literal one looks the same."""
    if not isinstance(cell, str) or "_x" not in cell:
        return cell
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), cell)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return cell if fold(cell) in listed and (fold(text) not in listed or not fold(text)) else text


def _text(cell: object) -> str:
    return "" if cell is None else " ".join(str(cell).split())


def _with_names_lowered(top: Sequence[Sequence[object]], merges: "list[Merge]") -> list[list[str]]:
    """The first rows, with a header of several rows brought down to its last."""
    width = max(map(len, top))
    rows = [[*map(_text, row), *[""] * (width - len(row))] for row in top]
    merges = [merge for merge in merges if merge.bottom <= len(rows) and merge.left <= width]
    for left, first, right, last in sorted(merges, key=lambda m: (m.top, -m.bottom)):
        upper = rows[first - 1]
        if last > first:
            upper[left - 1], rows[last - 1][left - 1] = "", upper[left - 1]
        elif last < len(rows) and any(rows[last][left:right]):
            # A title over a group of columns, beside names that have nothing under them.
            lower, titles = rows[last], {m.left - 1 for m in merges if m.top == m.bottom == first}
            alone = [at for at, name in enumerate(upper) if name and at not in titles]
            if not any(lower[at] for at in alone):
                for at in alone:
                    upper[at], lower[at] = "", upper[at]
    return rows


def _names(rows: Sequence[Sequence[str]], line: int, merges: "list[Merge]") -> list[str]:
    """A name that repeats is preceded by the titles over it, from the nearest up."""
    names = list(rows[line - 1])
    for above in range(line - 1, 0, -1):
        uses = Counter(map(fold, filter(None, names)))
        for left, _, right, _ in (merge for merge in merges if merge.bottom == above):
            for at in range(left - 1, min(right, len(names))):
                if uses[fold(names[at])] > 1:
                    names[at] = f"{rows[above - 1][left - 1]} {names[at]}".strip()
    return names


def _as_line(texts: Sequence[str]) -> str:
    """As a CSV file would have it, in which a header can be sought."""
    line = io.StringIO()
    csv.writer(line, delimiter="\t").writerow(texts)
    return line.getvalue()
