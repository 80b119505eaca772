"""The one gate between true values and the outside: charge the ledger, then draw secret noise."""

import json
import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from randomgen import ChaCha
from scipy import sparse

from dpgen.common.errors import InputError
from dpgen.common.kernels import kernel
from dpgen.common.types import Bools, Floats, Ints
from dpgen.privacy.journal import Journal, Question
from dpgen.privacy.ledger import Budget, Ledger
from dpgen.privacy.mechanisms import (
    Exponential,
    Gaussian,
    M,
    SubsampledGaussian,
    ThresholdedGaussian,
)
from dpgen.statistics import strategy
from dpgen.statistics.group_totals import LAYER_EDGES, layers
from dpgen.statistics.statistic import clipped, clipped_sparse

# Far above any count, yet small enough that a float beside it still resolves one row.
PUBLIC_VALUE_LIMIT = 1e9
# A summed value snaps to this many steps, as rounded noise would not hide a fraction.
STEPS_A_UNIT, STEPS_A_VECTOR = 1024, 2**20
NOISE_BLOCK = 2**22


def finite(values: Floats) -> Floats:
    """A method's numbers, made finite before they enter a score beside true counts."""
    bounded = np.clip(values.astype(float, copy=False), -PUBLIC_VALUE_LIMIT, PUBLIC_VALUE_LIMIT)
    return np.where(np.isnan(bounded), 0, bounded)


def clipped_steps(vectors: Floats) -> Ints:
    """The total of the rows' vectors, each clipped to length 1 and rounded towards zero."""
    kind = np.float32 if vectors.dtype == np.float32 else float
    return _clipped_steps(np.require(vectors.T, kind, ["C", "W"]))


@kernel
def _clipped_steps(vectors: Floats) -> Ints:
    """They are at [entry, row]. One whose length is not finite adds nothing."""
    squares, totals = np.zeros(vectors.shape[1]), np.zeros(len(vectors), np.int64)
    for entry in range(len(vectors)):
        own = vectors[entry]
        for row in range(len(own)):
            squares[row] += np.float64(own[row]) * np.float64(own[row])
    factors = STEPS_A_VECTOR / np.maximum(np.sqrt(squares), 1.0)
    for entry in range(len(vectors)):
        own, total = vectors[entry], 0
        for row in range(len(own)):
            total += int(np.int32(own[row] * factors[row] if squares[row] < np.inf else 0.0))
        totals[entry] = total
    return totals


def secret_generator(insecure_noise_seed: int | None) -> np.random.Generator:
    """Keyed by the operating system and never shared, so no seed call reaches it."""
    key = secrets.randbits(256) if insecure_noise_seed is None else insecure_noise_seed
    return np.random.Generator(ChaCha(key=key, rounds=20))


def _gaussian(budget: Budget, sensitivity: float) -> Gaussian:
    mechanism = Gaussian.costing(budget.rho)
    mechanism.sd(sensitivity)  # any refusal comes before the charge
    return mechanism


class Curator:
    def __init__(
        self, ledger: Ledger, insecure_noise_seed: int | None = None, split_key: int | None = None
    ) -> None:
        """`split_key` repeats only the coins and uniform draws, so a resumed run has its rows."""
        self.ledger = ledger
        self.private = insecure_noise_seed is None
        self._secret = secret_generator(insecure_noise_seed)
        self._splitting = secret_generator(split_key) if self.private else self._secret
        self.journal: Journal | None = None
        self.closed = False  # a resumed run has a new curator, and two would each spend the rest
        self._ahead: dict[object, tuple[int, list[torch.Tensor]]] = {}

    def __reduce__(self) -> Any:
        raise TypeError("a copy of the curator would repeat its noise and forget its spending")

    def statement(self) -> dict[str, Any]:
        """The content of privacy.json."""
        return {"private": self.private, **self.ledger.statement()}

    def _answer(self, question: Question[M], draw: Callable[[M], Any]) -> tuple[Any, M]:
        """Every noised value leaves through here. A resumed run may get a cheaper mechanism."""
        if self.closed:
            raise InputError("the run that this handle belongs to has ended or stopped.")
        if self.journal:
            return self.journal.answer(question, draw)
        self.ledger.charge(question.stage, question.mechanism, question.times)
        return draw(question.mechanism), question.mechanism

    def _perturbed(
        self, counts: Floats, sensitivity: float, budget: Budget, about: str = ""
    ) -> tuple[Floats, float]:
        noisy, used = self._answer(
            Question(budget.stage, _gaussian(budget, sensitivity), f"{len(counts)} {about}"),
            lambda mechanism: mechanism.perturb(counts, self._secret, sensitivity),
        )
        return noisy, used.noise_multiplier

    def counts(self, counts: Floats, budget: Budget, about: str = "") -> tuple[Floats, float]:
        """Noisy counts, and the noise's sd. Each row must be in at most one count."""
        return self._perturbed(counts, 1, budget, about)

    def interactions(self, counts: Floats, budget: Budget, about: str) -> tuple[Floats, float]:
        """As `counts`, for a table with an axis for each column, favouring its interactions."""
        sensitivity = strategy.sensitivity(counts.shape)
        noisy, sd = self._perturbed(strategy.weighted(counts).ravel(), sensitivity, budget, about)
        return strategy.unweighted(noisy.reshape(counts.shape)), sd * strategy.cell_noise(
            counts.shape
        )

    def common(
        self, counts: Mapping[str, int], budget: Budget, delta: float, about: str
    ) -> tuple[dict[str, float], ThresholdedGaussian]:
        """The texts whose noisy counts reach a threshold, and the mechanism. A row has one text."""

        def draw(mechanism: ThresholdedGaussian) -> Ints:
            # As bytes, which the journal can keep.
            shown = json.dumps(mechanism.common(counts, self._secret)).encode()
            return np.frombuffer(shown, dtype=np.uint8)

        planned = ThresholdedGaussian(Gaussian.costing(budget.rho).noise_multiplier, delta)
        shown, used = self._answer(Question(budget.stage, planned, about), draw)
        return json.loads(shown.tobytes()), used

    def total(self, values: Floats, budget: Budget) -> tuple[float, float]:
        """The noisy sum of one value for each row, clamped to [-1, 1], and the noise's sd."""
        steps = np.rint(finite(values).clip(-1, 1) * STEPS_A_UNIT).sum(keepdims=True)
        (noisy,), sd = self._perturbed(steps, STEPS_A_UNIT, budget)
        return float(noisy) / STEPS_A_UNIT, sd

    def vector_sum(
        self, chunks: Iterable[Floats | sparse.csr_array], size: int, budget: Budget, about: str
    ) -> tuple[Floats, float]:
        """The noisy sum of a vector for each row, clipped to length 1, and the noise's sd."""
        steps = np.zeros(size)
        for vectors in chunks:
            # Rounding towards zero never lengthens a vector.
            if isinstance(vectors, sparse.csr_array):
                short = clipped_sparse(vectors.astype(float), 1)
                steps += np.bincount(short.indices, np.trunc(short.data * STEPS_A_VECTOR), size)
            else:
                steps += clipped_steps(vectors)
        noisy, multiplier = self._perturbed(steps, STEPS_A_VECTOR, budget, about)
        return noisy / STEPS_A_VECTOR, multiplier

    def layered_totals(
        self, chunks: Iterable[Floats], groups: Ints, size: int, budget: Budget, about: str
    ) -> tuple[Floats, float]:
        """The noisy `layers` of the groups' totals of those vectors, at [entry, layer]; and the sd.

        A row v moves one group's total in entry j by |vⱼ|. A total's layers all move the same way,
        and by at most that much together. So the result moves by at most ‖v‖ ≤ 1. An empty group
        adds nothing, so this holds for a row that is its group's only one.
        """
        totals, done = np.zeros((groups.max(initial=0) + 1, size)), 0
        for vectors in chunks:
            steps = np.trunc(clipped(vectors.astype(float), 1) * STEPS_A_VECTOR)
            np.add.at(totals, groups[done : done + len(steps)], steps)
            done += len(steps)
        sums = np.concatenate([layers(own, LAYER_EDGES * STEPS_A_VECTOR) for own in totals.T])
        noisy, multiplier = self._perturbed(sums, STEPS_A_VECTOR, budget, about)
        return noisy / STEPS_A_VECTOR, multiplier

    def votes(self, votes: torch.Tensor, budget: Budget) -> torch.Tensor:
        """Noisy counts, all of which one row may move by 1. They stay on their device."""
        sensitivity = len(votes) ** 0.5

        def draw(mechanism: Gaussian) -> torch.Tensor:
            whole = votes.double().round()
            return whole + self._fresh_noise(mechanism, sensitivity, whole)

        question = Question(budget.stage, _gaussian(budget, sensitivity), f"{len(votes)} ")
        return torch.as_tensor(self._answer(question, draw)[0], device=votes.device)

    def shards(self, rows: int, count: int) -> tuple[np.random.Generator, Ints]:
        """A secret generator for the shards' owners, and an independent shard for each row."""
        owners, assigning = (secret_generator(int.from_bytes(self._secret.bytes(32))) for _ in "ab")
        return owners, assigning.integers(count, size=rows)

    def coins(self, rows: int, chance: float) -> Bools:
        """An independent secret coin for each row."""
        return self._splitting.random(rows) < chance

    def uniform_draws(self, rows: int) -> Floats:
        """An independent secret number for each row."""
        return self._splitting.random(rows)

    def choose(self, scores: Floats, spread: float, budget: Budget, about: str = "") -> int:
        """The index of a high score, where one row's changes to the scores span `spread`."""
        (chosen,), _ = self._answer(
            Question(budget.stage, Exponential.costing(budget.rho), f"{len(scores)} {about}"),
            lambda mechanism: [mechanism.choose(scores, spread, self._secret)],
        )
        return int(chosen)

    def draw(self, scores: Floats, spread: float, each: Budget, times: int) -> Ints:
        """Several independent choices, each of them charged."""
        return self._answer(
            Question(each.stage, Exponential.costing(each.rho), str(len(scores)), times),
            lambda mechanism: mechanism.draw(scores, spread, self._secret, times),
        )[0]

    def sampled_sum(
        self,
        clipped_sum: Callable[[Ints], torch.Tensor],
        rows: int,
        clip: float,
        mechanism: SubsampledGaussian,
        stage: str,
        about: str = "gradient",
    ) -> tuple[torch.Tensor, SubsampledGaussian]:
        """A noisy sum over a secret Poisson batch, even an empty one; and the mechanism used."""
        mechanism.sd(clip)  # any refusal comes before the charge

        def draw(mechanism: SubsampledGaussian) -> torch.Tensor:
            total = clipped_sum(mechanism.sample(rows, self._secret))
            return total + self._fresh_noise(mechanism, clip, total)

        total, used = self._answer(Question(stage, mechanism, about), draw)
        return torch.as_tensor(total), used

    def _fresh_noise(
        self, mechanism: Gaussian | SubsampledGaussian, sensitivity: float, total: torch.Tensor
    ) -> torch.Tensor:
        """Noise for one sum, used once. It is drawn in ever larger blocks, so a device gets few."""
        kind = mechanism, sensitivity, len(total), total.dtype, total.device
        last, unused = self._ahead.get(kind, (0, []))
        if not unused:
            steps = max(1, min(4 * last, NOISE_BLOCK // max(len(total), 1)))
            block = mechanism.noise(steps * len(total), sensitivity, self._secret)
            unused = list(torch.from_numpy(block).to(total).view(steps, len(total)))
            self._ahead[kind] = steps, unused
        return unused.pop()


# Defaults that follow the budget, such as the bins and the steps, take their values for this ε.
NOMINAL_EPSILON = 100


class _Unlimited(Ledger):
    @property
    def epsilon_so_far(self) -> float:
        return math.inf


class NoiselessCurator(Curator):
    def __init__(self, insecure_noise_seed: int | None) -> None:
        super().__init__(_Unlimited(NOMINAL_EPSILON, 1e-12), insecure_noise_seed)
        self.private = False

    def statement(self) -> dict[str, Any]:
        return super().statement() | {"epsilon": None, "delta": None, "neighbours": None}

    def _perturbed(
        self, counts: Floats, sensitivity: float, budget: Budget, about: str = ""
    ) -> tuple[Floats, float]:
        return counts.astype(float), Gaussian.costing(budget.rho).noise_multiplier

    def choose(self, scores: Floats, spread: float, budget: Budget, about: str = "") -> int:
        return int(scores.argmax())

    def votes(self, votes: torch.Tensor, budget: Budget) -> torch.Tensor:
        return votes

    def sampled_sum(
        self,
        clipped_sum: Callable[[Ints], torch.Tensor],
        rows: int,
        clip: float,
        mechanism: SubsampledGaussian,
        stage: str,
        about: str = "gradient",
    ) -> tuple[torch.Tensor, SubsampledGaussian]:
        return clipped_sum(mechanism.sample(rows, self._secret)), mechanism
