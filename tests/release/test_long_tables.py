"""A table that streams in blocks gives what it would if it were held whole."""

import logging
import os
import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpgen
from dpgen.api import runs
from dpgen.estimation import long_draws
from dpgen.privacy import handle, packed
from dpgen.privacy.packed import PackedTable
from dpgen.privacy.table import PrivateTable
from dpgen.tables import cell_blocks, frames, source
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from dpgen.tables.table import Table
from tests.support import QUICK, SCHEMA, VISITS, curator, patients, visits

COLUMNS = SCHEMA["columns"]
UNDECLARED = SCHEMA | {
    "columns": COLUMNS | {"age": {"type": "integer"}, "ward": {"type": "category"}}
}
ORDERED = VISITS | {"rules": [{"order": ["admitted", "left"]}]}


def in_small_blocks(monkeypatch):
    monkeypatch.setattr(frames, "CHUNK_CELLS", 600)
    monkeypatch.setattr(cell_blocks, "BLOCK_CELLS", 1500)
    monkeypatch.setattr(packed, "BLOCK_ROWS", 250)
    monkeypatch.setattr(packed, "MOST_HELD_BYTES", 2000)
    monkeypatch.setattr(handle, "COUNTED_ROWS", 400)


def read(rows, schema=SCHEMA):
    return PrivateTable.read(rows, load_schema(schema), Dialect(), curator())


@pytest.mark.parametrize(
    ("make", "schema", "options"),
    [(patients, SCHEMA, {"holdout": 0.2}), (patients, UNDECLARED, {}), (visits, ORDERED, {})],
    ids=["held out", "undeclared", "gaps"],
)
def test_blocks_give_the_same_measurements(train, monkeypatch, make, schema, options):
    options = options | {"epsilon": 30, "config": QUICK | {"analyses": [{"formula": "ill ~ age"}]}}
    whole = train(make(1100), schema, **options)._stored
    in_small_blocks(monkeypatch)
    assert isinstance(read(make(1100), schema)._units, PackedTable)
    streamed = train(make(1100), schema, **options)._stored
    assert {"shapes", "moments", "analyses"} <= {each.stage for each in whole.measurements}
    for ours, theirs in zip(streamed.measurements, whole.measurements, strict=True):
        assert ours.statistic.role == theirs.statistic.role
        np.testing.assert_allclose(ours.sums, theirs.sums, atol=0.01)


@given(st.lists(st.floats() | st.integers(-(2**34), 2**34).map(lambda tick: tick / 10), min_size=1))
def test_packing_loses_nothing(values):
    table = PackedTable(schema := load_schema({"columns": {"packs": COLUMNS["packs"]}}))
    table.add(Table(schema, np.array(values)[:, None]))
    np.testing.assert_array_equal(table.whole().column("packs"), values)


def test_rows_that_spill_to_disk_have_no_name_and_only_one_reader(monkeypatch, tmp_path):
    in_small_blocks(monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = read(patients(2000))
    status = os.fstat((file := table._units._shelf._file).fileno())
    assert (status.st_nlink, status.st_mode & 0o777) == (0, 0o600) and file.tell() > 5000
    assert not list(tmp_path.iterdir())
    assert (
        table.fingerprint()
        == read(patients(2000)).fingerprint()
        != read(patients(1999)).fingerprint()
    )


def test_warnings_and_refusals_are_of_the_whole_table(monkeypatch, caplog):
    in_small_blocks(monkeypatch)
    rows = visits(1000).astype({"age": object})
    rows.loc[[5, 500, 900], "age"], rows.loc[950, "patient"] = 300, rows.patient[1]
    rows.loc[::200, "age"] = "old"
    with caplog.at_level(logging.WARNING):
        assert len(read(rows, VISITS | {"allow_strays": True})._units) == 995
    said = "3 value(s) of 'age' lay outside", "As strays, 5 such", "'patient' repeats"
    assert [caplog.text.count(words) for words in said] == [1, 1, 1]
    rows.loc[::80, "age"] = "old"
    with pytest.raises(dpgen.InputError, match="'old' is not a finite number"):
        read(rows, VISITS | {"allow_strays": True})
    rows = patients(1000)
    rows.loc[999, "age"] = rows.age[:999].sum()
    with pytest.raises(dpgen.InputError, match="last row seems to be a row of totals"):
        read(rows)


def test_only_rows_that_stand_alone_may_pass_the_limit_for_holding(monkeypatch):
    in_small_blocks(monkeypatch)
    monkeypatch.setattr(source, "MAX_READ_ROWS", 500)
    assert len(read(visits(600), VISITS)._units) == 600
    with pytest.raises(dpgen.InputError, match="limit of 500"):
        read(visits(600), VISITS | {"unit": "patient"})
    monkeypatch.setattr(source, "MAX_STREAMED_ROWS", 599)
    with pytest.raises(dpgen.InputError, match="limit of 599"):
        read(visits(600), VISITS)


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    rows = patients(300).sort_values("smokes", kind="stable")
    rows.to_parquet(folder := tmp_path / "rows", partition_cols=["smokes"], index=False)
    (folder / "_SUCCESS").touch()
    assert read(folder).fingerprint() == read(rows).fingerprint()
    assert set(dpgen.draft_schema(folder)["columns"]) == set(COLUMNS)
    rows.drop(columns=["smokes", "ill"]).to_parquet(
        folder / "smokes=yes" / "z.parquet", index=False
    )
    with pytest.raises(dpgen.InputError, match=r"is not one table.*'ill'"):
        read(folder)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_long_draw_is_written_in_blocks_with_one_header_and_one_total(
    train, tmp_path, monkeypatch, suffix
):
    weight = {"weight": {"type": "float", "min": 1, "max": 9, "decimals": 3}}
    schema = VISITS | {"weight": "weight", "columns": VISITS["columns"] | weight}
    monkeypatch.setattr(long_draws, "BLOCK_CELLS", 3000)
    in_small_blocks(monkeypatch)
    run = train(visits(600).assign(weight=5), schema, epsilon=50, rows=1700)
    monkeypatch.setattr(runs, "MAX_HELD_ROWS", 1000)
    out = tmp_path / f"more.{suffix}"
    assert dpgen.sample(run, 1700, out=out) == 1700
    for rows in run.synthetic, getattr(pd, f"read_{suffix}")(out):
        assert len(rows) == rows.patient.nunique() == 1700
        assert rows.weight.sum() == pytest.approx(3000, rel=0.05)
    with pytest.raises(dpgen.InputError, match="can only be written"):
        dpgen.sample(run, 1700)
