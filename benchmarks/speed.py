"""Whole commands, timed beside those of another checkout, on the same cores.

    python benchmarks/speed.py OTHER TABLE [CASE ...]

OTHER is a checkout of another version, and TABLE a name or a folder with a target (see tables.py).
The cases are `million` (simulated, on one core and on two), `train`, `utility` and `trajectory`.
The last two use the other version's release, and the last has 1,500 of the test rows as its own.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd
from _processes import DPGEN, print_row, timed, train_command
from _scoring import three_way_errors
from scale import apart, simulated
from tables import table_folder

CASES = ("million", "train", "utility", "trajectory")
OWN_ROWS = 1_500


def compare(
    case: str, command: Sequence[object], out: Path, other: Path, table: Path | None, cores: int = 1
) -> None:
    """The command writes to `out`, and any rows are scored against `table`."""
    allowed, cells, seconds = sorted(os.sched_getaffinity(0))[:cores], [], []
    for checkout in Path(__file__).parents[1], other:
        shutil.rmtree(out, ignore_errors=True)
        pinned = ["env", "-C", checkout, f"OMP_NUM_THREADS={cores}", "taskset", "-c"]
        cost = timed([*pinned, ",".join(map(str, allowed)), *command])
        errors = apart(three_way_errors, table, out / "synthetic.csv", 10) if table else []
        error = "".join(f"{each:.4f}" for each in errors)
        cells += [f"{cost.seconds:.0f}", f"{cost.gigabytes:.1f}", error]
        seconds.append(cost.seconds)
    print_row(case, cores, *cells, f"{seconds[1] / seconds[0]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("table", type=table_folder)
    parser.add_argument("cases", nargs="*", default=CASES)
    options = parser.parse_args()
    other, table, cases = options.other.resolve(), options.table.resolve(), set(options.cases)
    figures = [f"{whose} {what}" for whose in ("Our", "Its") for what in ("seconds", "GB", "error")]
    print_row("Case", "Cores", *figures, "Times as fast", header=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder, run, out = Path(scratch), Path(scratch, "run"), Path(scratch, "out")
        if "million" in cases:
            apart(partial(simulated, 1_000_000, 20, 8), folder)
            for cores in 1, 2:
                compare("million", train_command(folder, 1, out), out, other, folder, cores)
        if cases - {"million"}:
            compare("train", train_command(table, 1, run), run, other, table)
        release = "--synthetic", run, "--out", out, "--quiet"
        if "utility" in cases:
            real = "--data", table / "train.csv", "--test", table / "test.csv"
            compare("utility", [*DPGEN, "evaluate", "utility", *release, *real], out, other, None)
        if "trajectory" in cases:
            own = pd.read_csv(table / "test.csv", dtype=str, keep_default_na=False, nrows=OWN_ROWS)
            own.to_csv(folder / "own.csv", index=False)
            command = [*DPGEN, "evaluate", "trajectory", *release, "--real", folder / "own.csv"]
            compare("trajectory", command, out, other, None)


if __name__ == "__main__":
    main()
