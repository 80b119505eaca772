"""What a run does for child tables beside their model: their budget, their caps, their drawing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpgen.common.errors import OptionError
from dpgen.common.types import Floats, Ints
from dpgen.estimation.links.model import LinkModel
from dpgen.privacy.handle import PrivateUnits
from dpgen.release.config import MAX_HELD_ROWS
from dpgen.statistics.histogram import Ranges
from dpgen.synthesizers.interface import Stages
from dpgen.synthesizers.links.step import Links
from dpgen.synthesizers.registry import DEFAULT
from dpgen.synthesizers.steps import or_left_out
from dpgen.tables.linked import Linked, most_possible
from dpgen.tables.links import MOST_ROWS, UNIT, Child
from dpgen.tables.rules import Condition
from dpgen.tables.schema import Schema

BOUND = "most_rows"
# Beside the method's own, which sum to about 1, if every column is a child's. A history's rows have
# no counts of their own beside the method's, which its analyses rest on, so it takes less.
FULL_FRACTIONS = {"links": 2.4, "histories": 0.9}
# Of the stage's budget, where most_rows is estimated: for a first guess, and for each test of it.
GUESS_PART, TEST_PART, MOST_TESTS = 0.03, 0.02, 4
# Noise lifts an empty cell this far once in a thousand times. Beside a full cell, less will do.
FULL_SDS, NEIGHBOUR_SDS = 3.1, 1.0
BEYOND_SDS, RAISED_STEPS = 1.5, 2  # a bound that is too high costs little, so a test is lenient
LENGTH_EDGES = np.unique(np.rint(np.geomspace(1, MOST_ROWS, 18)).astype(int))


def check(schema: Schema, method: str, fits: bool, non_private: bool) -> None:
    kind = "linked tables" if schema.is_linked else "histories"
    if not fits:
        remedy = (
            ""
            if schema.is_linked
            else ", or take 'history' out of the schema to keep one row a person"
        )
        raise OptionError("method", f"{method} cannot release {kind}. Use {DEFAULT}{remedy}.")
    has = "'tables'" if schema.is_linked else "a 'history'"
    if non_private:
        raise OptionError("non_private", f"does not go with a schema that has {has}.")


def step_for(schema: Schema) -> Links:
    joined = schema.of_people()
    modelled = [name for name in joined.columns if name not in joined.formulas]
    below = sum(joined.table_of(name) != UNIT for name in modelled)
    stage = "links" if schema.is_linked else "histories"
    return Links(round(max(FULL_FRACTIONS[stage] * below / len(modelled), 0.05), 3), stage)


def with_most_rows(schema: Schema, private: PrivateUnits, stages: Stages) -> Schema:
    """The schema, with a bound on each table's rows that hardly any parent passes."""
    joined, stage = schema.of_people(), step_for(schema).stage
    lacking = [child for child in joined.children if child.most_rows is None]
    whole = stages.budget(stage).part(1 / len(joined.children))

    def counted(child: Child, edges: Ints, part: float) -> tuple[Floats, float]:
        budget = stages.lend(stage, replace(whole.part(part), stage=BOUND))
        ranges = Ranges(list(joined.columns).index(child.count), np.r_[0.0, edges])
        measured = private.measure(ranges, budget)
        return measured.sums, measured.sd

    def estimated(child: Child, limit: int) -> int:
        """The guess is one step past the most that stand out from noise. A thin tail may hide in
        the noise of many cells, so all who lie beyond are then counted as one."""
        counts, sd = counted(child, LENGTH_EDGES, GUESS_PART)
        last = int(np.flatnonzero(counts >= min(FULL_SDS * sd, counts.max()))[-1])
        while last + 1 < len(counts) and counts[last + 1] >= NEIGHBOUR_SDS * sd:
            last += 1
        for most in LENGTH_EDGES[last + 1 :: RAISED_STEPS][:MOST_TESTS].tolist():
            if most >= limit:
                break
            (_, beyond), sd = counted(child, np.array([most, MOST_ROWS]), TEST_PART)
            if beyond < BEYOND_SDS * sd:
                return most
        return limit

    caps = {child.name: most_possible(child, joined) for child in lacking}
    for child in lacking:
        with or_left_out(BOUND, stages.left_out):
            caps[child.name] = estimated(child, caps[child.name])
    return schema.updated(most_rows=caps)


def sample(
    model: LinkModel, rows: int | None, rng: np.random.Generator, where: Sequence[Condition] = ()
) -> Linked:
    """Whole units: by default, the noisy count of them. `rows` counts a history's rows."""
    most = max(int(MAX_HELD_ROWS / (1 + model.rows_a_unit)), 1)
    if rows is None:
        return model.units(min(model.noisy_units, most), rng, where)
    if model.mixture.modelling.written.is_linked:
        return model.units(rows, rng, where)
    return model.with_rows(rows, rng, where)
