"""The bounds that `dpgen audit` finds, and its time.

    python benchmarks/audits.py [METHOD ...] [--epsilon 1] [--trials N]

With no method named, it audits all of them. It fails if a bound is over the claim.
"""

import argparse
import json
import tempfile
from pathlib import Path

from _processes import DPGEN, print_row, timed

from dpgen.synthesizers.registry import METHODS


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    parser.add_argument("--epsilon", default="1")
    parser.add_argument("--trials")
    options = parser.parse_args()
    flags = ["--epsilon", options.epsilon, *["--trials", options.trials] * bool(options.trials)]
    print_row("Method", "Claim", "Runs", "Black-box", "White-box", "Seconds", "CPU", header=True)
    for method in options.methods:
        with tempfile.TemporaryDirectory() as out:
            cost = timed([*DPGEN, "audit", "--quiet", "--method", method, *flags, "--out", out])
            attacks = json.loads(Path(out, "audit.json").read_text())["attacks"]
        black_box, *white_box = (f"{each['lower_bound']:.2f}" for each in attacks.values())
        bounds = black_box, ", ".join(white_box)
        seconds = f"{cost.seconds:.0f}", f"{cost.cpu_seconds:.0f}"
        print_row(method, options.epsilon, attacks["black-box"]["trials"], *bounds, *seconds)


if __name__ == "__main__":
    main()
