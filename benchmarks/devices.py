"""The default method on a million rows by 20 columns, on this machine's CPU and on its GPU.

    python benchmarks/devices.py [--rows N]

The seconds run from the end of reading to the finished run folder. The targets for an H100 are at
most 15 s, and 5 times less than the CPU takes.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import torch
from _processes import print_row
from _scoring import three_way_errors
from scale import simulated

from dpgen.common.progress import Progress
from dpgen.release.config import load_config
from dpgen.release.request import Request
from dpgen.release.training import run_training
from dpgen.report.run_page import run_page
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect

WARM_UP_ROWS = 2_000


def stage_seconds(table: Path, device: str) -> dict[str, float]:
    """A stage lasts until the next begins, so the last one includes sampling and writing."""
    marks: list[tuple[str, float]] = []

    def watch(event: Progress) -> None:
        if not marks or marks[-1][0] != event.stage:
            if device == "cuda":
                torch.cuda.synchronize()
            marks.append((event.stage, time.perf_counter()))

    config = load_config({"epsilon": 1, "device": device}, {})
    given = table / "train.csv", load_schema(table / "schema.yaml"), Dialect(), config
    run_training(Request(*given, table / device), lambda _: nullcontext(watch), run_page)
    seconds: dict[str, float] = defaultdict(float)
    for (stage, start), (_, end) in pairwise([*marks, ("", time.perf_counter())]):
        seconds[stage] += end - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, totals = parser.parse_args().rows, {}
    print_row("Device", "Seconds", "By stage", "Three-way error", header=True)
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        simulated(WARM_UP_ROWS, 20, 8, Path(small))
        simulated(rows, 20, 8, table := Path(large))
        for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
            stage_seconds(Path(small), device)  # loads the libraries and the kernels
            seconds = stage_seconds(table, device)
            totals[device] = sum(seconds.values())
            (error,) = three_way_errors(table, table / device / "synthetic.csv", 10)
            stages = ", ".join(f"{stage} {each:.1f}" for stage, each in seconds.items())
            print_row(device, f"{totals[device]:.1f}", stages, f"{error:.4f}")
    if "cuda" in totals:
        print(f"{torch.cuda.get_device_name()}: {totals['cpu'] / totals['cuda']:.1f} times as fast")
    else:
        print("There is no GPU, so neither target was measured.")


if __name__ == "__main__":
    main()
