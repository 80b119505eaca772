"""A run from its first spend to its written rows. Once it has spent, it ends in a release."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from dpgen.estimation.columns import pooled_count
from dpgen.estimation.long_draws import in_blocks
from dpgen.estimation.pool import Pool
from dpgen.estimation.rescaling import standing_for
from dpgen.privacy.isolation import full_precision
from dpgen.privacy.table import PrivateTable
from dpgen.release import children, domains, orders
from dpgen.release.config import MAX_HELD_ROWS, MAX_ROWS, Config
from dpgen.release.folder import RunWriter
from dpgen.release.opening import measure_columns, measure_count
from dpgen.release.public import modelled_public
from dpgen.release.stages import check_steps, final_fractions, steps_of, warn_of_weak_settings
from dpgen.release.stored import as_released
from dpgen.synthesizers.calibration import Calibration
from dpgen.synthesizers.interface import PrivateData, Stages
from dpgen.synthesizers.steps import Step, Synthesis, or_left_out, stage_rng
from dpgen.tables.linked import Linked
from dpgen.tables.modelling import Modelling
from dpgen.tables.public_sample import PublicSample
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table

CHOOSING = "choosing the rows"


@full_precision()
@torch.inference_mode(False)
def make_release(
    table: PrivateTable,
    public: PublicSample | None,
    config: Config,
    stages: Stages,
    folder: RunWriter,
) -> int:
    """Write the release, and return its noisy count."""
    data = _opened(table, public, config, stages, folder)

    def run(step: Step, synthesis: Synthesis) -> Synthesis:
        return step.run(synthesis, data, stages.budget(step.stage))

    steps = steps_of(config, table.schema)
    steps = [step for step in steps if step.fraction is None or stages.fractions[step.stage]]
    start = Pool.independent(data.proportions, data.pool_size, stage_rng(config.seed, "start"))
    synthesis = through_steps(steps, run, Synthesis(start), data, config.seed)
    return write_release(synthesis, data, table.schema, config, folder)


def _opened(
    table: PrivateTable,
    public: PublicSample | None,
    config: Config,
    stages: Stages,
    folder: RunWriter,
) -> PrivateData:
    """Measure what every method needs: the count, what the schema left open, and the columns."""
    assert stages.ledger is not None
    device, ledger = torch.device(config.device), stages.ledger
    private = table.handle(device)
    noisy_rows = measure_count(private, stages)
    warn_of_weak_settings(noisy_rows, len(Modelling.of(table.schema).schema.columns), ledger)
    stages.fractions = final_fractions(config, table.schema, noisy_rows, ledger.rho)
    if table.schema.undeclared:
        schema = domains.estimated_schema(table, noisy_rows, partial(check_steps, config), stages)
        table.declare(schema)
        private = table.handle(device)
    if any(child.most_rows is None for child in table.schema.of_people().children):
        table.limit_rows(children.with_most_rows(table.schema, private, stages))
        private = table.handle(device)
    table.tell_keeper()
    folder.write_schema(table.schema)

    modelling = Modelling.of(table.schema.of_people())
    with or_left_out(orders.STAGE, stages.left_out):
        modelling = orders.chosen_modelling(modelling.written, private, noisy_rows, stages)
    private, most_bins = private.modelled(modelling), config.synthesizer().most_bins
    columns = measure_columns(private, modelling, noisy_rows, stages, most_bins)
    sizes = config.boosting.pool_size(noisy_rows), device
    rows, is_optional = None, config.synthesizer().public_rows != "required"
    with or_left_out("the public rows", stages.left_out, is_optional):
        rows = modelled_public(public, modelling) if public else None
    return PrivateData(columns, modelling, private, stages, *sizes, rows, folder.write_checkpoint)


def through_steps(
    steps: Sequence[Step],
    take: Callable[[Step, Synthesis], Synthesis],
    synthesis: Synthesis,
    data: PrivateData,
    seed: int | None,
) -> Synthesis:
    """An optional step that fails is left out. What it had measured by then still counts."""
    for step in (step for step in steps if step.applies(data)):
        data.stages.begin(step.stage)
        data.rng = stage_rng(seed, step.stage)
        with or_left_out(step.stage, data.stages.left_out, step.optional):
            taken = take(step, synthesis)
            data.mixture(taken.pool)  # it refuses a pool that could not be released
            synthesis = taken
    data.stages.end()
    return synthesis


def write_release(
    synthesis: Synthesis, data: PrivateData, schema: Schema, config: Config, folder: RunWriter
) -> int:
    """Write the measurements, the fit, and rows from it. It returns the best count of the units."""
    count, mixture = (
        round(pooled_count(data.measurements, data.columns)),
        data.mixture(synthesis.pool),
    )
    folder.write_measurements(data.measurements)
    folder.write_mixture(mixture, data.columns.findings)
    if data.columns.public:
        folder.write_public(data.columns.public)
    for name, published in data.tables.items():
        folder.write_table(name, published)

    data.rng = rng = stage_rng(config.seed, "rows")
    rows = config.rows or min(count, MAX_ROWS)
    if written := _whole_units(synthesis, config.rows, data, folder):
        folder.write_synthetic(as_released(standing_for(written, count, rng), schema))
    elif schema.is_one_table:
        blocks = in_blocks(_drawing(synthesis, data, config), rows, schema, count, rng)
        folder.write_synthetic(next(blocks), blocks)
    else:
        paths = _drawing(synthesis, data, config)(min(rows, MAX_HELD_ROWS), False)
        folder.write_synthetic(as_released(standing_for(paths, count, rng), schema))
    folder.left_out = data.stages.left_out
    return count


def _whole_units(
    synthesis: Synthesis, rows: int | None, data: PrivateData, folder: RunWriter
) -> Linked | None:
    """None with no model of the links, or if it fails."""
    if not synthesis.links:
        return None
    with or_left_out(CHOOSING, data.stages.left_out):
        folder.write_links(synthesis.links)
        return children.sample(synthesis.links, rows, data.rng)
    with or_left_out("drawing whole units", data.stages.left_out):
        return children.sample(replace(synthesis.links, calibrates=False), rows, data.rng)
    return None


def _drawing(
    synthesis: Synthesis, data: PrivateData, config: Config
) -> Callable[[int, bool], Table]:
    """From the calibrated rows or, once that fails, straight from the mixture."""
    left_out, surplus = data.stages.left_out, synthesis.surplus
    # The published estimates follow from the calibrated mixture, so rows aim at them anew.
    if surplus and config.analyses and CHOOSING not in left_out:
        with or_left_out(CHOOSING, left_out):
            surplus = Calibration().refit(synthesis, data).surplus

    def draw(rows: int, anew: bool) -> Table:
        if surplus and CHOOSING not in left_out:
            with or_left_out(CHOOSING, left_out):
                return surplus.chosen(rows, data.rng, anew)
        return data.mixture(synthesis.pool).sample(rows, data.rng)

    return draw
