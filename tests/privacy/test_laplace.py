import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dpgen

SCHEMA = {
    "columns": {
        "x": {"type": "float", "min": -3, "max": 3, "decimals": 6},
        "k": {"type": "integer", "min": 0, "max": 4},
    }
}


def released(train, x, k, rows=20_000, **options):
    table = pd.DataFrame({"x": x, "k": k}, index=range(rows))
    return train(table, SCHEMA, method="laplace", **options)


def test_the_noise_has_scale_s_over_epsilon_and_is_not_clamped(train):
    run = released(train, 1.0, 2, epsilon=2)
    assert len(run.synthetic) == 20_000
    assert stats.kstest(run.synthetic["x"], stats.laplace(1, 10 / 2).cdf).pvalue > 0.01
    assert run.synthetic["k"].std() == pytest.approx(5 * 2**0.5, rel=0.05)
    assert run.privacy["neighbours"] == "replace one row"
    assert (run.privacy["epsilon"], run.privacy["delta"]) == (2, 0)


def test_the_farthest_two_rows_are_told_apart_by_e_to_the_epsilon_at_most(train):
    # The best test for them is that both values lie beyond the upper bounds.
    rates = [
        released(train, x, k, insecure_noise_seed=k).synthetic.eval("x > 3 and k > 4").mean()
        for x, k in ((-1e9, 0), (1e9, 400))
    ]
    assert np.log(rates[1] / rates[0]) == pytest.approx(1, abs=0.08)


def test_rows_come_out_shuffled(train):
    rows = released(train, np.linspace(-3, 3, 500), 0, rows=500, epsilon=1e5).synthetic["x"]
    np.testing.assert_allclose(np.sort(rows), np.linspace(-3, 3, 500), atol=0.01)
    assert abs(np.corrcoef(rows, range(500))[0, 1]) < 0.2


def test_there_are_no_more_rows_than_the_table_had(train):
    with pytest.raises(dpgen.InputError, match="each row once"):
        train(pd.DataFrame({"x": [0], "k": [0]}), SCHEMA, method="laplace", rows=5)
    with pytest.raises(dpgen.InputError, match="laplace run"):
        dpgen.sample(released(train, 0, 0, rows=5))
