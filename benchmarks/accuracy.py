"""Accuracy, time and peak memory of whole processes, as a Markdown table.

    python benchmarks/accuracy.py [TABLE:EPSILON:METHOD ...] [--runs N] [--referee SCRIPT]
                                  [--peer-python PYTHON --peer-runner RUNNER]

A TABLE is a name or a folder, as tables.py describes. The scores are those of _scoring.py, or of
a SCRIPT that is given the table's folder and a synthetic CSV, and prints them as JSON.

TABLE, EPSILON and METHOD may each be a list with commas. A METHOD is one of:
    a method of dpgen
    no-gan, no-shapes, no-rejection     the default, with a budget of 0 for that stage
    control                             the same, for all three
    with-boosting                       the default, with that stage switched on
    public                              the default, given the table's public.csv or else test.csv
    peer=NAME                           runs `PYTHON RUNNER NAME TABLE EPSILON OUT.csv`
    binned=NAME                         the same peer, on dpgen's private bins
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict
from itertools import product
from pathlib import Path

import yaml
from _processes import print_row, timed, train_command
from _scoring import scores
from tables import table_folder

CASES = ["randhie,nafld,bfi,classes:1:boosted-gan", "passengers:2:boosted-gan"]
BUDGETS: dict[str, dict[str, float]] = {
    "control": {"gan": 0, "shapes": 0, "rejection": 0},
    "no-gan": {"gan": 0},
    "no-shapes": {"shapes": 0},
    "no-rejection": {"rejection": 0},
    "with-boosting": {"boosting": 0.005},
}
SCORES = {
    "tvd3": "Three-way error",
    "correlation": "Correlation error",
    "auc_gbm": "Boosted-tree AUC",
    "detection": "Detection AUC",
}
REFEREES_SCORES = {
    "stray": "Stray rows",
    "quality": "Mode quality",
    "k_marginal": "NIST's score",
    "impossible": "Impossible rows",
}


def command(method: str, table: Path, epsilon: str, run: Path, peer: list[str]) -> list[object]:
    """A command that leaves its rows in run/synthetic.csv."""
    kind, _, name = method.partition("=")
    if name:
        run.mkdir()
        binning = [sys.executable, Path(__file__).with_name("on_private_bins.py")]
        return [*binning * (kind == "binned"), *peer, name, table, epsilon, run / "synthetic.csv"]
    if method == "public":
        public = next(filter(Path.exists, (table / "public.csv", table / "test.csv")))
        return [*train_command(table, epsilon, run), "--public", public]
    if method not in BUDGETS:
        return [*train_command(table, epsilon, run), "--method", method]
    run.with_suffix(".yaml").write_text(yaml.safe_dump({"budget": BUDGETS[method]}))
    return [*train_command(table, epsilon, run), "--config", run.with_suffix(".yaml")]


def one_run(name: str, epsilon: str, method: str, options: argparse.Namespace) -> dict[str, float]:
    table, peer = table_folder(name), [options.peer_python, options.peer_runner]
    with tempfile.TemporaryDirectory() as scratch:
        synthetic = Path(scratch, "run", "synthetic.csv")
        cost = timed(command(method, table, epsilon, synthetic.parent, peer))
        if not options.referee:
            return scores(table, synthetic) | asdict(cost)
        printed = subprocess.check_output([sys.executable, options.referee, table, synthetic])
        return json.loads(printed) | asdict(cost)


def summary(runs: list[dict[str, float]], score: str) -> str:
    """The mean, and its standard error."""
    values = [run[score] for run in runs if score in run]
    if len(values) < 2:
        return "".join(f"{value:.4f}" for value in values)
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values) / len(values) ** 0.5:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--referee", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peer-runner")
    options = parser.parse_args()
    if any("=" in case for case in options.cases) and not options.peer_runner:
        parser.error("a peer needs --peer-runner")

    shown = SCORES | (REFEREES_SCORES if options.referee else {})
    print_row(
        "Table", "ε", "Method", *shown.values(), "Worst error", "CPU seconds", "GB", header=True
    )
    for case in options.cases:
        for name, epsilon, method in product(*(part.split(",") for part in case.split(":"))):
            runs = [one_run(name, epsilon, method, options) for _ in range(options.runs)]
            seconds = statistics.mean(run["cpu_seconds"] for run in runs)
            costs = f"{seconds:.0f}", f"{max(run['gigabytes'] for run in runs):.2f}"
            means = [summary(runs, score) for score in shown]
            worst = max(run["tvd3" if "tvd3" in run else "tvd2"] for run in runs)
            print_row(name, epsilon, method, *means, f"{worst:.4f}", *costs)


if __name__ == "__main__":
    main()
