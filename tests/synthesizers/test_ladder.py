"""More budget must give a better table. Release 4d7ad24 fails this."""

from itertools import combinations

import numpy as np
import pandas as pd

import dpgen

ROWS = 30_000
CONFIG = {
    "gan": {"steps": 12, "checkpoints": 3, "batch_size": 32, "generator_width": 8},
    "boosting": {"pool_rows": 20_000, "rounds": 5},
}


def correlated_numbers():
    """Six numbers, each of which mostly follows one or both of two hidden ones."""
    rng = np.random.default_rng(0)
    angles = np.array([0, 0.2, 0.7, 1.2, 1.5, 2.4])
    signal = rng.normal(size=(ROWS, 2)) @ [np.cos(angles), np.sin(angles)]
    values = 500 + 100 * (signal + rng.normal(0, 0.15, signal.shape))
    return pd.DataFrame(values.round().clip(0, 1000).astype(int)).add_prefix("x")


def three_way_error(real, synthetic):
    """The mean total variation distance, with numbers cut at the real quintiles."""
    inner = real.quantile([0.2, 0.4, 0.6, 0.8])

    def table(rows, names):
        groups = [inner[name].searchsorted(rows[name].to_numpy(float)) for name in names]
        return np.bincount(np.ravel_multi_index(groups, (5, 5, 5)), minlength=125) / len(rows)

    triples = combinations(real, 3)
    return np.mean([abs(table(real, own) - table(synthetic, own)).sum() / 2 for own in triples])


def test_the_error_falls_as_the_budget_grows(tmp_path):
    real, errors = correlated_numbers(), []
    schema = {"columns": {name: {"type": "integer", "min": 0, "max": 1000} for name in real}}
    for epsilon in (0.1, 1, 30):
        options = {"seed": 0, "insecure_noise_seed": 0, "out": tmp_path / str(epsilon)}
        run = dpgen.train(real, schema, epsilon=epsilon, config=CONFIG, progress=False, **options)
        errors.append(three_way_error(real, run.synthetic))
    assert errors[0] > 1.2 * errors[1] > 1.2**2 * errors[2]
    assert errors[2] < 0.04
