"""A simulated table whose logistic coefficients are known."""

from typing import Any

import numpy as np
import pandas as pd

SLOPES = {"a": 1.0, "b": -0.5, "c": 0.25, "d": 0.0, "e=1": 0.7, "f=1": -0.4}
INTERCEPT = -1.0
CORRELATION = 0.3
SCHEMA: dict[str, Any] = {
    "target": "y",
    "positive": 1,
    "columns": {name: {"type": "float", "min": -5, "max": 5, "decimals": 2} for name in "abcd"}
    | {name: {"type": "category", "values": [0, 1]} for name in "efy"},
}


def simulated(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Four normal predictors and two binary ones, all correlated."""
    shared, own = rng.normal(size=(rows, 1)), rng.normal(size=(rows, len(SLOPES)))
    normals = CORRELATION**0.5 * shared + (1 - CORRELATION) ** 0.5 * own
    frame = pd.DataFrame(normals.clip(-5, 5).round(2), columns=list("abcdef"))
    frame[["e", "f"]] = (frame[["e", "f"]] > 0).astype(int)
    log_odds = INTERCEPT + frame.to_numpy() @ np.array(list(SLOPES.values()))
    return frame.assign(y=(rng.logistic(size=rows) < log_odds).astype(int))
