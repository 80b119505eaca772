"""`dpgen evaluate fit`."""

from argparse import ArgumentParser
from typing import Any

import dpgen
from dpgen.cli import _flags

SUMMARY = "Fit a robust Bayesian logistic model."


def declare(parser: ArgumentParser) -> None:
    _flags.learner(parser)
    add = parser.add_argument
    add("--advice", metavar="JSON", help="follow a trajectory's advice, or the keeper's answer")
    add("--predict", metavar="TABLE", help="new rows to give probabilities for")
    add("--rows", metavar="M", help="synthetic rows in each set (default: all, in one set)")
    add("--sets", metavar="B", help="random sets of --rows rows to average (default: 20)")
    add("--loss", help="for synthetic rows: beta (default), weighted, effective or naive")
    add("--weight", metavar="W", help="of that loss (default: 1.25 for beta, 0.5 for weighted)")
    _flags.model(parser, "")
    _flags.sampler(parser, "nuts (default), svi or hmc (default with --rows or --advice)")


def run(**options: Any) -> None:
    from dpgen.report._wording import INTERVAL_CAVEAT

    result = dpgen.fit(**options)
    print(result.coefficients.to_string(index=False, float_format="{:.4g}".format))
    print(f"The fit {'passed' if result.diagnostics['converged'] else 'FAILED'} its diagnostics.")
    if result.diagnostics["synthetic_rows"]:
        print(INTERVAL_CAVEAT)
    predictions = "" if result.predictions is None else ", predictions"
    print(f"Wrote the coefficients, odds ratios{predictions} and diagnostics to {options['out']}.")
