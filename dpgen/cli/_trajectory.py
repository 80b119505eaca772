"""`dpgen evaluate trajectory`."""

from argparse import ArgumentParser
from typing import Any

import dpgen
from dpgen.cli import _flags

SUMMARY = "Find how many synthetic rows to use."


def declare(parser: ArgumentParser) -> None:
    _flags.learner(parser)
    add = parser.add_argument
    add("--test", metavar="TABLE", help="real rows to score on (default: cross-validate --real)")
    add("--max-rows", metavar="N", help="the most synthetic rows to try (default: 10000)")
    add("--repeats", metavar="N", help="at each point (default: 20, or 4 of cross-validation)")
    add("--real-rows", metavar="N,...", help="smaller real counts to branch from")
    add("--losses", metavar="LOSS,...", help="default: naive,weighted,effective,beta,resampled")
    add("--weight", metavar="W,...", help="of the weighted loss (default: 0.5)")
    add("--wandb", metavar="MODE", help="offline or online: the curves, which are NOT PRIVATE")
    add("--config", metavar="YAML", help="for --wandb: its project, entity and tags")
    _flags.model(parser, ",...")
    _flags.sampler(parser, "hmc (default), svi or nuts")


def run(**options: Any) -> None:
    from dpgen.report._wording import evidence, instruction

    advice = dpgen.trajectory(**options).advice
    print(f"Advice: {instruction(advice)}. {advice['reason']}", *evidence(advice), sep="\n")
    print(f"Wrote trajectory.html, its plot, tables and advice.json to {options['out']}.")
