"""A fit to synthetic rows and the learner's own, averaged over sets of synthetic rows."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from dpgen.common.progress import Progress, Watcher
from dpgen.common.types import Floats, Ints
from dpgen.inference.draws import Draws, Effort
from dpgen.inference.engines import seeded
from dpgen.inference.grid import Grid, Job
from dpgen.inference.losses import BetaLoss, LogLoss
from dpgen.inference.options import FitOptions
from dpgen.tables.features import Features
from dpgen.tables.table import Table

log = logging.getLogger(__name__)

EFFORTS = dict.fromkeys((LogLoss, BetaLoss), Effort(chains=4, warmup=100, draws=400))
MOST_DRAWS = 4_000
CLOSE_MODES = 5.0  # in log density
INTERVAL = (0.025, 0.975)
PREDICTED_ROWS_AT_ONCE = 1_000
LOWER_IS_WORSE = ("effective_draws", "second_mode_gap")


@dataclass(frozen=True)
class Posterior:
    """Draws from all sets together, so their mean prediction is the average of the predictives."""

    features: Features
    draws: Floats
    diagnostics: dict[str, Any]

    def coefficients(self) -> pd.DataFrame:
        draws = self.features.unscaled(self.draws)
        lower, upper = np.quantile(draws, INTERVAL, axis=0)
        terms = ["intercept", *(term.name for term in self.features.terms)]
        spread = {"sd": draws.std(axis=0, ddof=1), "lower": lower, "upper": upper}
        return pd.DataFrame({"term": terms, "mean": draws.mean(axis=0), **spread})

    def odds_ratios(self) -> pd.DataFrame:
        slopes = self.coefficients()[1:].set_index("term")[["mean", "lower", "upper"]]
        with np.errstate(over="ignore"):
            return slopes.apply(np.exp).rename(columns={"mean": "odds_ratio"}).reset_index()

    def predictions(self, table: Table, index: pd.Index) -> pd.DataFrame:
        parts = []
        for start in range(0, len(table), PREDICTED_ROWS_AT_ONCE):
            rows = self.features.matrix(table.take(slice(start, start + PREDICTED_ROWS_AT_ONCE)))
            risks = expit(rows @ self.draws.T)
            parts.append(np.column_stack([risks.mean(axis=1), *np.quantile(risks, INTERVAL, 1)]))
        frame = pd.DataFrame(np.concatenate(parts), columns=["probability", "lower", "upper"])
        frame.insert(0, "row", frame.index + 1)
        return frame.set_index(index)


def fit_logistic(synthetic: Table, real: Table, options: FitOptions, watch: Watcher) -> Posterior:
    grid = Grid(real.joined(synthetic), Features.scaled_to([synthetic, real]), options, EFFORTS)
    own = np.arange(len(real))
    jobs = [Job(options.model, own, len(real) + rows) for rows in _sets(len(synthetic), options)]
    fits: list[Draws] = []
    watch(Progress("fit", 0, len(jobs)))
    with seeded(options.seed, options.torch_device):
        for draws in grid.sample(jobs):
            fits.append(draws)
            watch(Progress("fit", len(fits), len(jobs)))

    converged = [draws for draws in fits if draws.converged]
    kept = converged or fits
    diagnostics = {
        "converged": bool(converged),
        **{name: _worst(name, kept) for name in kept[0].diagnostics},
        "real_rows": len(real),
        "synthetic_rows": len(jobs[0].synthetic),
        "sets": len(jobs),
        "failed_sets": len(fits) - len(converged),
        **options.model.entries(),
        "engine": options.engine,
        "seed": options.seed,
    }
    _warn(diagnostics)
    pool = np.concatenate([draws.coefficients.double().numpy() for draws in kept])
    return Posterior(grid.features, pool[:: math.ceil(len(pool) / MOST_DRAWS)], diagnostics)


def _sets(available: int, options: FitOptions) -> list[Ints]:
    """Random sets of the rows asked for. A single set is the first rows."""
    rows = available if options.rows is None else options.rows
    if rows in (0, available) or options.sets == 1:
        return [np.arange(rows)]
    rng = np.random.default_rng(options.seed)
    return [rng.choice(available, rows, replace=False) for _ in range(options.sets)]


def _worst(name: str, fits: list[Draws]) -> float | None:
    values = [draws.diagnostics[name].item() for draws in fits]
    worst = min(values) if name in LOWER_IS_WORSE else max(values)
    return worst if math.isfinite(worst) else None


def _warn(diagnostics: dict[str, Any]) -> None:
    if not diagnostics["converged"]:
        log.warning("The fit failed its diagnostics. Do not rely on these coefficients.")
    elif failed := diagnostics["failed_sets"]:
        log.warning(f"{failed} set(s) failed their diagnostics, and were left out of the average.")
    if (gap := diagnostics["second_mode_gap"]) is not None and gap < CLOSE_MODES:
        log.warning(
            f"The posterior has a second mode only {gap:.1f} lower in log density. The intervals "
            "may describe the first alone."
        )
