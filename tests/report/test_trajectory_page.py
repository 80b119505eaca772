import re

import pytest

import dpgen
from tests.support import logistic_rows, logistic_schema

HOSTILE = "<script>alert(1)</script>"


@pytest.mark.parametrize("own", [0, 30])
def test_the_page_stands_alone_and_keeps_names_as_text(tmp_path, own):
    synthetic, test = (logistic_rows(100, {HOSTILE: 3}, seed) for seed in range(2))
    options = {"real": synthetic[:own] if own else None, "repeats": 2, "seed": 0, "out": tmp_path}
    advice = dpgen.trajectory(synthetic, logistic_schema(HOSTILE), test=test, **options).advice
    page = (tmp_path / "trajectory.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "Not private" in page
    assert f"use {advice['synthetic_rows'] or 'no'} synthetic rows" in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 4
