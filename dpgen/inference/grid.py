"""Any number of posteriors on rows of one table, sampled in batches of bounded memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dpgen.common.types import Floats, Ints
from dpgen.inference.draws import Draws, Effort
from dpgen.inference.engines import infer
from dpgen.inference.losses import LogLoss, Loss
from dpgen.inference.models import Model
from dpgen.inference.options import SamplerOptions
from dpgen.inference.posterior import Evidence, Posteriors
from dpgen.tables.features import Features, labels
from dpgen.tables.table import Table

BATCH_CELLS = {"cpu": 2**21, "cuda": 2**25}
# Shorter posteriors are padded to a batch's longest. Up to this many rows, that costs least.
FREE_PADDING = 100


@dataclass(frozen=True)
class Job:
    """One posterior: its model, and which rows of the table it takes as real and as synthetic."""

    model: Model
    real: Ints
    synthetic: Ints

    @property
    def rows(self) -> int:
        return len(self.real) + len(self.synthetic)


@dataclass(frozen=True)
class Grid:
    table: Table
    features: Features
    options: SamplerOptions
    efforts: Mapping[type[Loss], Effort]

    def effort(self, job: Job) -> Effort:
        return self.efforts[type(job.model.row_loss)]

    def signed(self, rows: Ints) -> Floats:
        """The features, negated where the label is 0, so that they give margins."""
        part = self.table.take(rows)
        return self.features.matrix(part) * (2.0 * labels(part) - 1)[:, None]

    def sample(self, jobs: Sequence[Job]) -> Iterator[Draws]:
        """Each job's draws, in order. Neighbours with one loss and prior share a batch."""
        for batch in self._batches(jobs):
            draws = infer(self.posteriors(batch), self.options.engine, self.effort(batch[0]))
            yield from map(draws.of_posterior, range(len(batch)))

    def posteriors(self, jobs: Sequence[Job]) -> Posteriors:
        real = self._padded([job.real for job in jobs])
        synthetic = self._padded([job.synthetic for job in jobs])
        weights = real.new_tensor([job.model.weight_of(len(job.synthetic)) for job in jobs])
        return Posteriors(
            Evidence(real, LogLoss(), torch.ones_like(weights)),
            Evidence(synthetic, jobs[0].model.row_loss, weights),
            jobs[0].model.prior_sd,
        )

    def _padded(self, row_sets: Sequence[Ints]) -> Tensor:
        lengths = np.array([len(rows) for rows in row_sets])
        padded = np.zeros((len(lengths), lengths.max(), self.features.width))
        padded[np.arange(lengths.max()) < lengths[:, None]] = self.signed(np.concatenate(row_sets))
        return torch.from_numpy(padded).to(self.options.torch_device)

    def _batches(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        # NUTS takes one posterior at a time anyway, and alone each shows its progress.
        most = 0 if self.options.engine == "nuts" else BATCH_CELLS[self.options.torch_device.type]
        width, batch = self.features.width, list[Job]()
        for job in jobs:
            effort = self.effort(job)
            cells = (job.rows + width + effort.chains * effort.draws) * width
            if batch and not (_alike(batch[0], job) and (len(batch) + 1) * cells <= most):
                yield batch
                batch = []
            batch.append(job)
        if batch:
            yield batch


def _alike(first: Job, other: Job) -> bool:
    padding = abs(len(first.real) - len(other.real))
    padding += abs(len(first.synthetic) - len(other.synthetic))
    shared = [(job.model.row_loss, job.model.prior_sd) for job in (first, other)]
    return shared[0] == shared[1] and padding <= FREE_PADDING
