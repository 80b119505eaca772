"""Every kind of column, rules, a unit and paid domains, through the whole chain."""

import numpy as np
import pytest

import dpgen
from tests.support import FITTED_METHODS, VISITS, recomputed_epsilon, visits

CODES = [f"code {number}" for number in range(2000)]
SCHEMA = VISITS | {
    "unit": "patient",
    "rules": [{"order": ["admitted", "left"]}],
    "columns": VISITS["columns"] | {"age": {"type": "integer"}, "smokes": {"type": "category"}},
}
WIDE = SCHEMA | {"columns": SCHEMA["columns"] | {"code": {"type": "category", "values": CODES}}}


@pytest.mark.parametrize("method", FITTED_METHODS)
def test_each_method_takes_every_kind(train, method):
    public = {"public": visits(100, seed=1)} if method == "pmw-pub" else {}
    run = train(visits(500), SCHEMA, method=method, epsilon=10, rows=50, **public)
    rows = run.synthetic
    assert rows["patient"].tolist() == [f"SYN-{number}" for number in range(1, 51)]
    assert rows["admitted"].between("2015-01-01", "2024-12-31").all()
    assert not (rows["left"] < rows["admitted"]).any()
    assert recomputed_epsilon(run.privacy) <= 10


def test_the_analyses_take_every_kind(train, tmp_path, caplog):
    def rows(count, seed):
        return visits(count, seed).assign(code=np.resize([*CODES[:3], CODES[-1]], count))

    run = train(rows(1500, 0), WIDE, method="independent", epsilon=10, holdout=0.3)
    assert run.synthetic["code"].isin([*CODES[:3], CODES[-1]]).mean() > 0.9
    scores = dpgen.utility(run, data=rows(1500, 0), test=rows(99, 2), out=tmp_path / "u")
    assert scores.marginals.query("ways == 1")["error"].max() < 0.2
    assert scores.prediction is not None

    # The keeper's own schema serves too, beside the run that paid for what it lacks.
    own, quick = rows(200, 1), {"seed": 0, "progress": False}
    fitted = dpgen.fit(run.path / "synthetic.csv", WIDE, real=own, engine="hmc", **quick)
    assert {"admitted", "left=(missing)", "smokes=yes"} <= set(fitted.coefficients["term"])
    assert "The models leave out 'code'" in caplog.text
    dpgen.trajectory(
        run, test=own, losses="naive", max_rows=20, repeats=2, out=tmp_path / "t", **quick
    )
    answer = dpgen.score(run, candidates=tmp_path / "t/candidates.safetensors")
    assert answer["privacy"]["neighbours"] == "add or remove one person"
    assert answer["noisy_rows"] == pytest.approx(450, abs=70)
