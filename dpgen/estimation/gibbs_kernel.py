"""The CPU's loop that redraws one column of many particles. `gibbs.py` has it in PyTorch too."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dpgen.common.kernels import kernel, small_exp
from dpgen.common.types import Floats, Ints
from dpgen.statistics.cell_kernels import CellPlan, find_cells

LANES = 8  # a line of logits is padded to a multiple of so many
TILE = 128


class Layout(NamedTuple):
    """A row's sums have a slot for each group of each of the column's axes, its codes first."""

    terms: Ints  # for each: where its lines begin among the values, their width, and its first slot
    slots: Ints  # at [axis, code]
    width: int


def _lane_adder(_: Any, sums: Any, to: Any, values: Any, start: Any) -> Any:
    """sums[to : to + LANES] += values[start : start + LANES], in flat arrays of float32.

    It is one vector instruction. Numba's own loops pay more to find out whether they may use one.
    """

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        def lanes(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, given[at]).data
            vector = ir.VectorType(ir.FloatType(), LANES).as_pointer()
            return builder.bitcast(builder.gep(data, [given[at + 1]]), vector)

        total = builder.fadd(builder.load(lanes(0), align=4), builder.load(lanes(2), align=4))
        builder.store(total, lanes(0), align=4)

    return types.void(sums, types.intp, values, types.intp), generate


_add_lanes: Any = intrinsic(_lane_adder)


@kernel
def _inverse_cdf(logits: Floats, uniforms: Floats, totals: Floats, codes: Ints) -> None:
    """The logits are at [code, row], and become the running sums of their exponentials."""
    rows = len(codes)
    tops, passed = np.full(rows, -np.inf, np.float32), np.zeros(rows, np.int32)
    for code in range(len(logits)):
        own = logits[code]
        for row in range(rows):
            tops[row] = max(tops[row], own[row])
    totals[:] = 0
    for code in range(len(logits)):
        own = logits[code]
        for row in range(rows):
            totals[row] += small_exp(own[row] - tops[row])
            own[row] = totals[row]
    for code in range(len(logits) - 1):
        own = logits[code]
        for row in range(rows):
            passed[row] += own[row] <= totals[row] * uniforms[row]
    for row in range(rows):
        codes[row] = passed[row]


@kernel
def redraw_codes(
    groups: Ints,
    plan: CellPlan,
    layout: Layout,
    values: Floats,
    base: Floats,
    latents: Ints,
    uniforms: Floats,
    codes: Ints,
    first: int,
    stop: int,
) -> None:
    """A row's logits are its latent's line of `base`, and a line of `values` for each term."""
    width, (axes, size) = layout.width, layout.slots.shape
    lines, totals = np.empty(TILE, np.uint32), np.empty(TILE, np.float32)
    by_row, by_slot = np.empty((TILE, width), np.float32), np.zeros((width, TILE), np.float32)
    for start in range(first, stop, TILE):
        rows = min(TILE, stop - start)
        by_row[:] = 0
        for row in range(rows):
            line = latents[start + row] * base.shape[1]
            for lane in range(base.shape[1] // LANES):
                _add_lanes(by_row, row * width + lane * LANES, base, line + lane * LANES)
        for term in range(len(layout.terms)):
            find_cells(groups, plan, term, start, lines[:rows])
            begin, own, slot = layout.terms[term]
            for lane in range(own // LANES):
                to, source = slot + lane * LANES, begin + lane * LANES
                for row in range(rows):
                    _add_lanes(by_row, to + row * width, values, source + lines[row] * own)
        for slot in range(width):
            for row in range(rows):
                by_slot[slot, row] = by_row[row, slot]
        for axis in range(1, axes):
            for code in range(size):
                logits, added = by_slot[code], by_slot[layout.slots[axis, code]]
                for row in range(rows):
                    logits[row] += added[row]
        span = slice(start, start + rows)
        _inverse_cdf(by_slot[:size], uniforms[span], totals, codes[span])
