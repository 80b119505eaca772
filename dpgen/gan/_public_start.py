"""Starting a generator from public rows, which costs no budget."""

import numpy as np
import torch

from dpgen._types import Ints
from dpgen.gan._networks import LEAST_PROBABILITY, Generator, torch_rng
from dpgen.tables._one_hot import one_hot

STEPS, BATCH_SIZE, LATENTS, RATE = 1_000, 256, 512, 1e-2
FINE_TUNING = 0.1  # of the usual rate, at which noisy steps would soon undo the fit


@torch.enable_grad()
def fit_to_public_rows(generator: Generator, codes: Ints, rng: np.random.Generator) -> None:
    """Maximum likelihood, with the integral over the latent vector taken by fresh draws."""
    cpu = torch.device("cpu")
    optimizer, latent_rng = torch.optim.Adam(generator.parameters(), RATE), torch_rng(rng, cpu)
    for _ in range(min(STEPS, len(codes))):  # a few rows would soon be learnt by heart
        rows = one_hot(codes[rng.integers(len(codes), size=BATCH_SIZE)], generator.sizes, cpu)
        logs = (generator.probabilities(LATENTS, latent_rng) + LEAST_PROBABILITY).log()
        optimizer.zero_grad()
        (-(rows @ logs.T).logsumexp(dim=1).mean()).backward()
        optimizer.step()
