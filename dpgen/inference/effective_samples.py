"""Effective real samples: how many more real rows would reach a branch's best score."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dpgen.common.types import Floats
from dpgen.inference.scores import Scores

RESAMPLES = 400


def extra_real_rows(
    branch: Sequence[Scores], trunk: Mapping[int, Scores], rng: np.random.Generator
) -> tuple[float, float, float]:
    """The estimate and its 95% bootstrap interval. Infinity is more than the trunk can show.

    `trunk` maps real counts to scores, from the branch's own root upwards.
    """
    points, counts = [*trunk.values(), *branch], list(trunk)
    by_row = np.array([point.by_row for point in points])

    def extra(means: Floats) -> float:
        return _reach(counts, means[: len(counts)], means[len(counts) :].min()) - counts[0]

    # Rows are resampled for all points at once, which keeps them paired.
    rows = by_row.shape[1]
    times = (np.bincount(rng.integers(rows, size=rows), minlength=rows) for _ in range(RESAMPLES))
    resampled = np.array([by_row @ weights / rows for weights in times])
    for at, point in enumerate(points):
        spread = point.repeats - point.repeats.mean()
        resampled[:, at] += rng.choice(spread, (RESAMPLES, len(spread))).mean(axis=1)
    lower, upper = np.quantile(list(map(extra, resampled)), [0.025, 0.975], method="nearest")
    return extra(by_row.mean(axis=1)), float(lower), float(upper)


def _reach(counts: Sequence[int], scores: Floats, goal: float) -> float:
    """The first count whose score is as low as the goal, by interpolation in the logarithm."""
    reached = np.flatnonzero(scores <= goal)
    if not len(reached):
        return math.inf
    if (at := reached[0]) == 0:
        return counts[0]
    logs = np.log1p([counts[at], counts[at - 1]])
    return float(np.expm1(np.interp(goal, scores[[at, at - 1]], logs)).round())
