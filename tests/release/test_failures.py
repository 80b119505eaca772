"""A run that has spent ends in a release, or stops so that it can be resumed with nothing lost."""

import json
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import torch

import dpgen
from dpgen.api import train as train_module
from dpgen.estimation.estimator import Estimator
from dpgen.estimation.surplus import Surplus
from dpgen.release import children, domains, opening, stored
from dpgen.release.config import load_config
from dpgen.release.stages import steps_of
from dpgen.report import tracking
from dpgen.statistics.moments import Moments
from dpgen.synthesizers import BoostedGan, Step, analyses
from dpgen.synthesizers.links.step import Links
from dpgen.synthesizers.moments import SecondMoments
from dpgen.tables.schema import load_schema
from tests.panels import PANEL, panel
from tests.privacy.replayed_runs import UNDECLARED
from tests.support import QUICK, SCHEMA, fixed_key, patients, recomputed_epsilon, words

pytestmark = pytest.mark.leaves_out

FORMULA = "ill ~ age"
DECLARED = QUICK | {"analyses": [{"formula": FORMULA}]}


def fail(*_, **__):
    raise ZeroDivisionError("planted")


@pytest.fixture
def run(train, tmp_path):
    def private(data=None, schema=SCHEMA, **options):
        defaults = {"out": tmp_path / "run", "epsilon": 20, "insecure_noise_seed": None}
        with fixed_key():
            return train(data, schema, **defaults | options)

    return private


def left_out(made):
    return json.loads((made.path / "run.json").read_text())["left_out"]


def check_release(made, name, caplog, fits=True):
    assert name in left_out(made)
    assert any(name.removeprefix("the analysis ") in m and "left out" in m for m in caplog.messages)
    assert name in words(made.path / "report.html")
    found = dpgen.verify(made)
    assert found["problems"] == ([] if fits else [found["misfit"]])
    assert len(made.synthetic) > 100 and len(dpgen.sample(made, 50)) == 50


def kinds_of_step():
    """Each kind once, with the first method that has it."""
    kinds = {}
    for method in "boosted-gan", "pgb-drs", "mwem":
        for step in steps_of(load_config(DECLARED, {"method": method}), load_schema(SCHEMA)):
            kinds.setdefault(type(step), pytest.param(method, step, id=type(step).__name__))
    return list(kinds.values())


@pytest.mark.parametrize("has_spent", [False, True])
@pytest.mark.parametrize(("method", "step"), kinds_of_step())
def test_a_step_that_fails_is_left_out(run, monkeypatch, caplog, method, step, has_spent):
    sound = type(step).run

    def failing(self, fit, data, budget):
        if has_spent:
            columns = data.columns
            sound(self, fit, data, budget)
            data.recode(columns)  # a step changes the bins last of all
        fail()

    monkeypatch.setattr(type(step), "run", failing)
    public = patients(200, seed=1) if step.stage in ("public", "trust") else None
    made = run(real := patients(1500), method=method, config=DECLARED, public=public)
    check_release(made, step.stage, caplog)
    assert set(left_out(made)) <= {step.stage, "boosting", f"the analysis {FORMULA}"}
    assert made.synthetic["age"].mean() == pytest.approx(real["age"].mean(), abs=2)


def test_so_is_one_whose_weights_are_not_numbers(run, monkeypatch, caplog):
    sound = Estimator.finish

    def diverge(estimator):
        sound(estimator)
        estimator.weights = np.nan * estimator.weights

    monkeypatch.setattr(Estimator, "finish", diverge)
    check_release(run(), "marginals", caplog)


@pytest.mark.parametrize(
    ("owner", "function", "name"),
    [(Links, "run", "histories"), (children, "sample", "choosing the rows")],
)
def test_without_its_histories_a_run_writes_a_row_for_each_person(
    run, caplog, owner, function, name
):
    with mock.patch.object(owner, function, fail):
        made = run(panel(300), PANEL)
    check_release(made, name, caplog, fits=False)  # their numbers of rows were measured
    assert made.synthetic["id"].is_unique


@pytest.mark.parametrize(
    ("owner", "function", "name", "schema"),
    [
        (opening, "fit_bins", "smoothing age", SCHEMA),
        (domains, "_with_values", "estimated bounds and categories", UNDECLARED),
        (analyses, "regress", f"the analysis {FORMULA}", SCHEMA),
        (Surplus, "chosen", "choosing the rows", SCHEMA),
    ],
)
def test_any_other_part_that_fails_is_left_out(run, caplog, owner, function, name, schema):
    with mock.patch.object(owner, function, fail):
        made = run(schema=schema, config=DECLARED)
    check_release(made, name, caplog)


@pytest.mark.parametrize(
    ("owner", "function", "names"),
    [
        (stored, "comparisons", ["the fit check", "report.html"]),
        (train_module, "run_page", ["report.html"]),
    ],
)
def test_a_run_ends_without_its_fit_check_or_its_page(run, caplog, owner, function, names):
    with mock.patch.object(owner, function, fail):
        made = run(method="independent")
    assert left_out(made) == names and not (made.path / "report.html").exists()
    assert len(dpgen.sample(made.path, 5)) == 5
    assert all(name in caplog.text for name in names) and "planted" in caplog.text
    assert dpgen.verify(made)["passed"]


def test_an_offline_upload_that_fails_is_only_told(run, monkeypatch, caplog):
    """It comes after the run's last file, so only the log can say so."""
    monkeypatch.setattr(tracking, "_opened", fail)
    made = run(method="independent", wandb="offline")
    assert "W&B could not track offline: planted" in caplog.text
    assert dpgen.verify(made)["passed"] and not left_out(made)


@dataclass
class OwnStep(Step):
    stage, fraction = "own", 0.1

    def run(self, fit, data, budget):
        data.measure(["ill", "ward"], budget)
        return self.mended(fit)

    def mended(self, fit):
        return fit


class OwnMethod(BoostedGan):
    def steps(self):
        return [*super().steps(), OwnStep()]


@pytest.mark.parametrize(
    ("owner", "function", "error", "method"),
    [
        (SecondMoments, "run", MemoryError, None),
        (Estimator, "settle", torch.OutOfMemoryError, None),
        (Surplus, "chosen", OSError, None),
        (OwnStep, "mended", ZeroDivisionError, OwnMethod()),
    ],
)
def test_an_error_of_the_machine_or_the_user_stops_the_run_and_it_resumes(
    run, tmp_path, caplog, owner, function, error, method
):
    with mock.patch.object(owner, function, side_effect=error), pytest.raises(error):
        run(method=method)
    check_resumes(lambda: run(method=method, resume=True), tmp_path / "run", caplog)


def test_so_does_an_error_on_the_real_rows_which_a_release_would_show(run, tmp_path, caplog):
    with mock.patch.object(Moments, "unclipped", fail), pytest.raises(ZeroDivisionError):
        run()
    check_resumes(lambda: run(resume=True), tmp_path / "run", caplog)


def check_resumes(resume, out, caplog):
    assert not (out / "synthetic.csv").exists() and "--resume" in caplog.text
    made = resume()
    assert not left_out(made) and "The stop cost" not in caplog.text
    assert dpgen.verify(made)["passed"]
    assert 0.999 < recomputed_epsilon(made.privacy, [made.privacy["order"]]) / 20 <= 1
