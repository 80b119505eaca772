"""`dpgen study`."""

import shutil
from argparse import ArgumentParser
from typing import Any

import dpgen
from dpgen.cli import _flags

SUMMARY = "Compare methods or losses over a grid of epsilons and repeats. Not private."
KEYS = ("variant", "epsilon", "real_rows", "loss")  # repeated wherever a wide summary is folded


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", required=True, metavar="YAML", help="the study; see configs/studies")
    add("--data", metavar="TABLE", help="the real table, for all but a Gaussian study")
    add("--schema", metavar="YAML", help="its schema")
    add("--out", required=True, metavar="DIR", help="for the results; a stopped study goes on")
    add("--workers", metavar="N", help="local processes (default: a GPU or a core each; 0: none)")
    add("--cluster", metavar="ADDRESS", help="a Dask scheduler; it and its workers see the rows")
    _flags.dialect(parser)
    _flags.quiet(parser)


def run(**options: Any) -> None:
    study, out = dpgen.study(**options), options["out"]
    lines, width = study.summary.dropna(axis=1, how="all"), shutil.get_terminal_size().columns
    lines = lines.set_index([key for key in KEYS if key in lines])
    print(lines.to_string(float_format="{:.4g}".format, na_rep="", line_width=width))
    if study.failures:
        raise ChildProcessError(
            f"the study is not whole. In {out}, failures.txt says why, and partial.csv has the "
            "other cells. Repeat the command to try the failed ones again."
        )
    print(f"The results are in {out}: study.csv, summary.csv and study.png.")
