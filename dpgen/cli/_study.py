"""`dpgen study`."""

from argparse import ArgumentParser
from typing import Any

import dpgen
from dpgen.cli import _flags

SUMMARY = "Compare losses or methods over repeats. Not private."


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", required=True, metavar="YAML", help="the study; see configs/studies")
    add("--data", metavar="CSV", help="the real table, for all but a Gaussian study")
    add("--schema", metavar="YAML", help="its schema")
    _flags.results(parser)
    _flags.dialect(parser)
    _flags.quiet(parser)


def run(**options: Any) -> None:
    print(dpgen.study(**options).summary.to_string(index=False, float_format="{:.4g}".format))
    print(f"Wrote study.csv, summary.csv and study.png to {options['out']}.")
