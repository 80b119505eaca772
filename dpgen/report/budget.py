"""A run's claim in a reader's terms: what it bounds, and where the budget went."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dpgen.privacy.ledger import Ledger

PURPOSES = {
    "count": "The number of rows",
    "domains": "Bounds and categories that the schema left out",
    "orders": "Which ordered numbers lie close together",
    "columns": "Each column's own counts, and bins for numbers",
    "structure": "Finding skip patterns, nested categories and grids",
    "means": "A second look at the numbers that have long tails",
    "gan": "Training a GAN, with noise at every step",
    "boosting": "Choosing among the GAN's saved discriminators",
    "marginals": "Choosing and counting sets of columns",
    "trust": "How far to lean on the public rows",
    "shapes": "Counting the rows where the model has few, such as out of order",
    "rejection": "Checking a last discriminator against the rows",
    "moments": "Means and correlations of all columns, for intervals",
    "design": "How much the survey's clusters and strata widen the intervals",
    "analyses": "The declared analyses",
    "most_rows": "A cap on the rows of one person or parent",
    "histories": "How a person's rows follow one another",
    "links": "How rows go with their ancestors, their siblings and other tables' rows",
    "queries": "Choosing or counting sets of columns",
    "support": "How well the public rows could fit at best",
    "fit": "Choosing or counting sets of columns, by the method's own plan",
    "rows": "Noise on every number of every row",
    "reserved": "Steps that a stopped run may have taken",
}


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    fraction: float

    @property
    def purpose(self) -> str:
        return PURPOSES.get(self.name, "")


def spending(privacy: Mapping[str, Any]) -> list[Stage]:
    """Each stage's fraction of the Rényi budget, in which costs add up as they do not in ε."""
    if privacy["order"] is None:
        spends = privacy["spends"]
        return [Stage(s["stage"], s["count"], s["epsilon"] / privacy["epsilon"]) for s in spends]
    if privacy["epsilon"] is None:
        return []
    budget, stages = Ledger.resumed(privacy).rho, []
    for name in dict.fromkeys(spend["stage"] for spend in privacy["spends"]):
        spends = [spend for spend in privacy["spends"] if spend["stage"] == name]
        spent = Ledger.resumed({**privacy, "spends": spends}).spent
        stages.append(Stage(name, sum(spend["count"] for spend in spends), spent / budget))
    return stages


def best_guess(epsilon: float, delta: float) -> int:
    """How many times in 100 any test tells two neighbouring tables apart, from even odds.

    It is (e^ε + δ) / (e^ε + 1), rounded up (Kairouz, Oh and Viswanath 2015).
    """
    odds = math.exp(-epsilon)
    return min(100, math.ceil(100 * (1 + delta * odds) / (1 + odds)))
