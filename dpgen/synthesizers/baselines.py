"""Two baselines: independent columns, and noise on every row."""

from dpgen.estimation.pool import Pool
from dpgen.synthesizers.interface import Budget, PrivateData, WeightedRows
from dpgen.synthesizers.method import Method
from dpgen.synthesizers.options import BoostingConfig


class Independent(Method):
    """Each column follows its own noisy proportions, and no dependence is kept."""

    fractions = {"count": 0.01, "columns": 0.99}
    only_gaussian = True
    effort = 0.3

    boosting: BoostingConfig = BoostingConfig()

    def fit(self, data: PrivateData, budget: Budget) -> WeightedRows:
        pool = Pool.independent(
            data.proportions, self.boosting.pool_size(data.noisy_rows), data.rng
        )
        return WeightedRows(pool.codes, pool.weights)


class Laplace(Method):
    """The exception: its guarantee is for replacing a row, so it cannot use the handle.

    A run sees `perturbs_rows`, and takes its rows straight from privacy/laplace.py.
    """

    fractions = {"rows": 1.0}
    perturbs_rows = True
    effort = 0.0

    def fit(self, data: PrivateData, budget: Budget) -> WeightedRows:
        raise TypeError("laplace perturbs the rows themselves, and fits no distribution")
