"""A dry run: the checks of a run, and what it would take. It sees the true number of rows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from dpgen.common.errors import OptionError
from dpgen.common.files import check_writable
from dpgen.estimation.links.model import SURPLUS, SURPLUS_ROWS
from dpgen.privacy.laplace import noise_scale
from dpgen.privacy.packed import MOST_HELD_BYTES
from dpgen.regression.model import Model
from dpgen.release.config import Config
from dpgen.release.domains import STAGE, warn_of_few_rows
from dpgen.release.request import Request, check_output, new_ledger, settled_config
from dpgen.release.stages import final_fractions, warn_of_weak_settings
from dpgen.statistics.contribution import contribution, tell_of_constants
from dpgen.synthesizers.analyses import declared_models
from dpgen.synthesizers.method import most_codes
from dpgen.tables.linked import Linked
from dpgen.tables.linked_read import read_linked
from dpgen.tables.modelling import Modelling
from dpgen.tables.read import can_stream, read_private, stream_private
from dpgen.tables.schema import Schema
from dpgen.tables.source import BLOCK_CELLS, check_size
from dpgen.tables.stores import LinkedSource
from dpgen.tables.table import Table, TableSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What `train` would do. Time is for one core; it and memory may be off by half or double.

    A large ε takes up to three times as long.

    Attributes:
        method: The method's name.
        epsilon: The budget, or None for a baseline with no privacy.
        rows: The true number of rows that it would train on.
        shares: Each stage's fraction of the budget.
        seconds: The expected time.
        gigabytes: The expected memory.
        people: Of histories or linked tables, the true number of units whose rows those are.
        tables: Of linked tables, the rows of each private one.
    """

    method: str
    epsilon: float | None
    rows: int
    shares: Mapping[str, float]
    seconds: float
    gigabytes: float
    people: int | None = None
    tables: Mapping[str, int] | None = None

    def __str__(self) -> str:
        budget = "with no privacy" if self.epsilon is None else f"at epsilon {self.epsilon:g}"
        time = f"{self.seconds:.0f} s" if self.seconds < 120 else f"{self.seconds / 60:.0f} minutes"
        rows = f"{self.rows:,} rows"
        if self.tables:
            rows += f" ({', '.join(f'{count:,} in {name}' for name, count in self.tables.items())})"
        elif self.people is not None:
            rows += f" of {self.people:,} people"
        return "\n".join(
            [
                f"The inputs pass. {self.method} would train on {rows} {budget}.",
                "The budget's split:",
                *(f"  {stage:<10} {part:6.1%}" for stage, part in self.shares.items()),
                f"Expected time: about {time} on one core.",
                f"Expected memory: about {self.gigabytes:.1f} GB.",
                "Nothing was spent or written.",
            ]
        )


def plan(request: Request) -> Plan:
    if request.resume:
        raise OptionError("resume", "does not go with --dry-run.")
    config, schema = settled_config(request), request.schema
    check_output(request)
    check_writable(request.out, "out")
    units, count = _read(request, declared_models(config.analyses, schema))
    kept = 1 - (config.holdout or 0)
    rows = round(kept * count)
    check_size("the part that is held out", count - rows, len(schema.columns))
    method, fractions = config.synthesizer(), config.budget.model_dump(exclude_none=True)
    if method.perturbs_rows:
        noise_scale(schema, config.epsilon or 0)
        fractions = dict(method.fractions)
    elif config.epsilon:
        ledger = new_ledger(config, schema)
        warn_of_weak_settings(max(rows, 1), len(Modelling.of(schema).schema.columns), ledger)
        fractions = final_fractions(config, schema, max(rows, 1), ledger.rho)
        if schema.undeclared:
            warn_of_few_rows(schema, rows, ledger.rho * fractions[STAGE] / sum(fractions.values()))
    split = {stage: fraction / sum(fractions.values()) for stage, fraction in fractions.items()}
    seconds, gigabytes = _cost(config, schema, rows)
    if units is None:
        return Plan(config.method, config.epsilon, rows, split, seconds, gigabytes)
    units = contribution(units, log.warning)
    below = {child.name: round(kept * units.size(child.name)) for child in units.schema.children}
    cells = sum(below[child.name] * (1 + len(child.columns)) for child in units.schema.children)
    simulated = min(SURPLUS * (rows + sum(below.values())), SURPLUS_ROWS[1])
    seconds += 5e-5 * simulated + 1e-5 * cells
    gigabytes += min(2e-6 * simulated, 1.2) + 4e-8 * cells
    tables = {schema.linking.unit: rows, **below} if schema.linking else None
    in_all = sum((tables or below).values())
    return Plan(config.method, config.epsilon, in_all, split, seconds, gigabytes, rows, tables)


def _read(request: Request, declared: Sequence[Model]) -> tuple[Linked | None, int]:
    """As a run reads them: any units that have several rows, and the number of units."""
    source, schema, counts = cast(TableSource, request.data), request.schema, []

    def check(units: Table | Linked) -> None:
        for model in declared:
            model.require_defined(units)
        counts.append(len(units))

    if can_stream(schema) and not request.config.synthesizer().perturbs_rows:
        stream_private(source, schema, request.dialect, check)
        return None, sum(counts)
    if schema.is_linked:
        check(linked := read_linked(cast(LinkedSource, request.data), schema, request.dialect))
        return linked, len(linked)
    table, persons = read_private(source, schema, request.dialect)
    table = replace(table, persons=persons)
    if not schema.history:
        check(table)
        return None, len(table) if persons is None else int(persons.max()) + 1
    tell_of_constants(table)
    check(linked := Linked.of_history(table))
    return linked, len(linked)


def _cost(config: Config, schema: Schema, rows: int) -> tuple[float, float]:
    """Seconds and gigabytes, for start-up, the cells read and written, the pool and the GAN.

    The terms are fitted to the figures in docs/accuracy.md, at ε = 1.
    """
    columns, codes = len(schema.columns), sum(most_codes(schema))
    read, written = rows * columns, (config.rows or rows) * columns
    pool, method = config.boosting.pool_size(rows), config.synthesizer()
    seconds = 6 + 2.2e-7 * (read + written)
    seconds += method.effort * (7e-5 * pool + 1.5e-3 * columns**2 + 4e-3 * codes)
    seconds += (config.gan.steps or 0) * (3e-3 + 1e-5 * codes)
    gigabytes = 0.9 + 2.5e-8 * pool * columns + 2.5e-8 * min(written, BLOCK_CELLS)
    if not can_stream(schema) or method.perturbs_rows:
        return seconds, gigabytes + 2.5e-8 * read
    packed = min(2e-9 * read, 1e-9 * MOST_HELD_BYTES)
    return seconds, gigabytes + 2.5e-8 * min(read, BLOCK_CELLS) + packed + 1.3e-9 * read
