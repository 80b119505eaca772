"""A regression's intervals, which allow for sampling, for noise, and for what was never measured.

Let ψ be an estimate's influence function on the synthetic units. The real units' estimate is about
the synthetic one plus the real mean of ψ, and the posterior of the discrepancy gives that mean.
The sampling of the real units then adds Var(ψ)/n.

Where a unit has several rows, a row here is a path: the unit's own row, beside a random row of each
table below. It counts as many times as it stands for observations. So ψ is a unit's, n counts
units, and the variance allows for rows that share one.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dpgen.common.types import Bools, Floats
from dpgen.inference.design_effect import DesignEffect
from dpgen.inference.discrepancy.evidence import Evidence
from dpgen.inference.discrepancy.prior import VAGUE_SD
from dpgen.inference.discrepancy.unseen import Unseen
from dpgen.regression.chunks import row_chunks
from dpgen.regression.fitting import DETERMINED, Regression, regress
from dpgen.regression.model import Model
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.statistic import of_kind
from dpgen.tables.table import Table

FEW_ROWS = 3.0  # near which the linear theory fails
LEAST_ROWS, MADE_UP_SDS = 10, 3.0  # behind a measured term, beyond so many sds of noise
LARGEST_INFLUENCE = 15.0  # in sds, of an unseen row that has a far predictor
MEASURED = 0.5  # of its prior variance, the most that a measured term has left


@dataclass(frozen=True)
class Estimates:
    """A normal posterior for a model's coefficients, from a release alone."""

    fitted: Regression  # to the synthetic rows
    means: Floats
    covariance: Floats
    support: list[str]

    def coefficients(self) -> pd.DataFrame:
        """`term, mean, sd, lower, upper, support`."""
        sds = np.sqrt(np.diag(self.covariance))
        return self.fitted.intervals(self.means, sds).assign(support=self.support)


def estimates_of(model: Model, evidence: Evidence, unseen: bool = True) -> Estimates:
    """Without `unseen` rows beyond the synthetic ones, they serve to steer and not to report."""
    read = model.reads(evidence.record.modelling.written)
    particles, discrepancy = evidence.discrepancy(model.columns, read, unseen)
    rows = evidence.noisy_rows
    fitted = regress(model, evidence.rows, evidence.particles.row_weights, rows)
    determined = fitted.determined  # now, as it takes as much memory as the influence
    influence = particles.means(_influence(fitted, particles.rows))
    sampling = DesignEffect.of(evidence.record, particles).covariance(influence) / rows
    variances = np.einsum("i,ij,ij->j", particles.weights, influence, influence)
    # A term may be 0 in every synthetic row, and not in the unseen ones.
    scales = np.sqrt(np.maximum(variances, DETERMINED * fitted.model_variances).clip(1e-300))
    influence /= scales
    kurtoses = np.array([particles.weights @ np.square(own) ** 2 for own in influence.T])
    errors = discrepancy.of_means(_levelled(influence, model, discrepancy.unseen))

    # The linear theory fails for a term that rests on few rows, as these may lie far from where
    # the synthetic ones do. Then the interval goes towards a vague prior's, and past it.
    left = np.diag(errors.covariance).clip(1e-300)
    doubt = 1 + (FEW_ROWS * left * kurtoses) ** 2
    widened = scales * np.sqrt(np.minimum(doubt, np.maximum(2 * VAGUE_SD**2 / left, 1)))
    covariance = sampling + errors.covariance * np.outer(widened, widened)
    # Where the synthetic rows lack a group, or its events, ψ vanishes but the error does not.
    covariance += np.diag(np.where(determined, 0, VAGUE_SD**2 * fitted.model_variances))

    measured = determined & (left < MEASURED * errors.prior_variances)
    measured &= _has_rows(fitted, evidence)
    word = "declared" if any(map(model.same_as, evidence.declared)) else "measured"
    support = [word if each else "unmeasured" for each in measured]
    return Estimates(fitted, fitted.coefficients + scales * errors.shifts, covariance, support)


def _influence(fitted: Regression, rows: Table) -> Floats:
    """Of any rows, also those so far out that a term overflows."""
    influence = np.zeros((len(rows), len(fitted.coefficients)), order="F")
    for chunk in row_chunks(*influence.shape):
        with np.errstate(all="ignore"):
            design = fitted.model.design(rows.take(chunk))
            own = np.nan_to_num(fitted.influence_of(design))
        influence[chunk][design.kept] = own.clip(-1e30, 1e30)
    return influence


def _levelled(influence: Floats, model: Model, unseen: Unseen) -> Floats:
    """A far predictor's pull on a fit levels off, where its linear influence does not."""
    others = frozenset[str]().union(*(each.columns for each in model.predictors))
    kinds = [at for at, name in enumerate(unseen.columns) if model.time or name in others]
    far = np.flatnonzero((unseen.moves[kinds] > 0).sum(axis=0))
    influence[far] = influence[far].clip(-LARGEST_INFLUENCE, LARGEST_INFLUENCE)
    return influence


def _has_rows(fitted: Regression, evidence: Evidence) -> Bools:
    """Whether each term is other than 0 in more rows than noise could have made up."""
    marginals = of_kind(evidence.record.measurements, Marginal)
    sds = [each.sd for each in marginals if len(each.statistic.axes) == 1]
    rows = evidence.noisy_rows * fitted.rows_behind()
    return rows > LEAST_ROWS + MADE_UP_SDS * min(sds, default=0)
