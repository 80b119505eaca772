"""The checkpoint sequence: pairs of networks as they stood after chosen steps."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import nn

from dpgen.common.files import write_bytes
from dpgen.gan.networks import Architecture, Discriminator, Generator


@dataclass(frozen=True)
class Checkpoint:
    step: int
    generator: Generator
    discriminator: Discriminator

    @classmethod
    def snapshot(cls, step: int, generator: Generator, discriminator: Discriminator) -> Self:
        """Copies, because the live networks go on changing."""
        return cls(step, copy.deepcopy(generator), copy.deepcopy(discriminator))

    @classmethod
    def load(cls, folder: Path, step: int, architecture: Architecture) -> Self:
        """The pair on the CPU, wherever it was trained."""
        with torch.random.fork_rng(devices=[]):
            checkpoint = cls(step, *architecture.networks())
        checkpoint._pair().load_state_dict(
            safetensors.torch.load_file(checkpoint_path(folder, step))
        )
        return checkpoint

    def save(self, folder: Path) -> Path:
        folder.mkdir(exist_ok=True)
        path = checkpoint_path(folder, self.step)
        write_bytes(path, safetensors.torch.save(self._pair().state_dict()))
        return path

    def _pair(self) -> nn.Module:
        return nn.ModuleDict({"generator": self.generator, "discriminator": self.discriminator})


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:06d}.safetensors"
