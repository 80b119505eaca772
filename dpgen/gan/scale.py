"""How large a GAN is, and how long it trains. All of it follows the signal and the schema."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from dpgen.gan.config import GanConfig

SIGNAL_PER_STEP = 10  # more steps only split the same evidence more finely
LEAST_STEPS, MOST_STEPS = 100, 2_000
# The signal for each column, and what each size is there. Between them both are on a log scale.
SIGNALS = (50, 500, 5_000)
GROWTH = {
    "batch_size": (512, 512, 1_024),
    "generator_width": (64, 64, 128),
    "discriminator_width": (32, 32, 64),
    "matching_steps": (120, 400, 800),
    "matching_rate": (0.007, 0.02, 0.02),
}


@dataclass(frozen=True)
class Scale:
    steps: int
    batch_size: int
    generator_width: int
    discriminator_width: int
    matching_steps: int  # of the generator against the quadratic discriminator
    matching_rate: float  # low with little signal, as stopping short leaves the noise unlearnt

    @classmethod
    def given(cls, signal: float, columns: int, quadratic: float = 0) -> Self:
        """`quadratic` is the fraction of the budget that the neural discriminator does not get."""

        def grown(name: str, signal: float) -> float:
            where = np.log(signal / columns), np.log(SIGNALS)
            return float(np.exp(np.interp(*where, np.log(GROWTH[name]))))

        neural = signal * (1 - quadratic) ** 0.5
        return cls(
            int(np.clip(neural / SIGNAL_PER_STEP, LEAST_STEPS, MOST_STEPS)),
            64 * round(grown("batch_size", neural) / 64),
            16 * round(grown("generator_width", signal) / 16),
            16 * round(grown("discriminator_width", neural) / 16),
            round(grown("matching_steps", signal)),
            grown("matching_rate", signal),
        )

    def under(self, config: GanConfig) -> Self:
        """With the sizes that the config gives."""
        given = {field.name: getattr(config, field.name, None) for field in fields(self)}
        return replace(self, **{name: size for name, size in given.items() if size})
