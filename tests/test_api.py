import re
import subprocess
import sys

import pytest

import dpgen
from dpgen.release._config import load_config
from dpgen.release._methods import METHODS
from tests.support import ROOT


def test_the_public_names_are_these_and_all_resolve():
    functions = {"train", "load", "sample", "fit", "trajectory", "score", "study", "utility"}
    functions |= {"draft_schema", "dry_run", "audit", "verify"}
    results = {"Plan", "Run", "Fit", "Trajectory", "Study", "Utility"}
    assert set(dpgen.__all__) == functions | results | {"InputError"}
    assert all(callable(getattr(dpgen, name)) for name in dpgen.__all__)


def test_the_command_line_starts_without_heavy_imports():
    code = "import sys, dpgen.cli._main; print({'torch', 'pandas', 'wandb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize("method", METHODS)
def test_each_method_has_a_config_that_spells_out_its_defaults(method):
    config = load_config(ROOT / "configs" / f"{method}.yaml", {})
    assert config.budget.model_dump(exclude_none=True) == METHODS[method].shares
    assert config == load_config({"method": method, "budget": config.budget.model_dump()}, {})


def test_the_manuals_python_example_runs(tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example, names)
    assert len(names["more"]) == 500
    assert names["result"].advice["scored_on"] == "cross-validation"
