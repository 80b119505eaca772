"""`dpgen audit`."""

from argparse import ArgumentParser
from typing import Any

import dpgen
from dpgen.cli import _flags
from dpgen.cli._train import METHODS
from dpgen.cli._verify import fail

SUMMARY = "Attack a method on simulated tables, to test its claim."


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--method", help=METHODS)
    add("--epsilon", required=True, metavar="E", help="the claim to test")
    add("--delta", metavar="D", help="default: 1e-5")
    add(
        "--trials",
        metavar="N",
        help="whole runs to attack (default: 2000, or 1000 with DP-SGD, whose own attack takes "
        "100 short trainings for each)",
    )
    _flags.results(parser)
    _flags.quiet(parser)


def run(**options: Any) -> None:
    found = dpgen.audit(**options)
    claim, attacks = found["claimed_epsilon"], found["attacks"]
    for name, attack in attacks.items():
        shape = ", if the trade-off curve is Gaussian" if attack["curve"] == "gaussian" else ""
        print(f"{name}, {attack['trials']:,} trials: at least {attack['lower_bound']:.3g}{shape}.")
    print(
        f"With 95% confidence the true epsilon is at least {found['lower_bound']:.3g}. "
        f"The claim is {claim:g}.",
        f"Wrote audit.json and audit.png to {options['out']}.",
        sep="\n",
    )
    if not found["passed"]:
        fail(["The bound is over the claim."])
    if (ceiling := max(attack["ceiling"] for attack in attacks.values())) <= claim:
        print(f"So few trials can show at most {ceiling:.3g}, so they could not refute the claim.")
