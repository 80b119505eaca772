"""The Lightning modules: DP-GAN, and PATE-GAN (Jordon, Yoon and van der Schaar 2019)."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import lightning
import numpy as np
import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from torch import nn

from dpgen.common.progress import Report
from dpgen.estimation.pool import LEAST_PROBABILITY
from dpgen.gan.networks import (
    BETAS,
    AuxiliaryDiscriminator,
    Discriminator,
    Generator,
    discriminator_optimizer,
)
from dpgen.marginals.signal import signal
from dpgen.privacy.discriminators import StepPlan
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.teachers import WIDTH, VotePlan

GENERATOR_RATE = 3e-3
DISCRIMINATOR_RATE = 2e-2
CLASS_WEIGHT = 0.1  # more drives the classes further apart than they are
STEPS_A_READING = 10  # reading the loss waits for the device
SIGNAL_PER_STEP = 10
STEPS = (100, 2_000)


def default_steps(noisy_rows: int, allowance: Allowance) -> int:
    """More steps only split the same evidence more finely, so their number follows it."""
    return int(np.clip(signal(noisy_rows, allowance.rho) / SIGNAL_PER_STEP, *STEPS))


class GAN(lightning.LightningModule):
    """A batch is a step's number. The rows stay behind the handle, where no callback sees them."""

    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator,
        steps: int,
        batch_size: int,
        rng: torch.Generator,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.discriminator = generator, discriminator
        self.steps, self._batch_size, self._rng = steps, batch_size, rng
        self.generator_rate, self.link_decay = GENERATOR_RATE, 0.0

    def discriminator_backward(self, fakes: torch.Tensor) -> None:
        """Put a private gradient in the discriminator's `.grad`."""
        raise NotImplementedError

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        links = self.generator.output.weight
        others = [weights for weights in self.generator.parameters() if weights is not links]
        groups = [
            {"params": [links], "weight_decay": self.link_decay / max(self.steps, STEPS[0])},
            {"params": others, "weight_decay": 0},
        ]
        return [
            discriminator_optimizer(self.discriminator, DISCRIMINATOR_RATE),
            torch.optim.AdamW(groups, self.generator_rate, BETAS, fused=True),
        ]

    def training_step(self, step: int) -> torch.Tensor:
        for_discriminator, for_generator = self.trainer.optimizers
        probabilities = self.generator.probabilities(self._batch_size, self._rng)
        fakes = self.generator.fakes(probabilities, self._rng)

        self.discriminator_backward(fakes.detach())
        for_discriminator.step()

        generator_loss = nn.functional.softplus(-self.discriminator(fakes)).mean()
        if isinstance(self.discriminator, AuxiliaryDiscriminator):
            generator_loss += CLASS_WEIGHT * self.discriminator.class_losses(fakes).mean()
        # Holds the generator to the noisy one-way shares, about which it would otherwise swing.
        anchor = -self.discriminator.centre @ (probabilities.mean(dim=0) + LEAST_PROBABILITY).log()
        for_generator.zero_grad()
        self.manual_backward(generator_loss + anchor, inputs=list(self.generator.parameters()))
        for_generator.step()
        return generator_loss.detach()


class DPGAN(GAN):
    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator,
        private: PrivateCodes,
        plan: StepPlan,
        rng: torch.Generator,
    ) -> None:
        super().__init__(generator, discriminator, plan.steps, plan.batch_size, rng)
        self.plan, self._private = plan, private

    def on_train_start(self) -> None:
        # Not sooner: the private copy must be made on the device that Lightning chose.
        self._gradient = self._private.gradient_of(self.discriminator, self.plan)

    def discriminator_backward(self, fakes: torch.Tensor) -> None:
        self._gradient.backward(fakes)


class _AfterStep(lightning.Callback):
    def __init__(self, report: Report, keep: Callable[[int], None]) -> None:
        self._report, self._keep = report, keep
        self._loss = 0.0

    def on_train_batch_end(  # type: ignore[override]
        self,
        trainer: lightning.Trainer,
        module: GAN,
        outputs: dict[str, torch.Tensor],
        step: int,
        batch_index: int,
    ) -> None:
        self._keep(step)
        if batch_index % STEPS_A_READING == 0:
            # The generator's loss is DP: it involves only fakes and the noised discriminator.
            self._loss = outputs["loss"].item()
        self._report(step, module.steps, generator_loss=self._loss)


def fit(gan: GAN, device: torch.device, keep: Callable[[int], None], report: Report) -> None:
    """Run the plan's steps, calling `keep` with each step's number once it is done."""
    with _quiet_lightning():
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1,
            max_epochs=1,
            callbacks=[_AfterStep(report, keep)],
            # One process on one device, even inside a cluster job.
            plugins=[LightningEnvironment()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(gan, train_dataloaders=range(1, gan.steps + 1))


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Lightning's tips on hardware and data loaders do not apply here."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        logger.setLevel(level)


PATE_STEPS = 400
LABELS_A_STEP = 64
ROWS_A_TEACHER = 40
MOST_TEACHERS = 1_000
MOST_TEACHER_WEIGHTS = 2**23


def default_teachers(noisy_rows: int, inputs: int) -> int:
    """Many, as the noise on the votes does not grow with their number."""
    most = min(MOST_TEACHERS, MOST_TEACHER_WEIGHTS // (inputs * WIDTH))
    return int(np.clip(noisy_rows // ROWS_A_TEACHER, 2, most))


class PATEGAN(GAN):
    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator,
        private: PrivateCodes,
        plan: VotePlan,
        rng: torch.Generator,
    ) -> None:
        super().__init__(generator, discriminator, plan.steps, plan.batch_size, rng)
        self._private, self._plan = private, plan

    def on_train_start(self) -> None:
        self._teachers = self._private.teachers(self.discriminator.centre, self._plan)

    def discriminator_backward(self, fakes: torch.Tensor) -> None:
        """The student sees only fakes, with the teachers' noisy labels."""
        self._teachers.learn(fakes.flip(0))
        asked = fakes[:LABELS_A_STEP]
        loss = nn.functional.binary_cross_entropy_with_logits(
            self.discriminator(asked), self._teachers.labels(asked)
        )
        self.discriminator.zero_grad()
        self.manual_backward(loss)
