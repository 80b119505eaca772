"""Public rows in the form in which a run models its own."""

from dataclasses import replace

import numpy as np

from dpgen.estimation.public import PublicRows
from dpgen.statistics.contribution import contribution
from dpgen.statistics.units import Units
from dpgen.tables.linked import Linked
from dpgen.tables.linked_checks import linked_under
from dpgen.tables.modelling import Modelling
from dpgen.tables.public_sample import ROLE, PublicSample
from dpgen.tables.table import under

MOST_ROWS = 300_000  # more would add little to a pool of this size


def modelled_public(sample: PublicSample, modelling: Modelling) -> PublicRows:
    """One row for each unit, under the bounds, categories and caps that the run has estimated."""
    units, schema = sample.units, modelling.written
    if isinstance(units, Linked):
        if units.schema.undeclared:
            units = linked_under(schema, units, ROLE)
        rows = Units.of_linked(contribution(replace(units, schema=schema))).rows
    else:
        rows = under(schema, units, ROLE) if units.schema.undeclared else units
    kept = np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS]
    weights = np.ones(len(kept)) if sample.weights is None else sample.weights[kept]
    return PublicRows(modelling.modelled(rows.take(kept)).values, weights / weights.sum())
