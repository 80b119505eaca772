"""A number's bins as the networks see them: waves along the rank, the slowest the strongest.

Indicators know nothing of order, so noise in a gradient reaches every jagged link as freely as the
gradual ones that real numbers mostly have.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from dpgen._types import Floats
from dpgen.tables._one_hot import block_starts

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
