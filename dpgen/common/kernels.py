"""Loops that Numba compiles for the CPU, and threads to run them on.

A kernel checks no index, so its caller must. Its result never depends on the number of threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

LEAST_WORK = 500_000  # in values, for a thread to be worth starting
TILE = 1_024
SERIES = np.float32(1 / 2), np.float32(1 / 6), np.float32(1 / 24)

_is_busy = ContextVar("is_busy", default=False)  # whether the threads are all at work already


def kernel(function: F, **options: Any) -> F:
    """It is compiled at its first call, and kept on disk where there is a place to write."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def summing_kernel(function: F) -> F:
    """One that may add up floats in any order, and so many at once."""
    return kernel(function, fastmath={"reassoc", "contract"})


@numba.njit(inline="always")
def small_exp(x: Any) -> Any:
    """Of a float32 of at most 0, to about five digits where it matters. It runs on many at once.

    It is a short series for exp(x / 2⁷), squared seven times.
    """
    one, y = np.float32(1), max(x, np.float32(-80)) * np.float32(2**-7)
    power = one + y * (one + y * (SERIES[0] + y * (SERIES[1] + y * SERIES[2])))
    power = (power * power) * (power * power)
    power = (power * power) * (power * power)
    power = (power * power) * (power * power)
    return power * power


def threads_for(work: int) -> int:
    """As many as PyTorch uses, so that OMP_NUM_THREADS sets both."""
    if work < 2 * LEAST_WORK or _is_busy.get():
        return 1
    import torch

    return min(torch.get_num_threads(), work // LEAST_WORK)


def threaded(function: Callable[[Item], Result], items: Iterable[Item], work: int) -> list[Result]:
    """The results in order. `work` is about the number of values that all the calls touch."""
    if (threads := threads_for(work)) == 1:
        return list(map(function, items))
    waiting, results = deque(enumerate(items)), dict[int, Result]()

    def take_turns() -> None:
        _is_busy.set(True)
        while True:
            try:
                at, item = waiting.popleft()
            except IndexError:
                return
            results[at] = function(item)

    pool = _helpers(os.getpid(), threads - 1)
    helping = [pool.submit(copy_context().run, take_turns) for _ in range(threads - 1)]
    try:
        copy_context().run(take_turns)
    finally:
        waiting.clear()
        wait(helping)
    for each in helping:
        each.result()
    return [results[at] for at in range(len(results))]


@cache
def _helpers(process: int, count: int) -> ThreadPoolExecutor:
    """They last, as starting a thread takes longer than many a call. A fork needs its own."""
    return ThreadPoolExecutor(count, "dpgen")


def in_spans(function: Callable[[int, int], object], count: int, work: int) -> None:
    """Call it with a first and a stop on each thread, so that they cover `count` together."""
    ends = np.linspace(0, count, threads_for(work) + 1).astype(int).tolist()
    threaded(lambda at: function(ends[at], ends[at + 1]), range(len(ends) - 1), work)


def counts_up_to(rising: Any, values: Any) -> Any:
    """As `rising.searchsorted(values, "right")`, several times as fast. A NaN gives 0."""
    # No value reaches the NaNs that pad it to a power of two.
    padded = np.full(2 ** len(rising).bit_length(), np.nan)
    padded[: len(rising)] = rising
    counts = np.zeros(len(values), np.int32)
    _bisect(
        padded, np.require(values, float, ["C", "W"]).reshape(len(counts)), counts.view(np.uint32)
    )
    return counts


@kernel
def _bisect(rising: Any, values: Any, counts: Any) -> None:
    """Many values take each step together, so that no branch is mispredicted."""
    for start in range(0, len(values), TILE):
        own, found = values[start : start + TILE], counts[start : start + TILE]
        step = len(rising) // 2
        while step:
            ahead, stride = rising[step - 1 :], np.uint32(step)
            for row in range(len(own)):
                found[row] += stride * np.uint32(ahead[found[row]] <= own[row])
            step //= 2
