"""Accuracy, time and peak memory of whole `dpgen train` processes, as a Markdown table.

    python benchmarks/accuracy.py TABLES REFEREE [TABLE:EPSILON:METHOD ...] [--runs N]

TABLES has a folder for each table, with train.csv, test.csv and schema.yaml. REFEREE is a scorer
that does not use dpgen: given such a folder and a synthetic CSV, it prints its scores as JSON.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = [
    *(f"adult:1:{method}" for method in ("boosted-gan", "pgb", "pgb-drs", "dpgan", "dpgan-drs")),
    "adult:1:independent",
    "acs:1:boosted-gan",
    "framingham:1:boosted-gan",
    "titanic:2:boosted-gan",
    "gaussians25:1:boosted-gan",
]
SCORES = {"tvd3": "Three-way error", "auc_gbm": "Boosted-tree AUC", "quality": "Mode quality"}


def timed(command: list[str]) -> tuple[float, float]:
    """A command's seconds, and its peak resident gigabytes as Linux counts them."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def one_run(table: Path, epsilon: str, method: str, referee: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        flags = {
            "data": table / "train.csv",
            "schema": table / "schema.yaml",
            "epsilon": epsilon,
            "method": method,
            "out": run,
        }
        train = [sys.executable, "-m", "dpgen", "train", "--quiet"]
        seconds, gigabytes = timed([*train, *(f"--{flag}={v}" for flag, v in flags.items())])
        scores = subprocess.check_output([sys.executable, referee, table, f"{run}/synthetic.csv"])
    return json.loads(scores) | {"seconds": seconds, "gigabytes": gigabytes}


def summary(runs: list[dict[str, float]], score: str) -> str:
    values = [run[score] for run in runs if score in run]
    if not values:
        return ""
    return f"{statistics.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("referee", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()

    header = ["Table", "ε", "Method", *SCORES.values(), "Seconds", "GB"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for case in options.cases:
        name, epsilon, method = case.split(":")
        table = options.tables / name
        runs = [one_run(table, epsilon, method, options.referee) for _ in range(options.runs)]
        cells = [name, epsilon, f"`{method}`", *(summary(runs, score) for score in SCORES)]
        cells.append(f"{statistics.mean(run['seconds'] for run in runs):.0f}")
        cells.append(f"{max(run['gigabytes'] for run in runs):.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
