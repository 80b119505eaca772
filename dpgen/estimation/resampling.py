"""Random draws from weights and from logits."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from dpgen.common.types import Floats, Ints
from dpgen.marginals.one_hot import block_starts
from dpgen.tables.coding import CODE

CHUNK_CELLS = 2**17
FEW_CODES = 48


def systematic(weights: Floats, rows: int, rng: np.random.Generator) -> Ints:
    """Indices, where every run of neighbours is drawn its expected number of times, rounded."""
    cumulative = np.cumsum(weights, dtype=float)
    levels = (np.arange(rows) + rng.random()) * (cumulative[-1] / rows)
    return np.searchsorted(cumulative[:-1], levels, side="right")


def draw_codes(terms: Sequence[tuple[Floats, Ints]], rng: np.random.Generator) -> Ints:
    """A code for each row, whose logits are the sum of `table[index[row]]` over the terms."""
    table = torch.from_numpy(np.concatenate([table for table, _ in terms], dtype=np.float32))
    starts = block_starts([len(table) for table, _ in terms])
    indices = np.stack([index for _, index in terms], dtype=np.int32)
    indices += np.array(starts, dtype=np.int32)[:, None]
    rows, size = indices.shape[1], table.shape[1]
    levels = np.empty(rows, dtype=np.float32)
    rng.random(dtype=np.float32, out=levels)
    codes = np.empty(rows, dtype=np.int64)
    step = max(1, CHUNK_CELLS // size)
    for start in range(0, rows, step):
        chunk = slice(start, start + step)
        bags = torch.from_numpy(np.ascontiguousarray(indices[:, chunk].T))
        logits = nn.functional.embedding_bag(bags, table, mode="sum")
        codes[chunk] = _inverse_cdf(logits, levels[chunk])
    return codes


def _inverse_cdf(logits: torch.Tensor, levels: Floats) -> Ints:
    """The code at each row's level of its softmax."""
    if logits.shape[1] > FEW_CODES:
        cumulative = logits.softmax(dim=1).cumsum_(dim=1).numpy().T
    else:
        # Work along a short last axis is slow, so here the codes run down.
        cumulative = logits.T.contiguous().softmax(dim=0).numpy()
        for above, below in pairwise(cumulative):
            below += above
    return (cumulative[:-1] <= levels * cumulative[-1]).sum(axis=0, dtype=CODE)
