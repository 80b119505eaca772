"""Discriminator rejection sampling (Azadi et al. 2019). On a finite pool it is a reweighting.

The published form takes a discriminator's output for the true odds, which a noisy one's is not. The
calibrated form only ranks the rows by it, and measures how the real rows lie along that ranking.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dpgen.common.progress import Report
from dpgen.common.types import Floats
from dpgen.estimation.pool import Pool, systematic
from dpgen.gan.networks import discriminator_optimizer
from dpgen.gan.products import TRIAL_ROWS, planned_features
from dpgen.gan.tilting import Dense, NoisyMeans
from dpgen.marginals.one_hot import device_of, one_hot, positions_of
from dpgen.marginals.signal import signal
from dpgen.privacy.default_discriminator import Discriminator
from dpgen.privacy.discriminators import StepPlan, hats, realness
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance

SUREST = 1 - 1e-4
KNOTS = (3, 16)  # their number is the cube root of the signal, within these
CRITIC_RATE, CRITIC_BETAS, CRITIC_DECAY = 2e-2, (0.9, 0.99), 0.05


def reject_as_published(pool: Pool, outputs: Tensor) -> Pool:
    """Accept each row in proportion to D / (1 − D)."""
    chances = outputs.double().clamp(1 - SUREST, SUREST).cpu().numpy()
    return pool.reweighted(pool.weights * chances / (1 - chances))


def calibration(
    pool: Pool,
    discriminators: Sequence[nn.Module],
    mixing: Tensor,
    private: PrivateCodes,
    noisy_rows: int,
    allowance: Allowance,
) -> NoisyMeans:
    """A smooth histogram of a mean of discriminators, with knots at the pool's quantiles."""
    outputs = realness(discriminators, mixing, pool.codes, pool.sizes)
    count = int(np.clip(signal(noisy_rows, allowance.rho) ** (1 / 3), *KNOTS))
    # Closer in the tails, where a discriminator is surest.
    levels = torch.linspace(0, np.pi, 2 * count + 1, device=outputs.device)[1::2].cos().neg_()
    ordered, order = outputs.sort()
    cumulative = torch.tensor(pool.weights, device=outputs.device)[order].cumsum(dim=0)
    knots = ordered[torch.searchsorted(cumulative[:-1], (levels.double() + 1) / 2)]
    sums, sd = private.histogram_of(discriminators, mixing, knots, allowance)
    # A row's hats sum to 1, so their noisy total is a count of the rows too.
    means = (sums + (noisy_rows - sums.sum()) / count) / noisy_rows
    return NoisyMeans(
        Dense(hats(outputs, knots)), knots.new_tensor(means).double(), sd / noisy_rows
    )


@torch.no_grad()
def radial_discriminator(
    proportions: Sequence[Floats], ordered: Sequence[int], device: torch.device
) -> Discriminator:
    """One that needs no training: its logit is a row's distance from the centre.

    Real rows differ in how unusual they are, in all columns at once. Neither second moments nor a
    few marginals show that.
    """
    features, _ = planned_features(proportions, ordered, np.inf, len(proportions), device)
    with torch.random.fork_rng(devices=[]):
        network = Discriminator(features.sizes, (), len(proportions)).to(device)
    network.hidden.weight.copy_(features.of_codes.T)
    network.hidden.bias.zero_()
    network.output.weight.fill_(1)
    network.output.bias.zero_()
    return network


def train_against(
    pool: Pool,
    discriminator: Discriminator,
    private: PrivateCodes,
    plan: StepPlan,
    rng: np.random.Generator,
    report: Report,
) -> None:
    """Teach a new discriminator, by DP-SGD, to tell the real rows from this pool."""
    with torch.no_grad():
        # Even odds everywhere: it rejects nothing until the rows give it a reason.
        for weights in discriminator.output.parameters():
            weights.zero_()
    gradient = private.gradient_of(discriminator, plan)
    optimizer = discriminator_optimizer(discriminator, CRITIC_RATE, CRITIC_BETAS, CRITIC_DECAY)
    batches = rng.choice(len(pool), (plan.steps, plan.batch_size), p=pool.weights)
    for done, batch in enumerate(batches, start=1):
        gradient.backward(one_hot(pool.codes[batch], pool.sizes, device_of(discriminator)))
        optimizer.step()
        report(done, plan.steps)


@torch.no_grad()
def standardise(discriminator: Discriminator, pool: Pool, rng: np.random.Generator) -> None:
    """Give its logits a mean of 0 and an sd of 1 on the pool, so that its outputs spread out."""
    codes = pool.codes[systematic(pool.weights, TRIAL_ROWS, rng)]
    logits = discriminator.of_positions(positions_of(codes, pool.sizes, device_of(discriminator)))
    discriminator.output.bias.sub_(logits.mean())
    for weights in discriminator.output.parameters():
        weights.div_(logits.std().clamp(min=1e-3))
