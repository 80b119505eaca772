import dataclasses
import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

import dpgen
from dpgen.cli.main import main
from dpgen.common import files
from dpgen.estimation import calibration
from dpgen.privacy.curator import Curator
from dpgen.privacy.handle import PrivateUnits
from dpgen.privacy.holdout import Holdout
from dpgen.privacy.ledger import Ledger
from dpgen.privacy.mechanisms import Exponential, Gaussian, SubsampledGaussian
from dpgen.privacy.table import PrivateTable
from dpgen.release import opening, request
from dpgen.release.recovery import Recovery
from dpgen.statistics.histogram import Histogram
from dpgen.synthesizers import gan_steps
from tests.linked_tables import hospital_frames, hospital_schema
from tests.panels import PANEL, panel
from tests.support import QUICK, ROOT, SCHEMA, fixed_key, patients, recomputed_epsilon


class Disk:
    """Fails every write from a chosen one on, so the files stay as a kill would leave them."""

    def __init__(self, monkeypatch):
        self.writes, self.room, sync = 0, np.inf, files.os.fsync

        def fsync(descriptor):
            self.writes += 1
            if self.writes > self.room:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(files.os, "fsync", fsync)

    def fills_during(self, action, room):
        self.writes, self.room = 0, room
        with pytest.raises((OSError, dpgen.InputError), match="No space"):
            action()
        self.room = np.inf


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def run(train, out):
    return lambda *given, **options: train(
        *given, **{"out": out, "seed": None, "insecure_noise_seed": None} | options
    )


@pytest.fixture
def drawn(monkeypatch, out):
    """The cost of all noise that is really drawn, each time checked against the file on disk."""
    costs, order = [], Ledger(1, 1e-5).order

    def watch(kind, name):
        method = getattr(kind, name)

        def watched(self, *arguments):
            costs.append(self.cost(order))
            on_disk = Ledger.resumed(json.loads((out / "privacy.json").read_text()))
            assert sum(costs) <= on_disk.spent * (1 + 1e-12)
            return method(self, *arguments)

        monkeypatch.setattr(kind, name, watched)

    watch(Gaussian, "perturb")
    watch(Exponential, "choose")
    watch(SubsampledGaussian, "sample")
    return costs


def interrupt_at(monkeypatch, *questions):
    asked, answer = [], Curator._answer

    def interrupted(self, question, draw):
        asked.append(question)
        if len(asked) in questions:
            raise KeyboardInterrupt
        return answer(self, question, draw)

    monkeypatch.setattr(Curator, "_answer", interrupted)


@fixed_key()  # the number of writes follows the noise
def test_a_stop_at_any_write_resumes_within_epsilon(run, out, disk, drawn):
    run()
    writes = disk.writes
    for room in np.linspace(2, writes - 2, 12).astype(int):
        shutil.rmtree(out)
        drawn.clear()
        disk.fills_during(run, room)
        assert not (out / "synthetic.csv").exists() or pd.read_csv(out / "synthetic.csv").size
        assert bool(drawn) == Recovery(out).exists == out.exists()
        resumed = run(resume=bool(drawn))
        assert resumed.privacy["private"]
        assert recomputed_epsilon(resumed.privacy, [resumed.privacy["order"]]) <= 1
        assert sum(drawn) <= Ledger(1, 1e-5).rho * (1 + 1e-6)
        assert len(resumed.synthetic) == resumed._stored.noisy_rows
        assert [path.name for path in out.parent.iterdir()] == ["run"]


def test_stop_after_stop_stays_within_epsilon(run, disk, drawn, caplog):
    disk.fills_during(run, 30)
    for _ in range(3):
        disk.fills_during(lambda: run(resume=True), 24)
    privacy = run(resume=True).privacy
    assert sum(spend["stage"] == "reserved" for spend in privacy["spends"]) == 4
    assert 0.999 < recomputed_epsilon(privacy, [privacy["order"]]) <= 1
    assert "The stop cost" in caplog.text


@pytest.mark.parametrize("method", ["boosted-gan", "pategan", "mwem", "fem", "privbayes"])
def test_an_interrupt_loses_nothing(run, out, monkeypatch, caplog, method):
    whole = run(method=method, out=out.with_name("whole"), seed=1, insecure_noise_seed=1)
    asked = sum(spend["count"] for spend in whole.privacy["spends"])
    interrupt_at(monkeypatch, asked - 1)
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        run(method=method, seed=1, insecure_noise_seed=1)
    assert "--resume" in caplog.text
    assert signal.getsignal(signal.SIGINT) is handler
    resumed = run(method=method, seed=1, insecure_noise_seed=1, resume=True)
    assert resumed.privacy == whole.privacy
    assert "The stop cost" not in caplog.text
    first, again = (made._stored.marginals[0].sums for made in (whole, resumed))
    assert (first == again).all()


def test_a_run_that_asks_other_questions_pays_again_within_epsilon(run, monkeypatch, drawn, caplog):
    interrupt_at(monkeypatch, 12)
    with pytest.raises(KeyboardInterrupt):
        run()
    monkeypatch.setattr(Histogram, "role", property(lambda self: f"another of {self.column}"))
    assert recomputed_epsilon(run(resume=True).privacy) <= 1
    assert sum(drawn) <= Ledger(1, 1e-5).rho * (1 + 1e-6)
    assert "The stop cost" in caplog.text


@pytest.mark.parametrize(("format_version", "version"), [(1, "0.1.0"), (2, "9.9.9")])
def test_a_run_that_another_release_began_is_left_for_that_release(
    run, out, monkeypatch, format_version, version
):
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        run()
    path = Recovery(out).path / "state.json"
    state = json.loads(path.read_text()) | {"format_version": format_version}
    state["inputs"]["dpgen's version"] = version
    path.write_text(json.dumps(state))

    def files_there():
        return {path: path.read_bytes() for path in out.parent.rglob("*.*") if path.is_file()}

    before = files_there()
    with pytest.raises(dpgen.InputError, match=f"begun by dpgen {version}.*release that began it"):
        run(resume=True)
    assert files_there() == before


def test_stored_counts_keep_their_own_edges(run, monkeypatch, caplog):
    measured, measure = [], PrivateUnits.measure

    def with_other_edges(self, statistic, budget):
        if isinstance(statistic, Histogram) and resumed:
            statistic = dataclasses.replace(statistic, edges=np.delete(statistic.edges, 1))
        measured.append(measure(self, statistic, budget))
        return measured[-1]

    monkeypatch.setattr(PrivateUnits, "measure", with_other_edges)
    interrupt_at(monkeypatch, 3)
    resumed = False
    with pytest.raises(KeyboardInterrupt):
        run(method="independent")
    first, resumed = measured[1], True
    stored = run(method="independent", resume=True)._stored.measurements[1]
    assert np.array_equal(stored.statistic.edges, first.statistic.edges)
    assert np.array_equal(stored.sums, first.sums)
    assert "The stop cost" not in caplog.text


def test_an_older_statement_does_not_get_newer_answers_free(run, out, monkeypatch):
    interrupt_at(monkeypatch, 3, 15)
    with pytest.raises(KeyboardInterrupt):
        run()
    backup = (out / "privacy.json").read_bytes()
    with pytest.raises(KeyboardInterrupt):
        run(resume=True)
    (out / "privacy.json").write_bytes(backup)
    with pytest.raises(dpgen.InputError, match=r"answers that the run's privacy\.json does not"):
        run(resume=True)


def test_a_run_is_never_resumed_without_its_lock(run, out, disk):
    disk.fills_during(run, 20)
    with pytest.raises(dpgen.InputError, match="another run is writing"):
        Recovery(out).read()


def test_the_same_rows_stay_held_out(run, out, disk, monkeypatch):
    trained, handle = [], PrivateTable.handle

    def watched(self, device):
        trained.append(self._units.values)
        return handle(self, device)

    monkeypatch.setattr(PrivateTable, "handle", watched)
    disk.fills_during(lambda: run(holdout=0.5), 30)
    stored = run(holdout=0.5, resume=True)._stored
    held = Holdout(out.with_suffix(".holdout"))
    assert np.array_equal(*trained, equal_nan=True)
    assert (len(trained[0]) + len(held._table), held.name) == (500, stored.holdout)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": patients(500).assign(age=50)}, "the table"),
        ({"data": patients(500)[1:]}, "the table"),
        ({"schema": SCHEMA | {"positive": "no"}}, "the schema"),
        ({"epsilon": 2}, "epsilon"),
        ({"holdout": 0.1}, "holdout"),
        ({"config": QUICK | {"marginals": {"rounds": 9}}}, "marginals"),
        ({"insecure_noise_seed": 1}, "insecure_noise_seed"),
    ],
)
def test_other_inputs_are_refused_and_cost_nothing(run, out, disk, change, named):
    disk.fills_during(run, 20)
    before = (out / "privacy.json").read_bytes()
    with pytest.raises(dpgen.InputError, match=f"{named} is not as it was"):
        run(resume=True, **change)
    assert (out / "privacy.json").read_bytes() == before
    assert Recovery(out).exists


def test_what_recognises_the_table_is_not_published(run, out, disk):
    disk.fills_during(run, 20)
    with (recovery := Recovery(out)).locked():
        state = recovery.read()
    assert Recovery(out).path.stat().st_mode & 0o777 == 0o700
    published = b"".join(path.read_bytes() for path in run(resume=True).path.rglob("*.*"))
    assert state.inputs["the table"].encode() not in published
    assert str(state.split_key).encode() not in published


def test_what_cannot_resume_gets_an_account(run, out, disk):
    with pytest.raises(dpgen.InputError, match="nothing was spent"):
        run(resume=True)
    disk.fills_during(run, 20)
    with pytest.raises(dpgen.InputError, match="Add --resume"):
        run()
    with Recovery(out).locked(), pytest.raises(dpgen.InputError, match="another run is writing"):
        run(resume=True)
    (out / "privacy.json").rename(out / "moved")
    with pytest.raises(dpgen.InputError, match=r"privacy\.json is missing"):
        run(resume=True)
    (out / "moved").rename(out / "privacy.json")
    Recovery(out).remove()
    with pytest.raises(dpgen.InputError, match=r"is gone\. It has spent up to epsilon 1"):
        run(resume=True)


def test_laplace_is_on_record_before_its_noise(run, disk):
    options = {"schema": {"columns": {"age": SCHEMA["columns"]["age"]}}, "method": "laplace"}
    disk.fills_during(lambda: run(**options), 6)
    with pytest.raises(dpgen.InputError, match=r"in one step\. It has spent up to epsilon 1"):
        run(resume=True, **options)


def test_a_finished_run_is_left_alone(run):
    first = run().synthetic
    pd.testing.assert_frame_equal(run(resume=True).synthetic, first)
    with pytest.raises(dpgen.InputError, match="epsilon is not as it was"):
        run(resume=True, epsilon=2)


def test_resuming_a_finished_run_says_what_was_checked_and_claims_no_write(workdir, capsys):
    command = "train --schema schema.yaml --epsilon 1 --method independent --out run --quiet --data"
    assert main([*command.split(), "data.csv"]) == 0
    capsys.readouterr()
    assert main([*command.split(), "absent.csv", "--resume"]) == 0
    said = "".join(capsys.readouterr())
    assert "The table was not read" in said and "Wrote" not in said


def test_a_run_resumes_on_another_device(run, out, monkeypatch):
    """The first run stops at its second question, before anything would reach a GPU."""
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(request, "working_device", lambda name: "cuda")
        interrupt_at(patch, 2)
        run(device="cuda")
    assert "device: cuda" in (out / "config.yaml").read_text()
    assert dpgen.verify(run(device="cpu", resume=True).path)["passed"]
    assert "device: cpu" in (out / "config.yaml").read_text()


def test_rows_that_a_killed_save_left_are_removed(run, out, monkeypatch):
    replace, unlink = Path.replace, Path.unlink

    def killed(scratch, target):
        if target.suffix != ".holdout":
            return replace(scratch, target)
        # After a kill nothing is tidied.
        monkeypatch.setattr(Path, "unlink", mock.Mock(side_effect=OSError("killed")))
        raise OSError("killed")

    monkeypatch.setattr(Path, "replace", killed)
    with pytest.raises(OSError, match="killed"):
        run(holdout=0.5, method="independent")
    assert list(out.parent.glob(".*.partial"))
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(Path, "unlink", unlink)
    run(holdout=0.5, method="independent", resume=True)
    assert sorted(path.name for path in out.parent.iterdir()) == ["run", "run.holdout"]


def test_a_killed_process_resumes(workdir):
    flags = "--data data.csv --schema schema.yaml --epsilon 1 --method dpgan --out run --quiet"
    (workdir / "long.yaml").write_text("{gan: {steps: 300}, boosting: {pool_rows: 1000}}")
    command = [sys.executable, ROOT / "train.py", *flags.split(), "--config", "long.yaml"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(workdir.glob("run/checkpoints/step*")):
            time.sleep(0.01)
        process.kill()
    assert not (workdir / "run/synthetic.csv").exists()
    subprocess.run([*command, "--resume"], check=True)
    privacy = dpgen.load("run").privacy
    assert "reserved" in {spend["stage"] for spend in privacy["spends"]}
    assert recomputed_epsilon(privacy) <= 1


def computing_differently(patch):
    """As on another device, every fitted weight and every draw of a network comes out otherwise."""
    rng, step, seeded = np.random.default_rng(1), calibration.newton_step, torch.Generator

    def other_step(*given):
        change, logs = step(*given)
        return change, logs + logs.new_tensor(rng.normal(0, 0.05, len(logs)))

    def other_bins(*given):
        bins = fit_bins(*given)
        return dataclasses.replace(bins, starts=np.delete(bins.starts, 1))

    fit_bins = opening.fit_bins
    patch.setattr(calibration, "newton_step", other_step)
    patch.setattr(opening, "fit_bins", other_bins)
    patch.setattr(gan_steps, "torch_rng", lambda _, device: seeded(device).manual_seed(7))


@pytest.mark.parametrize(
    "stage", ["marginals", "shapes", "moments", "analyses", "histories", "links"]
)
def test_a_late_stop_loses_no_answer_though_all_computing_then_differs(
    run, out, monkeypatch, caplog, stage
):
    given = (panel(400), PANEL) if stage == "histories" else (patients(1500), SCHEMA)
    given = (hospital_frames(200), hospital_schema()) if stage == "links" else given
    formula = "died ~ age" if stage == "links" else "ill ~ age"
    config = QUICK | {"marginals": {"rounds": 8}, "analyses": [{"formula": formula}]}
    options = {"epsilon": 20, "config": config, "seed": 0}
    answered, answer = [], Curator._answer
    last = {"marginals": 9, "analyses": 2, "histories": 6, "links": 12}.get(stage, 1)
    if stage == "shapes":  # which also follows the two steps for public rows
        options["public"] = patients(1000, seed=1)

    def watched(self, question, draw):
        if stopping and [each[0] for each in answered].count(stage) == last:
            raise KeyboardInterrupt
        draws = mock.Mock(side_effect=draw)
        values, used = answer(self, question, draws)
        answered.append((question.stage, question.key, np.asarray(values).tolist(), draws.called))
        return values, used

    monkeypatch.setattr(Curator, "_answer", watched)
    stopping = True
    with fixed_key(), pytest.raises(KeyboardInterrupt):
        run(*given, **options)
    before, answered, stopping = answered, [], False
    computing_differently(monkeypatch)
    with mock.patch("secrets.randbits", lambda bits: 1):
        resumed = run(*given, **options, resume=True)

    assert [each[:3] for each in answered if not each[3]] == [each[:3] for each in before]
    assert "The stop cost" not in caplog.text
    assert 0.999 < recomputed_epsilon(resumed.privacy, [resumed.privacy["order"]]) / 20 <= 1
    assert dpgen.verify(resumed)["passed"] and resumed._stored.misfit is None
