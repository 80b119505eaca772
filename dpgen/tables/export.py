"""Writing a table, or linked ones, in the format that the file's suffix names."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from dpgen.common.errors import OptionError, quote
from dpgen.common.files import atomic, check_unused
from dpgen.tables.columns import Category, Column, Date, DateTime
from dpgen.tables.dates import to_datetime
from dpgen.tables.frames import PARQUET_SUFFIXES
from dpgen.tables.linked import Linked
from dpgen.tables.linked_write import to_tables, write_folder
from dpgen.tables.stores import SQLITE_SUFFIXES
from dpgen.tables.table import Table

MAX_SHEET_ROWS = 2**20 - 1
_SHEET_NAME = re.compile(r"(?!')[^\[\]]{1,31}(?<!')")
FIRST_SHEET_DATE = date(1900, 3, 1)  # spreadsheets disagree on earlier days, or have none
MISLEADING_SUFFIXES = (
    *(".xls", ".xlsm", ".ods", ".tsv", ".json", ".jsonl", ".gz", ".zip"),
    *(".feather", ".arrow", ".pkl", ".dta", ".sav", ".sas7bdat", ".rds"),
)


def check_export(path: Path, rows: int, linked: bool = False) -> None:
    """Of linked tables, `rows` are the units, and any other name is a folder's."""
    suffix = path.suffix.lower()
    if linked and suffix in (".csv", *PARQUET_SUFFIXES, *MISLEADING_SUFFIXES):
        raise OptionError("out", "linked tables need a folder, a .xlsx file or a .sqlite file.")
    if suffix in MISLEADING_SUFFIXES:
        raise OptionError(
            "out", f"{path.suffix} is not written. Name a .csv, .parquet, .xlsx or .sqlite."
        )
    if suffix == ".xlsx" and rows > MAX_SHEET_ROWS:
        other = "a folder or .sqlite" if linked else ".csv"
        raise OptionError(
            "rows", f"a sheet holds {MAX_SHEET_ROWS:,} at most. Write {other} instead."
        )


def is_streamed(path: Path) -> bool:
    return path.suffix.lower() not in (".xlsx", *SQLITE_SUFFIXES)


def export(rows: Table | Linked, path: Path, later: Iterable[Table] = ()) -> None:
    """A file that `is_streamed` may get `later` blocks of one table."""
    suffix = path.suffix.lower()
    if not is_streamed(path):
        tables = to_tables(rows) if isinstance(rows, Linked) else {"synthetic": rows}
        check_export(path, max(map(len, tables.values())), isinstance(rows, Linked))
        if suffix == ".xlsx":
            _write_workbook(tables, path)
        else:
            from dpgen.tables.sqlite_files import write_sqlite

            write_sqlite(tables, rows.schema.linking, path)
    elif isinstance(rows, Linked):
        check_export(path, len(rows), linked=True)
        check_unused(path)
        write_folder(rows, path)
    elif suffix in PARQUET_SUFFIXES:
        _write_parquet(rows, path, later)
    else:
        rows.write_csv(path, later=later)


def _write_parquet(first: Table, path: Path, later: Iterable[Table]) -> None:
    arrow, done = _as_arrow(first, 0), len(first)
    with (
        atomic(path) as scratch,
        scratch.open("wb") as file,
        pq.ParquetWriter(file, arrow.schema) as writer,
    ):
        writer.write_table(arrow)
        for table in later:
            writer.write_table(_as_arrow(table, done))
            done += len(table)


def _as_arrow(table: Table, start: int) -> pa.Table:
    arrow = pa.Table.from_pandas(table.to_frame(start), preserve_index=False)
    for at, name in enumerate(arrow.column_names):
        column = table.schema.columns.get(name)
        if isinstance(column, Date) and not isinstance(column, DateTime):
            arrow = arrow.set_column(at, name, arrow[name].cast(pa.date32()))
    return arrow.replace_schema_metadata()


def _write_workbook(tables: Mapping[str, Table], path: Path) -> None:
    for name in (name for name in tables if not _SHEET_NAME.fullmatch(name)):
        raise OptionError("out", f"no sheet can be named {quote(name)}. Write a folder or .sqlite.")
    with atomic(path) as scratch:
        try:
            with xlsxwriter.Workbook(scratch, {"constant_memory": True, "use_zip64": True}) as book:
                for name, table in tables.items():
                    _write_sheet(book, book.add_worksheet(name), table)
        except FileCreateError as error:
            raise error.args[0] from None


def _write_sheet(book: Any, sheet: Any, table: Table) -> None:
    schema = table.schema
    sheet.freeze_panes(1, 0)
    places = {name: at for at, name in enumerate(schema.written)}
    for name, at in places.items():
        least = 20 if isinstance(schema.columns.get(name), DateTime) else 12
        sheet.set_column(at, at, max(least, min(len(name) + 2, 40)))
        write_text(sheet, 0, at, name)
    writers = [
        (places[name], _cell_writer(book, sheet, column), table.column(name))
        for name, column in schema.columns.items()
        if name in places
    ]
    ids = table.ids()
    for row in range(len(table)):
        for name, labels in ids.items():
            if labels[row]:
                write_text(sheet, row + 1, places[name], labels[row])
        for at, write, values in writers:
            if not math.isnan(values[row]):
                write(row + 1, at, values[row])


def _cell_writer(book: Any, sheet: Any, column: Column) -> Callable[[int, int, float], None]:
    if isinstance(column, Category):
        return lambda row, at, value: write_text(sheet, row, at, column.values[int(value)])
    if not isinstance(column, Date):
        style = book.add_format({"num_format": f"{0:.{column.places}f}"})
        return lambda row, at, value: sheet.write_number(row, at, value, style)
    time = " hh:mm:ss" if isinstance(column, DateTime) else ""
    style = book.add_format({"num_format": f"yyyy-mm-dd{time}"})

    def write_date(row: int, at: int, value: float) -> None:
        if (moment := to_datetime(value)).date() < FIRST_SHEET_DATE:
            write_text(sheet, row, at, column.shown(value))
        else:
            sheet.write_datetime(row, at, moment, style)

    return write_date


def write_text(sheet: Any, row: int, at: int, text: str) -> None:
    """Never as a formula, a number or a URL. XlsxWriter takes `<r>...</r>` for its own markup."""
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(row, at, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, at, text)
