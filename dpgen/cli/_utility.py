"""`dpgen evaluate utility`."""

from argparse import ArgumentParser
from typing import Any

import dpgen
from dpgen.cli import _flags

SUMMARY = "Compare with the real table. Not private."


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--synthetic", required=True, metavar="TABLE|RUN", help="the synthetic table, or its run")
    add("--schema", metavar="YAML", help="required with a table; its run folder has it")
    add("--config", metavar="YAML", help="for its workload and epsilon (default: the run's)")
    add("--data", required=True, metavar="TABLE", help="the real training rows")
    add("--test", metavar="TABLE", help="real rows that training did not see")
    _flags.results(parser)
    _flags.dialect(parser)
    _flags.quiet(parser)


def run(**options: Any) -> None:
    result = dpgen.utility(**options)
    for ways, rows in result.marginals.groupby("ways"):
        print(
            f"{ways}-way marginal error: mean {rows['error'].mean():.4f}, worst "
            f"{rows['error'].max():.4f} (independent: mean {rows['independent_error'].mean():.4f})"
        )
    for name, value in result.overall.items():
        if not name.startswith("independent_"):
            floor = result.overall[f"independent_{name}"]
            print(f"{name}: {_figure(value)} (independent: {_figure(floor)})")
    if result.prediction is not None:
        print(result.prediction.to_string(index=False, float_format="{:.4f}".format))
    print(
        f"Wrote utility.html and its tables to {options['out']}. They are not private, and "
        "review.xlsx holds real rows."
    )


def _figure(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.4g}"
