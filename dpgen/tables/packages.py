"""Reading the files of Excel, Stata, SAS and SPSS. Each cell is stored apart from the rest."""

import csv
import io
import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from dpgen.common.errors import InputError, quote
from dpgen.tables.columns import Category, fold
from dpgen.tables.csv_files import SEARCHED_LINES, Header
from dpgen.tables.frames import frame_source
from dpgen.tables.schema import Schema
from dpgen.tables.source import (
    CHUNK_CELLS,
    MAX_FILE_BYTES,
    MAX_READ_CELLS,
    MAX_READ_ROWS,
    Chunk,
    Dialect,
    Source,
    check_size,
    check_width,
)

log = logging.getLogger(__name__)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
# Each has pyreadstat's name for its format.
PACKAGE_SUFFIXES = {
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """The libraries raise errors of many kinds on a damaged file."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"not a sound {path.suffix} file"
        raise InputError(f"cannot read {path}: {cause} ({quote(error, 100)}).") from None


def package_source(path: Path, dialect: Dialect, schema: Schema | None) -> Source:
    import pyreadstat

    read = getattr(pyreadstat, f"read_{PACKAGE_SUFFIXES[path.suffix.lower()]}")
    options = {} if dialect.encoding == Dialect().encoding else {"encoding": dialect.encoding}
    with _reading(path):
        _, about = read(str(path), metadataonly=True, **options)
    names, origin = list(about.column_names), str(path)
    check_width(origin, len(names))

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        wanted = [names[at] for at in positions]
        check_size(origin, about.number_rows or 0, len(wanted))
        most = min(MAX_READ_ROWS, MAX_READ_CELLS // len(wanted))  # some files state no count
        with _reading(path):
            frame, _ = read(str(path), usecols=wanted, row_limit=most + 1, **options)
        frame = frame[wanted].set_axis(range(1, len(frame) + 1))
        for name in about.variable_value_labels.keys() & wanted:
            labels = _usable(about.variable_value_labels[name], name, schema)
            codes = frame[name].astype(object)
            frame[name] = codes.map(labels).astype(object).where(codes.isin(labels), codes)
        return frame_source(frame, origin, dialect, schema).chunks(range(len(wanted)))

    described = {name: text for name, text in about.column_names_to_labels.items() if text}
    return Source(origin, names, chunks, descriptions=described)


def _usable(labels: Mapping[Any, str], name: str, schema: Schema | None) -> Mapping[Any, str]:
    """A label stands for its code, unless the schema declares the column and lacks that word."""
    if schema is None:
        return labels
    known = {fold(each): each for each in schema.columns}.get(fold(name), name)
    if "values" in schema.undeclared.get(known, ()):
        return labels
    column = schema.columns.get(known)
    words = {
        *map(fold, (*schema.missing, *(column.values if isinstance(column, Category) else ())))
    }
    return {code: label for code, label in labels.items() if fold(label) in words}


@contextmanager
def open_workbook(
    path: Path, dialect: Dialect, find_header: Callable[[list[str]], Header], schema: Schema | None
) -> Iterator[Source]:
    """Its first visible sheet. A formula gives the value that was saved with it."""
    import openpyxl

    with _reading(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"{path} unpacks to over the limit of {MAX_FILE_BYTES:,} bytes.")
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    with closing(book):
        with _reading(path):
            sheet, *others = (each for each in book.worksheets if each.sheet_state == "visible")
            sheet.reset_dimensions()  # some programs state wrong ones, which would drop rows
            rows = sheet.iter_rows(values_only=True)
            top = list(islice(rows, SEARCHED_LINES))
        if others:
            log.warning(
                f"{path} has several sheets. Only the first, {quote(sheet.title)}, is read."
            )
        if not top:
            raise InputError(f"{path} is empty.")
        width = max(map(len, top))
        check_width(str(path), width)
        line = find_header([_as_line(row, width) for row in top]).line
        names = ["" if cell is None else str(cell) for cell in top[line - 1]]

        def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
            wanted, step = [names[at] for at in positions], CHUNK_CELLS // len(positions)
            body = enumerate(chain(top[line:], rows), start=line + 1)
            filled = (
                (at, row) for at, row in body if any(c is not None and str(c).strip() for c in row)
            )
            while True:
                with _reading(path):
                    part = dict(islice(filled, step))
                if not part:
                    return
                cells = [
                    [row[at] if at < len(row) else None for at in positions]
                    for row in part.values()
                ]
                frame = pd.DataFrame(cells, list(part), wanted, dtype=object)
                yield from frame_source(frame, str(path), dialect, schema).chunks(
                    range(len(wanted))
                )

        yield Source(str(path), names, chunks)


def _as_line(row: Sequence[object], width: int) -> str:
    """As a CSV file would have it, in which a header can be sought."""
    texts = [" ".join(str("" if cell is None else cell).split()) for cell in row]
    line = io.StringIO()
    csv.writer(line, delimiter="\t").writerow(texts + [""] * (width - len(texts)))
    return line.getvalue()
