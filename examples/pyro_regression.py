"""A linear regression of your own, in Pyro, learnt from synthetic rows under the β loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

import dpgen


def regression(rows: Mapping[str, torch.Tensor]) -> None:
    intercept = pyro.sample("intercept", dist.Normal(0, 5))
    slope = pyro.sample("slope", dist.Normal(0, 5))
    sigma = pyro.sample("sigma", dist.LogNormal(0, 1))
    with pyro.plate("rows", len(rows["dose"])):
        mean = intercept + slope * rows["dose"]
        pyro.sample("response", dist.Normal(mean, sigma), obs=rows["response"])


rng = np.random.default_rng(0)


def patients(count: int) -> pd.DataFrame:
    dose = rng.normal(size=count)
    return pd.DataFrame({"dose": dose, "response": 1 + 2 * dose + rng.normal(size=count)})


# These rows stand in for a release. As in a real one, some are far from any real row.
synthetic = patients(200)
synthetic.loc[::10, "response"] = rng.uniform(-20, 20, 20)
number = {"type": "float", "min": -20, "max": 20}
schema = {"columns": {"dose": number, "response": number}}
own, test = patients(8), patients(40)

# How many synthetic rows help, and under which loss? Add out="learnt" for the plots.
learning: dict[str, Any] = {"real": own, "model": regression, "seed": 0}
trajectory = dpgen.trajectory(
    synthetic, schema, test=test, losses=["naive", "beta"], repeats=2, **learning
)
print(trajectory.curves.pivot(index="synthetic_rows", columns="loss", values="log_score"))
print(trajectory.advice["reason"])

fit = dpgen.fit(synthetic, schema, loss="beta", **learning)
print(fit.coefficients)  # For more, give fit.draws to ArviZ.
