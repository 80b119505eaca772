"""The Gaussian study. Real rows are N(0, 1) cut at ±3, and `laplace` makes the synthetic ones."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.stats import truncnorm

from dpgen.common.device import DeviceName
from dpgen.common.types import Floats
from dpgen.evaluation.studies.config import GaussianStudy
from dpgen.evaluation.studies.grid import Cell, Findings
from dpgen.inference.gaussian import Predictive, predictive
from dpgen.inference.points import spaced
from dpgen.privacy.laplace import noise_scale, perturbed_rows
from dpgen.tables.schema import load_schema
from dpgen.tables.source import Dialect

SCORES = ("log_score", "kl", "wasserstein")
BOUND = 3.0
TRUTH = truncnorm(-BOUND, BOUND)
SCHEMA = {"columns": {"x": {"type": "float", "min": -BOUND, "max": BOUND, "decimals": 6}}}

_X = np.linspace(-BOUND, BOUND, 121)
_TRUE_DENSITY, _TRUE_CDF = TRUTH.pdf(_X), TRUTH.cdf(_X)


@dataclass(frozen=True)
class GaussianGrid:
    SCORES: ClassVar = SCORES

    config: GaussianStudy

    def cells(self) -> list[Cell]:
        pairs = product(range(self.config.repeats), self.config.epsilons)
        return [Cell(None, epsilon, repeat) for repeat, epsilon in pairs]

    def devices(self) -> set[DeviceName]:
        return set()

    def run(self, cell: Cell, scratch: Path) -> Findings:
        assert cell.epsilon is not None
        config, schema, rng = self.config, load_schema(SCHEMA), cell.paired_rng(self.config.seed)
        private, own, test = (
            TRUTH.rvs(rows, random_state=rng)
            for rows in (config.max_rows, max(config.real_rows), config.test_rows)
        )
        # The rows are simulated, so seeded noise exposes nobody.
        frame, seed = pd.DataFrame({"x": private}), int(cell.own_rng(config.seed).integers(2**63))
        stream = perturbed_rows(frame, schema, Dialect(), cell.epsilon, seed)().column("x")
        scale, sizes = noise_scale(schema, cell.epsilon), [0, *spaced(1, config.max_rows)]
        points = []
        for count, model, rows in product(config.real_rows, config.models, sizes):
            fitted = predictive(own[:count], stream[:rows], model, config.prior, scale)
            point = {"real_rows": count, "synthetic_rows": rows, **model.model_dump()}
            points.append(point | scores(fitted, test))
        return Findings(points)


def scores(fitted: Predictive, test: Floats) -> dict[str, float]:
    """The log score on test rows, and the distances from the true distribution."""
    log_density = fitted.log_density(_X)
    kl = np.trapezoid(_TRUE_DENSITY * (np.log(_TRUE_DENSITY) - log_density), _X)
    inside = np.trapezoid(np.abs(fitted.cdf(_X) - _TRUE_CDF), _X)
    values = -np.interp(test, _X, log_density).mean(), kl, inside + fitted.excess(BOUND)
    return dict(zip(SCORES, map(float, values), strict=True))
