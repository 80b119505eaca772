"""Timing whole processes, start-up included."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DPGEN = [sys.executable, "-m", "dpgen"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float  # peak resident, as Linux counts them


def timed(command: Sequence[object], expected_status: int = 0) -> Cost:
    words = list(map(str, command))
    start = time.perf_counter()
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != expected_status:
        sys.exit(f"failed: {' '.join(words)}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss * 1024 / 1e9)


def train_command(table: Path, epsilon: object, out: Path) -> list[object]:
    data = table / "train" if (table / "train").is_dir() else table / "train.csv"
    files = ["--data", data, "--schema", table / "schema.yaml", "--out", out]
    return [*DPGEN, "train", "--quiet", "--epsilon", epsilon, *files]


def print_row(*cells: object, header: bool = False) -> None:
    """A line of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if header:
        print("|---" * len(cells) + "|")
