import json
import shutil

import pytest

import dpgen
from dpgen.privacy.table import PrivateTable


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "table.json"


@pytest.fixture
def run(train, ledger):
    defaults = {"method": "independent", "ledger": ledger, "insecure_noise_seed": None}
    return lambda **options: train(**defaults | options)


def test_runs_add_up_to_the_cap_and_no_further(run, ledger, tmp_path):
    run(epsilon=0.1, cap=0.3)
    run(epsilon=0.2)
    book = json.loads(ledger.read_text())
    assert (book["epsilon"], book["delta"]) == pytest.approx((0.3, 2e-5))
    with pytest.raises(dpgen.InputError, match=r"2 run\(s\) have spent epsilon 0.3 of the cap"):
        run(epsilon=0.01, out=tmp_path / "third")
    assert not any(tmp_path.glob("third*"))
    assert json.loads(ledger.read_text()) == book


def test_delta_has_a_cap_too(run):
    run(cap=10, cap_delta=1.5e-5)
    with pytest.raises(dpgen.InputError, match="spent delta 1e-05"):
        run()


def test_a_stopped_run_counts_once_and_its_copy_again(run, ledger, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(PrivateTable, "coded", lambda *_: 1 / 0)
        run(cap=1, out=tmp_path / "run")
    assert json.loads(ledger.read_text())["epsilon"] == 1
    for suffix in ("", ".resume"):
        shutil.copytree(tmp_path / f"run{suffix}", tmp_path / f"copy{suffix}")
    run(cap=1, out=tmp_path / "run", resume=True)
    assert len(json.loads(ledger.read_text())["runs"]) == 1
    with pytest.raises(dpgen.InputError, match="1 more is refused"):
        run(out=tmp_path / "copy", resume=True)


def test_seeded_noise_has_no_epsilon_to_add(run):
    with pytest.raises(dpgen.InputError, match="or with none"):
        run(cap=1, insecure_noise_seed=0)


def test_a_refused_table_costs_nothing(run, ledger):
    with pytest.raises(dpgen.InputError, match="cannot read"):
        run(cap=1, data="absent.csv")
    assert not ledger.exists()


def test_a_ledger_is_never_started_or_raised_by_accident(run, ledger, caplog):
    with pytest.raises(dpgen.InputError, match="Start it with --cap"):
        run()
    with pytest.raises(dpgen.InputError, match="ledger: is required"):
        run(cap=1, ledger=None)
    run(cap=1)
    assert "is a new ledger" in caplog.text
    with pytest.raises(dpgen.InputError, match="fixed it at 1"):
        run(cap=5)
    ledger.write_text("{}")
    with pytest.raises(dpgen.InputError, match="damaged"):
        run(cap=5)
