"""Training the GAN that a config describes. This imports Lightning, which takes seconds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from dpgen.common.progress import Report, plain_interrupts
from dpgen.gan.checkpoints import Checkpoint
from dpgen.gan.config import GanConfig
from dpgen.gan.modules import DPGAN, GAN, PATE_STEPS, PATEGAN, default_steps, default_teachers, fit
from dpgen.gan.networks import Discriminator, Generator
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.teachers import VotePlan

# Early generators are still close to independent columns, and would only dilute the pool.
BURN_IN = 0.25


def planned_gan(
    config: GanConfig,
    pair: tuple[Generator, Discriminator],
    private: PrivateCodes,
    noisy_rows: int,
    allowance: Allowance,
    rng: torch.Generator,
) -> GAN:
    if config.training == "pate":
        teachers = config.teachers or default_teachers(noisy_rows, len(pair[1].centre))
        votes = VotePlan(allowance, config.steps or PATE_STEPS, config.batch_size, teachers)
        return PATEGAN(*pair, private, votes, rng)
    steps = config.steps or default_steps(noisy_rows, allowance)
    plan = private.plan_steps(allowance, steps, config.batch_size, noisy_rows)
    return DPGAN(*pair, private, replace(plan, opacus=config.clipping == "opacus"), rng)


def checkpoints_of(
    gan: GAN, count: int, device: torch.device, save: Callable[[Checkpoint], None], report: Report
) -> list[Checkpoint]:
    """Train, and save evenly spaced pairs on the way."""
    kept_steps = set(np.linspace(gan.steps, BURN_IN * gan.steps, count).round())
    checkpoints = []

    def keep(step: int) -> None:
        if step in kept_steps:
            checkpoints.append(Checkpoint.snapshot(step, gan.generator, gan.discriminator))
            save(checkpoints[-1])

    with plain_interrupts():
        fit(gan, device, keep, report)
    return checkpoints
