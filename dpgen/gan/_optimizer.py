"""The optimizer that every discriminator shares, in a GAN or alone."""

import torch
from torch import nn

BETAS = (0.5, 0.99)
# Decay forgets old noise, which would otherwise pile up in the weights.
DISCRIMINATOR_DECAY = 0.5


def discriminator_optimizer(discriminator: nn.Module, rate: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(
        discriminator.parameters(), rate, BETAS, weight_decay=DISCRIMINATOR_DECAY, fused=True
    )
