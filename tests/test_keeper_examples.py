import ast
import importlib
import random
import re
import runpy
from types import SimpleNamespace

import pandas as pd
import pytest

import dpgen
from dpgen.privacy import curator
from tests.support import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_imports_only_public_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dpgen"):
            public = importlib.import_module(node.module).__all__
            assert {name.name for name in node.names} <= set(public)


@pytest.mark.parametrize("name", ["own_synthesizer", "own_networks"])
def test_an_example_learns_a_dependence_and_verifies(name, tmp_path, monkeypatch):
    keys = SimpleNamespace(randbits=random.Random(0).getrandbits)
    monkeypatch.setattr(curator, "secrets", keys)
    monkeypatch.setattr("secrets.randbits", keys.randbits)
    monkeypatch.chdir(tmp_path)
    run = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")["run"]
    assert dpgen.verify(run)["passed"]
    assert run.synthetic["age"].corr(run.synthetic["yrs_married"]) > 0.5  # it is really 0.89
    if name == "own_networks":
        curves = pd.read_csv("logs/lightning_logs/version_0/metrics.csv")
        assert curves[["generator_loss", "weight_norm"]].count().tolist() == [200, 200]
        assert "boosting" in {spend["stage"] for spend in run.privacy["spends"]}
    else:
        assert run.privacy["custom_code"] == {"synthesizer": "Tree(rows=20000, selection=0.2)"}


def test_the_manuals_synthesizer_and_module_train(train):
    names = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S):
        if "dpgen.synthesizers" in code or "dpgen.gan" in code:
            exec(code, names)
    assert len(train(method=names["WholeTable"](), rows=9).synthetic) == 9
    assert train(method="dpgan", module=names["PlainSgd"]).steps == (3, 8, 12)
