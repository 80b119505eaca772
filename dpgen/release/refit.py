"""A new release from a run's stored measurements. It is post-processing, so it costs no budget."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dpgen.common.errors import InputError
from dpgen.common.progress import Report
from dpgen.estimation.estimator import fitted_pool
from dpgen.estimation.pool import Pool
from dpgen.gan.boosting import generated_pool
from dpgen.release.analyses import synthetic_rows, tilted_to_answers
from dpgen.release.config import MAX_ROWS, Config
from dpgen.release.folder import Page, RunWriter, StoredRun, whole_or_nothing


def refit_run(run: StoredRun, config: Config, out: Path, report: Report, page: Page) -> None:
    """`config` is the run's own, with the new seed, device, rows and estimator."""
    if run.schema.history:
        raise InputError(f"{run.path} holds histories, which cannot be refitted.")
    if not (run.mixture and run.can_refit):
        raise InputError(
            f"{run.path} measured no columns together, so a refit would lose all dependence. "
            "`dpgen sample` draws new rows from it."
        )
    answers, rng = run.answers, np.random.default_rng(config.seed)
    with whole_or_nothing(out) as scratch:
        folder = RunWriter(scratch, run.schema)
        folder.inherit(run)
        folder.write_config(config)
        folder.write_answers(answers)

        start = _starting_pool(run, config, rng)
        given = answers.columns, answers.marginals, config.estimator
        pool = fitted_pool(start, *given, rng, torch.device(config.device), report)
        mixture = replace(run.mixture, codes=pool.codes, weights=pool.weights)
        folder.write_mixture(mixture := tilted_to_answers(mixture, answers, rng))
        rows = config.rows or min(run.noisy_rows, MAX_ROWS)
        folder.write_synthetic(synthetic_rows(mixture, answers, rows, rng))
        folder.finish(run.noisy_rows, run.architecture, page)


def _starting_pool(run: StoredRun, config: Config, rng: np.random.Generator) -> Pool:
    """Rows from the run's generators if they can be loaded, and else independent columns."""
    columns, size = run.answers.columns, config.boosting.pool_size(run.noisy_rows)
    if not run.steps or config.custom:
        return Pool.independent(columns.proportions, size, rng)
    generators = [run.checkpoint(step).generator for step in run.steps]
    return generated_pool(generators, columns.coding.sizes, size, rng)
