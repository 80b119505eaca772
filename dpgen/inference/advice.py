"""From trajectories to advice: how many synthetic rows to use, and with which loss."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from dpgen.inference.design import Point
from dpgen.inference.models import MODEL_COLUMNS
from dpgen.inference.scores import Scores

# More folds would share most of their rows, and so their picks, and shorten the interval falsely.
FOLDS = 2
Z_95 = 1.96

Shape: TypeAlias = Literal["always_helps", "turns", "only_hurts"]


def best_point(scores: Mapping[Point, Scores]) -> Point | None:
    """Of the points that use synthetic rows and have a spread over repeats, the lowest."""
    return min(_usable(scores), key=lambda point: scores[point].mean, default=None)


def _usable(scores: Mapping[Point, Scores]) -> list[Point]:
    return [
        point
        for point in scores
        if point.synthetic_rows and len((scores[point.root] - scores[point]).repeats) >= 2
    ]


def advise(
    scores: Mapping[Point, Scores], informative: bool, rng: np.random.Generator
) -> dict[str, Any]:
    """Advice from the log scores of the points that the learner could act on, and of their roots.

    `informative` is whether the synthetic rows alone predict the real outcome.
    """
    best = best_point(scores)
    if best is None:
        unknown = ("best_synthetic_rows", "gain", "gain_lower", "gain_upper", "shape")
        reason = "Too many fits failed their diagnostics to give advice."
        return {"synthetic_rows": 0, **dict.fromkeys([*MODEL_COLUMNS, *unknown]), "reason": reason}

    points = _usable(scores)
    folds = rng.permutation(len(scores[best].by_row)) % FOLDS
    roots = list(dict.fromkeys(point.root for point in points))
    without, with_rows = (_judged([scores[p] for p in among], folds) for among in (roots, points))
    gain = (without - with_rows).estimate
    lower, upper = gain.mean - Z_95 * gain.se, gain.mean + Z_95 * gain.se

    if upper < 0:
        reason = "Synthetic rows make the log score on real rows worse."
    elif lower <= 0:
        reason = "No gain from synthetic rows is clear. More real rows to score on could settle it."
    elif not informative:
        reason = (
            "These rows show no sign of predicting the real outcome. They seem to gain only by "
            "shrinking the coefficients, as a smaller --prior-sd would."
        )
    else:
        reason = "These rows clearly improve the log score on real rows."
    branch = [point for point in points if point.model == best.model]
    branch.sort(key=lambda point: point.synthetic_rows)
    advised = best if lower > 0 and informative else min(roots, key=lambda root: scores[root].mean)
    return {
        "synthetic_rows": advised.synthetic_rows,
        **best.model.entries(),
        "prior_sd": advised.model.prior_sd,
        "best_synthetic_rows": best.synthetic_rows,
        "gain": gain.mean,
        "gain_lower": lower,
        "gain_upper": upper,
        "shape": shape([scores[point] for point in (best.root, *branch)]),
        "reason": reason,
    }


def _judged(rivals: Sequence[Scores], folds: np.ndarray) -> Scores:
    """Picking the best of many flatters it, so each row scores the rival that other rows pick."""
    by_row = np.array([rival.by_row for rival in rivals])
    picks = np.array([by_row[:, folds != fold].mean(axis=1).argmin() for fold in range(FOLDS)])
    # The best rival's repeats stand for how much a score varies with the rows drawn.
    best = rivals[by_row.mean(axis=1).argmin()]
    return Scores(by_row[picks[folds], np.arange(len(folds))], best.by_repeat)


def shape(curve: Sequence[Scores]) -> Shape:
    """Of scores from m = 0 upwards. A curve turns only if its end is clearly above its lowest."""
    lowest = min(curve, key=lambda scores: scores.mean)
    if lowest is curve[0]:
        return "only_hurts"
    rise = (curve[-1] - lowest).estimate
    return (
        "turns" if rise.mean > Z_95 * rise.se or curve[-1].mean > curve[0].mean else "always_helps"
    )
