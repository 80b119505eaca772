import os

import pytest
import yaml
from hypothesis import settings

import dpgen
from tests.support import QUICK, SCHEMA, patients

os.environ["WANDB_ERROR_REPORTING"] = "false"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def train(tmp_path):
    """A quick, repeatable run into a fresh folder."""
    folders = (tmp_path / f"run-{number}" for number in range(100))

    def run(data=None, schema=SCHEMA, **options):
        defaults = {"epsilon": 1, "config": QUICK, "seed": 0, "insecure_noise_seed": 0}
        if options.get("method") == "pmw-pub":
            defaults["public"] = patients(100, seed=9)
        options = defaults | {"out": next(folders), "progress": False} | options
        return dpgen.train(patients(500) if data is None else data, schema, **options)

    return run


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """The working folder, holding data.csv, schema.yaml and quick.yaml."""
    patients(300).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "schema.yaml").write_text(yaml.safe_dump(SCHEMA, sort_keys=False))
    (tmp_path / "quick.yaml").write_text(yaml.safe_dump(QUICK))
    monkeypatch.chdir(tmp_path)
    return tmp_path
