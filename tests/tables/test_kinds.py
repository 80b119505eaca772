import re
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dpgen
from dpgen import InputError
from dpgen.tables.dates import to_days
from dpgen.tables.export import export
from dpgen.tables.read import read_private, read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table
from tests.release.test_folder import STORED
from tests.support import VISITS, visits

DAYS = {"type": "date", "min": "1990-01-01", "max": "2029-12-31"}
DAY_FIRST, MONTH_FIRST = DAYS | {"format": "%d/%m/%Y"}, DAYS | {"format": "%m/%d/%Y"}


def read(cells, column, **entries):
    schema = load_schema({"columns": {"x": column}} | entries)
    return read_table(pd.DataFrame({"x": cells}), schema, Dialect()).values.ravel().tolist()


@pytest.mark.parametrize(
    ("cell", "column"),
    [
        *((cell, DAYS) for cell in ["2021-03-04", "2021/3/4", "20210304", "4.3.2021", "4-Mar-21"]),
        *((cell, DAYS) for cell in ["Thursday, March 4th, 2021", "2021-03-04T23:30:00-08:00"]),
        *((cell, DAYS) for cell in [date(2021, 3, 4), pd.Timestamp("2021-03-04 23:59"), 20210304]),
        *((cell, DAY_FIRST) for cell in ["04/03/2021", "4/3/21", "04-03-2021", "2021-03-04"]),
        *((cell, MONTH_FIRST) for cell in ["03/04/2021", "3/4/2021 11:05 PM", "4 March 2021"]),
    ],
)
def test_a_date_is_read_in_any_spelling_with_one_meaning(cell, column):
    assert read([cell], column) == [to_days(date(2021, 3, 4))]


@pytest.mark.parametrize(
    ("cell", "column", "message"),
    [
        ("04/03/2021", DAYS, "could be 2021-03-04 or 2021-04-03. Give the column's format"),
        ("03/13/2021", DAY_FIRST, "is not a date like 31/12/2029"),
        ("2021-02-30", DAYS, "is not a date"),
        ("0001-01-01", DAYS, "is not a date"),
        ("44259", DAYS, "spreadsheet's count of days"),
        ("4 Mar 21", DAYS | {"min": "1900-01-01"}, "Write the year in full"),
    ],
)
def test_a_date_with_no_meaning_or_two_is_refused(cell, column, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read([cell], column)


def test_one_thirteenth_never_turns_the_other_dates():
    with pytest.raises(InputError, match="row 1, column 'x': '04/03/2021' could be"):
        read(["13/04/2021", "04/03/2021"], DAYS)


def test_a_day_that_stands_for_missing_does_so_in_any_spelling():
    cells = ["01/01/1900", "1900-01-01 00:00", "1 Jan 1900"]
    assert np.isnan(read(cells, DAY_FIRST | {"nullable": True}, missing=["1900-01-01"])).all()


def test_a_dates_bounds_may_be_quoted_or_not(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "columns: {x: {type: date, min: 1990-01-01, max: '2029-12-31'}}"
    )
    typed = DAYS | {"min": date(1990, 1, 1), "max": datetime(2029, 12, 31)}
    assert load_schema(tmp_path / "s.yaml") == load_schema({"columns": {"x": typed}})


def test_a_boolean_takes_the_usual_words_and_no_other():
    cells = ["TRUE", "no", " Y", 0, 1.0, False, "n/a"]
    found = read(cells, {"type": "boolean", "nullable": True}, missing=["N/A"])
    np.testing.assert_array_equal(found, [1, 0, 1, 0, 1, 0, np.nan])
    with pytest.raises(InputError, match="'maybe' is not true or false"):
        read(["maybe"], {"type": "boolean"})


def test_an_unlisted_value_counts_as_the_other_one(caplog):
    column = {"type": "category", "values": ["a", "rest", "b"], "other": "rest"}
    assert read(["B", "c", "a"], column) == [2, 1, 0]
    assert "1 value(s) of 'x' are not listed" in caplog.text


def test_a_repeated_id_warns_that_the_guarantee_is_for_a_row(caplog):
    rows, schema = visits(5), load_schema(VISITS)
    read_private(rows.assign(patient=["a", "b", "c", "", ""]), schema, Dialect())
    assert not caplog.text
    read_private(rows.assign(patient=["a", "A ", "a", "b", "c"]), schema, Dialect())
    assert "in up to 3 rows. The guarantee is for a row and not a person" in caplog.text


def test_an_id_that_has_lost_its_zeros_is_the_same_person():
    frame = visits(5).assign(patient=["007", "7", "70", "0", "00"])
    _, persons = read_private(frame, load_schema(VISITS | {"unit": "patient"}), Dialect())
    assert persons.tolist() == [0, 0, 1, 2, 2]


def test_a_time_may_follow_its_date_after_a_colon():
    assert read(["04MAR2021:13:05:00"], DAYS) == [to_days(date(2021, 3, 4))]


def test_parquet_from_pandas_reads_like_its_frame(tmp_path):
    days = pd.period_range("2020-01-01", periods=40)
    frame = pd.DataFrame({"day": days, "month": days.asfreq("M")}, index=np.arange(40) ** 2)
    frame["band"] = pd.arrays.IntervalArray.from_tuples([(0, 40), (40, 90)] * 20)
    frame.to_parquet(tmp_path / "t.parquet")
    assert dpgen.draft_schema(tmp_path / "t.parquet") == dpgen.draft_schema(frame)


def test_a_row_of_no_person_is_refused_under_a_unit():
    schema = load_schema(VISITS | {"unit": "patient"})
    with pytest.raises(InputError, match="have no 'patient', and the first is row 2"):
        read_private(visits(2).assign(patient=["a", " "]), schema, Dialect())


def test_parquet_of_any_types_reads_like_the_csv(tmp_path):
    columns = {
        "day": DAYS | {"nullable": True},
        "time": DAYS,
        "single": {"type": "float", "min": 0, "max": 9999, "decimals": 3},
        "exact": {"type": "float", "min": 0, "max": 9999, "decimals": 3},
        "code": {"type": "category", "values": [1, 2], "nullable": True},
        "flag": {"type": "boolean"},
    }
    typed = {
        "Flag": [True, False],
        "day": [date(2021, 3, 4), None],
        "time": pa.array([datetime(2021, 3, 4, 23)] * 2, pa.timestamp("ns", "UTC")),
        "single": pa.array([1.234, 0.1], pa.float32()),
        "exact": [Decimal("1.234"), Decimal("7.000")],
        "code": [2.0, float("nan")],
        "unlisted": [[1], [2]],
    }
    pq.write_table(pa.table(typed), tmp_path / "t.parquet")
    lines = [",".join(columns), "2021-03-04,2021-03-04,1.234,1.234,2,1", ",2021-03-04,0.1,7,,0"]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    schema = load_schema({"columns": columns})
    clean = read_table(tmp_path / "t.csv", schema, Dialect()).values
    for dialect in (Dialect(), Dialect(decimal=",")):
        found = read_table(tmp_path / "t.parquet", schema, dialect).values
        np.testing.assert_array_equal(found, clean)


@pytest.mark.parametrize(
    ("name", "message"),
    [("t.parquet", "not a sound Parquet file"), ("t.xlsx", "not a sound .xlsx file")],
)
def test_a_file_that_is_not_what_is_read_says_so(tmp_path, name, message):
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, load_schema(VISITS), Dialect())


def test_each_format_holds_each_kind_in_its_own_type(tmp_path):
    columns = VISITS["columns"] | {"admitted": DAYS | {"min": "1800-01-01"}}
    days = [to_days(date(1850, 1, 2)), to_days(date(2021, 3, 4))]
    values = np.array([[40, days[0], days[1], 1, 0], [7, days[1], np.nan, 0, 1]])
    for suffix in ("csv", "parquet", "xlsx"):
        export(Table(load_schema({"columns": columns}), values), tmp_path / f"t.{suffix}")

    assert (tmp_path / "t.csv").read_text().splitlines() == [
        "patient,age,admitted,left,smokes,ill",
        "SYN-1,40,1850-01-02,04/03/2021,yes,false",
        "SYN-2,7,2021-03-04,,no,true",
    ]
    assert [list(row.values()) for row in pq.read_table(tmp_path / "t.parquet").to_pylist()] == [
        ["SYN-1", 40, date(1850, 1, 2), date(2021, 3, 4), "yes", "false"],
        ["SYN-2", 7, date(2021, 3, 4), None, "no", "true"],
    ]
    assert list(openpyxl.load_workbook(tmp_path / "t.xlsx").active.values) == [
        tuple(columns),
        ("SYN-1", 40, "1850-01-02", datetime(2021, 3, 4), "yes", "false"),
        ("SYN-2", 7, datetime(2021, 3, 4), None, "no", "true"),
    ]


def test_a_workbook_holds_every_category_as_text(tmp_path):
    values = ["=1+1", "-5", "<script>", "007", "{=A1}", "https://example.org", "<r>x</r>", "TRUE"]
    schema = load_schema({"columns": {"=c": {"type": "category", "values": values}}})
    export(Table(schema, np.arange(8.0)[:, None]), tmp_path / "t.xlsx")
    (cells,) = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert [(c.value, c.data_type, c.hyperlink) for c in cells] == [
        (text, "s", None) for text in ["=c", *values]
    ]


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [("t.xls", 5, ".xls is not written"), ("t.xlsx", 2**20, "a sheet holds 1,048,575")],
)
def test_a_file_that_cannot_be_written_is_refused_before_drawing(tmp_path, name, rows, message):
    with pytest.raises(InputError, match=message):
        dpgen.sample(STORED, rows, out=tmp_path / name)
    assert not list(tmp_path.iterdir())
