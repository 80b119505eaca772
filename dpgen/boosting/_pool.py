"""The pool: weighted rows drawn from generators, each remembering the softmaxes it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from dpgen._types import Floats, Ints
from dpgen.boosting._resampling import draw_codes, systematic
from dpgen.gan._networks import LEAST_PROBABILITY, Generator, torch_rng
from dpgen.tables._coding import CODE
from dpgen.tables._one_hot import block_starts, device_of

# Rows share latents beyond this many probabilities, so memory does not follow the pool's size.
MOST_PROBABILITIES = 2**23


@dataclass(frozen=True)
class Pool:
    codes: Ints
    weights: Floats
    latents: Ints
    log_probabilities: list[Floats]  # for each column, log p(code | latent) at [latent, code]
    power: float = 1.0  # on what a latent adds to those, when rows are renewed

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def sizes(self) -> list[int]:
        return [block.shape[1] for block in self.log_probabilities]

    @classmethod
    def of_mixture(cls, blocks: Sequence[Floats], rows: int, rng: np.random.Generator) -> Self:
        """Rows from an even mixture whose latents give each column the softmax `blocks[column]`."""
        logs = [np.log(block + LEAST_PROBABILITY, dtype=np.float32) for block in blocks]
        latents = np.arange(rows) % len(logs[0])
        codes = np.empty((rows, len(logs)), dtype=CODE, order="F")
        for column, block in enumerate(logs):
            codes[:, column] = draw_codes([(block, latents)], rng)
        return cls(codes, np.full(rows, 1 / rows), latents, logs)

    @classmethod
    def of_generators(
        cls,
        generators: Sequence[Generator],
        sizes: Sequence[int],
        rows: int,
        rng: np.random.Generator,
    ) -> Self:
        """An equal number of rows from each generator."""
        each = max(1, min(rows, MOST_PROBABILITIES // sum(sizes)) // len(generators))
        latent_rng = torch_rng(rng, device_of(generators[0]))
        with torch.no_grad():
            drawn = [generator.probabilities(each, latent_rng) for generator in generators]
        probabilities = torch.stack(drawn, dim=1).flatten(0, 1).cpu().numpy()
        return cls.of_mixture(np.split(probabilities, block_starts(sizes)[1:], axis=1), rows, rng)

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
