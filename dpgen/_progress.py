"""How long work tells its watchers where it stands."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias


class Report(Protocol):
    """What an algorithm calls after each step. In training, `values` must be DP."""

    def __call__(self, done: int, total: int, /, **values: float) -> None: ...


def silent(done: int, total: int, /, **values: float) -> None:
    """The report for work that nobody watches."""


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int
    epsilon: float | None = None
    values: Mapping[str, float] = field(default_factory=dict)


Watcher: TypeAlias = Callable[[Progress], None]
