"""From trajectories to advice: how many synthetic rows to use, and with which loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dpgen._types import Floats
from dpgen.learning._scores import Estimate

# More folds would share most of their rows, and so their picks, and shorten the interval falsely.
FOLDS = 2
Z_95 = 1.96


class Point(NamedTuple):
    loss: str
    rows: int


def advise(gains: Mapping[Point, Floats], rng: np.random.Generator) -> dict[str, Any]:
    """Advice from each point's gains over no synthetic rows, at [converged repeat, real row].

    Picking the best of many points flatters it, so each row judges the point that other rows pick.
    """
    points = [point for point, values in gains.items() if len(values) >= 2]
    if not points:
        unknown = ("loss", "best_synthetic_rows", "gain", "gain_lower", "gain_upper")
        reason = "Too many fits failed their diagnostics to give advice."
        return {"synthetic_rows": 0, **dict.fromkeys(unknown), "reason": reason}

    by_row = np.array([gains[point].mean(axis=0) for point in points])
    best = points[by_row.mean(axis=1).argmax()]
    folds = rng.permutation(by_row.shape[1]) % FOLDS
    picks = np.array([by_row[:, folds != fold].mean(axis=1).argmax() for fold in range(FOLDS)])
    judged = by_row[picks[folds], np.arange(len(folds))]
    # The best point's repeats stand for how much the gain varies with the synthetic rows drawn.
    gain = Estimate.of(judged + gains[best] - gains[best].mean(axis=0))

    lower, upper = gain.mean - Z_95 * gain.se, gain.mean + Z_95 * gain.se
    if lower > 0:
        reason = "These rows clearly improve the log score on real rows."
    elif upper < 0:
        reason = "Synthetic rows make the log score on real rows worse."
    else:
        reason = "No gain from synthetic rows is clear. More real rows to score on could settle it."
    return {
        "synthetic_rows": best.rows if lower > 0 else 0,
        "loss": best.loss,
        "best_synthetic_rows": best.rows,
        "gain": gain.mean,
        "gain_lower": lower,
        "gain_upper": upper,
        "reason": reason,
    }
