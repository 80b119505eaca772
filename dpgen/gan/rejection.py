"""Discriminator rejection sampling (Azadi et al. 2019)."""

import numpy as np
import torch

from dpgen.common.progress import Report
from dpgen.common.types import Floats
from dpgen.estimation.pool import Pool
from dpgen.gan.networks import Prior, discriminator_optimizer
from dpgen.marginals.one_hot import device_of, one_hot
from dpgen.privacy.default_discriminator import Discriminator
from dpgen.privacy.discriminators import StepPlan
from dpgen.privacy.handle import PrivateCodes

SUREST = 1 - 1e-4
CRITIC_RATES = (4e-3, 5e-4)  # with plenty of evidence, and with little but noise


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
