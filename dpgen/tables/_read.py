"""Reading a CSV file or a DataFrame into a table that obeys its schema."""

import csv
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from dpgen._errors import InputError, OptionError, quote
from dpgen._types import Floats
from dpgen.tables._cells import CellError, cell_reader
from dpgen.tables._dialect import Dialect
from dpgen.tables._header import SEARCHED_LINES, Header, find_header, locate_columns
from dpgen.tables._schema import Number, Schema, fold
from dpgen.tables._table import Table, TableSource

log = logging.getLogger(__name__)

CHUNK_ROWS = 20_000
MAX_LINE_LENGTH = 1_000_000


def read_unclamped(
    source: TableSource, schema: Schema, dialect: Dialect, role: str = "data"
) -> Table:
    """The schema's columns, with numbers as they stand. `role` names a DataFrame in messages."""
    if isinstance(source, pd.DataFrame):
        origin, values = role, _read_frame(source, schema, dialect, role)
    elif isinstance(source, str | os.PathLike):
        origin, values = str(source), _read_file(Path(source), schema, dialect)
    else:
        raise OptionError(role, f"should be a DataFrame or a path, not {type(source).__name__}.")
    if len(values) == 0:
        raise InputError(f"{origin} has no rows.")
    return Table(schema, values)


def read_table(source: TableSource, schema: Schema, dialect: Dialect, role: str = "data") -> Table:
    """The schema's columns, with numbers clamped to their bounds."""
    table = read_unclamped(source, schema, dialect, role)
    origin = role if isinstance(source, pd.DataFrame) else source
    for cells, (name, column) in zip(table.values.T, schema.columns.items(), strict=True):
        if isinstance(column, Number):
            outside = np.count_nonzero((cells < column.min) | (cells > column.max))
            if outside:
                log.warning(
                    f"{origin}: {outside:,} value(s) of {quote(name)} lay outside "
                    f"{column.min:g} to {column.max:g} and were clamped."
                )
            np.clip(cells, column.min, column.max, out=cells)
    return table


def read_tables(
    schema: Schema, dialect: Dialect, sources: Mapping[str, TableSource | None]
) -> dict[str, Table]:
    """The tables that were given, by role."""
    return {
        role: read_table(source, schema, dialect, role)
        for role, source in sources.items()
        if source is not None
    }


def _read_frame(frame: pd.DataFrame, schema: Schema, dialect: Dialect, origin: str) -> Floats:
    columns = []
    for name, position in _locate(list(map(str, frame.columns)), schema, origin).items():
        column = schema.columns[name]
        mark = dialect.decimal if isinstance(column, Number) else None
        texts = [_spelt(cell, mark or ".") for cell in frame.iloc[:, position].tolist()]
        read = cell_reader(column, schema.missing, dialect.decimal, comma_separated=True)
        columns.append(_read_column(texts, read, name, f"{origin}, row", list(frame.index)))
    return np.column_stack(columns)


def _spelt(cell: Any, decimal_mark: str) -> str:
    """By the cell's own type, as the column's type depends on the other rows."""
    if pd.isna(cell):
        return ""
    return cell if isinstance(cell, str) else str(cell).replace(".", decimal_mark)


def _read_file(path: Path, schema: Schema, dialect: Dialect) -> Floats:
    try:
        with path.open(encoding=dialect.encoding, newline="") as file:
            return _read_lines(_lines(file, str(path)), schema, dialect, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {dialect.encoding} text. Save it as CSV in UTF-8, or name its "
            "encoding with --encoding, such as cp1252 or utf-16."
        ) from None
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}.") from None


def _lines(file: TextIO, origin: str) -> Iterator[str]:
    while line := file.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"{origin} has a line of over {MAX_LINE_LENGTH:,} characters.")
        yield line


def _read_lines(lines: Iterator[str], schema: Schema, dialect: Dialect, origin: str) -> Floats:
    top = [line.removeprefix("\N{BYTE ORDER MARK}") for line in islice(lines, 1)]
    top += islice(lines, SEARCHED_LINES - 1)
    if not top:
        raise InputError(f"{origin} is empty.")
    header = find_header(top, schema)
    positions = _locate(header.names, schema, origin)
    readers = {
        name: cell_reader(column, schema.missing, dialect.decimal, header.separator == ",")
        for name, column in schema.columns.items()
    }
    rows = _rows(chain(top[header.line :], lines), header, schema, origin)
    chunks: list[Floats] = [np.empty((0, len(positions)))]
    while chunk := list(islice(rows, CHUNK_ROWS)):
        line_numbers = [line for line, _ in chunk]
        texts = np.array([cells for _, cells in chunk], dtype=object)
        columns = [
            _read_column(texts[:, at], readers[name], name, f"{origin}, line", line_numbers)
            for name, at in positions.items()
        ]
        chunks.append(np.column_stack(columns))
    return np.concatenate(chunks)


def _rows(
    lines: Iterable[str], header: Header, schema: Schema, origin: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line, and its cells. Empty rows are skipped."""
    width = max(at for at, name in enumerate(header.names, start=1) if name.strip())
    blank_is_a_row = width == len(schema.columns) and all(
        column.nullable for column in schema.columns.values()
    )
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    line, blank_rows = header.line + 1, 0
    try:
        for cells in reader:
            filled = bool("".join(cells).strip())
            if filled and (len(cells) < width or "".join(cells[width:]).strip()):
                raise InputError(
                    f"{origin}, line {line}: {len(cells)} cell(s), but the header has {width}. "
                    f"Remove notes from the table, and quote cells that hold {header.separator!r}."
                )
            if filled or (blank_is_a_row and len(cells) >= width):
                blank_rows += not filled
                yield line, cells[:width]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{origin}, line {line}: {error}. Check the quotation marks.") from None
    if blank_rows:
        log.warning(
            f"{origin}: every column is nullable, so {blank_rows:,} row(s) of empty cells were "
            "kept as records. Remove them if they are not."
        )


def _locate(names: Sequence[str], schema: Schema, origin: str) -> dict[str, int]:
    positions = locate_columns(names, schema, origin)
    listed_names = {"", *map(fold, [*schema.columns, *schema.unused])}
    others = [name for name in names if fold(name) not in listed_names]
    if others:
        listed = ", ".join(map(quote, others[:10])) + (", ..." if len(others) > 10 else "")
        log.warning(f"{origin}: left out, as the schema does not list them: {listed}.")
    return positions


def _read_column(
    texts: Iterable[str],
    read: Callable[[str], float],
    name: str,
    place: str,
    row_labels: Sequence[object],
) -> Floats:
    known: dict[str, float] = {}
    values: list[float] = []
    try:
        for text in texts:
            if text not in known:
                known[text] = read(text)
            values.append(known[text])
    except CellError as error:
        where = f"{place} {row_labels[len(values)]}, column {quote(name)}"
        raise InputError(f"{where}: {error}") from None
    return np.array(values, dtype=float)
