"""Each compiled kernel, and Arrow's parser and writer, against a plain way to the same result."""

import csv
import io
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dpgen
from dpgen.common import kernels
from dpgen.inference.logistic import BetaLoss, LikelihoodTerm, LogLoss
from dpgen.inference.signed_rows import SignedRows
from dpgen.privacy.curator import STEPS_A_VECTOR, clipped_steps
from dpgen.statistics.moments import Moments, raw_features
from dpgen.statistics.statistic import clipped
from dpgen.statistics.zones import Zones, groups_of
from dpgen.tables import csv_files
from dpgen.tables.cells import ColumnReader, as_texts
from dpgen.tables.coding import Bins, locate, stratified_levels
from dpgen.tables.columns import Number
from dpgen.tables.csv_lines import lines, quoted
from dpgen.tables.features import Features, labels
from dpgen.tables.plain_lines import plain_columns
from dpgen.tables.read import read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from tests.support import QUICK, SCHEMA, patients

NUMBERS = st.lists(st.floats() | st.integers(-60, 60).map(lambda tick: tick / 10)).map(np.array)
RISING = st.sets(st.integers(-50, 50)).map(lambda own: np.array(sorted(own), dtype=int))
CELLS = st.sampled_from(["a", "1", "", "b c", '"a,b"', '"a""b"', '""', "é "])
ODD_CELLS = st.text(' a,;"\n\r\t\xa0\ufeff\x00', max_size=3)


@given(NUMBERS, RISING, st.booleans())
def test_searches_match_numpys(values, cuts, nullable):
    column, edges = (
        Number(type="float", min=-5, max=5, decimals=1, nullable=nullable),
        np.r_[-50, cuts, 51],
    )
    plain = np.searchsorted(cuts, column.to_ticks(values), side="right")
    plain[np.isnan(values) & nullable] = len(edges) - 1
    assert locate(values, column, edges).tolist() == plain.tolist()
    plain = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts / 10, values))
    assert groups_of(values, cuts / 10).tolist() == plain.tolist()


def test_levels_and_quantiles_match_sorting():
    rng = np.random.default_rng(0)
    bins, keys = rng.integers(3, size=3000), rng.random(3000)
    levels = stratified_levels(bins, keys, rng)
    assert levels == pytest.approx(pd.Series(keys).groupby(bins).rank(pct=True), abs=0.01)
    edges, mass = np.array([0, 100, 1000, 1010, 5000]), np.array([1.0, 3, 2, 2])
    ticks = Bins(edges, mass, np.array([0, 2, 3, 4])).quantiles(bins, levels)
    assert ticks == pytest.approx(
        np.interp(bins + levels, [0, 0.25, 1, 2, 3], edges) - 0.5, abs=0.51
    )


@pytest.mark.parametrize("kind", [np.float32, float])
def test_clipped_steps_match_numpys(kind):
    vectors = np.random.default_rng(0).standard_cauchy((500, 7)).astype(kind) / 9
    vectors[:3, 0] = np.nan, np.inf, np.finfo(kind).max
    plain = np.trunc(clipped(vectors.astype(float), 1) * STEPS_A_VECTOR).sum(axis=0)
    assert clipped_steps(vectors) == pytest.approx(plain, abs=2)
    assert all(np.linalg.norm(clipped_steps(row[None])) <= STEPS_A_VECTOR for row in vectors)


def test_moments_and_zones_match_their_definitions():
    rng, rows = np.random.default_rng(0), read_table(patients(300), load_schema(SCHEMA), Dialect())
    second = Moments.on(rows, 8)
    z = np.nan_to_num(raw_features(rows, second.features) - second.centres) @ second.whitening
    for moments in second, second.probes(rows, 5, rng):
        products = np.c_[np.ones(300), z][:, moments.factors].prod(axis=2)
        products[:, moments.factors[:, 0] == moments.factors[:, 1]] /= 2**0.5
        assert moments.of_rows(rows) == pytest.approx(products - moments.means, abs=1e-4)

    values, cuts = rng.integers(4, size=(300, 3)) * 1.0, (np.arange(3.0),) * 3
    pairs, spots = np.array([[0, 1], [2, 1]]), tuple(rng.integers(1, 7, (2, 5, 5)))
    zones = Zones(np.array([[0, 2]]), cuts, pairs, spots, np.arange(6), np.ones(6))
    plain = [0 if a > c else min(spots[0][a, b], spots[1][c, b]) for a, b, c in values.astype(int)]
    assert zones.first_spots(values).tolist() == plain


@given(
    st.lists(st.floats() | st.integers(-99, 99) | st.none()),
    st.sampled_from(["float", "integer"]),
    st.sampled_from([None, ","]),
)
def test_numbers_are_read_as_their_spellings_are(cells, kind, mark):
    reader = ColumnReader(Number(type=kind, min=0, max=9, nullable=True), ["-9", "inf"], mark, True)
    numbers = pa.array(cells, pa.float64())
    np.testing.assert_array_equal(reader.values(numbers), reader.values(as_texts(numbers, mark)))


@settings(max_examples=300)
@given(
    st.lists(st.lists(CELLS | CELLS | CELLS | ODD_CELLS, min_size=2, max_size=2), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(2, 8),
)
def test_arrow_parses_lines_as_python_does(rows, end, chunk_cells):
    text = "".join(",".join(row) + end for row in [["x", "y"], *rows])

    def parsed(parser, cells):
        records = csv_files._Records(csv_files.Header(1, ",", ["x", "y"]), False, None, "t")
        with mock.patch.multiple(csv_files, plain_columns=parser, CHUNK_CELLS=cells):
            try:
                chunks = [*records.chunks(io.StringIO(text, newline=""), [1, 0])]
            except dpgen.InputError as error:
                return str(error)
        return [
            r for c in chunks for r in zip(c.labels, *(a.tolist() for a in c.columns), strict=True)
        ]

    assert parsed(plain_columns, chunk_cells) == parsed(lambda *_: None, 1000)


def test_arrow_takes_the_lines_that_r_and_spreadsheets_write():
    columns = plain_columns(['"a;b";1,5\r\n', ';"x""y"\r\n'], ";", 2, [0, 1])
    assert [each.tolist() for each in columns] == [["a;b", ""], ["1,5", 'x"y']]


@given(st.lists(st.text(' a,"\né', max_size=3), min_size=1), st.integers(1, 2))
def test_lines_are_written_as_python_writes_them(cells, width):
    csv.writer(plain := io.StringIO(), lineterminator="\n").writerows([c] * width for c in cells)
    assert lines([quoted(cells, width == 1)] * width).to_pybytes().decode() == plain.getvalue()


def test_a_release_does_not_depend_on_the_number_of_threads(train, monkeypatch):
    options = {"config": QUICK | {"budget": {"gan": 0, "boosting": 0}}, "epsilon": 30}
    alone = train(patients(1500), **options).synthetic
    monkeypatch.setattr(kernels, "LEAST_WORK", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    pd.testing.assert_frame_equal(train(patients(1500), **options).synthetic, alone)


def test_rows_with_coded_categories_multiply_as_their_matrix_does():
    rng, wide = np.random.default_rng(0), {"type": "category", "values": [*range(8)]}
    columns = {"a": wide | {"nullable": True}} | SCHEMA["columns"] | {"b": wide}
    frame = patients(90).assign(a=rng.choice([*range(8), None], 90), b=rng.integers(8, size=90))
    table = read_table(frame, load_schema(SCHEMA | {"columns": columns}), Dialect())
    features = Features.scaled_to([table])
    rows = SignedRows.of(table, features, [np.arange(50), np.arange(50, 90)], torch.device("cpu"))
    signed = features.matrix(table) * (2.0 * labels(table) - 1)[:, None]
    matrix = torch.from_numpy(np.pad(signed, ((0, 10), (0, 0)))).view(2, 50, -1)
    points, weights = (torch.from_numpy(rng.random((2, 3, n))) for n in (features.width, 50))
    assert rows.codes.shape == (2, 2, 50)
    torch.testing.assert_close(rows.matrix(), matrix)
    torch.testing.assert_close(rows.margins(points), points @ matrix.mT)
    torch.testing.assert_close(rows.summed(weights), weights @ matrix)
    torch.testing.assert_close(rows.scatter(weights[:, :1]), matrix.mT * weights[:, :1] @ matrix)
    for loss in LogLoss(), BetaLoss(0.5):
        exact = LikelihoodTerm(rows, loss, weights[:, 0, 0], weights[:, :1])
        fused = exact.in_single_precision(points[:, :1]).gradient(5 * points.float())
        np.testing.assert_allclose(fused, exact.gradient(5 * points), atol=1e-4)
