"""From each noisy measurement to the target that written rows are calibrated to.

A target moves from what the mixture already gives only as far as the noise bears out. So rows that
agree with a measurement are held where they are, and calibrating twice does no harm.
"""

import math
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from dpgen.common.types import Floats, Ints
from dpgen.estimation.calibration import Target
from dpgen.estimation.columns import Columns, pooled_count
from dpgen.estimation.consistency import consistent
from dpgen.estimation.shrinkage import positive_proportions
from dpgen.estimation.zeros import empty_cells
from dpgen.statistics.counting import Incidence, by_column, counts_of
from dpgen.statistics.marginal import Marginal
from dpgen.statistics.operators import Operator
from dpgen.statistics.statistic import Measurement, Measurements

# A cell gives way to other targets by so many sds of its noise, for each unit of its θ.
ONE_WAY_RIDGE, JOINT_RIDGE = 0.05, 4.0
PSEUDO_UNITS = 2.0  # in each cell's variance, so that no few units are asked to fill it
# By how many sds rows may err in an entry of a sum, and above which that becomes unlikely.
ERRORS, USUAL_ERROR = np.geomspace(1e-4, 10, 150), 0.05
FEWEST_TRIES = 200  # a run has many sums, so even a short one gives chance many tries


class Weighted(Protocol):
    """Rows of codes with weights: a pool or a mixture."""

    @property
    def codes(self) -> Ints: ...

    @property
    def weights(self) -> Floats: ...


def beyond_chance(entries: int) -> float:
    """In sds: the largest of so many normal errors seldom passes it."""
    return math.sqrt(2 * math.log(2 * entries))


def of_sum(
    measured: Measurement[Any], operator: Operator, weights: Tensor, total: float
) -> Target | None:
    """For any statistic, by empirical Bayes. None if noise could explain all of the surprise.

    The rows are taken to err by τ sds in each entry, and the surprises give τ's posterior median.
    Its prior keeps a few very noisy sums from passing for a gross error.
    """
    means, squares = operator.moments(weights)
    variances = (squares - means**2).clamp(min=0)
    noisy, sd = weights.new_tensor(np.array(measured.sums)) / total, measured.sd / total
    surprises, size = noisy - means, operator.size
    squared, spread = float(surprises @ surprises), float(variances.mean())
    slack = sd * beyond_chance(max(size, FEWEST_TRIES))
    is_noise = squared <= (size + math.sqrt(2 * size)) * sd**2 and surprises.abs().max() < slack
    if is_noise or not spread > 0:
        return None
    totals = sd**2 + ERRORS**2 * spread
    logs = -(squared / totals + size * np.log(totals)) / 2 - np.log1p((ERRORS / USUAL_ERROR) ** 3)
    beliefs = np.exp(logs - logs.max()).cumsum()
    error = ERRORS[beliefs.searchsorted(beliefs[-1] / 2)]
    return Target.of(noisy, variances, float(sd / error) ** 2, slack)


def of_marginals(
    columns: Columns, measurements: Measurements, fitted: Weighted, codes: Ints, weights: Tensor
) -> tuple[list[Marginal], tuple[Operator, Target]]:
    """Every measured marginal, their operator on the rows `codes`, and their target.

    A column goes to the best estimate of its proportions. A joint marginal goes back to what it was
    in the `fitted` rows, but for the cells in which those were far from the measurement.
    """
    total, joint = pooled_count(measurements, columns), columns.joint(measurements)
    shares, device = weights.new_tensor(fitted.weights / fitted.weights.sum()), weights.device
    own = counts_of([each.statistic for each in joint], by_column(fitted.codes, device), shares)
    pseudo = PSEUDO_UNITS * (len(columns.one_way) + len(joint)) / len(weights)

    def held(proportions: Floats, sd: Floats | float, ridge: float) -> Target:
        aim, sds = weights.new_tensor(proportions), weights.new_tensor(sd)
        return Target.of(aim, aim + pseudo, ridge * sds, aim.minimum(sds))

    targets = []
    pooled = consistent([*columns.one_way, *joint], len(columns.one_way))
    for measured, alone in zip(columns.one_way, pooled, strict=True):
        estimate = columns.informed(measured.statistic, alone, total)
        sd = np.sqrt(estimate.variance) / total
        targets.append(held(positive_proportions(estimate.counts / total, sd), sd, ONE_WAY_RIDGE))
    sds = beyond_chance(sum(measured.statistic.size for measured in joint) or 1)
    for measured, proportions in zip(joint, own, strict=True):
        # The non-negative garrote (Breiman 1995): a surprise far past the noise counts fully.
        surprises, noise = measured.sums / total - proportions, measured.sd / total
        gains = (1 - (sds * noise) ** 2 / np.square(surprises).clip(min=1e-300)).clip(min=0)
        aim = (proportions + gains * surprises).clip(min=1e-12)
        aim[empty_cells(columns.zeros, measured.statistic)] = 1e-12
        targets.append(held(aim / aim.sum(), noise, JOINT_RIDGE))
    marginals = [each.statistic for each in (*columns.one_way, *joint)]
    return marginals, (Incidence(marginals, by_column(codes, device)), Target.joined(targets))
