"""`dpgen sample`."""

from argparse import ArgumentParser
from typing import Any

import dpgen

SUMMARY = "Draw more rows from a run, at no cost in privacy."


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--rows", metavar="N", help="default: the run's noisy count")
    add("--out", required=True, metavar="FILE", help="a new .csv, .parquet or .xlsx file")
    add("--where", action="append", metavar="COLUMN=VALUE", help="or COLUMN=LOW..HIGH; may repeat")
    add("--seed", metavar="N", help="for the same rows again")


def run(**options: Any) -> None:
    print(f"Wrote {len(dpgen.sample(**options)):,} rows to {options['out']}.")
