"""The keeper's broader study: play both users on repeated splits of the real table."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from dpgen._errors import InputError
from dpgen._progress import Progress, Watcher
from dpgen.evaluation._bart import bart_risks, require_bart
from dpgen.evaluation._scratch_run import check_run, scratch_run
from dpgen.evaluation._study_config import LogisticStudy
from dpgen.learning._models import MODEL_COLUMNS
from dpgen.learning._options import TrajectoryOptions
from dpgen.learning._scores import auroc
from dpgen.learning._trajectory import LEAST_SCORED_ROWS, check_rows, loss_curves
from dpgen.tables._features import Features, labels, with_outcome
from dpgen.tables._table import Table

SCORES = ("log_score", "auroc")
LEAST_PRIVATE_ROWS = 20


def check_table(table: Table, config: LogisticStudy) -> None:
    """Raise now whatever the study would."""
    own, test = max(config.real_rows), round(config.test_share * len(table))
    if test < LEAST_SCORED_ROWS or len(table) - own - test < LEAST_PRIVATE_ROWS:
        raise InputError(
            f"{len(table):,} rows are too few for {own:,} real_rows, {LEAST_SCORED_ROWS} test rows "
            f"at a test_share of {config.test_share:g}, and {LEAST_PRIVATE_ROWS} to train on."
        )
    if config.train.method == "laplace":
        raise InputError("train: the laplace method cannot release a target that is a category.")
    check_run(table, config.train.model_copy(update={"epsilon": config.epsilons[0]}))
    check_rows(table, table, config.trajectory)
    if config.bart:
        require_bart()


def logistic_study(table: Table, config: LogisticStudy, watch: Watcher) -> Iterator[dict[str, Any]]:
    """Each split's releases are trained on rows that are neither the learner's nor test rows."""
    rng = np.random.default_rng(config.seed)
    ends = np.cumsum([max(config.real_rows), round(config.test_share * len(table))])
    orders = [rng.permutation(len(table)) for _ in range(config.splits)]
    cells = list(product(enumerate(orders), config.epsilons))
    for done, ((split, order), epsilon) in enumerate(cells):
        watch(Progress("study", done, len(cells)))
        own, test, private = map(table.take, np.split(order, ends))
        seed = int(rng.integers(2**31))
        options = config.trajectory.model_copy(update={"seed": seed})
        training = config.train.model_copy(update={"epsilon": epsilon, "seed": seed})
        synthetic = scratch_run(private, training).sample(options.wanted_rows, rng)
        for count in config.real_rows:
            real = own.take(slice(count))
            for row in _curves(with_outcome(synthetic, "synthetic"), real, test, options, config):
                yield {"epsilon": epsilon, "repeat": split, "real_rows": count} | row
    watch(Progress("study", len(cells), len(cells)))


def _curves(
    synthetic: Table, real: Table, test: Table, options: TrajectoryOptions, config: LogisticStudy
) -> Iterator[dict[Any, Any]]:
    curves = loss_curves(synthetic, real, test, options)
    yield from curves[["synthetic_rows", *MODEL_COLUMNS, *SCORES]].to_dict("records")
    if not config.bart:
        return
    features, outcomes = Features.scaled_to([synthetic, real]), labels(test)
    for rows in sorted(set(curves["synthetic_rows"])):
        pooled = real.joined(synthetic.take(slice(rows)))
        matrices = features.matrix(pooled), features.matrix(test)
        risks = bart_risks(matrices[0], labels(pooled), matrices[1], options.seed)
        log_scores = -np.log(np.where(outcomes, risks, 1 - risks).clip(min=1e-300))
        values = log_scores.mean(), auroc(log_scores[None], outcomes).mean
        yield {"synthetic_rows": rows, "loss": "bart"} | dict(zip(SCORES, values, strict=True))
