import json
import math
import shutil

import pytest

import dpgen
from dpgen.cli.main import main
from dpgen.common.files import sha256
from dpgen.evaluation.verification import Claim
from dpgen.privacy.ledger import Ledger
from dpgen.privacy.mechanisms import Exponential, Gaussian, SubsampledGaussian
from tests.support import QUICK, SCHEMA, patients


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    out = tmp_path_factory.mktemp("published") / "run"
    return dpgen.train(patients(200), SCHEMA, epsilon=1, config=QUICK, out=out, progress=False).path


@pytest.fixture
def run(published, tmp_path):
    return shutil.copytree(published, tmp_path / "run")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def forge(run, change):
    """Change the claim and its hash, so that only the accountant can object."""
    edit(run / "privacy.json", change)
    forged = {"privacy.json": sha256(run / "privacy.json")}
    edit(run / "run.json", lambda manifest: manifest["sha256"].update(forged))


def adding(**spend):
    return lambda claim: claim["spends"].append({"stage": "more", "count": 1} | spend)


def only_problem(run):
    found = dpgen.verify(run)
    assert not found["passed"]
    (problem,) = found["problems"]
    return problem


def test_a_run_passes_without_the_ledger(run, monkeypatch, capsys):
    for kind in (Gaussian, Exponential, SubsampledGaussian, Ledger):
        monkeypatch.delattr(kind, "cost")
    found = dpgen.verify(run)
    assert found["passed"] and 0.9999 < found["recomputed_epsilon"] <= found["claimed_epsilon"] == 1
    assert found["matching_files"] == sum(path.is_file() for path in run.rglob("*")) - 1
    assert main(["verify", str(run)]) == 0
    assert "Passed." in capsys.readouterr().out


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 1, 1000])
def test_rounding_never_fails_a_ledger_spent_on_many_small_steps(epsilon):
    ledger, steps = Ledger(epsilon, 1e-5), 2000
    ledger.charge("gan", SubsampledGaussian.costing(ledger.rho / steps, 1e-3, ledger.order), steps)
    claim = Claim.parse({"private": True, **ledger.statement()}, "claim")
    assert 0.999 * epsilon < claim.recomputed_epsilon() <= epsilon


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda claim: claim.update(epsilon=0.99), "over the claim of 0.99"),
        (lambda claim: claim.update(order=2), "over the claim"),
        (lambda claim: claim["spends"][0].update(count=2), "over the claim"),
        (adding(mechanism="zcdp", rho=1e-3), "over the claim"),
        (adding(mechanism="laplace", epsilon=0.1), "over the claim"),
        (adding(mechanism="zcdp", rho=1e-12, delta=5e-6), "over the claim"),
        (adding(mechanism="zcdp", rho=1e-12, delta=2e-5), "no finite epsilon"),
        (adding(mechanism="zcdp", rho=-1.0), "greater than 0"),
        (adding(mechanism="zcdp", rho=1.0, count=-1), "greater than or equal to 0"),
        (adding(mechanism="gaussian", noise_multiplier=math.nan), "finite"),
        (adding(mechanism="magic"), "magic"),
        (adding(mechanism="zcdp", rho=1e-12, extra=1), "unknown option 'extra'"),
        (lambda claim: claim.update(spends=[]), "lists no spend"),
        (lambda claim: claim.update(private=False), "NOT PRIVATE"),
        (lambda claim: claim.update(order=None), "need an order"),
    ],
)
def test_a_claim_that_its_spends_do_not_bear_out_fails(run, change, problem):
    forge(run, change)
    assert problem in only_problem(run)


def test_a_spends_own_delta_comes_out_of_the_whole(run):
    before = dpgen.verify(run)["recomputed_epsilon"]
    forge(run, adding(mechanism="zcdp", rho=1e-15, delta=1e-5, count=2))
    forge(run, lambda claim: claim.update(delta=3e-5))
    assert dpgen.verify(run)["recomputed_epsilon"] == pytest.approx(before)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda run: (run / "synthetic.csv").write_text("age"), "'synthetic.csv' has changed"),
        (lambda run: next(run.glob("checkpoints/*")).unlink(), "is missing"),
        (lambda run: (run / "checkpoints/real.csv").touch(), "real.csv' is no part of the run"),
        (lambda run: (run / "run.json").unlink(), "unfinished"),
        (lambda run: (run / "run.json").write_text("["), "damaged"),
        (lambda run: edit(run / "run.json", lambda it: it.pop("sha256")), "lacks the files' hash"),
    ],
)
def test_a_folder_that_is_not_as_the_run_left_it_fails(run, damage, problem):
    damage(run)
    assert problem in only_problem(run)


def test_laplace_is_checked_as_pure_epsilon(train):
    schema = {"columns": {"age": SCHEMA["columns"]["age"]}}
    found = dpgen.verify(train(schema=schema, method="laplace", insecure_noise_seed=None))
    assert found["passed"]
    assert (found["recomputed_epsilon"], found["delta"]) == (1, 0)


def test_the_exit_status_tells_a_failure_from_bad_input(run, capsys):
    (run / "schema.yaml").unlink()
    with pytest.raises(SystemExit, match="1"):
        main(["verify", str(run)])
    assert "FAILED: 'schema.yaml' is missing." in capsys.readouterr().err
    assert main(["verify", str(run.parent)]) == 2
    assert "is not a run folder" in capsys.readouterr().err


def test_a_schema_drafted_from_the_rows_is_pointed_out(train, capsys):
    declared = train(method="independent", insecure_noise_seed=None)
    drafted = train(
        schema=SCHEMA | {"confirmed": True}, method="independent", insecure_noise_seed=None
    )
    for run, said in ((declared, False), (drafted, True)):
        assert main(["verify", str(run.path)]) == 0
        assert ("does not cover the schema" in capsys.readouterr().out) == said
