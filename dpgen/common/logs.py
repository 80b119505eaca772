"""Warnings. The root logger is the user's to configure."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


@contextmanager
def root_logger_untouched() -> Iterator[None]:
    """For a library that calls `logging.basicConfig`, which does nothing beside a handler."""
    logging.root.addHandler(stand_in := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(stand_in)


_counts: ContextVar[Counter[tuple[logging.Logger, str, str]] | None] = ContextVar(
    "counts", default=None
)


def warn_of_count(log: logging.Logger, origin: str, count: int, what: str) -> None:
    """As in "data.csv: 12 value(s) were clamped". A count of 0 says nothing."""
    if (counts := _counts.get()) is not None:
        counts[log, origin, what] += count
    elif count:
        log.warning(f"{origin}: {count:,} {what}")


@contextmanager
def counts_summed() -> Iterator[None]:
    """For a table that comes in blocks: each `warn_of_count` is given once, at the end."""
    counts = Counter[tuple[logging.Logger, str, str]]()
    token = _counts.set(counts)
    try:
        yield
    finally:
        _counts.reset(token)
    for (log, origin, what), count in counts.items():
        warn_of_count(log, origin, count, what)
