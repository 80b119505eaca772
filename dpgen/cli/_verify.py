"""`dpgen verify`."""

import sys
from argparse import ArgumentParser
from typing import NoReturn

import dpgen
from dpgen._errors import quote

SUMMARY = "Recompute a run's epsilon, and check its files."


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder; no private file is needed")


def run(run: str) -> None:
    found = dpgen.verify(run)
    if found["claimed_epsilon"] is not None:
        print(
            f"The claim: epsilon {found['claimed_epsilon']:g}, delta {found['delta']:g} "
            f"({found['neighbours']}).",
            f"Recomputed from the spends: epsilon {found['recomputed_epsilon']:.7g}.",
            sep="\n",
        )
    if found["schema_origin"] not in (None, "declared"):
        print(
            f"The claim does not cover the schema, which was {quote(found['schema_origin'], 80)}."
        )
    if found["matching_files"]:
        print(
            f"{found['matching_files']:,} file(s) match their hashes. Hashes kept in the folder "
            "show damage, and not forgery."
        )
    if not found["passed"]:
        fail(found["problems"])
    print("Passed.")


def fail(problems: list[str]) -> NoReturn:
    sys.stdout.flush()
    print(*(f"FAILED: {problem}" for problem in problems), sep="\n", file=sys.stderr)
    sys.exit(1)
