"""The built-in discriminator's layers, and their clipped gradient sum in one pass.

A linear layer's gradient for one row is the outer product of its input and its output's gradient,
so its norm is the product of theirs (Goodfellow 2015), and the clipped sum is one matrix product.
"""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
import torch
from torch import nn

from dpgen.common.types import Floats
from dpgen.marginals.one_hot import block_starts

NORM_MARGIN = 1e-6  # as in Opacus: it keeps a zero norm from dividing


class CentredNetwork(nn.Module):
    """One hidden layer. It lives beside its gradient, as the two must change together."""

    centre: torch.Tensor

    def __init__(self, sizes: Sequence[int], ordered: Sequence[int], width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(sum(sizes)))
        self.waves = Waves(sizes, ordered)
        self.hidden, self.output = nn.Linear(sum(sizes), width), nn.Linear(width, 1)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        # |x| of a centred row responds to links between columns, not to shares already paid for.
        return self.output(self.hidden(self.waves.of_codes(rows - self.centre)).abs()).squeeze(1)


def is_built_in(network: nn.Module) -> TypeGuard[CentredNetwork]:
    """Whether the network is a CentredNetwork with its forward pass and its layers unchanged."""
    return (
        type(network).forward is CentredNetwork.forward
        and [type(layer) for layer in network.children()] == [Waves, nn.Linear, nn.Linear]
        and [name for name, _ in network.named_parameters()]
        == ["hidden.weight", "hidden.bias", "output.weight", "output.bias"]
    )


@torch.no_grad()
def one_pass_sum(
    network: CentredNetwork, clip: float, rows: torch.Tensor, signs: torch.Tensor
) -> torch.Tensor:
    """The sum of the rows' clipped gradients. Signs are 1 for real rows and -1 for fakes.

    It reads the weights and calls no layer, so no hook on the network sees a row.
    """
    hidden, output = network.hidden, network.output
    inputs = network.waves.of_codes(rows - network.centre)
    sums = torch.addmm(hidden.bias, inputs, hidden.weight.T)
    units = sums.abs()
    logits = torch.addmv(output.bias, units, output.weight[0])

    at_logits = -signs * torch.sigmoid(-signs * logits)
    at_sums = at_logits[:, None] * output.weight * sums.sign()
    norms = torch.hypot(
        at_sums.norm(dim=1) * _norm_with_bias(inputs), at_logits * _norm_with_bias(units)
    )
    factors = (clip / (norms + NORM_MARGIN)).clamp(max=1)
    at_sums *= factors[:, None]
    at_logits *= factors

    # A row whose norm is not finite has a factor of 0 or NaN. Zero times NaN would show in the sum.
    for part in (inputs, at_sums, units, at_logits):
        part.nan_to_num_(0, 0, 0)
    gradients = at_sums.T @ inputs, at_sums.sum(dim=0), at_logits @ units, at_logits.sum()
    return torch.cat([gradient.flatten() for gradient in gradients])


def _norm_with_bias(inputs: torch.Tensor) -> torch.Tensor:
    """A bias is a weight on one more input, which is always 1."""
    return (inputs.norm(dim=1).square() + 1).sqrt()


LEAST_VARIANCE = 0.05  # so that a column with nearly all rows in one bin is not blown up


class Waves(nn.Module):
    """A fixed linear map within each column. It leaves categories and missing values as they are.

    `ordered` has, for each column, how many of its first codes are a number's bins.
    """

    bases: torch.Tensor  # at [number, bin, wave], padded to the most bins

    def __init__(self, sizes: Sequence[int], ordered: Sequence[int]) -> None:
        super().__init__()
        self._numbers = {column: bins for column, bins in enumerate(ordered) if bins}
        starts = block_starts(sizes)
        ends = [starts[at] + step for at, bins in self._numbers.items() for step in (0, bins)]
        self._pieces = np.diff([0, *ends, sum(sizes)]).tolist()  # every second one is a number
        most = max(ordered, default=0)
        self.register_buffer("bases", torch.eye(most).repeat(len(self._numbers), 1, 1))

    def shape(self, shares: Sequence[Floats], smoothness: float) -> None:
        """Wave k gets the height k^-smoothness."""
        for basis, (column, bins) in zip(self.bases, self._numbers.items(), strict=True):
            basis[:bins, :bins] = torch.from_numpy(_cosines(shares[column][:bins], smoothness))

    def of_codes(self, rows: torch.Tensor) -> torch.Tensor:
        return self._mapped(rows, self.bases)

    def to_codes(self, rows: torch.Tensor) -> torch.Tensor:
        return self._mapped(rows, self.bases.mT)

    def _mapped(self, rows: torch.Tensor, bases: torch.Tensor) -> torch.Tensor:
        if not self._numbers:
            return rows
        pieces = list(rows.split(self._pieces, dim=1))
        for at, bins in enumerate(self._numbers.values()):
            pieces[2 * at + 1] = pieces[2 * at + 1] @ bases[at, :bins, :bins]
        return torch.cat(pieces, dim=1)


def _cosines(shares: Floats, smoothness: float) -> Floats:
    """At [bin, wave]. Over the rows each has mean 0, and their variances sum to 1."""
    shares = shares / shares.sum()
    ranks, waves = shares.cumsum() - shares / 2, np.arange(1.0, len(shares) + 1)
    heights = waves**-smoothness
    cosines = heights * np.cos(np.pi * ranks[:, None] * waves)
    cosines -= shares @ cosines
    variance = max((shares @ cosines**2).sum(), LEAST_VARIANCE * (heights**2).sum())
    return cosines / np.sqrt(variance)
