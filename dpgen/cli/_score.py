"""`dpgen evaluate score`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import dpgen
from dpgen.cli import _flags

SUMMARY = "Choose a predictive privately, on held-out rows."


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--run", required=True, metavar="RUN", help="a run that was trained with --holdout")
    add("--out", required=True, metavar="DIR", help="a folder for the answer")
    add("--candidates", metavar="FILE", help="a learner's (default: fit them to the release)")
    add("--holdout-file", metavar="FILE", help="the held-out rows, if moved (default: RUN.holdout)")
    add("--share", metavar="S", help="of those rows' whole budget, to spend now (default: 0.5)")
    add("--clip", metavar="C", help="the most that a row's log score counts (default: 3)")
    add("--max-rows", metavar="N", help="for fitting candidates (default: 10000)")
    add("--seed", metavar="N", help="for fitting candidates; it never reaches the noise")
    _flags.quiet(parser)


def run(**options: Any) -> None:
    from dpgen.report._wording import gain_sentence, instruction

    answer = dpgen.score(**options)
    print(f"Answer: {instruction(answer)}.", gain_sentence(answer), sep="\n")
    audience = "may be published" if answer["publishable"] else "is for the candidates' owner"
    audience = audience if answer["privacy"]["private"] else "is NOT PRIVATE"
    print(f"Wrote {Path(options['out'], 'answer.json')}, which {audience}.")
    print(f"{answer['share_left']:.0%} of the held-out rows' budget is left.")
