"""A new release from a run's stored measurements. It is post-processing, so it costs no budget."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from dpgen.common.errors import InputError
from dpgen.common.progress import Watcher
from dpgen.estimation.calibration import calibrated_weights
from dpgen.estimation.denoising import of_marginals, of_sum
from dpgen.estimation.mixture import Mixture
from dpgen.estimation.pool import Pool
from dpgen.gan.products import planned_features
from dpgen.privacy.isolation import full_precision
from dpgen.privacy.ledger import Budget
from dpgen.release.config import Config
from dpgen.release.domains import NOTHING_FOUND
from dpgen.release.fit_check import diverged
from dpgen.release.folder import Page, RunWriter, whole_or_nothing
from dpgen.release.spending import through_steps, write_release
from dpgen.release.stages import steps_of
from dpgen.release.stored import StoredRun
from dpgen.statistics.statistic import Measurement
from dpgen.statistics.units import Units
from dpgen.synthesizers.calibration import Calibration
from dpgen.synthesizers.gan_steps import STARTING_FEATURES, ordered_bins
from dpgen.synthesizers.interface import PrivateData, Stages
from dpgen.synthesizers.marginal_rounds import MarginalRounds
from dpgen.synthesizers.steps import Step, Synthesis

FORMER_NOISE = 0.01  # a usual sd on a product, which decides the features


@dataclass
class _FormerProducts(Step):
    """Old formats lack the noisy products. What they taught is still in the old mixture's own."""

    former: Mixture
    stage, fraction = "products", None

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        return self.refit(synthesis, data)

    def refit(self, synthesis: Synthesis, data: PrivateData) -> Synthesis:
        if len(data.sizes) < 2:
            return synthesis
        products = planned_features(
            data.proportions, ordered_bins(data), FORMER_NOISE, STARTING_FEATURES
        )
        former, operator = (
            products.operator(Units.of_codes(rows.codes, data.sizes), data.device)
            for rows in (self.former, synthesis.pool)
        )
        shares = torch.tensor(self.former.weights / self.former.weights.sum(), device=data.device)
        means = Measurement(products, former.totals(shares).cpu().numpy(), float(shares.norm()))
        weights = torch.tensor(synthesis.pool.weights, device=data.device)
        if not (target := of_sum(means, operator, weights, 1)):
            return synthesis
        given = data.columns, data.measurements, synthesis.pool, synthesis.pool.codes, weights
        marginals, cells = of_marginals(*given)
        weights = calibrated_weights([cells, (operator, target)], weights, marginals)
        return replace(synthesis, pool=synthesis.pool.reweighted(weights.cpu().numpy()))


@full_precision()
def refit_run(run: StoredRun, config: Config, out: Path, watch: Watcher, page: Page) -> None:
    """The run's own steps, with no spending. `config` has the new seed, device and rows."""
    if run.mixture is None:
        raise InputError(f"{run.path} is a laplace run, which has nothing to fit.")
    sizes = config.boosting.pool_size(run.noisy_rows), torch.device(config.device)
    stages, measurements = Stages(None, {}, watch), list(run.measurements)
    # What a run did not measure stays left out. Everything else is tried again.
    stages.left_out += [name for name in run.left_out if name.startswith(NOTHING_FOUND)]
    columns = run.columns.refitted(measurements)
    data = PrivateData(
        columns, run.mixture.modelling, measurements, stages, *sizes, run.columns.public
    )

    # A user's own steps are not stored, and a fit that diverged is no place to start from.
    steps = steps_of(config, run.schema)
    anew = run.had_marginal_rounds or diverged(run.fits)
    if anew and not any(isinstance(step, MarginalRounds) for step in steps):
        steps.insert(0, MarginalRounds())
    if run.format_version < 3 and run.steps and run.had_marginal_rounds and not diverged(run.fits):
        steps.insert(
            [type(step) for step in steps].index(Calibration), _FormerProducts(run.mixture)
        )
    has_networks = not {"generator", "discriminator"} & (config.custom or {}).keys()
    synthesis = Synthesis(
        Pool.of_rows(run.mixture.codes, run.mixture.weights, data.proportions),
        [run.checkpoint(step) for step in run.steps if has_networks],
        links=run.links,
    )
    with whole_or_nothing(out) as scratch:
        folder = RunWriter(scratch, run.schema)
        folder.inherit(run)
        folder.write_config(config)
        synthesis = through_steps(
            steps, lambda step, so_far: step.refit(so_far, data), synthesis, data, config.seed
        )
        folder.finish(write_release(synthesis, data, run.schema, config, folder), page)
