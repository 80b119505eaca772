"""CPU seconds after start-up, and peak memory, of one default fit on one thread.

    python benchmarks/fit_cost.py TABLE.csv SCHEMA.yaml
    python benchmarks/fit_cost.py --simulate ROWS PREDICTORS [--categories N]

A simulated table has standard normal predictors. The first five slopes are 1, and the rest 0.
With --categories, each but those five is a category of so many values.
"""

import argparse
import resource
import time
from typing import Any

import numpy as np
import pandas as pd
import torch

from dpgen import fit


def simulated(rows: int, predictors: int, categories: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    rng, names = np.random.default_rng(0), [f"x{at}" for at in range(predictors)]
    values = rng.normal(size=(rows, predictors))
    outcome = rng.logistic(size=rows) < values[:, :5].sum(axis=1)
    columns: dict[str, Any] = {name: {"type": "float", "min": -9, "max": 9} for name in names}
    columns["y"] = {"type": "category", "values": [0, 1]}
    table = pd.DataFrame(values, columns=names).assign(y=outcome.astype(int))
    for name in names[5:] if categories else ():
        table[name] = rng.integers(categories, size=rows)
        columns[name] = {"type": "category", "values": [*range(categories)]}
    return table, {"target": "y", "positive": 1, "columns": columns}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("inputs", nargs=2)
    parser.add_argument("--simulate", action="store_true")
    parser.add_argument("--categories", type=int, default=0)
    parser.add_argument("--loss")
    parser.add_argument("--prior-sd", type=float)
    given = parser.parse_args()
    torch.set_num_threads(1)
    table, schema = given.inputs
    if given.simulate:
        table, schema = simulated(int(table), int(schema), given.categories)
    start = time.process_time()
    result = fit(table, schema, loss=given.loss, prior_sd=given.prior_sd, seed=0, progress=False)
    seconds = time.process_time() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(result.coefficients[1:6].round(2).to_string(index=False), result.diagnostics, sep="\n")
    print(f"{seconds:.1f} CPU seconds, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
