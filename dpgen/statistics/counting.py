"""Counting many marginals at once: by compiled kernels on the CPU, and in PyTorch on a GPU."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import torch

from dpgen.common.kernels import in_spans, threaded
from dpgen.common.types import Floats, Ints
from dpgen.statistics.cell_kernels import WAYS, CellPlan, add_values, add_weights, regroup
from dpgen.statistics.marginal import Axis, Marginal
from dpgen.statistics.one_hot import block_starts

CPU = torch.device("cpu")
# Work goes in chunks of so many values: what a CPU's cache holds, and what keeps a GPU busy.
CHUNK_VALUES = {"cpu": 2**19, "cuda": 2**26}
COMPILED = {"cpu"}  # the devices that have kernels


def is_compiled(tensor: torch.Tensor) -> bool:
    return tensor.device.type in COMPILED


def chunks(rows: int, width: int, device: torch.device) -> Iterator[slice]:
    step = max(1024, CHUNK_VALUES.get(device.type, 2**19) // width)
    return (slice(start, start + step) for start in range(0, rows, step))


def by_column(codes: Ints, device: torch.device) -> torch.Tensor:
    """Rows of codes as a tensor at [column, row]."""
    return torch.tensor(np.ascontiguousarray(codes.T), device=device)


class Grouped:
    """Each row's group on some axes, at [axis, row]. Line 0 is all zeros, and pads short sets."""

    def __init__(self, axes: Sequence[Axis], codes: torch.Tensor) -> None:
        self.lines = {axis: at for at, axis in enumerate(dict.fromkeys(axes), start=1)}
        self.values = codes.new_empty(len(self.lines) + 1, codes.shape[1], dtype=torch.int16)
        self.values[0].zero_()
        self._lookups: dict[int, list[tuple[int, torch.Tensor]]] = {}
        for axis, line in self.lines.items():
            lookup = torch.tensor(axis.groups, dtype=torch.int16, device=codes.device)
            self._lookups.setdefault(axis.column, []).append((line, lookup))
        work = self.values.numel() * is_compiled(codes)
        threaded(lambda column: self.update(column, codes[column]), self._lookups, work)

    def update(self, column: int, codes: torch.Tensor) -> None:
        for line, lookup in self._lookups.get(column, ()):
            if is_compiled(codes):
                regroup(codes.contiguous().numpy(), lookup.numpy(), self.unsigned[line])
            else:
                torch.index_select(lookup, 0, codes.int(), out=self.values[line])

    @property
    def unsigned(self) -> Ints:
        """For the kernels."""
        return self.values.numpy().view(np.uint16)

    def plan(self, marginals: Sequence[Marginal], starts: Sequence[int]) -> CellPlan:
        """For cells that are numbered from each marginal's start."""
        ways = WAYS * math.ceil(max([1, *(len(each.axes) for each in marginals)]) / WAYS)
        lines, strides = np.zeros((2, len(marginals), ways), dtype=np.uint32)
        for at, marginal in enumerate(marginals):
            stride = 1
            for way, axis in enumerate(reversed(marginal.axes)):
                lines[at, way], strides[at, way] = self.lines[axis], stride
                stride *= 1 if marginal.parity else axis.size
        masks = [1 if marginal.parity else 2**31 - 1 for marginal in marginals]
        return CellPlan(lines, strides, np.array(masks, np.uint32), np.array(starts, np.uint32))


class CellFinder:
    """A plan, in PyTorch."""

    def __init__(self, plan: CellPlan, grouped: Grouped) -> None:
        self._grouped, device = grouped, grouped.values.device
        self._lines, self._strides, self._masks, self._starts = (
            torch.tensor(part.T.astype(np.int32), device=device) for part in plan
        )

    def __call__(self, rows: slice) -> torch.Tensor:
        """At [marginal, row]."""
        groups = self._grouped.values[:, rows]
        cells = groups.index_select(0, self._lines[0]).int()
        for lines, strides in zip(self._lines[1:], self._strides[1:], strict=True):
            cells.addcmul_(groups.index_select(0, lines), strides[:, None])
        return cells.bitwise_and_(self._masks[:, None]).add_(self._starts[:, None])


class Incidence:
    """The operator of many marginals at once, with their cells end to end."""

    def __init__(self, marginals: Sequence[Marginal], codes: torch.Tensor) -> None:
        sizes = [marginal.size for marginal in marginals]
        self.size, self._count, self._rows = sum(sizes), len(sizes), codes.shape[1]
        self._grouped = Grouped([axis for each in marginals for axis in each.axes], codes)
        self._plan = self._grouped.plan(marginals, block_starts(sizes))

    def _cells(self) -> Iterator[tuple[slice, torch.Tensor]]:
        spans = chunks(self._rows, self._count, self._grouped.values.device)
        return ((rows, self._finder(rows)) for rows in spans)

    @cached_property
    def _finder(self) -> CellFinder:
        return CellFinder(self._plan, self._grouped)

    def totals(self, weights: torch.Tensor) -> torch.Tensor:
        if len(weights) != self._rows:
            raise ValueError("there must be one weight for each row")
        weights = weights.double().contiguous()
        counts = weights.new_zeros(self.size)
        if is_compiled(weights):
            given = self._grouped.unsigned, self._plan, weights.numpy(), counts.numpy()
            in_spans(partial(add_weights, *given), self._count, self._count * self._rows)
        else:
            for rows, cells in self._cells():
                counts.index_add_(0, cells.flatten(), weights[rows].repeat(self._count))
        return counts

    def moments(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return (totals := self.totals(weights)), totals

    def scores(self, theta: torch.Tensor) -> torch.Tensor:
        values = theta.float().view(self.size).contiguous()
        sums = values.new_zeros(self._rows)
        if is_compiled(values):
            given = self._grouped.unsigned, self._plan, values.numpy(), sums.numpy()
            in_spans(partial(add_values, *given), self._rows, self._count * self._rows)
        else:
            for rows, cells in self._cells():
                sums[rows] = values.index_select(0, cells.flatten()).view(cells.shape).sum(dim=0)
        return sums.double()


def counts_of(
    marginals: Sequence[Marginal], codes: torch.Tensor, weights: torch.Tensor
) -> list[Floats]:
    """Each marginal's total weight in each cell."""
    if not marginals:
        return []
    counts = Incidence(marginals, codes).totals(weights)
    return np.split(counts.cpu().numpy(), block_starts([m.size for m in marginals])[1:])
