"""The Newton step of a log-linear model on weighted rows, solved without forming its matrix."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch

from dpgen.marginals.marginal import Marginal

TINY = 1e-300

Preconditioner = Callable[[torch.Tensor], torch.Tensor]


class Linear(Protocol):
    """A matrix at [row, cell], known by its products."""

    def counts(self, weights: torch.Tensor) -> torch.Tensor:
        """For each cell, the rows' weighted sum."""

    def sums(self, values: torch.Tensor) -> torch.Tensor:
        """For each row, the sum of its entries times the cells' values."""


class MainEffects:
    """Takes the columns' own effects out of a step on marginals of several columns.

    All marginals of a column share its effect, and would each correct it in full. Leaving it to the
    column's own marginal keeps the step well conditioned, however many there are.
    """

    def __init__(self, device: torch.device) -> None:
        # For each axis, the slice of its table that every cell is in. Slice 0 stands for none.
        self._slices = [torch.zeros(0, dtype=torch.int64, device=device)]
        self._count = 1

    def add(self, marginal: Marginal) -> None:
        ways = len(marginal.axes) if len(marginal.axes) > 1 and not marginal.parity else 0
        self._slices += [torch.zeros_like(self._slices[0])] * (ways - len(self._slices))
        for way, known in enumerate(self._slices):
            slices = np.zeros(marginal.size, dtype=np.int64)
            if way < ways:
                slices = self._count + np.indices(marginal.shape)[way].ravel()
                self._count += marginal.shape[way]
            self._slices[way] = torch.cat([known, torch.from_numpy(slices).to(known)])

    def preconditioner(self, diagonal: torch.Tensor) -> Preconditioner:
        """Divides by the diagonal, and then subtracts each slice's weighted mean."""

        def sums(values: torch.Tensor, slices: torch.Tensor) -> torch.Tensor:
            return values.new_zeros(self._count).scatter_add_(0, slices, values)

        ways = [(slices, sums(diagonal, slices)) for slices in self._slices]
        for _, totals in ways:
            totals[0] = torch.inf

        def apply(residual: torch.Tensor) -> torch.Tensor:
            values = residual / diagonal
            for slices, totals in [*ways, *reversed(ways[:-1])]:  # there and back is symmetric
                values -= (sums(values * diagonal, slices) / totals).gather(0, slices)
            return values

        return apply


def newton_step(
    incidence: Linear,
    weights: torch.Tensor,
    gradient: torch.Tensor,
    penalty: torch.Tensor,
    precondition: Preconditioner,
    iterations: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Solve (Cov(cells) + diag(penalty)) · step = gradient, by conjugate residuals.

    Conjugate gradients would chase the part of the gradient that no rows can satisfy, where
    measurements disagree. It returns the step, and the change in each row's log weight.
    """
    step, direction, product = (torch.zeros_like(gradient) for _ in range(3))
    logs, log_direction = (torch.zeros_like(weights) for _ in range(2))
    residual, norm = precondition(gradient), gradient.new_ones(())
    for _ in range(iterations):
        change = incidence.sums(residual)
        change -= weights @ change
        curved = incidence.counts(weights * change) + penalty * residual
        last, norm = norm, (residual @ curved).clamp(min=TINY)
        direction = residual + norm / last * direction
        product = curved + norm / last * product
        log_direction = change + norm / last * log_direction

        conditioned = precondition(product)
        length = norm / (product @ conditioned).clamp(min=TINY)
        step += length * direction
        logs += length * log_direction
        residual = residual - length * conditioned
    return step, logs
