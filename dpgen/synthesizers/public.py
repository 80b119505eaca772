"""The steps that use public rows: as a prior on the bins and the counts, and in the mix itself."""

from dataclasses import dataclass, replace

import numpy as np

from dpgen.estimation.blending import blended, contrast_of, public_pool, public_share
from dpgen.estimation.columns import Columns, pooled_count
from dpgen.estimation.pool import Pool
from dpgen.estimation.public import with_public_shape
from dpgen.privacy.ledger import Budget
from dpgen.statistics.contrast import Contrast
from dpgen.statistics.statistic import of_kind
from dpgen.synthesizers.interface import PrivateData
from dpgen.synthesizers.patterns.search import LENDER
from dpgen.synthesizers.steps import Step, Synthesis
from dpgen.tables.columns import Number

TRUST = "trust"  # the stage
TRUST_SIGNAL, MOST_BORROWED = 200, 0.02  # the second is of the lender's budget


class _PublicStep(Step):
    fraction = None

    def applies(self, data: PrivateData) -> bool:
        return data.public is not None


@dataclass
class PublicStart(_PublicStep):
    """From here on, every estimate of counts has the public rows as its prior. It is free."""

    most_bins: int = 64
    stage = "public"

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        _recode(data, self.most_bins)
        if available := data.stages.budget(LENDER).rho:
            rho = min((TRUST_SIGNAL / data.noisy_rows) ** 2 / 2, MOST_BORROWED * available)
            data.stages.lend(LENDER, Budget(TRUST, rho))
        return replace(synthesis, pool=Pool.independent(data.proportions, data.pool_size, data.rng))

    def refit(self, synthesis: Synthesis, data: PrivateData) -> Synthesis:
        _recode(data, None)
        return synthesis


def _recode(data: PrivateData, most_bins: int | None) -> None:
    """With no `most_bins` the bins stay, as stored marginals count them."""
    public = data.public
    assert public is not None
    columns, bins = data.columns, dict(data.columns.coding.bins)
    for at in (at for at in columns.numbers if columns.histograms_of(at)):
        name, known = data.names[at], ~np.isnan(public.values[:, at]) & (public.weights > 0)
        column = columns.coding.schema.columns[name]
        assert isinstance(column, Number)
        if known.any():
            ticks = column.to_ticks(public.values[known, at]).clip(
                column.first_tick, column.last_tick
            )
            given = columns.histograms_of(at), ticks, public.weights[known], most_bins
            bins[name] = with_public_shape(bins[name], *given)
    if most_bins:
        first = data.private.remembered(PublicStart.stage, "bins", tuple(bins.values()))
        bins = dict(zip(bins, first, strict=True))
    recoded = Columns.of(replace(columns.coding, bins=bins), data.noisy_rows, data.measurements)
    data.recode(replace(recoded, findings=columns.findings, public=public))


class PublicMix(_PublicStep):
    """One noisy score says how much of the pool should be the public rows themselves."""

    stage = TRUST

    def run(self, synthesis: Synthesis, data: PrivateData, budget: Budget) -> Synthesis:
        if not budget.rho or not (public := _public_pool(synthesis, data)):
            return synthesis
        contrast = contrast_of(synthesis.pool, public, data.columns, data.rng, data.device)
        data.private.measure(contrast, budget)
        return _mixed(synthesis, public, data)

    def refit(self, synthesis: Synthesis, data: PrivateData) -> Synthesis:
        if of_kind(data.measurements, Contrast) and (public := _public_pool(synthesis, data)):
            return _mixed(synthesis, public, data)
        return synthesis


def _public_pool(synthesis: Synthesis, data: PrivateData) -> Pool | None:
    return public_pool(synthesis.pool, data.columns, data.measurements, data.rng, data.device)


def _mixed(synthesis: Synthesis, public: Pool, data: PrivateData) -> Synthesis:
    total = pooled_count(data.measurements, data.columns)
    share = public_share(of_kind(data.measurements, Contrast)[-1], total)
    return replace(synthesis, pool=blended(synthesis.pool, public, share, data.columns, data.rng))
