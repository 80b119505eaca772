"""The default method: a DP-GAN, Post-GAN Boosting, marginal rounds, then rejection sampling."""

from collections.abc import Mapping

import numpy as np

from dpgen.common.errors import OptionError
from dpgen.estimation.config import EstimatorConfig
from dpgen.estimation.estimator import Estimator
from dpgen.estimation.pool import Pool
from dpgen.gan.networks import Prior
from dpgen.marginals.signal import signal
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.gans import GanMethod
from dpgen.synthesizers.interface import Budget, PrivateData
from dpgen.synthesizers.marginal_rounds import MarginalRounds
from dpgen.synthesizers.method import Fitted
from dpgen.synthesizers.options import MarginalsConfig, StructureConfig
from dpgen.tables.schema import Schema

# The split follows the whole budget's signal for each column, on a log scale. With little, the
# columns' own counts and the GAN pay best. With much, the marginal rounds do.
SIGNALS = (11, 50, 150)
MOST_HANDED_OVER = 0.85  # of the marginal rounds' fraction


class BoostedGan(GanMethod):
    fractions = {
        "count": 0.005,
        "columns": 0.2,
        "gan": 0.1,
        "boosting": 0.005,
        "marginals": 0.685,
        "rejection": 0.005,
        "moments": 0.12,
    }
    optional_stages = True
    fits_histories = True
    most_steps = 150  # with the signal for more, the marginal rounds overrule the generator

    marginals: MarginalsConfig = MarginalsConfig()
    estimator: EstimatorConfig = EstimatorConfig()
    structure: StructureConfig = StructureConfig()

    def fit(self, data: PrivateData, budget: Budget) -> Fitted:
        config, size = self.estimator, self.boosting.pool_size(data.noisy_rows)
        workload = [marginal.columns for marginal in self.workload_on(data)]
        allowance = budget._run.allowance("marginals")
        rounds = MarginalRounds(
            data._columns, data._codes, allowance, self.marginals, workload, data.rng
        )
        particles = config.particles(data.noisy_rows, rounds.sd, size)
        start = self._starting_pool(data, budget, particles)

        _, report = budget._stage("marginals")
        estimator = Estimator(start, data._columns, config, data.rng, data._device, rounds.rounds)
        measured = rounds.run(estimator, config.batches, report)
        estimator.settle(size)
        report(rounds.rounds + 1, rounds.rounds + 1)  # settling counts as the last round
        if budget._has("rejection"):
            estimator.weights = self.reject_afresh(data, budget, estimator.pool).weights
        # Fitting last leaves the new discriminator only what the marginals did not measure.
        estimator.finish()
        pool = estimator.pool
        return Fitted(pool.codes, pool.weights, measured=measured, networks=self.architecture(data))

    def _starting_pool(self, data: PrivateData, budget: Budget, size: int) -> Pool:
        if not budget._has("gan"):
            return Pool.independent(data.proportions, size, data.rng)
        checkpoints = self.train_gan(data, budget)
        if not budget._has("boosting"):
            return self.draw_pool(data, checkpoints, size)
        return self.boost(data, budget, checkpoints, size)[0]

    @property
    def most_bins(self) -> int:
        return self.marginals.most_bins

    def structure_search(self) -> StructureConfig | None:
        return self.structure if self.structure.most_fraction else None

    def prior(self, data: PrivateData, allowance: Allowance) -> Prior:
        prior = super().prior(data, allowance)
        return prior.wary() if data._public is None else prior

    def check(self, schema: Schema) -> None:
        """A workload's size has no limit here, as marginals that are too large are coarsened."""
        stated = self.workload
        if stated and (stated.kind != "marginals" or max(map(len, stated.sets or ())) > 3):
            problem = "boosted-gan takes a workload of marginals of up to 3 columns."
            raise OptionError("config", problem)
        self.check_gan(schema)

    def adapted_fractions(
        self, fractions: Mapping[str, float], noisy_rows: int, columns: int, rho: float
    ) -> Mapping[str, float]:
        """The columns and the GAN take budget from the marginal rounds, or give it to them."""
        where = np.log(signal(noisy_rows, rho) / columns), np.log(SIGNALS)
        narrow = np.interp(columns, (2, 14), (1.7, 0.6))  # few columns have little dependence
        wide = np.interp(columns, (12, 24), (1, 3.5))  # a GAN learns many weak interactions at once
        factors = {
            "columns": np.interp(*where, (2.5, 2, narrow)),
            "gan": np.interp(*where, (wide, 1, 0.25)),
        }
        taken = {stage: float(factor - 1) * fractions[stage] for stage, factor in factors.items()}
        most = MOST_HANDED_OVER * fractions["marginals"]
        scale = most / max(sum(taken.values()), most)
        taken["marginals"] = -sum(taken.values())
        return {stage: own + scale * taken.get(stage, 0) for stage, own in fractions.items()}
