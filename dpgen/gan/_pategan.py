"""PATE-GAN (Jordon, Yoon and van der Schaar 2019): the discriminator is a student of teachers."""

import numpy as np
import torch
from torch import nn

from dpgen.gan._dpgan import GAN
from dpgen.gan._networks import Discriminator, Generator
from dpgen.privacy._handle import PrivateCodes
from dpgen.privacy._teachers import WIDTH, VotePlan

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
