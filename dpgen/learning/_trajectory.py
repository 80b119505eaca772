"""The learning trajectory: how the score on real rows moves as synthetic rows are added."""

import logging
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dpgen._errors import OptionError
from dpgen._progress import Progress, Watcher
from dpgen._types import Bools, Floats, Ints
from dpgen.learning._advice import Point, advise
from dpgen.learning._draws import Effort
from dpgen.learning._inference import infer, seeded
from dpgen.learning._losses import LogLoss, Loss
from dpgen.learning._options import TrajectoryOptions
from dpgen.learning._posterior import Evidence, Posteriors, signed_rows
from dpgen.learning._scores import Estimate, auroc
from dpgen.tables._features import Features, labels
from dpgen.tables._table import Table

log = logging.getLogger(__name__)

EFFORT = Effort(chains=2, warmup=50, draws=250)
FOLDS = 5
LEAST_SCORED_ROWS = 10
FEWEST_ROWS = 25
SIZES = 8
BATCH_CELLS = 2**22


@dataclass(frozen=True)
class _Task:
    """One posterior to fit at every point: its real rows, its stream, and the rows it scores."""

    repeat: int
    fitted: Bools
    stream: Ints
    scored: Bools


@dataclass(frozen=True)
class _Study:
    real: Tensor
    synthetic: Tensor
    test: Tensor
    tasks: list[_Task]
    options: TrajectoryOptions

    def log_scores(self, loss: Loss, rows: int) -> Floats:
        """−log predictive at [repeat, test row]. NaN marks a fit that failed its diagnostics."""
        scores = np.full((self.tasks[-1].repeat + 1, len(self.test)), np.nan)
        terms = self.test.shape[1]
        cells = (len(self.real) + rows + terms + EFFORT.chains * EFFORT.draws) * terms
        step = max(1, BATCH_CELLS // cells)
        for start in range(0, len(self.tasks), step):
            tasks = self.tasks[start : start + step]
            real = [self.real * torch.from_numpy(task.fitted)[:, None] for task in tasks]
            synthetic = [self.synthetic[task.stream[:rows]] for task in tasks]
            posteriors = Posteriors(
                Evidence(torch.stack(real), LogLoss()),
                Evidence(torch.stack(synthetic), loss),
                self.options.prior_sd,
            )
            draws, _ = infer(posteriors, self.options.engine, EFFORT)
            for task, coefficients, ok in zip(
                tasks, draws.coefficients, draws.converged, strict=True
            ):
                if ok:
                    scores[task.repeat, task.scored] = _log_score(
                        self.test[torch.from_numpy(task.scored)], coefficients
                    )
        return scores


def _log_score(rows: Tensor, coefficients: Tensor) -> Floats:
    predictive = [(part @ coefficients.T).sigmoid_().mean(dim=1) for part in rows.split(1_000)]
    return -torch.cat(predictive).clamp(min=1e-300).log().numpy()


def learning_trajectory(
    synthetic: Table, real: Table, test: Table | None, options: TrajectoryOptions, watch: Watcher
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The curves, and the advice. Without test rows, the real ones are cross-validated."""
    scored = real if test is None else test
    if len(scored) < LEAST_SCORED_ROWS:
        problem = f"has {len(scored)} row(s), and scoring needs at least {LEAST_SCORED_ROWS}."
        raise OptionError("real" if test is None else "test", problem)
    rng = np.random.default_rng(options.seed)
    features = Features.scaled_to([synthetic, real])
    sizes = _sizes(min(len(synthetic), options.max_rows))
    tasks = _tasks(len(synthetic), len(real), 0 if test is None else len(test), options, rng)
    own, made, held = (signed_rows(table, features) for table in (real, synthetic, scored))
    study = _Study(own, made, held, tasks, options)

    grid = list(product(options.losses, sizes))
    # A fit's time is roughly a fixed part and a part that follows its rows.
    costs = np.cumsum([1_000 + rows for _, rows in grid])
    watch(Progress("trajectory", 0, int(costs[-1])))
    with seeded(options.seed):
        baseline = study.log_scores(LogLoss(), 0)
        scores = {}
        for (loss, rows), cost in zip(grid, costs, strict=True):
            scores[Point(loss, rows)] = study.log_scores(options.losses[loss], rows)
            watch(Progress("trajectory", int(cost), int(costs[-1])))

    starts = {Point(loss, 0): baseline for loss in options.losses}
    curves = pd.DataFrame(
        {"loss": loss, "real_rows": len(real), "synthetic_rows": rows}
        | _summary((starts | scores)[Point(loss, rows)], baseline, labels(scored))
        for loss, rows in product(options.losses, [0, *sizes])
    )
    if failed := sum(_failures(values) for values in (baseline, *scores.values())):
        log.warning(f"{failed} repeat(s) had a fit that failed its diagnostics, and were left out.")
    gains = {point: _complete(baseline - values) for point, values in scores.items()}
    advice = advise(gains, rng) | {
        "real_rows": len(real),
        "scored_on": "cross-validation" if test is None else "test rows",
        "options": options.model_dump() | {"repeats": len(baseline)},
    }
    return curves, advice


def _sizes(most: int) -> list[int]:
    """Numbers of synthetic rows: evenly spaced in the logarithm, and round but for the last."""
    spaced = np.geomspace(min(FEWEST_ROWS, math.ceil(most / 10)), most, SIZES)[:-1]
    return sorted({*(round(float(f"{rows:.2g}")) for rows in spaced), most})


def _tasks(
    synthetic_rows: int,
    real_rows: int,
    test_rows: int,
    options: TrajectoryOptions,
    rng: np.random.Generator,
) -> list[_Task]:
    """A stream's first m rows serve each m, so that a curve moves by the added rows alone."""
    tasks = []
    for repeat in range(options.repeats or (10 if test_rows else 3)):
        if test_rows:
            splits = [(np.ones(real_rows, bool), np.ones(test_rows, bool))]
        else:
            folds = rng.permutation(real_rows) % FOLDS
            splits = [(folds != fold, folds == fold) for fold in range(FOLDS)]
        for fitted, scored in splits:
            stream = rng.choice(
                synthetic_rows, min(synthetic_rows, options.max_rows), replace=False
            )
            tasks.append(_Task(repeat, fitted, stream, scored))
    return tasks


def _complete(values: Floats) -> Floats:
    """The repeats in which no fit failed."""
    return values[~np.isnan(values).any(axis=1)]


def _failures(values: Floats) -> int:
    return len(values) - len(_complete(values))


def _summary(log_scores: Floats, baseline: Floats, outcomes: Bools) -> dict[str, float]:
    scores, gains = _complete(log_scores), _complete(baseline - log_scores)
    unknown = Estimate(math.nan, math.nan)
    estimates = {
        "log_score": Estimate.of(scores) if len(scores) else unknown,
        "auroc": auroc(scores, outcomes) if len(scores) else unknown,
        "gain": Estimate.of(gains) if len(gains) else unknown,
    }
    return {
        **{name: estimate.mean for name, estimate in estimates.items()},
        **{f"{name}_se": estimate.se for name, estimate in estimates.items()},
        "failed_repeats": _failures(log_scores),
    }
