"""A method is a list of steps. Each spends its fraction of the budget, and hands on its work."""

import logging
import traceback
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from dpgen.common.errors import InputError, quote
from dpgen.common.types import Floats
from dpgen.estimation.links.model import LinkModel
from dpgen.estimation.pool import Pool
from dpgen.estimation.surplus import Surplus
from dpgen.gan.checkpoints import Checkpoint
from dpgen.privacy.ledger import Budget
from dpgen.synthesizers.interface import PrivateData, WeightedRows
from dpgen.tables.schema import Schema

log = logging.getLogger(__name__)

# These come from the machine, so resuming may mend them, with nothing lost.
MACHINE_ERRORS = (OSError, MemoryError, torch.OutOfMemoryError, torch.AcceleratorError)
# These modules of privacy/ refuse a step by its cost alone.
ACCOUNTING = ("dpgen.privacy.ledger", "dpgen.privacy.mechanisms")


@dataclass(frozen=True)
class Synthesis:
    """What one step hands to the next.

    Attributes:
        pool: The distribution so far, as weighted rows of codes. At first columns are independent.
        checkpoints: The GAN's saved pairs of networks.
        mixing: Each saved discriminator's part in boosting's average.
        surplus: After calibration, the pool's rows with their values.
        links: How the rows of any child tables follow from the unit's own.
    """

    pool: Pool
    checkpoints: Sequence[Checkpoint] = ()
    mixing: Floats | None = None
    surplus: Surplus | None = None
    links: LinkModel | None = None

    @property
    def discriminators(self) -> list[torch.nn.Module]:
        if not self.checkpoints:
            raise InputError("it needs the networks of the step gan.")
        return [checkpoint.discriminator for checkpoint in self.checkpoints]


class Step(ABC):
    """One part of a method. A step that only measures returns the synthesis unchanged.

    Whatever a step measures is stored, and the written rows are calibrated to it.

    Attributes:
        stage: Its name in privacy.json, and in the config's `budget`.
        fraction: Its part of the budget, relative to the other steps'. None if it has none.
        optional: Whether the run goes on without it if it fails. If not, the run stops, so that
            you can mend the step and resume.
    """

    stage: str
    fraction: float | None

    @property
    def optional(self) -> bool:
        return type(self).__module__.startswith("dpgen.")

    def check(self, schema: Schema) -> None:  # noqa: B027
        """Refuse what cannot work on these modelled columns, before anything is spent."""

    def try_code(self, schema: Schema, device: torch.device) -> None:  # noqa: B027
        """Run any code of the user's on made-up rows, before anything is spent."""

    def needed(self, fraction: float, schema: Schema, rows: int, unit: float) -> float:
        """As much of its fraction as it can use on so many rows. A fraction of 1 has ρ = `unit`."""
        return fraction

    def applies(self, data: PrivateData) -> bool:
        """If not, the run passes over it."""
        return True

    @abstractmethod
    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        """Spend the budget."""

    def refit(self, synthesis: Synthesis, data: PrivateData) -> Synthesis:
        """Repeat the post-processing, from `data.measurements`. The pool is at first the run's."""
        return synthesis


@dataclass
class Fitting(Step):
    """A whole method as one step: a function that returns weighted rows."""

    stage: str
    fraction: float
    fit: Callable[[PrivateData, Budget], WeightedRows]

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        rows = self.fit(data, budget)
        return replace(synthesis, pool=Pool.of_rows(rows.codes, rows.weights, data.proportions))


def stage_rng(seed: int | None, name: str) -> np.random.Generator:
    """Each step has its own, so that how much one draws on some device changes no other."""
    return np.random.default_rng(None if seed is None else [seed, zlib.crc32(name.encode())])


@contextmanager
def or_left_out(name: str, left_out: list[str], optional: bool = True) -> Iterator[None]:
    """A budget is spent once, so a part that fails is left out, and the release goes on."""
    try:
        yield
    except MACHINE_ERRORS:
        raise
    except Exception as error:
        if not optional or _may_show_a_row(error):
            raise
        left_out.append(name)
        log.warning(
            f"The step {name} failed and is left out, so the release may be less accurate. Privacy "
            f"is not affected. It raised {type(error).__name__}: {quote(error, 300)}"
        )


def _may_show_a_row(error: Exception) -> bool:
    """If a real row could cause a failure, a release that went on would show that it had."""
    modules = [f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__)]
    return any(m.startswith("dpgen.privacy.") for m in modules) and modules[-1] not in ACCOUNTING
