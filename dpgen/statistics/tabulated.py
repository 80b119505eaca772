"""A statistic of the user's own, as a table of its values. Their code never meets a real row."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dpgen.common.storing import storable
from dpgen.common.types import Floats
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.operators import Operator
from dpgen.statistics.statistic import Statistic, clipped
from dpgen.statistics.units import Units


@storable
@dataclass(frozen=True, eq=False)
class Tabulated(Statistic):
    """A vector for each combination of some columns' codes."""

    marginal: Marginal
    vectors: Floats  # at [cell, entry]
    clip: float

    @property
    def size(self) -> int:
        return self.vectors.shape[1]

    @property
    def role(self) -> str:
        return f"function {zlib.crc32(self.vectors.tobytes())} of the {self.marginal.role}"

    @property
    def reads(self) -> tuple[int, ...]:
        return ()

    def unclipped(self, units: Units) -> Iterator[Floats]:
        cells = self.marginal.cells(units)
        return (self.vectors[cells[span]] for span in self.spans(len(cells)))

    def operator(self, units: Units, device: torch.device) -> Operator:
        vectors = torch.tensor(clipped(self.vectors, self.clip), device=device)
        return _ByCell(self.marginal.operator(units, device), vectors.double())


class _ByCell:
    def __init__(self, cells: Operator, vectors: Tensor) -> None:
        self._cells, self._vectors, self.size = cells, vectors, vectors.shape[1]

    def totals(self, weights: Tensor) -> Tensor:
        return self._cells.totals(weights) @ self._vectors

    def moments(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        counts = self._cells.totals(weights)
        return counts @ self._vectors, counts @ self._vectors.square()

    def scores(self, theta: Tensor) -> Tensor:
        return self._cells.scores(self._vectors @ theta)
