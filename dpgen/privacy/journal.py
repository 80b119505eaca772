"""The journal: spending is on disk before noise is drawn, and no answer is charged twice.

It keeps the noised answers, never the noise or its key. A resumed run is given them again, which
is post-processing, and all its new answers get new noise and a new charge. So the claim does not
depend on the two runs computing alike.
"""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic

import numpy as np
import safetensors.numpy
import torch

from dpgen.common.errors import InputError, OptionError
from dpgen.common.files import reading, write_bytes
from dpgen.privacy.ledger import Ledger
from dpgen.privacy.mechanisms import M, ThresholdedGaussian

log = logging.getLogger(__name__)

# One write to disk covers this fraction of what is left, so a kill costs that much and no more.
RESERVED_FRACTION = 0.04
BLOCK_VALUES = 2**22
MOST_VALUES = 2**28
LEAST_LEFT = 1e-9
SUM_ROUNDING = 1e-9  # a resumed ledger adds up the same costs in another order


@dataclass(frozen=True)
class Question(Generic[M]):
    """What a method asks for. All of it is public."""

    stage: str
    mechanism: M
    about: str
    times: int = 1


class Journal:
    def __init__(self, folder: Path, ledger: Ledger, record: Callable[[], None]) -> None:
        """`record` puts the ledger's statement on disk. The folder may hold earlier answers."""
        if ledger.left < LEAST_LEFT * ledger.rho:
            raise InputError(
                f"the run has spent all of epsilon {ledger.epsilon:g}, and cannot end."
            )
        self._folder, self._ledger, self._record = folder, ledger, record
        self._check_charged()
        self.has_drawn = False  # whether this process has drawn any noise
        self._blocks = 0
        self._earlier: Iterator[tuple[dict[str, Any], Any]] | None = self._stored()
        self._unsaved: list[tuple[dict[str, Any], Any]] = []
        self._unsaved_values = self._saved_values = 0
        self._planned = ledger.rho  # what the method still means to spend
        self._cost_factor = 1.0  # the fraction of its planned cost that a new step gets
        self._cheaper: dict[Any, Any] = {}

    def answer(self, question: Question[M], draw: Callable[[M], Any]) -> tuple[Any, M]:
        """The noised values, and the mechanism that made them."""
        ledger, planned = self._ledger, question.mechanism
        if earlier := self._replayed(question):
            self._planned -= question.times * ledger.cost(planned)
            return earlier

        if planned not in self._cheaper:
            whole = self._cost_factor >= 1
            self._cheaper[planned] = (
                planned if whole else planned.cheaper(self._cost_factor, ledger.order)
            )
        mechanism = self._cheaper[planned]
        ledger.charge(question.stage, mechanism, question.times)
        # The reserve on disk covers ρ but no δ, so a threshold is always written first.
        uncovered = ledger.spent > ledger.reserved_to or isinstance(mechanism, ThresholdedGaussian)
        if uncovered:
            ledger.reserved_to = ledger.spent + RESERVED_FRACTION * ledger.left
            self._record()

        self.has_drawn = True
        values = draw(mechanism)
        # A copy, as the caller may change the values before they are saved.
        kept = values.clone() if isinstance(values, torch.Tensor) else np.array(values)
        self._unsaved.append(({"asked": repr(question), "paid": asdict(mechanism)}, kept))
        self._unsaved_values += len(kept)
        if uncovered or self._unsaved_values > BLOCK_VALUES:
            self.save()
        return values, mechanism

    def save(self) -> None:
        if self._unsaved and self._saved_values < MOST_VALUES:
            notes, values = zip(*self._unsaved, strict=True)
            arrays = {str(at): torch.as_tensor(v).cpu().numpy() for at, v in enumerate(values)}
            header = {"notes": json.dumps(notes), "spent": repr(float(self._ledger.spent))}
            content = safetensors.numpy.save(arrays, header)
            write_bytes(self._block(self._blocks), content, secret=True)
            self._blocks += 1
            self._saved_values += self._unsaved_values
        self._unsaved, self._unsaved_values = [], 0

    def _check_charged(self) -> None:
        """Refuse a privacy.json older than the answers, such as a backup's: they would be free."""
        for path in self._folder.glob("answers-*"):
            with reading(path), safetensors.safe_open(path, "numpy") as file:
                spent = float(file.metadata()["spent"])
            if not spent <= self._ledger.spent * (1 + SUM_ROUNDING):
                raise OptionError(
                    "resume",
                    f"{self._folder} holds answers that the run's privacy.json does not list. "
                    "Put back the run folder as it was when the run last stopped.",
                )

    def _block(self, number: int) -> Path:
        return self._folder / f"answers-{number:06d}.safetensors"

    def _stored(self) -> Iterator[tuple[dict[str, Any], Any]]:
        while (path := self._block(self._blocks)).exists():
            with reading(path), safetensors.safe_open(path, "numpy") as file:
                notes = json.loads(file.metadata()["notes"])
                answers = [(note, file.get_tensor(str(at))) for at, note in enumerate(notes)]
            yield from answers
            self._blocks += 1

    def _replayed(self, question: Question[M]) -> tuple[Any, M] | None:
        if self._earlier is None:
            return None
        note, values = next(self._earlier, ({}, None))
        if note.get("asked") == repr(question):
            return values, type(question.mechanism)(**note["paid"])
        if note:
            log.warning(f"From the {question.stage} stage on, this run differs from the first.")
            for path in sorted(self._folder.glob("answers-*"))[self._blocks :]:
                path.unlink()
        self._earlier = None
        self._economise()
        return None

    def _economise(self) -> None:
        """Shrink every later step alike, so that they fit what the lost answers left."""
        left = self._ledger.left
        if left < self._planned:
            self._cost_factor = (1 - 1e-6) * left / self._planned
            lost = (self._planned - left) / self._ledger.rho
            log.warning(
                f"The stop cost {lost:.1%} of the budget, so the rest of the run has "
                f"{self._cost_factor**-0.5:.3g} times the noise."
            )
