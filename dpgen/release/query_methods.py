"""The methods of query release, from a run's stages to weighted rows."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from dpgen.common.errors import OptionError
from dpgen.common.types import Ints
from dpgen.estimation.mixture import Mixture
from dpgen.estimation.pool import Pool
from dpgen.marginals.marginal import Marginal, Measurement
from dpgen.release.config import Config
from dpgen.release.stages import Stages
from dpgen.synthesizers import dualquery
from dpgen.synthesizers import fem as fem_module
from dpgen.synthesizers import hdmm as hdmm_module
from dpgen.synthesizers import mwem as mwem_module
from dpgen.synthesizers import privbayes as privbayes_module
from dpgen.synthesizers.marginal_rounds import fitted_pool
from dpgen.synthesizers.private_bins import MOST_BINS
from dpgen.synthesizers.solver import Queries
from dpgen.tables.coding import Coding
from dpgen.tables.schema import Category, Schema

MOST_QUERIES = 5_000_000


def most_codes(schema: Schema) -> list[int]:
    """The most that each column can get, whatever its bins. Paid values stop at what fits."""
    return [
        column.nullable
        + (
            len(column.values) + (name in schema.undeclared)
            if isinstance(column, Category)
            else min(MOST_BINS, column.last_tick - column.first_tick + 1)
        )
        for name, column in schema.columns.items()
    ]


def check_sizes(config: Config, schema: Schema) -> None:
    """Refuse what will not fit."""
    sizes = most_codes(schema)
    if config.method == "mwem" and (cells := math.prod(sizes)) > mwem_module.MOST_DOMAIN_CELLS:
        size = f"{cells:,}" if cells < 10**15 else f"about 10^{math.log10(cells):.0f}"
        raise OptionError(
            "method",
            f"mwem holds the whole domain, which has up to {size} cells; the limit is "
            f"{mwem_module.MOST_DOMAIN_CELLS:,}. List fewer columns, or use boosted-gan, "
            "pmw-pub or fem.",
        )
    if config.workload is None:
        return
    if config.method == "hdmm" and config.workload.kind == "parities":
        raise OptionError("method", "hdmm answers a workload of marginals, and not parities.")
    small = config.workload.kind == "marginals" and max(map(len, config.workload.sets or ())) <= 3
    if config.method == "boosted-gan" and not small:
        raise OptionError("config", "boosted-gan takes a workload of marginals of up to 3 columns.")
    if config.method == "boosted-gan":
        return  # it coarsens the marginals that are too large
    queries = sum(marginal.size for marginal in config.workload.marginals(schema, sizes))
    if queries > MOST_QUERIES:
        problem = f"the workload has up to {queries:,} cells, and the limit is {MOST_QUERIES:,}."
        raise OptionError("config", f"{problem} Give workload fewer 'ways', or list its 'sets'.")


def mwem(stages: Stages) -> Mixture:
    return _reweighted(stages, mwem_module.whole_domain(stages.columns.coding.sizes), None)


def pmw_pub(stages: Stages) -> Mixture:
    assert stages.public is not None
    support, repeats = np.unique(stages.public, axis=0, return_counts=True)
    allowance, report = stages.budget.stage("support")
    rows = stages.columns.noisy_rows
    error, sd = stages.private.best_mixture_error(support, stages.workload, rows, allowance)
    report(1, 1, best_mixture_error=error / rows)
    stages.publish("best_mixture.csv", pd.DataFrame({"error": [error / rows], "se": [sd / rows]}))
    return _reweighted(stages, support, repeats)


def _reweighted(stages: Stages, support: Ints, repeats: Ints | None) -> Mixture:
    allowance, report = stages.budget.stage("queries")
    start = np.ones(len(support)) if repeats is None else repeats
    given = stages.workload, stages.columns, stages.private, allowance, stages.config.queries.rounds
    weights = mwem_module.mwem(support, start / start.sum(), *given, report)
    return Mixture(stages.columns.coding, support, weights)


def solved(stages: Stages) -> Mixture:
    """DualQuery or FEM."""
    allowance, report = stages.budget.stage("queries")
    options = stages.config.queries
    method, rounds, draws = {
        "dualquery": (dualquery.dualquery, dualquery.ROUNDS, dualquery.DRAWS),
        "fem": (fem_module.fem, fem_module.ROUNDS, fem_module.DRAWS),
    }[stages.config.method]
    given = Queries(stages.workload), stages.columns, stages.private, allowance
    effort = options.rounds or rounds, options.draws or draws, options.solver_seconds
    return _evenly(stages, method(*given, *effort, stages.rng, report))


def privbayes(stages: Stages) -> Mixture:
    allowance, report = stages.budget.stage("queries")
    given = stages.columns, stages.private, allowance, stages.pool_rows, stages.rng
    return _evenly(stages, privbayes_module.privbayes(*given, report))


def _evenly(stages: Stages, codes: Ints) -> Mixture:
    return Mixture(stages.columns.coding, codes, np.full(len(codes), 1 / len(codes)))


def hdmm(stages: Stages) -> Pool:
    columns = stages.columns
    measured = hdmm_module.measure_strategy(
        stages.workload, stages.private, *stages.budget.stage("queries")
    )
    answers = hdmm_module.least_squares(stages.workload, measured)
    stages.publish("answers.csv", _answers_table(answers, columns.coding))
    clear = [*hdmm_module.clear_answers(measured, columns.noisy_rows), *columns.one_way]
    return fitted_pool(stages.independent_pool(), clear, columns.noisy_rows, stages.rng)


def _answers_table(answers: Sequence[Measurement], coding: Coding) -> pd.DataFrame:
    """A line for each cell: its columns and their values, its count, and the standard error."""
    names, labels = list(coding.schema.columns), coding.labels

    def cells(marginal: Marginal) -> list[str]:
        parts = (
            [f"{names[a.column]}={label}" for label in labels[a.column]] for a in marginal.axes
        )
        return ["; ".join(cell) for cell in product(*parts)]

    return pd.concat(
        pd.DataFrame({"marginal": at, "cell": cells(a.marginal), "count": a.counts, "se": a.sd})
        for at, a in enumerate(answers, start=1)
    ).round(3)
