"""W&B is only ever run offline here, and judged by what it stored."""

import json
import os
import socket
import struct
import subprocess
import sys
from unittest import mock

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from dpgen._progress import Progress
from dpgen.report import _tracking
from tests.support import ROOT

FILE_HEADER, CHUNK_HEADER, BLOCK = 7, 7, 2**15
WHOLE, LAST = 1, 4


def records(path):
    """The records of a .wandb file, which is a LevelDB log."""
    content, at, parts = path.read_bytes(), FILE_HEADER, b""
    while at + CHUNK_HEADER <= len(content):
        if (room := BLOCK - at % BLOCK) < CHUNK_HEADER:
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        at += CHUNK_HEADER + length
        parts += content[at - length : at]
        if kind in (WHOLE, LAST):
            yield Record.FromString(parts)
            parts = b""


def run_training(workdir, *flags):
    (workdir / "data.csv").rename("canary.csv")
    with (workdir / "canary.csv").open("a") as file:
        file.write("117,no,,North,no\n")
    files = "--data canary.csv --schema schema.yaml --config quick.yaml --out run --epsilon 1"
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", *files.split(), *flags]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("WANDB")}
    environment |= {f"WANDB_{kind}_DIR": str(workdir / kind) for kind in ("CACHE", "CONFIG")}
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True)


def test_offline_tracking_stores_dp_values_and_nothing_else(workdir):
    assert "clamped" in run_training(workdir, "--wandb", "offline").stderr
    (stored,) = workdir.glob("wandb/offline-run-*/*.wandb")
    found = list(records(stored))
    assert {record.WhichOneof("record_type") for record in found} <= {
        "header", "run", "history", "summary", "telemetry", "exit", "footer"
    }  # fmt: skip
    for secret in ("canary", "clamped", "train.py", str(ROOT), str(workdir), socket.gethostname()):
        assert secret not in "".join(map(str, found))
    assert list((stored.parent / "files").iterdir()) == []

    history = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in found
        if record.HasField("history")
    ]
    assert set().union(*history) == {
        "_step", "_runtime", "_timestamp", "stage", "epsilon", "count/noisy_rows",
        "gan/generator_loss", "boosting/discriminator", "marginals/noisy_error",
    }  # fmt: skip
    spent = [point["epsilon"] for point in history]
    assert spent == sorted(spent)
    assert spent[-1] == pytest.approx(1, abs=1e-4)


def test_tracking_is_off_by_default_and_wandb_is_not_imported(workdir):
    imports = run_training(workdir).stderr.splitlines()
    assert any(line.endswith(" lightning") for line in imports)
    assert not any(line.endswith(" wandb") for line in imports)
    assert not (workdir / "wandb").exists()


def test_without_a_login_it_falls_back_to_offline_and_sends_only_listed_values(monkeypatch, caplog):
    run = mock.Mock()
    init = mock.Mock(side_effect=[wandb.errors.UsageError("no key"), run])
    monkeypatch.setattr(wandb, "init", init)
    with _tracking.tracking("online", {}) as watch:
        watch(Progress("gan", 1, 1, 0.5, {"generator_loss": 0.7, "real_loss": 0.1}))
        assert not init.called, "W&B would time the steps"
    assert [call.kwargs["mode"] for call in init.call_args_list] == ["online", "offline"]
    assert "wandb sync" in caplog.text
    assert [key for key in run.log.call_args.args[0] if "loss" in key] == ["gan/generator_loss"]
