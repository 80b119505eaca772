"""The keeper's broader study: play both users on repeated splits of the real table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dpgen._device import DeviceName
from dpgen._errors import InputError
from dpgen.evaluation.studies._bart import bart_risks, require_bart
from dpgen.evaluation.studies._config import LogisticStudy
from dpgen.evaluation.studies._grid import Cell, Findings
from dpgen.evaluation.studies._releases import Releases
from dpgen.learning._models import MODEL_COLUMNS
from dpgen.learning._options import TrajectoryOptions
from dpgen.learning._scores import auroc
from dpgen.learning._trajectory import LEAST_SCORED_ROWS, check_rows, loss_curves
from dpgen.tables._features import Features, labels, with_outcome
from dpgen.tables._table import Table

SCORES = ("log_score", "auroc")
LEAST_PRIVATE_ROWS = 20


class LogisticGrid:
    """Making one checks everything, so that no refusal comes after a long wait."""

    SCORES = SCORES

    def __init__(self, config: LogisticStudy, table: Table) -> None:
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
