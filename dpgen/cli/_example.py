"""`dpgen example`."""

from argparse import ArgumentParser
from pathlib import Path

SUMMARY = "Write the example table and its schema to a folder."


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder")


def run(out: str) -> None:
    from dpgen.release._example import write_example

    print(f"Wrote {', '.join(write_example(Path(out)))} to {out}.")
