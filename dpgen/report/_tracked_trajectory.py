"""What W&B gets of a trajectory, if its user asks: scores on real rows, with no noise."""

import re
from typing import Any

from dpgen.learning._trajectory import Findings
from dpgen.report._drawing import named
from dpgen.report._tracking import Upload

WARNING = (
    "--wandb gives W&B the curves and the advice. They come from real rows, without noise, and "
    "are NOT PRIVATE."
)
SCORES = ["log_score", "log_score_se", "auroc", "auroc_se"]
ADVICE = ["synthetic_rows", "loss", "gain", "gain_lower", "gain_upper", "real_rows"]


def trajectory_upload(found: Findings) -> Upload:
    """The trunk by its real rows, and each branch by its synthetic ones."""
    trunk, branches = found.trunk, named(found.curves)
    curves = [
        (f"trunk prior sd {sd:g}", "real_rows", rows) for sd, rows in trunk.groupby("prior_sd")
    ] + [
        (f"{name} from {real}", "synthetic_rows", rows)
        for (name, real), rows in branches.groupby(["name", "real_rows"], sort=False)
    ]
    points: dict[tuple[str, int], dict[str, Any]] = {}
    axes: dict[str, str] = {}
    for name, axis, rows in curves:
        key = re.sub(r"[^a-z0-9]+", "_", name)  # W&B cannot sort or filter by other names
        for row in rows.to_dict("records"):
            values = {f"{score}/{key}": row[score] for score in SCORES}
            points.setdefault((axis, row[axis]), {axis: row[axis]}).update(values)
            axes |= dict.fromkeys(values, axis)
    advice = {f"advice/{name}": found.advice[name] for name in ADVICE}
    in_order = [points[place] for place in sorted(points)]
    return Upload("trajectory", False, found.advice["options"], in_order, axes, advice)
