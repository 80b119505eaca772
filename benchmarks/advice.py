"""How often the default trajectory advises synthetic rows, where the right answer is known.

python benchmarks/advice.py [--simulations N]
"""

import argparse

import numpy as np
from simulated import SCHEMA, simulated

import dpgen

SYNTHETIC_ROWS = 500
# Whether the synthetic rows are useful, the learner's own rows, and the test rows.
CASES = [(False, 300, 500), (False, 300, 0), (False, 40, 500), (True, 40, 500)]


def advised(useful: bool, own: int, test: int, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    synthetic = simulated(SYNTHETIC_ROWS, rng)
    if not useful:
        synthetic["y"] = rng.permutation(synthetic["y"].to_numpy())
    result = dpgen.trajectory(
        synthetic,
        SCHEMA,
        real=simulated(own, rng),
        test=simulated(test, rng) if test else None,
        real_rows=own,  # smaller branches have no say in the advice
        seed=seed,
        progress=False,
    )
    return result.advice["synthetic_rows"] > 0


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--simulations", type=int, default=50)
    simulations = parser.parse_args().simulations
    print("| Synthetic rows | Own rows | Scored on | The advice is 0 |\n|---|---|---|---|")
    for useful, own, test in CASES:
        zeros = sum(not advised(useful, own, test, seed) for seed in range(simulations))
        kind = "From the real process" if useful else "Outcome shuffled"
        scored = f"{test} test rows" if test else "Cross-validation"
        print(f"| {kind} | {own} | {scored} | {zeros} of {simulations} |", flush=True)


if __name__ == "__main__":
    main()
