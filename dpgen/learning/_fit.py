"""One posterior from all the synthetic rows and the learner's own."""

import logging
import math
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from dpgen.learning._draws import Effort
from dpgen.learning._inference import infer, seeded
from dpgen.learning._losses import LogLoss
from dpgen.learning._options import FitOptions
from dpgen.learning._posterior import Evidence, Posteriors, signed_rows
from dpgen.tables._features import Features
from dpgen.tables._table import Table

log = logging.getLogger(__name__)

EFFORT = Effort(chains=4, warmup=100, draws=400)
CLOSE_MODES = 5.0  # in log density


def fit_logistic(
    synthetic: Table, real: Table, options: FitOptions
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The coefficients with 95% intervals, and the diagnostics."""
    features = Features.scaled_to([synthetic, real])
    posterior = Posteriors(
        Evidence(signed_rows(real, features)[None], LogLoss()),
        Evidence(signed_rows(synthetic, features)[None], options.synthetic_loss),
        options.prior_sd,
    )
    with seeded(options.seed):
        draws, laplace = infer(posterior, options.engine, EFFORT)

    coefficients = features.unscaled(draws.coefficients[0].numpy())
    lower, upper = np.quantile(coefficients, [0.025, 0.975], axis=0)
    summary = pd.DataFrame(
        {
            "term": ["intercept", *(term.name for term in features.terms)],
            "mean": coefficients.mean(axis=0),
            "sd": coefficients.std(axis=0, ddof=1),
            "lower": lower,
            "upper": upper,
        }
    )
    figures = {**draws.diagnostics, "second_mode_gap": laplace.rival_gap}
    diagnostics = {
        "converged": bool(draws.converged),
        **{name: v.item() if math.isfinite(v) else None for name, v in figures.items()},
        "real_rows": len(real),
        "synthetic_rows": len(synthetic),
        **options.model_dump(exclude={"beta", "weight"}),
        **asdict(options.synthetic_loss),
    }
    if not draws.converged:
        log.warning("The fit failed its diagnostics. Do not rely on these coefficients.")
    if (gap := float(laplace.rival_gap)) < CLOSE_MODES:
        log.warning(
            f"The posterior has a second mode only {gap:.1f} lower in log density. The intervals "
            "may describe the first alone."
        )
    return summary, diagnostics
