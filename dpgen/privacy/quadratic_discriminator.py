"""The quadratic discriminator: D(x) = Σ W[a, b] · f[a] · f[b], over features of different columns.

A row's gradient is the products themselves, whatever W is. So the real rows' half of every DP-SGD
step is the same sum, and one step with all the budget serves a whole training.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from dpgen.common.types import Ints
from dpgen.marginals.counting import chunks
from dpgen.marginals.one_hot import positions_of
from dpgen.privacy.curator import Curator
from dpgen.privacy.default_discriminator import NORM_MARGIN
from dpgen.privacy.isolation import isolated
from dpgen.privacy.mechanisms import SubsampledGaussian

LARGEST_FEATURE = 1e3  # so that no product of a row's can overflow


@dataclass(frozen=True)
class Features:
    """A few numbers for each code. A row's features are the sum of its codes' numbers."""

    of_codes: Tensor  # at [code, feature]
    columns: Tensor  # each feature's column
    sizes: Sequence[int]

    @cached_property
    def pairs(self) -> Tensor:
        """At [feature, feature]: whether the product counts. Each pair of columns does, once."""
        return self.columns[:, None] < self.columns

    @cached_property
    def places(self) -> Tensor:
        """Of those products, in the flattened matrix."""
        return self.pairs.flatten().nonzero()[:, 0]

    def in_chunks(self, codes: Ints) -> Iterator[Tensor]:
        """Some rows' features, at [row, feature]."""
        device = self.of_codes.device
        for rows in chunks(len(codes), len(self.columns), device):
            positions = positions_of(codes[rows], self.sizes, device)
            yield nn.functional.embedding_bag(positions, self.of_codes, mode="sum")

    def gradient_norms(self, values: Tensor) -> Tensor:
        """For each row of features, the norm of its products, by sums in which nothing cancels."""
        squares = values.new_zeros(len(values), len(self.sizes))
        squares.index_add_(1, self.columns, values.square())
        return (squares[:, 1:] * squares[:, :-1].cumsum(dim=1)).sum(dim=1).sqrt()

    def clip_factors(self, values: Tensor, clip: float) -> Tensor:
        return (clip / (self.gradient_norms(values) + NORM_MARGIN)).clamp(max=1)

    def bounded(self) -> "Features":
        """A copy in double precision, with finite numbers and columns that exist."""
        numbers = self.of_codes.detach().double().nan_to_num()
        columns = self.columns.clamp(0, len(self.sizes) - 1)
        return Features(numbers.clamp(-LARGEST_FEATURE, LARGEST_FEATURE), columns, self.sizes)


@isolated()
@torch.no_grad()
def noisy_products(
    codes: Ints,
    features: Features,
    clip: float,
    curator: Curator,
    mechanism: SubsampledGaussian,
    stage: str,
) -> Tensor:
    """One DP-SGD step: the noisy sum of a Poisson batch's clipped products, at `places`."""
    features = features.bounded()

    def clipped_sum(batch: Ints) -> Tensor:
        total = features.of_codes.new_zeros(features.pairs.shape)
        for values in features.in_chunks(codes[batch]):
            total.addmm_(values.T * features.clip_factors(values, clip), values)
        return total.take(features.places)

    return curator.sampled_sum(clipped_sum, len(codes), clip, mechanism, stage)
