"""The one gate between true values and the outside: charge the ledger, then draw secret noise."""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from randomgen import ChaCha

from dpgen._types import Bools, Floats, Ints
from dpgen.privacy._ledger import Allowance, Ledger
from dpgen.privacy._mechanisms import Exponential, Gaussian, SubsampledGaussian

# Far above any count, yet small enough that a float beside it still resolves one row.
PUBLIC_VALUE_LIMIT = 1e9
# A summed value snaps to this many steps, as rounded noise would not hide a fraction.
STEPS_A_UNIT = 1024
NOISE_BLOCK = 2**17


def tamed(values: Floats) -> Floats:
    """A method's numbers, made finite before they enter a score beside true counts."""
    return np.clip(np.nan_to_num(values.astype(float)), -PUBLIC_VALUE_LIMIT, PUBLIC_VALUE_LIMIT)


def secret_generator(insecure_noise_seed: int | None) -> np.random.Generator:
    """Keyed by the operating system and never shared, so no seed call reaches it."""
    key = secrets.randbits(256) if insecure_noise_seed is None else insecure_noise_seed
    return np.random.Generator(ChaCha(key=key, rounds=20))


class Curator:
    def __init__(self, ledger: Ledger, insecure_noise_seed: int | None = None) -> None:
        self.ledger = ledger
        self.private = insecure_noise_seed is None
        self._secret = secret_generator(insecure_noise_seed)
        self._ahead: dict[object, list[torch.Tensor]] = {}

    def __reduce__(self) -> Any:
        raise TypeError("a copy of the curator would repeat its noise and forget its spending")

    def statement(self) -> dict[str, Any]:
        """The content of privacy.json."""
        return {"private": self.private, **self.ledger.statement()}

    def counts(self, counts: Floats, allowance: Allowance) -> tuple[Floats, float]:
        """Noisy counts, and the noise's sd. Each row must be in at most one count."""
        mechanism = Gaussian.costing(allowance.rho)
        self.ledger.charge(allowance.stage, mechanism)
        return mechanism.perturb(counts, self._secret), mechanism.noise_multiplier

    def total(self, values: Floats, allowance: Allowance) -> tuple[float, float]:
        """The noisy sum of one value for each row, clamped to [-1, 1], and the noise's sd."""
        mechanism = Gaussian.costing(allowance.rho)
        self.ledger.charge(allowance.stage, mechanism)
        steps = np.rint(tamed(values).clip(-1, 1) * STEPS_A_UNIT).sum(keepdims=True)
        (noisy,) = mechanism.perturb(steps, self._secret, sensitivity=STEPS_A_UNIT)
        return float(noisy) / STEPS_A_UNIT, mechanism.noise_multiplier

    def votes(self, votes: Floats, allowance: Allowance) -> Floats:
        """Noisy counts, all of which one row may move by 1."""
        mechanism = Gaussian.costing(allowance.rho)
        self.ledger.charge(allowance.stage, mechanism)
        return mechanism.perturb(votes, self._secret, sensitivity=len(votes) ** 0.5)

    def shards(self, rows: int, count: int) -> tuple[np.random.Generator, Ints]:
        """A secret generator for the shards' owners, and an independent shard for each row."""
        owners, assigning = (secret_generator(int.from_bytes(self._secret.bytes(32))) for _ in "ab")
        return owners, assigning.integers(count, size=rows)

    def coins(self, rows: int, chance: float) -> Bools:
        """An independent secret coin for each row."""
        return self._secret.random(rows) < chance

    def choose(self, scores: Floats, spread: float, allowance: Allowance) -> int:
        """The index of a high score, where one row's changes to the scores span `spread`."""
        mechanism = Exponential.costing(allowance.rho)
        self.ledger.charge(allowance.stage, mechanism)
        return mechanism.choose(scores, spread, self._secret)

    def draw(self, scores: Floats, spread: float, each: Allowance, times: int) -> Ints:
        """Several independent choices, each of them charged."""
        mechanism = Exponential.costing(each.rho)
        for _ in range(times):
            self.ledger.charge(each.stage, mechanism)
        return mechanism.draw(scores, spread, self._secret, times)

    def sampled_sum(
        self,
        clipped_sum: Callable[[Ints], torch.Tensor],
        rows: int,
        clip: float,
        mechanism: SubsampledGaussian,
        stage: str,
    ) -> torch.Tensor:
        """A noisy sum over a secret Poisson batch. An empty batch is noised like any other."""
        self.ledger.charge(stage, mechanism)
        total = clipped_sum(mechanism.sample(rows, self._secret))
        return total + self._fresh_noise(mechanism, clip, total)

    def _fresh_noise(
        self, mechanism: SubsampledGaussian, clip: float, total: torch.Tensor
    ) -> torch.Tensor:
        """Noise for one sum, used once. It is drawn in blocks, so a device gets few copies."""
        unused = self._ahead.setdefault(
            (mechanism, clip, len(total), total.dtype, total.device), []
        )
        if not unused:
            steps = max(1, NOISE_BLOCK // len(total))
            block = mechanism.noise(steps * len(total), clip, self._secret)
            unused.extend(torch.from_numpy(block).to(total).view(steps, -1))
        return unused.pop()
