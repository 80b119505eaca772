import numpy as np
import pytest

import dpgen
from dpgen.evaluation import _logistic_study
from dpgen.evaluation._bart import bart_risks
from dpgen.evaluation._gaussian_study import scores
from dpgen.evaluation._study_config import load_study
from dpgen.learning._gaussian import Predictive
from tests.support import QUICK, ROOT, SCHEMA, patients

LOGISTIC = {
    "study": "logistic",
    "epsilons": [50],
    "real_rows": [15],
    "splits": 2,
    "train": QUICK,
    "trajectory": {"losses": ["naive", "beta"], "repeats": 2, "max_rows": 100},
}


@pytest.mark.parametrize("path", sorted((ROOT / "configs/studies").iterdir()), ids=lambda p: p.name)
def test_each_config_loads_and_gives_its_own_command(path):
    assert f"study: {load_study(path).study}" in path.read_text()
    assert f"--config configs/studies/{path.name}" in path.read_text()


def test_the_gaussian_study_shows_all_three_shapes(tmp_path):
    config = {"study": "gaussian", "epsilons": [0.5, 8, 100], "real_rows": 4, "repeats": 25}
    config |= {"max_rows": 200, "models": [{"loss": "naive"}]}
    summary = dpgen.study(config, out=tmp_path, progress=False).summary
    assert summary["shape"].tolist()[::2] == ["only_hurts", "always_helps"]
    assert {path.name for path in tmp_path.iterdir()} == {"study.csv", "summary.csv", "study.png"}
    turning = config | {"epsilons": [5], "models": [{"loss": "beta"}], "max_rows": 400}
    assert dpgen.study(turning, progress=False).summary["shape"].tolist() == ["turns"]


def test_the_distances_of_a_shifted_normal_are_the_known_ones():
    found = scores(Predictive(np.array([2.0]), np.ones(1), np.ones(1)), test=np.array([2.0]))
    assert found == pytest.approx({"log_score": 0.919, "kl": 2.003, "wasserstein": 2}, abs=0.005)


def test_the_logistic_study_is_marked_and_trains_on_no_row_that_it_scores(tmp_path, monkeypatch):
    seen = {}

    def spy(name):
        original = getattr(_logistic_study, name)

        def call(*arguments):
            seen[name] = arguments
            return original(*arguments)

        monkeypatch.setattr(_logistic_study, name, call)

    spy("scratch_run")
    spy("loss_curves")
    rows = patients(600).assign(id=range(600))
    schema = SCHEMA | {
        "columns": SCHEMA["columns"] | {"id": {"type": "integer", "min": 0, "max": 600}}
    }
    result = dpgen.study(LOGISTIC | {"bart": True}, data=rows, schema=schema, out=tmp_path)
    parts = seen["scratch_run"][0], *seen["loss_curves"][1:3]
    assert sorted(np.concatenate([part.column("id") for part in parts])) == list(range(600))
    assert result.summary["loss"].tolist() == ["naive", "beta", "bart"]
    assert np.isfinite(result.results["log_score"]).all()
    assert (tmp_path / "NOT_PRIVATE.txt").exists()


def test_bart_finds_what_no_line_can():
    rows = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    risks = bart_risks(rows, np.abs(rows[:, 0]) > 0.5, np.array([[-0.9], [0.0], [0.9]]), seed=0)
    np.testing.assert_allclose(risks, [1, 0, 1], atol=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"real_rows": [90]}, "too few"),
        ({"train": {"epsilon": 1}}, "epsilon cannot be set here"),
        ({"epsilons": [0]}, "epsilons"),
        ({"split": 3}, "Did you mean 'splits'"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(tmp_path, change, message):
    with pytest.raises(dpgen.InputError, match=message):
        dpgen.study(LOGISTIC | change, data=patients(100), schema=SCHEMA, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


COMPARISON = {"study": "comparison", "epsilons": [0.05, 50], "repeats": 1, "regressions": ["age"]}


@pytest.mark.parametrize("scatter", [None, ["age", "packs"]])
def test_a_comparison_scores_each_variant_at_each_epsilon(tmp_path, scatter):
    variants = {
        "public": {"method": "pmw-pub", "public": True},
        "$bare$": QUICK | {"method": "dpgan", "non_private": True},
    }
    config = COMPARISON | {"variants": variants, "scatter": scatter}
    config["public"] = {"column": "ward", "values": ["007"]}
    summary = dpgen.study(config, data=patients(900), schema=SCHEMA, out=tmp_path).summary
    assert summary["variant"].tolist() == ["real rows", "public", "public", "$bare$"]
    assert summary["workload_max_error"][1] > 2 * summary["workload_max_error"][2]
    assert summary[["logistic_auroc", "rmse_age"]].notna().all(axis=None)
    assert (tmp_path / "NOT_PRIVATE.txt").exists()


def test_a_variant_that_cannot_run_is_refused_before_any_does():
    variants = {"fine": {}, "lacking": {"method": "pmw-pub"}}
    with pytest.raises(dpgen.InputError, match=r"variant 'lacking'.*needs a public table"):
        dpgen.study(COMPARISON | {"variants": variants}, data=patients(50), schema=SCHEMA)
