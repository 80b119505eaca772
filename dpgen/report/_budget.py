"""A run's claim in a reader's terms: what it bounds, and where the budget went."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dpgen.privacy._ledger import Ledger
from dpgen.privacy._mechanisms import MECHANISMS

PURPOSES = {
    "count": "The number of rows",
    "columns": "Each column's own counts, and bins for numbers",
    "gan": "Training a GAN, with noise at every step",
    "boosting": "Choosing among the GAN's saved discriminators",
    "marginals": "Choosing and counting sets of columns",
    "rejection": "A last discriminator, to judge the rows",
    "queries": "Choosing or counting sets of columns",
    "support": "How well the public rows could fit at best",
    "rows": "Noise on every number of every row",
    "reserved": "Steps that a stopped run may have taken",
}


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    share: float

    @property
    def purpose(self) -> str:
        return PURPOSES.get(self.name, "")


def spending(privacy: Mapping[str, Any]) -> list[Stage]:
    """Each stage's share of the Rényi budget, in which costs add up as they do not in ε."""
    if privacy["order"] is None:
        spends = privacy["spends"]
        return [Stage(s["stage"], s["count"], s["epsilon"] / privacy["epsilon"]) for s in spends]
    if privacy["epsilon"] is None:
        return []
    ledger = Ledger(privacy["epsilon"], privacy["delta"])
    steps = Counter[str]()
    costs: dict[str, float] = {}
    for spend in map(dict, privacy["spends"]):
        stage, count, kind = spend.pop("stage"), spend.pop("count"), spend.pop("mechanism")
        steps[stage] += count
        costs[stage] = costs.get(stage, 0) + count * ledger.cost(MECHANISMS[kind](**spend))
    return [Stage(stage, steps[stage], cost / ledger.rho) for stage, cost in costs.items()]


def best_guess(epsilon: float, delta: float) -> int:
    """How many times in 100 any test tells two neighbouring tables apart, from even odds.

    It is (e^ε + δ) / (e^ε + 1), rounded up (Kairouz, Oh and Viswanath 2015).
    """
    odds = math.exp(-epsilon)
    return min(100, math.ceil(100 * (1 + delta * odds) / (1 + odds)))
