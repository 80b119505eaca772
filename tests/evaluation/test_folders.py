from unittest import mock

import pandas as pd
import pytest

import dpgen
from dpgen.evaluation import folders
from dpgen.evaluation.folders import ResultsFolder
from tests.support import SCHEMA, patients


@pytest.mark.parametrize("table", [{"term": ["age", "=cmd()"]}, {"=cmd()": [1]}])
def test_a_formula_in_results_keeps_its_spelling_with_a_warning(tmp_path, caplog, table):
    folder = ResultsFolder(tmp_path, ["plain.csv", "odd.csv"], saw_real_rows=False)
    folder.write(pd.DataFrame({"term": ["age"], "mean": [-5.0]}), pd.DataFrame(table))
    assert "=cmd()" in (tmp_path / "odd.csv").read_text().splitlines()
    (warning,) = caplog.messages
    assert "odd.csv: a spreadsheet would run '=cmd()'" in warning


def test_a_failed_write_can_be_tried_again(tmp_path, monkeypatch):
    def write():
        ResultsFolder(tmp_path, ["first", "second"], saw_real_rows=True).write(b"1", {})

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(folders, "write_json", mock.Mock(side_effect=OSError("disk full")))
        write()
    write()
    assert {path.name for path in tmp_path.iterdir()} == {"NOT_PRIVATE.txt", "first", "second"}


def test_the_rows_that_are_fitted_are_refused_as_test_rows(workdir):
    with pytest.raises(dpgen.InputError, match="test: holds the same rows as --real"):
        dpgen.trajectory(patients(50), SCHEMA, real="data.csv", test="data.csv", out="out")
    assert not (workdir / "out").exists()
