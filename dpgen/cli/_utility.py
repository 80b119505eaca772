"""`dpgen evaluate utility`."""

from argparse import ArgumentParser
from typing import Any

import dpgen
from dpgen.cli import _flags

SUMMARY = "Compare with the real table. Not private."


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--synthetic", required=True, metavar="CSV|RUN", help="the synthetic table, or its run")
    add("--schema", metavar="YAML", help="required with a CSV; its run folder has it")
    add("--config", metavar="YAML", help="for its workload (default: the run's, or 64 triples)")
    add("--data", required=True, metavar="CSV", help="the real training rows")
    add("--test", metavar="CSV", help="real rows that training did not see")
    _flags.results(parser)
    _flags.dialect(parser)


def run(**options: Any) -> None:
    result = dpgen.utility(**options)
    for ways, errors in result.marginals.groupby("ways")["error"]:
        print(f"{ways}-way marginal error: mean {errors.mean():.4f}, worst {errors.max():.4f}")
    for name, value in result.overall.items():
        print(f"{name}: {'unknown' if value is None else format(value, '.4g')}")
    if result.prediction is not None:
        print(result.prediction.to_string(index=False, float_format="{:.4f}".format))
    print(f"Wrote the scores to {options['out']}. They are not private.")
