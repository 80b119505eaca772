"""Random draws from weights and from logits."""

from collections.abc import Sequence

import numpy as np
import torch

from dpgen._types import Floats, Ints

CHUNK_CELLS = 2**18


def systematic(weights: Floats, rows: int, rng: np.random.Generator) -> Ints:
    """Indices, where every run of neighbours is drawn its expected number of times, rounded."""
    cumulative = np.cumsum(weights, dtype=float)
    levels = (np.arange(rows) + rng.random()) * (cumulative[-1] / rows)
    return np.searchsorted(cumulative[:-1], levels, side="right")


def draw_codes(terms: Sequence[tuple[Floats, Ints]], rng: np.random.Generator) -> Ints:
    """A code for each row, whose logits are the sum of `table[index[row]]` over the terms."""
    tables = [torch.from_numpy(np.ascontiguousarray(table, np.float32)) for table, _ in terms]
    indices = [torch.from_numpy(index) for _, index in terms]
    rows, size = len(indices[0]), tables[0].shape[1]
    levels = torch.from_numpy(rng.random((rows, 1), dtype=np.float32))
    codes = torch.empty(rows, dtype=torch.int64)
    step = max(1, CHUNK_CELLS // size)
    for start in range(0, rows, step):
        chunk = slice(start, start + step)
        logits = torch.zeros(len(levels[chunk]), size)
        for table, index in zip(tables, indices, strict=True):
            logits += table.index_select(0, index[chunk])
        cumulative = (logits - logits.amax(dim=1, keepdim=True)).exp_().cumsum_(dim=1)
        codes[chunk] = (cumulative[:, :-1] <= levels[chunk] * cumulative[:, -1:]).sum(dim=1)
    return codes.numpy()
