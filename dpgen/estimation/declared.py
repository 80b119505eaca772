"""The declared analyses: their estimates from all that was measured, and targets that keep them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from dpgen.common.errors import quote
from dpgen.estimation.calibration import Target
from dpgen.estimation.columns import COLUMNS, Columns
from dpgen.estimation.mixture import Mixture
from dpgen.inference.discrepancy.evidence import Evidence
from dpgen.inference.discrepancy.particles import Particles
from dpgen.inference.discrepancy.record import Record
from dpgen.inference.intervals import Estimates, estimates_of
from dpgen.regression.fitting import regress
from dpgen.regression.model import Analysis, Model
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.operators import Dense
from dpgen.statistics.score import ModelScore
from dpgen.statistics.statistic import Measurements
from dpgen.tables.table import Table

log = logging.getLogger(__name__)

REFERENCE_ROWS = (30_000, 100_000)
RIDGE = 0.01  # two models may ask for different values of nearly the same function
LONGEST_SCORE = 6  # times a typical one's length, so that no outlier carries a tilt
SLACK = 0.3  # in sds of an estimate from the real rows


def evidence_of(mixture: Mixture, columns: Columns, measurements: Measurements) -> Evidence:
    """All that a run measured. The synthetic rows beside it are the same at every call."""
    rows = mixture.sample(
        int(np.clip(columns.noisy_rows, *REFERENCE_ROWS)), np.random.default_rng(0)
    )
    return Evidence(Particles.of(rows), record_of(mixture, columns, measurements))


def record_of(mixture: Mixture, columns: Columns, measurements: Measurements) -> Record:
    # A number's own counts, in format 1, were smoothed, so their noise is not known.
    rest = [m for m in measurements if m.stage != COLUMNS or type(m.statistic) is not Marginal]
    return Record([*columns.counted, *rest], columns.noisy_rows, mixture.coding, mixture.modelling)


def declared_estimates(evidence: Evidence, steering: bool = False) -> list[Estimates]:
    """Each declared analysis that can be fitted. A target's own model is one."""
    results = []
    for model in evidence.declared:
        with or_left_out(model):
            if model.keeps_incomplete:
                model = Model.of_target(evidence.rows.schema, evidence.rows)
            results.append(estimates_of(model, evidence, unseen=not steering))
    return results


def of_estimates(
    estimates: Sequence[Estimates], rows: Table, weights: torch.Tensor, noisy_rows: int
) -> Iterator[tuple[Dense, Target]]:
    """Each model's whitened score, and the mean of it that would give the rows its estimates."""
    for each in estimates:
        with or_left_out(each.fitted.model):
            fitted = regress(each.fitted.model, rows, weights.cpu().numpy(), noisy_rows)
            score = ModelScore.of(fitted)
            score = replace(score, clip=LONGEST_SCORE * score.size**0.5)
            vectors = Dense(torch.tensor(score(rows), device=weights.device))
            known = np.array(each.support) != "unmeasured"
            gap = known * (each.means - fitted.coefficients) @ fitted.whitening
            means, squares = vectors.moments(weights)
            aim = means + weights.new_tensor(gap)
            yield vectors, Target.of(aim, squares, RIDGE, SLACK / noisy_rows**0.5)


@contextmanager
def or_left_out(model: Model | Analysis) -> Iterator[None]:
    """Most of the budget is spent by now, so a model that cannot be fitted may not end the run."""
    try:
        yield
    except (ValueError, ArithmeticError) as error:
        log.warning(
            f"The analysis {quote(model.title)} is left out. In the synthetic rows, {error}"
        )
