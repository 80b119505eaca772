"""Rejection's statistic: where a row lies along the ranking that some discriminators give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from dpgen.common.storing import UNSTORED, storable
from dpgen.common.types import Floats
from dpgen.privacy.default_discriminator import Discriminator, is_built_in
from dpgen.privacy.discriminators import guarded_outputs
from dpgen.statistics.statistic import Statistic
from dpgen.statistics.units import Units

LEAST_GAP = 0.01  # between two knots, on outputs that lie in [0, 1]


def hats(outputs: Tensor, knots: Tensor) -> Tensor:
    """At [row, knot]: each row's unit mass, divided between the knots on its two sides.

    A hard bin would let a rounding error move a whole row, so no slope is steep either.
    """
    passed = ((outputs[:, None] - knots[:-1]) / knots.diff().clamp(min=LEAST_GAP)).clamp(0, 1)
    ends = torch.ones_like(outputs)[:, None]
    return -passed.diff(dim=1, prepend=ends, append=0 * ends)


@storable
@dataclass(frozen=True, eq=False)
class StoredDiscriminator:
    """A built-in discriminator, as its arguments and its weights."""

    sizes: tuple[int, ...]
    ordered: tuple[int, ...]
    widths: tuple[int, ...]
    classes: tuple[int, int] | None
    weights: tuple[tuple[str, Floats], ...]

    @classmethod
    def of(cls, network: Discriminator) -> Self:
        sizes, ordered, width, further, classes = network.arguments
        weights = tuple((name, v.cpu().numpy().copy()) for name, v in network.state_dict().items())
        span = (classes.start, classes.stop) if classes else None
        return cls(tuple(sizes), tuple(ordered), (width, *further), span, weights)

    def network(self) -> Discriminator:
        classes = slice(*self.classes) if self.classes else None
        with torch.random.fork_rng(devices=[]):
            made = Discriminator(self.sizes, self.ordered, self.widths[0], self.widths[1:], classes)
        made.load_state_dict({name: torch.tensor(values) for name, values in self.weights})
        return made


@storable
@dataclass(frozen=True, eq=False)
class Ranking(Statistic):
    """A smooth histogram of the discriminators' weighted mean output."""

    mixing: Floats
    knots: Floats
    built_in: tuple[StoredDiscriminator, ...] = ()
    # A user's networks are code, which no run stores. Only their own run can be held to them.
    own: tuple[nn.Module, ...] = field(default=(), metadata=UNSTORED)

    clip = 1.0

    @classmethod
    def of(cls, discriminators: Sequence[nn.Module], mixing: Floats, knots: Floats) -> Self:
        used = [each for each, part in zip(discriminators, mixing, strict=True) if part]
        stored = tuple(StoredDiscriminator.of(each) for each in used if is_built_in(each))
        if len(stored) == len(used):
            return cls(mixing[mixing != 0], knots, stored)
        return cls(mixing[mixing != 0], knots, own=tuple(used))

    @property
    def size(self) -> int:
        return len(self.knots)

    @property
    def is_fitted(self) -> bool:
        return bool(self.built_in or self.own)

    @property
    def reads(self) -> tuple[int, ...]:
        return ()

    def unclipped(self, units: Units) -> Iterator[Floats]:
        networks = self.own or [each.network() for each in self.built_in]
        for outputs in guarded_outputs(networks, units.codes, units.sizes):
            mixing, knots = outputs.new_tensor(self.mixing), outputs.new_tensor(self.knots)
            yield hats(mixing @ outputs, knots).cpu().numpy()
