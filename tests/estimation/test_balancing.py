import numpy as np

from dpgen.estimation.balancing import balanced_part
from dpgen.tables.schema import load_schema
from dpgen.tables.table import Table

SCHEMA = load_schema(
    {
        "columns": {
            "a": {"type": "category", "values": [0, 1, 2]},
            "b": {"type": "category", "values": [0, 1, 2]},
            "x": {"type": "float", "min": 0, "max": 1, "nullable": True},
        }
    }
)


def table(rows, rng):
    categories = rng.choice(3, (rows, 2), p=[0.7, 0.25, 0.05])
    numbers = np.where(rng.random(rows) < 0.2, np.nan, rng.random(rows))
    return Table(SCHEMA, np.column_stack([categories, numbers]))


def test_common_and_rare_rows_are_kept_equally_often():
    rng = np.random.default_rng(0)
    rows = table(136, rng)
    kept = np.concatenate([balanced_part(rows, 2, rng) for _ in range(600)])
    np.testing.assert_allclose(np.bincount(kept, minlength=136) / 600, 0.25, atol=0.065)


def test_the_part_keeps_a_joint_marginal_better_than_chance():
    rng = np.random.default_rng(0)
    rows = table(16_000, rng)
    a, b, x = rows.values.T
    cells = (a * 6 + b * 2 + np.isnan(x)).astype(int)

    def error(kept):
        return np.abs(np.bincount(cells[kept], minlength=18) - np.bincount(cells) / 8).sum()

    kept = balanced_part(rows, 3, rng)
    assert len(set(kept)) == 2000
    assert error(kept) < 0.4 * np.mean([error(rng.permutation(16_000)[:2000]) for _ in range(9)])
