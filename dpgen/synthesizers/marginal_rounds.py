"""Marginal rounds: AIM's select and measure (McKenna et al. 2022), on the estimator's particles."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import torch

from dpgen.common.progress import Report
from dpgen.common.types import Floats
from dpgen.estimation.columns import Columns
from dpgen.estimation.estimator import Estimator
from dpgen.marginals.candidates import ColumnSet, candidate_sets
from dpgen.marginals.marginal import Measurement
from dpgen.marginals.signal import signal
from dpgen.marginals.strategy import interaction_noise
from dpgen.privacy.handle import PrivateCodes
from dpgen.privacy.ledger import Allowance
from dpgen.synthesizers.options import MarginalsConfig

SMALL_SET_ODDS = 8  # triples far outnumber pairs, and would crowd them out of an offer


class MarginalRounds:
    """Each round spends an equal part of the allowance to choose one marginal and measure it.

    Some rounds' worth is kept for the pairs that no round chose, and measures them at the end.

    Args:
        workload: The sets of columns, by position, that matter most to the user.
    """

    def __init__(
        self,
        columns: Columns,
        private: PrivateCodes,
        allowance: Allowance,
        config: MarginalsConfig,
        workload: Sequence[tuple[int, ...]],
        rng: np.random.Generator,
    ) -> None:
        self._private, self._config, self._rng = private, config, rng
        self._rows, schema = columns.noisy_rows, columns.coding.schema
        self.rounds = config.rounds_for(signal(self._rows, allowance.rho), len(schema.columns))
        self._round = allowance.part(1 / self.rounds)
        self._measuring = self._round.part(1 - config.selection)
        self.sd = math.sqrt(1 / (2 * self._measuring.rho))

        most_cells = min(config.cells_per_sd * self._rows / self.sd, config.most_cells)
        self._sets = candidate_sets(columns.proportions, columns.numbers, most_cells, rng, workload)
        self._target = list(schema.columns).index(schema.target) if schema.target else None
        by_size = [config.triple_weight if len(e.finest.columns) > 2 else 1 for e in self._sets]
        self._weights = self._importance(workload) * by_size
        self._owed = {} if workload else self._affordable_pairs()

    def run(self, estimator: Estimator, batches: int, report: Report) -> list[Measurement]:
        """Spend the allowance, and give every measurement to the estimator."""
        measurements: list[Measurement] = []
        batch = math.ceil(self.rounds / batches)
        while (free := int(self.rounds - len(measurements) - sum(self._owed.values()))) > 0:
            chosen = list(self._chosen(estimator, min(batch, free)))
            measurements += chosen
            gap = self._gap(estimator, chosen)
            estimator.add(chosen)
            report(len(measurements), self.rounds + 1, noisy_error=gap)
        if self._owed:
            pairs = list(self._owed_pairs(self.rounds - len(measurements)))
            measurements += pairs
            estimator.add(pairs)
        return measurements

    def _chosen(self, estimator: Estimator, most: int) -> Iterator[Measurement]:
        """Several rounds on one fit. No two share a pair, whose error would lead to both."""
        offered = self._offer()
        sets = [self._sets[at] for at in offered]
        marginals = [marginal for each in sets for marginal in each.marginals]
        finest = estimator.proportions([each.finest for each in sets])
        estimates = self._rows * np.concatenate(list(map(ColumnSet.counts, sets, finest)))

        # After shrinkage, measuring a cell removes only the part of its error above the noise.
        sizes = [marginal.size for marginal in marginals]
        noise = np.array([self.sd * interaction_noise(marginal.shape) for marginal in marginals])
        tolerances = np.repeat(self._config.tolerance * noise, sizes)
        chance = self._rows * estimator.sampling + self._config.sampling_discount
        discounts = _expected_excess(chance * estimates, tolerances)
        weights = np.repeat(self._weights[offered], [len(each.marginals) for each in sets])
        scoring = estimates, tolerances, discounts, weights
        choice = self._private.choice_of_marginal(sets, *scoring, estimator.device)

        holds = np.zeros((len(marginals), len(self._private.sizes)))
        for at, marginal in enumerate(marginals):
            holds[at, list(marginal.columns)] = 1
        allowed = np.ones(len(marginals), dtype=bool)
        while most and allowed.any():
            best = choice.choose(self._round.part(self._config.selection), np.flatnonzero(allowed))
            columns, most = marginals[best].columns, most - 1
            allowed &= holds @ holds[best] < min(2, len(columns))
            for pair in combinations(columns, 2):
                if pair == columns or self._target not in pair:
                    self._owed.pop(pair, None)
            yield self._private.measure_interactions(marginals[best], self._measuring)

    def _gap(self, estimator: Estimator, chosen: Sequence[Measurement]) -> float:
        """The mean total variation distance of the model from measurements it has not seen."""
        fitted = zip(chosen, estimator.proportions([m.marginal for m in chosen]), strict=True)
        return float(np.mean([np.abs(m.counts / self._rows - p).sum() / 2 for m, p in fitted]))

    def _affordable_pairs(self) -> dict[tuple[int, ...], float]:
        """The pairs that will be measured in any case, each with its cost in rounds."""
        config = self._config
        pairs: list[tuple[int, ...]]
        pairs = [each.finest.columns for each in self._sets if len(each.finest.columns) == 2]
        with_target = {pair: config.target_pair_cost for pair in pairs if self._target in pair}
        every = dict.fromkeys(pairs, config.pair_cost) | with_target
        # Triples that the rounds choose cover most other pairs, so little of their cost is paid.
        if sum(every.values()) <= 2 * config.pairs_fraction * self.rounds:
            return every
        return (
            with_target if sum(with_target.values()) <= config.pairs_fraction * self.rounds else {}
        )

    def _owed_pairs(self, rounds: int) -> Iterator[Measurement]:
        """Each at the finest resolution whose mean count stands clear of the noise."""
        total = sum(self._owed.values())
        for each in self._sets:
            if cost := self._owed.get(each.finest.columns):
                allowance = self._round.part(rounds * cost / total)
                most_cells = signal(self._rows, allowance.rho) / self._config.clear_sds
                clear = (marginal for marginal in each.marginals if marginal.size <= most_cells)
                yield self._private.measure_interactions(next(clear, each.marginals[-1]), allowance)

    def _offer(self) -> list[int]:
        """All sets, or a sample of them that leans to important and to small ones."""
        if len(self._sets) <= self._config.offered_sets:
            return list(range(len(self._sets)))
        small = [len(each.finest.columns) < 3 for each in self._sets]
        odds = self._weights**4 * np.where(small, SMALL_SET_ODDS, 1)
        size = self._config.offered_sets
        return self._rng.choice(len(odds), size, replace=False, p=odds / odds.sum()).tolist()

    def _importance(self, workload: Sequence[tuple[int, ...]]) -> Floats:
        """More for a set that lies within one of the workload's, or else that holds the target."""
        sets, config = [set(each.finest.columns) for each in self._sets], self._config
        if workload:
            wanted = [any(own <= set(chosen) for chosen in workload) for own in sets]
            return np.where(wanted, 1.0, config.off_workload)
        wanted = [self._target is None or self._target in own for own in sets]
        # Many rounds reach the target's dependence anyway.
        scarcity = min(1, len(self._private.sizes) / self.rounds) ** 0.5
        return np.where(wanted, 1.0, 1 - scarcity * (1 - config.off_target))


def _expected_excess(variances: Floats, tolerances: Floats) -> Floats:
    """The mean of (|error| − tolerance)₊, where the error is normal: what chance alone scores."""
    sd = (torch.from_numpy(variances).float() + 1e-6).sqrt()
    z = (torch.from_numpy(tolerances).float() / sd).clamp(max=8)
    excess = math.sqrt(2 / math.pi) * (-(z**2) / 2).exp() - z * torch.erfc(z / math.sqrt(2))
    return (sd * excess).numpy()
