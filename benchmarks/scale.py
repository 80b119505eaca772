"""Time, peak memory and error of whole `dpgen` processes on large tables and at the limits.

    python benchmarks/scale.py [TABLE [CASE ...]] [--device cuda]

TABLE is a name or a folder (see tables.py). The cases that do not use it are simulated.
"""

import argparse
import multiprocessing
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from _processes import DPGEN, Cost, print_row, timed, train_command
from _scoring import three_way_errors
from tables import table_folder

SAMPLED_ROWS = 1_000_000


def repeated(source: Path, times: int, folder: Path) -> None:
    header, *lines = (source / "train.csv").read_text().splitlines()
    (folder / "train.csv").write_text("\n".join([header, *lines * times]))
    shutil.copy(source / "schema.yaml", folder)


def _simulated_rows(rows: int, columns: int, categories: int, seed: int) -> pd.DataFrame:
    """Numbers and categories by turns, all driven by three hidden factors."""
    rng, loadings = (
        np.random.default_rng(seed),
        np.random.default_rng(0).normal(0, 0.5, (columns, 3)),
    )
    factors, frame = rng.normal(size=(rows, 3)), {}
    for at, own in enumerate(loadings):
        values = factors @ own + rng.normal(0, 0.6, rows)
        if at % 2:
            frame[f"c{at}"] = (values * categories / 4).round().astype(int) % categories
        else:
            frame[f"c{at}"] = np.exp(values).clip(max=1000).round(2)
    return pd.DataFrame(frame)


def simulated(rows: int, columns: int, categories: int, folder: Path) -> None:
    _simulated_rows(rows, columns, categories, 1).to_csv(folder / "train.csv", index=False)
    number = {"type": "float", "min": 0, "max": 1000, "decimals": 2}
    kinds = number, {"type": "category", "values": list(range(categories))}
    declared = {f"c{at}": kinds[at % 2] for at in range(columns)}
    (folder / "schema.yaml").write_text(yaml.safe_dump({"columns": declared}, sort_keys=False))


def simulated_millions(millions: int, folder: Path) -> None:
    """As Parquet files in the folder `train`. train.csv has the first million, to score against."""
    simulated(1_000_000, 20, 8, folder)
    (folder / "train").mkdir()
    for at in range(millions):
        _simulated_rows(1_000_000, 20, 8, 1 + at).to_parquet(folder / "train" / f"{at:03}.parquet")


def cases(source: Path) -> dict[str, tuple[Callable[[Path], None], float]]:
    """Each case's writer of a table, and its ε."""
    return {
        "table": (partial(repeated, source, 1), 1),
        "ten-times": (partial(repeated, source, 10), 1),
        "epsilon-0.01": (partial(repeated, source, 1), 0.01),
        "epsilon-1000": (partial(repeated, source, 1), 1000),
        "1000000x20": (partial(simulated, 1_000_000, 20, 8), 1),
        "50000000x20": (partial(simulated_millions, 50), 1),
        "50000x100": (partial(simulated, 50_000, 100, 8), 1),
        "200-columns": (partial(simulated, 10_000, 200, 50), 1),
        "5000-categories": (partial(simulated, 50_000, 3, 5_000), 1),
    }


def report(case: str, cost: Cost, table: Path, synthetic: Path) -> None:
    (error,) = apart(three_way_errors, table, synthetic, 10)
    costs = f"{cost.seconds:.0f}", f"{cost.cpu_seconds:.0f}", f"{cost.gigabytes:.2f}"
    print_row(case, *costs, f"{error:.4f}")


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In a process of its own, as a child's peak memory starts from its parent's."""
    with multiprocessing.Pool(1) as worker:
        return worker.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("table", type=table_folder, nargs="?", default="labsup")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    known = cases(options.table)
    print_row("Case", "Seconds", "CPU seconds", "GB", "Three-way error", header=True)
    for case in options.cases or known:
        write, epsilon = known[case]
        with tempfile.TemporaryDirectory() as scratch:
            folder, run = Path(scratch), Path(scratch, "run")
            apart(write, folder)
            cost = timed([*train_command(folder, epsilon, run), "--device", options.device])
            report(case, cost, folder, run / "synthetic.csv")
            if case == "table":
                sample = [*DPGEN, "sample", run, "--rows", SAMPLED_ROWS, "--out", folder / "s.csv"]
                report(f"sample {SAMPLED_ROWS:,} rows", timed(sample), folder, folder / "s.csv")


if __name__ == "__main__":
    main()
