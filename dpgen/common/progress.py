"""How long work tells its watchers where it stands."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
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


@contextmanager
def plain_interrupts() -> Iterator[None]:
    """Lightning turns Ctrl-C into an exit and then ignores it, and SIGTERM into a success."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        if handler is not None and signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None
