import pytest

import dpgen
from dpgen.synthesizers.registry import method_class
from tests.support import QUICK, SCHEMA, patients

SHARES = method_class("boosted-gan").fractions


def test_scarce_rows_favour_the_columns_and_on_a_wide_table_the_gan():
    assert method_class("boosted-gan")().adapted_fractions(SHARES, 100_000, 30, 0.03) == SHARES
    narrow, wide = (
        method_class("boosted-gan")().adapted_fractions(SHARES, 200, columns, 0.03)
        for columns in (8, 30)
    )
    assert narrow["columns"] == wide["columns"] > SHARES["columns"]
    assert wide["gan"] > narrow["gan"] == SHARES["gan"]


@pytest.mark.parametrize("changed", [{}, {"gan": 0}, {"marginals": 0.001}])
def test_the_shares_keep_their_sum_and_no_stage_comes_or_goes(changed):
    before = SHARES | changed
    after = method_class("boosted-gan")().adapted_fractions(before, 1, 200, 1e-4)
    assert sum(after.values()) == pytest.approx(sum(before.values()))
    assert {s for s in after if after[s] > 0} == {s for s in before if before[s]}


@pytest.mark.parametrize(
    ("config", "share"),
    [
        ({}, 0.5),
        ({"adapt_budget": False}, 0.2),
        ({"budget": {"columns": 0.1, "gan": 0.2}}, 0.1),
    ],
)
def test_a_run_and_its_plan_adapt_only_the_default_shares(train, config, share):
    options = {"epsilon": 0.3, "config": QUICK | config}
    plan = dpgen.dry_run(patients(100), SCHEMA, **options)
    assert plan.shares["columns"] == pytest.approx(share)
    spent = dict.fromkeys(["count", "columns"], 0)
    for spend in train(patients(100), **options).privacy["spends"]:
        if spend["stage"] in spent:
            spent[spend["stage"]] += spend["count"] / spend["noise_multiplier"] ** 2
    assert spent["columns"] / spent["count"] == pytest.approx(share / SHARES["count"], rel=1e-3)
