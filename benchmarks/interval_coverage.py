"""How often a 95% interval from a default release holds the true slope, by ε and table size.

python benchmarks/interval_coverage.py [--releases N]
"""

import argparse
import logging
import tempfile

import numpy as np
import pandas as pd
from simulated import SCHEMA, SLOPES, simulated

import dpgen

SIZES = (500, 5_000, 50_000)
EPSILONS = (0.3, 1, 6)
LOSSES = ("naive", "beta", "effective")


def covered(table: pd.DataFrame, loss: str) -> float:
    fit = dpgen.fit(table, SCHEMA, loss=loss, engine="hmc", progress=False)
    slopes = fit.coefficients.set_index("term")[1:]
    return pd.Series(SLOPES).between(slopes["lower"], slopes["upper"]).mean()


def one_release(rows: int, epsilon: float, rng: np.random.Generator) -> list[float]:
    """The naive fit to the real rows is the control: it should cover 95% of the time."""
    real = simulated(rows, rng)
    with tempfile.TemporaryDirectory() as run:
        synthetic = dpgen.train(real, SCHEMA, epsilon=epsilon, out=run, progress=False).synthetic
    return [covered(real, "naive"), *(covered(synthetic, loss) for loss in LOSSES)]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--releases", type=int, default=10)
    releases, rng = parser.parse_args().releases, np.random.default_rng(0)
    logging.getLogger("dpgen").setLevel(logging.ERROR)
    print(f"| Rows | ε | Real rows | {' | '.join(f'`{loss}`' for loss in LOSSES)} |")
    print("|---" * (3 + len(LOSSES)) + "|")
    for rows in SIZES:
        for epsilon in EPSILONS:
            shares = np.mean([one_release(rows, epsilon, rng) for _ in range(releases)], axis=0)
            cells = " | ".join(f"{share:.0%}" for share in shares)
            print(f"| {rows:,} | {epsilon:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
