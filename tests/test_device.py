import json
import subprocess
import sys

import pytest
import torch

import dpgen
from dpgen.cli.main import main
from dpgen.common.device import working_device
from tests.support import ROOT

TRAIN = "train --data data.csv --schema schema.yaml --epsilon 1 --out run"


@pytest.mark.parametrize("device", ["cuda:0,cuda:1", "0,1", "2", "cuda:1"])
def test_numbered_devices_are_refused_with_the_way_to_choose_one(workdir, capsys, device):
    assert main([*TRAIN.split(), "--device", device]) == 2
    said = capsys.readouterr().err
    assert said.startswith("error: --device:")
    assert "one run stays on one device" in said
    assert not (workdir / "run").exists()


@pytest.mark.parametrize("config", [{"devices": 2}, {"strategy": "ddp"}, {"device": [0, 1]}])
def test_a_config_cannot_spread_a_run(train, config):
    with pytest.raises(dpgen.InputError, match="one run stays on one device"):
        train(config=config)


@pytest.mark.parametrize("method", ["independent", "laplace"])
@pytest.mark.parametrize("variable", ["WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"])
def test_a_launchers_copies_are_refused_before_any_spends(
    workdir, monkeypatch, capsys, method, variable
):
    monkeypatch.setenv(variable, "4")
    assert main([*TRAIN.split(), "--method", method]) == 2
    assert f"{variable} is 4" in capsys.readouterr().err
    assert not (workdir / "run").exists()


def test_a_launcher_of_one_copy_is_accepted(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "1")
    monkeypatch.setenv("PMI_RANK", "0")
    assert working_device("cpu") == "cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where CUDA fails")
def test_a_gpu_that_is_listed_and_fails_is_found_before_spending(workdir, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(dpgen.InputError, match="lists a GPU, but it fails"):
        dpgen.train("data.csv", "schema.yaml", epsilon=1, out="run", device="cuda")
    assert not list(workdir.glob("run*"))
    assert working_device("auto") == "cpu"
    assert "uses the CPU" in caplog.text


def test_runs_on_a_second_device_mix_nothing_and_their_steps_neither_wait_nor_grow():
    command = [sys.executable, "-m", "tests.second_device", "4", "12"]
    counts = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert "boosted-gan" in counts
    for narrow, wide in counts.values():
        assert narrow == wide
        assert narrow["operations"] > 100 and narrow["waits"] == 0
        assert narrow["uploads"] == 1  # the batch's rows
