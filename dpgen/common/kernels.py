"""Loops that Numba compiles for the CPU, and threads to run them on.

A kernel checks no index, so its caller must. Its result never depends on the number of threads.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
Item, Result = TypeVar("Item"), TypeVar("Result")

LEAST_WORK = 500_000  # in values, for a thread to be worth starting


def kernel(function: F) -> F:
    """It is compiled at its first call, and kept on disk where there is a place to write."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def threads_for(work: int) -> int:
    """As many as PyTorch uses, so that OMP_NUM_THREADS sets both."""
    if work < 2 * LEAST_WORK:
        return 1
    import torch

    return min(torch.get_num_threads(), work // LEAST_WORK)


def threaded(function: Callable[[Item], Result], items: Iterable[Item], work: int) -> list[Result]:
    """The results in order. `work` is about the number of values that all the calls touch."""
    if (threads := threads_for(work)) == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def in_spans(function: Callable[[int, int], object], count: int, work: int) -> None:
    """Call it with a first and a stop on each thread, so that they cover `count` together."""
    ends = np.linspace(0, count, threads_for(work) + 1).astype(int).tolist()
    threaded(lambda at: function(ends[at], ends[at + 1]), range(len(ends) - 1), work)


@kernel
def count_up_to(rising: Any, value: float) -> Any:
    """As `searchsorted` with side="right". It has no branch to mispredict, and NaN gives 0."""
    low, span = np.uint64(0), np.uint64(len(rising))
    if not span:
        return 0
    while span > 1:
        half = span >> np.uint64(1)
        low += half * np.uint64(rising[low + half - np.uint64(1)] <= value)
        span -= half
    return np.int64(low + np.uint64(rising[low] <= value))
