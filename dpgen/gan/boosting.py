"""Reweighting a pool of rows by discriminators.

Private Post-GAN Boosting (Neunhoeffer, Wu and Dwork 2021) plays the pool against all saved ones.
Rejection sampling (Azadi et al. 2019) weights each row by one discriminator's odds.
"""

import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import torch
from torch import nn

from dpgen.common.progress import Report
from dpgen.common.types import Floats
from dpgen.estimation.pool import Pool
from dpgen.gan.networks import Generator, Prior, discriminator_optimizer, torch_rng
from dpgen.marginals.one_hot import block_starts, device_of, one_hot
from dpgen.privacy.default_discriminator import Discriminator
from dpgen.privacy.discriminators import StepPlan, realness
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance

BLOCK_BYTES = 2**24
BLOCKS_IN_MEMORY = 16
# Rows share latents beyond this many probabilities, so memory does not follow the pool's size.
MOST_PROBABILITIES = 2**23

SUREST = 1 - 1e-4
CRITIC_RATES = (4e-3, 5e-4)  # with plenty of evidence, and with little but noise


def generated_pool(
    generators: Sequence[Generator], sizes: Sequence[int], rows: int, rng: np.random.Generator
) -> Pool:
    """An equal number of rows from each generator."""
    each = max(1, min(rows, MOST_PROBABILITIES // sum(sizes)) // len(generators))
    latent_rng = torch_rng(rng, device_of(generators[0]))
    with torch.no_grad():
        drawn = [generator.probabilities(each, latent_rng) for generator in generators]
    probabilities = torch.stack(drawn, dim=1).flatten(0, 1).cpu().numpy()
    return Pool.of_mixture(np.split(probabilities, block_starts(sizes)[1:], axis=1), rows, rng)


class _Outputs:
    """The matrix D_j(b) in blocks of pool rows. Blocks past a fixed number wait on disk."""

    def __init__(self, discriminators: Sequence[nn.Module], pool: Pool, spill: IO[bytes]) -> None:
        self._height, self._spill = len(discriminators), spill
        step = max(1, BLOCK_BYTES // (4 * self._height))
        self._spans = [slice(at, min(at + step, len(pool))) for at in range(0, len(pool), step)]
        self._held: list[Floats] = []
        for span in self._spans:
            block = realness(discriminators, pool.codes[span], pool.sizes)
            if len(self._held) < BLOCKS_IN_MEMORY:
                self._held.append(block)
            else:
                block.tofile(spill)

    def __iter__(self) -> Iterator[tuple[slice, torch.Tensor]]:
        self._spill.seek(0)
        for at, span in enumerate(self._spans):
            if at < len(self._held):
                block = self._held[at]
            else:
                block = np.fromfile(
                    self._spill, np.float32, self._height * (span.stop - span.start)
                )
            yield span, torch.from_numpy(block).view(self._height, -1)


def post_gan_boosting(
    pool: Pool,
    discriminators: Sequence[nn.Module],
    private: PrivateCodes,
    noisy_rows: int,
    allowance: Allowance,
    rounds: int,
    learning_rate: float,
    report: Report,
) -> tuple[Pool, Floats]:
    """The pool under the average weights φ̄, and the average chosen discriminator D̄ on it."""
    choice = private.choice_among(discriminators)
    start = torch.from_numpy(pool.weights).log()
    chosen_sum = torch.zeros(len(pool), dtype=torch.float64)
    phi_sum = torch.zeros_like(chosen_sum)
    with tempfile.TemporaryFile() as spill:
        outputs = _Outputs(discriminators, pool, spill)
        for done in range(1, rounds + 1):
            phi = torch.softmax(start + learning_rate * chosen_sum, dim=0)
            phi_sum += phi
            means = torch.stack([block @ phi[span].float() for span, block in outputs]).sum(dim=0)
            j = choice.choose(noisy_rows * means.double().numpy(), allowance.part(1 / rounds))
            for span, block in outputs:
                chosen_sum[span] += block[j]
            report(done, rounds, discriminator=j)
    return pool.reweighted(phi_sum.numpy()), chosen_sum.numpy() / rounds


def reject(pool: Pool, outputs: Floats) -> Pool:
    """Accept each row in proportion to D / (1 − D). On a finite pool that is a reweighting."""
    outputs = outputs.astype(float).clip(1 - SUREST, SUREST)
    return pool.reweighted(pool.weights * outputs / (1 - outputs))


def train_against(
    pool: Pool,
    discriminator: Discriminator,
    private: PrivateCodes,
    plan: StepPlan,
    prior: Prior,
    rng: np.random.Generator,
    report: Report,
) -> None:
    """Teach a new discriminator, by DP-SGD, the odds of the real rows against this pool."""
    with torch.no_grad():
        # Even odds everywhere: it rejects nothing until the rows give it a reason.
        for weights in discriminator.output.parameters():
            weights.zero_()
    gradient = private.gradient_of(discriminator, plan)
    rate = float(np.exp(np.interp(prior.scarcity, (0, 1), np.log(CRITIC_RATES))))
    optimizer = discriminator_optimizer(discriminator, rate)
    batches = rng.choice(len(pool), (plan.steps, plan.batch_size), p=pool.weights)
    for done, batch in enumerate(batches, start=1):
        gradient.backward(one_hot(pool.codes[batch], pool.sizes, device_of(discriminator)))
        optimizer.step()
        report(done, plan.steps)
