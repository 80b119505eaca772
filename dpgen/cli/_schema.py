"""`dpgen schema`."""

from argparse import ArgumentParser
from collections import Counter
from typing import Any

import dpgen
from dpgen.cli import _flags

SUMMARY = "Draft a schema from a table. Not private."


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="TABLE", help="the private table, as CSV or Parquet")
    parser.add_argument("--out", required=True, metavar="YAML", help="a new file for the draft")
    _flags.dialect(parser)


def run(**options: Any) -> None:
    kinds = Counter(column["type"] for column in dpgen.draft_schema(**options)["columns"].values())
    counted = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    print(f"Wrote {options['out']}, with these columns: {counted}.")
    print("It is NOT PUBLIC. Read it, correct it, and then set 'confirmed: true' in it.")
