"""The default method: a DP-GAN, Post-GAN Boosting, marginal rounds, then rejection sampling."""

from collections.abc import Mapping

import numpy as np
import torch

from dpgen.common.errors import OptionError
from dpgen.common.progress import Report
from dpgen.estimation.config import EstimatorConfig
from dpgen.estimation.estimator import Estimator
from dpgen.estimation.pool import Pool
from dpgen.gan.networks import Prior, new_pair
from dpgen.gan.rejection import (
    calibration,
    radial_discriminator,
    reject_as_published,
    standardise,
    train_against,
)
from dpgen.gan.scale import Scale
from dpgen.gan.tilting import tilted
from dpgen.marginals.signal import signal
from dpgen.privacy.default_discriminator import Discriminator
from dpgen.privacy.discriminators import realness
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.gans import GanMethod, Trained, ordered_bins
from dpgen.synthesizers.interface import Budget, PrivateData
from dpgen.synthesizers.marginal_rounds import MarginalRounds
from dpgen.synthesizers.method import Fitted
from dpgen.synthesizers.options import MarginalsConfig, StructureConfig
from dpgen.tables.schema import Category, Schema

MOST_GAN_SIGNAL = 100  # for each column, as far as the GAN's size goes
CRITIC_SIGNAL = 1_000  # rejection's for each column, from which it trains its discriminator
CALIBRATING = 0.03  # of rejection's budget, where it does
HISTOGRAM_SIGNAL = 100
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
    quadratic = 0.95
    most_features = 48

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
        gan = self.train_gan(data, budget) if budget._has("gan") else None
        start = self._starting_pool(data, budget, gan, particles)

        _, report = budget._stage("marginals")
        estimator = Estimator(start, data._columns, config, data.rng, data._device, rounds.rounds)
        measured = rounds.run(estimator, config.batches, report)
        estimator.settle(size)
        report(rounds.rounds + 1, rounds.rounds + 1)  # settling counts as the last round
        if budget._has("rejection"):
            estimator.weights = self._rejected(data, budget, estimator.pool).weights
        # Fitting after it leaves rejection only what the marginals did not measure.
        estimator.finish()
        pool = estimator.pool
        if gan and budget._has("boosting"):
            pool = tilted(pool, gan.evidence_on(pool), data._device)
        networks = gan.architecture if gan else None
        return Fitted(pool.codes, pool.weights, measured=measured, networks=networks)

    def _starting_pool(
        self, data: PrivateData, budget: Budget, gan: Trained | None, size: int
    ) -> Pool:
        if gan is None:
            return Pool.independent(data.proportions, size, data.rng)
        if not budget._has("boosting"):
            return self.draw_pool(data, gan.checkpoints, size)
        return self.boost(data, budget, gan, size)[0]

    def _rejected(self, data: PrivateData, budget: Budget, pool: Pool) -> Pool:
        """By a new discriminator, as the GAN's never met this pool. Training it takes signal."""
        allowance, report = budget._stage("rejection")
        whole, rows = torch.ones(1, device=data._device), data.noisy_rows
        if self.gan.rejection == "published":
            critic = self._critic(data, pool, allowance, report)
            return reject_as_published(pool, realness([critic], whole, pool.codes, pool.sizes))
        if signal(rows, allowance.rho) / len(data.sizes) > CRITIC_SIGNAL:
            critic = self._critic(data, pool, allowance.part(1 - CALIBRATING), report)
            allowance = allowance.part(CALIBRATING)
        else:
            critic = radial_discriminator(data.proportions, ordered_bins(data), data._device)
        standardise(critic, pool, data.rng)
        judged = calibration(pool, [critic], whole, data._codes, rows, allowance)
        report(1, 1)
        return tilted(pool, [judged], data._device)

    def _critic(
        self, data: PrivateData, pool: Pool, allowance: Allowance, report: Report
    ) -> Discriminator:
        scale = super().scale(data, allowance, 0).under(self.gan)
        plan = data._codes.plan_steps(allowance, scale.steps, scale.batch_size, data.noisy_rows)
        prior = self.prior(data, allowance)
        _, critic = new_pair(self.architecture(data, scale), data.proportions, data.rng, prior)
        assert isinstance(critic, Discriminator)
        train_against(pool, critic.to(data._device), data._codes, plan, data.rng, report)
        return critic

    def scale(self, data: PrivateData, allowance: Allowance, quadratic: float) -> Scale:
        """With the signal for a larger GAN, the marginal rounds overrule its generator."""
        columns = len(data.sizes)
        capped = min(signal(data.noisy_rows, allowance.rho), MOST_GAN_SIGNAL * columns)
        return Scale.given(capped, columns, quadratic)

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
        self, fractions: Mapping[str, float], noisy_rows: int, schema: Schema, rho: float
    ) -> Mapping[str, float]:
        """The other stages take budget from the marginal rounds, or give it to them."""
        whole, columns = signal(noisy_rows, rho), len(schema.columns)
        numbers = sum(not isinstance(column, Category) for column in schema.columns.values())
        numeric = numbers**2 / columns  # their count, times their proportion of the columns
        where = np.log(whole / columns)
        narrow = np.interp(columns, (2, 14), (1.7, 0.6))  # few columns have little dependence
        # The GAN learns many weak trends at once. That pays where the rounds cannot reach each pair
        # of many numbers, until noise swamps it too. The rounds are better at categories.
        gan = np.interp(where, np.log((2, 10, 30, 300, 2_500)), (1, 4.2, 4.2, 1, 0.4))
        # Rejection needs one histogram that stands clear of its noise, and many numbers to sum.
        rejection = max((HISTOGRAM_SIGNAL / whole) ** 2 / self.fractions["rejection"], 0.4)
        factors = {
            "columns": np.interp(where, np.log((11, 50, 150)), (2.5, 2, narrow)),
            "gan": min(gan, np.interp(numeric, (4, 20), (0.45, 4.2))),
            "rejection": min(rejection, np.interp(numeric, (4, 20), (0.4, 6))),
        }
        taken = {stage: float(factor - 1) * fractions[stage] for stage, factor in factors.items()}
        most = MOST_HANDED_OVER * fractions["marginals"]
        scale = most / max(sum(taken.values()), most)
        taken["marginals"] = -sum(taken.values())
        return {stage: own + scale * taken.get(stage, 0) for stage, own in fractions.items()}
