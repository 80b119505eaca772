"""The spending of a run's budget: the count, the columns, and then the method's own stages."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from dpgen.estimation.columns import Columns
from dpgen.estimation.mixture import Mixture
from dpgen.gan.networks import Architecture
from dpgen.marginals.marginal import CommonValues, RangeCounts
from dpgen.marginals.signal import signal
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.isolation import full_precision
from dpgen.privacy.ledger import Ledger
from dpgen.privacy.people import PrivateHistories, PrivatePeople
from dpgen.privacy.table import PrivateTable, floored
from dpgen.release import analyses, histories
from dpgen.release.config import MAX_ROWS, Config
from dpgen.release.domains import STAGE, estimated_schema
from dpgen.release.folder import RunWriter
from dpgen.release.measurements import Answers
from dpgen.synthesizers.columns import measure_columns, with_structure
from dpgen.synthesizers.histories import fit_histories
from dpgen.synthesizers.interface import Budget, PrivateData, RunBudget
from dpgen.synthesizers.method import FIT, Fitted, Method
from dpgen.synthesizers.structure import Structure, learn_structure
from dpgen.tables.modelling import Modelling
from dpgen.tables.schema import Schema
from dpgen.tables.table import Table, under

log = logging.getLogger(__name__)

# Under this many rows for each sd of noise on a column's counts, little but noise comes out.
SWAMPED_SIGNAL = 10
STRUCTURE, LENDER = "structure", "marginals"  # the first takes what it needs from the second


@full_precision()
@torch.inference_mode(False)
def make_release(
    table: PrivateTable, public: Table | None, config: Config, budget: RunBudget, folder: RunWriter
) -> tuple[int, Architecture | None]:
    """Write the release, and return its noisy count and its networks' sizes."""
    method, rng = config.synthesizer(), np.random.default_rng(config.seed)
    allowance, report = budget.stage("count")
    count = table.count(allowance)
    noisy_rows = floored(count)
    report(1, 1, noisy_rows=noisy_rows)
    warn_of_weak_settings(noisy_rows, len(Modelling.of(table.schema).schema.columns), budget.ledger)
    rest = final_fractions(config, table.schema, noisy_rows, budget.ledger.rho)
    budget = replace(budget, fractions=rest)
    domains: list[CommonValues | RangeCounts] = []
    if table.schema.undeclared:
        check = partial(check_method, method)
        schema, domains = estimated_schema(table, noisy_rows, check, *budget.stage(STAGE))
        folder.write_schema(schema)
        table.declare(schema)
        public = public and under(schema, public, "public")

    written, private = table.schema, None
    if isinstance(table, PrivatePeople):
        written, private, budget = _bounded(table, budget, folder)
        table = private.people()
    modelling = Modelling.of(table.schema)
    columns, codes, structure = _columns(
        table.modelled(modelling), modelling, noisy_rows, config, budget
    )
    budget = budget.after_lending(LENDER, STRUCTURE, structure.rho)
    public_codes = None if public is None else columns.coding.encode(modelling.modelled(public))
    device = torch.device(config.device)
    data = PrivateData(columns, codes, rng, device, public_codes, folder.write_checkpoint)
    fitted = _fitted(method, data, budget)

    size = len(fitted.codes)
    weights = np.full(size, 1 / size) if fitted.weights is None else fitted.weights
    mixture = Mixture(columns.coding, fitted.codes, weights, modelling)
    measured, findings = [*structure.measured, *fitted.measured], list(structure.findings.values())
    answers = Answers(count, columns, measured, domains, findings=findings)
    answers = analyses.measure(table, mixture, answers, config, budget, rng)
    folder.write_mixture(mixture := analyses.tilted_to_answers(mixture, answers, rng))
    folder.write_answers(answers)
    mixture.warn_of_replaced_rows()
    for name, published in fitted.tables.items():
        folder.write_table(name, published)
    if private is None:
        rows = config.rows or min(noisy_rows, MAX_ROWS)
        folder.write_synthetic(analyses.synthetic_rows(mixture, answers, rows, rng))
    else:
        allowance, report = budget.stage(histories.STAGE)
        given = written, private, mixture, columns, allowance, report, config.bins
        folder.write_histories(model := fit_histories(*given, rng))
        folder.write_synthetic(histories.sample(model, config.rows, rng))
        report(1, 1)
    return noisy_rows, fitted.networks


def _bounded(
    people: PrivatePeople, budget: RunBudget, folder: RunWriter
) -> tuple[Schema, PrivateHistories, RunBudget]:
    """The schema with its most_rows, the rows within that, and the budget that is left."""
    schema = people.schema
    if schema.history and schema.history.most_rows is None:
        allowance = budget.allowance(histories.STAGE).part(histories.BOUND_PART)
        schema = histories.with_most_rows(people, replace(allowance, stage=histories.BOUND))
        budget = budget.after_lending(histories.STAGE, histories.BOUND, allowance.rho)
        folder.write_schema(schema)
    return schema, people.bounded(schema), budget


def _fitted(method: Method, data: PrivateData, budget: RunBudget) -> Fitted:
    if FIT not in budget.fractions:  # the method opens stages of its own
        return Fitted.of(method.fit(data, Budget(budget, budget.allowance(FIT))))
    allowance, report = budget.stage(FIT)
    fitted = Fitted.of(method.fit(data, Budget(budget, allowance)))
    report(1, 1)
    return fitted


def _columns(
    table: PrivateTable, modelling: Modelling, noisy_rows: int, config: Config, budget: RunBudget
) -> tuple[Columns, PrivateCodes, Structure]:
    """Each modelled column's codes and counts, and the patterns that the rows keep to."""
    method = config.synthesizer()
    binning = method.most_bins, config.bins
    stage = budget.stage("columns")
    columns, codes = measure_columns(table, noisy_rows, *stage, *binning, modelling.forbidden)
    if (search := method.structure_search()) is None:
        return columns, codes, Structure()
    available = replace(budget.allowance(LENDER), stage=STRUCTURE)
    found = learn_structure(table, codes, columns, available, search, budget.stage(STRUCTURE)[1])
    if found.findings:
        columns = with_structure(columns, found.forbidden, found.grids, *binning)
        codes = table.coded(columns.coding)
    return columns, codes, found


def check_method(method: Method, schema: Schema) -> None:
    method.check(Modelling.of(schema).schema)


def final_fractions(config: Config, schema: Schema, rows: int, rho: float) -> dict[str, float]:
    """Each stage's fraction once the count is known. The count's own, and their sum, stay."""
    planned = config.budget.model_dump(exclude_none=True)
    fractions = analyses.affordable(planned, config, schema, rows, rho)
    if config.adapt_budget:
        modelled = Modelling.of(schema).schema
        fractions = dict(config.synthesizer().adapted_fractions(fractions, rows, modelled, rho))
    count = planned["count"]
    scale = (sum(planned.values()) - count) / (sum(fractions.values()) - count)
    return {stage: scale * fraction for stage, fraction in fractions.items()} | {"count": count}


def warn_of_weak_settings(rows: int, columns: int, ledger: Ledger) -> None:
    # The default passes at any size: the claim also holds at each smaller δ, for a little more ε.
    if ledger.delta > (usual := max(0.1 / rows, Config().delta)):
        log.warning(
            f"delta {ledger.delta:g} is large for about {rows:,} rows. A usual choice is "
            f"at most {usual:.1e}; set it with --delta."
        )
    if signal(rows, ledger.rho / columns) < SWAMPED_SIGNAL:
        log.warning(
            f"Noise will swamp about {rows:,} rows of {columns} columns at epsilon "
            f"{ledger.epsilon:g}. Use more rows, fewer columns or a larger epsilon."
        )
