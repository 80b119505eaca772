import gc
import json
import logging
import os
from contextlib import suppress

import pytest
import yaml
from hypothesis import settings

import dpgen
from dpgen.inference import points
from dpgen.release import folder
from dpgen.synthesizers import steps
from tests.linked_tables import DECLARED, HOSPITAL_PATIENTS, hospital_frames, hospital_schema
from tests.support import QUICK, SCHEMA, fixed_key, patients

os.environ["WANDB_ERROR_REPORTING"] = "false"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

HIDDEN_BY_NOISE = "the values of ", "the analysis "


def pytest_collection_finish():
    """The libraries' objects last, and Python would otherwise search them again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


def _fail_if_left_out(record):
    """Called while the error is handled, so the failure shows its traceback."""
    if any(words in record.getMessage() for words in ("failed and is left", "could not be made")):
        pytest.fail(record.getMessage())
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A run goes on without a step that fails, which would hide bugs from tests and fixtures."""
    names = () if item.get_closest_marker("leaves_out") else (steps.__name__, folder.__name__)
    for name in names:
        logging.getLogger(name).addFilter(_fail_if_left_out)
    try:
        return (yield)
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(_fail_if_left_out)


@pytest.fixture(autouse=True)
def _nothing_left_out_by_other_processes(request):
    own = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    yield
    if own and not request.node.get_closest_marker("leaves_out"):
        for manifest in own.rglob("run.json"):
            with suppress(ValueError, OSError, KeyError, TypeError):  # some tests damage it
                names = json.loads(manifest.read_bytes())["left_out"]
                assert [name for name in names if not name.startswith(HIDDEN_BY_NOISE)] == []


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


@pytest.fixture(scope="session")
def linked_run(tmp_path_factory):
    """The hospital's release, with a holdout and two declared analyses."""
    schema, config = hospital_schema() | {"target": "died"}, QUICK | {"analyses": DECLARED}
    out, data = tmp_path_factory.mktemp("linked") / "run", hospital_frames(HOSPITAL_PATIENTS)
    options = {"epsilon": 4, "holdout": 0.2, "seed": 0, "progress": False}
    with fixed_key():
        return dpgen.train(data, schema, config=config, out=out, **options)


@pytest.fixture
def short_curves(monkeypatch):
    """A learning curve has only its ends and its middle."""
    monkeypatch.setattr(points, "SIZES", 3)


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """The working folder, holding data.csv, schema.yaml and quick.yaml."""
    patients(300).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "schema.yaml").write_text(yaml.safe_dump(SCHEMA, sort_keys=False))
    (tmp_path / "quick.yaml").write_text(yaml.safe_dump(QUICK))
    monkeypatch.chdir(tmp_path)
    return tmp_path
