import pytest

import dpgen
from dpgen.cli.main import main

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


def test_a_launchers_copies_are_refused_before_any_spends(workdir, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert main(TRAIN.split()) == 2
    assert "2 copies" in capsys.readouterr().err
    assert not (workdir / "run").exists()
