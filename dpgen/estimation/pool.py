"""The pool: weighted rows drawn from generators, each remembering the softmaxes it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from dpgen.common.types import Floats, Ints
from dpgen.estimation.gibbs import inverse_cdf
from dpgen.statistics.counting import chunks

LEAST_PROBABILITY = 1e-30  # added before a logarithm, as a softmax can round to zero


@dataclass(frozen=True)
class Pool:
    codes: Ints
    weights: Floats
    latents: Ints
    log_probabilities: list[torch.Tensor]  # each column's log p(code | latent) at [latent, code]

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def sizes(self) -> list[int]:
        return [block.shape[1] for block in self.log_probabilities]

    @classmethod
    def of_mixture(
        cls, blocks: Sequence[torch.Tensor], rows: int, rng: np.random.Generator
    ) -> Self:
        """Rows from an even mixture whose latents give each column the softmax `blocks[column]`."""
        logs, device = (
            [(block.float() + LEAST_PROBABILITY).log() for block in blocks],
            blocks[0].device,
        )
        latents = torch.arange(rows, device=device) % len(logs[0])
        codes = torch.empty(len(logs), rows, dtype=torch.int16, device=device)
        for column, block in enumerate(logs):
            uniforms = torch.from_numpy(rng.random(rows, dtype=np.float32)).to(device)
            if len(block) == 1:  # one search for all rows
                cumulative = block[0].softmax(dim=0).cumsum(dim=0)
                codes[column] = torch.searchsorted(
                    cumulative[:-1], uniforms * cumulative[-1], right=True
                )
                continue
            for chunk in chunks(rows, block.shape[1], device):
                codes[column, chunk] = inverse_cdf(block[latents[chunk]], uniforms[chunk])
        return cls(codes.cpu().numpy().T, np.full(rows, 1 / rows), latents.cpu().numpy(), logs)

    @classmethod
    def independent(
        cls, proportions: Sequence[Floats], rows: int, rng: np.random.Generator
    ) -> Self:
        return cls.of_mixture([torch.tensor(own[None]) for own in proportions], rows, rng)

    @classmethod
    def of_rows(cls, codes: Ints, weights: Floats | None, proportions: Sequence[Floats]) -> Self:
        """Rows that came from no generator. By default their weights are equal."""
        weights = np.ones(len(codes)) if weights is None else weights
        logs = [(torch.tensor(own[None]).float() + LEAST_PROBABILITY).log() for own in proportions]
        return cls(codes, weights / weights.sum(), np.zeros(len(codes), dtype=np.int64), logs)

    def reweighted(self, weights: Floats) -> Self:
        return replace(self, weights=weights / weights.sum())

    def resampled(self, rows: int, rng: np.random.Generator) -> Self:
        """Equally weighted rows, with each of these repeated in proportion to its weight."""
        kept = systematic(self.weights, rows, rng)
        return replace(
            self,
            codes=np.asfortranarray(self.codes[kept]),
            weights=np.full(rows, 1 / rows),
            latents=self.latents[kept],
        )


def systematic(weights: Floats, rows: int, rng: np.random.Generator) -> Ints:
    """Indices, where every run of neighbours is drawn its expected number of times, rounded."""
    cumulative = np.cumsum(weights, dtype=float)
    levels = (np.arange(rows) + rng.random()) * (cumulative[-1] / rows)
    return np.searchsorted(cumulative[:-1], levels, side="right")
