"""Reading a million rows by 20 columns, and refusing input that is past each limit.

    python benchmarks/reading.py [reading] [refusing]

All files are simulated. Each figure is of a whole process, start-up included.
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from _processes import DPGEN, print_row, timed

ROWS = 1_000_000
NUMBER = {"type": "integer", "min": 0, "max": 9}
DATES = {"type": "date", "min": "1930-01-01", "max": "2024-12-31"}
READ = """
import sys
from dpgen.tables.source import Dialect
from dpgen.tables.read import read_private
from dpgen.tables.schema import load_schema
assert len(read_private(sys.argv[1], load_schema(sys.argv[2]), Dialect())[0]) == int(sys.argv[3])
"""


def write_table(folder: Path) -> None:
    """An id, two dates, two booleans, and five each of integers, floats and categories."""
    rng = np.random.default_rng(0)
    cells: dict[str, Any] = {"id": [f"P{row:07d}" for row in range(ROWS)]}
    columns: dict[str, Any] = {"id": {"type": "id"}}
    for at, pattern in enumerate(["%Y-%m-%d", "%d/%m/%Y"]):
        days = pd.date_range(DATES["min"], DATES["max"]).strftime(pattern)
        cells[f"d{at}"], cells[f"b{at}"] = rng.choice(days, ROWS), rng.random(ROWS) < 0.3
        columns[f"d{at}"] = DATES | {"format": pattern}
        columns[f"b{at}"] = {"type": "boolean"}
    for at, size in enumerate([2, 5, 20, 200, 5000]):
        values = [f"value {number}" for number in range(size)]
        cells[f"c{at}"] = rng.choice(values, ROWS)
        cells[f"i{at}"] = rng.integers(10 ** (at + 2), size=ROWS)
        cells[f"f{at}"] = np.where(rng.random(ROWS) < 0.05, np.nan, 99 * rng.random(ROWS))
        cells[f"f{at}"] = cells[f"f{at}"].round(at + 1)
        columns[f"c{at}"] = {"type": "category", "values": values}
        columns[f"i{at}"] = NUMBER | {"max": 10 ** (at + 2)}
        columns[f"f{at}"] = {"type": "float", "min": 0, "max": 100, "nullable": True}
    frame = pd.DataFrame(cells)
    frame.to_csv(folder / "commas.csv", index=False)
    frame.to_csv(folder / "semicolons.csv", index=False, sep=";", decimal=",")
    frame.to_parquet(folder / "table.parquet")
    (folder / "schema.yaml").write_text(yaml.safe_dump({"columns": columns}))


def reading(folder: Path) -> None:
    apart(write_table, folder)
    for name in ("commas.csv", "semicolons.csv", "table.parquet"):
        report(
            f"read {name}",
            [sys.executable, "-c", READ, folder / name, folder / "schema.yaml", ROWS],
        )
    report(
        "draft from commas.csv", [*DPGEN, "schema", folder / "commas.csv", "--out", folder / "d"]
    )


def write_case(rows: int, width: int, cell: int, column: Any, depth: int, folder: Path) -> None:
    names = [f"c{at}" for at in range(width)]
    with (folder / "t.csv").open("w") as file:
        file.write(",".join(names) + "\n")
        file.writelines([",".join(["1" * cell] * width) + "\n"] * rows)
    (folder / "s.yaml").write_text(yaml.safe_dump({"columns": dict.fromkeys(names[:200], column)}))
    (folder / "c.yaml").write_text("{gan: " * depth + "{}" + "}" * depth)


def case(
    rows: int = 9, width: int = 2, cell: int = 1, column: Any = NUMBER, depth: int = 0
) -> Callable[[Path], None]:
    return partial(write_case, rows, width, cell, column, depth)


REFUSED = {
    "10,000,100 rows": case(rows=10_000_100, width=20),
    "260,000,000 cells": case(rows=1_300_000, width=200),
    "100,000 columns": case(width=100_000),
    "a cell of 200,000 characters": case(cell=200_000),
    "a line of 400,000,000 characters": case(rows=1, cell=200_000_000),
    "50,000 categories": case(column={"type": "category", "values": list(range(50_000))}),
    "a config 1,000,000 levels deep": case(depth=1_000_000),
}


def refusing(folder: Path) -> None:
    files = ["--data", folder / "t.csv", "--schema", folder / "s.yaml", "--out", folder / "run"]
    for name, write in REFUSED.items():
        apart(write, folder)
        command = [*DPGEN, "train", "--epsilon", 1, *files, "--config", folder / "c.yaml"]
        report(f"refuse {name}", command, status=2)


def apart(write: Callable[[Path], None], folder: Path) -> None:
    """In a process of its own, as a child's peak memory starts from its parent's."""
    with multiprocessing.Pool(1) as worker:
        worker.apply(write, (folder,))


def report(name: str, command: list[Any], status: int = 0) -> None:
    cost = timed(command, status)
    print_row(name, f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.1f}", f"{cost.gigabytes:.2f}")


def main() -> None:
    parts = {"reading": reading, "refusing": refusing}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*")
    print_row("Case", "Seconds", "CPU seconds", "GB", header=True)
    for part in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))


if __name__ == "__main__":
    main()
