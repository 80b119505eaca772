"""The workbook for a blind review. Every cell is written as a string, so none is a formula."""

import io

import pandas as pd
import xlsxwriter

from dpgen.tables._export import write_text

WIDEST = 40
ANSWERS = ["real", "synthetic"]


def review_sheet(rows: pd.DataFrame) -> bytes:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet("Review - NOT PRIVATE")
        # Without the text format, a spreadsheet runs `=1+1` once someone has edited its cell.
        text = book.add_format({"num_format": "@"})
        heading = book.add_format({"num_format": "@", "bold": True, "bottom": 1})
        sheet.set_row(0, None, heading)
        columns = [
            ("Row", [str(number) for number in range(1, len(rows) + 1)]),
            ("Real or synthetic?", []),
            ("What gave it away?", []),
            *((str(name), cells.tolist()) for name, cells in rows.items()),
        ]
        for at, (name, cells) in enumerate(columns):
            sheet.set_column(at, at, 3 + min(WIDEST, max(map(len, [name, *cells]))), text)
            write_text(sheet, 0, at, name)
            for line, cell in enumerate(cells, start=1):
                if cell:
                    write_text(sheet, line, at, cell)
        sheet.data_validation(1, 1, len(rows), 1, {"validate": "list", "source": ANSWERS})
        sheet.freeze_panes(1, 2)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.set_header("&CNOT PRIVATE: half of these rows are real")
        sheet.set_landscape()
        sheet.repeat_rows(0)
    return content.getvalue()
