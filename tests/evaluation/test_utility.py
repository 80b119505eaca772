import json
import subprocess
import sys

import pandas as pd
import pytest

import dpgen
from tests.support import SCHEMA, SHARED, needs_shared, patients


def test_marginal_errors_of_a_broken_link():
    schema = {"columns": {name: {"type": "category", "values": [0, 1]} for name in "ab"}}
    real = pd.DataFrame({"a": [0, 1], "b": [0, 1]})
    result = dpgen.utility(pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}), schema, data=real)
    errors = result.marginals[["ways", "columns", "error"]]
    assert errors.to_numpy().tolist() == [[1, "a", 0], [1, "b", 0], [2, "a × b", 0.5]]
    assert result.prediction is None
    assert (result.overall["workload_max_error"], result.overall["workload_mean_error"]) == (
        0.25,
        0.25,
    )


def test_a_parity_workload_and_a_runs_own_workload_are_scored(train):
    schema = {"columns": {name: {"type": "category", "values": [0, 1]} for name in "ab"}}
    real, config = (
        pd.DataFrame({"a": [0, 1] * 500, "b": [0, 1] * 500}),
        {"workload": {"kind": "parities"}},
    )
    run = train(real, schema, method="independent", config=config, epsilon=50)
    assert dpgen.utility(run, data=real).overall["workload_max_error"] == pytest.approx(
        0.5, abs=0.03
    )
    assert (
        dpgen.utility(real, schema, data=real, config=config).overall["workload_max_error"] < 1e-9
    )


def test_the_pmse_ratio_and_regressions_tell_real_rows_from_shuffled_columns():
    real, fresh = patients(2000), patients(2000, 2)
    shuffled = fresh.apply(
        lambda column: column.sample(frac=1, random_state=sum(column.name.encode())).values
    )
    good, bad = (
        dpgen.utility(rows, SCHEMA, data=real, test=patients(500, 1)) for rows in (fresh, shuffled)
    )
    assert good.overall["pmse_ratio"] == pytest.approx(1, abs=0.3)
    assert bad.overall["pmse_ratio"] > 2
    near, far = (r.regressions.set_index(["column", "trained_on"])["rmse"] for r in (good, bad))
    assert near["age", "synthetic"] == pytest.approx(near["age", "real"], rel=0.02)
    assert far["age", "synthetic"] > 1.1 * far["age", "real"]
    scores = good.prediction.query("trained_on != 'independent'")
    assert (scores[["accuracy", "pr_auc"]] > 0.65).all(axis=None)


def test_prediction_tells_good_rows_from_rows_of_one_class():
    def aurocs(synthetic):
        scores = dpgen.utility(synthetic, SCHEMA, data=patients(500), test=patients(500, 1))
        return scores.prediction.groupby("trained_on")["auroc"].min()

    assert (aurocs(patients(500, 2))[["real", "synthetic"]] > 0.75).all()
    assert aurocs(patients(500, 2).assign(ill="no"))["synthetic"] == 0.5


def test_results_from_real_rows_are_marked_and_kept_out_of_a_run(train, tmp_path):
    run = train(method="independent")
    dpgen.utility(run.synthetic, SCHEMA, data=patients(500), out=tmp_path / "scores")
    assert "not differentially private" in (tmp_path / "scores/NOT_PRIVATE.txt").read_text()
    for out, message in [(run.path / "a/b", "in a run folder"), (tmp_path / "scores", "exists")]:
        with pytest.raises(dpgen.InputError, match=message):
            dpgen.utility(run.synthetic, SCHEMA, data=patients(500), out=out)
    assert not (run.path / "a").exists()


@needs_shared
def test_the_scores_agree_with_the_independent_referee():
    folder = SHARED / "data/titanic"
    other = folder / "test.csv"
    command = [sys.executable, SHARED / "tools/referee.py", folder, other]
    expected = json.loads(subprocess.check_output(command))
    result = dpgen.utility(other, folder / "schema.yaml", data=folder / "train.csv", test=other)
    errors = result.marginals.groupby("ways")["error"].mean().tolist()
    assert errors == pytest.approx([expected[f"tvd{ways}"] for ways in (1, 2, 3)], abs=1e-4)
    aurocs = result.prediction.query("trained_on == 'synthetic' and model != 'random_forest'")[
        "auroc"
    ].tolist()
    assert aurocs == pytest.approx([expected["auc_logit"], expected["auc_gbm"]], abs=0.01)


@pytest.mark.parametrize("shown", [True, False])
def test_progress_is_shown_unless_it_is_switched_off(capsys, shown):
    schema = {"columns": {"age": SCHEMA["columns"]["age"]}}
    dpgen.utility(patients(50), schema, data=patients(50, seed=1), progress=shown)
    assert ("utility    100%" in capsys.readouterr().err) == shown
