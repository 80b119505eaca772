import pandas as pd
import pytest

import dpgen
from dpgen.cli.main import main
from dpgen.privacy.ledger import Ledger
from tests.support import SCHEMA, patients

FLAGS = "train --data data.csv --schema schema.yaml --epsilon 1 --out new/run --dry-run"


def test_a_dry_run_shows_the_plan_and_spends_and_writes_nothing(workdir, capsys, monkeypatch):
    monkeypatch.delattr(Ledger, "charge")
    before = set(workdir.rglob("*"))
    more = "--holdout 0.2 --ledger table.json --cap 1 --wandb offline"
    assert main(f"{FLAGS} {more}".split()) == 0
    assert set(workdir.rglob("*")) == before
    shown = capsys.readouterr().out
    assert all(
        text in shown
        for text in ("240 rows", "gan          4.5%", "Expected time", "Expected memory")
    )


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--data schema.yaml", "has no column"),
        ("--out data.csv", "never overwritten"),
        ("--out data.csv/run", "cannot write"),
        ("--ledger table.json --cap 0.5", "is refused"),
        ("--method laplace", "laplace needs"),
    ],
)
def test_a_dry_run_refuses_what_a_run_would(workdir, capsys, more, message):
    assert main(f"{FLAGS} {more}".split()) == 2
    assert message in capsys.readouterr().err


def test_a_dry_run_warns_of_swamping(tmp_path, caplog):
    wide = pd.DataFrame({f"c{at}": [0, 1] * 75 for at in range(60)})
    schema = {"columns": {name: {"type": "category", "values": [0, 1]} for name in wide}}
    narrow = dpgen.dry_run(patients(500), SCHEMA, epsilon=1, out=tmp_path)
    assert "swamp" not in caplog.text
    plan = dpgen.dry_run(wide, schema, epsilon=0.5, out=tmp_path)
    assert "Noise will swamp" in caplog.text
    assert plan.seconds > narrow.seconds
    assert plan.gigabytes > narrow.gigabytes


@pytest.mark.parametrize(("delta", "warned"), [(None, False), (2e-5, True)])
def test_only_a_delta_over_the_default_is_called_large(caplog, delta, warned):
    dpgen.dry_run(patients(12_000), SCHEMA, epsilon=1, delta=delta)
    assert ("delta" in caplog.text) == warned
