"""Fitting the points of a trajectory, and scoring their predictives on real rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor

from dpgen.common.progress import Progress, Watcher
from dpgen.common.types import Floats, Ints
from dpgen.inference.design import Point, Split
from dpgen.inference.draws import Effort
from dpgen.inference.grid import Grid, Job
from dpgen.inference.losses import BetaLoss, LogLoss
from dpgen.inference.scores import Estimate, Scores, auroc
from dpgen.tables.features import labels
from dpgen.tables.predictives import Predictives

# A point averages many fits, so each needs few draws. The β posterior's long tails mix slowly.
EFFORTS = {
    LogLoss: Effort(chains=4, warmup=12, draws=64),
    BetaLoss: Effort(chains=4, warmup=16, draws=128),
}
# Where every split holds the very same rows, this many fits stand for them all.
COPIES = 4
KEPT_DRAWS = 200
SCORED_ROWS_AT_ONCE = 1_000
# For the time left: a fit costs about as much as this many more rows would.
OVERHEAD_ROWS = 300


@dataclass(frozen=True)
class Result:
    log_score: Scores
    auroc: Estimate
    draws: Floats | None  # from all splits that converged, so they give the averaged predictive


def fit_points(
    grid: Grid, points: Iterable[Point], splits: Sequence[Split], stage: str, watch: Watcher
) -> Iterator[tuple[Point, list[Tensor | None]]]:
    """Each point, with every split's draws, or None where they failed their diagnostics."""
    # In this order, neighbours can share a batch.
    ordered = sorted(points, key=lambda p: (p.model.beta or 0, p.model.prior_sd, *p[1:]))
    jobs = {point: _distinct([split.job(point) for split in splits]) for point in ordered}
    sampled = grid.sample([job for point in ordered for job in jobs[point]])
    costs = np.cumsum([0, *map(_cost, ordered)]).tolist()
    for point, done in zip(ordered, costs, strict=False):
        watch(Progress(stage, done, costs[-1]))
        fits = [d.coefficients if d.converged else None for d in islice(sampled, len(jobs[point]))]
        yield point, list(islice(cycle(fits), len(splits)))
    if ordered:
        watch(Progress(stage, costs[-1], costs[-1]))


def _distinct(jobs: list[Job]) -> list[Job]:
    first, *others = (np.sort(np.r_[job.real, job.synthetic]) for job in jobs)
    same = len(jobs[0].synthetic) and all(np.array_equal(first, rows) for rows in others)
    return jobs[:COPIES] if same else jobs


def _cost(point: Point) -> int:
    return OVERHEAD_ROWS + point.real_rows + point.synthetic_rows * (3 if point.model.beta else 1)


@dataclass(frozen=True)
class Scorer:
    grid: Grid
    scored: Ints
    watch: Watcher

    def results(
        self, points: Iterable[Point], splits: Sequence[Split], stage: str
    ) -> dict[Point, Result]:
        rows = torch.from_numpy(self.grid.signed(self.scored)).float()
        outcomes = labels(self.grid.table.take(self.scored))
        results = {}
        for point, fits in fit_points(self.grid, points, splits, stage, self.watch):
            scores = np.full((splits[-1].repeat + 1, len(rows)), np.nan)
            for split, draws in zip(splits, fits, strict=True):
                if draws is not None:
                    scores[split.repeat, split.scored] = log_scores(rows[split.scored], draws)
            results[point] = Result(Scores.of(scores), auroc(scores, outcomes), pooled(fits))
        return results


def log_scores(signed_rows: Tensor, draws: Tensor) -> Floats:
    """−log of the posterior predictive of each row's label."""
    columns = draws.T.to(signed_rows)
    parts = [(p @ columns).sigmoid_().mean(dim=1) for p in signed_rows.split(SCORED_ROWS_AT_ONCE)]
    return -torch.cat(parts).clamp(min=1e-37).log().numpy()


def pooled(fits: Sequence[Tensor | None]) -> Floats | None:
    converged = [draws.float() for draws in fits if draws is not None]
    if not converged:
        return None
    draws = torch.cat(converged).numpy()
    return draws[np.linspace(0, len(draws) - 1, KEPT_DRAWS).astype(int)]


def predictives(grid: Grid, draws: Mapping[Point, Floats | None]) -> Predictives | None:
    """The points as candidates, from the fewest synthetic rows to the most."""
    kept = {point: values for point, values in draws.items() if values is not None}
    points = sorted(kept, key=lambda point: point.synthetic_rows)
    if not points:
        return None
    coefficients = np.stack([kept[point] for point in points])
    descriptions = [point.entries() for point in points]
    return Predictives(grid.table.schema, grid.features, coefficients, descriptions)
