"""Filling in the columns that public rows lack, from synthetic rows. This is post-processing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from dpgen.common.types import Ints
from dpgen.estimation.gibbs import inverse_cdf
from dpgen.estimation.pool import Pool, systematic
from dpgen.statistics.counting import chunks
from dpgen.statistics.one_hot import block_starts

STEPS, BATCH, RATE = 300, 512, 0.08


@torch.enable_grad()
def imputed(
    codes: Ints, lacking: Sequence[int], pool: Pool, rng: np.random.Generator, device: torch.device
) -> Ints:
    """Each lacking column in turn, by a multinomial logit that is fitted to the pool."""
    if not lacking:
        return codes
    starts = torch.tensor(block_starts(pool.sizes), device=device)
    examples = pool.codes[rng.permutation(systematic(pool.weights, STEPS * BATCH, rng))]
    filled, examples = (torch.tensor(each, device=device).long() for each in (codes, examples))
    known = [at for at in range(len(starts)) if at not in lacking]
    for at in lacking:
        own = examples[:, at].bincount(minlength=pool.sizes[at]) + 1e-3
        effects = torch.zeros(sum(pool.sizes), pool.sizes[at], device=device, requires_grad=True)

        def logits(rows: torch.Tensor) -> torch.Tensor:
            sums = nn.functional.embedding_bag((rows + starts)[:, known], effects, mode="sum")  # noqa: B023
            return sums + own.log()  # noqa: B023

        optimizer = torch.optim.Adam([effects], RATE, eps=1e-4)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
        for batch in examples.split(BATCH):
            nn.functional.cross_entropy(logits(batch), batch[:, at]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        uniforms = torch.tensor(rng.random(len(codes), dtype=np.float32), device=device)
        for chunk in chunks(len(codes), pool.sizes[at], device):
            filled[chunk, at] = inverse_cdf(logits(filled[chunk]).detach(), uniforms[chunk])
        known.append(at)
    return filled.cpu().numpy().astype(codes.dtype)
