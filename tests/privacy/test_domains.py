"""Paying for bounds and categories, and keeping one row for each person."""

import json
from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dpgen
from dpgen.privacy.curator import Curator
from dpgen.privacy.ledger import Budget, BudgetExceededError, Ledger
from dpgen.privacy.mechanisms import ThresholdedGaussian
from dpgen.privacy.table import PrivateTable
from dpgen.statistics.histogram import Ranges
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect
from tests.privacy.replay import Replay
from tests.support import SCHEMA, curator, patients, recomputed_epsilon, spends, visits

TEXT = load_schema({"columns": {"x": {"type": "category"}}})
UNDECLARED = SCHEMA | {
    "columns": SCHEMA["columns"]
    | {"age": {"type": "integer"}, "ward": {"type": "category"}, "ill": {"type": "category"}}
}


def private(cells, schema=TEXT, delta=1e-5, seed=0):
    gate = Curator(Ledger(1e6, delta, thresholds=True), seed)
    return PrivateTable.read(pd.DataFrame({"x": cells}), schema, Dialect(), gate), gate


@pytest.mark.parametrize("rho", [1e-6, 1e-2, 1, 1e4])
@pytest.mark.parametrize("delta", [1e-9, 1e-5, 0.1])
def test_a_value_of_one_row_shows_once_in_a_billion_at_most(rho, delta):
    table, gate = private(["lone"], delta=delta)
    threshold = table.common_values("x", Budget("domains", rho)).statistic.threshold
    (spend,) = spends(gate)
    # It shows if 1 + the rounded noise reaches the threshold.
    chance = stats.norm.sf(threshold - 1.5, scale=spend["noise_multiplier"])
    assert chance <= spend["delta"] <= 1e-9


def test_lone_values_show_as_often_as_the_threshold_allows_and_no_more():
    mechanism, lone = ThresholdedGaussian(20, 0.01), dict.fromkeys(map(str, range(100_000)), 1)
    assert 800 < len(mechanism.common(lone, np.random.default_rng(0))) < 1080


@pytest.mark.parametrize("odd", ["north", "NORTH ", "Lone", "x" * 400, ""])
def test_one_row_moves_one_spellings_count_by_one_at_most(odd):
    schema = load_schema({"columns": {"x": {"type": "category", "nullable": True}}})
    first, rows = Replay(), ["South", "north", "North"] * 9
    second = Replay(first)
    for replay, cells in ((first, rows), (second, [odd, *rows])):
        with pytest.MonkeyPatch.context() as patch:
            replay.install(patch)
            private(cells, schema)[0].common_values("x", Budget("domains", 1))
    assert second.moves == [1 if 0 < len(odd) < 400 else 0]


def test_the_order_of_the_values_does_not_follow_the_rows():
    found = (
        private(list(cells) * 50)[0].common_values("x", Budget("d", 1)).statistic.texts
        for cells in ("ab", "ba")
    )
    assert [list(common) for common in found] == [["a", "b"]] * 2


@pytest.mark.parametrize("odd", [-1e300, 0, 5, 1e300])
def test_a_number_however_far_out_adds_one_to_one_range(odd):
    schema = load_schema({"columns": {"x": {"type": "float"}}})
    edges, sharp = np.array([-10.0, 0, 5, 10]), Budget("domains", 1e4)
    before, after = (
        private([1.0, 7.0, *more], schema)[0].handle().measure(Ranges(0, edges), sharp).sums
        for more in ([], [odd])
    )
    assert sorted(after - before) == [0, 0, 1]


def test_thresholds_spend_only_the_delta_that_was_set_aside():
    step = ThresholdedGaussian(1000, 0.9e-8)
    with pytest.raises(BudgetExceededError, match="delta"):
        Ledger(1, 1e-5).charge("domains", step)
    ledger = Ledger(1, 1e-5, thresholds=True)
    ledger.charge("domains", step, 11)
    with pytest.raises(BudgetExceededError, match="delta"):
        Ledger.resumed(ledger.statement()).charge("domains", step)


def test_a_run_pays_for_what_is_not_declared_and_publishes_no_lone_value(train):
    rows = patients(3000)
    rows.loc[0, ["age", "ward"]] = 987_654, "Canary"
    run = train(rows, UNDECLARED, method="independent")
    paid = load_schema(run.path / "schema.yaml").columns
    assert paid["ward"].values == ("7", "North", "South", "(other)")
    assert paid["age"].min <= 20 and 100 <= paid["age"].max <= 500
    assert run.synthetic["age"].mean() == pytest.approx(55, abs=2)
    assert not [path for path in run.path.iterdir() if b"Canary" in path.read_bytes()]
    assert run.privacy["provenance"]["paid_for"] == ["age", "ward", "ill"]
    assert 0.999 < recomputed_epsilon(run.privacy) <= 1


def test_dates_fractions_and_a_lone_bound_are_paid_for(train):
    columns = {"admitted": {"type": "date"}, "dose": {"type": "float"}}
    columns |= {"age": {"type": "integer", "min": 18}}
    rows = visits(3000).assign(dose=np.linspace(-0.004, 0.03, 3000))
    run = train(rows, {"columns": columns}, method="independent", epsilon=10)
    admitted, dose, age = load_schema(run.path / "schema.yaml").entries()["columns"].values()
    assert "2014" < admitted["min"] <= "2016-03-01" and "2021-08-21" <= admitted["max"] < "2024"
    assert (dose["min"], dose["max"]) == (-0.005, 0.05)
    assert age["min"] == 18 and 100 <= age["max"] <= 150


@pytest.mark.parametrize("kind", ["category", "integer"])
def test_where_nothing_is_found_the_column_is_named_and_no_true_value_is_used(train, caplog, kind):
    rows = pd.DataFrame({"code": [71_234, 81_234, 91_234]})
    run = train(rows, {"columns": {"code": {"type": kind}}})
    assert "of 'code' stood out" in caplog.text
    assert "1234" not in (run.path / "schema.yaml").read_text()
    assert run.synthetic["code"].nunique() == 1


@pytest.mark.parametrize(("rows", "warned"), [(100, True), (3000, False)])
def test_a_dry_run_warns_where_paying_may_find_nothing(tmp_path, caplog, rows, warned):
    plan = dpgen.dry_run(patients(rows), UNDECLARED, epsilon=1, out=tmp_path / "run")
    assert ("'age', 'ward', 'ill' privately may find nothing" in caplog.text) == warned
    beside = 1 - plan.shares["moments"] - plan.shares.get("analyses", 0)
    assert plan.shares["domains"] == pytest.approx(beside * 0.15 / 1.145, rel=2e-3)


def test_the_rarest_values_give_way_where_a_method_cannot_hold_them_all(train, monkeypatch):
    monkeypatch.setattr("dpgen.synthesizers.mwem.MOST_DOMAIN_CELLS", 3)
    rows = pd.DataFrame({"x": np.repeat(list("dcba"), [400, 300, 200, 100])})
    run = train(rows, TEXT.entries(), method="mwem", epsilon=50)
    assert load_schema(run.path / "schema.yaml").columns["x"].values == ("c", "d", "(other)")
    assert np.mean(run.synthetic["x"] == "(other)") == pytest.approx(0.3, abs=0.02)


def test_a_resumed_run_does_not_pay_for_its_domains_again(train, tmp_path):
    options = {"method": "independent", "holdout": 0.2, "out": tmp_path / "run"}
    stop = mock.patch("dpgen.release.spending.measure_columns", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        train(patients(3000), UNDECLARED, **options)
    before = (tmp_path / "run/schema.yaml").read_text()
    spent = json.loads((tmp_path / "run/privacy.json").read_text())["spends"]
    run = train(patients(3000), UNDECLARED, resume=True, **options)
    assert "North" in before and (run.path / "schema.yaml").read_text() == before
    assert [s for s in run.privacy["spends"] if s["stage"] in ("count", "domains")] == spent
    assert recomputed_epsilon(run.privacy) <= 1


def test_only_train_takes_a_schema_that_lacks_its_domains():
    with pytest.raises(dpgen.InputError, match="'age' has no 'min', and only `train`"):
        dpgen.utility(patients(9), UNDECLARED, data=patients(9))


def test_each_person_keeps_one_row_by_an_even_chance_of_their_own():
    number = {"type": "integer", "min": 0, "max": 9999}
    schema = load_schema({"unit": "id", "columns": {"id": {"type": "id"}, "n": number}})
    rows = pd.DataFrame({"n": np.arange(3001), "id": [*np.tile(np.arange(1000), 3), "single"]})
    kept = PrivateTable.read(rows, schema, Dialect(), gate := curator())._units.column("n")
    assert kept[-1] == 3000 and sorted(kept[:-1] % 1000) == list(range(1000))
    assert all(280 < times < 390 for times in Counter(kept[:-1] // 1000).values())
    assert gate.statement()["neighbours"] == "add or remove one person"
