"""The keeper's broader study: play both users on repeated splits of the real table.

The models are logistic regression and BART (Chipman, George and McCulloch 2010), from stochtree.
"""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtr

from dpgen.common.device import DeviceName
from dpgen.common.errors import InputError
from dpgen.common.types import Bools, Floats
from dpgen.evaluation.studies.config import LogisticStudy
from dpgen.evaluation.studies.grid import Cell, Findings
from dpgen.evaluation.studies.releases import Releases
from dpgen.inference.options import UPDATING_COLUMNS, TrajectoryOptions
from dpgen.inference.scores import auroc
from dpgen.inference.trajectory import LEAST_SCORED_ROWS, check_rows, loss_curves
from dpgen.tables.features import Features, labels, with_outcome
from dpgen.tables.table import Table

SCORES = ("log_score", "auroc")
LEAST_PRIVATE_ROWS = 20


class LogisticGrid:
    """Making one checks everything, so that no refusal comes after a long wait."""

    SCORES = SCORES

    def __init__(self, config: LogisticStudy, table: Table) -> None:
        table.schema.outcome()
        self.config, self.releases = config, Releases(config, with_outcome(table, "data"))
        table = self.releases.table
        own, test = max(config.real_rows), round(config.test_share * len(table))
        if test < LEAST_SCORED_ROWS or len(table) - own - test < LEAST_PRIVATE_ROWS:
            raise InputError(
                f"{len(table):,} rows are too few for {own:,} real_rows, {LEAST_SCORED_ROWS} test "
                f"rows at a test_share of {config.test_share:g}, and {LEAST_PRIVATE_ROWS} to "
                "train on."
            )
        self._ends = [own, own + test]
        options = config.trajectory
        if options.engine == "hmc":  # The GPU may be a worker's, on another machine.
            options = options.model_copy(update={"device": "cpu"})
        check_rows(table, table, options)
        if config.bart:
            require_bart()

    def cells(self) -> list[Cell]:
        return [cell for split in range(self.config.splits) for cell in self.releases.cells(split)]

    def devices(self) -> set[DeviceName]:
        options = self.config.trajectory
        return self.releases.devices() | {options.device if options.engine == "hmc" else "cpu"}

    def run(self, cell: Cell, scratch: Path) -> Findings:
        """The release is trained on rows that are neither the learner's nor test rows."""
        config, table, rng = self.config, self.releases.table, cell.paired_rng(self.config.seed)
        own, test, private = map(table.take, np.split(rng.permutation(len(table)), self._ends))
        options = config.trajectory.model_copy(update={"seed": int(rng.integers(2**31))})
        _, made = self.releases.make(cell, private, scratch, options.wanted_rows)
        synthetic = with_outcome(made, "synthetic")
        return Findings(
            [
                {"real_rows": count} | point
                for count in config.real_rows
                for point in _curves(synthetic, own.take(slice(count)), test, options, config)
            ]
        )


def _curves(
    synthetic: Table, real: Table, test: Table, options: TrajectoryOptions, config: LogisticStudy
) -> Iterator[dict[Any, Any]]:
    curves = loss_curves(synthetic, real, test, options)
    yield from curves[["synthetic_rows", *UPDATING_COLUMNS, *SCORES]].to_dict("records")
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


TREES = 50
WARM_SWEEPS, BURN_IN, DRAWS = 5, 50, 150
LEAST_ROWS = 11  # stochtree needs more than two leaves of five


def require_bart() -> None:
    if importlib.util.find_spec("stochtree") is None:
        raise InputError("BART needs the extra: pip install 'dpgen[bart]'.")


def bart_risks(rows: Floats, outcomes: Bools, new_rows: Floats, seed: int) -> Floats:
    """The posterior predictive of a probit BART. With nothing to split on, the smoothed rate."""
    from stochtree import BARTModel, OutcomeModel

    varying = (rows != rows[:1]).any(axis=0)
    if len(rows) < LEAST_ROWS or outcomes.all() or not outcomes.any() or not varying.any():
        return np.full(len(new_rows), (outcomes.sum() + 1) / (len(outcomes) + 2))
    model = BARTModel()
    model.sample(
        X_train=rows[:, varying],
        y_train=outcomes.astype(float),
        X_test=new_rows[:, varying],
        num_gfr=WARM_SWEEPS,
        num_burnin=BURN_IN,
        num_mcmc=DRAWS,
        general_params={
            "outcome_model": OutcomeModel(outcome="binary", link="probit"),
            "sample_sigma2_global": False,
            "random_seed": seed,
            "num_threads": 1,
        },
        mean_forest_params={"num_trees": TREES},
    )
    return ndtr(model.y_hat_test).mean(axis=1)
