"""The Gaussian study. Real rows are N(0, 1) cut at ±3, and `laplace` makes the synthetic ones."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import truncnorm

from dpgen._progress import Progress, Watcher
from dpgen._types import Floats
from dpgen.evaluation._study_config import GaussianStudy
from dpgen.learning._design import spaced
from dpgen.learning._gaussian import Predictive, predictive
from dpgen.privacy._laplace import noise_scale, perturbed_rows
from dpgen.tables._dialect import Dialect
from dpgen.tables._schema import load_schema

SCORES = ("log_score", "kl", "wasserstein")
BOUND = 3.0
TRUTH = truncnorm(-BOUND, BOUND)
SCHEMA = {"columns": {"x": {"type": "float", "min": -BOUND, "max": BOUND, "decimals": 6}}}

_X = np.linspace(-BOUND, BOUND, 121)
_TRUE_DENSITY, _TRUE_CDF = TRUTH.pdf(_X), TRUTH.cdf(_X)


def gaussian_study(config: GaussianStudy, watch: Watcher) -> Iterator[dict[str, Any]]:
    rng, schema = np.random.default_rng(config.seed), load_schema(SCHEMA)
    sizes = [0, *spaced(1, config.max_rows)]
    for repeat in range(config.repeats):
        watch(Progress("study", repeat, config.repeats))
        private, own, test = (
            TRUTH.rvs(rows, random_state=rng)
            for rows in (config.max_rows, max(config.real_rows), config.test_rows)
        )
        for epsilon in config.epsilons:
            # The rows are simulated, so seeded noise exposes nobody.
            frame, seed = pd.DataFrame({"x": private}), int(rng.integers(2**63))
            stream = perturbed_rows(frame, schema, Dialect(), epsilon, seed)().column("x")
            scale = noise_scale(schema, epsilon)
            for count, model, rows in product(config.real_rows, config.models, sizes):
                fitted = predictive(own[:count], stream[:rows], model, config.prior, scale)
                point = {"real_rows": count, "synthetic_rows": rows, **model.model_dump()}
                yield {"epsilon": epsilon, "repeat": repeat} | point | scores(fitted, test)
    watch(Progress("study", config.repeats, config.repeats))


def scores(fitted: Predictive, test: Floats) -> dict[str, float]:
    """The log score on test rows, and the distances from the true distribution."""
    log_density = fitted.log_density(_X)
    kl = np.trapezoid(_TRUE_DENSITY * (np.log(_TRUE_DENSITY) - log_density), _X)
    inside = np.trapezoid(np.abs(fitted.cdf(_X) - _TRUE_CDF), _X)
    values = -np.interp(test, _X, log_density).mean(), kl, inside + fitted.excess(BOUND)
    return dict(zip(SCORES, map(float, values), strict=True))
