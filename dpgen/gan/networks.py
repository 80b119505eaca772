"""The generator and the discriminator for tables of codes, and how they start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import nn

from dpgen.common.types import Floats, Ints
from dpgen.estimation.pool import LEAST_PROBABILITY
from dpgen.marginals.one_hot import block_starts, one_hot
from dpgen.marginals.signal import signal
from dpgen.privacy.ledger import Allowance
from dpgen.privacy.one_pass import CentredNetwork, Waves

SCARCE, PLENTY = 10, 500  # the stage's signal for each column
MOST_DECAY = 300
WARY_START = 0.2


@dataclass(frozen=True)
class Prior:
    scarcity: float = 0.0
    start: float = 1.0  # the generator's first links, against their usual size
    decay: float = 0.0  # of those links, summed over its steps

    @classmethod
    def given(cls, noisy_rows: int, columns: int, allowance: Allowance) -> Self:
        each = signal(noisy_rows, allowance.rho) / columns
        return cls(float(np.interp(np.log(each), np.log([SCARCE, PLENTY]), (1, 0))))

    @property
    def smoothness(self) -> float:
        """At 3, a link between numbers is all but straight in their ranks."""
        return 1 + 2 * self.scarcity

    def wary(self) -> Self:
        """For a generator that marginal rounds will follow: they find the strong links that it
        misses, but not all the weak ones that it makes up."""
        return replace(self, start=WARY_START, decay=MOST_DECAY * self.scarcity)


LEAK = 0.2


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    latent: int
    generator_width: int
    discriminator_width: int
    condition: int | None = None  # the column whose class a conditional GAN is given
    ordered: tuple[int, ...] = ()  # for each column, how many of its codes are a number's bins
    further_layers: tuple[int, ...] = ()  # of the discriminator, after its first

    def networks(self) -> tuple["Generator", "Discriminator"]:
        if self.further_layers:
            return Generator(self), DeepDiscriminator(self)
        if self.condition is None:
            return Generator(self), Discriminator(self)
        return ConditionalGenerator(self), AuxiliaryDiscriminator(self)

    @property
    def condition_block(self) -> slice:
        assert self.condition is not None
        start = block_starts(self.sizes)[self.condition]
        return slice(start, start + self.sizes[self.condition])


class Generator(nn.Module):
    """Maps a latent vector to a softmax for each column."""

    firsts: torch.Tensor
    lasts: torch.Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.latent, width = architecture.latent, architecture.generator_width
        self.sizes = architecture.sizes
        self.hidden = nn.Linear(self.latent, width)
        nn.init.normal_(self.hidden.weight, std=1.15 / self.latent**0.5)
        self.output = nn.Linear(width, sum(architecture.sizes))
        self.waves = Waves(architecture.sizes, architecture.ordered)
        sizes = torch.tensor(architecture.sizes)
        firsts = torch.tensor(block_starts(architecture.sizes))
        self.register_buffer("firsts", firsts, persistent=False)
        self.register_buffer("lasts", firsts + sizes - 1, persistent=False)

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        """Every code's probability, with the columns' blocks side by side."""
        return self._softmaxes(self.hidden(latents))

    def _softmaxes(self, sums: torch.Tensor) -> torch.Tensor:
        # Tanh units average zero, so learning a link does not shift a column's own shares.
        units = sums.tanh()
        weights = self.waves.to_codes(self.output.weight.T).T
        # Codes run down and rows across, as a softmax along a short last axis is slow.
        logits = torch.addmm(self.output.bias[:, None], weights, units.T)
        return torch.cat([block.softmax(dim=0) for block in logits.split(self.sizes)]).T

    def probabilities(self, rows: int, rng: torch.Generator) -> torch.Tensor:
        return self(torch.randn(rows, self.latent, generator=rng, device=rng.device))

    def fakes(self, probabilities: torch.Tensor, rng: torch.Generator) -> torch.Tensor:
        """One-hot rows, with the gradient passed straight through to the probabilities."""
        # One search draws all columns, as column j's cumulative sum runs from j to j + 1.
        shape = len(probabilities), len(self.firsts)
        levels = torch.rand(shape, generator=rng, device=rng.device, dtype=torch.float64)
        levels += torch.arange(shape[1], device=rng.device)
        fixed = probabilities.detach().contiguous()
        cumulative = fixed.cumsum(dim=1, dtype=torch.float64)
        positions = torch.searchsorted(cumulative, levels).clamp(self.firsts, self.lasts)
        drawn = torch.zeros_like(fixed).scatter_(1, positions, 1.0)
        return _StraightThrough.apply(probabilities, drawn)


class _StraightThrough(torch.autograd.Function):
    """The value of `drawn`, with the gradient of `probabilities`."""

    @staticmethod
    def forward(context: object, probabilities: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        return drawn

    @staticmethod
    def backward(context: object, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradients[0], None


class Discriminator(CentredNetwork):
    """Maps a one-hot row to the log odds that it is real."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture.sizes, architecture.ordered, architecture.discriminator_width)


class DeepDiscriminator(Discriminator):
    """A user's own depth and widths. Opacus clips it, as one pass knows only the built-in one."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        widths = architecture.discriminator_width, *architecture.further_layers
        self.further = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.output = nn.Linear(widths[-1], 1)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        units = self.hidden(self.waves.of_codes(rows - self.centre)).abs()
        for layer in self.further:
            units = nn.functional.leaky_relu(layer(units), LEAK)
        return self.output(units).squeeze(1)


class ConditionalGenerator(Generator):
    """An AC-GAN's. The first latent picks the class, by the shares that were paid for."""

    shares: torch.Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._block = architecture.condition_block
        classes = self._block.stop - self._block.start
        self.embedding = nn.Parameter(torch.randn(classes, architecture.generator_width))
        self.register_buffer("shares", torch.full((classes,), 1 / classes))

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        classes = torch.bucketize(torch.special.ndtr(latents[:, 0]), self.shares.cumsum(0)[:-1])
        given = nn.functional.one_hot(classes, len(self.shares)).to(latents)
        drawn = self._softmaxes(self.hidden(latents) + (given - self.shares) @ self.embedding)
        return torch.cat([drawn[:, : self._block.start], given, drawn[:, self._block.stop :]], 1)


class AuxiliaryDiscriminator(Discriminator):
    """An AC-GAN's, which also predicts a row's class from its other columns."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._block = architecture.condition_block
        self.classifier = nn.Linear(sum(architecture.sizes), self._block.stop - self._block.start)

    def class_losses(self, rows: torch.Tensor) -> torch.Tensor:
        others = rows - self.centre
        others[:, self._block] = 0
        return -(rows[:, self._block] * self.classifier(others).log_softmax(dim=1)).sum(dim=1)


def new_pair(
    architecture: Architecture,
    shares: Sequence[Floats],
    rng: np.random.Generator,
    prior: Prior | None = None,
) -> tuple[Generator, Discriminator]:
    """A pair that starts at the noisy one-way shares, so that DP-SGD pays only for the links."""
    prior = prior or Prior()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        generator, discriminator = architecture.networks()
        discriminator.centre.copy_(torch.from_numpy(np.concatenate(shares)))
        for network in (generator, discriminator):
            network.waves.shape(shares, prior.smoothness)
        generator.output.weight.mul_(prior.start)
        generator.output.bias.copy_(discriminator.centre.log())
        if isinstance(generator, ConditionalGenerator):
            generator.shares.copy_(discriminator.centre[architecture.condition_block])
    return generator, discriminator


def torch_rng(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


BETAS = (0.5, 0.99)
# Decay forgets old noise, which would otherwise pile up in the weights.
DISCRIMINATOR_DECAY = 0.5


def discriminator_optimizer(discriminator: nn.Module, rate: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(
        discriminator.parameters(), rate, BETAS, weight_decay=DISCRIMINATOR_DECAY, fused=True
    )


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
