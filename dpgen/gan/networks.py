"""The generators for tables of codes, and how a generator and a discriminator start.

The built-in discriminator lies beside its clipped gradient, in privacy/default_discriminator.py.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from dpgen.common.errors import OptionError
from dpgen.common.types import Floats, Ints
from dpgen.estimation.pool import LEAST_PROBABILITY
from dpgen.gan.config import BETAS, DISCRIMINATOR_DECAY
from dpgen.privacy.default_discriminator import CosineBasis, Discriminator
from dpgen.privacy.ledger import Budget
from dpgen.statistics.one_hot import block_starts, one_hot
from dpgen.statistics.signal import signal

SCARCE, PLENTY = 10, 500  # the stage's signal for each column
MOST_DECAY = 300
WARY_START = 0.2
# For fitting a generator before the GAN's steps, to what costs no budget.
PUBLIC_STEPS, PROPORTION_STEPS, PUBLIC_BATCH, LATENTS, RATE = 500, 200, 256, 512, 1e-2
PUBLIC_PASSES, FEW_STEPS = 25, 200  # over the rows, which are soon memorised
FINE_TUNING = 0.1  # of the usual learning rate, at which noisy steps would soon undo such a fit

MakeGenerator: TypeAlias = Callable[[tuple[int, ...], int], nn.Module]
MakeDiscriminator: TypeAlias = Callable[[tuple[int, ...]], nn.Module]


@dataclass(frozen=True)
class Prior:
    """How far the networks are held to weak and smooth dependence, given the evidence."""

    scarcity: float = 0.0  # 0 with plenty of evidence, and 1 with little but noise
    start: float = 1.0  # the generator's first output weights, against their usual size
    decay: float = 0.0  # of those weights, summed over its steps

    @classmethod
    def given(cls, noisy_rows: int, columns: int, budget: Budget) -> Self:
        each = signal(noisy_rows, budget.rho) / columns
        return cls(float(np.interp(np.log(each), np.log([SCARCE, PLENTY]), (1, 0))))

    @property
    def smoothness(self) -> float:
        """At 3, the dependence between two numbers is all but linear in their ranks."""
        return 1 + 2 * self.scarcity

    def wary(self) -> Self:
        """For a generator that marginal rounds will follow: they find the strong interactions
        that it misses, but not all the weak ones that it makes up."""
        return replace(self, start=WARY_START, decay=MOST_DECAY * self.scarcity)


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    latent: int
    generator_width: int
    discriminator_width: int
    condition: int | None = None  # the column whose class a conditional GAN is given
    ordered: tuple[int, ...] = ()  # for each column, how many of its codes are a number's bins
    further_layers: tuple[int, ...] = ()  # of the discriminator, after its first

    def networks(
        self, make_g: MakeGenerator | None = None, make_d: MakeDiscriminator | None = None
    ) -> tuple["Generator", nn.Module]:
        """A new pair. The user's functions take the place of the built-in networks."""
        generator: Generator
        if make_g:
            generator = CustomGenerator(self, _module("generator", make_g(self.sizes, self.latent)))
        else:
            generator = (TanhGenerator if self.condition is None else ConditionalGenerator)(self)
        if make_d:
            return generator, _module("discriminator", make_d(self.sizes))
        layers = self.discriminator_width, self.further_layers
        return generator, Discriminator(self.sizes, self.ordered, *layers, self.classes)

    @property
    def classes(self) -> slice | None:
        """The codes of the column that a conditional GAN is given."""
        if self.condition is None:
            return None
        start = block_starts(self.sizes)[self.condition]
        return slice(start, start + self.sizes[self.condition])


def _module(option: str, made: object) -> nn.Module:
    if not isinstance(made, nn.Module):
        raise OptionError(option, f"should give a torch.nn.Module, not {type(made).__name__}.")
    if not any(weights.requires_grad for weights in made.parameters()):
        raise OptionError(option, "gave a module with no weights to train.")
    return made


class Generator(nn.Module):
    """Maps a latent vector to every code's probability, with the columns' blocks side by side."""

    firsts: Tensor
    lasts: Tensor
    columns: Tensor  # of each code
    proportions: Tensor  # each code's noisy proportion, to which training holds the generator

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.latent, self.sizes = architecture.latent, architecture.sizes
        sizes, firsts = torch.tensor(self.sizes), torch.tensor(block_starts(self.sizes))
        self.register_buffer("firsts", firsts, persistent=False)
        self.register_buffer("lasts", firsts + sizes - 1, persistent=False)
        self.register_buffer("columns", torch.repeat_interleave(sizes), persistent=False)
        self.register_buffer("proportions", 1 / sizes[self.columns], persistent=False)

    def softmaxes(self, logits: Tensor) -> Tensor:
        """From logits at [code, row], where a column's block is contiguous, to [row, code]."""
        return _BlockSoftmax.apply(logits.contiguous(), self.firsts, self.columns).T

    def probabilities(self, rows: int, rng: torch.Generator) -> Tensor:
        return self(torch.randn(rows, self.latent, generator=rng, device=rng.device))

    def fakes(self, probabilities: Tensor, rng: torch.Generator) -> Tensor:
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

    def one_way_loss(self, probabilities: Tensor) -> Tensor:
        """The cross-entropy of a batch's one-way proportions against the noisy ones."""
        return -self.proportions @ (probabilities.mean(dim=0) + LEAST_PROBABILITY).log()


class _BlockSoftmax(torch.autograd.Function):
    """A softmax down each column's block of codes, in the same few operations for any table."""

    @staticmethod
    def forward(context: Any, logits: Tensor, firsts: Tensor, columns: Tensor) -> Tensor:
        blocks = logits.new_zeros(len(firsts), logits.shape[1])
        places = columns[:, None].expand_as(logits)
        largest = blocks.scatter_reduce_(0, places, logits, "amax", include_self=False)
        powers = largest.index_select(0, columns).neg_().add_(logits).exp_()
        powers /= _block_sums(powers, firsts, columns)
        context.save_for_backward(powers, firsts, columns)
        return powers

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        probabilities, firsts, columns = context.saved_tensors
        products = probabilities * gradients[0]
        sums = _block_sums(products, firsts, columns)
        return products.addcmul_(probabilities, sums, value=-1), None, None


def _block_sums(values: Tensor, firsts: Tensor, columns: Tensor) -> Tensor:
    """For each code, the sum over its column's codes."""
    codes = torch.arange(len(values), device=values.device)
    return nn.functional.embedding_bag(codes, values, firsts, mode="sum").index_select(0, columns)


class _StraightThrough(torch.autograd.Function):
    """The value of `drawn`, with the gradient of `probabilities`."""

    @staticmethod
    def forward(context: object, probabilities: Tensor, drawn: Tensor) -> Tensor:
        return drawn

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


class TanhGenerator(Generator):
    """The default. Tanh units average zero, so learning an interaction shifts no column's own
    proportions."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.hidden = nn.Linear(self.latent, architecture.generator_width)
        nn.init.normal_(self.hidden.weight, std=1.15 / self.latent**0.5)
        self.output = nn.Linear(architecture.generator_width, sum(self.sizes))
        self.waves = CosineBasis(self.sizes, architecture.ordered)  # its name in stored checkpoints

    def forward(self, latents: Tensor) -> Tensor:
        return self._from_sums(self.hidden(latents))

    def _from_sums(self, sums: Tensor) -> Tensor:
        weights = self.waves.to_codes(self.output.weight)
        return self.softmaxes(torch.addmm(self.output.bias[:, None], weights, sums.tanh().T))


class ConditionalGenerator(TanhGenerator):
    """An AC-GAN's. The first latent picks the class, by the classes' noisy proportions."""

    shares: Tensor  # those proportions, under their name in stored checkpoints

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        assert architecture.classes
        self.classes = architecture.classes
        count = self.classes.stop - self.classes.start
        self.embedding = nn.Parameter(torch.randn(count, architecture.generator_width))
        self.register_buffer("shares", torch.full((count,), 1 / count))

    def forward(self, latents: Tensor) -> Tensor:
        classes = torch.bucketize(torch.special.ndtr(latents[:, 0]), self.shares.cumsum(0)[:-1])
        given = nn.functional.one_hot(classes, len(self.shares)).to(latents)
        drawn = self._from_sums(self.hidden(latents) + (given - self.shares) @ self.embedding)
        return torch.cat([drawn[:, : self.classes.start], given, drawn[:, self.classes.stop :]], 1)


class CustomGenerator(Generator):
    """Turns the logits of the user's own `network` into probabilities."""

    def __init__(self, architecture: Architecture, network: nn.Module) -> None:
        super().__init__(architecture)
        self.network = network

    def forward(self, latents: Tensor) -> Tensor:
        logits, shape = self.network(latents), [len(latents), sum(self.sizes)]
        if list(logits.shape) != shape:
            problem = f"should give logits of shape {shape}, not {list(logits.shape)}."
            raise OptionError("generator", problem)
        return self.softmaxes(logits.T)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """PyTorch's global generators follow `seed` here, and are then put back as they were."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def new_pair(
    architecture: Architecture,
    proportions: Sequence[Floats],
    rng: np.random.Generator,
    prior: Prior | None = None,
    make_g: MakeGenerator | None = None,
    make_d: MakeDiscriminator | None = None,
) -> tuple[Generator, nn.Module]:
    """A pair that starts at the noisy one-way proportions, so DP-SGD learns only dependence."""
    prior = prior or Prior()
    with seeded(int(rng.integers(2**63))), torch.no_grad():
        generator, discriminator = architecture.networks(make_g, make_d)
        generator.proportions.copy_(torch.from_numpy(np.concatenate(proportions)))
        if isinstance(discriminator, Discriminator):
            discriminator.centre.copy_(generator.proportions)
            discriminator.waves.shape(proportions, prior.smoothness)
        if isinstance(generator, TanhGenerator):
            generator.waves.shape(proportions, prior.smoothness)
            generator.output.weight.mul_(prior.start)
            generator.output.bias.copy_(generator.proportions.log())
        else:
            _pretrain(generator, generator.one_way_loss, PROPORTION_STEPS, rng)
        if isinstance(generator, ConditionalGenerator):
            generator.shares.copy_(generator.proportions[generator.classes])
    return generator, discriminator


def fit_to_public_rows(generator: Generator, codes: Ints, rng: np.random.Generator) -> None:
    """Maximum likelihood, with the integral over the latent vector taken by fresh draws."""

    def loss(probabilities: Tensor) -> Tensor:
        batch = codes[rng.integers(len(codes), size=PUBLIC_BATCH)]
        rows = one_hot(batch, generator.sizes, probabilities.device)
        return -(rows @ (probabilities + LEAST_PROBABILITY).log().T).logsumexp(dim=1).mean()

    steps = max(PUBLIC_PASSES * len(codes) // PUBLIC_BATCH, min(len(codes), FEW_STEPS))
    _pretrain(generator, loss, min(steps, PUBLIC_STEPS), rng)


@torch.enable_grad()
def _pretrain(
    generator: Generator, loss: Callable[[Tensor], Tensor], steps: int, rng: np.random.Generator
) -> None:
    optimizer = torch.optim.Adam(generator.parameters(), RATE)
    latent_rng = torch_rng(rng, torch.device("cpu"))
    with seeded(latent_rng.initial_seed() ^ 1):  # for dropout, apart from the latents
        for _ in range(steps):
            loss(generator.probabilities(LATENTS, latent_rng)).backward()
            optimizer.step()
            optimizer.zero_grad()


def torch_rng(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


def discriminator_optimizer(
    discriminator: nn.Module,
    rate: float,
    betas: tuple[float, float] = BETAS,
    decay: float = DISCRIMINATOR_DECAY,
) -> torch.optim.Optimizer:
    weights = discriminator.parameters()
    return torch.optim.AdamW(weights, rate, betas, weight_decay=decay, fused=True)
