"""Interrupts, as they are without Lightning."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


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
