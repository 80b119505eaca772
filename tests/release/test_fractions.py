import pytest

import dpgen
from dpgen.synthesizers.registry import method_class
from tests.support import QUICK, SCHEMA, patients

FRACTIONS = method_class("boosted-gan").fractions


def test_scarce_rows_favour_the_columns_and_on_a_wide_table_the_gan():
    plenty = method_class("boosted-gan")().adapted_fractions(FRACTIONS, 100_000, 30, 0.03)
    assert plenty["marginals"] > FRACTIONS["marginals"]
    assert plenty["gan"] < FRACTIONS["gan"] and plenty["columns"] < FRACTIONS["columns"]
    narrow, wide = (
        method_class("boosted-gan")().adapted_fractions(FRACTIONS, 200, columns, 0.03)
        for columns in (8, 30)
    )
    assert narrow["columns"] == wide["columns"] > FRACTIONS["columns"]
    assert wide["gan"] > narrow["gan"] == FRACTIONS["gan"]


@pytest.mark.parametrize("changed", [{}, {"gan": 0}, {"marginals": 0.001}])
def test_the_fractions_keep_their_sum_and_no_stage_comes_or_goes(changed):
    before = FRACTIONS | changed
    after = method_class("boosted-gan")().adapted_fractions(before, 1, 200, 1e-4)
    assert sum(after.values()) == pytest.approx(sum(before.values()))
    assert {s for s in after if after[s] > 0} == {s for s in before if before[s]}


@pytest.mark.parametrize(
    ("config", "fraction"),
    [
        ({}, 0.5),
        ({"adapt_budget": False}, 0.2),
        ({"budget": {"columns": 0.1, "gan": 0.2}}, 0.1),
    ],
)
def test_a_run_and_its_plan_adapt_only_the_default_fractions(train, config, fraction):
    options = {"epsilon": 0.3, "config": QUICK | config}
    plan = dpgen.dry_run(patients(100), SCHEMA, **options)
    assert plan.shares["columns"] == pytest.approx(fraction, rel=1e-3)
    spent = dict.fromkeys(["count", "columns"], 0)
    for spend in train(patients(100), **options).privacy["spends"]:
        if spend["stage"] in spent:
            spent[spend["stage"]] += spend["count"] / spend["noise_multiplier"] ** 2
    assert spent["columns"] / spent["count"] == pytest.approx(
        plan.shares["columns"] / plan.shares["count"], rel=1e-3
    )
