"""Codes as the networks see them: one block of indicators for each column."""

import copy
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

import torch
from torch import nn

from dpgen.common.types import Floats, Ints

CHUNK_CELLS = 2**20

Network = TypeVar("Network", bound=nn.Module)


def block_starts(sizes: Sequence[int]) -> list[int]:
    return [0, *accumulate(sizes)][:-1]


def one_hot(codes: Ints, sizes: Sequence[int], device: torch.device) -> torch.Tensor:
    positions = torch.from_numpy(codes + block_starts(sizes)).to(device, non_blocking=True)
    return torch.zeros(len(codes), sum(sizes), device=device).scatter_(1, positions, 1.0)


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def detached_copy(network: Network) -> Network:
    """A deep copy, even of a network that keeps a tensor from its last forward pass."""
    kept = (value for layer in network.modules() for value in vars(layer).values())
    computed = [value for value in kept if isinstance(value, torch.Tensor) and not value.is_leaf]
    detached = {id(value): value.detach().clone() for value in computed}
    return copy.deepcopy(network, detached)


@torch.no_grad()
def realness(discriminators: Sequence[nn.Module], codes: Ints, sizes: Sequence[int]) -> Floats:
    """Each discriminator's output for each row. It lies in [0, 1] whatever the weights are."""
    device = device_of(discriminators[0])
    outputs = torch.empty(len(discriminators), len(codes))
    step = max(1, CHUNK_CELLS // sum(sizes))
    for start in range(0, len(codes), step):
        rows = one_hot(codes[start : start + step], sizes, device)
        logits = torch.stack([network(rows).reshape(len(rows)) for network in discriminators])
        outputs[:, start : start + step] = logits.nan_to_num().sigmoid()
    return outputs.numpy()
