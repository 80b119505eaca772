"""Accuracy, time and peak memory of whole processes, as a Markdown table.

    python benchmarks/accuracy.py TABLES REFEREE [TABLE:EPSILON:METHOD ...] [--runs N]
                                  [--peer-python PYTHON --peer-runner RUNNER]

TABLES has a folder for each table, with train.csv, test.csv and schema.yaml. REFEREE is a scorer
that does not use dpgen: given such a folder and a synthetic CSV, it prints its scores as JSON.

TABLE, EPSILON and METHOD may each be a list with commas. A METHOD is one of:
    a method of dpgen
    no-gan, no-boosting, no-rejection   the default, with that share given to the marginal rounds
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

import numpy as np
import yaml
from _processes import print_row, timed, train_command
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from dpgen.synthesizers.registry import method_class
from dpgen.tables.read import read_table
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect

CASES = ["adult,acs,framingham,gaussians25:1:boosted-gan", "titanic:2:boosted-gan"]
LEFT_OUT = {
    "no-gan": ("gan", "boosting"),
    "no-boosting": ("boosting",),
    "no-rejection": ("rejection",),
}
SCORES = {
    "tvd3": "Three-way error",
    "auc_gbm": "Boosted-tree AUC",
    "detection": "Detection AUC",
    "quality": "Mode quality",
    "k_marginal": "NIST's score",
    "impossible": "Impossible rows",
}
MOST_DETECTED_ROWS = 10_000


def command(method: str, table: Path, epsilon: str, run: Path, peer: list[str]) -> list[object]:
    """A command that leaves its rows in run/synthetic.csv."""
    kind, _, name = method.partition("=")
    if name:
        run.mkdir()
        binning = [sys.executable, Path(__file__).with_name("on_private_bins.py")]
        return [*binning * (kind == "binned"), *peer, name, table, epsilon, run / "synthetic.csv"]
    if method not in LEFT_OUT:
        return [*train_command(table, epsilon, run), "--method", method]
    shares = dict(method_class("boosted-gan").fractions)
    for stage in LEFT_OUT[method]:
        shares["marginals"], shares[stage] = shares["marginals"] + shares[stage], 0
    run.with_suffix(".yaml").write_text(yaml.safe_dump({"budget": shares, "adapt_budget": True}))
    return [*train_command(table, epsilon, run), "--config", run.with_suffix(".yaml")]


def detection(table: Path, synthetic: Path) -> float:
    """The held-out AUC of boosted trees that tell real rows from synthetic. The best is 0.5."""
    schema, rng = load_schema(table / "schema.yaml"), np.random.default_rng(0)
    real, fake = (
        rng.permutation(read_table(path, schema, Dialect()).values)[:MOST_DETECTED_ROWS]
        for path in (table / "train.csv", synthetic)
    )
    rows, labels = np.vstack([real, fake]), np.repeat([1, 0], [len(real), len(fake)])
    trees = HistGradientBoostingClassifier(early_stopping=False).fit(rows[::2], labels[::2])
    return float(roc_auc_score(labels[1::2], trees.predict_proba(rows[1::2])[:, 1]))


def one_run(name: str, epsilon: str, method: str, options: argparse.Namespace) -> dict[str, float]:
    table, peer = options.tables / name, [options.peer_python, options.peer_runner]
    with tempfile.TemporaryDirectory() as scratch:
        synthetic = Path(scratch, "run", "synthetic.csv")
        cost = timed(command(method, table, epsilon, synthetic.parent, peer))
        scores = subprocess.check_output([sys.executable, options.referee, table, synthetic])
        return json.loads(scores) | asdict(cost) | {"detection": detection(table, synthetic)}


def summary(runs: list[dict[str, float]], score: str) -> str:
    """The mean, and its standard error."""
    values = [run[score] for run in runs if score in run]
    if len(values) < 2:
        return "".join(f"{value:.4f}" for value in values)
    return f"{statistics.mean(values):.4f} ± {statistics.stdev(values) / len(values) ** 0.5:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("referee", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peer-runner")
    options = parser.parse_args()
    if any("=" in case for case in options.cases) and not options.peer_runner:
        parser.error("a peer needs --peer-runner")

    print_row(
        "Table", "ε", "Method", *SCORES.values(), "Worst error", "CPU seconds", "GB", header=True
    )
    for case in options.cases:
        for name, epsilon, method in product(*(part.split(",") for part in case.split(":"))):
            runs = [one_run(name, epsilon, method, options) for _ in range(options.runs)]
            seconds = statistics.mean(run["cpu_seconds"] for run in runs)
            costs = f"{seconds:.0f}", f"{max(run['gigabytes'] for run in runs):.2f}"
            scores = [summary(runs, score) for score in SCORES]
            worst = max(run.get("tvd3", run["tvd2"]) for run in runs)
            print_row(name, epsilon, method, *scores, f"{worst:.4f}", *costs)


if __name__ == "__main__":
    main()
