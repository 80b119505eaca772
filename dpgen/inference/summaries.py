"""A trajectory's results as tidy tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from dpgen.inference.design import Point
from dpgen.inference.effective_samples import extra_real_rows
from dpgen.inference.models import MODEL_COLUMNS, RESAMPLED, Model
from dpgen.inference.points import Result
from dpgen.inference.scores import Estimate

POINT_COLUMNS = ["loss", "real_rows", "synthetic_rows"]
SETTINGS = dict.fromkeys(MODEL_COLUMNS[1:], float)


def curves_table(results: Mapping[Point, Result], models: Sequence[Model]) -> pd.DataFrame:
    """Each branch, from m = 0."""
    rows = []
    for branch in _branches(results, models):
        root = results[branch[0].root]
        start = branch[0]._replace(synthetic_rows=0)
        for point, result in [(start, root), *((point, results[point]) for point in branch)]:
            gain = (root.log_score - result.log_score).estimate
            scores = _scores(log_score=result.log_score.estimate, auroc=result.auroc, gain=gain)
            failed = len(result.log_score.by_repeat) - len(result.log_score.repeats)
            rows.append(point.entries() | scores | {"failed_repeats": failed})
    return _table(rows, list(scores))


def trunk_table(trunk: Mapping[Point, Result]) -> pd.DataFrame:
    return pd.DataFrame(
        {"real_rows": point.real_rows, "prior_sd": point.model.prior_sd}
        | _scores(log_score=result.log_score.estimate, auroc=result.auroc)
        for point, result in trunk.items()
    ).sort_values(["prior_sd", "real_rows"], ignore_index=True)


def effective_samples_table(
    results: Mapping[Point, Result],
    trunk: Mapping[Point, Result],
    models: Sequence[Model],
    rng: np.random.Generator,
) -> pd.DataFrame:
    names = ["extra_real_rows", "lower", "upper", "searched_to"]
    rows = []
    for branch in _branches(results, [model for model in models if model.loss != RESAMPLED]):
        root = branch[0].root
        scores = {p: results[p].log_score for p in branch if len(results[p].log_score.repeats)}
        ahead = {
            point.real_rows: trunk[point].log_score
            for point in sorted(trunk, key=lambda point: point.real_rows)
            if point.model == root.model
            and point.real_rows >= root.real_rows
            and len(trunk[point].log_score.repeats)
        }
        if scores and root.real_rows in ahead and len(ahead) > 1:
            best = min(scores, key=lambda point: scores[point].mean)
            extra = extra_real_rows(list(scores.values()), ahead, rng)
            figures = (*extra, max(ahead) - root.real_rows)
            rows.append(best.entries() | dict(zip(names, figures, strict=True)))
    return _table(rows, names)


def _branches(results: Mapping[Point, Result], models: Sequence[Model]) -> Iterator[list[Point]]:
    """From the most real rows to the fewest, and within that in the order of the models."""
    for count in sorted({point.real_rows for point in results}, reverse=True):
        for model in models:
            if branch := [point for point in results if point[:2] == (model, count)]:
                yield sorted(branch, key=lambda point: point.synthetic_rows)


def _scores(**estimates: Estimate) -> dict[str, object]:
    means: dict[str, object] = {name: estimate.mean for name, estimate in estimates.items()}
    return means | {f"{name}_se": estimate.se for name, estimate in estimates.items()}


def _table(rows: Sequence[dict[str, object]], figures: Sequence[str]) -> pd.DataFrame:
    """The point, its figures, and then the model's settings."""
    columns = dict.fromkeys([*POINT_COLUMNS, *figures, *SETTINGS, *(rows[0] if rows else ())])
    return pd.DataFrame(rows, columns=list(columns)).astype(SETTINGS)
