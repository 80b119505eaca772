"""The learning trajectory: how the score on real rows moves as synthetic rows are added.

The trunk is the score by the number of real rows alone, and a branch leaves it in m.
"""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from dpgen.common.errors import OptionError
from dpgen.common.progress import Watcher
from dpgen.common.types import Ints
from dpgen.inference.advice import advise, best_point
from dpgen.inference.design import FOLDS, Design, Point, Split, spaced
from dpgen.inference.engines import seeded
from dpgen.inference.grid import Grid, Job
from dpgen.inference.models import RESAMPLED, Model
from dpgen.inference.options import PRIOR_SD, SETS, TrajectoryOptions
from dpgen.inference.points import EFFORTS, Result, Scorer, fit_points, pooled, predictives
from dpgen.inference.stored_advice import FORMAT_VERSION
from dpgen.inference.summaries import curves_table, effective_samples_table, trunk_table
from dpgen.tables.features import Features, labels, terms_of
from dpgen.tables.predictives import Predictives
from dpgen.tables.table import Table

log = logging.getLogger(__name__)

LEAST_SCORED_ROWS = 10
LEAST_BRANCH_ROWS = 10
TRUNK_REACH = 1_000  # at least, as synthetic rows can be worth more than their number
# Lenient, as a learner with a hundred rows can hardly prove a link, and the gain is tested too.
INFORMATIVE_P = 0.1
MOST_TESTED_ROWS = 10_000


@dataclass(frozen=True)
class Findings:
    curves: pd.DataFrame
    trunk: pd.DataFrame
    effective_samples: pd.DataFrame
    advice: dict[str, Any]
    candidates: Predictives | None


def check_rows(real: Table, test: Table, options: TrajectoryOptions) -> None:
    """Raise now whatever the trajectory would."""
    role, scored = ("test", test) if len(test) else ("real", real)
    if len(scored) < LEAST_SCORED_ROWS:
        raise OptionError(role, f"has {len(scored)} row(s), and scoring needs {LEAST_SCORED_ROWS}.")
    if len(set(labels(scored))) < 2:
        raise OptionError(role, "needs rows of both outcomes, or a biased model would score best.")
    fitted = len(real) if len(test) else len(real) - math.ceil(len(real) / FOLDS)
    if any(count > fitted and count != len(real) for count in options.real_rows or ()):
        raise OptionError("real_rows", f"cannot pass the {fitted:,} real row(s) that a fit takes.")
    _ = options.models, options.torch_device, terms_of(real.schema)


def learning_trajectory(
    synthetic: Table, real: Table, test: Table, options: TrajectoryOptions, watch: Watcher
) -> Findings:
    grid, design = lay_out(synthetic, real, test, options)
    splits = design.splits(options.repeats)
    scorer = Scorer(grid, design.scored, watch)
    most = min(len(split.real) for split in splits)
    fewer = _smaller_counts(most, options)

    with seeded(options.seed, options.torch_device):
        results = scorer.results(_branches(options.models, [most], design), splits, "losses")
        choices = {p: result for p, result in results.items() if p.model.loss != RESAMPLED}
        scores = {point: result.log_score for point, result in choices.items()}
        best = best_point(scores)
        advice = advise(scores, _informative(grid, design, splits[0]), design.rng)

        followed, some = options.models, splits
        if best and not options.real_rows:
            # Branches that nobody asked for only give context: one model, and half the repeats.
            followed = [best.model]
            some = [split for split in splits if split.repeat <= max(1, splits[-1].repeat // 2)]
        results |= scorer.results(_branches(followed, fewer, design), some, "branches")
        trunk = _trunk(scorer, design, splits, results, options)
        stop = best and _stopping_point(scorer, design, splits, best, results[best.root])

    failed = sum(len(r.log_score.by_repeat) - len(r.log_score.repeats) for r in results.values())
    if failed:
        log.warning(f"{failed} repeat(s) had a fit that failed its diagnostics, and were left out.")
    advice |= {
        "stream_stopping_point": stop,
        "failed_repeats": failed,
        "real_rows": len(real),
        "scored_rows": len(design.scored),
        "scored_on": "test rows" if len(test) else "cross-validation",
        "target": real.schema.target,
        "predictors": [name for name in real.schema.columns if name != real.schema.target],
        "format_version": FORMAT_VERSION,
        "options": options.model_dump(mode="json") | {"repeats": splits[-1].repeat + 1},
    }
    return Findings(
        curves_table(results, options.models),
        trunk_table(trunk),
        effective_samples_table(results, trunk, options.models, design.rng),
        advice,
        predictives(grid, {point: result.draws for point, result in choices.items()}),
    )


def loss_curves(
    synthetic: Table, real: Table, test: Table, options: TrajectoryOptions
) -> pd.DataFrame:
    """Only the branches from all the real rows, scored on the test rows."""
    grid, design = lay_out(synthetic, real, test, options)
    scorer = Scorer(grid, design.scored, lambda progress: None)
    points = _branches(options.models, [len(real)], design)
    with seeded(options.seed, options.torch_device):
        results = scorer.results(points, design.splits(options.repeats), "losses")
    return curves_table(results, options.models)


def released_candidates(
    synthetic: Table, options: TrajectoryOptions, watch: Watcher
) -> Predictives | None:
    """A trajectory's predictives for a learner with no rows. They depend on the release alone."""
    nothing = synthetic.take(slice(0))
    grid, design = lay_out(synthetic, nothing, nothing, options)
    points = _branches(options.models, [0], design)
    with seeded(options.seed, options.torch_device):
        fitted = fit_points(grid, points, design.whole_splits(SETS), "candidates", watch)
        return predictives(grid, {point: pooled(fits) for point, fits in fitted})


def lay_out(
    synthetic: Table, real: Table, test: Table, options: TrajectoryOptions
) -> tuple[Grid, Design]:
    table = real.joined(test, synthetic)
    own, held, made = np.split(np.arange(len(table)), [len(real), len(real) + len(test)])
    rng = np.random.default_rng(options.seed)
    return (
        Grid(table, Features.scaled_to([synthetic, real]), options, EFFORTS),
        Design(own, held, made, min(len(made), options.max_rows), rng),
    )


def _smaller_counts(most: int, options: TrajectoryOptions) -> list[int]:
    if options.real_rows is None:
        return [count for count in (most // 4, most // 2) if count >= LEAST_BRANCH_ROWS]
    return [count for count in options.real_rows if count < most]


def _branches(models: Iterable[Model], counts: Iterable[int], design: Design) -> list[Point]:
    """The branches' points and their roots. With no real rows, there are none to resample."""
    points = [
        Point(model, count, rows)
        for model, count, rows in product(models, counts, design.sizes)
        if count or model.loss != RESAMPLED
    ]
    return [*dict.fromkeys(point.root for point in points), *points]


def _trunk(
    scorer: Scorer,
    design: Design,
    splits: Sequence[Split],
    results: Mapping[Point, Result],
    options: TrajectoryOptions,
) -> dict[Point, Result]:
    """Past the learner's own rows, the trunk borrows test rows from outside the fold it scores."""
    roots = {point: result for point, result in results.items() if not point.synthetic_rows}
    least, most = min(p.real_rows for p in roots), max(p.real_rows for p in roots)
    if len(design.test):
        splits = design.folded_splits(design.own, max(2, len(splits) // FOLDS))
    end = min(most + max(options.max_rows, TRUNK_REACH), *(len(split.real) for split in splits))
    first = most if len(design.test) else least
    counts = [count for count in spaced(min(end, max(first, 10)), end) if count > first]
    points = [Point(m, n, 0) for m in dict.fromkeys(p.model for p in roots) for n in counts]
    return roots | scorer.results([p for p in points if p not in roots], splits, "trunk")


def _stopping_point(
    scorer: Scorer, design: Design, splits: Sequence[Split], best: Point, root: Result
) -> int:
    """The best m for one stream: the synthetic rows in the order that they were given."""
    in_order = [replace(split, stream=design.synthetic) for split in splits if split.repeat == 0]
    points = [best._replace(synthetic_rows=rows) for rows in design.sizes]
    curve = {0: root.log_score.by_repeat[0]}
    for point, result in scorer.results(points, in_order, "one stream").items():
        curve[point.synthetic_rows] = result.log_score.mean
    return min(curve, key=lambda rows: np.nan_to_num(curve[rows], nan=np.inf))


def _informative(grid: Grid, design: Design, split: Split) -> bool:
    """Whether the real and the synthetic rows each predict the other's outcome.

    One way is not enough: a fit to pure noise often ranks real rows well by luck.
    """
    real = design.rng.permutation(np.r_[design.own, design.test])[:MOST_TESTED_ROWS]
    if not grid.features.terms:
        return True
    return _predicts(grid, split.stream, real) and _predicts(grid, real, design.synthetic)


def _predicts(grid: Grid, fitted: Ints, ranked: Ints) -> bool:
    (draws,) = grid.sample([Job(Model(loss="naive", prior_sd=PRIOR_SD), fitted, fitted[:0])])
    rows = grid.table.take(ranked[:MOST_TESTED_ROWS])
    risks, outcomes = grid.features.matrix(rows) @ draws.coefficients.mean(0).numpy(), labels(rows)
    if outcomes.all() or not outcomes.any():
        return False
    return mannwhitneyu(risks[outcomes], risks[~outcomes], alternative="greater")[1] < INFORMATIVE_P
