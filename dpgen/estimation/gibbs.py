"""Gibbs sampling from p(x) ∝ p₀(x | latent) · exp(Σ θ[cell of x]), for all particles at once."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from dpgen.common.kernels import in_spans
from dpgen.common.types import Bools, Floats, Ints
from dpgen.estimation.gibbs_kernel import LANES, Layout, redraw_codes
from dpgen.statistics.counting import CellFinder, Grouped, chunks, is_compiled
from dpgen.statistics.marginal import Axis, Marginal

FEW_CODES = 24


class _Terms:
    """Those that hold one column on the same axis. Each adds a line of logits, one for a group."""

    def __init__(self, axis: Axis, device: torch.device) -> None:
        self.axis, self.width = axis, LANES * math.ceil(axis.size / LANES)
        self.others: list[Marginal] = []  # whose cell picks each term's line
        self.starts = [0]  # each term's first line
        self.places = torch.zeros(0, self.width, dtype=torch.int64, device=device)  # of its values

    def add(self, marginal: Marginal, way: int, offset: int) -> None:
        axes, size = marginal.axes, self.axis.size
        if marginal.parity:
            lines = (np.arange(2)[:, None] + np.arange(size)) % 2
        else:
            cells = np.arange(marginal.size).reshape(marginal.shape)
            lines = np.moveaxis(cells, way, -1).reshape(-1, size)
        self.others.append(Marginal(axes[:way] + axes[way + 1 :], marginal.parity))
        self.starts.append(self.starts[-1] + len(lines))
        places = torch.from_numpy(np.pad(offset + lines, ((0, 0), (0, self.width - size))))
        self.places = torch.cat([self.places, places.to(self.places)])


class _Conditional:
    """One column's logits given the others: log p₀ at [latent, code], and a line of each term."""

    def __init__(self, column: int, base: Tensor) -> None:
        self._size, whole = base.shape[1], Axis.whole(column, base.shape[1])
        self.terms = {whole: _Terms(whole, base.device)}
        self._base = nn.functional.pad(base, (0, self.terms[whole].width - self._size)).contiguous()

    def add(self, marginal: Marginal, way: int, offset: int) -> None:
        axis = marginal.axes[way]
        self.terms.setdefault(axis, _Terms(axis, self._base.device)).add(marginal, way, offset)

    def drawn(self, grouped: Grouped, values: Tensor, latents: Tensor, uniforms: Tensor) -> Tensor:
        tables = [values.take(each.places) for each in self.terms.values()]
        draw = self._by_kernel if is_compiled(values) else self._by_pytorch
        return draw(grouped, tables, latents, uniforms)

    def _by_pytorch(
        self, grouped: Grouped, tables: Sequence[Tensor], latents: Tensor, uniforms: Tensor
    ) -> Tensor:
        parts = [
            (CellFinder(grouped.plan(each.others, each.starts[:-1]), grouped), table, each.axis)
            for each, table in zip(self.terms.values(), tables, strict=True)
            if each.others
        ]
        codes, terms = torch.empty_like(latents), sum(len(e.others) for e in self.terms.values())
        for chunk in chunks(len(codes), max(self._size, terms), codes.device):
            logits = self._base.index_select(0, latents[chunk])[:, : self._size]
            for finder, table, axis in parts:
                sums = nn.functional.embedding_bag(finder(chunk).T.contiguous(), table, mode="sum")
                logits += sums.index_select(1, latents.new_tensor(axis.groups))
            codes[chunk] = inverse_cdf(logits, uniforms[chunk])
        return codes

    def _by_kernel(
        self, grouped: Grouped, tables: Sequence[Tensor], latents: Tensor, uniforms: Tensor
    ) -> Tensor:
        every = list(self.terms.values())
        firsts, slots = (
            [0, *accumulate(v)] for v in (map(torch.numel, tables), (e.width for e in every))
        )
        terms = [
            (first + start * each.width, each.width, slot)
            for each, first, slot in zip(every, firsts, slots, strict=False)
            for start in each.starts[:-1]
        ]
        layout = Layout(
            np.array(terms, dtype=np.int64).reshape(-1, 3),
            np.array([s + e.axis.groups for e, s in zip(every, slots, strict=False)], np.int64),
            slots[-1],
        )
        plan = grouped.plan([other for each in every for other in each.others], [0] * len(terms))
        logits = torch.cat([table.flatten() for table in tables]).numpy(), self._base.numpy()
        codes = np.empty(len(latents), np.int16)
        given = grouped.unsigned, plan, layout, *logits, latents.numpy(), uniforms.numpy(), codes
        in_spans(partial(redraw_codes, *given), len(codes), len(codes) * (slots[-1] + len(terms)))
        return torch.from_numpy(codes)


class GibbsSampler:
    def __init__(self, base: Sequence[torch.Tensor], rng: torch.Generator) -> None:
        """`base` has, for each column, log p₀(code | latent) at [latent, code]."""
        self._conditionals = [_Conditional(at, logs) for at, logs in enumerate(base)]
        self._rng = rng
        self._values = base[0].new_zeros(0)  # of all terms, end to end
        self._potentials = base[0].new_zeros(0, dtype=torch.int64)  # where θ lies among them
        self._forbidden = self._potentials  # and where the structural zeros do
        self._constants: dict[tuple[tuple[int, ...], ...], torch.Tensor] = {}

    def _add_term(self, marginal: Marginal) -> torch.Tensor:
        offset = len(self._values)
        for way, axis in enumerate(marginal.axes):
            self._conditionals[axis.column].add(marginal, way, offset)
        self._values = torch.cat([self._values, self._values.new_zeros(marginal.size)])
        return torch.arange(offset, len(self._values), device=self._values.device)

    def add_potential(self, marginal: Marginal) -> None:
        """Take in a term whose values are the next ones of θ."""
        self._potentials = torch.cat([self._potentials, self._add_term(marginal)])

    def add_constant(self, marginal: Marginal, values: Floats) -> None:
        """Take in a term that never changes. Those on the same cells share one."""
        key = marginal.columns, marginal.shape
        if key not in self._constants:
            self._constants[key] = self._add_term(marginal)
        self._values[self._constants[key]] += torch.from_numpy(values).to(self._values)

    def add_zeros(self, marginal: Marginal, forbidden: Bools) -> None:
        """Take in cells that `penalise` acts on."""
        places = self._add_term(marginal)[torch.from_numpy(np.flatnonzero(forbidden))]
        self._forbidden = torch.cat([self._forbidden, places])

    def penalise(self, penalty: float) -> None:
        self._values[self._forbidden] = -penalty

    def sweep(
        self, codes: torch.Tensor, latents: torch.Tensor, theta: torch.Tensor, order: Ints
    ) -> None:
        """Redraw each column of `codes` in place, in the given order. The latents stay."""
        device, rows = codes.device, codes.shape[1]
        self._values[self._potentials] = theta.float()
        terms = (each for own in self._conditionals for each in own.terms.values())
        grouped = Grouped([a for each in terms for other in each.others for a in other.axes], codes)
        for column in order:
            uniforms = torch.rand(rows, generator=self._rng, device=device)
            codes[column] = self._conditionals[column].drawn(
                grouped, self._values, latents, uniforms
            )
            grouped.update(column, codes[column])


def inverse_cdf(logits: torch.Tensor, uniforms: torch.Tensor) -> torch.Tensor:
    """For each row, the code at which the running sum of its softmax passes its uniform draw."""
    size = logits.shape[1]
    if size > FEW_CODES:
        cumulative = logits.softmax(dim=1).cumsum_(dim=1)
        levels = uniforms[:, None] * cumulative[:, -1:]
        return torch.searchsorted(cumulative, levels, right=True)[:, 0].clamp_(max=size - 1)
    # Work along a short last axis is slow, so here the codes run down.
    cumulative = logits.new_empty(logits.T.shape).copy_(logits.T)
    cumulative.sub_(cumulative.amax(dim=0)).clamp_(min=-80).exp_()
    for code in range(1, size):
        cumulative[code] += cumulative[code - 1]
    return cumulative[:-1].le_(uniforms * cumulative[-1]).sum(dim=0)
