"""Writing a table as CSV, Parquet or a workbook, by the file's suffix."""

import math
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from dpgen.common.errors import OptionError
from dpgen.common.files import atomic
from dpgen.tables.columns import Category, Column, Date, DateTime
from dpgen.tables.dates import to_datetime
from dpgen.tables.frames import PARQUET_SUFFIXES
from dpgen.tables.table import Table

MAX_SHEET_ROWS = 2**20 - 1
FIRST_SHEET_DATE = date(1900, 3, 1)  # spreadsheets disagree on earlier days, or have none
MISLEADING_SUFFIXES = (
    *(".xls", ".xlsm", ".ods", ".tsv", ".json", ".jsonl", ".gz", ".zip"),
    *(".feather", ".arrow", ".pkl", ".dta", ".sav", ".sas7bdat", ".rds"),
)


def check_export(path: Path, rows: int) -> None:
    if path.suffix.lower() in MISLEADING_SUFFIXES:
        raise OptionError("out", f"{path.suffix} is not written. Name a .csv, .parquet or .xlsx.")
    if path.suffix.lower() == ".xlsx" and rows > MAX_SHEET_ROWS:
        raise OptionError("rows", f"a sheet holds {MAX_SHEET_ROWS:,} at most. Write .csv instead.")


def export(table: Table, path: Path) -> None:
    if path.suffix.lower() in PARQUET_SUFFIXES:
        _write_parquet(table, path)
    elif path.suffix.lower() == ".xlsx":
        _write_workbook(table, path)
    else:
        table.write_csv(path)


def _write_parquet(table: Table, path: Path) -> None:
    arrow = pa.Table.from_pandas(table.to_frame(), preserve_index=False)
    for at, name in enumerate(arrow.column_names):
        column = table.schema.columns.get(name)
        if isinstance(column, Date) and not isinstance(column, DateTime):
            arrow = arrow.set_column(at, name, arrow[name].cast(pa.date32()))
    with atomic(path) as scratch, scratch.open("wb") as file:
        pq.write_table(arrow.replace_schema_metadata(), file)


def _write_workbook(table: Table, path: Path) -> None:
    schema = table.schema
    with atomic(path) as scratch:
        try:
            with xlsxwriter.Workbook(scratch, {"constant_memory": True, "use_zip64": True}) as book:
                sheet = book.add_worksheet("synthetic")
                sheet.freeze_panes(1, 0)
                places = {name: at for at, name in enumerate(schema.written)}
                for name, at in places.items():
                    least = 20 if isinstance(schema.columns.get(name), DateTime) else 12
                    sheet.set_column(at, at, max(least, min(len(name) + 2, 40)))
                    write_text(sheet, 0, at, name)
                writers = [
                    (places[name], _cell_writer(book, sheet, column))
                    for name, column in schema.columns.items()
                ]
                ids = table.ids()
                for row in range(1, len(table) + 1):
                    for name, labels in ids.items():
                        write_text(sheet, row, places[name], labels[row - 1])
                    for (at, write), value in zip(writers, table.values[row - 1], strict=True):
                        if not math.isnan(value):
                            write(row, at, value)
        except FileCreateError as error:
            raise error.args[0] from None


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
