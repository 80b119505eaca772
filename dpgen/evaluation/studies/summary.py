"""A study's repeats, reduced to mean curves and to one line for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dpgen.inference.advice import shape
from dpgen.inference.scores import Scores

Curve = dict[str, dict[int, Scores]]  # by score, and then by m


def mean_curves(results: pd.DataFrame, scores: Sequence[str]) -> pd.DataFrame:
    """Each standard error is of the change from m = 0, paired by repeat."""
    return pd.DataFrame(
        cell
        | {"synthetic_rows": rows}
        | {score: curve[score][rows].mean for score in scores}
        | {f"{score}_se": (curve[score][rows] - curve[score][0]).estimate.se for score in scores}
        for cell, curve in _curves(results, scores)
        for rows in curve["log_score"]
    )


def summary(results: pd.DataFrame, scores: Sequence[str]) -> pd.DataFrame:
    lines = []
    for cell, curve in _curves(results, scores):
        best = {score: _best(curve[score], -1 if score == "auroc" else 1) for score in scores}
        rows, by_rows = best.pop("log_score"), curve["log_score"]
        gain = (by_rows[0] - by_rows[rows]).estimate
        lines.append(
            cell
            | {"best_rows": rows, "log_score": by_rows[rows].mean}
            | {"gain": gain.mean, "gain_se": gain.se, "shape": shape(list(by_rows.values()))}
            | {f"best_rows_by_{score}": rows for score, rows in best.items()}
        )
    return pd.DataFrame(lines)


def _best(by_rows: dict[int, Scores], sign: int) -> int:
    return min(by_rows, key=lambda rows: np.nan_to_num(sign * by_rows[rows].mean, nan=np.inf))


def _curves(results: pd.DataFrame, scores: Sequence[str]) -> Iterator[tuple[dict[str, Any], Curve]]:
    keys = [name for name in results.columns if name not in ("repeat", "synthetic_rows", *scores)]
    for values, points in results.groupby(keys, sort=False, dropna=False):
        by_rows = list(points.sort_values("repeat").groupby("synthetic_rows"))
        curve = {
            score: {
                point["synthetic_rows"].iloc[0]: Scores.of(point[[score]].to_numpy())
                for _, point in by_rows
            }
            for score in scores
        }
        yield dict(zip(keys, values, strict=True)), curve
