"""Each limit is lowered where a file past the real one would be slow to make."""

import re

import pandas as pd
import pytest

import dpgen
from dpgen.release.config import load_config
from dpgen.tables import csv_files, source
from dpgen.tables.read import read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect

NUMBER = {"type": "integer", "min": 0, "max": 9}
SCHEMA = load_schema({"columns": {"a": NUMBER, "b": NUMBER}})
READERS = {"read": lambda path: read_table(path, SCHEMA, Dialect()), "draft": dpgen.draft_schema}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("kind", ["csv", "parquet", "frame"])
@pytest.mark.parametrize("limit", ["MAX_READ_ROWS", "MAX_READ_CELLS"])
def test_too_large_a_table_is_refused_before_a_cell_is_read(
    tmp_path, monkeypatch, reader, kind, limit
):
    monkeypatch.setattr(source, limit, 99)
    table = pd.DataFrame({"a": ["no number"] * 100, "b": 1})
    if kind != "frame":
        getattr(table, f"to_{kind}")(table := tmp_path / f"t.{kind}", index=False)
    with pytest.raises(dpgen.InputError, match="than the limit of 99"):
        READERS[reader](table)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b" + ",c" * 10_000 + "\n", "has 10,002 columns; the limit is 10,000"),
        ("a,b\n1,2\n1," + "2" * 131_073, "line 3: a cell has over 131,072 characters"),
        ("a,b\n" + "1" * 1_000_001, "a line of over 1,000,000 characters"),
        ("a,b\n" + "1,2\n" * 1_000_000, "larger than the limit of 4,000,000 bytes"),
    ],
    ids=["columns", "cell", "line", "bytes"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, reader, text, message):
    monkeypatch.setattr(csv_files, "MAX_FILE_BYTES", 4_000_000)
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(dpgen.InputError, match=re.escape(message)):
        READERS[reader](tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"columns": {f"c{at}": NUMBER for at in range(201)}}, "201 columns; give 1 to 200"),
        ({"columns": {"c": {"type": "category", "values": ["x" * 301]}}}, "over 300 characters"),
        ({"columns": {"a": NUMBER}, "rules": [{"never": {"a": 1}}] * 1001}, "at most 1000"),
    ],
)
def test_a_schema_past_a_limit_is_refused(entries, message):
    with pytest.raises(dpgen.InputError, match=message):
        load_schema(entries)


REPEATS = "".join(f"a{at + 1}: &a{at + 1} [{f'*a{at}, ' * 9}]\n" for at in range(12))


@pytest.mark.parametrize("load", [load_schema, lambda path: load_config(path, {})])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 21 + "]" * 21, "the limit is 20 levels"),
        ("a: " + "[" * 500_000, "the limit is 20 levels"),
        ("a0: &a0 [x]\n" + REPEATS, "over 200,000 entries"),
        ("#" * 10_000_001, "larger than the limit of 10,000,000 bytes"),
        ("a: &a [*a]", "not valid YAML"),
    ],
    ids=["deep", "endless", "aliases", "bytes", "cycle"],
)
def test_a_yaml_file_past_a_limit_is_refused(tmp_path, load, text, message):
    (tmp_path / "f.yaml").write_text(text)
    with pytest.raises(dpgen.InputError, match=message):
        load(tmp_path / "f.yaml")
